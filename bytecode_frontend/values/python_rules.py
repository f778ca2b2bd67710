"""What Python does beyond the machine's arithmetic: it raises, and its integers do not wrap.

This module gives the numbers their operators, with these rules around those of `arithmetic`.
"""

import functools
import math
import operator
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

from bytecode_frontend.errors import catchable
from bytecode_frontend.values import text, wide_integers
from bytecode_frontend.values.arithmetic import (
    cast,
    check,
    coerce,
    fault_if,
    inexact_if,
    ir_of,
    logical_not,
    number_kind,
    primitive,
    run_time,
    select,
)
from bytecode_frontend.values.context import active, current
from bytecode_frontend.values.deferred import Deferred, derive, is_run_time
from bytecode_frontend.values.kinds import (
    IR_TYPES,
    WEAK,
    AnyNumber,
    Condition,
    Kind,
    Numeric,
    Operators,
    f32,
    f64,
    i8,
    i16,
    u8,
    u16,
    u64,
)
from bytecode_frontend.values.number_operators import BINARY, COMPARISONS, UNARY, python_operator
from bytecode_frontend.values.numbers import Number, kind_of, make, raw_of
from lowering.ir import ops
from lowering.ir.nodes import Inexact
from lowering.ir.terms import Term
from lowering.ir.types import Type
from lowering.passes.overflow_tests import overflows

WRAPPED = "arithmetic has wrapped, and the result is used as a number"
NARROW = frozenset({i8, u8, i16, u16})

_NARROW_CHECKED = {op.name: op for op in (ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.ABS)} | {"pow": ops.IPOW}
_INT_CHECKED = _NARROW_CHECKED | {"lshift": ops.SHL, "floordiv": ops.FLOORDIV}
_SIGNIFICAND_BITS = {16: 11, 32: 24, 64: 53}

_JOINED_INT = Inexact(
    "a Python int has outgrown the type that it shares with the typed integer of another path",
    "Convert the typed one with int(...), or give this one its type from the start",
)
_ROUNDED_INT = Inexact(
    "an integer has been rounded, to share the type of a float that another path gives",
    "Use integers on both paths, or convert it with float(...)",
)


def weakness(value: object) -> AnyNumber:
    """Whether CPython would hold one of its own numbers here. After a join that is a run-time bool."""
    return kind_of(value) in WEAK or getattr(value, "is_weak", False)


def _all_weak(*values: Numeric) -> AnyNumber:
    conditions = [weak for weak in map(weakness, values) if weak is not True]
    if any(weak is False for weak in conditions):
        return False
    return functools.reduce(operator.and_, conditions) if conditions else True


def with_weakness(value: AnyNumber, is_weak: AnyNumber) -> AnyNumber:
    return Number(value.ir, value.kind, is_weak) if is_run_time(value) and value.kind not in WEAK else value


@contextmanager
def suspended() -> Iterator[None]:
    """For formulas that stand for a library's own arithmetic, which neither raises nor minds wrapping."""
    context = active()
    if context:
        context.suspensions += 1
    try:
        yield
    finally:
        if context:
            context.suspensions -= 1


def raise_if(condition: Condition, error: type[Exception], message: str, is_pythons: bool = True) -> None:
    """Only when a thread gets here, even if the condition is known now."""
    if condition is not False and current().follows_python:
        fault_if(run_time(condition), lambda: catchable(error(message), is_pythons))


def _both(a: Numeric, b: Callable[[], Any]) -> AnyNumber:
    """As `and`, which emits nothing more once a condition is known to be false."""
    if a is False or (second := b()) is False:
        return False
    return second if a is True else a if second is True else a & second


# Operators


