"""What NumPy's ufuncs and scalar functions mean for numbers, in kernels and for typed numbers on the host."""

import math
import operator
from contextlib import suppress
from typing import Any

import numpy as np

from bytecode_frontend.values import piecewise
from bytecode_frontend.values.arithmetic import (
    arithmetic_kind,
    cast,
    common_kind,
    logical_not,
    number_kind,
    primitive,
    select,
)
from bytecode_frontend.values.kinds import (
    IR_TYPES,
    WEAK,
    AnyNumber,
    Numeric,
    Operators,
    Scalar,
    f64,
    i16,
    i32,
    i64,
)
from bytecode_frontend.values.math_functions import python_round
from bytecode_frontend.values.number_operators import python_operator
from bytecode_frontend.values.numbers import Number, from_numpy, kind_of
from bytecode_frontend.values.scalar_math import (
    MathFunction,
    bitcast,
    extremum,
    is_finite,
    is_float,
    is_infinite,
    is_nan,
    real,
    rounding,
    sign,
)
from lowering.ir import ops


def _typed(x: Numeric) -> AnyNumber:
    """NumPy's results are never Python's own numbers."""
    return cast(x, {int: i64, float: f64}.get(number_kind(x), number_kind(x)))


def _numpy_round(x: AnyNumber, decimals: AnyNumber = 0) -> AnyNumber:
    x, scale = _typed(x), 10.0 ** abs(operator.index(decimals))
    if not is_float(x):
        return python_round(x, decimals)
    return real(ops.ROUND)(x * scale) / scale if decimals >= 0 else real(ops.ROUND)(x / scale) * scale


def _numpy_is_close(a: Numeric, b: Numeric, rtol: Numeric = 1e-5, atol: Numeric = 1e-8) -> AnyNumber:
    return (a == b) | (is_finite(b) & (abs(a - b) <= atol + rtol * abs(b)))


def _numpy_clip(a: Numeric, a_min: Numeric, a_max: Numeric) -> AnyNumber:
    a = a if a_min is None else UFUNCS[np.maximum](a, a_min)
    return _typed(a if a_max is None else UFUNCS[np.minimum](a, a_max))


def _propagating(op: ops.Op) -> MathFunction:
    return lambda a, b: select(is_nan(a) | is_nan(b), a + b, extremum(op)(a, b))


def _truncated_remainder(a: Numeric, b: Numeric) -> AnyNumber:
    if is_float(a) or is_float(b):
        return real(ops.FMOD)(a, b)
    floored = primitive(ops.MOD, arithmetic_kind(a, b), a, b)
    is_off = (floored != 0) & ((a < 0) != (b < 0))
    return select(is_off, primitive(ops.SUB, arithmetic_kind(a, b), floored, b), floored)


def next_after(x: Numeric, toward: Numeric) -> AnyNumber:
    """Of two floats of one type. Neighbouring floats of one sign have consecutive bit patterns."""
    kind = number_kind(x)
    integer = {2: i16, 4: i32, 8: i64}[IR_TYPES[kind].size]
    step = select((toward > x) == (x > 0), 1, -1)
    stepped = bitcast(primitive(ops.ADD, integer, bitcast(x, integer), cast(step, integer)), kind)
    least = real(ops.COPYSIGN)(bitcast(cast(1, integer), kind), toward)
    moved = select(x == toward, toward, select(x == 0, least, stepped))
    return select(is_nan(x) | is_nan(toward), x + toward, moved)


_OPERATORS = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "power": "pow"}
_OPERATORS |= {"floor_divide": "floordiv", "remainder": "mod", "divmod": "divmod", "negative": "neg"}
_OPERATORS |= {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor", "invert": "invert"}
_OPERATORS |= {"left_shift": "lshift", "right_shift": "rshift", "absolute": "abs", "positive": "pos"}
_OPERATORS |= {"equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le"}
_OPERATORS |= {"greater": "gt", "greater_equal": "ge"}
UFUNCS: dict[object, MathFunction] = {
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


FUNCTIONS: dict[MathFunction, MathFunction] = {
    np.clip: _numpy_clip,
    np.round: _numpy_round,
    np.around: _numpy_round,
    np.fix: lambda x: rounding(ops.TRUNC)(_typed(x)),
    np.where: lambda condition, a, b: _typed(select(condition, a, b)),
    np.isclose: _numpy_is_close,
    np.sinc: lambda x: piecewise.sinc(_typed(x) * math.pi),
}
"""NumPy's functions that are not ufuncs."""


def _array_ufunc(self: object, ufunc: np.ufunc, method: str, *args: object, **kwargs: object) -> Any:
    # NumPy's comparisons hand their scalars over as arrays without dimensions.
    numbers = [from_numpy(arg[()] if isinstance(arg, np.ndarray) and not arg.ndim else arg) for arg in args]
    if method == "__call__" and not kwargs and ufunc in UFUNCS and all(map(kind_of, numbers)):
        if common_kind(*numbers) in WEAK:
            numbers = list(map(_typed, numbers))
        return UFUNCS[ufunc](*numbers)
    if any(isinstance(arg, Number) for arg in args):
        raise TypeError(f"numpy.{ufunc.__name__} is not available in kernels for these arguments")
    return getattr(ufunc, method)(*(np.asarray(x) if isinstance(x, Scalar) else x for x in args), **kwargs)


def _array_function(self: object, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """So that `np.where` and its kin give the same for typed numbers on the host as in a kernel."""
    if function in FUNCTIONS and all(x is None or kind_of(x) for x in (*args, *kwargs.values())):
        with suppress(TypeError):  # an option that only NumPy has
            return FUNCTIONS[function](*map(from_numpy, args), **kwargs)
    if not all(issubclass(cls, Scalar | np.ndarray) for cls in types):
        return NotImplemented
    return np.empty(0).__array_function__(function, (np.ndarray,), args, kwargs)


Operators.__array_ufunc__ = _array_ufunc  # type: ignore[attr-defined]
Scalar.__array_function__ = _array_function  # type: ignore[attr-defined]
