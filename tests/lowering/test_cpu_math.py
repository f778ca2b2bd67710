"""The CPU's math against wider arithmetic. As a script, it prints the table of docs/reference/accuracy.md."""

import decimal
import functools
import itertools
import math
import re

import numpy as np
import pytest

from lowering.analysis.facts import NO_FACTS
from lowering.backends.cpu import scheduler
from lowering.backends.cpu.kernel import CpuKernel
from lowering.backends.interface import uncached
from lowering.backends.llvm.target import launch_codec
from lowering.backends.math import expansions, reals
from lowering.ir import ops
from lowering.ir.builder import Builder
from lowering.ir.module import THREAD, Module, Options
from lowering.ir.nodes import Access, Const, Function, Region, Space
from lowering.ir.terms import Term
from lowering.ir.types import F32, F64
from lowering.program import Program

NAMES = [op.name for op in expansions(fast_math=False)]
FAST = ["exp", "exp2", "log", "log2", "log10", "pow", "sin", "cos", "erf", "erfc"]
WITH_SLOW_PATH = {"sin", "cos", "tan", "sinh", "cosh", "asinh", "acosh", "fmod", "hypot"}
SAMPLES = 20_000

each_type = pytest.mark.parametrize("type", [F32, F64], ids=str)


@functools.cache
def compiled(name, type, fast_math=False, width=None, constants=(None, None)):
    """A kernel that maps the operation over arrays. `constants` replace operands."""
    op, builder = ops.ALL[name], Builder()
    result, *sources = regions = [Region(Space.GLOBAL, f"array{k}") for k in range(op.arity + 1)]
    offset = (Term(builder, THREAD[0]).apply(ops.VALID, 2**31 - 1) * type.size).value
    args = [
        builder.load(type, offset, Access(source)) if constant is None else Const(type, constant)
        for source, constant in zip(sources, constants, strict=False)
    ]
    builder.store(offset, builder.emit(op, *args), Access(result))
    program = Program(Module(Function(name, body=builder.body), regions, Options(fast_math=fast_math)))
    return CpuKernel(program, NO_FACTS, width), launch_codec(regions)


def launch(kernel, codec, args):
    args = [np.ascontiguousarray(arg) for arg in args]
    result, status, size = np.empty_like(args[0]), np.zeros(64, "i8"), (len(args[0]), 1, 1)
    arrays = (array.ctypes.data for array in (result, *args))
    words = codec.pack(status.ctypes.data, status.ctypes.data + 8, 0, 0, 1, *size, *arrays)
    scheduler.prepare(kernel, size, uncached)(words)
    return result


def evaluate(name, type, args, **options):
    return launch(*compiled(name, type, **options), [np.asarray(arg, type.code) for arg in args])


def wide_erfc(x):
    """NumPy has no erfc. This is the Taylor series below 1.5, and a continued fraction above."""
    a = np.minimum(abs(x), 40)
    fraction = a
    for k in range(200, 0, -1):
        fraction = a + k / (2 * fraction)
    head = a.astype("f4").astype(a.dtype)  # whose square is exact
    tail = (
        np.exp(-head * head)
        * np.exp((head - a) * (head + a))
        / fraction
        / np.sqrt(np.arccos(-a.dtype.type(1)))
    )
    return np.where(a < 1.5, 1 - erf_series(x), np.where(x < 0, 2 - tail, tail))


def erf_series(x):
    total = np.zeros_like(x)
    for k in range(40, -1, -1):
        total = 1 / x.dtype.type(2 * k + 1) - total * x * x / (k + 1)
    return x * total * 2 / np.sqrt(np.arccos(-x.dtype.type(1)))


def wide_erf(x):
    return np.where(abs(x) < 1.5, erf_series(x), 1 - wide_erfc(x))


def reference(name, args):
    wide = np.float64 if args[0].dtype == np.float32 else np.longdouble
    if np.finfo(wide).nmant <= np.finfo(args[0].dtype).nmant:
        pytest.skip("long double is no wider than f64 here")
    function = {"erf": wide_erf, "erfc": wide_erfc}.get(name) or getattr(np, name)
    with np.errstate(all="ignore"):
        return function(*(arg.astype(wide) for arg in args))


