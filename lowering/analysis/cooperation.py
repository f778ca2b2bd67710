"""Whether a kernel's threads cooperate, and how a block's threads map to lanes."""

from __future__ import annotations

from typing import NamedTuple

from lowering.analysis.uniformity import Stride
from lowering.ir import ops
from lowering.ir.module import LANE, MEMBER, THREAD, Triple
from lowering.ir.nodes import Access, Function, Region, Space, Value
from lowering.ir.traversal import functions, instructions, used_values, walk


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
        has_warps = bool(convergent - {ops.BARRIER}) or uses_any(entry, {LANE})
        found = Cooperation(ops.BARRIER in convergent, has_warps, tuple(shared))
        return found if any(found) else None


def uses_any(entry: Function, values: set[object]) -> bool:
    """Whether the kernel, or a function that it calls, uses one of these values."""
    return any(not values.isdisjoint(used_values(function)) for function in functions(entry))


def input_strides(block: Triple, width: int) -> dict[Value, Stride]:
    """How the ids differ among `width` consecutive threads of a block."""
    is_row = block[0] % width == 0
    along: list[Stride] = [1, 0, 0] if is_row else [None, None, None]
    return {LANE: 1, **dict(zip(THREAD, along, strict=True)), **dict(zip(MEMBER, along, strict=True))}