def operate(
    name: str, compute: Callable[..., AnyNumber], *args: Numeric, narrow: Collection[Kind] = NARROW
) -> AnyNumber:
    """An operator with a run-time operand. Wrapping counts as overflow in the `narrow` integers."""
    if name in COMPARISONS or name == "divmod" or not current().follows_python:
        return compute(*args)
    is_weak = _all_weak(*args)
    if name == "mod" and is_weak is True and isinstance(args[1], int) and args[1] == 1 << 64:
        return operator.and_(args[0], (1 << 64) - 1)
    args = (*wide_integers.operands(name, args),)
    if name in ("truediv", "floordiv", "mod"):
        raise_if(_both(is_weak, lambda: check(ops.EQ, args[1], 0)), ZeroDivisionError, "division by zero")
    if name in ("floordiv", "mod", "rshift") and kind_of(args[1]) is int:
        if (unsigned := wide_integers.unsigned(args[0])) is not args[0]:
            return _divide_unsigned(compute, unsigned, *args)
    result = compute(*args)
    if not is_run_time(result):
        return result
    type = IR_TYPES[result.kind]
    if type.is_float and name == "pow":
        _check_power(is_weak, result, *args)
    elif type.is_integer and result.kind is not int:
        if result.kind in narrow and name in _NARROW_CHECKED:
            result = inexact_if(result, _wraps(name, result.kind, args), narrow_overflow(result.kind))
        elif isinstance(is_weak, Number) and (
            name in _INT_CHECKED or (name == "invert" and not type.is_signed)
        ):
            wraps = name == "invert" or _wraps(name, result.kind, args)
            result = inexact_if(result, is_weak & wraps, _JOINED_INT)
    return with_weakness(result, is_weak)


def _wraps(name: str, kind: Kind, args: tuple[Numeric, ...]) -> Number:
    if name == "lshift":
        args = args[0], select(args[1] < 64, args[1], 64)
    terms = (Term(current().builder, ir_of(cast(arg, kind))) for arg in args)
    return Number(overflows(_INT_CHECKED[name], *terms).value, bool)


def narrow_overflow(kind: Kind) -> Inexact:
    name = current().cast_name
    wide = name("i32" if IR_TYPES[kind].bits == 8 else "i64")
    return Inexact(
        f"{kind.__name__} {WRAPPED}",
        f"Widen an operand first, as in {wide}(a) + b, or write {name(kind.__name__)}(a + b) to let it wrap",
    )


def _check_power(is_weak: Condition, result: Numeric, base: Numeric, exponent: Numeric) -> None:
    if is_weak is False:
        return
    is_finite = _both(abs(base) < math.inf, lambda: abs(exponent) < math.inf)
    is_pole = _both(exponent < 0, lambda: _both(base == 0, lambda: is_finite))
    raise_if(_both(is_pole, lambda: is_weak), ZeroDivisionError, "zero cannot be raised to a negative power")
    if IR_TYPES[number_kind(exponent)].is_float:
        is_fraction = primitive(ops.FLOOR, number_kind(exponent), exponent) != exponent
        is_complex = _both(is_fraction, lambda: _both(base < 0, lambda: is_finite))
        message = "a fractional power of a negative number is complex; use lc.pow for NaN, or abs(...)"
        raise_if(_both(is_complex, lambda: is_weak), ValueError, message, is_pythons=False)
    if isinstance(exponent, Number) or not 0 <= exponent <= 1:
        is_too_large = _both(is_finite, lambda: abs(result) == math.inf)
        raise_if(_both(is_too_large, lambda: is_weak), OverflowError, "the result of ** is out of range")


def _divide_unsigned(
    compute: Callable[..., AnyNumber], unsigned: Number, a: Numeric, b: Numeric
) -> AnyNumber:
    """So that `int(hash) % n` works for all hashes."""
    is_negative = check(ops.LT, b, 0)
    signed = compute(select(is_negative, a, 0), b)
    return select(is_negative, signed, cast(compute(unsigned, cast(b, u64)), int))


# Conversions


def to_int(x: AnyNumber) -> AnyNumber:
    """As `int(x)`."""
    if not is_run_time(x):
        return derive(int, x) if isinstance(x, Deferred) else int(x)
    if IR_TYPES[x.kind].is_float:
        _require_integral_range(x, IR_TYPES[int], "a run-time int")
    return cast(x, int)


