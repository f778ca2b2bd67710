"""Where a thread stands in its block, and whether a kernel's threads cooperate."""

from __future__ import annotations

from typing import NamedTuple

from lowering.ir import ops
from lowering.ir.nodes import (
    GROUP,
    LANE,
    MEMBER,
    SIZE,
    THREAD,
    Access,
    Const,
    Function,
    Region,
    Space,
    Triple,
    Value,
    functions,
    instructions,
    operands,
    walk,
)
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import Term
from lowering.ir.types import BOOL, I32, U32
from lowering.passes.lanes import Stride


class Cooperation(NamedTuple):
    has_barriers: bool
    has_warps: bool
    shared: tuple[Region, ...]

    @staticmethod
    def of(entry: Function) -> Cooperation | None:
        """None if each thread is on its own, so that a back end may group them as it likes."""
        nodes = list(instructions(entry))
        convergent = {node.op for node in nodes if node.op.effect is ops.Effect.CONVERGENT}
        regions = [node.attr.region for node in nodes if isinstance(node.attr, Access)]
        passed = [r for f in functions(entry) for node in walk(f.body) for r in getattr(node, "regions", ())]
        parameters = {region for function in functions(entry) for region in function.regions}
        shared = dict.fromkeys(r for r in regions + passed if r.space is Space.SHARED and r not in parameters)
        has_warps = bool(convergent - {ops.BARRIER}) or mentions(entry, {LANE})
        found = Cooperation(ops.BARRIER in convergent, has_warps, tuple(shared))
        return found if any(found) else None


def mentions(entry: Function, values: set[object]) -> bool:
    return any(
        not values.isdisjoint(
            [*function.results, *(x for node in walk(function.body) for x in operands(node))]
        )
        for function in functions(entry)
    )


def input_strides(block: Triple, width: int) -> dict[Value, Stride]:
    """How the ids differ among `width` consecutive threads of a block."""
    is_row = block[0] % width == 0
    along: list[Stride] = [1, 0, 0] if is_row else [None, None, None]
    return {LANE: 1, **dict(zip(THREAD, along, strict=True)), **dict(zip(MEMBER, along, strict=True))}


class ExpandBlocks(Rewriter):
    """Where threads do not cooperate, blocks are only arithmetic."""

    def __init__(self, function: Function, block: Triple) -> None:
        super().__init__(function)
        for thread, group, member, side in zip(THREAD, GROUP, MEMBER, block, strict=True):
            position = Term(self.builder, thread).to(U32)
            self.values[group] = position.apply(ops.QUOT, side).to(I32).value
            self.values[member] = position.apply(ops.REM, side).to(I32).value


def confine(entry: Function, block: Triple, ragged_axes: list[int], is_padded: bool) -> Function:
    """Blocks are launched whole, so threads beyond the dispatch or the block must skip the kernel."""
    if not ragged_axes and not is_padded:
        return entry
    copy = Rewriter(entry)
    builder = copy.builder
    limits: list[tuple[Value, Value]] = [(THREAD[axis], SIZE[axis]) for axis in ragged_axes]
    limits += [(MEMBER[2], Const(I32, block[2]))] * is_padded
    is_outside, done = Term(builder, Const(BOOL, False)), builder.label()
    for position, limit in limits:
        is_outside |= Term(builder, limit).to(U32) <= Term(builder, position).to(U32)
    with builder.when(is_outside.value):
        builder.jump(done)
    copy.body(entry.body)
    if builder.reachable:
        builder.jump(done)
    builder.land(done)
    return Function(entry.name, body=builder.body)
