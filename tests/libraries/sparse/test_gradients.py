"""Gradients through assembly, arithmetic and solves, against central differences."""

import numpy as np
import pytest
from scipy.sparse import linalg

import luisa_lang as lc
from luisa_lang.sparse import Builder, ConvergenceError, bicgstab, cg, from_scipy, gmres, jacobi
from tests.support.sparse_systems import add_triplets, convection, elastic, poisson, scattered

with_and_without_checkpoints = pytest.mark.parametrize("checkpoints", [False, True])


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def check(device, run, arrays, types=None, checkpoints=False):
    """Along a random direction for each source. `run` gives a buffer, which is weighted at random."""

    def buffers(arrays):
        return [device.from_numpy(*given) for given in zip(arrays, types or [None] * len(arrays))]

    sources = buffers(arrays)
    with lc.Tape(checkpoints=checkpoints) as tape:
        result = run(*sources)
    weights = normal(*result.numpy().shape)
    gradients = tape.gradient(result, sources, seed=device.from_numpy(weights, result.element))
    for number, (array, gradient) in enumerate(zip(arrays, gradients)):
        step = 1e-5 * normal(*array.shape)
        above, below = (
            run(*buffers([*arrays[:number], array + sign * step, *arrays[number + 1 :]])).numpy()
            for sign in (1, -1)
        )
        expected = np.vdot(weights, above - below) / 2
        assert abs(expected) > 1e-9 and np.vdot(gradient.numpy(), step) == pytest.approx(expected, rel=1e-5)


@with_and_without_checkpoints
def test_arithmetic(compiled_device, checkpoints):
    a, b = (from_scipy(compiled_device, scattered((9, 9), seed, 0.6)) for seed in (0, 1))

    def run(first, second, factor, x):
        left, right = a.with_values(first), b.with_values(second)
        return ((left - factor * right.T) @ (left + left / 2)) @ (right @ x)

    check(compiled_device, run, [normal(a.nnz), normal(b.nnz), normal(1), normal(9)], None, checkpoints)


@with_and_without_checkpoints
@pytest.mark.parametrize("solver", [cg, pytest.param(bicgstab, marks=pytest.mark.exhaustive), gmres])
def test_solves_by_the_entries_and_the_right_side(device, solver, checkpoints):
    a = from_scipy(device, poisson(3) if solver is cg else convection(3))

    def run(values, b):
        matrix = a.with_values(values)
        matrix = matrix + matrix.T if solver is cg else matrix
        x = solver(matrix, b, rtol=1e-13, preconditioner=jacobi(matrix))
        return solver(matrix, x, x0=b, rtol=1e-13)

    check(device, run, [a.values.numpy(), normal(9)], None, checkpoints)


@pytest.mark.exhaustive
def test_blocks(compiled_device):
    a = from_scipy(compiled_device, elastic(2))
    arrays = [a.values.numpy() + 0.01 * normal(a.nnz, 3, 3), normal(4, 3)]
    run = lambda values, b: gmres(a.with_values(values), b, rtol=1e-13)
    check(compiled_device, run, arrays, [lc.double3x3, lc.double3])


@with_and_without_checkpoints
def test_assembly_with_a_pattern_that_stays_and_one_that_changes(device, checkpoints):
    random = np.random.default_rng(0)
    positions = [[device.from_numpy(random.integers(6, size=40)) for _ in range(2)] for _ in range(2)]

    def run(values, x):
        builder = Builder(device, (6, 6), lc.f64)
        for which in (0, 0, 1, 1, 0):
            device.run(add_triplets(builder, *positions[which], values).dispatch(40))
            builder[2, 3] += 0.5
            x = builder.build() @ x
        return x

    check(device, run, [normal(40), normal(6)], None, checkpoints)


@lc.kernel
def add_rod(builder, stiffness, u):
    i = lc.dispatch_id().x
    block = lc.double2x2(1) * stiffness[i] + lc.outer(u[i], u[i])
    for this, other in ((i, i + 1), (i + 1, i)):
        builder[this, this] += block + lc.double2x2(1)
        builder[this, other] -= block


@with_and_without_checkpoints
def test_implicit_time_steps(compiled_device, checkpoints):
    builder = Builder(compiled_device, (6, 6), lc.double2x2)

    def run(stiffness, u):
        for _ in range(4):
            compiled_device.run(add_rod(builder, stiffness, u).dispatch(5))
            u = cg(builder.build(), u, u, rtol=1e-13)
        return u

    check(compiled_device, run, [1 + normal(5) ** 2, normal(6, 2)], [lc.f64, lc.double2], checkpoints)


@lc.kernel
def flux(speed, x, out):
    i = lc.dispatch_id().x
    out[i] = speed[i] * x[i]


@lc.kernel
def balance(speed, step, x, fluxes, out):
    i = lc.dispatch_id().x
    out[i] = x[i] + step * (fluxes[i] - speed[i] * fluxes[i - 1])


@lc.kernel
def slow_down(speed):
    speed[lc.dispatch_id().x] *= 0.8


@with_and_without_checkpoints
def test_a_function_whose_arrays_and_variables_change_after_the_solve(compiled_device, checkpoints):
    device = compiled_device
    fluxes, out = device.create_buffer(lc.f64, 7), device.create_buffer(lc.f64, 7)

    def run(speed, u):
        def a(x):
            device.run(
                flux(speed, x, fluxes).dispatch(7), balance(speed, lc.f64(step), x, fluxes, out).dispatch(7)
            )
            return out

        for step in (0.1, 0.5, 0.3):
            u = gmres(a, u, rtol=1e-13, preconditioner=a if step == 0.5 else None)
            device.run(slow_down(speed).dispatch(7))
        return u

    check(device, run, [1 + 0.2 * normal(7), normal(7)], None, checkpoints)


@lc.jit
def shifted(weights, x):
    return weights * x - np.roll(x, 1)


def test_numpy_arrays_and_a_jit_function():
    weights, b, seed = 3 + 0.1 * normal(5), normal(5), normal(5, 1)[:, 0]
    with lc.Tape() as tape:
        x = gmres(lambda x: shifted(weights, x), b, rtol=1e-13)
    by_weights, by_b = tape.gradient(x, [weights, b], seed=seed)
    expected = np.linalg.solve((np.diag(weights) - np.roll(np.eye(5), 1, 0)).T, seed)
    np.testing.assert_allclose(by_b.numpy(), expected)
    np.testing.assert_allclose(by_weights.numpy(), -expected * np.asarray(x))


def test_what_has_no_gradient_is_an_error():
    device, matrix = lc.Device("cpu"), poisson(3)
    b = device.from_numpy(np.ones(9))
    with lc.Tape() as tape:
        x = cg(lambda x: matrix @ x.numpy(), b)
    with pytest.raises(RuntimeError, match="host"):
        tape.gradient(x, b, seed=1)
    with lc.Tape() as tape:
        x = cg(from_scipy(device, matrix), b, linalg.spsolve(matrix, np.ones(9)), maxiter=1)
    with pytest.raises(ConvergenceError, match="the gradient of cg"):
        tape.gradient(x, b, seed=normal(9))