def as_element(x: Numeric, kind: Kind) -> AnyNumber:
    """As NumPy makes an integer of this kind from one number, which must be within its range."""
    source, type = IR_TYPES[number_kind(x)], IR_TYPES[kind]
    if not source.is_float:
        return coerce(x if type.holds(source.min, source.max) else cast(x, int), kind)
    if not is_run_time(x):
        return coerce(to_int(x), kind)
    _require_integral_range(cast(x, float), type, str(type))
    return cast(x, kind)


def _require_integral_range(x: Numeric, type: Type, what: str) -> None:
    """A float's integral part must fit `type`."""
    context = current()
    if context.follows_python and context.is_checked:
        is_above_min = x >= float(type.min) if type.min - 1.0 == type.min else x > type.min - 1.0
        is_outside = logical_not(is_above_min & (x < type.max + 1.0)).ir
        if context.builder.decided(is_outside) is not False:
            with context.builder.when(is_outside):
                raise_if(x != x, ValueError, "cannot convert float NaN to integer")
                if context.handler:
                    raise_if(abs(x) == math.inf, OverflowError, "cannot convert float infinity to integer")
                text.emit_fault(OverflowError(f"the float {x} is out of range for {what}"))


def joined(value: Numeric, kind: Kind) -> AnyNumber:
    """`value`, about to share `kind` with the numbers of other paths. An integer must keep its value."""
    value = wide_integers.unsigned(value) if kind is u64 else value
    source, target = IR_TYPES[number_kind(value)], IR_TYPES[kind]
    if not (target.is_float and source.is_integer and source.bits > _SIGNIFICAND_BITS[target.bits]):
        return value
    result = coerce(value, kind)
    if not is_run_time(value):  # perhaps only a start that is soon replaced, such as `sys.maxsize`
        is_rounded = derive(_differs, value, result) if type(value) is Deferred else _differs(value, result)
        return inexact_if(run_time(result), True, _ROUNDED_INT) if is_rounded else value
    limit = 1 << _SIGNIFICAND_BITS[target.bits]
    is_large = check(ops.LT, limit, value) | check(ops.LT, value, -limit)
    wide = cast(result, float) if target.bits < 32 else result
    is_rounded = (cast(wide, value.kind) != value) | (wide >= float(source.max + 1))
    cause, fix = _ROUNDED_INT
    raise_if(is_large & is_rounded, OverflowError, f"{cause}: {value}. {fix}", is_pythons=False)
    return value


def _differs(a: Numeric, b: Numeric) -> bool:
    return bool(raw_of(a) != raw_of(b))


def _method(
    name: str, function: Callable[..., AnyNumber], is_reflected: bool = False
) -> Callable[..., AnyNumber]:
    python = python_operator(name)

    def method(*args: Any) -> Any:
        if len(args) == 3:  # `pow` with a modulus
            return pow(*map(operator.index, args))
        if kind_of(args[-1]) is None:
            return NotImplemented
        args = args[::-1] if is_reflected else args
        symbolic = [type(arg) is Deferred for arg in args if isinstance(arg, Number)]
        if symbolic:
            return derive(python, *args) if all(symbolic) else operate(name, function, *args)
        is_weak = all(kind_of(arg) in WEAK for arg in args)
        return python(*map(raw_of, args)) if is_weak else function(*args)

    def method_of_floats(a: Any, b: Any) -> Any:
        """Nearly all arithmetic of the host's vectors and matrices has two floats of one type."""
        if (kind := type(a)) is type(b) and (kind is f32 or kind is f64):
            return make(kind, kind.ir_type.convert(python(a.raw, b.raw)))
        return method(a, b)

    return method_of_floats if name in ("add", "sub", "mul") and not is_reflected else method


def _install() -> None:
    for name, function in (BINARY | COMPARISONS | UNARY).items():
        setattr(Operators, f"__{name}__", _method(name, function))
    for name, function in BINARY.items():
        setattr(Operators, f"__r{name}__", _method(name, function, is_reflected=True))


_install()