def ulps(result, exact):
    """Infinite for a wrong NaN, infinity or sign."""
    info = np.finfo(result.dtype)
    with np.errstate(all="ignore"):
        rounded = exact.astype(result.dtype)
        exponent = np.frexp(np.clip(abs(exact), info.tiny, info.max))[1]
        error = abs(result - exact) / np.ldexp(exact.dtype.type(1), exponent - 1 - info.nmant)
    error = np.where(
        np.isfinite(rounded) & np.isfinite(result), error, np.where(result == rounded, 0, np.inf)
    )
    error[np.signbit(result) != np.signbit(rounded)] = np.inf
    error[np.isnan(result) & np.isnan(rounded)] = 0
    return error


def special_values(type):
    info = np.finfo(type.code)
    limits = [info.smallest_subnormal, info.tiny, info.max, np.sqrt(info.max), np.log(info.max), info.maxexp]
    plain = [0, 0.5, 1, 2, 2.5, 3, math.pi / 2, math.pi, 1 / info.eps, 2 / info.eps, math.inf, math.nan]
    values = np.array(limits + plain, type.code)
    with np.errstate(over="ignore"):
        values = np.concatenate([values, np.nextafter(values, 0), np.nextafter(values, np.inf)])
    return np.concatenate([values, -values])


def special_arguments(name, type):
    return list(np.array(list(itertools.product(special_values(type), repeat=ops.ALL[name].arity))).T)


def random_arguments(name, type, count, seed=0):
    """Every bit pattern, every moderate scale, and the places where the function is hard."""
    rng, info = np.random.default_rng(seed), np.finfo(type.code)

    def scales(low, high):
        return rng.choice([-1, 1], count) * 2 ** rng.uniform(low, high, count)

    def mixture():
        patterns = np.frombuffer(rng.bytes(count * type.size), type.code)
        exponents = rng.uniform(-1.2, 1.2, count) * info.maxexp
        parts = [patterns, scales(-30, 45), scales(-3, 5), rng.uniform(-2, 2, count), exponents]
        return np.concatenate([*parts, 1 + scales(-info.nmant, 0)])

    with np.errstate(all="ignore"):
        args = [mixture() for _ in range(ops.ALL[name].arity)]
        if name in ("sin", "cos", "tan"):
            args[0] = np.append(args[0], np.round(scales(0, 0.8 * info.nmant)) * (math.pi / 2))
        elif name == "pow":  # results of every size, and negative bases
            x = args[0].astype(type.code)
            y = rng.uniform(-1.2, 1.05, len(x)) * info.maxexp / np.log2(abs(x))
            args = [np.concatenate([x, abs(x), x]), np.concatenate([args[1], y, np.round(y)])]
        elif len(args) == 2:  # unrelated sizes, and nearly whole quotients
            x, y = args
            args = [
                np.concatenate([x, x, y * rng.integers(1, 1000, len(y))]),
                np.concatenate([y, y[::-1], y]),
            ]
        return [arg.astype(type.code) for arg in args]


def worst_ulps(name, type, args, **options):
    errors = ulps(evaluate(name, type, args, **options), reference(name, args))
    return errors.max(), [arg[errors.argmax()] for arg in args]


def worst_fast_error(name, count, seed=0):
    """The relative error, where docs/reference/accuracy.md promises one."""
    args = random_arguments(name, F32, count, seed)
    exact = reference(name, args)
    promised = (abs(args[0]) >= 2.0**-126) & (abs(exact) > 2.0**-125) & (abs(exact) < 3.4e38)
    if name in ("sin", "cos"):
        promised &= abs(args[0]) < 100
    if name == "pow":
        promised &= (abs(exact) > 2.0**-8) & (abs(exact) < 2.0**8)
    return abs(evaluate(name, F32, args, fast_math=True)[promised] / exact[promised] - 1).max()


