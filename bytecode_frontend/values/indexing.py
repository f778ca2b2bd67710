"""Index checks, and the base classes of everything that a kernel can index at run time."""

from typing import Any, ClassVar

from bytecode_frontend.errors import CompileError
from bytecode_frontend.values.arithmetic import cast, check, fault_if, ir_of, number_kind, passed, select
from bytecode_frontend.values.context import Symbolic, current
from bytecode_frontend.values.deferred import Deferred, derive, is_run_time
from bytecode_frontend.values.flattening import Composite
from bytecode_frontend.values.kinds import IR_TYPES, AnyNumber, Kind, Numeric, i32, i64, u64
from bytecode_frontend.values.numbers import Number, kind_of, raw_of
from bytecode_frontend.values.places import Storage
from lowering.ir import ops
from lowering.ir.types import I32


def checked_index(index: AnyNumber, length: Numeric, kind: Kind = i32) -> AnyNumber:
    """`index`, counted from the end if negative. At run time it is a `kind`, which must hold `length`."""
    index_kind = kind_of(index)
    if index_kind is None or IR_TYPES[index_kind].is_float:
        name = "None" if index is None else (index_kind or type(index)).__name__
        raise TypeError(
            f"an index must be an integer, not {name}" + "; convert it with lc.i32(...)" * bool(index_kind)
        )

    def error() -> IndexError:
        return IndexError(f"index {index} is out of range for length {length}")

    if not isinstance(index, Number) and not isinstance(length, Number):
        fault_if(not -length <= raw_of(index) < length, error)
        return raw_of(index) % length
    context = current()
    if isinstance(index, Deferred) and not isinstance(length, Number):
        derive(checked_index, index, length)  # out of range, it is the error that a literal would be
    is_checked = context.is_checked or not is_run_time(index)
    index = passed(index)
    is_wide = kind is i64 or not I32.holds(IR_TYPES[index_kind].min, IR_TYPES[index_kind].max)
    position = cast(index, u64 if index_kind is u64 else i64 if is_wide else i32)
    if not isinstance(index, Number):
        position = cast(min(max(raw_of(index), -(2**62)), 2**62), i64)
    if is_checked:
        if (is_negative := check(ops.LT, position, 0)) is not False and index_kind is not u64:
            position = select(is_negative, position + cast(length, number_kind(position)), position)
            fault_if(check(ops.LT, position, 0) | check(ops.LE, length, position), error)
        else:
            fault_if(check(ops.LE, length, position), error)
    return Number(
        context.builder.emit(ops.VALID, ir_of(cast(position, kind)), ir_of(cast(length, kind))), kind
    )


class Indexable:
    """A sequence that a `for` goes through at run time."""

    __slots__ = ()

    def _length_(self) -> AnyNumber:
        raise NotImplementedError

    def __getitem__(self, index: object) -> Any:
        raise NotImplementedError


class KernelArray(Indexable, Symbolic, Composite):
    """An array while compiling: a place, and run-time numbers that give its shape."""

    host_type: ClassVar[type]  # its class when CPython runs the kernel
    type_name = "array"
    advice = "A thread works on elements, not on whole arrays: write a[i]."
    attribute_advice = "In a kernel it has elements, len(...), .shape, .ndim, .size and .dtype. Write a loop."

    def describe(self) -> str:
        return "an array"

    def __eq__(self, other: object) -> Any:  # type: ignore[override]
        raise CompileError("a kernel cannot compare a whole array", self.advice)

    __ne__ = __eq__  # type: ignore[assignment]

    def _regions_(self) -> list[Storage]:
        """Where its elements may lie."""
        raise NotImplementedError
