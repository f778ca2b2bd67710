"""Array statements fuse, and an array is stored whenever leaving it uncomputed could show."""

import math
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.deferred import deferred_device
from tests.support.jit_cases import GRID, INTS, X, Y, Z, agrees, agrees_compiled_whole, cases

FUSED, STORED = [], []


def launches(function, *args):
    device = deferred_device()
    agrees(function, *args, device=device)
    return len(device.driver.launch_queue().sizes)


def _laplacian(u):
    across = u[1:-1, 2:] + u[1:-1, :-2]
    down = u[2:, 1:-1] + u[:-2, 1:-1]
    centre = u[1:-1, 1:-1] * 4
    return across + down - centre


@cases(FUSED, GRID)
def through_variables_and_a_helper(u):
    change = _laplacian(u) / 8
    new = u[1:-1, 1:-1] + change
    return np.where(new > 0.5, new, -new)


@cases(FUSED, GRID.reshape(-1)[:60].reshape(20, 3).repeat(2, 0), GRID[:3, :3].copy())
def points_times_a_small_matrix(points, rotation):
    seen = points @ rotation.T + 1
    return seen * seen


@cases(FUSED, X, Y)
def views_of_an_expression(x, y):
    both = x * y
    return (both[1:] - both[:-1])[::2, None].T


@cases(FUSED, X, Y)
def a_costly_one_that_one_statement_reads_twice(x, y):
    wave = np.sin(x) * np.exp(y)
    return wave * wave + wave


@cases(FUSED, Z)
def a_masked_update(z):
    z[z.real > 0] = z[z.real > 0] ** 2 + 1


@pytest.mark.parametrize(("function", "args"), FUSED)
def test_one_loop_does_it_all(function, args):
    assert launches(function, *args) == 1


def test_a_costly_one_is_computed_once():
    def twice(x, a, b):
        wave = np.exp(np.sin(x))
        return wave * a, wave * b

    assert launches(twice, X, 2.0, 3.0) == 3


def test_cheap_steps_after_a_stored_one_stay_fused():
    def smoothed(x):
        wave = np.exp(np.sin(x))
        slope = wave[2:] - wave[:-2]
        return slope[:-2] + 2 * slope[1:-1] + slope[2:]

    assert launches(smoothed, X) == 2


def test_no_large_block_serves_again_while_it_is_held():
    @lc.jit
    def filled(count, value):
        return np.full(count, value)

    def work(seed):
        held, rng = [], np.random.default_rng(seed)
        for value in rng.random(200):
            held = [*held[-2:], (filled(int(rng.choice([20_000, 20_100, 50_000])), value), value)]
            assert all((array == value).all() for array, value in held)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))


@cases(STORED, X, Y)
def a_source_changes(x, y):
    before, part = x + y, (x * 2)[x > 0.5]
    x[::2] = 0
    return before * 2, part.sum()


@cases(STORED, X)
def a_later_pass_changes_a_source(x):
    start, total = x * 2, np.zeros(len(x))
    for _ in range(3):
        total += start
        x += 1
    return total


@lc.jit
def _clear(x):
    while x[0]:
        x[:] = 0


@cases(STORED, X, Y)
def a_routine_changes_a_source(x, y):
    _clear(y)
    before = x + 1
    _clear(x)
    return before - 1


@cases(STORED, X)
def it_changes_through_a_view_or_another_name(x):
    one = other = x * 2
    tail = one[1:]
    tail += 1
    chosen = same = x[x > 0.5]
    chosen *= 2
    return other - 1, same + 1


@cases(STORED, X)
def it_is_stored_over_its_own_source(x):
    shifted = x * 2
    x[1:] = shifted[:-1]
    return shifted[::-1] + x


@cases(STORED, GRID)
def a_row_and_a_column_of_the_target_are_broadcast(g):
    for k in range(3):
        g[:] = np.minimum(g, np.add.outer(g[:, k], g[k]) / 3)
        g[:, k + 1] = g[::-1, k] + g[::-1, k + 1]


