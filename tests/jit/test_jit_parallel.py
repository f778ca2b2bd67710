"""Parallel loops give what the undecorated function gives, wherever the arrays lie."""

import math
import types

import numba
import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang.jit import processors
from tests.support.jit_cases import GRID, INTS, X, agrees, assert_same, cases

pytestmark = pytest.mark.every_python

PARALLEL = []


@cases(PARALLEL, X, INTS)
def reductions(x, a):
    total, product, least, most, count, bits, wave = 1.5, 2, math.inf, 0, 0, 0, 0j
    for i in lc.prange(len(x)):
        total = x[i] + total - 1
        product *= 1 + x[i] / 50
        least, most = min(least, x[i]), max(a[i], most)
        if a[i] > 0:
            count += 1
        for k in range(i % 3):
            bits ^= a[k]
        wave += np.exp(1j * x[i])
    return total, product, least, most, count, bits, wave


@cases(PARALLEL, GRID)
def an_array_as_a_sum(g):
    total = same = np.ones(g.shape[1])
    for i in lc.prange(len(g)):
        total += g[i] * 2
        if i % 2:
            total -= 1
    return total, same


@cases(PARALLEL, GRID, GRID.T.copy())
def loops_along_rows(a, b):
    product = np.zeros((len(a), b.shape[1] + 50))
    for i in lc.prange(len(a)):
        for k in range(a.shape[1]):
            for j in range(product.shape[1]):
                product[i, j] += a[i, k] * b[k, j % 20]
    return product


