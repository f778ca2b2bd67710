"""`lc.njit`: Numba's rules and options, calls, guards, and what is handed to Numba."""

import gc
import itertools
import math
import operator
import pickle
import sys
import threading
import types
import weakref

import cloudpickle
import numba
import numpy as np
import pytest
from numba.extending import intrinsic, is_jitted, overload, register_jitable

import luisa_lang as lc
from tests.support.njit_cases import assert_same, check, compiled

pytestmark = pytest.mark.every_python  # the entry reads CPython's own structs

SCALE, TABLE = 2, np.arange(4.0)


def as_numba(function, *args, **options):
    check(function, *args, oracle=numba.njit(**options)(function), **options)


@pytest.mark.slow
@pytest.mark.parametrize("dtypes", [*itertools.combinations_with_replacement("?BiqQfd", 2)], ids="".join)
def test_operators_have_numbas_types(dtypes):
    def arithmetic(x, y):
        a, b = x[0], y[0]
        exact = a + b, a - b, b - a, a * b, a // b, a % b, -a, abs(b), a < b, a == b, max(a, b), int(a), a**2
        return *exact, a / b, b**-2.0, math.sqrt(a), np.exp(-1.0 * b), x * y, x + 1, y * 0.5, x < y

    as_numba(
        arithmetic, *(np.array([value]).astype(dtype) for value, dtype in zip((200, 3), dtypes, strict=True))
    )


