"""Math on numbers, and on each component of vectors."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any

from bytecode_frontend.values import arithmetic, scalar_math
from bytecode_frontend.values.arithmetic import cast, deferrable, number_kind, primitive
from bytecode_frontend.values.context import current
from bytecode_frontend.values.markers import runs_natively
from bytecode_frontend.values.numbers import (
    IR_TYPES,
    TYPED,
    WEAK,
    Kind,
    Number,
    f32,
    f64,
    float_for,
    from_numpy,
    make,
    raw_of,
)
from bytecode_frontend.values.scalar_math import extremum, real, rounding
from bytecode_frontend.values.text import noun
from lowering.ir import ops, types
from luisa_lang.types.layout import Compound, element_type
from luisa_lang.types.vector import Vector, per_component, vector_of

__all__ = [
    "abs",
    "acos",
    "acosh",
    "all",
    "any",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitcast",
    "ceil",
    "clamp",
    "clz",
    "copysign",
    "cos",
    "cosh",
    "ctz",
    "degrees",
    "exp",
    "exp2",
    "floor",
    "fma",
    "fract",
    "isinf",
    "isnan",
    "lerp",
    "log",
    "log2",
    "log10",
    "max",
    "min",
    "popcount",
    "pow",
    "radians",
    "round",
    "rsqrt",
    "saturate",
    "select",
    "sign",
    "sin",
    "sinh",
    "smoothstep",
    "sqrt",
    "step",
    "tan",
    "tanh",
    "trunc",
    "where",
]  # fmt: skip

runs_natively(__name__)

Function = Callable[..., Any]


def _lifted(name: str, arity: int, function: Function, doc: str = "") -> Function:
    def lifted(*args: Any) -> Any:
        if len(args) != arity:
            raise TypeError(f"lc.{name}() takes {arity} argument(s), but {len(args)} were given")
        if not builtins.any(isinstance(arg, Vector) for arg in args):
            return function(*map(from_numpy, args))
        results = per_component(function, *args)
        if results is None:
            raise TypeError(f"lc.{name}() takes numbers and vectors, not {' and '.join(map(noun, args))}")
        return vector_of(results)

    lifted.__name__ = lifted.__qualname__ = name
    lifted.__doc__ = doc or function.__doc__
    return lifted


def _each(function: Function) -> Function:
    return _lifted(function.__name__, function.__code__.co_argcount, function)


def _real(op: ops.Op) -> Function:
    return _lifted(
        op.name, op.arity or 0, real(op), f"`{op.name}`, with IEEE's results where Python's would raise."
    )


def _bits(op: ops.Op, doc: str) -> Function:
    def count(x: Any) -> Any:
        if not IR_TYPES[number_kind(x)].is_integer:
            raise TypeError(f"lc.{op.name}() takes integers, not {noun(x)}")
        return primitive(op, number_kind(x), x)

    return _lifted(op.name, 1, deferrable(count), doc)


sin, cos, tan = _real(ops.SIN), _real(ops.COS), _real(ops.TAN)
asin, acos, atan, atan2 = _real(ops.ASIN), _real(ops.ACOS), _real(ops.ATAN), _real(ops.ATAN2)
sinh, cosh, tanh = _real(ops.SINH), _real(ops.COSH), _real(ops.TANH)
asinh, acosh, atanh = _real(ops.ASINH), _real(ops.ACOSH), _real(ops.ATANH)
exp, exp2, log, log2, log10 = map(_real, (ops.EXP, ops.EXP2, ops.LOG, ops.LOG2, ops.LOG10))
sqrt, rsqrt, fma, copysign = map(_real, (ops.SQRT, ops.RSQRT, ops.FMA, ops.COPYSIGN))

floor = _lifted("floor", 1, rounding(ops.FLOOR), "Rounds down, and keeps the type.")
ceil = _lifted("ceil", 1, rounding(ops.CEIL), "Rounds up, and keeps the type.")
trunc = _lifted("trunc", 1, rounding(ops.TRUNC), "Rounds toward zero, and keeps the type.")
round = _lifted("round", 1, rounding(ops.ROUND), "Rounds to the nearest, halves to even, and keeps the type.")
abs = _lifted("abs", 1, builtins.abs, "The magnitude.")
pow = _lifted(
    "pow", 2, deferrable(arithmetic.power), "As `x ** y`, with IEEE's results where Python's would raise."
)
sign = _lifted("sign", 1, scalar_math.sign, "1 or -1, or the argument itself if it is zero or NaN.")
isnan = _lifted("isnan", 1, scalar_math.is_nan, "Whether it is NaN.")
isinf = _lifted("isinf", 1, scalar_math.is_infinite, "Whether it is infinite.")
clz = _bits(ops.CLZ, "The number of zero bits above the highest one.")
ctz = _bits(ops.CTZ, "The number of zero bits below the lowest one.")
popcount = _bits(ops.POPCOUNT, "The number of one bits.")

_min, _max = _lifted("min", 2, extremum(ops.MIN)), _lifted("max", 2, extremum(ops.MAX))
_where = _lifted("where", 3, arithmetic.select)


def min(a: Any, b: Any, *others: Any) -> Any:
    """The least, ignoring NaN."""
    return functools.reduce(_min, (b, *others), a)


def max(a: Any, b: Any, *others: Any) -> Any:
    """The greatest, ignoring NaN."""
    return functools.reduce(_max, (b, *others), a)


def clamp(x: Any, low: Any, high: Any) -> Any:
    """`x`, limited to the range from `low` to `high`. NaN gives `low`."""
    return min(max(x, low), high)


def saturate(x: Any) -> Any:
    """`x`, limited to the range from 0 to 1."""
    return clamp(x, 0, 1)


def fract(x: Any) -> Any:
    """`x - floor(x)`."""
    return x - floor(x)


def lerp(a: Any, b: Any, t: Any) -> Any:
    """`a` where `t` is 0, and `b` where it is 1."""
    return a + (b - a) * t


@_each
def step(edge: Any, x: Any) -> Any:
    """0.0 below `edge`, and 1.0 from there on."""
    return cast(x >= edge, float_for(arithmetic.common_kind(edge, x)))


def smoothstep(low: Any, high: Any, x: Any) -> Any:
    """Rises from 0 at `low` to 1 at `high`, level at both ends."""
    t = saturate((x - low) / (high - low))
    return t * t * (3 - 2 * t)


def radians(degrees: Any) -> Any:
    """Converts degrees."""
    return degrees * (math.pi / 180)


def degrees(radians: Any) -> Any:
    """Converts radians."""
    return radians * (180 / math.pi)


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Chooses without a branch: by component, or between whole matrices or structs."""
    if isinstance(if_true, Compound) and not isinstance(if_true, Vector):
        pairs = zip(if_true._scalars(), if_true._coerce(if_false)._scalars(), strict=True)
        return if_true._new([arithmetic.select(cast(condition, bool), *pair) for pair in pairs])
    return _where(condition, if_true, if_false)


