"""Lets host code use memory that only a device can address, by copying one number at a time."""

from collections.abc import Callable, Collection

from lowering.ir import ops
from lowering.ir.builder import Builder
from lowering.ir.nodes import Access, Const, Function, Instr, Region, Space, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.types import I64

Transfer = Callable[[Builder, Value, Value, Value], object]
"""Emits a copy to an address from another, of so many bytes, that comes after the device's kernels."""

_ZERO = Const(I64, 0)


class CopyRemote(Rewriter):
    """All calls have been inlined. No kernel runs meanwhile, so an atomic can work on the copy."""

    def __init__(self, function: Function, remote: Collection[Region], transfer: Transfer) -> None:
        super().__init__(function)
        self._remote, self._transfer = remote, transfer

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if node.op not in (ops.LOAD, ops.STORE, ops.ATOMIC) or node.attr.region not in self._remote:
            return super().instr(node, args)
        return by_copying(self.builder, node, args, self._transfer)


def by_copying(builder: Builder, node: Instr, args: list[Value], transfer: Transfer) -> Value:
    """A load, a store or an atomic."""
    offset, *operands = args
    size = Const(I64, (operands[0] if operands else node).type.size)
    copy = node.attr._replace(region=Region(Space.LOCAL, size=8), displacement=0, remark=None)
    there = builder.emit(ops.ADDRESS, offset, type=I64, attr=Access(node.attr.region, node.attr.displacement))
    here = builder.emit(ops.ADDRESS, _ZERO, type=I64, attr=Access(copy.region))
    if node.op is not ops.STORE:
        transfer(builder, here, there, size)
    result = builder.emit(node.op, _ZERO, *operands, type=node.type, attr=copy)
    if operands:
        transfer(builder, there, here, size)
    return result
