"""Integers do not wrap unnoticed, floats raise where CPython's do, and a join keeps its value."""

import itertools
import math
import operator
import sys

import numpy as np
import pytest

import luisa_lang as lc

pytestmark = pytest.mark.usefixtures("planned")

BIG = 2**63 - 1
EDGES = [0, 1, -1, 2, -2, 3, 63, 64, 2**31, -(2**32), 3037000499, 3037000500, BIG // 3, BIG, -BIG, -BIG - 1]


@pytest.fixture
def call(compiled_device):
    """`call(function, *numbers)` passes each through an array. Python's numbers arrive as Python's."""
    kernels = {}

    def run(function, *numbers, out="f8"):
        kinds = [type(n) if type(n) in (int, float) else None for n in numbers]

        def apply(result, sources):
            result[0] = function(*[k(x[0]) if k else x[0] for k, x in zip(kinds, sources)])

        kernel = kernels.setdefault((function, *kinds), lc.kernel(apply))
        result = compiled_device.from_numpy(np.zeros(1, out))
        sources = [compiled_device.from_numpy(np.array([number])) for number in numbers]
        compiled_device.run(kernel(result, sources).dispatch(1))
        return result.numpy()[0].item()

    return run


def outcome(function, *args, **options):
    try:
        return function(*args, **options)
    except (ArithmeticError, ValueError) as error:
        return type(error)


# Python's ints

INTEGER_FORMULAS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "negate": lambda a, b: -a,
    "abs": lambda a, b: abs(a),
    "by constants": lambda a, b: a * 3 + 1,
    "shift": lambda a, b: a << b % 70,
    "power": lambda a, b: a ** (b % 70),
    "cube": lambda a, b: a**3,
}


@pytest.mark.parametrize("function", INTEGER_FORMULAS.values(), ids=INTEGER_FORMULAS)
def test_an_int_is_exact_or_overflows(call, function):
    for a, b in itertools.product(EDGES, EDGES):
        exact = outcome(function, a, b)
        expected = OverflowError if type(exact) is int and not -BIG - 1 <= exact <= BIG else exact
        assert outcome(call, function, a, b, out="i8") == expected, (a, b)


def factorial(n):
    result = 1
    for k in range(2, n + 1):
        result *= k
    return result


def modular_power(modulus):
    result = 1
    for _ in range(1000):
        result = result * result * 3 % modulus
    return result


@lc.func
def product(a, b):
    return a * b


def test_overflow_is_found_wherever_the_number_is_used(call):
    assert call(factorial, 20, out="i8") == math.factorial(20)
    assert call(modular_power, 10**9 + 7, out="i8") == modular_power(10**9 + 7)
    for function, argument in [
        (factorial, 25),
        (math.factorial, 25),
        (modular_power, 10**10 + 19),
        (lambda n: sum(1 / 2**i for i in range(n)), 70),
        (lambda n: product(n, n) > 0, 2**32),
        (lambda n: lc.List[lc.i64]([n * n])[0], 2**32),
        (lambda n: print(n * n) or 0, 2**32),
        (lambda n: n * n & -2, 2**32),
    ]:
        with pytest.raises(OverflowError, match="outgrown the 64 bits"):
            call(function, argument)


LOW_BITS = {
    "mask": lambda n: (n * 6364136223846793005 + 1) & 0xFFFFFFFF,
    "mask from a variable": lambda n: n * n * n & n,
    "power of two": lambda n: (n**5 ^ n << 60) % 2**40,
    "middle bits": lambda n: (n * n * 1103515245 + 12345) >> 16 & 0x7FFF,
    "cast": lambda n: lc.u32(factorial(30 + n % 2)),
    "cast of the same width": lambda n: lc.i64(-n * n),
    "through a function": lambda n: product(n, n) & 255,
    "unused": lambda n: n * n if n < 0 else 0,
}


@pytest.mark.parametrize("function", LOW_BITS.values(), ids=LOW_BITS)
def test_low_bits_are_exact(call, function):
    assert call(function, 2**61 + 12345, out="i8") == function(2**61 + 12345)


def test_the_host_keeps_ints_whole():
    assert lc.max(2**70, 0) == lc.where(True, 2**70, 0) == math.ceil(lc.f32(2**70)) == 2**70
    assert outcome(math.floor, lc.f32(math.nan)) is ValueError


def test_a_large_u64(call):
    number = np.uint64(2**63 + 5)
    assert call(lambda x, n: int(x) % n, number, 1000) == 813
    assert call(lambda x: int(x) >> 60, number) == 8
    assert call(lambda x: int(x) & 15, number) == 5
    for function in (lambda x: int(x) > 0, lambda x: int(x) % -7, lambda x: x.item() / 2):
        assert outcome(call, function, number) is OverflowError


