"""The iterative solvers, against SciPy's direct one."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse import linalg

import luisa_lang as lc
from luisa_lang.sparse import ConvergenceError, bicgstab, cg, from_scipy, gmres, jacobi
from tests.support.sparse_systems import assert_same, convection, elastic, poisson

each_solver = pytest.mark.parametrize("solver", [cg, bicgstab, gmres])


def side_for(matrix):
    return np.random.default_rng(0).normal(size=matrix.shape[0])


def assert_solves(matrix, b, x, tolerance=1e-6):
    expected = linalg.spsolve(sp.csc_array(matrix), np.ravel(b))
    np.testing.assert_allclose(np.ravel(x), expected, atol=tolerance * abs(expected).max())


def iterations(solver, *args, **options):
    counts = []
    solver(*args, callback=lambda count, residual: counts.append(count), **options)
    return counts[-1]


@each_solver
def test_the_solution_is_that_of_a_direct_solver(device, solver):
    matrix = poisson(12) if solver is cg else convection(12)
    a, b = from_scipy(device, matrix), side_for(matrix)
    assert_solves(matrix, b, solver(a, b))
    assert_solves(matrix, b, solver(a, device.from_numpy(b), x0=b, preconditioner=jacobi(a)).numpy())


@pytest.mark.parametrize("solver", [cg, bicgstab])
def test_a_system_that_is_large_enough_for_all_cores(compiled_device, solver):
    matrix = poisson(80) if solver is cg else poisson(80) + 0.1 * convection(80)
    a, b = from_scipy(compiled_device, matrix), side_for(matrix)
    assert_solves(matrix, b, solver(a, b, preconditioner=jacobi(a)))


@pytest.mark.parametrize("solver", [cg, gmres])
def test_it_takes_as_many_iterations_as_scipy(compiled_device, solver):
    matrix, theirs = poisson(12), []
    options = {"restart": 10} if solver is gmres else {}
    counting = {"callback": theirs.append} | ({"callback_type": "pr_norm"} if solver is gmres else {})
    getattr(linalg, solver.__name__)(matrix, side_for(matrix), rtol=1e-8, **options, **counting)
    assert (
        abs(
            iterations(solver, from_scipy(compiled_device, matrix), side_for(matrix), **options) - len(theirs)
        )
        <= 2
    )


def test_a_long_sum_is_right_and_has_the_same_bits_each_time(compiled_device):
    matrix = sp.diags_array([-1.0, 4.0, -1.0], offsets=[-1, 0, 1], shape=(300_001,) * 2)
    a, b = from_scipy(compiled_device, matrix), side_for(matrix)
    x = cg(a, b, maxiter=16)
    assert np.linalg.norm(b - matrix @ x) <= 1e-8 * np.linalg.norm(b) and (x == cg(a, b)).all()


def test_blocks_of_f32_with_their_own_jacobi(compiled_device):
    matrix = elastic(6)
    a, b = from_scipy(compiled_device, matrix, lc.float3x3), side_for(matrix).reshape(-1, 3)
    inverse, side = jacobi(a), compiled_device.from_numpy(b, lc.float3)
    assert_same(inverse, sp.kron(sp.eye_array(36), np.linalg.inv(matrix.data[0])), 1e-6)
    x = cg(a, side, preconditioner=inverse)
    assert x.element is lc.float3
    assert_solves(matrix, b, x.numpy(), 1e-3)
    assert 2 * iterations(cg, a, side, preconditioner=inverse) < iterations(cg, a, side)
    with pytest.raises(ConvergenceError, match=r"Rounding in f32.*use f64"):
        cg(a, side, rtol=1e-10)


@lc.kernel
def laplace(x, y):
    j, i = lc.dispatch_id().xy
    total = 4 * x[i, j]
    for row, column in ((i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)):
        if 0 <= row < len(x) and 0 <= column < len(x):
            total -= x[row, column]
    y[i, j] = total


@each_solver
def test_a_function_gets_arrays_in_the_form_of_b(device, solver):
    b, y = side_for(poisson(4)).reshape(4, 4), device.create_buffer(lc.f64, (4, 4))

    def a(x):
        device.stream.submit(laplace(x, y).dispatch(4, 4))
        return y

    x = solver(a, device.from_numpy(b), preconditioner=lambda r: r)
    assert x.shape == (4, 4)
    assert_solves(poisson(4), b, x.numpy())


def test_scipy_can_be_the_operator_and_the_preconditioner(compiled_device):
    matrix = convection(12)
    b, factors = side_for(matrix), linalg.splu(matrix.tocsc())
    assert_solves(matrix, b, bicgstab(linalg.aslinearoperator(matrix), b))
    assert iterations(gmres, from_scipy(compiled_device, matrix), b, preconditioner=factors.solve) == 1


@lc.jit
def diffuse(a, u, steps):
    for _ in range(steps):
        u = cg(a, 2 * u, x0=u)
    return u + a @ u


def test_a_jit_function_can_solve(compiled_device):
    matrix = poisson(5)
    u = expected = side_for(matrix)
    for _ in range(3):
        expected = linalg.spsolve(matrix, 2 * expected)
    found = diffuse(from_scipy(compiled_device, matrix), u, 3)
    np.testing.assert_allclose(found, expected + matrix @ expected, atol=1e-5)


@each_solver
def test_easy_and_extreme_systems(compiled_device, solver):
    matrix = poisson(5)
    a, b = from_scipy(compiled_device, matrix), side_for(matrix)
    assert not solver(a, 0 * b, x0=b).any()
    assert solver(from_scipy(compiled_device, sp.csr_array((0, 0))), []).shape == (0,)
    assert iterations(solver, a, b, x0=linalg.spsolve(matrix, b)) == 0
    assert iterations(solver, a, b, rtol=0, atol=1e-2) < iterations(solver, a, b)
    np.testing.assert_allclose(solver(from_scipy(compiled_device, 2 * sp.eye_array(25)), b), b / 2)
    assert_solves(-matrix, b, solver(-a, b))
    for scale in (1e-200, 1e200):
        assert_solves(matrix, b, solver(a, scale * b) / scale)


@each_solver
def test_failure_is_an_error(compiled_device, solver):
    matrix = poisson(12)
    a, b = from_scipy(compiled_device, matrix), side_for(matrix)
    with pytest.raises(ConvergenceError, match=r"after 3 iterations.*larger maxiter") as caught:
        solver(a, b, maxiter=3)
    residual = np.linalg.norm(b - matrix @ caught.value.solution) / np.linalg.norm(b)
    assert caught.value.residual == pytest.approx(residual) and caught.value.iterations == 3
    with pytest.raises(ConvergenceError, match="NaN"):
        solver(a * np.nan, b)
    with pytest.raises(ConvergenceError, match="overflow"):
        solver(a * 1e-30, b * 1e290)
    with pytest.raises(ValueError, match="right side with a NaN"):
        solver(a, np.where(b > 1, np.nan, b))
    for singular in (0 * matrix, sp.diags_array(np.arange(144.0) % 3)):
        with pytest.raises(ConvergenceError):
            solver(from_scipy(compiled_device, singular), b)
    with pytest.raises(ConvergenceError):
        solver(a, b, rtol=1e-20)


@pytest.mark.no_ptx
def test_a_singular_system_that_rounding_stalls_gives_its_best_solution():
    line = sp.diags([-np.ones(199), np.r_[1, np.full(198, 2), 1], -np.ones(199)], [-1, 0, 1])
    a, b = sp.kronsum(line, line), np.random.default_rng(0).normal(size=200**2)
    b = (b - b.mean()).astype(np.float32)
    with pytest.raises(ConvergenceError, match=r"no better|no more progress") as caught:
        cg(from_scipy(lc.Device("cpu"), a.astype(np.float32)), b, rtol=1e-9)
    assert np.linalg.norm(a @ caught.value.solution - b) < 1e-4 * np.linalg.norm(b)
    assert caught.value.iterations < 20_000


def test_after_a_breakdown_the_advice_works(compiled_device):
    a = from_scipy(compiled_device, sp.csr_array([[0.0, 1], [1, 0]]))
    for solver in (cg, bicgstab):
        with pytest.raises(ConvergenceError, match=r"no more progress.*gmres"):
            solver(a, [1, 0])
    np.testing.assert_allclose(gmres(a, [1, 0]), [0, 1], atol=1e-15)
    with pytest.raises(ValueError, match="cannot invert the diagonal's entry in row"):
        jacobi(a)


def test_mistakes_are_named():
    device, matrix = lc.Device("cpu"), poisson(3)
    a, b = from_scipy(device, matrix), np.ones(9)
    for error, words, mistake in [
        (TypeError, "from_scipy", lambda: cg(matrix, b)),
        (ValueError, "must be square", lambda: cg(from_scipy(device, matrix[:4]), b)),
        (ValueError, r"shape \(9,\)", lambda: cg(a, b[1:])),
        (ValueError, "x0 has numbers in the shape", lambda: cg(a, b, b[1:])),
        (ValueError, "at least 0", lambda: cg(a, b, rtol=np.nan)),
        (TypeError, "result of the solver's function", lambda: cg(lambda x: None, b)),
        (ValueError, "restart", lambda: gmres(a, b, restart=0)),
    ]:
        with pytest.raises(error, match=words):
            mistake()
