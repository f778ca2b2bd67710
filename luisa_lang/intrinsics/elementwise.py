"""Math on numbers, and on each component of vectors."""

# Where no argument is a vector, the first overload is meant to win.
# mypy: disable-error-code=overload-overlap
import builtins
import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, overload

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import arithmetic, number_operators, scalar_math
from bytecode_frontend.values.arithmetic import cast, deferrable, number_kind, primitive
from bytecode_frontend.values.complex_numbers import from_parts, is_complex, parts_of
from bytecode_frontend.values.kinds import IR_TYPES, TYPED, WEAK, Kind, float_for, u32
from bytecode_frontend.values.numbers import from_numpy, kind_of
from bytecode_frontend.values.scalar_math import extremum, real, rounding
from bytecode_frontend.values.text import noun
from lowering.ir import ops, types
from luisa_lang.intrinsics.signatures import Keeping, Promoting, Real, Test, like
from luisa_lang.types.layout import Compound, element_type
from luisa_lang.types.matrix import Matrix
from luisa_lang.types.vector import Vector, all_components, per_component, vector_of

__all__ = [
    "abs", "acos", "acosh", "all", "any", "asin", "asinh", "atan", "atan2", "atanh", "bitcast", "bitmask",
    "ceil", "clamp", "clz", "copysign", "cos", "cosh", "ctz", "degrees", "exp", "exp2", "floor", "fma",
    "fract", "isinf", "isnan", "lerp", "log", "log2", "log10", "max", "min", "popcount", "pow", "radians",
    "round", "rsqrt", "saturate", "select", "sign", "sin", "sinh", "smoothstep", "sqrt", "step", "tan",
    "tanh", "trunc", "where",
]  # fmt: skip

runs_natively(__name__)

Function = Callable[..., Any]
Operand = float | Vector[Any, Any]
T = TypeVar("T")
N = TypeVar("N")
M = TypeVar("M", bound=Matrix[Any, Any, Any])
V = TypeVar("V", bound=Vector[Any, Any])
X = TypeVar("X", bound=Operand)


def _lifted(name: str, arity: int, function: Function, doc: str = "") -> Function:
    def lifted(*args: Any) -> Any:
        if len(args) != arity:
            raise TypeError(f"lc.{name}() takes {arity} argument(s), but {len(args)} were given")
        if builtins.all(map(kind_of, args)):
            return function(*map(from_numpy, args))
        has_vector = builtins.any(isinstance(arg, Vector) for arg in args)
        results = per_component(function, *args) if has_vector else None
        if results is None:
            raise TypeError(f"lc.{name}() takes numbers and vectors, not {' and '.join(map(noun, args))}")
        return vector_of(results)

    lifted.__name__ = lifted.__qualname__ = name
    lifted.__doc__ = doc
    return lifted


def _real(op: ops.Op) -> Real:
    doc = f"`{op.name}`, with IEEE's results where Python's would raise."
    return _lifted(op.name, op.arity or 0, real(op), doc)


def _keeping(name: str, function: Function, doc: str) -> Keeping:
    return _lifted(name, 1, function, doc)


def _bits(op: ops.Op, doc: str) -> Keeping:
    def count(x: Any) -> Any:
        if not IR_TYPES[number_kind(x)].is_integer:
            raise TypeError(f"lc.{op.name}() takes integers, not {noun(x)}")
        return primitive(op, number_kind(x), x)

    return _keeping(op.name, deferrable(count), doc)


sin, cos, tan = _real(ops.SIN), _real(ops.COS), _real(ops.TAN)
asin, acos, atan, atan2 = _real(ops.ASIN), _real(ops.ACOS), _real(ops.ATAN), _real(ops.ATAN2)
sinh, cosh, tanh = _real(ops.SINH), _real(ops.COSH), _real(ops.TANH)
asinh, acosh, atanh = _real(ops.ASINH), _real(ops.ACOSH), _real(ops.ATANH)
exp, exp2, log, log2, log10 = map(_real, (ops.EXP, ops.EXP2, ops.LOG, ops.LOG2, ops.LOG10))
sqrt, rsqrt, fma, copysign = map(_real, (ops.SQRT, ops.RSQRT, ops.FMA, ops.COPYSIGN))