@cases(PARALLEL, GRID)
def time_loop(u):
    v, steps = np.zeros_like(u), 0
    while steps < 4:
        change = 0.0
        for i in numba.prange(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                v[i, j] = (u[i - 1][j] + u[i + 1][j] + u[i, j - 1] + u[i, j + 1]) / 4
                change += abs(v[i, j] - u[i, j])
        v[0] = 1
        v[:, -1] = v[:, -2]
        kept = v.copy()
        for i in lc.prange(len(u)):
            v[i, 0] = kept[i].sum()
        u, v = v, u
        u[1, 1] += u.max()
        steps += 1
    return u, change


@cases(PARALLEL, np.zeros((5, 40, 3)))
def grids(out):
    total = 0
    for i, j, c in lc.ndrange(5, (1, 40, 2), 3):
        out[i, j, c] = i * 1000 + j * 10 + c
    for i, j in lc.ndrange(300, 41):
        total += i * j
    for i in lc.prange(39, 0, -3):
        out[0, i, 0] = -i
    return total


@cases(PARALLEL, GRID)
def inner_loops_that_depend(g):
    sums, total = np.zeros(len(g)), 0.0
    for i in lc.prange(len(g)):
        for j in range(1, g.shape[1]):
            g[i, j] += g[i, j - 1]
    for i in lc.prange(len(g)):
        for j in range(g.shape[1]):
            sums[i] += g[i, j]
    for i in lc.prange(len(g)):
        previous = 0.0
        for j in range(g.shape[1]):
            g[i, j], previous = previous, g[i, j]
    for i in lc.prange(len(g)):
        for j in range(g.shape[1]):
            if g[i, j] > 9:
                break
            g[i, j] = 0
    for i in lc.prange(len(g)):
        total += 1
        for j in range(g.shape[1]):
            total += g[i, j]
    for i in lc.prange(len(g)):
        seen = np.zeros(2)
        for j in range(g.shape[1]):
            seen[0] += 1
            g[i, j] += seen[0]
    return sums, total


@cases(PARALLEL, GRID)
def windows_and_scratch(g):
    out = np.zeros_like(g)
    for i in lc.prange(1, len(g) - 1):
        for j in range(1, g.shape[1] - 1):
            window = g[i - 1 : i + 2, j - 1 : j + 2] * np.array([1, 2, 1])
            counts = np.zeros(4, dtype=np.int32)
            counts[int(g[i, j] * 4)] += 1
            out[i, j] = np.median(window) + counts.argmax()
    return out


@cases(PARALLEL, X)
def one_array_by_two_names(x):
    same, shifted = x, x[1:]
    for i in lc.prange(len(x)):
        x[i] = same[i] * 2
    for i in lc.prange(len(shifted)):
        shifted[i] = x[i] + 1


@cases(PARALLEL, GRID, np.array([0, 3, 3, 10, 70]))
def updates_that_do_not_collide(g, starts):
    flat = g.reshape(-1)
    for k in lc.prange(len(starts) - 1):
        for at in range(starts[k], starts[k + 1]):
            flat[at] *= k
    for k in lc.prange(g.size):
        g[k // 70, k % 70] += 1
    for i in lc.prange(1, 19):
        for j in range(1, 69):
            if (i + j) % 2:
                g[i, j] = g[i - 1, j] + g[i, j + 1]
    for k in lc.prange(10):
        flat[k + 10] = flat[k]
    counts = np.zeros(4, np.int64)
    for k in lc.prange(g.size):
        lc.atomic_add(counts, k % 4, 1)
    return counts


@cases(PARALLEL, np.zeros((2, 20)), np.zeros((2, 10)))
def inner_loops_with_hidden_state(a, b):
    for i in lc.prange(2):
        running = [0.0]
        for j in range(20):
            running[0] += 1
            a[i, j] = running[0]
    for i in lc.prange(2):
        for j in range(20):
            b[i, j - 10] += 1


def _counter():
    count = 0

    def step():
        nonlocal count
        count += 1
        return count

    return step


@cases(PARALLEL, np.zeros((2, 20)))
def an_inner_loop_with_a_counter_in_a_closure(a):
    for i in lc.prange(2):
        step = _counter()
        for j in range(20):
            a[i, j] = step()


class _Watcher:
    def __init__(self, array):
        self.array = array

    @property
    def total(self):
        return self.array.sum()


@lc.jit
def _grow(x):
    for i in lc.prange(len(x)):
        x[i] += i


@cases(PARALLEL, X[:6])
def the_host_always_sees_the_latest(x):
    seen, watcher, shared = [], _Watcher(x), bytearray(32)
    for look in range(5):
        _grow(x)
        if look == 0:
            seen += [*x]
        elif look == 1:
            seen.extend(sorted(range(6), key=lambda i: -x[i]))
        elif look == 2:
            seen.append(watcher.total)
        elif look == 3:
            seen.append(np.full_like(x, x))
    flat = x.flat
    for value in x:
        _grow(x)
        seen += value, flat[5]
    _grow(np.frombuffer(shared))
    return seen, np.frombuffer(shared).sum()


@lc.jit
def _halved(x):
    out = np.empty_like(x)
    for i in lc.prange(len(x)):
        out[i] = x[i] / 2
    return out


@lc.jit
def _steps(n):
    count = 0
    while n > 1:
        n, count = 3 * n + 1 if n % 2 else n // 2, count + 1
    return count


WEIGHTS = np.arange(100.0)


@cases(PARALLEL, X)
def helpers_and_globals(x):
    for _ in range(3):
        x = _halved(x)
    for chunk in lc.prange(4):
        for i in range(chunk * 25, chunk * 25 + 25):
            x[i] += _steps(i) * WEIGHTS[i]
    return x


@cases(PARALLEL, GRID, INTS)
def arrays_of_any_size_in_an_iteration(g, a):
    out, last = np.zeros(len(g)), 0.0
    for i in lc.prange(len(g)):
        row, other = np.ones(abs(a[i]) * 300 + 1), g[i] * 2
        for _ in range(3):
            row, other = row * 0.5 + len(other), other + other[::-1]
        out[i] = last = row.sum() + np.sort(other)[3]
    return out, last


@cases(PARALLEL, GRID[:, :3].copy())
def small_arrays_carried_by_an_inner_loop(p):
    for i in lc.prange(len(p)):
        y = p[i].copy()
        for _ in range(5):
            y = y + 0.1 * np.cross(y, p[i] + 1)
        p[i] = y


@cases(PARALLEL, GRID, INTS)
def inner_loops_whose_indices_come_from_data(g, a):
    sums = np.zeros(3)
    for i in lc.prange(len(g)):
        for j in range(g.shape[1]):
            g[i, a[j] % 5] = j
    for i, j in lc.ndrange(3, 100):
        sums[i] = a[j]
    return sums


@cases(PARALLEL, [GRID[0], GRID[1], GRID[2]], X)
def a_list_of_arrays(rows, x):
    for i in lc.prange(70):
        for row in rows:
            x[i] += row[i]


@pytest.mark.parametrize(("function", "args"), PARALLEL)
@pytest.mark.filterwarnings("ignore:this parallel loop runs on the CPU, because it uses a list")
def test_parallel(place, function, args):
    agrees(function, *args, device=place)


@pytest.mark.parametrize("start", [5.0, math.nan])
@pytest.mark.parametrize("position", [None, 0, 60, 99])
def test_extremes_treat_nan_as_cpython_does(place, start, position):
    def skipping(x, start):
        least = most = start
        for i in lc.prange(len(x)):
            least, most = min(least, x[i]), max(most, x[i])
        return least, most

    def restarting(x, start):
        least = most = start
        for i in lc.prange(len(x)):
            least, most = min(x[i], least), max(x[i], most)
        return least, most

    x = np.where(np.arange(100) == position, math.nan, X)
    agrees(skipping, x, np.float64(start), device=place)
    agrees(restarting, x, np.float64(start))


def test_a_nan_that_restarts_a_minimum_is_an_error_if_the_loop_cannot_be_repeated(place):
    @lc.jit(device=place)
    def halve(x):
        least = math.inf
        for i in lc.prange(len(x)):
            x[i] /= 2
            least = min(x[i], least)
        return least

    with pytest.raises(FloatingPointError, match="Put the reduced variable first"):
        halve(np.where(X > 0.9, math.nan, X))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "u8", "i2"])