def select(if_false: Any, if_true: Any, condition: Any) -> Any:
    """`where`, with its arguments in the order of the shading languages."""
    return where(condition, if_true, if_false)


def _truths(value: Any) -> list[Any]:
    return [cast(item, bool) for item in (value if isinstance(value, Vector | tuple | list) else [value])]


def any(value: Any) -> Any:
    """Whether some component is true."""
    return functools.reduce(lambda a, b: a | b, _truths(value), False)


def all(value: Any) -> Any:
    """Whether every component is true."""
    return functools.reduce(lambda a, b: a & b, _truths(value), True)


def bitcast(type: Any, x: Any) -> Any:
    """The same bits as a number or vector of another type, whose numbers are of the same size."""
    target = element_type(type)
    if isinstance(x, Vector):
        kind = target._kind if issubclass(target, Vector) and len(x) == target._count else target
        return vector_of([_bitcast(component, kind) for component in x._scalars()])
    return _bitcast(from_numpy(x), target)


@deferrable
def _bitcast(x: Any, kind: Kind) -> Any:
    target, source = IR_TYPES.get(kind), number_kind(x)
    if target and source in WEAK and source is not bool and not target.is_bool:  # it takes the size it needs
        source = TYPED[types.UNSIGNED[target.bits]] if source is int else f64 if target.bits == 64 else f32
    if target is None or target.is_bool or IR_TYPES[source].bits != target.bits:
        raise TypeError(f"lc.bitcast cannot make a {kind.__name__} of {noun(x)}, as their sizes differ")
    x = cast(x, source)
    if isinstance(x, Number):
        return Number(current().builder.emit(ops.BITCAST, x.ir, type=target), kind)
    return make(kind, target.codec.unpack(IR_TYPES[source].codec.pack(raw_of(x)))[0])
