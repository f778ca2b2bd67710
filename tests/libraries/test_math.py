"""The math functions of `lc`, of `math` and of NumPy, in kernels.

`python -m tests.libraries.test_math DEVICE` prints the worst error of each function of `lc`, in ulps.
"""

import itertools
import math
import sys
from fractions import Fraction

import numpy as np
import pytest

import luisa_lang as lc

NAN, INF = math.nan, math.inf
MAX_ULPS = 4

UNARY = (
    "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp exp2 log log2 log10 sqrt radians degrees"
)
ROUNDED = {name: getattr(np, name) for name in UNARY.split()} | {"rsqrt": lambda x: 1 / np.sqrt(x)}
EXACT = {name: getattr(np, name) for name in ["abs", "floor", "ceil", "trunc", "isnan", "isinf"]}
EXACT |= {
    "round": np.rint,
    "sign": lambda x: np.where(x == 0, x, np.sign(x)),
    "fract": lambda x: x - np.floor(x),
}
BINARY = {"atan2": np.atan2, "pow": np.power, "copysign": np.copysign}
ORACLES = ROUNDED | EXACT | BINARY


def arguments(dtype, count):
    """Two columns: every pair of special values, and `count` numbers from each range that matters."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    special = [0, info.smallest_subnormal, info.tiny / 3, info.tiny, 0.5, 1 - info.epsneg, 1, 1 + info.eps]
    special += [
        2,
        2.5,
        3,
        math.pi / 2,
        math.pi,
        1e22,
        np.log(info.max),
        np.log(info.max) + 0.6,
        info.max,
        INF,
    ]
    special = np.array([*special, *(-np.array(special, dtype)), NAN], dtype)
    bits = rng.integers(0, 256, (2, count * info.bits // 8), "u1").view(dtype)
    ranges = [rng.uniform(-limit, limit, (2, count)) for limit in (1, 10, 1.1 * np.log(info.max), 1e6)]
    near_one = 1 + rng.uniform(-1, 1, count) * 2.0 ** rng.uniform(-info.nmant, 0, count)
    powers = rng.uniform(-1, 1, count) * np.log(info.max) / (abs(np.log(near_one)) + info.eps)
    ranges += [
        (near_one, powers),
        (rng.integers(1, 10**5, count) * (math.pi / 2), rng.integers(-9, 9, count)),
    ]
    pairs = np.array(list(itertools.product(special, repeat=2))).T if count > 50 else (special, special[::-1])
    with np.errstate(all="ignore"):
        return np.hstack(
            [np.array(part, dtype) for part in (pairs, np.where(bits == bits, bits, 1), *ranges)]
        )


def ulps(got, exact):
    """Infinite for a wrong NaN, infinity or sign."""
    info, rounded = np.finfo(got.dtype), exact.astype(got.dtype)
    exponent = np.frexp(np.clip(abs(exact), info.tiny, info.max))[1]
    error = abs(got - exact) / np.ldexp(exact.dtype.type(1), exponent - 1 - info.nmant)
    error = np.where(np.isfinite(got) & np.isfinite(rounded), error, np.where(got == rounded, 0, INF))
    error = np.where(np.signbit(got) == np.signbit(rounded), error, INF)
    return np.where(np.isnan(got) & np.isnan(rounded), 0, error)


@lc.kernel
def evaluate_all(x, y, out):
    i = lc.dispatch_id().x
    for k, name in lc.comptime(enumerate(ORACLES)):
        function = getattr(lc, name)
        out[k, i] = function(x[i], y[i]) if name in BINARY else function(x[i])


def worst_errors(device, dtype, count):
    """For each function, its worst error and the arguments that gave it.

    The oracle of f32 is f64. That of f64 is long double, which on some machines is no wider.
    """
    x, y = arguments(dtype, count)
    out = device.create_buffer(np.dtype(dtype), (len(ORACLES), len(x)))
    device.run(evaluate_all(device.from_numpy(x), device.from_numpy(y), out).dispatch(len(x)))
    wide, worst = np.float64 if dtype == "f4" else np.longdouble, {}
    with np.errstate(all="ignore"):
        for (name, oracle), got in zip(ORACLES.items(), out.numpy(), strict=True):
            args = (x, y) if name in BINARY else (x,)
            errors = ulps(
                got, oracle(*(arg if name in EXACT else arg.astype(wide) for arg in args)).astype(wide)
            )
            worst[name] = float(errors.max()), [arg[errors.argmax()].item() for arg in args]
    return worst


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_accuracy(device, dtype):
    worst = worst_errors(device, dtype, 10 if device.name == "python" else 5000)
    limits = dict.fromkeys(ORACLES, MAX_ULPS) | dict.fromkeys([*EXACT, "copysign"], 0) | {"sqrt": 0.501}
    assert {name: found for name, found in worst.items() if not found[0] <= limits[name]} == {}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_fma_rounds_once(each, dtype):
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 40)).astype(dtype)
    lost = [Fraction(x) * Fraction(y) - Fraction(z) for x, y, z in np.transpose([a, b, a * b]).tolist()]
    assert each(lc.fma, a, b, -(a * b)) == lost


def test_vectors_go_by_component(each):
    def results(x, y):
        v, w = lc.float2(x, y), lc.float2(y, x)
        whole = [getattr(lc, name)(*((v, w) if name in BINARY else (v,))) for name in names]
        parts = [getattr(lc, name)(*((y, x) if name in BINARY else (y,))) for name in names]
        return [vector.y == part for vector, part in zip(whole, parts, strict=True)]

    names = [name for name in ORACLES if name in ("sin", "exp", "sqrt", "radians") or name not in ROUNDED]
    got = each(results, np.float32([0.25]), np.float32([1.75]), out=lc.Array[lc.bool, len(names)])
    assert got == [[True] * len(names)]


def test_types_of_results(each):
    def kinds(n):
        wanted = {
            lc.f32: [lc.sqrt(n), lc.pow(lc.f32(n), 2), lc.min(n, 0.5), lc.step(1, n), np.sqrt(lc.f32(n))],
            lc.f64: [lc.sqrt(lc.i64(n)), lc.atan2(lc.f32(n), lc.f64(n)), np.sqrt(lc.i64(n))],
            lc.i32: [lc.floor(n), lc.abs(n), lc.sign(n), lc.pow(n, 2), lc.clamp(n, 0, 1), lc.popcount(n)],
            float: [math.sqrt(n), math.sin(lc.f64(n)), lc.sqrt(int(n))],
            int: [math.floor(lc.f32(n)), round(lc.f32(n))],
            lc.float2: [lc.sqrt(lc.int2(n)), lc.where(lc.int2(n) > 0, 0.5, 1)],
        }
        return [type(value) is kind for kind, values in wanted.items() for value in values]

    assert each(kinds, np.int32([3]), out=lc.Array[lc.bool, 21]) == [[True] * 21]


def test_math_computes_an_f32_in_f32(compiled_device):
    @lc.kernel
    def root(x, out):
        out[0] = x[0] * math.sqrt(x[0]) / 2

    out = compiled_device.create_buffer(lc.f64, 1)
    compiled_device.run(root(compiled_device.from_numpy(np.float32([2])), out).dispatch(1))
    assert out[0] == float(np.sqrt(np.float32(2)))


def test_ranges_and_choices(each):
    def results(x):
        v = lc.double2(x, -x)
        limited = [
            lc.clamp(x, -1, 2),
            lc.saturate(x),
            lc.min(x, 1, -x),
            lc.max(x, 0.5, -x),
            *lc.max(v, (0, 1)),
        ]
        blended = [lc.lerp(2, 10, x), lc.step(0.5, x), lc.smoothstep(-1, 3, x), *lc.lerp(v, 1, 0.25)]
        return [*limited, *blended, lc.where(x > 0, x, 7), lc.select(x, 7, x > 0), *lc.where(v > 0, v, 9)]

    def wanted(x):
        t = min(max((x + 1) / 4, 0), 1)
        limited = [min(max(x, -1), 2), min(max(x, 0), 1), -abs(x), max(abs(x), 0.5), max(x, 0), max(-x, 1)]
        blended = [2 + 8 * x, x >= 0.5, 3 * t**2 - 2 * t**3, 0.25 + 0.75 * x, 0.25 - 0.75 * x]
        return [
            *limited,
            *blended,
            x if x > 0 else 7,
            7 if x > 0 else x,
            *[y if y > 0 else 9 for y in (x, -x)],
        ]

    values = [-4.0, -1.0, -0.25, 0.0, 0.5, 1.0, 1.5, 3.0, 8.0]
    assert each(results, values, out=lc.Array[lc.f64, 15]) == list(map(wanted, values))


def test_blends_of_integers_neither_wrap_nor_lose_precision(each):
    def results(a, b, n, x):
        small = [lc.lerp(a, b, lc.f32(0.25)), lc.smoothstep(b, a, b - 50)]
        return [*small, lc.lerp(0, n, x), lc.smoothstep(n - 1, n + 1, n + x), lc.distance((n, 0), (n + x, 0))]

    got = each(
        results, np.uint8([200]), np.uint8([100]), np.int32([2**24 + 1]), [0.5], out=lc.Array[lc.f64, 5]
    )
    assert got == [[175, 0, 2**23 + 0.5, 0.84375, 0.5]]


def test_lerp_is_exact_at_its_ends(each):
    assert each(lambda t: lc.lerp(1e10, 0.1, t), [0.0, 1.0]) == [1e10, 0.1]


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "u4", "i8", "u8"])
def test_counting_bits(each, dtype):
    width, values = 8 * int(dtype[1]), np.int64([0, 1, -1, 6, 96, -128, 2**31, 2**40 + 2**9]).astype(dtype)
    texts = [f"{value % 2**width:0{width}b}" for value in values.tolist()]
    wanted = [[width - len(t.lstrip("0")), width - len(t.rstrip("0")), t.count("1")] for t in texts]
    got = each(lambda n: (lc.clz(n), lc.ctz(n), lc.popcount(n), lc.sign(n)), values, out=lc.int4)
    assert got == [[*counts, sign] for counts, sign in zip(wanted, np.sign(values).tolist(), strict=True)]


def test_bitcast(each):
    def results(x):
        single = lc.f32(x)
        pair, back = lc.bitcast(lc.int2, lc.float2(single, 1)), lc.bitcast(lc.f64, lc.bitcast(lc.u64, x))
        return [lc.bitcast(lc.u32, single), lc.bitcast(lc.i64, x), *pair, back == x, lc.bitcast(lc.i32, 1.0)]

    x = np.array([1.0, -2.5, -0.0, 1e-42, INF])
    one, single = [0x3F800000] * 5, x.astype("f4")
    wanted = np.transpose([single.view("u4"), x.view("i8"), single.view("i4"), one, [1] * 5, one])
    assert each(results, x, out=lc.Array[lc.i64, 6]) == wanted.tolist()


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda x: lc.bitcast(lc.i32, x), "sizes differ"),
        (lambda x: lc.clz(x), "takes integers"),
        (lambda x: lc.atan2(x), "takes 2 argument"),
        (lambda x: lc.sin("x"), "numbers and vectors"),
    ],
)
def test_mistakes(each, function, text):
    with pytest.raises(TypeError, match=text):
        each(function, [1.0])


def from_math(x, y):
    """`x` is between -1 and 1, and `y` above 1."""
    names = "sin cos tan asin acos atan sinh cosh tanh asinh atanh exp exp2 expm1 log1p erf erfc fabs cbrt"
    found = [getattr(math, name)(x) for name in names.split()]
    found += [
        getattr(math, name)(y) for name in "acosh log log2 log10 sqrt gamma lgamma degrees radians".split()
    ]
    found += [getattr(math, name)(y, x) for name in "atan2 pow hypot fmod remainder copysign".split()]
    found += [getattr(math, name)(x * y) for name in "floor ceil trunc isnan isinf isfinite".split()]
    found += [
        *math.modf(x * y),
        *math.frexp(x),
        math.ldexp(x, int(y)),
        math.log(y, 3),
        math.isqrt(int(y * y)),
    ]
    found += [math.hypot(x, y, 2), math.dist((x, y), (1, 2)), math.prod([x, y, 3])]
    return [*found, math.isclose(x, x + 1e-12), math.isclose(x, y, abs_tol=5)]


def from_numpy(x, y):
    names = "sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh exp exp2 expm1 log1p cbrt"
    names += " abs fabs sign square negative reciprocal isnan isinf isfinite signbit deg2rad rad2deg"
    found = [getattr(np, name)(x) for name in names.split()]
    found += [
        getattr(np, name)(y) for name in "arccosh log log2 log10 sqrt floor ceil trunc rint round".split()
    ]
    names = (
        "arctan2 power hypot fmod mod copysign minimum maximum fmin fmax add multiply divide less logical_and"
    )
    found += [getattr(np, name)(y, x) for name in names.split()]
    return [*found, np.clip(x, -0.5, 0.25), np.where(x > 0, x, y), np.float32(x), np.int32(y)]


@pytest.mark.parametrize("function", [from_math, from_numpy])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 2e-6), ("f8", 1e-14)])
def test_other_modules_on_run_time_values(each, function, dtype, tolerance):
    rng = np.random.default_rng(3)  # few digits, so that products are exact in f32
    x, y = (rng.integers(-32, 32, 12) * 2 + 1) / 64, rng.integers(40, 200, 12) / 16
    wanted = np.array(list(map(function, x.tolist(), y.tolist())), "f8")
    got = each(function, x.astype(dtype), y.astype(dtype), out=lc.Array[lc.f64, wanted.shape[1]])
    np.testing.assert_allclose(got, wanted, rtol=tolerance)


def test_ieee_results_where_math_would_raise(compiled_device):
    @lc.kernel
    def outside(x):
        x[0], x[1], x[2], x[3] = lc.sqrt(x[0]), lc.log(x[1]), lc.exp(x[2]), lc.acos(x[3])

    x = compiled_device.from_numpy(np.array([-1.0, 0.0, 1000.0, 2.0]))
    compiled_device.run(outside(x).dispatch(1))
    np.testing.assert_array_equal(x.numpy(), [NAN, -INF, INF, NAN])


def test_numpy_extrema_keep_or_ignore_nan(each):
    got = each(
        lambda x: (np.minimum(x, 1), np.maximum(1, x), np.fmin(x, 1), np.fmax(1, x)), [NAN], out=lc.double4
    )
    np.testing.assert_array_equal(got, [[NAN, NAN, 1, 1]])


def main(device_name=None):
    device = lc.Device(device_name)
    count = 100 if device.name == "python" else 100_000
    single, double = (worst_errors(device, dtype, count) for dtype in ("f4", "f8"))
    print(
        f"Worst error in ulps on {device.description}, over {arguments('f4', count).shape[1]:,} arguments\n"
    )
    print("| function | f32 | f64 |\n| --- | --- | --- |")
    for name in ORACLES:
        print(f"| `{name}` | {single[name][0]:.2f} | {double[name][0]:.2f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])


def test_fma_is_not_rounded_through_f64(each):
    # The product lies halfway between two f32, so the tiny addend decides.
    a, tiny = np.float32([1 + 2**-12] * 2), np.float32([1e-30, -1e-30])
    assert each(lc.fma, a, a, tiny) == [1 + 2**-11 + 2**-23, 1 + 2**-11]