def test_workers_add_to_copies_of_their_own(dtype, monkeypatch):
    summed, usual = [], processors._summing
    monkeypatch.setattr(processors, "_summing", lambda *args: summed.append(len(args[2])) or usual(*args))

    @lc.jit
    def count(keys, table, totals):
        for i in lc.prange(len(keys)):
            table[keys[i] % len(table), 1] += 1
            totals[keys[i] % 3] += keys[i]

    keys = np.random.default_rng(0).integers(0, 1000, 50_000)
    for rows in (50, 37, 900, 50):
        whole, totals = np.full((rows, 4), 7, dtype), np.ones(3, int)
        count(keys, whole[::-1, ::2], totals)
        expected = np.full((rows, 4), 7, dtype)
        np.add.at(expected[::-1, 2], keys % rows, 1)
        assert_same((whole, totals), (expected, 1 + np.bincount(keys % 3, keys).astype(int)))
    assert numba.config.NUMBA_NUM_THREADS == 1 or summed[0] == (1 if dtype == "i2" else 2)


def test_an_independent_inner_loop_joins_the_dispatch(planned):
    @lc.jit
    def fill(out):
        for i in lc.prange(out.shape[0]):
            plane = out[i]
            for j in range(1, out.shape[1]):
                for k in range(out.shape[2]):
                    plane[j][k] += i + j + k

    for shape in (2, 20, 3), (2, 20, 30):
        fill(out := np.zeros(shape))
        assert (out[:, 1:] == np.indices(shape).sum(0)[:, 1:]).all() and not out[:, 0].any()
    assert planned == [(2, 19), (2, 19, 30)]


def test_a_loop_that_does_little_is_not_launched():
    @lc.jit
    def spread(u, steps):
        v, most = np.zeros_like(u), 0.0
        for step in range(steps):
            for i in lc.prange(1, len(u)):
                v[i] = (u[i - 1] + u[i]) / 2 + step
                most = max(most, v[i])
            u, v = v, u
        return u, most, step

    for u, outcome in (X, "does too little"), (np.ones(100_000), "runs in parallel"):
        assert_same(spread(u.copy(), 5), spread.py_func(u.copy(), 5))
        assert outcome in spread.explain(u, 5)


def test_fast_math_may_regroup_a_threads_sum():
    @lc.jit(fastmath=True)
    def norms(g):
        out = np.zeros(len(g))
        for i in lc.prange(len(g)):
            for j in range(g.shape[1]):
                out[i] -= g[i, j] * g[i, j]
        return out

    assert_same(norms(np.tile(GRID, (5, 1))), norms.py_func(np.tile(GRID, (5, 1))))


def test_parallel_false_makes_prange_serial():
    def running_total(x):
        for i in lc.prange(1, len(x)):
            x[i] += x[i - 1]
        return x

    assert lc.jit(parallel=False)(running_total)(np.ones(50))[-1] == 50


