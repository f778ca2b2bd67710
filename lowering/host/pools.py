"""Gives arrays that a loop makes anew and carries round a place that differentiation can follow.

That knows regions and offsets, but no addresses. So all such arrays of one type share a region, and an offset
in it stands for the address.
"""

from __future__ import annotations

from collections import defaultdict

from lowering.analysis.liveness import phi_inputs
from lowering.host.roots import allocates
from lowering.host.scratch import PlaceInSlots, allocations, size_of
from lowering.ir import ops
from lowering.ir.nodes import Access, Const, Function, Instr, Region, Space, Value
from lowering.ir.terms import Term
from lowering.ir.traversal import instructions_in, reachable
from lowering.ir.types import I64, Type


def with_pools(function: Function, most: int) -> Function:
    """Unchanged unless each array has a fixed size of at most so many bytes, and never mixes with others."""
    made, nodes, incoming = (
        allocations(function),
        [*instructions_in(function.body)],
        phi_inputs(function.body),
    )
    if not made or not all(isinstance(size := size_of(x), Const) and size.value <= most for x in made):
        return function
    types = defaultdict[Region, set[Type]](set)
    for node in (x for x in nodes if x.op in (ops.LOAD, ops.STORE)):
        types[node.attr.region].add(node.args[-1].type if node.op is ops.STORE else node.type)
    members: dict[object, set[Type]] = defaultdict(set)
    sources = {
        bind.attr: [x for x in reachable([bind.args[1]], incoming.get) if x not in incoming]
        for bind in nodes
        if bind.op is ops.BIND
    }
    for region, owners in sources.items():
        if not all(isinstance(owner, Instr) and allocates(owner) for owner in owners):
            return function
        for owner in owners:
            members[owner] |= types[region]
    for region, owners in sources.items():
        members[region] = set().union(*(members[owner] for owner in owners))
    if any(len(found) != 1 for found in members.values()):
        return function
    return _PlaceInPools(function, {key: found.pop() for key, found in members.items()}).run()


class _PlaceInPools(PlaceInSlots):
    def __init__(self, function: Function, types: dict[object, Type]) -> None:
        """`types` has that of each allocation and of each bound region."""
        super().__init__(function)
        self._types, self._starts, sizes = types, dict[Instr, int](), defaultdict[Type, int](int)
        for node in allocations(function):
            self._starts[node] = sizes[types[node]]
            sizes[types[node]] += self.room(node) * self.slots(node)
        self._pools = {
            type: Region(
                Space.LOCAL,
                size=size,
                cells=[(at, type) for at in range(0, size, type.size)],
                stays_in_memory=True,
            )
            for type, size in sizes.items()
        }
        for type, pool in self._pools.items():  # the first store tells later passes where its life begins
            self.builder.store(Const(I64, 0), Const(type, 0), Access(pool))

    def bound(self, node: Instr) -> int | None:
        return int(size_of(node).value)  # type: ignore[attr-defined]

    def address(self, node: Instr, slot: Term) -> Term:
        return slot * self.room(node) + self._starts[node]

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if node.op is ops.BIND:
            return args[0]
        if not (isinstance(node.attr, Access) and node.attr.region in self._types):
            return super().instr(node, args)
        if node.op is ops.ADDRESS:
            return (Term(self.builder, args[0]) + node.attr.displacement).value
        moved = node.attr._replace(region=self._pools[self._types[node.attr.region]])
        return self.builder.emit(node.op, *args, type=node.type, attr=moved)
