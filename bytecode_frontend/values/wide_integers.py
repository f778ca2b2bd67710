"""Python ints from 2**63 up to 2**64, as hashes and random generators make with `& 0xFFFFFFFFFFFFFFFF`.

Such a number is a u64 that is marked as one of Python's. Where an operation may leave that range, it is done
on an ordinary run-time int, of which the low 64 bits are always exact.
"""

import functools
from collections.abc import Sequence

from bytecode_frontend.values.arithmetic import BIG_INT, cast, inexact_if, run_time
from bytecode_frontend.values.deferred import Deferred, derive, is_run_time
from bytecode_frontend.values.kinds import IR_TYPES, AnyNumber, Numeric, u64
from bytecode_frontend.values.numbers import Number, kind_of, make
from lowering.ir import ops
from lowering.ir.folding import made_by
from lowering.ir.nodes import Instr
from lowering.ir.types import I64, U64

_MODULAR = ("add", "sub", "mul", "and", "or", "xor")


def is_wide(value: object) -> bool:
    if is_run_time(value):
        return value.kind is u64 and value.is_weak is True
    known = value.value if isinstance(value, Deferred) else value
    return type(known) is int and I64.max < known <= U64.max


def unsigned(value: Numeric) -> AnyNumber:
    """The u64 that a run-time int was made from, or else the int itself."""
    if is_run_time(value) and made_by(value.ir, ops.INEXACT_IF) and value.ir.attr is BIG_INT:
        if made_by(signed := value.ir.args[0], ops.CONVERT) and signed.args[0].type is U64:
            return Number(signed.args[0], u64)
    return value


def operands(name: str, args: Sequence[Numeric]) -> Sequence[AnyNumber]:
    """An operator's operands, in the types with which it gives Python's result."""
    if not any(is_wide(x) or (name in _MODULAR and _is_huge(x)) for x in args) or name in ("abs", "pos"):
        return args
    if not all(is_wide(x) or kind_of(x) in (int, bool) for x in args):
        to = float if any(IR_TYPES[kind_of(x) or int].is_float for x in args) else int
        return [cast(x, to) if is_run_time(x) and is_wide(x) else x for x in args]
    if name == "truediv":
        return [cast(unsigned(x), float) for x in args]
    if (
        name == "and"
        and not any(type(x) is int and 0 <= x <= I64.max for x in args)
        and any(map(is_wide, args))
    ):
        return [_low_bits(x) for x in args]
    is_bitwise = name in ("or", "xor") and not any(map(_may_be_outside, args))
    is_quotient = name in ("floordiv", "mod") and is_wide(args[1])
    if is_bitwise or is_quotient or (name == "rshift" and is_wide(args[0])):
        return [_low_bits(x) if is_wide(x) else unsigned(x) for x in args]
    return [_signed(x) for x in args]


def _is_huge(value: object) -> bool:
    return type(value) is int and not I64.holds(value, value)


def _may_be_outside(value: Numeric) -> bool:
    """Whether it is a constant that no u64 holds, or comes straight from arithmetic that may overflow."""
    if type(value) is int:
        return not U64.holds(value, value)
    ir = value.ir if is_run_time(value) and unsigned(value) is value else None
    return isinstance(ir, Instr) and ir.attr is BIG_INT


def _low_bits(value: Numeric) -> Number:
    if isinstance(value, Deferred) and is_wide(value):
        return run_time(derive(functools.partial(make, u64), value))
    return run_time(cast(value, u64))


def _signed(value: Numeric) -> AnyNumber:
    if is_wide(value):
        return cast(_low_bits(value), int)
    return inexact_if(run_time(I64.convert(value)), True, BIG_INT) if _is_huge(value) else value
