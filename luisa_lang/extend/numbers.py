"""Numbers whose values may be known only at run time."""

from collections.abc import Callable
from typing import Any, NamedTuple

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import arithmetic, pytrees
from bytecode_frontend.values.context import active, current
from bytecode_frontend.values.deferred import is_run_time
from bytecode_frontend.values.kinds import IR_TYPES, AnyNumber, Condition, Numeric
from bytecode_frontend.values.numbers import Number
from bytecode_frontend.values.text import emit_fault
from lowering.ir import ops
from lowering.ir.nodes import Instr
from luisa_lang.types.layout import Compound, Element

runs_natively(__name__)

_COMMUTATIVE = {ops.ADD, ops.MUL, ops.MIN, ops.MAX, ops.AND, ops.OR, ops.XOR}  # and associative


class KindInfo(NamedTuple):
    size: int  # in bytes
    bits: int
    is_float: bool
    is_integer: bool
    is_signed: bool  # of an integer, as are `min` and `max`
    min: int
    max: int


KINDS = {kind: KindInfo(*(getattr(t, name) for name in KindInfo._fields)) for kind, t in IR_TYPES.items()}


def convert(value: object, element: Element) -> Any:
    """`value` as an array of this type would store it. A compound is copied."""
    if issubclass(element, Compound):
        return element._load_(element._new_(element._coerce_(value)._scalars_())._place_)
    return arithmetic.convert(value, element)


def known_at_call(number: Numeric) -> AnyNumber:
    """The same number. If it follows from the arguments, as a length does, each call computes it."""
    return current().known_at_call(number) if is_run_time(number) else number


def fault_if(condition: Condition, error: Callable[[], Exception], *, always: bool = False) -> None:
    """Raise `error()` in the threads where `condition` holds. With `always`, unchecked kernels do so too."""
    if not (always and active()):
        arithmetic.fault_if(condition, error)
    elif (builder := current().builder).decided(test := arithmetic.ir_of(condition)) is not False:
        with builder.when(test):
            emit_fault(error())


def require_range(number: Numeric, low: int, high: int, error: Callable[[], Exception]) -> None:
    """Fault unless `low <= number <= high`. A launch that can prove it runs without the check."""
    for is_outside in (arithmetic.check(ops.LT, number, low), arithmetic.check(ops.LT, high, number)):
        arithmetic.fault_if(is_outside, error)


def not_differentiable(result: Number, bits: Numeric) -> Number:
    """`result`, but differentiation treats it as it does these bits of a float, and so refuses it."""
    marked = current().builder.emit(ops.STAND_IN, result.ir, arithmetic.ir_of(bits))
    return Number(marked, result.kind)


def is_commutative(result: object, a: object, b: object) -> bool:
    """Whether each number of `result` is one commutative, associative operation on those of `a` and `b`."""
    for made, x, y in zip(*map(pytrees.leaves, (result, a, b)), strict=True):
        if not (isinstance(made, Number) and isinstance(made.ir, Instr) and made.ir.op in _COMMUTATIVE):
            return False
        if set(made.ir.args) != {x.ir, y.ir}:
            return False
    return True
