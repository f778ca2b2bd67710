"""Local simplifications, applied by the builder to every pure operation. All are exact."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Protocol, TypeGuard

from lowering.ir import ops
from lowering.ir.float_bounds import is_never_infinite, is_non_negative, is_positive
from lowering.ir.nodes import Const, Inexact, Instr, Value
from lowering.ir.types import BOOL, Scalar, Type

Rule = Callable[..., Value | None]
RULES: dict[ops.Op, Rule] = {}


class Emits(Protocol):
    """What a rule needs of the builder that applies it."""

    def emit(self, op: ops.Op, *args: Value) -> Value: ...

    def convert(self, value: Value, type: Type) -> Value: ...


def fold(builder: Emits, op: ops.Op, type: Type, args: Sequence[Value], attr: object) -> Value | None:
    """A simpler value that equals the operation, if there is one."""
    if attr is ops.PROVISIONAL:
        return None
    if op.compute is not None:
        constants = [arg.value for arg in args if isinstance(arg, Const)]
        if len(constants) == len(args):
            if isinstance(attr, Inexact) and _may_wrap(op, type, constants):
                return None
            return Const(type, op.evaluate(args[0].type, *constants))
    rule = RULES.get(op)
    return rule(builder, type, *args) if rule else None


def _may_wrap(op: ops.Op, type: Type, constants: Sequence[int]) -> bool:
    test = ops.OVERFLOW_TESTS.get(op)
    return bool(test.evaluate(type, *constants)) if test else constants[0] == type.min


def made_by(value: Value, op: ops.Op) -> TypeGuard[Instr]:
    return isinstance(value, Instr) and value.op is op


def is_check(value: Value) -> bool:
    """Whether this is a comparison that is true only on a slow path, such as a failed bounds check."""
    return isinstance(value, Instr) and value.attr is ops.CHECK


def equals(value: Value, number: Scalar) -> bool:
    return isinstance(value, Const) and value.value == number


def is_same_formula(a: Value, b: Value) -> bool:
    """It takes two loads from one address to be equal, and so is right only if nothing is stored between."""

    @functools.cache
    def is_same(x: Value, y: Value) -> bool:
        if isinstance(x, Instr) and isinstance(y, Instr) and x is not y:
            is_like = (x.op, x.type, x.attr) == (y.op, y.type, y.attr) and x.op is not ops.ATOMIC
            return is_like and all(map(is_same, x.args, y.args))
        return x is y or (isinstance(x, Const) and x.type is y.type and equals(y, x.value))

    return is_same(a, b)


def _rule(*targets: ops.Op) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(targets, rule))
        return rule

    return register


def _is_negative_zero(value: Value) -> bool:
    return isinstance(value, Const) and value.value == 0 and math.copysign(1, value.value) < 0


@_rule(ops.TIMES)
def _times(builder: Emits, type: Type, weight: Value, partial: Value) -> Value | None:
    if equals(weight, 0):
        return Const(type, -0.0)
    is_finite = isinstance(partial, Const) and math.isfinite(partial.value)
    return builder.emit(ops.MUL, weight, partial) if is_finite else partial if equals(weight, 1) else None


@_rule(ops.ADD, ops.OR, ops.XOR)
def _with_zero(builder: Emits, type: Type, a: Value, b: Value) -> Value | None:
    if type.is_float:  # -0.0 + 0.0 is not -0.0
        return a if _is_negative_zero(b) else b if _is_negative_zero(a) else None
    return a if equals(b, 0) else b if equals(a, 0) else None


@_rule(ops.SUB)
def _subtract(builder: Emits, type: Type, a: Value, b: Value) -> Value | None:
    return a if type.is_integer and equals(b, 0) else None


@_rule(ops.SHL, ops.SHR)
def _shift(builder: Emits, type: Type, a: Value, b: Value) -> Value | None:
    return a if equals(a, 0) or equals(b, 0) else None


@_rule(ops.MUL)
def _multiply(builder: Emits, type: Type, a: Value, b: Value) -> Value | None:
    if type.is_integer and (equals(a, 0) or equals(b, 0)):
        return Const(type, 0)
    return a if equals(b, 1) else b if equals(a, 1) else None


@_rule(ops.DIV)
def _divide(builder: Emits, type: Type, a: Value, b: Value) -> Value | None:
    if isinstance(b, Const) and abs(math.frexp(b.value)[0]) == 0.5 and 1e-30 < abs(b.value) < 1e30:
        return builder.emit(ops.MUL, a, Const(type, 1 / b.value))
    return None


@_rule(ops.AND)
def _and(builder: Emits, type: Type, a: Value, b: Value) -> Value | None:
    ones = type.convert(-1)
    return a if equals(b, ones) or equals(a, 0) else b if equals(a, ones) or equals(b, 0) else None


@_rule(ops.LT)
def _less(builder: Emits, type: Type, a: Value, b: Value) -> Value | None:
    return Const(BOOL, False) if equals(b, 0) and is_non_negative(a) else None


@_rule(ops.LE)
def _at_most(builder: Emits, type: Type, a: Value, b: Value) -> Value | None:
    if a is b and not a.type.is_float:
        return Const(BOOL, True)
    return Const(BOOL, False) if equals(b, 0) and is_positive(a) else None


@_rule(ops.EQ)
def _equal(builder: Emits, type: Type, a: Value, b: Value) -> Value | None:
    is_ruled_out = equals(b, math.inf) and is_never_infinite(a)
    return Const(BOOL, False) if is_ruled_out else _at_most(builder, type, a, b)


@_rule(ops.INEXACT_IF)
def _inexact_if(builder: Emits, type: Type, a: Value, condition: Value) -> Value | None:
    return a if equals(condition, False) else None


@_rule(ops.NOT)
def _not(builder: Emits, type: Type, a: Value) -> Value | None:
    return a.args[0] if made_by(a, ops.NOT) else None


@_rule(ops.SELECT)
def _select(builder: Emits, type: Type, condition: Value, a: Value, b: Value) -> Value | None:
    if isinstance(condition, Const):
        return a if condition.value else b
    return a if a is b else None


@_rule(ops.VALID)
def _valid(builder: Emits, type: Type, position: Value, length: Value) -> Value | None:
    is_known = (
        isinstance(position, Const) and isinstance(length, Const) and 0 <= position.value < length.value
    )
    return position if is_known else None


@_rule(ops.BITCAST)
def _bitcast(builder: Emits, type: Type, a: Value) -> Value | None:
    if a.type is type:
        return a
    if isinstance(a, Const):
        (value,) = type.codec.unpack(a.type.codec.pack(a.value))
        return Const(type, value) if value == value else None  # a constant would lose a NaN's payload
    return None


@_rule(ops.CONVERT)
def _convert(builder: Emits, type: Type, a: Value) -> Value | None:
    if a.type is type:
        return a
    if isinstance(a, Const):
        return Const(type, a.value)
    if type is BOOL:
        return builder.emit(ops.NE, a, Const(a.type, 0))
    if made_by(a, ops.CONVERT) and is_exact(a.args[0].type, a.type):
        return builder.convert(a.args[0], type)
    narrows = type.is_integer and a.type.is_integer and type.bits < a.type.bits
    if narrows and isinstance(a, Instr) and a.op in _MODULAR and _is_shallow(a, depth=4):
        return builder.emit(a.op, *(builder.convert(arg, type) for arg in a.args))
    return None


_MODULAR = (ops.ADD, ops.SUB, ops.MUL)


def _is_shallow(value: Value, depth: int) -> bool:
    """Whether `value` is a short expression, so that computing it again in fewer bits pays."""
    if isinstance(value, Instr) and value.op in _MODULAR:
        return depth > 0 and all(_is_shallow(arg, depth - 1) for arg in value.args)
    return True


def is_exact(source: Type, target: Type) -> bool:
    """Whether converting from `source` to `target` keeps every value, and its kind."""
    if source.is_float or target.is_float:
        return source.is_float and target.is_float and source.bits <= target.bits
    return target.holds(source.min, source.max)
