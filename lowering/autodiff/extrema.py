"""Replaces the atomic minima and maxima of floats by a store from the thread that wins.

Which value wins does not depend on the threads' order, and what the launch has left tells which it was.
"""

from collections import defaultdict

from lowering.autodiff.dependences import Aliases, may_meet
from lowering.ir import ops
from lowering.ir.nodes import Access, Function, Instr, Region, Space, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.traversal import instructions_in, is_access


def _is_extremum(node: Instr) -> bool:
    return node.op is ops.ATOMIC and node.attr.atomic.kind in ("min", "max") and node.type.is_float


class Winners(Rewriter):
    """For a kernel that uses no atomic's result. It leaves those whose memory is used in other ways too."""

    def __init__(self, function: Function, aliases: Aliases, finals: dict[Region, Region]) -> None:
        """To `finals` it adds, for each of their arrays, a region for what the launch has left in it."""
        super().__init__(function)
        accesses = [x for x in instructions_in(function.body) if is_access(x) and x.attr.region in aliases]
        others: dict[Region, list[Instr]] = defaultdict(list)
        for node in accesses:
            others[aliases[node.attr.region]] += [] if _is_extremum(node) else [node]
        self.replaced = {
            node
            for node in filter(_is_extremum, accesses)
            if not any(may_meet(node, other) for other in others[aliases[node.attr.region]])
        }
        self._finals = finals

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if node not in self.replaced:
            return super().instr(node, args)
        (offset, value), access, builder = args, node.attr, self.builder
        copy = self._finals.setdefault(access.region, Region(Space.GLOBAL, f"final_{access.region.name}"))
        final = builder.load(node.type, offset, Access(copy, access.displacement))
        with builder.unless(builder.emit(ops.NE, final, value)):
            builder.store(offset, value, access._replace(atomic=None))
        return value
