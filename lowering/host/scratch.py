"""Finds a place in a thread's own memory for the arrays that a kernel allocates.

An array that no other name can hold needs one place. Any other gets as many *slots* as there are arrays
alive where it is made, and takes one that none of those lies in. So a GPU needs no collector.
"""

from collections import defaultdict
from collections.abc import Mapping

from lowering.host.roots import ARENA, LAST_AT, TrackOwners, allocates
from lowering.host.routines import Extern
from lowering.ir import ops
from lowering.ir.nodes import Access, Const, Function, Instr, Node, Region, Space, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import Term
from lowering.ir.traversal import instructions_in, operands, walk
from lowering.ir.types import BOOL, I64, REF, Type

_INLINE_BYTES = 256  # of a slot whose size has no small bound. A larger array comes from `malloc`
MAX_FIXED_BYTES = 4096
_MAX_SELECTED = 4  # elements, of an array that stays in registers even if it is indexed at run time
_ZERO = Const(I64, 0)


def allocations(function: Function) -> list[Instr]:
    return [*filter(allocates, instructions_in(function.body))]


def size_of(allocation: Instr) -> Value:
    return allocation.args[1]


def with_fixed_sizes_on_stack(function: Function, most: int = MAX_FIXED_BYTES) -> Function:
    sizes = {node: size_of(node) for node in allocations(function) if isinstance(size_of(node), Const)}
    bounds = {node: int(size.value) for node, size in sizes.items() if size.value <= most}  # type: ignore[attr-defined]
    return PlaceOnStack(function, bounds).run() if bounds else function


class PlaceOnStack(Rewriter):
    """For those with a bound on their size, if only the region that they are bound to refers to them."""

    def __init__(self, function: Function, bounds: Mapping[Instr, int]) -> None:
        super().__init__(function)
        users, types = defaultdict[Value, list[Node]](list), defaultdict[Region, set[Type]](set)
        for node in walk(function.body):
            for value in operands(node):
                users[value].append(node)
            if isinstance(node, Instr) and node.op in (ops.LOAD, ops.STORE):
                types[node.attr.region].add(node.args[-1].type if node.op is ops.STORE else node.type)
        self._places: dict[object, Region] = {}
        self._types: dict[Instr, Type] = {}
        for allocation, size in bounds.items():
            if allocation in function.results:
                continue
            others = [x for x in users[allocation] if not (isinstance(x, Instr) and x.op is ops.EQ)]
            is_plain = isinstance(mask := allocation.args[3], Const) and not mask.value
            is_bound_once = (
                is_plain and len(others) == 1 and isinstance(others[0], Instr) and others[0].op is ops.BIND
            )
            # Lanes interleave their own memory by the size of what is in it.
            if is_bound_once and len(types[region := others[0].attr]) <= 1:  # type: ignore[union-attr]
                (type,) = types[region] or [I64]
                cells = [(at, type) for at in range(0, max(size, 1), type.size)]
                is_large = len(cells) > _MAX_SELECTED
                place = Region(Space.LOCAL, size=max(size, 8), cells=cells, stays_in_memory=is_large)
                self._places[allocation] = self._places[region] = place
                self._types[allocation] = type

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if node in self._places:  # the first store tells later passes where its life begins
            self.builder.store(_ZERO, Const(self._types[node], 0), Access(self._places[node]))
            return Const(REF, 1)
        if node.op is ops.BIND and node.attr in self._places:
            return _ZERO
        if isinstance(node.attr, Access) and node.attr.region in self._places:
            moved = node.attr._replace(region=self._places[node.attr.region])
            return self.builder.emit(node.op, *args, type=node.type, attr=moved)
        return super().instr(node, args)


class PlaceInSlots(TrackOwners):
    """An owner becomes a slot's number. Memory from `malloc` stays with its slot until the thread ends."""

    def __init__(self, function: Function) -> None:
        super().__init__(function, allocates)
        self._count = 0
        self._last = Access(Region(Space.LOCAL, size=8))
        self._taken: dict[
            Instr, Region
        ] = {}  # for each slot, the address and the size that it has from `malloc`
        for node in allocations(function):
            if self.bound(node) is None:
                self._taken[node] = Region(Space.LOCAL, size=16 * self.slots(node))
        for region in self._taken.values():
            for at in range(0, region.size, 8):
                self.builder.store(_ZERO, _ZERO, Access(region, at))

    def bound(self, node: Instr) -> int | None:
        size = size_of(node)
        return int(size.value) if isinstance(size, Const) and size.value <= MAX_FIXED_BYTES else None

    def slots(self, node: Instr) -> int:
        return len(self.across[node]) + 1

    def room(self, node: Instr) -> int:
        return -(-(self.bound(node) or _INLINE_BYTES) // 16) * 16

    def address(self, node: Instr, slot: Term) -> Term:
        inline = Access(Region(Space.LOCAL, size=self.room(node) * self.slots(node)))
        offset = (slot * self.room(node)).value
        return Term(self.builder, self.builder.emit(ops.ADDRESS, offset, type=I64, attr=inline))

    def run(self) -> Function:
        result, builder = super().run(), self.builder
        for region in self._taken.values() if builder.reachable else ():
            for at in range(0, region.size, 16):
                builder.emit(ops.EXTERN, builder.load(I64, _ZERO, Access(region, at)), type=BOOL, attr=_FREE)
        return result

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if isinstance(node.attr, Access) and node.attr.region is ARENA:
            is_address = node.op is ops.LOAD and node.attr.displacement == LAST_AT
            return self.builder.load(I64, _ZERO, self._last) if is_address else _ZERO
        return (
            self._allocate(node, Term(self.builder, args[1]))
            if allocates(node)
            else super().instr(node, args)
        )

    def _allocate(self, node: Instr, size: Term) -> Value:
        builder, first, count = self.builder, self._count, self.slots(node)
        self._count += count
        alive, slot = [Term(builder, builder.convert(x, I64)) for x in self.owners(node)], size.like(0)
        for number in range(count - 1):  # count up for as long as the slot is in use
            is_used = Term(builder, Const(BOOL, False))
            for owner in alive:
                is_used |= Term(
                    builder, builder.emit(ops.EQ, owner.value, _owner(size.like(first + number)).value)
                )
            slot += (is_used & (slot >= number)).to(I64)
        address = self.address(node, slot)
        if node in self._taken:
            done = builder.label()
            with builder.when((size <= self.room(node)).value):
                builder.jump(done, [address.value])
            builder.jump(done, [self._from_heap(self._taken[node], (slot * 16).value, size)])
            address = Term(builder, builder.land(done)[0])
        builder.store(_ZERO, address.value, self._last)
        has_failed = Term(builder, builder.emit(ops.EQ, address.value, _ZERO)) & (node in self._taken)
        return builder.convert(_owner(slot + first).unless(has_failed, size.like(0)).value, REF)

    def _from_heap(self, taken: Region, at: Value, size: Term) -> Value:
        builder = self.builder
        with builder.unless((size <= Term(builder, builder.load(I64, at, Access(taken, 8)))).value):
            builder.emit(ops.EXTERN, builder.load(I64, at, Access(taken)), type=BOOL, attr=_FREE)
            builder.store(at, builder.emit(ops.EXTERN, size.value, attr=_MALLOC), Access(taken))
            builder.store(at, size.value, Access(taken, 8))
        return builder.load(I64, at, Access(taken))


_MALLOC, _FREE = Extern("malloc"), Extern("free", has_result=False)


def _owner(slot: Term) -> Term:
    """It is small and even, as no other owner is."""
    return (slot + 1) * 2