def test_parallel_random_numbers_warn_and_follow_the_seed(compiled_device):
    @lc.jit(device=compiled_device)
    def draw(n):
        np.random.seed(1)
        out = np.empty((2, n))
        for i in lc.prange(n):
            out[0, i], out[1, i] = np.random.random(), np.random.normal()
        return out

    with pytest.warns(lc.KernelWarning, match="other random numbers"):
        first, second = draw(20_000), draw(20_000)
    assert (first == second).all() and len(np.unique(first)) == first.size
    np.testing.assert_allclose([*first.mean(1), *first.std(1)], [0.5, 0, 12**-0.5, 1], atol=0.03)


def test_a_time_loop_sees_all_that_changes_between_its_launches():
    knob = types.SimpleNamespace(scale=1.0)

    def steps(a):
        knob.scale, shift, b, seen = 1.0, 0.0, a.copy(), []
        for step in range(20):
            for i in lc.prange(len(a) - step // 17):
                b[i] = a[i] * knob.scale + shift
            knob.scale = 2.0 if step in (4, 8) else 1.0
            shift = 3.0 if step == 13 else 0.0
            a, b = b, a
            seen.append(a.sum())
        return seen

    agrees(steps, X)


@pytest.mark.parametrize("position", [None, 5, 99])
def test_a_flag_that_only_some_iterations_set(place, position):
    def search(v):
        is_found, are_all_zero = False, True
        for i in lc.prange(len(v)):
            if v[i]:
                is_found, are_all_zero = True, False
        return is_found, are_all_zero

    def in_cpython(v):
        is_found = bool(repr(v) == "")
        for i in lc.prange(len(v)):
            if v[i]:
                is_found = True
        return is_found

    for function in search, in_cpython:
        agrees(function, np.arange(100) == position, device=place)


def test_a_last_value_that_only_some_iterations_set_is_refused():
    @lc.jit
    def search(v):
        where = -1
        for i in lc.prange(len(v)):
            if v[i]:
                where = i
        return where

    with pytest.raises(lc.CompileError, match="`where` carries a value"):
        search(np.arange(100) == 5)


def _counts_in_a_new_list(k, _):
    counts = [0] * 4
    for i in lc.prange(len(k)):
        counts[k[i]] += 1
    return counts


def _counts_in_the_callers_list(k, counts):
    for i in lc.prange(len(k)):
        counts[k[i]] += 1


def _slots_at_an_index_that_is_loaded_twice(k, _):
    counts, slots = np.zeros(4, int), np.full((4, len(k)), -1)
    for i in lc.prange(len(k)):
        slots[k[i], counts[k[i]]] = i
        counts[k[i]] += 1
    return slots


def _a_best_for_each_group(k, _):
    best = np.zeros(4, int)
    for i in lc.prange(len(k)):
        if i * 7 % 1000 > best[k[i]]:
            best[k[i]] = i * 7 % 1000
    return best


@pytest.mark.parametrize(
    "function",
    [
        _counts_in_a_new_list,
        _counts_in_the_callers_list,
        _slots_at_an_index_that_is_loaded_twice,
        _a_best_for_each_group,
    ],
)
def test_what_would_race_runs_serially(planned, function):
    with pytest.warns(lc.KernelWarning, match="runs serially"):
        agrees(function, np.arange(4000) // 3 % 4, [0] * 4)
    assert not planned


def test_a_list_of_vectors_in_an_iteration(place):
    def weigh(a):
        for p in lc.prange(len(a)):
            f = lc.float2(a[p], 1)
            weights = [f, f * 2, f * 4]
            for i in range(3):
                a[p] += weights[i].x

    agrees(weigh, np.arange(40, dtype="f4"), device=place)


def test_a_vector_is_made_from_a_row():
    @lc.jit
    def lengths(points):
        out = np.zeros(len(points))
        for i in lc.prange(len(points)):
            out[i] = lc.length(lc.double3(points[i] * 2))
        return out

    assert lengths(np.array([[1.0, 2, 2], [0, 3, 4]])).tolist() == [6, 10]
    with pytest.raises((TypeError, ValueError)):
        lengths(np.ones((2, 4)))
