"""Derivatives of whole programs agree with central differences of the undecorated function."""

import copy
import dataclasses
import functools
import math
import pickle
import threading

import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang.jit.derivatives.compiling import Derivative
from tests.support.derivative_checks import agrees_with_differences
from tests.support.jit_cases import cases

RANDOM = np.random.default_rng(5)
X, Y = RANDOM.uniform(0.2, 1, (2, 40))
GRID, SQUARE = RANDOM.uniform(-1, 1, (9, 12)), RANDOM.uniform(-1, 1, (8, 8)) + 4 * np.eye(8)
ORDER = RANDOM.integers(0, 40, 60)
PROGRAMS = []


@cases(PROGRAMS, GRID, 0.1, 6)
def a_time_loop_in_place(u, rate, steps):
    for _ in range(steps):
        inner = u[1:-1, 1:-1]
        inner += rate * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner) * np.cos(inner)
        u[0] = u[1]
    return u, (u**2).mean(axis=0)


@cases(PROGRAMS, X, Y)
def new_arrays_in_each_pass(x, v):
    for step in range(30):
        x, v = x + 0.1 * v, np.concatenate([v[1:], v[:1]]) - 0.1 * np.sin(x) * np.ones(40 + 9 * step)[:40]
    return x @ v


@cases(PROGRAMS, X)
def loops_that_are_left_in_all_ways(x):
    total, i = 0, 0
    while True:
        i += 1
        if x[i] < 0.4:
            continue
        for j in range(i, 0, -2):
            x[j] = x[j] * x[j - 1] + 0.3
            if x[j] > 0.95:
                break
        else:
            total += math.sqrt(x[i])
        if i > 30:
            return total * x.max()
        guess = x[i]
        while abs(guess * guess - x[i]) > 1e-13:
            guess = (guess + x[i] / guess) / 2
        total += guess


