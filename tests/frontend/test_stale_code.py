"""What native code reads from the host while compiling is guarded, or refused."""

import numpy as np
import pytest

import luisa_lang as lc

CPU = lc.Device("cpu")

PRELUDE = """
import collections, ctypes, functools, itertools, math, operator, types
import numpy as np
import luisa_lang as lc
from numpy.polynomial import Chebyshev, Polynomial

GAIN = 1

class Box:
    __slots__ = ("x",)
    def __init__(self, x): self.x = x
    def __lt__(self, other): return self.x * GAIN < other.x * GAIN
    def __call__(self): return self.x

class Count(Box):
    def __index__(self): return self.x

def add(a, b): return a + b * GAIN
"""

# What is set up, what compiled code computes, and a change that alters it.
GUARDED = [
    ("p = Polynomial([1.0, 2.0])", "p(1.5)", "p.coef = np.array([5.0, 5.0])"),
    ("p = Polynomial(np.ones(40_000))", "p(0.5)", "p.coef[0] = 7"),
    ("p = Chebyshev([1.0, 2.0, 3.0])", "p.deriv()(1.5)", "p.coef[1] = 7"),
    ("p = np.poly1d([1.0, 2.0])", "p(1.5)", "p[0] = 7"),
    ("p = np.poly1d([1.0, 2.0])", "(p * p)(1.5)", "p[0] = 7"),
    ("p = np.poly1d([1.0, 2.0])", "np.polyval(p, 1.5)", "p[0] = 7"),
    ("p = [np.poly1d([1.0, 2.0])]", "sum(c for c in p[0])", "p[0][0] = 7"),
    ("p = functools.partial(np.poly1d([1.0, 2.0]), 2.0)", "p()", "p.func[0] = 7"),
    ("p = np.poly1d([1.0, 2.0])", "lc.comptime(p(1.5))", "p[0] = 7"),
    ("p = np.vectorize(add)", "p(1, 1.5)", "GAIN = 2"),
    ("p = np.vectorize(add, otypes=[int])", "p(1, 1.5)", "GAIN = 2"),
    ("p = np.vectorize(lambda x: x + GAIN)", "p(np.uint8(1)) * 1.0", "GAIN = 2"),
    ("", "np.vectorize(add)(1, 1.5)", "GAIN = 2"),
    ("p = np.frompyfunc(add, 2, 1)", "lc.comptime(p(1, 1.5))", "GAIN = 2"),
    ("", "operator.call(add, 1, 1.5)", "GAIN = 2"),
    ("", "list(itertools.accumulate([1, 2], add))[1]", "GAIN = 2"),
    ("", "list(itertools.starmap(add, [(1, 2)]))[0]", "GAIN = 2"),
    ("p = [Box(1), Box(2)]", "sorted(p)[0].x", "GAIN = -1"),
    ("p = [Box(1), Box(2)]", "sorted(p)[0].x", "p[0].x = 5"),
    ("p = Box(1)", "len('{0.x}'.format(p))", "p.x = 22"),
    ("p = Box(1)", "lc.comptime(p())", "p.x = 2"),
    ("p = Count(1)", "math.sqrt(p)", "p.x = 4"),
    ("p = Count(1)", "(5, 6, 7)[p]", "p.x = 2"),
    ("p, q = types.SimpleNamespace(x=1), types.SimpleNamespace(x=1)", "p == q", "p.x = 2"),
    ("table = {1: 2}; get = table.get", "get(1)", "table[1] = 4"),
    ("table = [[1]]; get = table.__getitem__", "get(0)[0]", "table[0][0] = 4"),
    ("v = lc.float2(1); get = v.__getitem__", "get(0)", "v.x = 4"),
    ("p = collections.deque([[1]])", "sum(row[0] for row in p)", "p[0][0] = 4"),
    ("d = {1: 2}; p = types.MappingProxyType(d)", "sum(p)", "d[3] = 4"),
    ("p = memoryview(bytearray(2))", "sum(p)", "p[0] = 4"),
    ("p = (ctypes.c_double * 2)()", "sum(p)", "p[0] = 4"),
]

FUNCTIONS = """
def compute(): return {}

@lc.kernel
def kernel(out): out[0] = compute()

@lc.jit
def loop(out):
    for i in range(1): out[i] = compute()
"""


def program(setup, expression):
    scope = {"__name__": "__main__"}
    exec(PRELUDE + setup + FUNCTIONS.format(expression), scope)
    return scope


def results(scope):
    first, second = np.zeros(1), np.zeros(1)
    CPU.run(scope["kernel"](first).dispatch(1))
    scope["loop"](second)
    return first[0], second[0]


@pytest.mark.no_ptx
@pytest.mark.parametrize(("setup", "expression", "change"), GUARDED)
def test_a_change_takes_effect(setup, expression, change):
    scope = program(setup, expression)
    before = scope["compute"]()
    assert results(scope) == results(scope) == (before, before)
    exec(change, scope)
    after = scope["compute"]()
    assert results(scope) == (after, after) and after != before


@pytest.mark.parametrize(
    ("setup", "expression"),
    [
        ("p = np.frompyfunc(add, 2, 1)", "p(1, 1.5)"),
        ("", "np.piecewise([1.5], [[True]], [lambda x: x * GAIN])[0]"),
        ("", "np.apply_along_axis(lambda row: row[0] * GAIN, 1, [[1.5]])[0]"),
        ("", "np.getbufsize()"),
    ],
)
def test_what_cannot_be_guarded_needs_comptime(setup, expression):
    with pytest.raises(lc.CompileError, match=r"lc\.comptime"):
        results(program(setup, expression))
    scope = program(setup, f"lc.comptime({expression})")
    assert results(scope) == (scope["compute"](),) * 2


def test_np_vectorize_takes_run_time_numbers(each):
    clipped = np.vectorize(lambda x, limit: x if x < limit else limit)
    assert each(lambda x: clipped(x, 2.5), [1.0, 2.0, 3.0]) == [1, 2, 2.5]


def test_an_unchanged_object_is_compiled_once(capsys):
    polynomial = np.polynomial.Polynomial([1.0, 2.0])

    @lc.kernel
    def store(out):
        print("instantiating")
        out[0] = polynomial(1.5)

    for _ in range(3):
        store(np.zeros(1))
    assert capsys.readouterr().out == "instantiating\n"