@each_type
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_accuracy(name, type):
    for args in (
        special_arguments(name, type),
        random_arguments(name, type, SAMPLES // ops.ALL[name].arity ** 2),
    ):
        error, where = worst_ulps(name, type, args)
        assert error <= (0 if name == "fmod" else 4), where


@pytest.mark.parametrize("name", FAST)
def test_fast_accuracy(name):
    assert worst_fast_error(name, SAMPLES) < (2e-6 if name == "pow" else 1e-6)


@pytest.mark.parametrize("name", FAST)
def test_fast_special_values(name):
    values = [0, 1, -1, 2, -3, 0.5, math.inf, -math.inf, math.nan]
    values += [] if name in ("sin", "cos") else [1e30, -1e30]
    args = list(np.array(list(itertools.product(values, repeat=ops.ALL[name].arity)), "f4").T)
    with np.errstate(over="ignore"):
        expected = reference(name, args).astype("f4")
    np.testing.assert_allclose(evaluate(name, F32, args, fast_math=True), expected, rtol=1e-5)


@each_type
@pytest.mark.parametrize("fast_math", [False, True])
def test_bounded_functions_reach_one_and_stop(type, fast_math):
    near_zero = np.linspace(-4, 4, 10_001) * np.finfo(type.code).eps ** 0.5
    assert evaluate("cos", type, [near_zero], fast_math=fast_math).max() == 1
    assert evaluate("sin", type, [near_zero + math.pi / 2], fast_math=fast_math).max() == 1
    saturating = evaluate("erf", type, [np.linspace(3, 7, 10_001)], fast_math=fast_math)
    assert saturating.max() == saturating[-1] == 1


def test_fast_math_leaves_f64_accurate():
    assert worst_ulps("exp", F64, random_arguments("exp", F64, 1000), fast_math=True)[0] <= 4


@each_type
def test_exact_results(type):
    n = np.arange(-10, 11)
    assert (evaluate("exp2", type, [n]) == 2.0**n).all()
    assert (evaluate("log2", type, [2.0**n]) == n).all()
    assert (evaluate("log10", type, [10 ** abs(n)]) == abs(n)).all()
    assert (evaluate("cbrt", type, [n**3]) == n).all()
    assert evaluate("exp", type, [[0]]) == evaluate("cos", type, [[0]]) == 1
    assert evaluate("sin", type, [[math.pi / 2]]) == evaluate("erfc", type, [[0]]) == 1
    x, y = (grid.ravel() for grid in np.meshgrid(n, np.arange(8)))
    assert (evaluate("pow", type, [x, y]) == x**y).all()


@pytest.mark.parametrize(
    ("name", "constants"),
    [("fmod", (None, 1.0)), ("pow", (None, 2.5)), ("pow", (None, -3.0)), ("pow", (10.0, None))],
)
def test_constant_operands(name, constants):
    varying = np.append(special_values(F32), random_arguments("exp", F32, 1000))
    args = [varying if constant is None else np.full_like(varying, constant) for constant in constants]
    error, where = worst_ulps(name, F32, args, constants=constants)
    assert error <= (0 if name == "fmod" else 4), where


@pytest.mark.parametrize("name", ["sin", "pow"])
def test_width_does_not_change_results(name):
    args = random_arguments(name, F32, 1000)
    np.testing.assert_array_equal(evaluate(name, F32, args, width=1), evaluate(name, F32, args))


def libm_calls(kernel):
    return set(re.findall(rf"@({'|'.join(op.name for op in ops.LIBM)})f?\(", kernel.llvm))


@each_type
@pytest.mark.parametrize("name", NAMES)
def test_only_slow_paths_call_libm(name, type):
    assert libm_calls(compiled(name, type)[0]) == {name} & WITH_SLOW_PATH


@pytest.mark.parametrize("name", FAST)
def test_fast_formulas_have_no_slow_path(name):
    assert not libm_calls(compiled(name, F32, fast_math=True)[0])


@each_type
@pytest.mark.parametrize("name", sorted(WITH_SLOW_PATH))
def test_ordinary_arguments_avoid_the_slow_path(name, type, monkeypatch):
    monkeypatch.setattr(
        Term, "unless_rarely", lambda self, condition, other: self.unless(condition, math.nan)
    )
    x = np.linspace(1 if name == "acosh" else 0, 80, 1000, dtype=type.code)
    args = {"fmod": [x * 1000, x[::-1] + 0.1], "hypot": [x, x]}.get(name, [x])
    assert not np.isnan(launch(*compiled.__wrapped__(name, type), args)).any()


def test_coefficients_ignore_the_callers_decimal_context():
    expected = reals.fit(reals.sinc, 0, 1, 8)
    with decimal.localcontext(prec=3, traps=[decimal.Inexact, decimal.FloatOperation]):
        assert reals.fit.__wrapped__(reals.sinc, 0, 1, 8) == expected


def print_table(rounds=10):
    print("| function | f32, ulp | f64, ulp | f32 with `fast_math`, relative |\n| --- | --- | --- | --- |")
    for name in NAMES:
        cells = [f"`{name}`"]
        for type in (F32, F64):
            batches = (random_arguments(name, type, SAMPLES * 2, seed) for seed in range(rounds))
            cells.append(f"{max(worst_ulps(name, type, args)[0] for args in batches):.1f}")
        fast = (worst_fast_error(name, SAMPLES * 2, seed) for seed in range(rounds))
        cells.append(f"{max(fast):.1e}" if name in FAST else "")
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    print_table()