@lc.jit
def _halves(x, scale):
    if len(x) == 1:
        x[0] *= scale
        return x[0], scale
    left, scale = _halves(x[: len(x) // 2], scale * 0.9)
    return math.sin(left) * _halves(x[len(x) // 2 :], scale + 0.1)[0] + left, scale


@cases(PROGRAMS, X, 1.5)
def recursion(x, scale):
    return _halves(x, scale)[0] + x.sum()


@cases(PROGRAMS, X, ORDER)
def gathers_scatters_and_masks(x, order):
    sums = np.zeros(len(x))
    np.add.at(sums, order, x[order[::-1]] ** 2)
    x[x > 0.6] *= 3
    return np.sort(sums + x)[5:].cumsum(), x[x < 0.5], np.where(sums > 0.5, x, sums).std()


@cases(PROGRAMS, [X, Y], {"rate": 0.3, "shift": (np.float64(2), X[:3])})
def containers(arrays, settings):
    history, sizes, named = [arrays[0]], [], {}
    for n in range(9):
        history.append(history[-1] * settings["rate"] + arrays[n % 2])
        sizes.append(history[n][n])
        named[n % 3] = sizes[n // 2] * settings["shift"][0]
    return history[3:5], sum(sizes) * named[1] + settings["shift"][1]


@cases(PROGRAMS, SQUARE, GRID[:8])
def linear_algebra(a, b):
    for _ in range(2):
        b = np.linalg.solve(a, np.tanh(a.T @ b))
    factor = np.linalg.cholesky(a @ a.T + np.tril(a))
    return np.linalg.inv(a) @ np.linalg.solve(a, b[:, 0]), factor, np.linalg.det(a / 4)


@cases(PROGRAMS, GRID, X + 1j * Y)
def fourier_transforms(u, z):
    spectrum = np.fft.rfft2(u)
    smooth = np.fft.irfft2(spectrum * np.exp(-abs(spectrum) / 9), (9, 11))
    waves = np.fft.ifft(np.fft.fftshift(np.fft.fft(z, 50, norm="ortho")) ** 2, 37)
    return smooth, waves, np.fft.irfft(np.fft.rfft(u, 7, axis=0), axis=1), np.convolve(z, u[0, :4], "same")


@cases(PROGRAMS, GRID, SQUARE)
def other_functions_that_numpy_runs(u, a):
    blocks = np.kron(np.sort(u, axis=0)[:2, :3], a[0])
    return blocks, np.tensordot(u[:8].reshape(2, 4, 12), a.reshape(4, 8, 2), ([1, 0], [0, 2]))


@cases(PROGRAMS, GRID > 0, GRID, 1)
def arrays_that_get_their_memory_at_a_join(x, y, k):
    for _ in range(k):
        x = x + y
    chosen, flat = (y * 2 if k else y * y), (y + 1)[:, 1:].reshape(-1)
    return (x * 1.0).sum(), np.sin(chosen).sum(), np.cos(flat).sum(), np.sin((y * 3).T.reshape(-1))


@dataclasses.dataclass
class Body:
    position: np.ndarray
    mass: float


@cases(PROGRAMS, Body(GRID[:, :3], 2.0))
def a_parallel_loop_over_an_object(body):
    energy = 0.0
    for i in lc.prange(len(body.position)):
        for j in range(i):
            energy += body.mass / np.linalg.norm(body.position[i] - body.position[j])
    return energy


@pytest.mark.parametrize(("function", "args"), PROGRAMS)
def test_both_modes(function, args):
    agrees_with_differences(function, args)


@lc.jit
def energy(u, rate, scratch):
    for _ in range(3):
        scratch[:] = np.roll(u, 1)
        u += rate * scratch * u
    return (u * u).sum()


def _by_hand(u, rate):
    return lc.jvp(energy, (u, rate, np.zeros(len(u))), (None, 1.0, None))[1]


def test_sources_are_copies_and_other_arguments_are_not():
    u, scratch = X.copy(), np.zeros(40)
    value, (by_u, by_rate) = lc.value_and_grad(energy, (0, 1))(u, 0.1, scratch)
    assert (u == X).all() and scratch.all() and value == pytest.approx(energy(u, 0.1, scratch))
    assert type(by_u) is np.ndarray and type(by_rate) is float and by_rate == pytest.approx(_by_hand(X, 0.1))


def test_a_plain_function_of_arrays_is_compiled_once(monkeypatch):
    def gradient(target):
        return lc.grad(lambda x: ((x - target) ** 2).sum())(np.broadcast_to(np.float32(1), (3, 40)))

    assert gradient(X).dtype == np.float32 and np.allclose(gradient(X), 2 - 2 * X)
    monkeypatch.delattr(Derivative, "_compile")
    assert np.allclose(gradient(Y), 2 - 2 * Y)


def test_memory_that_is_read_before_it_is_written_adds_nothing():
    @lc.jit
    def partly_filled(x):
        for _ in range(4):
            y = np.empty(len(x))
            y[1:] = x[1:] * 2
            x = y.copy()
            x[0] = 0
        return y

    x = np.ones(20_000)
    assert (lc.vjp(partly_filled, (x,), x)[1][0][1:] == 16).all()


def test_buffers_of_vectors(device):
    @lc.jit
    def lengths(points, weights):
        total = 0.0
        for i in range(len(points)):
            total += lc.length(points[i]) * weights[i]
        return total

    points, weights = device.from_numpy([[0, 3, 4], [2, 0, 0]], lc.float3), device.from_numpy([1.0, 10.0])
    by_points, by_weights = lc.grad(lengths, (0, 1))(points, weights)
    assert by_points.element is lc.float3 and by_points.memory.space is device.space
    assert np.allclose(by_points.numpy(), [[0, 0.6, 0.8], [10, 0, 0]]) and np.allclose(
        by_weights.numpy(), [5, 2]
    )


def test_custom_rules_and_detach():
    @lc.custom_vjp
    def snap(x):
        return lc.floor(x)

    snap.defvjp(lambda x, cotangent: 2 * cotangent)

    @lc.jit
    def total(x):
        s = 0.0
        for value in x:
            s += snap(value) + lc.detach(value) * value
        return s

    assert np.allclose(lc.grad(total)(X), 2 + X) and np.isclose(lc.jvp(total, (X,), (Y,))[1], (2 + X) @ Y)


def test_threads_and_pickles():
    gradient, found = lc.grad(pickle.loads(pickle.dumps(energy)), 1), {}

    def run(n):
        found[n] = gradient(np.tile(X, 500), n / 100, np.zeros(20_000))

    threads = [threading.Thread(target=run, args=(n,)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == pytest.approx({n: 500 * _by_hand(X, n / 100) for n in range(4)})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.percentile(x, 30), "`percentile` with such arguments, which a library runs, cannot be"),
        (lambda x: abs(np.fft.fft([x, x])).sum(), "`fft` with such arguments"),
        (lambda x: np.kron(b=x, a=x[:3] * 2).sum(), "`kron` with such arguments"),
        (lambda x: float(repr(x[0])), "must compile whole"),
        (lambda x: x.view(np.int64).view(float).sum(), "a view of floats as other numbers"),
        (lambda x: np.geomspace(x[0], 9.0, 5).sum(), "handing a number to CPython or to a library"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(lc.CompileError, match=message):
        lc.grad(function)(X)


def test_a_library_may_work_on_constants():
    assert np.allclose(lc.grad(lambda x, y: x.sum() * np.percentile(y, 30))(X, Y), np.percentile(Y, 30))


def test_misuse():
    with pytest.raises(TypeError, match="argument 0 is an array of int64"):
        lc.grad(energy)(ORDER, 0.1, X)
    with pytest.raises(TypeError, match=r"not an array of float64; use lc\.vjp"):
        lc.grad(lambda x: x * 2)(X)
    with pytest.raises(ValueError, match=r"of shape \(40,\) has the shape \(39,\)"):
        lc.vjp(lambda x: x * 2, (X,), Y[1:])
    with pytest.raises(IndexError):
        lc.grad(lambda x, n: x[n])(X, 40)


@lc.kernel
def square(x):
    x[lc.dispatch_id().x] **= 2


@lc.jit
def mix(x, weights):
    x[1:] += x[:-1] * weights
    return np.sin(x), x.max()


@pytest.mark.parametrize("checkpoints", [False, True])
def test_on_a_tape_among_kernels(device, checkpoints):
    def simulate(x, weights):
        for _ in range(3):
            x[1:] += x[:-1] * weights
            x, largest = np.sin(x) ** 2, x.max()
        return x.sum() * largest

    x, weights = device.from_numpy(X), device.from_numpy(Y[1:])
    with lc.Tape(checkpoints) as tape:
        state = x
        for _ in range(3):
            state, largest = mix(state, weights)
            device.run(square(state).dispatch(40))
        loss = lc.jit(lambda x, factor: x.sum() * factor)(state, largest)
    value, expected = lc.value_and_grad(simulate, (0, 1))(X, Y[1:])
    assert float(np.asarray(loss)) == pytest.approx(value) and np.allclose(
        x.numpy()[1:], X[1:] + X[:-1] * Y[1:]
    )
    for _ in range(2):
        assert all(map(np.allclose, (x.numpy() for x in tape.gradient(loss, [x, weights])), expected))


def test_check_uses_a_tape():
    lc.autodiff.check(energy, X.copy(), 0.1, np.zeros(40))


def test_what_a_tape_cannot_follow_is_an_error():
    x = X.copy()
    with lc.Tape() as tape:
        with pytest.raises(TypeError, match="overlaps another"):
            mix(x, x[1:])
        with pytest.raises(TypeError, match="overlaps another"):
            energy(x, 0.1, x)
        with pytest.raises(TypeError, match="a view of an argument"):
            lc.jit(lambda x: x[1:])(x)
        with pytest.raises(TypeError, match="reaches through a function"):
            lc.jit(lambda f: f())(lambda: x.sum())


def test_a_tape_follows_what_a_function_closes_over():
    x, state = X.copy(), np.zeros(40)

    @lc.jit
    def store(y):
        state[:] = x * y

    with lc.Tape() as tape:
        store(copy.copy(X))
        loss = lc.jit(lambda: state.sum())()
    assert np.array_equal(tape.gradient(loss, x), X)


def test_complex_values_and_numbers_pass_between_calls_on_a_tape():
    @lc.jit
    def power(z, total):
        total += (abs(z) ** 2).sum()
        return total

    x = X.copy()
    with lc.Tape() as tape:
        first = lc.jit(lambda x: x.sum())(x)
        loss = lc.jit(lambda a, b: a + b)(power(lc.jit(lambda x: np.fft.fft(x))(x), first), first)
    assert f"{first:.3f}" == f"{X.sum():.3f}" and np.allclose(tape.gradient(loss, x).numpy(), 80 * X + 2)


def test_a_wrapper_is_not_taken_for_the_function_that_it_wraps():
    squares = lc.jit(lambda x: (x * x).sum())

    @functools.wraps(squares)
    def negated(x):
        return -squares(x)

    assert np.allclose(lc.grad(negated)(X), -2 * X)
    assert lc.jit(negated)(X) == lc.jit(lambda x: negated(x))(X) == pytest.approx(-X @ X)


class Layer:
    def __init__(self, weights):
        self.weights = weights

    def __call__(self, x, scale=1.0):
        for weights in self.weights:
            x = x @ weights
        return scale * x.sum()

    loss = lc.jit(__call__)


def test_methods_and_callable_objects():
    layer = Layer([np.ones((40, 40)), np.ones((40, 3))])
    assert np.allclose(lc.grad(layer.loss)(X), 120)
    assert np.allclose(lc.grad(lambda layer: layer(X))(layer).weights[1], X.sum())
    with pytest.raises(TypeError, match="no derivative by a float3"):
        lc.grad(lambda pair: pair[0].sum() * pair[1].x)((X, lc.float3(1)))


def test_a_list_that_is_changed_is_refused():
    with lc.Tape(), pytest.raises(TypeError, match="cannot change a list"):
        lc.jit(lambda x, history: history.append(x * 2))(X, [])


def test_arrays_that_share_memory_or_a_name():
    scratch = np.zeros(40)

    def put(x):
        scratch[:] = x * 3

    def shadowing(scratch, windows, base):
        put(scratch)
        base[:] = scratch
        return scratch.sum() + windows.sum() + get()

    def get():
        return scratch.sum()

    base = lc.Device("cpu").from_numpy(np.zeros(40))
    assert np.allclose(lc.grad(shadowing)(X, base[::2], base), [5, 4] * 20)
    windows = np.lib.stride_tricks.sliding_window_view(base := np.zeros(40), 40)
    assert np.allclose(lc.grad(shadowing)(X, windows, base), 5)


def test_what_has_failed_or_goes_unused_gives_no_nan():
    def jittered(a, b):
        try:
            factor = np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            factor = np.linalg.cholesky(a + 20 * np.eye(8))
        print(f"{factor[0, 0]:.1f}")
        return factor.sum() + np.convolve(factor[3], [1, 2.0]).sum() + (b @ a)[1:].sum()

    b = GRID[:, :8].copy()
    b[0, 0] = np.nan
    agrees_with_differences(jittered, (-SQUARE, b))


def test_a_source_that_is_written_cannot_be_another_argument_too():
    def doubling(a, b):
        a *= 2
        return (a * b).sum()

    for argnums in (0, 1):
        with pytest.raises(TypeError, match="pass a copy"):
            lc.grad(doubling, argnums)(X, X[::-1])
    assert np.allclose(lc.grad(doubling)(X, X.copy()), 2 * X)
    assert np.allclose(lc.grad(lambda a, b: (a * b).sum())(X, X), X)


def test_a_tape_notices_that_njit_reads_a_source():
    @lc.kernel
    def add_squares(x, loss):
        loss[0] += x[lc.dispatch_id().x] ** 2

    cpu, x, loss, double = lc.Device("cpu"), X.copy(), np.zeros(1), lc.njit(lambda x: x * 2)
    double(x)
    with lc.Tape() as tape:
        cpu.run([add_squares(x, loss).dispatch(len(x)), add_squares(double(x), loss).dispatch(len(x))])
    with pytest.raises(RuntimeError, match="host read"):
        tape.gradient(loss, x)
