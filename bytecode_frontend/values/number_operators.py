"""What each of Python's operators computes on numbers, as tables by the operator's name."""

import functools
import math
import operator
from collections.abc import Callable

from bytecode_frontend.errors import catchable
from bytecode_frontend.values.arithmetic import (
    arithmetic_kind,
    cast,
    check,
    coerce,
    common_kind,
    compare,
    explicit_cast,
    fault_if,
    number_kind,
    operand,
    primitive,
    run_time,
    select,
)
from bytecode_frontend.values.deferred import Deferred, derive, is_run_time
from bytecode_frontend.values.kinds import (
    IR_TYPES,
    AnyNumber,
    Condition,
    Kind,
    Numeric,
    f64,
    float_for,
    promote,
    u64,
)
from bytecode_frontend.values.numbers import Number, kind_of, raw_of
from lowering.ir import ops


def _integer_kind(symbol: str, *values: object) -> Kind:
    kind = common_kind(*values)
    if IR_TYPES[kind].is_float:
        raise TypeError(
            f"`{symbol}` needs integers, not {kind.__name__}" + "; for a power, write **" * (symbol == "^")
        )
    return kind


def _arithmetic(op: ops.Op) -> Callable[..., AnyNumber]:
    return lambda *args: primitive(op, arithmetic_kind(*args), *args)


def _bitwise(op: ops.Op, symbol: str) -> Callable[..., AnyNumber]:
    return lambda a, b: primitive(op, _integer_kind(symbol, a, b), a, b)


def _mask(a: Numeric, b: Numeric) -> AnyNumber:
    """One of all the bits is folded away, and so must be marked as the cast that it is."""
    result = _bitwise(ops.AND, "&")(a, b)
    is_whole = any(
        not isinstance(x, Number) and raw_of(x) == IR_TYPES[number_kind(result)].max for x in (a, b)
    )
    return explicit_cast(result, result.kind) if is_whole and is_run_time(result) else result


def _when_run(condition: Condition, operand: Numeric) -> AnyNumber:
    """An operation on a run-time number fails only if a thread reaches it."""
    return run_time(condition) if condition is True and is_run_time(operand) else condition


def _division(op: ops.Op) -> Callable[..., AnyNumber]:
    def divide(a: Numeric, b: Numeric) -> AnyNumber:
        kind = arithmetic_kind(a, b)
        if IR_TYPES[kind].is_integer:
            fault_if(
                _when_run(check(ops.EQ, b, 0), a),
                lambda: ZeroDivisionError("integer division or modulo by zero"),
            )
        return primitive(op, kind, a, b)

    return divide


def _true_divide(a: Numeric, b: Numeric) -> AnyNumber:
    kinds = (number_kind(a), number_kind(b))
    is_mixed = u64 in kinds and not any(IR_TYPES[kind].is_float for kind in kinds)
    return primitive(ops.DIV, f64 if is_mixed else float_for(promote(*kinds)), a, b)


def _shift(op: ops.Op, symbol: str) -> Callable[..., AnyNumber]:
    def shift(a: Numeric, count: Numeric) -> AnyNumber:
        _integer_kind(symbol, a, count)
        kind = arithmetic_kind(a, count)
        fault_if(_when_run(check(ops.LT, count, 0), a), lambda: ValueError("negative shift count"))
        if kind_of(count) is int:  # however large, it shifts everything out
            count = cast(select(count < 64, count, 64), kind)
        return primitive(op, kind, a, count)

    return shift


_MULTIPLIED_EXPONENTS = frozenset({-1, 0, 0.5, 1, 2, 3, 4, 5})
"""Powers of floats that a few operations give within `pow`'s error."""


def power(base: Numeric, exponent: Numeric) -> AnyNumber:
    if isinstance(exponent, Deferred) and derive(_MULTIPLIED_EXPONENTS.__contains__, exponent):
        exponent = exponent.specialize()
    kind, known = arithmetic_kind(base, exponent), None if isinstance(exponent, Number) else raw_of(exponent)
    if kind is int and isinstance(is_negative := exponent < 0, bool) and is_negative:
        kind = float
    if IR_TYPES[kind].is_integer:
        error = ValueError("an integer cannot be raised to a negative power; convert the base to a float")
        fault_if(check(ops.LT, exponent, 0), lambda: catchable(error, kind is not int))
        if known is None:
            return primitive(ops.IPOW, kind, base, exponent)
    elif known is None and not isinstance(base, Number) and raw_of(base) == 2:
        return primitive(ops.EXP2, kind, exponent)  # a GPU's pow is not exact even for whole exponents
    elif known not in _MULTIPLIED_EXPONENTS:
        return primitive(ops.POW, kind, base, exponent)
    x = Number(operand(base, kind), kind) if is_run_time(base) else coerce(base, kind)
    if known == 0.5:  # pow gives 0.0 for -0.0, and infinity for its negative
        root = primitive(ops.ABS, kind, primitive(ops.SQRT, kind, x))
        return select(x == -math.inf, math.inf, root)
    if known == -1:
        return primitive(ops.DIV, kind, 1, x)
    result = run_time(coerce(1, kind)) if isinstance(x, Number) else coerce(1, kind)
    for bit in f"{int(known or 0):b}":
        result = primitive(ops.MUL, kind, result, result)
        result = primitive(ops.MUL, kind, result, x) if bit == "1" else result
    return result


def _invert(a: Numeric) -> AnyNumber:
    _integer_kind("~", a)
    return primitive(ops.NOT, arithmetic_kind(a), a)


BINARY: dict[str, Callable[..., AnyNumber]] = {
    "add": _arithmetic(ops.ADD),
    "sub": _arithmetic(ops.SUB),
    "mul": _arithmetic(ops.MUL),
    "truediv": _true_divide,
    "floordiv": _division(ops.FLOORDIV),
    "mod": _division(ops.MOD),
    "divmod": lambda a, b: (a // b, a % b),
    "pow": power,
    "and": _mask,
    "or": _bitwise(ops.OR, "|"),
    "xor": _bitwise(ops.XOR, "^"),
    "lshift": _shift(ops.SHL, "<<"),
    "rshift": _shift(ops.SHR, ">>"),
}
COMPARISONS: dict[str, Callable[..., AnyNumber]] = {
    "eq": lambda a, b: compare(ops.EQ, a, b),
    "ne": lambda a, b: compare(ops.NE, a, b),
    "lt": lambda a, b: compare(ops.LT, a, b),
    "le": lambda a, b: compare(ops.LE, a, b),
    "gt": lambda a, b: compare(ops.LT, b, a),
    "ge": lambda a, b: compare(ops.LE, b, a),
}
UNARY: dict[str, Callable[..., AnyNumber]] = {
    "neg": _arithmetic(ops.NEG),
    "abs": _arithmetic(ops.ABS),
    "pos": lambda a: coerce(a, arithmetic_kind(a)),
    "invert": _invert,
}


@functools.cache
def python_operator(name: str) -> Callable[..., AnyNumber]:
    function: Callable[..., AnyNumber] = divmod if name == "divmod" else getattr(operator, f"__{name}__")
    return function