def test_integers_wrap_and_division_by_zero_raises():
    as_numba(lambda n: (n * 2**62, n**41, (n + 2) ** -n, np.uint8(n * 100), 0.5 ** (n - 9), round(n / 2)), 3)
    as_numba(lambda x: 1 / x, 0.0)
    as_numba(lambda x, n: (1 / x, 5 // n, math.log(x), math.sqrt(x - 1)), 0.0, 0, error_model="numpy")


def test_a_variable_takes_the_type_of_all_its_values():
    def total(a):
        result, best = 0, np.float32(0)
        for x in a:
            result, best = result + x, x if x > best else 0
        return result, best

    as_numba(total, np.float32([0.1, 0.7, 1e8]))


def test_ties_are_sorted_as_by_numba():
    as_numba(lambda a: np.argsort(a), np.random.default_rng(0).integers(0, 9, 500))


def test_signatures_and_locals():
    def add(a, b):
        total = a + b
        return total

    assert lc.njit("u1(i8, i8)")(add)(200, 100.7) == 44
    assert lc.njit(["f4(f4, f4)", "f8(f8, f8)"])(add)(np.float32(0.1), np.float32(0)) == np.float32(0.1)
    assert compiled(add, 200, 100, locals={"total": numba.uint8})(200, 100) == 44
    with pytest.raises(TypeError, match="No matching definition"):
        lc.njit("f8(f8, f8)")(add)(TABLE, 1)


@pytest.mark.every_python
def test_every_way_of_passing_arguments():
    def function(a, b=2, *rest, mode="sum", dtype=np.int8, apply=None):
        result = a + b + len(rest) if mode == "sum" else a * b
        return np.full(1, result if apply is None else apply(result), dtype)

    ours, twice = compiled(function, 1), lc.njit(lambda x: 2 * x)
    calls = [((1,), {}), ((1.5, np.float32(3), 0, 0), {}), ((), {"b": 5, "a": True}), ((), {"a": 5, "b": 7})]
    calls += [
        ((3,), {"mode": "".join("product")}),
        ((3,), {"dtype": np.dtype("f4")}),
        ((3,), {"apply": twice}),
    ]
    for args, kwargs in calls * 2:
        assert_same(ours(*args, **kwargs), function(*args, **kwargs))
        assert "Numba" not in ours.explain(*args, **kwargs)


@pytest.mark.every_python
def test_names_that_are_bound_anew_are_noticed(monkeypatch):
    offset = 1

    def function(n, factor=1):
        return (SCALE * n + offset + TABLE[1]) * factor

    ours = compiled(function, 1)
    for step in range(4):
        assert ours(5) == function(5)
        monkeypatch.setitem(globals(), "SCALE", SCALE + 1)
        assert ours(5) == function(5)
        monkeypatch.setitem(globals(), "TABLE", TABLE + 1)
        assert ours(5) == function(5)
        offset += 0.5
        assert ours(5) == function(5)
        function.__defaults__ = (step,)


@lc.njit
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@lc.njit
def is_even(n):
    return True if n == 0 else is_odd(n - 1)


@lc.njit
def is_odd(n):
    return False if n == 0 else is_even(n - 1)


@lc.njit
def merge_sort(a):
    if len(a) < 2:
        return a.copy()
    left, right = merge_sort(a[: len(a) // 2]), merge_sort(a[len(a) // 2 :])
    result, i, j = np.empty_like(a), 0, 0
    for k in range(len(a)):
        takes_left = j == len(right) or (i < len(left) and left[i] <= right[j])
        result[k] = left[i] if takes_left else right[j]
        i, j = i + takes_left, j + (not takes_left)
    return result


@lc.njit
def endless(n):
    return endless(n + 1) * endless(n + 2) if n else 1.0


def test_recursion():
    values = np.random.default_rng(0).random(50_000)
    assert (fibonacci(20), is_even(3001), merge_sort(values).tolist()) == (6765, False, sorted(values))
    assert "Numba" not in fibonacci.explain(1) + is_even.explain(1) + merge_sort.explain(values)
    with pytest.raises(RecursionError):
        endless(1)


@pytest.mark.every_python
def test_exceptions():
    class Refused(Exception):
        pass

    @lc.njit
    def pick(a, k):
        for step in range(k):
            if step == 9:
                raise Refused(f"{k} is too large")
        return a[k]

    def careful(a, k):
        try:
            return pick(a, k)
        except IndexError:
            return -1.0

    assert [compiled(careful, TABLE, k)(TABLE, k) for k in (1, 5)] == [1, -1]
    with pytest.raises(Refused) as caught:
        compiled(lambda k: pick(TABLE, k) + 1, 1)(12)
    assert caught.value.args == ("12 is too large",) and "raise Refused" in caught.value.__notes__[0]


@intrinsic
def leading_zeros(context, value):
    def emit(context, builder, signature, args):
        return builder.ctlz(args[0], context.get_constant(numba.boolean, False))

    return numba.int64(numba.int64), emit


def halves(a):
    raise NotImplementedError


@overload(halves)
def _halves(a):
    def split(a):
        if len(a) == 0:
            raise ValueError("it is empty")
        return a[:2], len(a) > 2, a[2:] * 2

    return split


@register_jitable
def helper(x):
    return x + 1


def test_only_the_call_that_needs_numba_is_handed_to_it():
    def function(n):
        return leading_zeros(helper(n)), halves(np.arange(float(n)))

    ours = lc.njit(function)
    assert [line.split("`")[1] for line in ours.explain(3).splitlines()[1:]] == ["halves", "leading_zeros"]
    assert_same(ours(3), (61, (np.array([0.0, 1]), True, np.array([4.0]))))
    with pytest.raises(ValueError, match="it is empty"):
        ours(0)


def test_helpers_with_numbas_decorator_are_compiled_here():
    plain, declared = numba.njit(lambda x: x + 1), numba.njit("int64(int64)")(lambda x: x * 2)
    ours = lc.njit(lambda x: (plain(x), declared(x)))
    assert ours.explain(2.5) == "<lambda> is compiled"
    assert ours(2.5) == (3.5, 4)


def test_a_call_that_is_handed_to_numba_leaves_the_others_ours():
    ours = lc.njit(lambda items, index: items[index])
    assert ours(numba.typed.List([4, 5]), 1) == 5
    with pytest.raises(IndexError):
        ours(np.arange(8)[:3], 3)


def test_random_numbers_are_numbas():
    def draw(n):
        np.random.seed(7)
        return np.random.rand(), np.random.randint(0, n), np.random.normal(0.0, 1.0, n)

    assert "is compiled" in lc.njit(draw).explain(9)
    assert_same(lc.njit(draw)(9), numba.njit(draw)(9))


def test_a_function_that_only_numba_compiles_and_callers_that_it_compiles():
    shout, twice = lc.njit(lambda text, n: (text * n).upper()), lc.njit(lambda a: a * 2)
    assert shout("ab", 2) == "ABAB" and "is handed to Numba" in shout.explain("ab", 2)
    assert is_jitted(twice)
    assert_same(numba.njit(lambda a: twice(a)[1:])(TABLE), TABLE[1:] * 2)
    with pytest.raises(numba.TypingError):
        lc.njit(lambda: object())()


def test_threads_share_a_function_that_releases_the_gil():
    def count(flags, mine):
        flags[mine] = 1
        for _ in range(10**10):
            if flags.sum() + np.ones(mine + 1)[0] == 3:
                return True
        return False

    flags, results = np.zeros(2), []
    ours = compiled(count, flags, 0, nogil=True)
    threads = [threading.Thread(target=lambda k=k: results.append(ours(flags, k))) for k in range(2)]
    for method in ("start", "join"):
        [*map(operator.methodcaller(method), threads)]
    assert results == [True, True]


def test_calls_leak_no_references_and_a_function_can_be_freed():
    def function(a, items):
        return a, a[1:], [np.zeros(2), a], a[items[0]], None

    given, items = np.zeros(3), [1]
    ours = compiled(function, given, items)
    gc.collect()
    before, of_dtype = [*map(sys.getrefcount, (given, items))], sys.getrefcount(given.dtype)
    for _ in range(1000):
        ours(given, items)
        with pytest.raises(IndexError):
            ours(given, [7])
    gc.collect()
    assert [*map(sys.getrefcount, (given, items))] == before
    # What earlier tests have left shares the dtype, and a miscount in each call would give 1,000.
    assert abs(sys.getrefcount(given.dtype) - of_dtype) < 100
    result, alive = ours(given, items), weakref.ref(ours)
    del ours
    gc.collect()
    assert alive() is None and result[2][0].tolist() == [0, 0]


def test_pickling():
    assert pickle.loads(pickle.dumps(fibonacci)) is fibonacci
    assert pickle.loads(cloudpickle.dumps(lc.njit("i8(i8)")(lambda n: n + SCALE)))(1.5) == 3


def test_what_may_change_in_place_is_never_compiled_in():
    weights, options = [1, 2], types.SimpleNamespace(scale=2)
    for function in (lambda: weights[0], lambda: options.scale):
        assert "may change between calls" in lc.njit(function).explain()
