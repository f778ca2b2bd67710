"""Array statements are fused also in a function that CPython runs, and NumPy's error modes are followed."""

import io
import traceback
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang.jit.stretches import LEAST_ELEMENTS
from tests.support.deferred import deferred_device

X = np.linspace(0, 1, LEAST_ELEMENTS)
Y = np.cos(X * 40)


def only_cpython(*values):
    return io.StringIO().write(repr(len(values)))


def compiled_lines(function, *args, **options):
    """It also compares the results and the arguments with CPython's."""
    compiled = lc.jit(function, host_loops=True, **options)
    ours, theirs = ([x.copy() if isinstance(x, np.ndarray) else x for x in args] for _ in range(2))
    for found, expected in zip([*compiled(*ours), *ours], [*function(*theirs), *theirs], strict=True):
        assert type(found) is type(expected)
        np.testing.assert_allclose(found, expected, 1e-12, 1e-12)
    head, *lines = compiled.explain(*args).splitlines()
    assert "run by CPython" in head
    return [" ".join(line.split()[2:]) for line in lines if line.split()[1] == "compiled"]


def around_a_call(x, y):
    mixed = x * 2 + y
    squares = mixed * mixed - 1
    only_cpython(squares)
    x += squares * y
    return (x - y).sum() / 2, squares


@pytest.mark.parametrize("device", [None, "deferred", "cuda"])
def test_statements_on_both_sides_of_a_call(request, device):
    device = {"deferred": deferred_device, "cuda": lambda: request.getfixturevalue("gpu")}.get(device, bool)()
    assert compiled_lines(around_a_call, X, Y, device=device or None) == [
        "mixed = x * 2 + y",
        "squares = mixed * mixed - 1",
        "x += squares * y",
        "return (x - y).sum() / 2, squares",
    ]


def test_small_arrays_are_left_to_numpy():
    assert compiled_lines(around_a_call, X[:100], Y[:100]) == []


def test_large_arrays_are_compiled_after_many_calls_with_numbers():
    def function(x, y):
        only_cpython()
        return x * y + 1

    compiled = lc.jit(function)
    assert [compiled(2, n) for n in range(200)] == [2 * n + 1 for n in range(200)]
    for _ in range(2000):
        compiled(X, Y)
        if compiled.statements[-1].part.remarks():
            return
    pytest.fail("it has stayed off")


def test_a_time_loop_that_crosses_over_in_each_pass():
    def function(u, steps):
        history = []
        for step in range(steps):
            only_cpython(step)
            u[1:-1] += 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])
            if np.abs(u - 1).max() < 0.1:
                break
            history.append(u.sum())
        return u, history

    lines = compiled_lines(function, Y, 5)
    assert "u[1:-1] += 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])" in lines
    assert "if np.abs(u - 1).max() < 0.1:" in lines


def test_cpython_stores_a_value_that_compiled_code_cannot():
    @lc.jit
    def step(state, rate):
        state.u = state.u * (1 - rate) + rate * state.goal
        only_cpython()

    step(state := types.SimpleNamespace(u=X, goal=Y), 0.25)
    np.testing.assert_array_equal(state.u, X * 0.75 + 0.25 * Y)
    assert step.statements[0].part.remarks()


def test_tuples_conditions_and_closures():
    def function(x, y, k):
        def late():
            return only_cpython(), total

        a, b = (x if k else y), y * 2 + 1
        a, b = b * a + 1, a - b * k
        total = (a * b).sum() if 0 < k < (a * a).max() else 0.0
        a[k] += (n := b * b + a)[k] if k else 1
        return a, b, n, late()[1]

    assert "a, b = b * a + 1, a - b * k" in compiled_lines(function, X, Y, 1)


def test_a_handler_sees_the_variables_as_they_were_at_the_error():
    def function(x, y):
        only_cpython()
        a = b = x
        try:
            a = x * 2 + 1
            b = a * y + 1
        except ValueError:
            return a, b
        return ()

    assert "a = x * 2 + 1" in compiled_lines(function, X, Y[:-1])


def test_an_error_has_its_own_line():
    @lc.jit
    def function(x, y):
        a = x * 2 + 1
        only_cpython()
        return a * y + 1

    with pytest.raises(ValueError, match="broadcast") as caught:
        function(X, Y[:-1])
    lines = [frame.line for frame in traceback.extract_tb(caught.tb) if frame.name == "function"]
    assert set(lines) == {"return a * y + 1"}


def test_a_generator_and_several_threads():
    def function(x):
        for k in range(3):
            x = x * k + 1
            yield x - x.mean()

    compiled, expected = lc.jit(function, host_loops=True), [*function(X)]
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: [*compiled(X)], range(8)):
            np.testing.assert_allclose(found, expected, atol=1e-12)


def test_errstate_that_raises_nothing_is_compiled():
    @lc.jit
    def ratio(x, y):
        with np.errstate(divide="ignore", invalid="warn"):
            quotient = x / y
            return np.where(np.isfinite(quotient), quotient, 0).sum()

    assert ratio(np.ones(4), np.array([0, 1, 2, 4.0])) == 1.75
    assert "compiled whole" in ratio.explain(X, Y)


def test_errstate_that_raises_is_followed():
    @lc.jit(host_loops=True)
    def inverses(x):
        try:
            with np.errstate(divide="raise"):
                for i in range(len(x)):
                    x[i] = 1 / x[i]
        except FloatingPointError:
            return i
        return -1

    assert [inverses(np.arange(5000.0) + shift) for shift in (1, -4000)] == [-1, 4000]


@pytest.mark.parametrize("size", [10, LEAST_ELEMENTS])
def test_the_callers_error_mode_is_followed(size):
    inverse, zeros = lc.jit(lambda x: 1 / x + 1), np.zeros(size)
    assert np.isinf(inverse(zeros)).all()
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        inverse(zeros)
    with np.errstate(all="raise"):
        assert 'np.errstate(all="warn")' in inverse.explain(zeros + 1)
        with np.errstate(all="warn"):
            assert "compiled whole" in inverse.explain(zeros)


def test_a_view_is_a_new_object_and_two_names_are_one():
    def function(a):
        b = c = a * 2 + 1
        c += 1
        return (
            b,
            c,
            a[...],
            a.reshape(-1),
            a.T,
            a,
            np.asarray(a),
            np.ascontiguousarray(a),
            a.real,
            np.atleast_1d(a),
        )

    def in_parts(a):
        b = c = a * 2 + 1
        whole = a[...]
        only_cpython()
        return b, c, whole, a

    for each in (function, in_parts):
        found, expected = ([[x is y for x in parts] for y in parts] for parts in (lc.jit(each)(X), each(X)))
        assert found == expected


def test_an_element_that_raises_leaves_the_target_as_it_was():
    @lc.jit
    def powers(target, exponents):
        target[:] = 2**exponents * 2

    target = np.zeros(100)
    with pytest.raises(ValueError, match="negative"):
        powers(target, 5 - np.arange(100) // 10)
    assert not target.any()
