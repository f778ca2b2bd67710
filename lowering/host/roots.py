"""Tells the collector which blocks are still in use, before each operation that may run it.

A value of the type `REF` keeps a block alive, and so does a region that is bound to one. A function lists
those that are live in a *frame*: the address of its caller's frame, a count, and the roots. The first word
of the arena is the address of the innermost frame.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from lowering.host.routines import Routine
from lowering.ir import ops
from lowering.ir.nodes import (
    Access,
    Block,
    Const,
    Function,
    If,
    Input,
    Instr,
    Jump,
    Loop,
    Node,
    Region,
    Space,
    Value,
)
from lowering.ir.rewriter import Rewriter
from lowering.ir.traversal import instructions, instructions_in, operands, phis, reachable, regions_of
from lowering.ir.types import I64, REF

ARENA = Region(Space.GLOBAL, "arena")
"""The blocks that one thread has allocated during one call. It starts as zeros."""
ARENA_BYTES, LAST_AT = 80, 48  # there lies the address of the latest allocation
POLL_AT = 64  # and there a count of loops' passes, which says when to look for Ctrl-C
ALLOCATE, RELEASE = "luisa_allocate", "luisa_release"
"""The C functions that give a new block, and free all of an arena's."""

Root = Value | Region

_ZERO = Const(I64, 0)


def allocates(node: Instr) -> bool:
    return node.op is ops.EXTERN and node.attr.may_collect


class _Liveness:
    def __init__(self, function: Function, may_collect: Callable[[Instr], bool]) -> None:
        binds = (node for node in instructions_in(function.body) if node.op is ops.BIND)
        self.regions = dict.fromkeys(node.attr for node in binds if _refs(node.args))
        self.across: dict[Instr, set[Root]] = {}
        self._may_collect, self._at, self._has_grown = may_collect, dict[Block | Loop, set[Root]](), True
        while self._has_grown:
            self._has_grown = False
            self._before(function.body, _refs(function.results))

    def _before(self, body: Sequence[Node], live: set[Root]) -> set[Root]:
        for node in reversed(body):
            if isinstance(node, Jump):
                live = set(self._at.get(node.target, ()))
            elif isinstance(node, Block):
                self._at[node] = live - {*phis(node)}
                live = self._before(node.body, set())
            elif isinstance(node, Loop):
                live = self._before(node.body, set()) - {*phis(node)}
                self._has_grown |= live != self._at.get(node, set())
                self._at[node] = set(live)
            elif isinstance(node, If):
                live |= self._before(node.body, set())
            elif isinstance(node, Instr):
                live -= {node, node.attr} if node.op is ops.BIND else {node}
                if self._may_collect(node):
                    self.across[node] = set(live)
            live |= _refs(operands(node)) | (self.regions.keys() & regions_of(node))
        return live


def _refs(values: Iterable[Value]) -> set[Root]:
    return {value for value in values if value.type is REF and not isinstance(value, Const | Input)}


class TrackOwners(Rewriter):
    """Knows which owners are alive across each operation that may collect."""

    def __init__(self, function: Function, may_collect: Callable[[Instr], bool]) -> None:
        super().__init__(function)
        liveness = _Liveness(function, may_collect)
        self.across = liveness.across
        needed = {root for roots in self.across.values() for root in roots}
        self._cells = {region: Region(Space.LOCAL, size=8) for region in liveness.regions if region in needed}
        for cell in self._cells.values():
            self.builder.store(_ZERO, Const(REF, 0), Access(cell))

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if node.op is ops.BIND and node.attr in self._cells:
            self.builder.store(_ZERO, args[1], Access(self._cells[node.attr]))
        return super().instr(node, args)

    def owners(self, node: Instr) -> list[Value]:
        return [
            self.builder.load(REF, _ZERO, Access(self._cells[x]))
            if isinstance(x, Region)
            else self.all([x])[0]
            for x in sorted(self.across[node], key=lambda root: root.serial)
        ]


class SpillRoots(TrackOwners):
    def __init__(self, function: Function, may_collect: Callable[[Instr], bool], is_outermost: bool) -> None:
        super().__init__(function, may_collect)
        self._frame = Region(Space.LOCAL, size=8 * (2 + max(map(len, self.across.values()), default=0)))
        if self.across:
            caller = _ZERO if is_outermost else self.builder.load(I64, _ZERO, Access(ARENA))
            self.builder.store(_ZERO, caller, Access(self._frame))

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        builder = self.builder
        if node in self.across:
            owners = self.owners(node)
            for position, word in enumerate([Const(I64, len(owners)), *owners], start=1):
                builder.store(_ZERO, word, Access(self._frame, 8 * position))
            builder.store(_ZERO, builder.emit(ops.ADDRESS, _ZERO, attr=Access(self._frame)), Access(ARENA))
        return super().instr(node, args)


def with_roots(lowered: Mapping[Routine, Function]) -> dict[Routine, Function]:
    """The first is the entry, and the others are all that it invokes."""
    callers: dict[Routine, list[Routine]] = {}
    for routine, function in lowered.items():
        for node in instructions(function):
            if node.op is ops.INVOKE:
                callers.setdefault(node.attr, []).append(routine)
    collecting = reachable((x for x in lowered if any(map(allocates, instructions(lowered[x])))), callers.get)

    def may_collect(node: Instr) -> bool:
        return allocates(node) or (node.op is ops.INVOKE and node.attr in collecting)

    return {
        routine: SpillRoots(function, may_collect, position == 0).run() if routine in collecting else function
        for position, (routine, function) in enumerate(lowered.items())
    }
