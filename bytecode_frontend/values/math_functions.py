"""What the `math` module, `round`, `int`, `float` and the methods of numbers mean for run-time numbers.

The `math` module gives Python floats. For an f32 argument the result is kept as a provisional f32.
"""

import functools
import math
import operator
import sys

from bytecode_frontend.values import math_errors, piecewise
from bytecode_frontend.values.arithmetic import (
    arithmetic_kind,
    cast,
    exact,
    fault_if,
    number_kind,
    primitive,
    select,
)
from bytecode_frontend.values.context import current
from bytecode_frontend.values.deferred import is_run_time
from bytecode_frontend.values.kinds import AnyNumber, Kind, Numeric, Operators, f32, f64, i64, u64
from bytecode_frontend.values.numbers import Number, kind_of
from bytecode_frontend.values.python_rules import to_int, weakness, with_weakness
from bytecode_frontend.values.scalar_math import (
    MathFunction,
    bitcast,
    is_finite,
    is_float,
    is_infinite,
    is_nan,
    python_extremum,
    real,
    rounding,
)
from lowering.ir import ops
from lowering.ir.types import F32


def _math_kind(*args: Numeric) -> Kind:
    kinds = set(map(number_kind, args))
    return f32 if f32 in kinds and f64 not in kinds else float


def _for_math(x: Numeric, kind: Kind) -> AnyNumber:
    """An argument, as the Python float that the `math` module makes of it."""
    if not (kind is f32 and current().follows_python):
        return cast(x, kind)
    if not is_run_time(x):
        return cast(x, float)
    if x.is_weak is True:
        return x
    return Number(current().builder.emit(ops.CONVERT, x.ir, type=F32, attr=ops.PROVISIONAL), f32, True)


def _as_in_math(op: ops.Op, function: MathFunction | None = None) -> MathFunction:
    def call(*args: Numeric) -> AnyNumber:
        kind = _math_kind(*args)
        args = tuple(_for_math(arg, kind) for arg in args)
        result = with_weakness(primitive(op, kind, *args), current().follows_python)
        if function:
            math_errors.check(function, result, *args)
        return result

    return call


def _in_f64(function: MathFunction, formula: MathFunction) -> MathFunction:
    """For a function whose formula needs an f64 in any case."""

    def call(*args: Numeric) -> AnyNumber:
        result = formula(*args)
        math_errors.check(function, result, *args)
        return _for_math(result, _math_kind(*args))

    return call


def _to_int(op: ops.Op) -> MathFunction:
    return lambda x: to_int(x if op is ops.TRUNC else rounding(op)(x))