@pytest.mark.parametrize(("function", "args"), STORED)
def test_the_old_values_are_used(function, args):
    agrees_compiled_whole(function, *args)


def test_arguments_that_are_one_array():
    def update(x, y):
        before = x * 2
        y[:] = 0
        return before + 1

    x = X.copy()
    assert (lc.jit(update)(x, x) == X * 2 + 1).all()


@pytest.mark.parametrize("text", ["x[k + 99][0]", "(k ** (k - 1))[:0]", "np.put_along_axis(x, k + 99, 1, 0)"])
def test_an_error_is_not_skipped_with_its_element(text):
    with pytest.raises((IndexError, ValueError)):
        eval(f"lc.jit(lambda x, k: [{text}, x + 1][1])")(X.copy(), INTS)


def test_a_bad_index_raises_before_anything_is_stored():
    def scatter(x, k):
        x[k] = 7.0

    with pytest.raises(IndexError):
        lc.jit(scatter)(x := X.copy(), np.array([1, 2, 100]))
    assert (x == X).all()


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_sums_are_as_accurate_as_numpys(dtype):
    @lc.jit
    def sums(a):
        return a.sum(), a[:, :3].sum(), a.sum(1)[0], a.T.sum(0)[0], a[0, ::2].sum(), a.sum(0)[0]

    tenths = np.full((40, 50_001), 0.1, dtype)
    counts = tenths.size, 120, 50_001, 50_001, 25_001, 40
    for ours, numpys, count in zip(sums(tenths), sums.py_func(tenths), counts):
        exact = math.fsum([float(tenths[0, 0].real)] * count)
        last_place = np.spacing(tenths.real.dtype.type(exact))
        assert abs(complex(ours) - exact) <= max(abs(complex(numpys) - exact), 2 * last_place)


def test_numpy_runs_a_call_in_the_midst(place):
    def spectrum(x, n):
        waves = np.fft.rfft(x * np.hanning(len(x)), n)
        values, vectors = np.linalg.eigh(np.outer(x[:3], x[:3]) + np.eye(3))
        return abs(waves) ** 2, values * 2, abs(vectors[:, -1]), np.percentile(x * 2, 30) + 1

    agrees_compiled_whole(spectrum, X, 64, device=place)
    with pytest.raises(ValueError, match="number of FFT data points"):
        lc.jit(spectrum, device=place)(X, -1)


def test_a_call_that_returns_or_changes_its_argument_is_left_to_cpython():
    def changes(g):
        np.einsum("ii->i", g[:, :20])[:] += 1
        np.nan_to_num(g, False)[0] = 3
        return g * 2

    assert "run by CPython" in agrees(changes, GRID).explain(GRID)


def test_helpers_without_a_module_are_compiled():
    namespace = {}
    exec("def half(x): return x / 2\ndef total(x): return half(x).sum()", namespace)
    agrees_compiled_whole(namespace["total"], X)


def test_a_call_that_uses_the_library_runs_no_python():
    @lc.jit
    def function(a, x):
        x += np.maximum.reduce(a, 1) + a @ x
        return np.clip(x, np.finfo(x.dtype).eps, 5).sum() + np.linalg.norm(a)

    calls, args = [], (np.ones((3, 3)), np.ones(3))
    function(*args)
    sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_name) if event == "call" else None)
    function(*args)
    sys.setprofile(None)
    assert calls == []


def test_a_pattern_reads_an_expression_without_storing_it():
    def energy(x, y):
        return lc.patterns.reduce(lambda total, v: total + v * v, 0.0, x * 2 + y)

    compiled = lc.jit(energy, device=(device := deferred_device()))
    assert compiled(X, Y) == pytest.approx(((X * 2 + Y) ** 2).sum())
    assert device.driver.launch_queue().sizes == []
