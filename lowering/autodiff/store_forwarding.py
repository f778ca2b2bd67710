"""Lets a kernel be run again without its stores, from the arrays as they were before it.

That changes only the loads which may follow a store. If the stores before one are few, and each goes to one
address, it chooses among their values. Otherwise it reads from a log, which a run of its own has filled.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeGuard

from lowering.analysis.effects import is_write
from lowering.ir import ops
from lowering.ir.module import SIZE, THREAD
from lowering.ir.nodes import (
    Access,
    Atomic,
    Block,
    Const,
    Function,
    If,
    Input,
    Instr,
    Loop,
    Node,
    Region,
    Space,
    Value,
)
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import LocalCell, Term
from lowering.ir.traversal import is_access, phis, walk
from lowering.ir.types import BOOL, I64
from lowering.passes.dead_code import EliminateDeadCode
from lowering.passes.scalar_replacement import PromoteLocals

_MAX_CHOICES = 16
WORD = 8

Aliases = Mapping[Region, Region]
"""For each global region, the first of those that may overlap it."""


class Log(NamedTuple):
    """Its first word counts the entries of all threads. `starts` has a word for each, after that count."""

    starts: Region
    entries: Region
    capacity: Input


def _is_global(node: Node) -> TypeGuard[Instr]:
    return is_access(node) and node.attr.region.space is Space.GLOBAL


def may_meet(a: Instr, b: Instr) -> bool:
    """Not if they are different scalars of one array's elements."""
    positions = [getattr(node.attr.remark, "position", None) for node in (a, b)]
    return a.attr.region is not b.attr.region or None in positions or positions[0] == positions[1]


class Dependences:
    def __init__(self, function: Function, aliases: Aliases) -> None:
        self.function, self.aliases = function, aliases
        self.earlier: dict[Instr, list[Instr]] = {}
        """The writes that each load may follow."""
        self._writes: dict[Region, list[Instr]] = defaultdict(list)
        self._moving: set[Value] = set()  # they may differ between the passes of a loop
        writes = (node for node in walk(function.body) if _is_global(node) and is_write(node))
        self._changing = {aliases[node.attr.region] for node in writes}
        self._body(function.body)
        self.logged = [load for load, writes in self.earlier.items() if not self._can_choose(load, writes)]

    def _body(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if isinstance(node, Loop):
                inside = list(walk(node.body))
                self._find_moving(node, inside)
                self._note([*filter(_is_global, inside)])
            elif isinstance(node, Block | If):
                self._body(node.body)
            elif _is_global(node):
                self._note([node])

    def _note(self, accesses: Sequence[Instr]) -> None:
        for node in filter(is_write, accesses):
            self._writes[self.aliases[node.attr.region]].append(node)
        for node in accesses:
            writes = [] if is_write(node) else self._writes[self.aliases[node.attr.region]]
            if met := [write for write in writes if may_meet(node, write)]:
                self.earlier[node] = met

    def _find_moving(self, loop: Loop, inside: Sequence[Node]) -> None:
        self._moving.update(loop.params)
        for node in inside:
            if isinstance(node, Block | Loop):
                self._moving.update(phis(node))
            elif isinstance(node, Instr):
                is_volatile = is_access(node) and self.aliases.get(node.attr.region) in {
                    None,
                    *self._changing,
                }
                if is_volatile or not self._moving.isdisjoint(node.args):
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


class _Stored(NamedTuple):
    is_latest: LocalCell  # it has run, and no other has gone to its address since
    address: LocalCell
    value: LocalCell


def _address(offset: Term, node: Instr) -> Term:
    return offset.to(I64) + int(node.attr.displacement)


class _Logging(Rewriter):
    """Each thread has its own stretch of the log, with an entry for each logged load."""

    def __init__(self, dependences: Dependences, log: Log) -> None:
        super().__init__(dependences.function)
        self._logged, self._log, self._next = set(dependences.logged), log, LocalCell(self.builder, I64)
        (x, y, z), (width, height, _) = (
            [Term(self.builder, n).to(I64) for n in row] for row in (THREAD, SIZE)
        )
        self._own = ((x + width * (y + height * z) + 1) * WORD).value
        self._start = Term(self.builder, self.builder.load(I64, self._own, Access(log.starts)))
        self._next.set(self._start.value)

    def _take_entry(self) -> Term:
        entry = self._next.get()
        self._next.set((entry + 1).value)
        return entry


class _Recall(_Logging):
    def __init__(self, dependences: Dependences, log: Log) -> None:
        super().__init__(dependences, log)
        self._earlier = {load: x for load, x in dependences.earlier.items() if load not in self._logged}
        stores = dict.fromkeys(store for stores in self._earlier.values() for store in stores)
        cell = partial(LocalCell, self.builder)
        self._stored = {x: _Stored(cell(BOOL), cell(I64), cell(x.args[1].type)) for x in stores}
        self._rivals: dict[Instr, dict[Instr, None]] = defaultdict(dict)
        for candidates in self._earlier.values():
            for store in candidates:
                self._rivals[store] |= dict.fromkeys(candidates)
        for variable in (variable for stored in self._stored.values() for variable in stored):
            variable.set(Const(variable.type, 0))

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        builder, result = self.builder, super().instr(node, args)
        if result is None or not _is_global(node):
            return result
        address = _address(Term(builder, args[0]), node)
        if node in self._logged:
            value = builder.load(node.type, (self._take_entry() * WORD).value, Access(self._log.entries))
            return builder.emit(ops.STAND_IN, value, result)
        for rival in self._rivals.get(node, ()):
            is_latest, other, _ = self._stored[rival]
            is_latest.set((is_latest.get() & other.get().differs(address)).value)
        if node in self._stored:
            values = Const(BOOL, True), address.value, args[1]
            for variable, value in zip(self._stored[node], values, strict=True):
                variable.set(value)
        for store in self._earlier.get(node, ()):
            has_run, at, stored = (variable.get() for variable in self._stored[store])
            result = Term(builder, result).unless(has_run & at.equals(address), stored).value
        return result


def recalling(dependences: Dependences, log: Log) -> Function:
    """It still has its stores, but none of its values depends on them."""
    return EliminateDeadCode(PromoteLocals(_Recall(dependences, log).run()).run()).run()


class _LoggedStore(_Logging):
    def __init__(self, dependences: Dependences, log: Log, kept: Collection[Hashable]) -> None:
        super().__init__(dependences, log)
        self._kept = kept

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if node.op is ops.PRINT or (_is_global(node) and is_write(node) and node not in self._kept):
            return None
        result = super().instr(node, args)
        if node in self._logged and result is not None:
            entry = self._take_entry()
            with self.builder.unless((~(entry < Term(self.builder, self._log.capacity))).value):
                self.builder.store((entry * WORD).value, result, Access(self._log.entries))
        return result

    def run(self) -> Function:
        builder = self.builder
        self.body(self.function.body)
        if builder.reachable:
            with builder.unless((~Term(builder, self._log.capacity).equals(0)).value):
                count, total = self._next.get() - self._start, Access(self._log.starts, atomic=Atomic("add"))
                start = builder.emit(ops.ATOMIC, Const(I64, 0), count.value, attr=total)
                builder.store(self._own, start, Access(self._log.starts))
        return Function(self.function.name, body=builder.body)


def recording(dependences: Dependences, log: Log) -> Function:
    """With a capacity of 0 it gives each thread its stretch, and otherwise it fills them.

    It makes the writes that some load may follow.
    """
    kept = {write for writes in dependences.earlier.values() for write in writes}
    return _LoggedStore(dependences, log, kept).run()