floor = _keeping("floor", rounding(ops.FLOOR), "Rounds down, and keeps the type.")
ceil = _keeping("ceil", rounding(ops.CEIL), "Rounds up, and keeps the type.")
trunc = _keeping("trunc", rounding(ops.TRUNC), "Rounds toward zero, and keeps the type.")
round = _keeping("round", rounding(ops.ROUND), "Rounds to the nearest, halves to even, and keeps the type.")
_abs = _keeping("abs", builtins.abs, "The magnitude.")
sign = _keeping("sign", scalar_math.sign, "1 or -1, or the argument itself if it is zero or NaN.")
_power = deferrable(number_operators.power)
pow: Promoting = _lifted("pow", 2, _power, "`x ** y`, with IEEE's special results.")
isnan: Test = _lifted("isnan", 1, scalar_math.is_nan, "Whether it is NaN.")
isinf: Test = _lifted("isinf", 1, scalar_math.is_infinite, "Whether it is infinite.")
clz = _bits(ops.CLZ, "The number of zero bits above the highest one.")
ctz = _bits(ops.CTZ, "The number of zero bits below the lowest one.")
popcount = _bits(ops.POPCOUNT, "The number of one bits.")


@overload
def abs(x: M, /) -> M: ...
@overload
def abs(x: X, /) -> X: ...
def abs(x: Any, /) -> Any:
    """The magnitude of a number, or of each number in a vector or a matrix."""
    return builtins.abs(x) if isinstance(x, Matrix) else _abs(x)


def as_floats(*numbers: Any) -> list[Any]:
    """The numbers in their common float type. Differences and squares of integers would wrap."""
    kind = float_for(arithmetic.common_kind(*numbers))
    return [cast(number, kind) for number in numbers]


def _smooth(*args: Any) -> Any:
    low, high, x = as_floats(*args)
    t = saturate((x - low) / (high - low))
    return t * t * (3 - 2 * t)


_where = _lifted("where", 3, arithmetic.select)
_step = _lifted("step", 2, lambda edge, x: cast(x >= edge, float_for(arithmetic.common_kind(edge, x))))
_smoothstep = _lifted("smoothstep", 3, _smooth)


def _extremum(op: ops.Op, doc: str) -> Promoting:
    pairwise = _lifted(op.name, 2, extremum(op))

    def choose(*args: Any) -> Any:
        if len(args) < 2:
            fix = f"for one vector's components, use Python's {op.name}(v)"
            raise TypeError(f"lc.{op.name}() takes two or more arguments; {fix}")
        return functools.reduce(pairwise, args)

    choose.__name__ = choose.__qualname__ = op.name
    choose.__doc__ = doc
    return choose


min = _extremum(ops.MIN, "The least of two or more, ignoring NaN.")
max = _extremum(ops.MAX, "The greatest of two or more, ignoring NaN.")


def clamp(x: X, low: Operand, high: Operand) -> X:
    """`x`, limited to the range from `low` to `high`. NaN gives `low`."""
    return like(x, min(max(x, low), high))


def saturate(x: X) -> X:
    """`x`, limited to the range from 0 to 1."""
    return clamp(x, 0, 1)


def fract(x: X) -> X:
    """`x - floor(x)`."""
    return like(x, operator.sub(x, floor(x)))


@overload
def lerp(a: float, b: float, t: float) -> float: ...
@overload
def lerp(
    a: Vector[Any, N] | float, b: Vector[Any, N] | float, t: Vector[Any, N] | float
) -> Vector[float, N]: ...
@overload
def lerp(a: M, b: M, t: float) -> M: ...
def lerp(a: Any, b: Any, t: Any) -> Any:
    """`a` where `t` is 0, and `b` where it is 1."""
    return a * (1 - t) + b * t  # exact at both ends, and takes no difference of integers, which could wrap


