"""Math on single numbers: the language's own, and what `math`, NumPy and the builtins mean for them."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from bytecode_frontend.values import math_errors, piecewise
from bytecode_frontend.values.arithmetic import (
    arithmetic_kind,
    cast,
    common_kind,
    deferrable,
    exact,
    fault_if,
    logical_not,
    number_kind,
    operand,
    primitive,
    python_operator,
    select,
)
from bytecode_frontend.values.context import current
from bytecode_frontend.values.deferred import is_run_time
from bytecode_frontend.values.numbers import (
    IR_TYPES,
    WEAK,
    Kind,
    Number,
    Operators,
    Scalar,
    f32,
    f64,
    float_for,
    from_numpy,
    i64,
    kind_of,
    make,
    raw_of,
    u64,
)
from bytecode_frontend.values.python_rules import joined, to_int, weakness, with_weakness
from lowering.ir import ops
from lowering.ir.types import F32

Function = Callable[..., Any]


def is_float(value: object) -> bool:
    return IR_TYPES[number_kind(value)].is_float


def real(op: ops.Op) -> Function:
    """An operation on floats. Integers become floats as they do under `/`."""
    return deferrable(lambda *args: primitive(op, float_for(common_kind(*args)), *args))


def rounding(op: ops.Op) -> Function:
    return deferrable(lambda x: primitive(op, number_kind(x), x) if is_float(x) else x)


def extremum(op: ops.Op) -> Function:
    def choose(a: Any, b: Any) -> Any:
        kind = common_kind(a, b)
        return primitive({ops.MIN: ops.AND, ops.MAX: ops.OR}[op] if kind is bool else op, kind, a, b)

    return deferrable(choose)


def is_nan(x: Any) -> Any:
    return x != x


def is_infinite(x: Any) -> Any:
    return abs(x) == math.inf


def is_finite(x: Any) -> Any:
    return abs(x) < math.inf


def sign(x: Any) -> Any:
    same = rounding(ops.TRUNC)(x)  # a zero or NaN, whose derivative must be 0
    return select(x > 0, 1, select(x < 0, cast(-1, arithmetic_kind(x)), same))


def python_extremum(a: Any, b: Any, is_max: bool, kind: Kind | None = None) -> Any:
    """As the builtins choose: `a`, unless `b` compares as better. Both share a kind, as at a join."""
    if not (is_run_time(a) or is_run_time(b)):
        return deferrable(max if is_max else min)(a, b)
    kind, (is_a_weak, is_b_weak) = kind or common_kind(a, b), map(weakness, (a, b))
    x, y = (Number(operand(joined(value, kind), kind), kind) for value in (a, b))
    if IR_TYPES[kind].is_float:
        result = select(y > x if is_max else y < x, y, x)
    else:
        result = extremum(ops.MAX if is_max else ops.MIN)(x, y)
    if kind in WEAK or is_a_weak is is_b_weak:
        return with_weakness(result, is_a_weak)
    return with_weakness(result, select(y > x if is_max else y < x, is_b_weak, is_a_weak))


# The `math` module gives Python floats. Of an f32 they are kept as a provisional f32.


def _math_kind(*args: Any) -> Kind:
    kinds = set(map(number_kind, args))
    return f32 if f32 in kinds and f64 not in kinds else float


def _for_math(x: Any, kind: Kind) -> Any:
    """An argument, as the Python float that the `math` module makes of it."""
    if not (kind is f32 and current().follows_python):
        return cast(x, kind)
    if not is_run_time(x):
        return cast(x, float)
    if x.is_weak is True:
        return x
    return Number(current().builder.emit(ops.CONVERT, x.ir, type=F32, attr=ops.PROVISIONAL), f32, True)


def _as_in_math(op: ops.Op, function: Function | None = None) -> Function:
    def call(*args: Any) -> Any:
        kind = _math_kind(*args)
        args = tuple(_for_math(arg, kind) for arg in args)
        result = with_weakness(primitive(op, kind, *args), current().follows_python)
        if function:
            math_errors.check(function, result, *args)
        return result

    return call


def _in_f64(function: Function, formula: Function) -> Function:
    """For a function whose formula needs an f64 in any case."""

    def call(*args: Any) -> Any:
        result = formula(*args)
        math_errors.check(function, result, *args)
        return _for_math(result, _math_kind(*args))

    return call


def _to_int(op: ops.Op) -> Function:
    return lambda x: to_int(x if op is ops.TRUNC else rounding(op)(x))


def _round(x: Any, digits: Any = None) -> Any:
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


def _log(x: Any, base: Any = None) -> Any:
    return _as_in_math(ops.LOG, math.log)(x) if base is None else _log(x) / _log(base)


def _is_close(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    a, b = cast(a, float), cast(b, float)
    gap = abs(a - b)
    is_near = (gap <= abs(rel_tol * a)) | (gap <= abs(rel_tol * b)) | (gap <= abs_tol)
    return (a == b) | (is_finite(a) & is_finite(b) & is_near)


def _hypot(*coordinates: Any) -> Any:
    if len(coordinates) == 1:
        return _as_in_math(ops.ABS)(*coordinates)
    numbers = [_for_math(x, _math_kind(*coordinates)) for x in coordinates]
    return functools.reduce(
        _as_in_math(ops.HYPOT), piecewise.largest_first(numbers) if numbers[2:] else numbers
    )


def _split(x: Any) -> tuple[Any, Any]:
    whole = _as_in_math(ops.TRUNC)(x)
    side = piecewise.unit_sign(whole)
    size = select(is_infinite(whole), 0.0, _for_math(x, number_kind(whole)) * side - whole * side)
    return with_weakness(size * side, weakness(whole)), whole


def _ldexp(x: Any, exponent: Any) -> Any:
    # In three steps, each a normal power of two, with the one that can round last.
    limited = python_extremum(python_extremum(cast(exponent, int), 2200, False), -2200, True)
    last = python_extremum(python_extremum(limited, 1000, False), -1000, True)
    result, rest = cast(x, float), limited - last
    for step in (rest // 2, rest - rest // 2, last):
        result = result * primitive(ops.EXP2, float, step)
    return result


def _frexp(x: Any) -> tuple[Any, Any]:
    wide = cast(x, float)
    is_regular = is_finite(wide) & (wide != 0)
    guess = cast(rounding(ops.FLOOR)(real(ops.LOG2)(select(is_regular, abs(wide), 0.5))), int) + 1
    fraction = abs(_ldexp(wide, -guess))
    exponent = select(is_regular, guess + (fraction >= 1) - (fraction < 0.5), 0)
    return _for_math(_ldexp(x, -exponent), _math_kind(x)), exponent


def _remainder(x: Any, y: Any) -> Any:
    a, b = cast(x, float) * piecewise.unit_sign(cast(x, float)), abs(cast(y, float))
    rest = real(ops.FMOD)(a, b)
    is_odd = real(ops.FMOD)(a, 2 * b) >= b
    nearest = select((rest > b - rest) | ((rest == b - rest) & is_odd), rest - b, rest)
    return nearest * real(ops.COPYSIGN)(1.0, cast(x, float))


def _integer_root(n: Any) -> Any:
    n = cast(n, int)
    fault_if(n < 0, lambda: ValueError("isqrt() argument must be nonnegative"))
    root = python_extremum(cast(real(ops.SQRT)(n), int), math.isqrt(2**63 - 1), False)
    return root - (root * root > n) + (n - root * root > 2 * root)


def _next_after(x: Any, y: Any) -> Any:
    x, y = cast(x, float), cast(y, float)
    bits = bitcast(x, i64) + select((y > x) == (x > 0), 1, -1)
    stepped = select(x == 0, real(ops.COPYSIGN)(math.ulp(0.0), y), bitcast(bits, float))
    return select(is_nan(x) | is_nan(y), math.nan, select(x == y, y, stepped))


def _ulp(x: Any) -> Any:
    size = abs(cast(x, float))
    above = _next_after(size, math.inf)
    return select(is_finite(size), select(is_finite(above), above - size, math.ulp(sys.float_info.max)), size)


def bitcast(x: Any, kind: Kind) -> Any:
    """To a kind of the same size."""
    target = IR_TYPES[kind]
    if isinstance(x, Number):
        return Number(current().builder.emit(ops.BITCAST, x.ir, type=target), kind)
    return make(kind, target.codec.unpack(IR_TYPES[number_kind(x)].codec.pack(raw_of(x)))[0])


def _typed(x: Any) -> Any:
    """NumPy's results are never Python's own numbers."""
    return cast(x, {int: i64, float: f64}.get(number_kind(x), number_kind(x)))


def _numpy_round(x: Any, decimals: Any = 0) -> Any:
    x, scale = _typed(x), 10.0 ** abs(operator.index(decimals))
    if not is_float(x):
        return _round(x, decimals)
    return real(ops.ROUND)(x * scale) / scale if decimals >= 0 else real(ops.ROUND)(x / scale) * scale


def _numpy_is_close(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    return (a == b) | (is_finite(b) & (abs(a - b) <= atol + rtol * abs(b)))


def _numpy_clip(a: Any, a_min: Any, a_max: Any) -> Any:
    a = a if a_min is None else UFUNCS[np.maximum](a, a_min)
    return _typed(a if a_max is None else UFUNCS[np.minimum](a, a_max))


MATH: dict[Function, Function] = {
    np.clip: _numpy_clip,
    np.round: _numpy_round,
    np.around: _numpy_round,
    np.fix: lambda x: rounding(ops.TRUNC)(_typed(x)),
    np.where: lambda condition, a, b: _typed(select(condition, a, b)),
    np.isclose: _numpy_is_close,
    np.sinc: lambda x: piecewise.sinc(_typed(x) * math.pi),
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
    round: _round,
    int: to_int,
    float: lambda x: cast(x, float),
}
if hasattr(math, "fma"):
    MATH[math.fma] = _as_in_math(ops.FMA, math.fma)
"""What each function means when an argument is a run-time number."""


def _propagating(op: ops.Op) -> Function:
    return lambda a, b: select(is_nan(a) | is_nan(b), a + b, extremum(op)(a, b))


def _truncated_remainder(a: Any, b: Any) -> Any:
    if is_float(a) or is_float(b):
        return real(ops.FMOD)(a, b)
    floored = primitive(ops.MOD, arithmetic_kind(a, b), a, b)
    is_off = (floored != 0) & ((a < 0) != (b < 0))
    return select(is_off, primitive(ops.SUB, arithmetic_kind(a, b), floored, b), floored)


_OPERATORS = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "power": "pow"}
_OPERATORS |= {"floor_divide": "floordiv", "remainder": "mod", "divmod": "divmod", "negative": "neg"}
_OPERATORS |= {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor", "invert": "invert"}
_OPERATORS |= {"left_shift": "lshift", "right_shift": "rshift", "absolute": "abs", "positive": "pos"}
_OPERATORS |= {"equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le"}
_OPERATORS |= {"greater": "gt", "greater_equal": "ge"}

UFUNCS: dict[Any, Function] = {
    **{getattr(np, op.name): real(op) for op in ops.LIBM | {ops.SQRT, ops.COPYSIGN} if hasattr(np, op.name)},
    **{getattr(np, ufunc): python_operator(name) for ufunc, name in _OPERATORS.items()},
    np.floor: rounding(ops.FLOOR),
    np.ceil: rounding(ops.CEIL),
    np.trunc: rounding(ops.TRUNC),
    np.rint: real(ops.ROUND),
    np.fabs: real(ops.ABS),
    np.fmin: extremum(ops.MIN),
    np.fmax: extremum(ops.MAX),
    np.minimum: _propagating(ops.MIN),
    np.maximum: _propagating(ops.MAX),
    np.sign: lambda x: select(x == 0, 0, sign(x)),
    np.fmod: _truncated_remainder,
    np.reciprocal: lambda x: cast(1 / x, number_kind(x)),
    np.heaviside: lambda x, at_zero: select(x == 0, at_zero, select(is_nan(x), x, x > 0)) * 1.0,
    np.float_power: lambda a, b: real(ops.POW)(cast(a, f64), cast(b, f64)),
    np.logaddexp: piecewise.log_add_exp,
    np.square: lambda x: x * x,
    np.isnan: is_nan,
    np.isinf: is_infinite,
    np.isfinite: is_finite,
    np.signbit: lambda x: real(ops.COPYSIGN)(1, x) < 0,
    np.degrees: lambda x: x * (180 / math.pi),
    np.rad2deg: lambda x: x * (180 / math.pi),
    np.radians: lambda x: x * (math.pi / 180),
    np.deg2rad: lambda x: x * (math.pi / 180),
    np.logical_and: lambda a, b: (a != 0) & (b != 0),
    np.logical_or: lambda a, b: (a != 0) | (b != 0),
    np.logical_xor: lambda a, b: (a != 0) ^ (b != 0),
    np.logical_not: logical_not,
}


def _array_ufunc(self: Any, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
    # NumPy's comparisons hand their scalars over as arrays without dimensions.
    numbers = [from_numpy(arg[()] if isinstance(arg, np.ndarray) and not arg.ndim else arg) for arg in args]
    if method == "__call__" and not kwargs and ufunc in UFUNCS and all(map(kind_of, numbers)):
        if common_kind(*numbers) in WEAK:
            numbers = list(map(_typed, numbers))
        return UFUNCS[ufunc](*numbers)
    if any(isinstance(arg, Number) for arg in args):
        raise TypeError(f"numpy.{ufunc.__name__} is not available in kernels for these arguments")
    return getattr(ufunc, method)(*(np.asarray(x) if isinstance(x, Scalar) else x for x in args), **kwargs)


def _array_function(self: Any, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """So that `np.where` and its kin give the same for typed numbers on the host as in a kernel."""
    if function in MATH and all(x is None or kind_of(x) for x in (*args, *kwargs.values())):
        with suppress(TypeError):  # an option that only NumPy has
            return MATH[function](*map(from_numpy, args), **kwargs)
    if not all(issubclass(cls, Scalar | np.ndarray) for cls in types):
        return NotImplemented
    return np.empty(0).__array_function__(function, (np.ndarray,), args, kwargs)


def _count_bits(op: ops.Op, x: Any) -> Any:
    """In the size of an integer."""
    size = x if kind_of(x) is u64 else abs(cast(exact(x), i64))
    return cast(primitive(op, number_kind(size), size), int)


METHODS: dict[str, Function] = {
    "item": lambda x: cast(x, float if is_float(x) else bool if kind_of(x) is bool else int),
    "is_integer": lambda x: is_finite(x) & (rounding(ops.FLOOR)(x) == x),
    "bit_count": lambda x: _count_bits(ops.POPCOUNT, x),
    "bit_length": lambda x: 64 - _count_bits(ops.CLZ, x),
}


def _install() -> None:
    special: dict[str, Any] = {"__array_ufunc__": _array_ufunc, "__round__": _round}
    special |= {
        f"__{function.__name__}__": MATH[function] for function in (math.floor, math.ceil, math.trunc)
    }
    special |= {"real": property(lambda x: x), "imag": property(lambda x: cast(0, arithmetic_kind(x)))}
    for name, method in (METHODS | special).items():
        setattr(Operators, name, method)
    Scalar.__array_function__ = _array_function  # type: ignore[attr-defined]


_install()
