"""Finds the *shadow* of each varied region: memory of the same layout, for its floats' derivatives.

A *recorder* keeps one for each range of addresses in use. Memory that is allocated again gets the same
shadow again, so a time loop needs no more shadows than one of its passes has arrays.
"""

from collections.abc import Collection, Hashable
from typing import NamedTuple

from lowering.host.derivatives.activity import holds_floats
from lowering.host.roots import ARENA, LAST_AT, allocates
from lowering.host.routines import Extern
from lowering.ir import ops
from lowering.ir.builder import Builder
from lowering.ir.folding import made_by
from lowering.ir.nodes import Access, Const, Function, Instr, Message, Region, Space, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import Term
from lowering.ir.traversal import bound_regions, instructions_in, is_access
from lowering.ir.types import I64, REF

ZERO = Const(I64, 0)
TOP, END, PULL = range(3)
"""The first words of a recorder: its stack's pointer and limit, and a C function that reverses a `step`."""

_NO_MEMORY = Message(("there is no memory left for this derivative",), None, MemoryError)


class Recorder(NamedTuple):
    """Where a program finds its address, and the C functions that take that. They give -1 without memory."""

    at: Access
    track: str  # also takes the address and the size of memory that has just come into use
    track_block: str  # likewise, with an owner
    find: str  # gives the shadow of an address
    grow: str  # also takes the stack's pointer and the bytes that are wanted, and gives the new pointer
    step: str  # marks a place where a library has run

    def address(self, builder: Builder) -> Value:
        return builder.load(I64, ZERO, self.at)

    def word(self, builder: Builder, position: int) -> tuple[Value, Access]:
        return memory_at(builder, self.address(builder), ZERO, 8 * position)

    def call(self, builder: Builder, name: str, *args: Value) -> Value:
        result = builder.emit(ops.EXTERN, self.address(builder), *args, type=I64, attr=Extern(name))
        with builder.when(Term(builder, result).equals(-1).value):
            builder.fail(_NO_MEMORY, [])
        return result


def memory_at(builder: Builder, address: Value, offset: Value, displacement: int = 0) -> tuple[Value, Access]:
    """The operands of a load or a store."""

    def bind() -> tuple[Value, Region]:
        region = Region(Space.GLOBAL)
        return builder.emit(ops.BIND, address, Const(REF, 0), type=I64, attr=region), region

    origin, region = builder.once(memory_at, [address], bind)
    return builder.emit(ops.ADD, origin, builder.convert(offset, I64)), Access(region, displacement)


class FindShadows(Rewriter):
    """Its tables are of the new function's values."""

    def __init__(self, function: Function, varied: Collection[Hashable], recorder: Recorder) -> None:
        super().__init__(function)
        self.shadows: dict[Value, Value] = {}  # of an access, the address of its region's shadow
        self.bases: dict[Value, Value] = {}  # likewise of the region itself, if that is bound
        self.fresh: dict[Value, Value] = {}  # by its shadow, the size of an allocation
        self._recorder, self._shadow_of, self._base_of = (
            recorder,
            dict[Region, Value](),
            dict[Region, Value](),
        )
        self._unbound: tuple[Value | None, Value, list[int]] = None, ZERO, []
        """The owner, the size and the loops of an allocation, until the next region is bound."""
        accesses = [node for node in instructions_in(function.body) if is_access(node)]
        self._wanted = {node.attr.region for node in accesses if holds_floats(node)}.intersection(varied)
        bound = {*bound_regions(function)}
        for region in dict.fromkeys(node.attr.region for node in accesses):
            if region in varied and region not in bound:
                self._begin(region)

    def _begin(self, region: Region) -> None:
        builder, recorder = self.builder, self._recorder
        address = builder.emit(ops.ADDRESS, ZERO, attr=Access(region))
        if region.space is Space.LOCAL:
            recorder.call(builder, recorder.track, address, Const(I64, region.size))
        self._shadow_of[region] = recorder.call(builder, recorder.find, address)

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        result, builder, recorder = super().instr(node, args), self.builder, self._recorder
        if result and allocates(node):
            recorder.call(builder, recorder.track_block, builder.convert(result, I64))
            self._unbound = result, args[1], [*builder.open_loops]
        elif node.op is ops.BIND:
            self._base_of[node.attr] = args[0]
            if node.attr in self._wanted:
                shadow = self._shadow_of[node.attr] = recorder.call(builder, recorder.find, args[0])
                if self._unbound[::2] == (args[1], builder.open_loops) and _is_latest(args[0]):
                    self.fresh[shadow] = self._unbound[1]
            self._unbound = (None, ZERO, [])
        elif result and is_access(node):
            if holds_floats(node) and node.attr.region in self._wanted:
                self.shadows[result] = self._shadow_of[node.attr.region]
            if node.attr.region in self._base_of:
                self.bases[result] = self._base_of[node.attr.region]
        return result


def _is_latest(address: Value) -> bool:
    return made_by(address, ops.LOAD) and address.attr[:2] == (ARENA, LAST_AT)