@overload
def step(edge: float, x: float) -> float: ...
@overload
def step(edge: Vector[Any, N] | float, x: Vector[Any, N] | float) -> Vector[float, N]: ...
def step(edge: Any, x: Any) -> Any:
    """0.0 below `edge`, and 1.0 from there on."""
    return _step(edge, x)


def smoothstep(low: Operand, high: Operand, x: X) -> X:
    """Rises from 0 at `low` to 1 at `high`, level at both ends."""
    return like(x, _smoothstep(low, high, x))


def radians(degrees: X) -> X:
    """Converts degrees."""
    return like(degrees, degrees * (math.pi / 180))


def degrees(radians: X) -> X:
    """Converts radians."""
    return like(radians, radians * (180 / math.pi))


@overload
def where(condition: Any, if_true: V, if_false: Any) -> V: ...
@overload
def where(condition: Any, if_true: Any, if_false: V) -> V: ...
@overload
def where(condition: Vector[Any, N], if_true: T, if_false: T) -> Vector[T, N]: ...
@overload
def where(condition: float, if_true: T, if_false: T) -> T: ...
def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Chooses without a branch: by component, or between whole matrices or structs."""
    if is_complex(if_true) or is_complex(if_false):
        pairs = zip(parts_of(if_true), parts_of(if_false), strict=True)
        return from_parts(*(arithmetic.select(cast(condition, bool), *pair) for pair in pairs))
    if not isinstance(if_true, Compound) or isinstance(if_true, Vector):
        return _where(condition, if_true, if_false)
    choose = functools.partial(arithmetic.select, cast(condition, bool))
    if isinstance(if_true, Matrix) and isinstance(if_false, Matrix):
        return if_true._zip_(choose, if_false)
    if type(if_true) is not type(if_false):
        raise TypeError(f"lc.where() cannot choose between {noun(if_true)} and {noun(if_false)}")
    return if_true._new_(list(map(choose, if_true._scalars_(), if_false._scalars_())))


def select(if_false: T, if_true: T, condition: Operand) -> T:
    """`where`, with its arguments in the order of the shading languages."""
    return like(if_true, where(condition, if_true, if_false))


def _truths(value: Any) -> list[Any]:
    return [cast(item, bool) for item in all_components([value])]


def any(value: float | Iterable[Any]) -> bool:
    """Whether some component is true."""
    return functools.reduce(operator.or_, _truths(value), False)


def all(value: float | Iterable[Any]) -> bool:
    """Whether every component is true."""
    return functools.reduce(operator.and_, _truths(value), True)


def bitmask(value: float | Iterable[Any]) -> u32:
    """A bit for each of up to 32 components, from the lowest on. It is set if the component is true."""
    truths = [*_truths(value)]
    if len(truths) > 32:
        raise TypeError(f"lc.bitmask takes up to 32 components, not {len(truths)}")
    bits = (arithmetic.select(truth, u32(1 << at), u32(0)) for at, truth in enumerate(truths))
    mask: u32 = functools.reduce(operator.or_, bits, u32(0))
    return mask


def bitcast(type: Any, x: Any) -> Any:
    """The same bits as a number or vector of another type, whose numbers are of the same size."""
    target = element_type(type)
    if isinstance(x, Vector):
        kind = target._kind_ if issubclass(target, Vector) and len(x) == target._count_ else target
        return vector_of([_bitcast(component, kind) for component in x._scalars_()])
    return _bitcast(from_numpy(x), target)


@deferrable
def _bitcast(x: Any, kind: Kind) -> Any:
    target, source = IR_TYPES.get(kind), number_kind(x)
    if target and source in WEAK and source is not bool and not target.is_bool:  # it takes the size it needs
        floats = {16: types.F16, 64: types.F64}
        source = TYPED[types.UNSIGNED[target.bits] if source is int else floats.get(target.bits, types.F32)]
    if target is None or target.is_bool or IR_TYPES[source].bits != target.bits:
        raise TypeError(f"lc.bitcast cannot make a {kind.__name__} of {noun(x)}, as their sizes differ")
    return scalar_math.bitcast(cast(x, source), kind)
