"""`prange` in `lc.njit`."""

import numba
import numpy as np
import pytest

import luisa_lang as lc
from bench.dropin import PROGRAMS, observe, undecorated
from luisa_lang import prange
from tests.support.njit_cases import assert_same, compiled

RANDOM = np.random.default_rng(0)
LONG, ROWS = RANDOM.normal(size=30_011), RANDOM.normal(size=(301, 17))
LABELS = RANDOM.integers(0, 5, len(LONG))


def run(function, *args, words="runs in parallel"):
    ours = compiled(function, *args, parallel=True)
    given, theirs = ([x.copy() if isinstance(x, np.ndarray) else x for x in args] for _ in range(2))
    assert_same((ours(*given), given), (function(*theirs), theirs))
    assert words in ours.explain(*args)
    return ours


def test_reductions_and_the_last_iterations_values():
    def summary(a, labels):
        total, count, least, bits, product = 1.0, 0, np.inf, 0, 1.0
        for i in prange(len(a)):
            size = abs(a[i])
            if size > 1:
                total, count = total + size, count - 1
            least, bits = min(least, a[i]), bits | 1 << labels[i]
            product *= 1 + size * 1e-6
        return total, count, least, bits, product, size, i

    run(summary, LONG, LABELS)


def test_updates_of_shared_elements_and_rows():
    def tally(labels, rows, total):
        counts = np.zeros(5, np.int64)
        for i in prange(len(labels)):
            counts[labels[i]] += 1
        for i in prange(len(rows)):
            total += np.abs(rows[i])
        return counts

    run(tally, LABELS, ROWS, np.zeros(17), words="with atomic updates")


def test_a_threads_own_elements_need_no_atomics():
    def product(a, out):
        for i in prange(len(a)):
            for j in range(len(a)):
                for k in range(a.shape[1]):
                    out[i, j] += a[i, k] * a[j, k]

    out = np.zeros((301, 301))
    assert "atomic" not in run(product, ROWS, out).explain(ROWS, out)


def test_iterations_allocate_arrays_and_lists_of_any_size():
    def spread(rows):
        out = np.empty(len(rows))
        for i in prange(len(rows)):
            parts = [np.sort(np.repeat(rows[i], i + 1)) for _ in range(3)]
            out[i] = (parts[0] * parts[2]).sum()
        return out

    run(spread, ROWS)


def test_bounds_that_keep_changing():
    def triangle(a):
        for k in range(1, 60):
            for i in prange(len(a) - 1, k, -2):
                for j in range(a.shape[1]):
                    a[i, j] += a[k, j] / 64

    run(triangle, ROWS)


def test_a_fault_in_an_iteration():
    def gather(a, positions):
        for i in prange(len(a)):
            a[i] = LONG[positions[i]]

    ours = run(gather, LONG, LABELS)
    with pytest.raises(IndexError, match="index 99999"):
        ours(LONG.copy(), np.where(np.arange(len(LONG)) == 20_000, 99_999, LABELS))


def test_a_demonstrated_conflict_runs_serially():
    def running(a):
        for i in prange(1, len(a)):
            a[i] += a[i - 1]

    with pytest.warns(lc.KernelWarning, match="reads an element of `a` that another writes"):
        run(running, LONG, words="runs serially")


def carries(a):
    x = 0.0
    for i in prange(len(a)):
        x = x * 0.5 + a[i]
    return x


def appends(a):
    found = [0]
    for i in prange(len(a)):
        if a[i] > 3:
            found.append(i)
    return found


def returns(a):
    for i in prange(len(a)):
        if a[i] > 3:
            return i
    return -1


def reads_its_sum(a):
    total = 0.0
    for i in prange(len(a)):
        total += a[i]
        a[i] = total


@pytest.mark.parametrize("function", [carries, appends, returns, reads_its_sum])
def test_what_threads_cannot_share_runs_serially(function):
    run(function, LONG, words="runs serially")


def test_numbas_own_markers_and_thread_count():
    def fill(a):
        for i, j in numba.pndindex(a.shape):
            a[i, j] = np.sin(i) * np.cos(j)

    before = numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        run(fill, ROWS)
    finally:
        numba.set_num_threads(before)


@pytest.mark.parametrize("name", sorted(PROGRAMS.keys() - {"ising"}))
def test_the_benchmarks_programs(name):
    program = PROGRAMS[name]
    arguments = program.arguments(program.tiny)
    program.check(observe(program.build(lc.njit), arguments), observe(program.build(undecorated), arguments))


def test_an_inner_loop_with_narrow_bounds():
    def fill(out, bounds):
        first, end = bounds
        for i in prange(len(out)):
            for j in range(first, end):
                out[i, j] = i if j % 3 else j / 7

    run(fill, np.zeros((300, 40)), np.int32([2, 39]))
