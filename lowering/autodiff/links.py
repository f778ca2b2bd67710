"""Takes the allocation of a sparse structure's blocks out of a kernel.

Threads race to allocate, so each run may give other addresses. But a link is set only once in a launch, and
until then it leads to zeros, as it does afterwards. So the links that the launch has left serve as well.
"""

from collections.abc import Sequence

from lowering.analysis.effects import is_write
from lowering.autodiff.dependences import Aliases, Dependences, may_meet
from lowering.ir import ops
from lowering.ir.nodes import Access, Const, Function, Instr, Node, Region, Role, Space, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import Term
from lowering.ir.traversal import instructions_in, is_access
from lowering.passes.dead_code import EliminateDeadCode


def _role(node: Instr) -> Role | None:
    return getattr(node.attr.remark, "role", None) if node.op is ops.LOAD else None


class DropGuards(Rewriter):
    """A guard's value would have to be logged, as it follows the thread's own writes."""

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        return Const(node.type, 0) if _role(node) is Role.GUARD else super().instr(node, args)


class FinalLinks(Rewriter):
    def __init__(self, function: Function, aliases: Aliases) -> None:
        super().__init__(function)
        self._aliases = aliases
        made = (node for node in instructions_in(function.body) if _role(node) is Role.MADE_LINK)
        self._growing = {aliases[node.attr.region] for node in made}
        self.copies: dict[Region, Region] = {}
        """For each array with links that change, a region for what the launch has left in it."""
        self.dropped: list[Instr] = []
        """The writes that allocate."""

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if not _role(node) or self._aliases[region := node.attr.region] not in self._growing:
            return super().instr(node, args)
        copy = self.copies.setdefault(region, Region(Space.GLOBAL, f"final_{region.name}"))
        link = Term(self.builder, self.builder.load(node.type, args[0], Access(copy, node.attr.displacement)))
        if _role(node) is Role.MADE_LINK:
            self.builder.assume((link > 0).value, True)
        return link.value

    def _drop(self, nodes: Sequence[Node]) -> None:
        super()._drop(nodes)
        self.dropped += (x for x in instructions_in(nodes) if is_write(x) and x.attr.region in self._aliases)

    def result(self) -> Function | None:
        """None if it would not do the same: the kernel asks which blocks exist, or races otherwise too."""
        if not self._growing:
            return None
        entry = EliminateDeadCode(self.run()).run()
        loads = (x for x in instructions_in(entry.body) if is_access(x) and not is_write(x))
        integers = [x for x in loads if not x.type.is_float and x.attr.region in self._aliases]
        is_asked = any(
            self._aliases[load.attr.region] is self._aliases[write.attr.region] and may_meet(load, write)
            for load in integers
            for write in self.dropped
        )
        aliases = {**self._aliases, **{copy: copy for copy in self.copies.values()}}
        return entry if not is_asked and Dependences(entry, aliases).is_repeatable else None