def python_round(x: AnyNumber, digits: AnyNumber = None) -> AnyNumber:
    if digits is None:
        return _to_int(ops.ROUND)(x)
    scale = 10 ** abs(operator.index(digits))
    if not is_float(x):
        if digits >= 0:
            return x
        quotient, rest = divmod(x, scale)
        return (quotient + ((rest > scale // 2) | ((rest == scale // 2) & (quotient % 2 == 1)))) * scale
    wide, factor = cast(x, float), float(scale)
    # As an `fma`, the product is rounded now, and is not fused into what follows.
    scaled = real(ops.FMA)(wide, factor, -0.0) if digits >= 0 else wide / factor
    # What the scaling lost decides an apparent tie, as Python rounds the exact decimal value.
    lost = real(ops.FMA)(wide, factor, -scaled) if digits >= 0 else real(ops.FMA)(-scaled, factor, wide)
    nearest = rounding(ops.ROUND)(scaled)
    is_false_tie = (abs(scaled - nearest) == 0.5) & (lost != 0)
    nearest = select(is_false_tie, rounding(ops.ROUND)(scaled + real(ops.COPYSIGN)(0.5, lost)), nearest)
    rounded = nearest / factor if digits >= 0 else nearest * factor
    return cast(select(abs(scaled) < 2.0**53, rounded, wide), number_kind(x))


def _log(x: AnyNumber, base: AnyNumber = None) -> AnyNumber:
    return _as_in_math(ops.LOG, math.log)(x) if base is None else _log(x) / _log(base)


def _is_close(a: Numeric, b: Numeric, *, rel_tol: Numeric = 1e-9, abs_tol: Numeric = 0.0) -> AnyNumber:
    a, b = cast(a, float), cast(b, float)
    gap = abs(a - b)
    is_near = (gap <= abs(rel_tol * a)) | (gap <= abs(rel_tol * b)) | (gap <= abs_tol)
    return (a == b) | (is_finite(a) & is_finite(b) & is_near)


def _hypot(*coordinates: Numeric) -> AnyNumber:
    if len(coordinates) == 1:
        return _as_in_math(ops.ABS)(*coordinates)
    numbers = [_for_math(x, _math_kind(*coordinates)) for x in coordinates]
    return functools.reduce(
        _as_in_math(ops.HYPOT), piecewise.largest_first(numbers) if numbers[2:] else numbers
    )


def _split(x: Numeric) -> tuple[AnyNumber, AnyNumber]:
    whole = _as_in_math(ops.TRUNC)(x)
    side = piecewise.unit_sign(whole)
    size = select(is_infinite(whole), 0.0, _for_math(x, number_kind(whole)) * side - whole * side)
    return with_weakness(size * side, weakness(whole)), whole


def _ldexp(x: Numeric, exponent: Numeric) -> AnyNumber:
    # In three steps, each a normal power of two, with the one that can round last.
    limited = python_extremum(python_extremum(cast(exponent, int), 2200, False), -2200, True)
    last = python_extremum(python_extremum(limited, 1000, False), -1000, True)
    result, rest = cast(x, float), limited - last
    for step in (rest // 2, rest - rest // 2, last):
        result = result * primitive(ops.EXP2, float, step)
    return result


def _frexp(x: Numeric) -> tuple[AnyNumber, AnyNumber]:
    wide = cast(x, float)
    is_regular = is_finite(wide) & (wide != 0)
    guess = cast(rounding(ops.FLOOR)(real(ops.LOG2)(select(is_regular, abs(wide), 0.5))), int) + 1
    fraction = abs(_ldexp(wide, -guess))
    exponent = select(is_regular, guess + (fraction >= 1) - (fraction < 0.5), 0)
    return _for_math(_ldexp(x, -exponent), _math_kind(x)), exponent


def _remainder(x: Numeric, y: Numeric) -> AnyNumber:
    a, b = cast(x, float) * piecewise.unit_sign(cast(x, float)), abs(cast(y, float))
    rest = real(ops.FMOD)(a, b)
    is_odd = real(ops.FMOD)(a, 2 * b) >= b
    nearest = select((rest > b - rest) | ((rest == b - rest) & is_odd), rest - b, rest)
    return nearest * real(ops.COPYSIGN)(1.0, cast(x, float))


def _integer_root(n: Numeric) -> AnyNumber:
    n = cast(n, int)
    fault_if(n < 0, lambda: ValueError("isqrt() argument must be nonnegative"))
    root = python_extremum(cast(real(ops.SQRT)(n), int), math.isqrt(2**63 - 1), False)
    return root - (root * root > n) + (n - root * root > 2 * root)


def _next_after(x: Numeric, y: Numeric) -> AnyNumber:
    x, y = cast(x, float), cast(y, float)
    bits = bitcast(x, i64) + select((y > x) == (x > 0), 1, -1)
    stepped = select(x == 0, real(ops.COPYSIGN)(math.ulp(0.0), y), bitcast(bits, float))
    return select(is_nan(x) | is_nan(y), math.nan, select(x == y, y, stepped))


def _ulp(x: Numeric) -> AnyNumber:
    size = abs(cast(x, float))
    above = _next_after(size, math.inf)
    return select(is_finite(size), select(is_finite(above), above - size, math.ulp(sys.float_info.max)), size)


MATH: dict[MathFunction, MathFunction] = {
    math.nextafter: _next_after,
    math.ulp: _ulp,
    **{getattr(math, op.name): _as_in_math(op, getattr(math, op.name)) for op in ops.LIBM - {ops.TGAMMA}},
    math.gamma: _as_in_math(ops.TGAMMA, math.gamma),
    math.sqrt: _as_in_math(ops.SQRT, math.sqrt),
    math.fabs: _as_in_math(ops.ABS),
    math.copysign: _as_in_math(ops.COPYSIGN),
    math.floor: _to_int(ops.FLOOR),
    math.ceil: _to_int(ops.CEIL),
    math.trunc: _to_int(ops.TRUNC),
    math.log: _log,
    math.hypot: _hypot,
    math.dist: lambda p, q: _hypot(
        *(_for_math(a, _math_kind(a, b)) - _for_math(b, _math_kind(a, b)) for a, b in zip(p, q, strict=True))
    ),
    math.isnan: is_nan,
    math.isinf: is_infinite,
    math.isfinite: is_finite,
    math.isclose: _is_close,
    math.degrees: lambda x: _for_math(x, _math_kind(x)) * (180 / math.pi),
    math.radians: lambda x: _for_math(x, _math_kind(x)) * (math.pi / 180),
    math.modf: _split,
    math.ldexp: _in_f64(math.ldexp, _ldexp),
    math.frexp: _frexp,
    math.remainder: _in_f64(math.remainder, _remainder),
    math.isqrt: _integer_root,
    round: python_round,
    int: to_int,
    float: lambda x: cast(x, float),
}
"""What each function means when an argument is a run-time number."""
if hasattr(math, "fma"):
    MATH[math.fma] = _as_in_math(ops.FMA, math.fma)


def _count_bits(op: ops.Op, x: Numeric) -> AnyNumber:
    """In the size of an integer."""
    size = x if kind_of(x) is u64 else abs(cast(exact(x), i64))
    return cast(primitive(op, number_kind(size), size), int)


_METHODS: dict[str, object] = {
    "item": lambda x: cast(x, float if is_float(x) else bool if kind_of(x) is bool else int),
    "is_integer": lambda x: is_finite(x) & (rounding(ops.FLOOR)(x) == x),
    "bit_count": lambda x: _count_bits(ops.POPCOUNT, x),
    "bit_length": lambda x: 64 - _count_bits(ops.CLZ, x),
    "real": property(lambda x: x),
    "imag": property(lambda x: cast(0, arithmetic_kind(x))),
    **{f"__{function.__name__}__": MATH[function] for function in (round, math.floor, math.ceil, math.trunc)},
}
for _name, _method in _METHODS.items():
    setattr(Operators, _name, _method)