def test_range_analysis_leaves_no_check():
    @lc.kernel
    def count(a, out):
        i, found = int(lc.dispatch_id().x), 0
        for j in range(len(a)):
            found += a[j] > i * 3 + j
        out[i] = (found * 6364136223846793005 + 1) % 256 + found

    assert "overflow" not in count(np.zeros(4), np.zeros(4)).ir().lower()


def test_a_parallel_sum_of_ints(compiled_device):
    @lc.jit(device=compiled_device)
    def total(a):
        s = 0
        for i in lc.prange(len(a)):
            s += int(a[i])
        return s

    assert total(np.full(8, 2**62)) == 2**65
    if compiled_device.name == "cpu":  # there CPython can take over
        with pytest.warns(lc.KernelWarning, match="outgrown 64 bits"):
            assert total(np.full(100_000, 2**62)) == 100_000 * 2**62
    else:
        assert outcome(total, np.full(1_000_000, 2**62)) is OverflowError


# Narrow integers

U8 = np.uint8(200)


def total_of(*items):
    total = 0
    for k in range(len(items)):
        total += items[k]
    return total


WRAPPED = {
    "widened": lambda a: 0.0 + (a - 201) ** 2,
    "accumulated": lambda a: total_of(a, a, a, a),
    "divided": lambda a: (a + a) / 2,
    "shifted": lambda a: lc.u8((a + a) >> 1),
    "after a choice": lambda a: min(a, 100) * 3,
    "compared": lambda a: -a < a,
    "printed": lambda a: print(a * 2) or 0,
    "cast too late": lambda a: lc.i32(a + a),
    "from a tuple": lambda a: (a, a + a)[a // 200] // 3,
    "from a list": lambda a: [a + a, *[a] * 20][a // 201] // 3,
    "an index": lambda a: lc.Array[lc.f32, 256]()[a + a],
}


@pytest.mark.parametrize("function", WRAPPED.values(), ids=WRAPPED)
def test_a_wrapped_number_is_an_error(call, function):
    with pytest.raises(OverflowError, match=r"u8 arithmetic has wrapped.*lc\.i32\(a\).*lc\.u8\(a \+ b\)"):
        call(function, U8)


WRAPPING = {
    "advice to widen": lambda a: (lc.i32(a) + a) / 2,
    "advice to cast": lambda a: lc.u8(a + a) / 2,
    "mask": lambda a: (a * 31 + 7) & 15,
    "mask of all bits": lambda a: ((a + a) & 0xFF) / 2,
    "no wrap": lambda a: (a + 55) // 2,
    "vectors": lambda a: (lc.ubyte2(a) + a).x,
    "i32": lambda a: lc.i32(a) * 2**30 // 3,
    "u32": lambda a: lc.u32(a) * 2654435761 >> 8,
}


@pytest.mark.parametrize("function", WRAPPING.values(), ids=WRAPPING)
def test_wrapping_that_is_meant(call, function):
    assert call(function, U8) == function(lc.u8(U8))


def test_a_store_of_the_same_width_wraps(call):
    assert call(lambda a: a * a - 1, U8, out="u1") == 63


def test_jit_and_vectorize_check_i32_too(compiled_device):
    def total(a):
        s = 0
        for i in lc.prange(len(a)):
            s += a[i]
        return s

    def wrap_in_place(a):
        for i in lc.prange(len(a)):
            a[i] *= 3
            a[i] = (a[i] * 2).sum() // 2
        return a

    large = np.full((4, 2), 2**30, "i4")
    for parallel in (False, True):
        assert lc.jit(total, parallel=parallel, device=compiled_device)(large[:1, 0]) == 2**30
        with pytest.raises(OverflowError, match=r"np\.int64\("):
            lc.jit(total, parallel=parallel, device=compiled_device)(large[:, 0])
    assert (lc.jit(wrap_in_place)(large.copy()) == wrap_in_place(large.copy())).all()
    assert outcome(lc.vectorize(lambda a: a + a), large) is OverflowError
    assert (lc.vectorize(lambda a: np.int32(a + a))(large) == large + large).all()


def test_a_signature_does_not_turn_the_checks_off():
    assert lc.jit("i8(i8)")(factorial)(25) == math.factorial(25)
    assert outcome(lc.vectorize(["f8(f8)"])(lambda x: math.sqrt(x)), np.array([-1.0])) is ValueError


def test_a_function_of_numbas_keeps_its_rules(call):
    import numba

    assert call(numba.njit(lambda n: int(n) * 4 // 2), 2**62) == 0
    assert math.isnan(call(numba.njit(lambda x: math.sqrt(x)), -1.0))


# Floats

FLOATS = [0.0, -0.0, 0.5, 1.0, -1.0, -2.5, 3.0, 709.7, 710.5, 1e200, -1e200, math.inf, -math.inf, math.nan]
UNARY = "sqrt log log2 log10 log1p exp exp2 expm1 sin cos tan asin acos atanh acosh sinh cosh gamma lgamma"
RAISING = {name: (getattr(math, name), 1) for name in UNARY.split()}
RAISING |= {name: (getattr(math, name), 2) for name in ("pow", "fmod", "remainder", "atan2")}
RAISING |= {name: (getattr(operator, name), 2) for name in ("truediv", "floordiv", "mod")}
RAISING |= {"**": (operator.pow, 2), "log to a base": (math.log, 2), "square": (lambda x: x**2, 1)}
RAISING |= {"fsum": (lambda x, y: math.fsum((x, y)), 2)}
RAISING |= {"ldexp": (lambda x: math.ldexp(x, 1000), 1)}


@pytest.mark.parametrize(("function", "arity"), RAISING.values(), ids=RAISING)
def test_floats_raise_where_cpython_does(call, function, arity):
    for args in itertools.product(FLOATS, repeat=arity):
        expected, found = outcome(function, *args), outcome(call, function, *args)
        if function is operator.pow and -math.inf < args[0] < 0 and 0 < args[1] % 1 < 1:
            assert found is ValueError  # CPython's answer is complex
        elif isinstance(expected, type):
            assert found is expected, args
        else:
            assert found == pytest.approx(expected, nan_ok=True), args


@pytest.mark.parametrize("function", [int, round, math.floor, math.ceil, math.trunc, np.int64])
def test_floats_that_are_no_int(call, function):
    for x, expected in [
        (math.nan, ValueError),
        (-math.inf, OverflowError),
        (1e19, OverflowError),
        (-8.0, -8),
    ]:
        assert outcome(call, function, x) == expected
    assert outcome(call, int, np.float32("nan")) is ValueError


@pytest.mark.parametrize("kind", [float, np.float32])
def test_the_floats_at_the_ends_of_an_int(call, kind):
    assert call(int, kind(-(2.0**63)), out="i8") == -(2**63)
    assert outcome(call, int, kind(2.0**63)) is outcome(call, int, kind(-(2.0**63) * 1.01)) is OverflowError


def test_a_container_finds_the_nan_that_it_holds(call):
    assert call(lambda x: (x in (1.0, x)) + ((x, 1) == (x, 1)) + (x + 0 in (x,)) * 4, math.nan) == 2


def test_typed_floats_keep_to_ieee(call):
    assert call(lambda x: 1 / x, np.float32(0)) == call(lambda x: 1 / lc.f64(x), 0.0) == math.inf
    assert math.isnan(call(lc.sqrt, -1.0)) and call(lc.i32, math.nan) == 0


def test_a_store_in_jit_raises_as_numpy_does():
    @lc.jit
    def copy(target, source):
        for i in range(len(source)):
            target[i] = source[i]

    for source in np.array([math.nan]), np.array([1e10]), np.array([2**40]), np.array([-3.9]):
        assert outcome(copy, np.zeros(1, "i4"), source) is outcome(copy.py_func, np.zeros(1, "i4"), source)


def test_integer_fmod_and_the_sign_of_zero():
    a, b = np.int64([1767225600123456789, -7, 7, -BIG - 1, 5]), np.int64([1000, 3, -3, -1, 0])
    assert lc.vectorize(lambda a, b: np.fmod(a, b))(a, b).tolist() == [789, -1, 1, 0, 0]
    assert not np.signbit(lc.vectorize(lambda x: np.sign(x))(np.array([-0.0])))[0]


# An f32 that the user did not ask for


def softmax(x):
    total = 0.0
    for k in range(2):
        total += math.exp(x - k)
    return math.exp(x) / total if total > 0 else -1


@lc.func
def exponential(x):
    return math.exp(x)


def likelihood(x):
    product = 1.0
    for _ in range(20):
        product *= math.sqrt(x)
    return math.log(product)


BEYOND_F32 = {
    "a sum in a loop": (softmax, -100),
    "a sum that would be zero": (softmax, -120),
    "a product in a loop": (likelihood, 2.0**-20),
    "a function's result": (lambda x: exponential(x) * exponential(-x - 30) * 1e13, -110),
    "cancellation": (lambda x: math.log(1 - 1 / (1 + math.exp(-x))), 25),
    "ratio": (lambda x: math.exp(x) / math.exp(x - 1), 100),
    "ratio of small numbers": (lambda x: math.exp(x) / math.exp(x - 1), -200),
    "logistic": (lambda x: 1 / (1 + math.exp(x)), 95),
    "logarithm": (lambda x: math.log(math.exp(x)), -200),
    "comparison": (lambda x: 1.0 * (math.exp(x) > math.exp(x - 1)), 100),
    "power": (lambda x: math.sqrt(x) ** 4 / 1e30, 1e30),
}


@pytest.mark.parametrize(("function", "x"), BEYOND_F32.values(), ids=BEYOND_F32)
def test_math_of_an_f32_has_the_range_of_an_f64(call, function, x):
    assert call(function, np.float32(x), out="f4") == pytest.approx(function(x), rel=1e-5, abs=1e-44)


def test_math_of_an_f32_is_a_python_float(call):
    assert outcome(call, lambda x: 1 / math.sqrt(x), np.float32(0)) is ZeroDivisionError
    with pytest.raises(OverflowError, match=r"lc\.exp\(lc\.f64\(x\)\)"):
        call(lambda x: x * math.exp(x), np.float32(100))
    assert call(lambda x: x * lc.exp(lc.f64(x)), np.float32(100)) == pytest.approx(100 * math.exp(100))
    assert call(lambda x: isinstance(math.sin(x), float), np.float32(1))


def sum_of_roots(x):
    total = 0.0
    for k in range(10):
        total += product(math.sqrt(x + k), 0.1)
    return total


def test_what_goes_on_into_an_f64_is_computed_in_f64(call, compiled_device):
    assert call(math.sqrt, np.float32(2)) == math.sqrt(2)
    assert call(sum_of_roots, np.float32(2)) == pytest.approx(sum_of_roots(2), rel=1e-14)
    assert call(lambda x: lc.f32(math.sqrt(x)), np.float32(2)) == np.sqrt(np.float32(2))

    @lc.kernel
    def centres(out, spacing):
        out[lc.dispatch_id().x] = (lc.dispatch_id().xy + 0.5) * spacing / 2

    out = compiled_device.create_buffer(lc.double2, 4)
    for spacing in (0.1, 0.3, 0.7):
        compiled_device.run(centres(out, spacing).dispatch(4))
        assert out.numpy()[3].tolist() == [3.5 * spacing / 2, 0.5 * spacing / 2]


def test_a_matrix_written_by_rows_keeps_f64(call):
    assert type(lc.mat2(np.eye(2))) is lc.double2x2 and type(lc.mat2([0.1, 0], [0, 1])) is lc.float2x2
    for x in (np.float64(0.1), 0.1):
        assert call(lambda x: (lc.mat2([x, 0.3], [0, 1]) @ lc.double2(1, 2)).x, x) == 0.1 + 0.6


def test_math_of_an_f32_stays_an_f32():
    @lc.kernel
    def wave(x):
        x[0] = x[1] * math.sin(x[0]) + math.sqrt(x[1]) * 0.1 + lc.dispatch_id().x * 0.1

    assert "f64" not in wave(np.zeros(2, "f4")).ir()


# Joins


def least(start, *items):
    best = start
    for k in range(len(items)):
        if items[k] < best:
            best = items[k]
    return best


def test_a_join_keeps_an_integer(call):
    stamp = np.int64(1767225600123456001)
    for function in (lambda n: least(np.inf, n, n + 2), lambda n: min(math.inf, n)):
        assert call(function, np.int64(2**53), out="i8") == 2**53
        assert call(function, stamp, out="i8") == stamp
    assert call(lambda n: least(sys.maxsize, n, n + 2), stamp, out="i8") == stamp
    assert call(lambda x: least(sys.maxsize, x, x), np.float32(1.5)) == 1.5
    assert call(lambda x: least(sys.maxsize - 1, x, x), np.float32("inf"), out="i8") == sys.maxsize - 1


def test_a_python_number_stays_one_through_a_join(call):
    def mean(x, count):
        total = 0.0
        for _ in range(count):
            total += x
        return total / count

    def before(x, count):
        total = 0
        for _ in range(count):
            total += x
        return total - 1

    assert call(mean, np.float32(3), 2) == 3 and outcome(call, mean, np.float32(3), 0) is ZeroDivisionError
    assert (
        call(before, np.uint32(0), 1) == 2**32 - 1 and outcome(call, before, np.uint32(0), 0) is OverflowError
    )
    assert outcome(call, lambda n: min(n, 100) * 10**8, np.int32(200)) is OverflowError
