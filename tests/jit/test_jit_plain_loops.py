"""A plain loop is parallel if it is provably independent, and gives the serial result to the bit."""

import copy
import math

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.jit_cases import GRID, INTS, X, Y, agrees, cases

PARALLEL, SERIAL = [], []
SQUARE = np.tile(GRID, (4, 1))[:70]


def _steps(x):
    count = 0
    while x < 50:
        x, count = x * 1.5 + 0.1, count + 1
    return count


@cases(PARALLEL, X, Y)
def math_functions_and_a_helper(x, y):
    for i, value in enumerate(x):
        y[i] = math.sin(value) * math.exp(y[i]) + _steps(value)


@cases(PARALLEL, X, INTS)
def backwards_with_a_count_and_a_flag(x, a):
    count, is_found = 5, False
    for i in range(len(x) - 2, 3, -3):
        x[i] = x[i + 1] * 2
        count += a[i] > 0
        if a[i] == a[50]:
            is_found = True
    return count, is_found


@cases(PARALLEL, SQUARE, SQUARE * 2)
def columns_first_and_a_transposition(a, b):
    for j in range(a.shape[1]):
        for i in range(a.shape[0]):
            b[i, j] += a[i, j]
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            a[j, i] = b[i, j]


@cases(PARALLEL, GRID)
def a_recurrence_down_each_column(g):
    for _ in range(2):
        for j in range(g.shape[1]):
            for i in range(1, g.shape[0]):
                g[i, j] += g[i - 1, j] / 3


@cases(PARALLEL, GRID)
def statements_on_rows(g):
    out = np.empty((len(g), 2))
    for i in range(len(g)):
        out[i] = g[i, :2] - g[i, 2]
    return out


@cases(SERIAL, GRID)
def a_reduction_of_each_row(g):
    """Such a statement is quicker in its own vectorised loops than inside a kernel."""
    out = np.empty(len(g))
    for i in range(len(g)):
        out[i] = g[i].max()
    return out


@cases(SERIAL, X)
def a_float_sum(x):
    total = 0.0
    for value in x:
        total += value
    return total


@cases(SERIAL, X)
def a_recurrence(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1]


@cases(SERIAL, X, INTS)
def indices_from_data(x, a):
    for i in range(len(a)):
        x[i + a[i] % 2 - 1] = i
    for i in range(len(a)):
        x[a[i]] += 0.1 * i


@cases(SERIAL, X)
def an_early_end_and_a_last_value(x):
    for i in range(len(x)):
        x[i] *= 2
        if x[i] > 1.9:
            break
    for j in range(len(x)):
        if x[j] > 0.5:
            i = j
        x[j] = 0
    return i


@cases(SERIAL, [X.copy(), Y.copy()])
def arrays_from_a_list(arrays):
    for i in range(1, 100):
        arrays[i // 200][i] = arrays[0][i - 1] + 1


def _run_both(function, args):
    outcomes = []
    for is_parallel in (False, True):
        compiled, given = lc.jit(function, parallel=is_parallel), copy.deepcopy(args)
        outcomes.append((compiled(*given), given))
    np.testing.assert_equal(*outcomes)
    return compiled.explain(*args)


@pytest.mark.parametrize(("function", "args"), PARALLEL)
def test_parallel(planned, function, args):
    assert "runs in parallel" in _run_both(function, args)


@pytest.mark.parametrize(("function", "args"), SERIAL)
def test_serial(planned, function, args):
    assert "runs in parallel" not in _run_both(function, args)


@pytest.mark.parametrize(("function", "args"), PARALLEL[1:3] + SERIAL[2:3])
def test_on_any_device(place, function, args):
    agrees(function, *args, device=place)


def test_rows_that_overlap(planned):
    def add_pairs(a):
        for i in range(len(a) - 1):
            a[i : i + 2] *= i

    assert "runs in parallel" not in _run_both(add_pairs, (np.ones((40, 3, 5)),))


def test_arguments_that_overlap(planned):
    @lc.jit
    def shift(source, target):
        for i in range(len(source)):
            target[i] = source[i] + 1

    shift(X, Y.copy())
    shift((x := np.zeros(100))[:-1], x[1:])
    assert (x == np.arange(100)).all()


def test_after_an_error_only_the_earlier_iterations_have_run(planned):
    @lc.jit
    def roots(x, k):
        for i in range(len(x)):
            x[i] += 1
            x[i] = math.sqrt(x[i]) + x[i] * k[k[i]]

    x, k = np.ones(5000), np.zeros(5000, int)
    assert "runs in parallel" in roots.explain(x, k)
    x[2400], k[2600:] = -9, 10_000
    with pytest.raises(ValueError):
        roots(x, k)
    assert (x[:2400] == math.sqrt(2)).all() and x[2400] == -8 and (x[2401:] == 1).all()


def test_a_short_loop_is_not_launched():
    @lc.jit
    def double(x):
        for i in range(len(x)):
            x[i] *= 2

    assert "parallel" not in double.explain(X) and "runs in parallel" in double.explain(np.ones(500_000))
