"""Moves loads out of loops that write no array.

`p = points[i]` is a reference, so a loop that reads `p.x` loads it on every pass. LLVM leaves masked
loads where they are, and cannot know that the index was checked before the loop.
"""

from lowering.ir import ops
from lowering.ir.nodes import Access, Call, Function, Instr, Loop, Node, Space, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.traversal import walk


class HoistLoads(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._hoisted: set[Instr] = set()

    def loop(self, node: Loop) -> None:
        inside = list(walk(node.body))
        if not any(map(_may_change_arrays, inside)):
            loaded: dict[object, Value] = {}
            for load in inside:
                if isinstance(load, Instr) and load not in self._hoisted and self._is_invariant(load):
                    key = (load.args[0], load.type, load.attr)
                    if key not in loaded:
                        self.builder.site = load.site
                        loaded[key] = self.builder.load(load.type, self.values[load.args[0]], load.attr)
                    self.values[load] = loaded[key]
                    self._hoisted.add(load)
        super().loop(node)

    def _is_invariant(self, node: Instr) -> bool:
        # An offset that is already rewritten was computed, from valid indices, before the loop.
        return node.op is ops.LOAD and node.attr.region.space is Space.GLOBAL and node.args[0] in self.values

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        return None if node in self._hoisted else super().instr(node, args)


def _may_change_arrays(node: Node) -> bool:
    if not isinstance(node, Instr):
        return isinstance(node, Call)
    if node.op is ops.STORE and isinstance(node.attr, Access):
        return node.attr.region.space is Space.GLOBAL
    return node.op.effect is ops.Effect.ATOMIC or node.op is ops.BARRIER
