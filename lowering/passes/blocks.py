"""Where a thread stands in its block, and whether a kernel's threads cooperate."""

from lowering.ir import ops
from lowering.ir.module import GROUP, MEMBER, SIZE, THREAD, Triple
from lowering.ir.nodes import Const, Function, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import Term
from lowering.ir.types import BOOL, I32, U32


class ExpandBlocks(Rewriter):
    """Where threads do not cooperate, blocks are only arithmetic."""

    def __init__(self, function: Function, block: Triple) -> None:
        super().__init__(function)
        for thread, group, member, side in zip(THREAD, GROUP, MEMBER, block, strict=True):
            position = Term(self.builder, thread).to(U32)
            self.values[group] = position.apply(ops.QUOT, side).to(I32).value
            self.values[member] = position.apply(ops.REM, side).to(I32).value


def skip_surplus_threads(entry: Function, block: Triple, ragged: list[int], is_padded: bool) -> Function:
    """Blocks are launched whole, so threads beyond the dispatch or the block must skip the kernel."""
    if not ragged and not is_padded:
        return entry
    copy = Rewriter(entry)
    builder = copy.builder
    limits: list[tuple[Value, Value]] = [(THREAD[axis], SIZE[axis]) for axis in ragged]
    limits += [(MEMBER[2], Const(I32, block[2]))] * is_padded
    is_outside = Term(builder, Const(BOOL, False))
    for position, limit in limits:
        is_outside |= Term(builder, limit).to(U32) <= Term(builder, position).to(U32)
    with builder.unless(is_outside.value):
        copy.body(entry.body)
    return Function(entry.name, body=builder.body)
