"""Conversions and operators, written once for the host and for kernels.

With compile-time operands an operation is computed by the IR's own definition of it, and otherwise
it is emitted. So the host and the compiler cannot promote differently.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bytecode_frontend.errors import can_be_caught, catchable
from bytecode_frontend.values import text
from bytecode_frontend.values.context import current
from bytecode_frontend.values.deferred import Deferred, derive, is_run_time
from bytecode_frontend.values.kinds import (
    IR_TYPES,
    WEAK,
    AnyNumber,
    Condition,
    Kind,
    Numeric,
    Scalar,
    boolean,
    f16,
    f32,
    f64,
    i64,
    promote,
    u64,
)
from bytecode_frontend.values.numbers import Number, kind_of, make, raw_of
from lowering.ir import ops
from lowering.ir.folding import made_by
from lowering.ir.nodes import Const, Inexact, Value
from lowering.ir.types import F32, F64, I64

BIG_INT = Inexact(
    "a Python int has outgrown the 64 bits that it has at run time",
    "Use floats. If only its low bits matter, mask it in the loop that computes it, as in `& 0xFFFFFFFF`",
)

_MAY_OUTGROW = {*ops.OVERFLOW_TESTS, ops.NEG, ops.ABS, ops.FLOORDIV}
_LARGEST = {f16: 65519.999, f32: 3.4028235677973362e38}  # that does not round to infinity


def deferrable(function: Callable[..., AnyNumber]) -> Callable[..., AnyNumber]:
    """With deferred operands and no run-time ones, leave `function` to CPython at each call."""

    @functools.wraps(function)
    def wrapper(*args: Numeric) -> Any:
        symbolic = [isinstance(arg, Deferred) for arg in args if isinstance(arg, Number)]
        return derive(function, *args) if symbolic and all(symbolic) else function(*args)

    return wrapper


def is_number(value: object) -> bool:
    return kind_of(value) is not None


def is_one_object(a: object, b: object) -> bool:
    return a is b


def number_kind(value: object) -> Kind:
    kind = kind_of(value)
    if kind is None:
        fix = "; convert it with lc.f64(float(...))" * isinstance(value, np.floating)
        raise TypeError(f"expected a number, not {text.noun(value)}{fix}")
    return kind


def common_kind(*values: object) -> Kind:
    return functools.reduce(promote, map(number_kind, values))


def ir_of(value: Numeric) -> Value:
    if isinstance(value, Number):
        return value.ir
    kind, raw = number_kind(value), raw_of(value)
    if kind is int and not I64.holds(raw, raw):
        raise OverflowError(f"{raw} does not fit the 64 bits of a run-time int; use lc.u64(...) or a float")
    return Const(IR_TYPES[kind], raw)


def run_time(value: AnyNumber) -> Number:
    """The same number, no longer known at compile time."""
    return value if type(value) is Number else Number(ir_of(value), number_kind(value))


def passed(value: Numeric) -> AnyNumber:
    """A deferred int as a run-time one, or as a constant if 64 bits would wrap it."""
    if not isinstance(value, Deferred) or value.kind is not int:
        return value
    return run_time(value) if I64.holds(value.value, value.value) else value.specialize()


# Conversions


@deferrable
def cast(value: object, kind: Kind) -> AnyNumber:
    """A conversion: integers wrap, and floats truncate and saturate."""
    source = number_kind(value)
    if not isinstance(value, Number):
        is_exact = kind is int and not IR_TYPES[source].is_float
        return int(raw_of(value)) if is_exact else make(kind, IR_TYPES[kind].convert(raw_of(value)))
    if kind is f32 and source is f32 and value.is_weak is True:
        return _marked(ops.CAST, value)
    result = Number(current().builder.convert(value.ir, IR_TYPES[kind]), kind)
    return inexact_if(result, check(ops.LT, result, 0), BIG_INT) if (source, kind) == (u64, int) else result


def explicit_cast(value: object, kind: Kind) -> AnyNumber:
    """One that the user has written, which accepts that the value has wrapped or been rounded."""
    result = cast(value, kind)
    type = IR_TYPES[kind]
    is_marked = type is F32 or (type.is_integer and kind is not int)
    return _marked(ops.CAST, result) if is_run_time(value) and is_marked and result.ir is value.ir else result


def exact(value: AnyNumber) -> AnyNumber:
    """`value`, which is about to leave the compiled code as a number, and so must not have wrapped."""
    is_number = is_run_time(value) and not IR_TYPES[value.kind].is_bool
    return _marked(ops.EXACT, value) if is_number and current().options.checked else value


def inexact_if(value: Number, condition: Condition, reason: Inexact) -> Number:
    """If the condition holds, using the result as a number is a fault. See `passes.overflow`."""
    context = current()
    if not (context.options.checked and context.follows_python):
        return value
    marked = context.builder.emit(ops.INEXACT_IF, value.ir, ir_of(condition), type=value.ir.type, attr=reason)
    return Number(marked, value.kind)


def _marked(op: ops.Op, value: Number) -> Number:
    return Number(current().builder.emit(op, value.ir), value.kind)


def convert(value: AnyNumber, kind: Kind) -> AnyNumber:
    """As `cast`, for a store. One of 64 bits is meant to keep a Python int whole."""
    if type(value) is kind or (
        isinstance(value, Number) and value.kind is kind and value.is_weak is not True
    ):
        return value
    if kind in (i64, u64) and kind_of(value) is int:
        if not isinstance(value, Number) and not -(1 << 63) <= value < 1 << 64:
            raise OverflowError(f"{value} is out of range for {kind.__name__}")
        value = exact(value)
    return cast(value, kind)


@deferrable
def coerce(value: Numeric, kind: Kind) -> AnyNumber:
    """As `cast`, for an operand: a Python number must be within the range of the type that it takes."""
    source, type = number_kind(value), IR_TYPES[kind]
    if source is kind and isinstance(value, Number):
        return value
    if source is int and type.is_integer and kind is not int:
        fix = "; cast the other operand to a type that holds it, such as lc.u32 or lc.i64" * (
            type.bits <= 32 and not isinstance(value, Number)
        )
        for is_outside in (check(ops.LT, value, type.min), check(ops.LT, type.max, value)):
            fault_if(is_outside, lambda: OverflowError(f"{value} is out of range for {type}{fix}"))
    elif _overflows(value, kind):
        raise OverflowError(f"{value} is out of range for {type}; use lc.f64(...), or math.inf")
    elif kind in _LARGEST and source in (int, float) and is_run_time(value) and _may_overflow(value, kind):
        size = abs(cast(value, float))
        fault_if(
            (size > _LARGEST[kind]) & (size < math.inf),
            lambda: OverflowError(f"{value} is out of range for {type}; use lc.f64(...)"),
        )
    return cast(value, kind)


def _may_overflow(value: Number, kind: Kind) -> bool:
    source = value.ir.args[0] if made_by(value.ir, ops.CONVERT) else value.ir
    return current().follows_python and (kind is f16 or source.type is F64)


def operand(value: Numeric, kind: Kind) -> Value:
    """As `coerce`. What becomes an f32 here is provisional, and may be needed again in f64."""
    context, result = current(), value if type(value) is kind else coerce(value, kind)
    converted = ir_of(result)
    if kind is not f32 or kind_of(value) in (f16, f32) or not context.follows_python:
        return converted
    if is_run_time(value):
        return context.builder.emit(ops.CONVERT, value.ir, type=F32, attr=ops.PROVISIONAL)
    context.unrounded[converted] = lambda: (
        value.tape.input_for(value) if isinstance(value, Deferred) else Const(F64, raw_of(value))
    )
    return converted


def _overflows(value: Numeric, kind: Kind) -> bool:
    """Whether this is a Python number that a narrow float would make infinite."""
    is_known = kind in (f16, f32) and kind_of(value) in WEAK and not isinstance(value, Number)
    return is_known and abs(value) != math.inf and math.isinf(IR_TYPES[kind].convert(value))


def _construct(value: object, kind: Kind) -> AnyNumber:
    if kind is boolean:
        truth = cast(value, bool)
        return truth if isinstance(truth, Number) else make(boolean, truth)
    return explicit_cast(value, kind)


# Primitives


def primitive(op: ops.Op, kind: Kind, *args: Numeric, attr: str | None = None) -> AnyNumber:
    """One operation of the IR, on operands that first take `kind`."""
    result = bool if op in ops.COMPARISONS else kind
    if not any(isinstance(arg, Number) for arg in args):
        known = (raw_of(arg if type(arg) is kind else coerce(arg, kind)) for arg in args)
        if kind is int and op.compute and not op.needs_type:  # on the host, an int has no bounds
            return op.compute(*known)
        return make(result, op.evaluate(IR_TYPES[kind], *known))
    context = current()
    must_be_exact = kind is int and op in _MAY_OUTGROW and context.options.checked and context.follows_python
    operands = [operand(arg, kind) for arg in args]
    return Number(context.builder.emit(op, *operands, attr=BIG_INT if must_be_exact else attr), result)


def bounded(op: ops.Op, left: Any, right: Any) -> AnyNumber:
    """Of two ints, where the result is known to fit in 64 bits and so needs no check."""
    if not (isinstance(left, Number) or isinstance(right, Number)):
        return primitive(op, int, left, right)
    return Number(current().builder.emit(op, operand(left, int), operand(right, int)), int)


def select(condition: Condition, if_true: Numeric, if_false: Numeric) -> AnyNumber:
    kind = common_kind(if_true, if_false)
    if not isinstance(condition, Number) or isinstance(condition, Deferred):
        return coerce(if_true if condition else if_false, kind)
    arms = (operand(arm, kind) for arm in (if_true, if_false))
    return Number(current().builder.emit(ops.SELECT, cast(condition, bool).ir, *arms), kind)


def select_among(index: Numeric, numbers: Sequence[Numeric]) -> AnyNumber:
    result = numbers[0]
    for position, number in enumerate(numbers[1:], start=1):
        result = select(index == position, number, result)
    return result


def fault_if(condition: Condition, error: Callable[[], Exception]) -> None:
    """Raise now if that is known, and otherwise when the kernel runs, unless it is unchecked."""
    if not isinstance(condition, Number):
        if condition:
            raise _as_in_python(error())
        return
    builder = current().builder
    if current().is_checked and builder.decided(condition.ir) is not False:
        with builder.when(condition.ir):
            text.emit_fault(error())


def _as_in_python(error: Exception) -> Exception:
    return catchable(error, can_be_caught(error))


def check(op: ops.Op, a: Numeric, b: Numeric) -> AnyNumber:
    """A comparison that is true only on a slow path, which a launch may rule out."""
    return compare(op, a, b, ops.CHECK)


_PYTHON = {ops.EQ: operator.eq, ops.NE: operator.ne, ops.LT: operator.lt, ops.LE: operator.le}


@deferrable
def compare(op: ops.Op, a: Numeric, b: Numeric, attr: str | None = None) -> AnyNumber:
    """Exact, except that a typed float makes the other operand take its type."""
    a, b = passed(a), passed(b)
    kinds = (number_kind(a), number_kind(b))
    if f16 in kinds or f32 in kinds or f64 in kinds:
        kind = promote(*kinds)
        is_huge = _overflows(a, kind) or _overflows(b, kind)
        return primitive(op, f64 if is_huge else kind, *(cast(x, f64) if is_huge else x for x in (a, b)))
    if not (isinstance(a, Number) or isinstance(b, Number)):
        return _PYTHON[op](raw_of(a), raw_of(b))
    if float in kinds:
        return _compare_with_float(op, a, b)
    known, other = (a, b) if not isinstance(a, Number) else (b, a)
    if not isinstance(known, Number):
        kind, raw = int if other.kind is bool else other.kind, raw_of(known)
        if not IR_TYPES[kind].holds(raw, raw):  # then every value compares as 0 does
            return run_time(_PYTHON[op](raw, 0) if known is a else _PYTHON[op](0, raw))
        return primitive(op, kind, cast(a, kind), cast(b, kind), attr=attr)
    if u64 in kinds and any(IR_TYPES[kind].is_signed for kind in kinds):
        signed = a if kinds[1] is u64 else b
        if_negative = _PYTHON[op](-1, 0) if signed is a else _PYTHON[op](0, -1)
        return select(signed < 0, if_negative, primitive(op, u64, cast(a, u64), cast(b, u64)))
    kind = u64 if u64 in kinds else i64 if int in kinds or kinds == (bool, bool) else promote(*kinds)
    return primitive(op, kind, cast(a, kind), cast(b, kind), attr=attr)


def _compare_with_float(op: ops.Op, a: Numeric, b: Numeric) -> AnyNumber:
    """With a Python float, which a 64-bit integer may round to without being equal to it."""
    x, y = cast(a, float), cast(b, float)
    rounded = primitive(op, float, x, y)
    integer = b if kind_of(a) is float else a
    type = IR_TYPES[number_kind(integer)]
    if type.is_float or type.bits < 64 or any(not isinstance(v, Number) and abs(v) < 2**53 for v in (x, y)):
        return rounded
    kind = u64 if kind_of(integer) is u64 else i64
    is_beyond = primitive(ops.LE, float, float(type.max + 1), y if integer is a else x)
    if_beyond = _PYTHON[op](0, 1) if integer is a else _PYTHON[op](1, 0)
    on_tie = select(
        is_beyond, if_beyond, compare(op, *(v if v is integer else cast(v, kind) for v in (a, b)))
    )
    return select(primitive(ops.EQ, float, x, y), on_tie, rounded)


def arithmetic_kind(*values: object) -> Kind:
    kind = common_kind(*values)
    return int if IR_TYPES[kind].is_bool else kind


def logical_not(a: Numeric) -> AnyNumber:
    return primitive(ops.NOT, bool, cast(a, bool))


Scalar.construct = _construct
