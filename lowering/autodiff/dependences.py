"""Finds the values of a kernel that do not follow from the arrays as they were before it.

A backward kernel makes none of the original's writes. If the stores before a load are few, and each goes to
one address, the load can choose among their values. All other such values must be read from a log.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from lowering.analysis.effects import is_write
from lowering.ir import ops
from lowering.ir.nodes import Block, Function, If, Instr, Loop, Node, Region, Space, Value
from lowering.ir.traversal import instructions_in, is_access, phis, used_values, walk

_MAX_CHOICES = 16

Aliases = Mapping[Region, Region]
"""For each array of a launch, the first of those that may overlap it."""


def may_meet(a: Instr, b: Instr) -> bool:
    """Not if they are different scalars of one array's elements."""
    positions = [getattr(node.attr.remark, "position", None) for node in (a, b)]
    return a.attr.region is not b.attr.region or None in positions or positions[0] == positions[1]


def is_scratch(region: Region, aliases: Aliases) -> bool:
    """Whether it lasts for just one launch, as shared memory and the heap do."""
    return region.space in (Space.SHARED, Space.GLOBAL) and region not in aliases


class Dependences:
    def __init__(self, function: Function, aliases: Aliases) -> None:
        self.function, self.aliases = function, aliases
        nodes, used = list(instructions_in(function.body)), used_values(function)
        self._written = {aliases[x.attr.region] for x in nodes if is_write(x) and x.attr.region in aliases}
        atomics = [node for node in nodes if node.op is ops.ATOMIC]
        self.is_repeatable = not any(node in used and self.may_change(node) for node in atomics)
        """False if it uses the result of an atomic, which may be another in each run."""
        self.synchronises = any(node.op is ops.FENCE for node in nodes) or any(
            node.attr.atomic.order != "relaxed" for node in atomics
        )
        self._has_barriers = any(node.op is ops.BARRIER for node in nodes)
        self._foreign = {node for node in nodes if node in used and self._is_foreign(node)}
        self.earlier: dict[Instr, list[Instr]] = {}
        """The thread's own writes that each load may follow."""
        self._writes: dict[Region, list[Instr]] = defaultdict(list)
        self._moving: set[Value] = set()  # they may differ between the passes of a loop
        self._body(function.body)
        unchosen = (load for load, writes in self.earlier.items() if not self._can_choose(load, writes))
        self.logged = {*self._foreign, *unchosen}

    def may_change(self, access: Instr) -> bool:
        """Whether the kernel may write the memory of this access, which is not a thread's local memory."""
        region = access.attr.region
        return is_scratch(region, self.aliases) or self.aliases.get(region) in self._written

    def _is_foreign(self, node: Instr) -> bool:
        """Whether its value may come from another thread, or from scratch memory."""
        if not is_access(node):
            return node.op.effect is ops.Effect.CONVERGENT
        is_ordered = self._has_barriers or self.synchronises or node.op is ops.ATOMIC
        is_raced = not (self.is_repeatable or node.type.is_float)  # as a hash table's key is, before a swap
        return self.may_change(node) and (is_ordered or is_raced or node.attr.region not in self.aliases)

    def _is_of_array(self, node: Node) -> bool:
        return is_access(node) and node.attr.region in self.aliases

    def _body(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if isinstance(node, Loop):
                self._find_moving(node)
                self._note([*filter(self._is_of_array, instructions_in(node.body))])
            elif isinstance(node, Block | If):
                self._body(node.body)
            elif isinstance(node, Instr) and self._is_of_array(node):
                self._note([node])

    def _note(self, accesses: Sequence[Instr]) -> None:
        for node in filter(is_write, accesses):
            self._writes[self.aliases[node.attr.region]].append(node)
        for node in accesses:
            writes = [] if is_write(node) else self._writes[self.aliases[node.attr.region]]
            if met := [write for write in writes if may_meet(node, write)]:
                self.earlier[node] = met

    def _find_moving(self, loop: Loop) -> None:
        self._moving.update(loop.params)
        for node in walk(loop.body):
            if isinstance(node, Block | Loop):
                self._moving.update(phis(node))
            elif isinstance(node, Instr):
                is_volatile = is_access(node) and (self.may_change(node) or not self._is_of_array(node))
                if is_volatile or node in self._foreign or not self._moving.isdisjoint(node.args):
                    self._moving.add(node)
            else:
                self._moving.update(getattr(node, "results", ()))

    def _can_choose(self, load: Instr, writes: Sequence[Instr]) -> bool:
        return len(writes) <= _MAX_CHOICES and all(
            write.op is ops.STORE
            and write.attr.region is load.attr.region
            and write.args[1].type is load.type
            and write.args[0] not in self._moving
            for write in writes
        )
