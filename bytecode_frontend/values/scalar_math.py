"""Math on single numbers: the language's own, and what `math`, NumPy and the builtins mean for them."""

import math
from collections.abc import Callable

from bytecode_frontend.values.arithmetic import (
    arithmetic_kind,
    cast,
    common_kind,
    deferrable,
    number_kind,
    operand,
    primitive,
    select,
)
from bytecode_frontend.values.context import current
from bytecode_frontend.values.deferred import is_run_time
from bytecode_frontend.values.kinds import IR_TYPES, WEAK, AnyNumber, Condition, Kind, Numeric, float_for
from bytecode_frontend.values.numbers import Number, make, raw_of
from bytecode_frontend.values.python_rules import joined, weakness, with_weakness
from lowering.ir import ops

MathFunction = Callable[..., AnyNumber]


def is_float(value: object) -> bool:
    return IR_TYPES[number_kind(value)].is_float


def real(op: ops.Op) -> MathFunction:
    """An operation on floats. Integers become floats as they do under `/`."""
    return deferrable(lambda *args: primitive(op, float_for(common_kind(*args)), *args))


def rounding(op: ops.Op) -> MathFunction:
    return deferrable(lambda x: primitive(op, number_kind(x), x) if is_float(x) else x)


def extremum(op: ops.Op) -> MathFunction:
    def choose(a: Numeric, b: Numeric) -> AnyNumber:
        kind = common_kind(a, b)
        return primitive({ops.MIN: ops.AND, ops.MAX: ops.OR}[op] if kind is bool else op, kind, a, b)

    return deferrable(choose)


def is_nan(x: Numeric) -> Condition:
    return x != x


def is_infinite(x: Numeric) -> AnyNumber:
    return abs(x) == math.inf


def is_finite(x: Numeric) -> AnyNumber:
    return abs(x) < math.inf


def sign(x: Numeric) -> AnyNumber:
    same = rounding(ops.TRUNC)(x)  # a zero or NaN, whose derivative must be 0
    return select(x > 0, 1, select(x < 0, cast(-1, arithmetic_kind(x)), same))


def python_extremum(a: Numeric, b: Numeric, is_max: bool, kind: Kind | None = None) -> AnyNumber:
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


def exact_product(a: Numeric, b: Numeric) -> tuple[AnyNumber, AnyNumber]:
    """The rounded product, which as an `fma` is not fused into what follows, and what the rounding lost."""
    product = real(ops.FMA)(a, b, -0.0)
    return product, real(ops.FMA)(a, b, -product)


def bitcast(x: Numeric, kind: Kind) -> AnyNumber:
    """To a kind of the same size."""
    target = IR_TYPES[kind]
    if isinstance(x, Number):
        return Number(current().builder.emit(ops.BITCAST, x.ir, type=target), kind)
    return make(kind, target.codec.unpack(IR_TYPES[number_kind(x)].codec.pack(raw_of(x)))[0])
