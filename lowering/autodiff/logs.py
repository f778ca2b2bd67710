"""Writes a kernel's logged values down, and lets the kernel be run again from them without its writes.

A log is made of *records*: one for each thread, and one for each pass of a loop. Each value has a fixed place
in its record. A pass takes its record from the end of the log, and the record before it holds its address.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from lowering.analysis.effects import is_write
from lowering.autodiff.dependences import Dependences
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
from lowering.ir.traversal import walk
from lowering.ir.types import BOOL, I64
from lowering.passes.dead_code import EliminateDeadCode
from lowering.passes.scalar_replacement import PromoteLocals

WORD = 8

_HEADER = 2 * WORD
_SCRAMBLE = 0x2545F4914F6CDD1D


class Log:
    """Its first word counts the bytes that passes have asked for. The threads' records follow the second.

    If `is_hashed`, the threads run at few of their dispatch's positions. Their records then form a hash
    table. Each begins with its key, and the second word has their number, a power of two.
    """

    def __init__(self, function: Function, logged: Collection[Instr], is_hashed: bool) -> None:
        self.is_hashed = is_hashed
        self.region, self.capacity = Region(Space.GLOBAL, "values"), Input(I64, "capacity")
        """The capacity is in bytes for the passes. What does not fit goes to a spare record after those."""
        self._logged = logged
        self.places: dict[Node, int] = {}
        """Of a value in its record, and for a loop of the address of its first pass's record."""
        self.pass_bytes: dict[Loop, int] = {}
        self.thread_bytes = self._lay_out(function.body, WORD * is_hashed)
        self.expected_bytes = 0.0
        """What the passes of an average thread took in the last run."""

    def _lay_out(self, body: Sequence[Node], end: int) -> int:
        sizes = {node: node.type.size if isinstance(node, Instr) else WORD for node in self._members(body)}
        for node in sorted(sizes, key=sizes.__getitem__, reverse=True):
            self.places[node], end = end, end + sizes[node]
            if isinstance(node, Loop):
                self.pass_bytes[node] = self._lay_out(node.body, WORD)  # after the address of the next
        return -(-end // WORD) * WORD

    def _members(self, body: Sequence[Node]) -> Iterator[Node]:
        for node in body:
            if isinstance(node, Block | If):
                yield from self._members(node.body)
            elif self.has_values(node):
                yield node

    def has_values(self, node: Node) -> bool:
        return any(inner in self._logged for inner in walk([node]))

    def size(self, threads: int, capacity: int) -> int:
        return _HEADER + threads * self.thread_bytes + capacity + max(self.pass_bytes.values(), default=0)


class _Logging(Rewriter):
    def __init__(self, function: Function, log: Log) -> None:
        super().__init__(function)
        self._log = log
        (x, y, z), (width, height, depth) = (
            [Term(self.builder, n).to(I64) for n in row] for row in (THREAD, SIZE)
        )
        number, count = x + width * (y + height * z), width * height * depth
        if log.is_hashed and log.places:
            count = Term(self.builder, self.builder.load(I64, Const(I64, WORD), Access(log.region)))
            number = self._slot(number + 1, count - 1)
        self._record, self._passes = (n * log.thread_bytes + _HEADER for n in (number, count))

    def _slot(self, key: Term, mask: Term) -> Term:
        builder, done = self.builder, self.builder.label()
        with builder.loop([(key * _SCRAMBLE >> 24 & mask).value]) as loop:
            slot = Term(builder, loop.params[0])
            found = self._key_at(slot * self._log.thread_bytes + _HEADER, key)
            with builder.when((found.equals(key) | found.equals(0)).value):
                builder.jump(done, [slot.value])
            builder.repeat(loop, [(slot + 1 & mask).value])
        return Term(builder, builder.land(done)[0])

    def _key_at(self, record: Term, key: Term) -> Term:
        raise NotImplementedError

    def _place(self, node: Node) -> tuple[Value, Access]:
        return self._record.value, Access(self._log.region, self._log.places[node])

    def _next_record(self, link: Term, size: int) -> Term:
        raise NotImplementedError

    def loop(self, node: Loop) -> None:
        if node not in self._log.places:
            super().loop(node)
            return
        outer = self._record
        link = LocalCell.holding(self.builder, (outer + self._log.places[node]).value)
        first = next(at for at, inner in enumerate(node.body) if self._log.has_values(inner))
        with self.builder.loop(self.send(node, node.args)) as self._loops[node]:
            self.receive(node, self._loops[node].params)
            self.body(node.body[:first])  # a pass that only leaves takes no record
            if self.builder.reachable:
                self._record = self._next_record(link.get(), self._log.pass_bytes[node])
                link.set(self._record.value)
            self.body(node.body[first:])
        self._record = outer

    def run(self) -> Function:
        return EliminateDeadCode(PromoteLocals(super().run()).run()).run()


class Record(_Logging):
    """The kernel, which also fills the log. It leaves out the writes and prints in `dropped`."""

    def __init__(self, function: Function, log: Log, dropped: Collection[Instr]) -> None:
        super().__init__(function, log)
        self._dropped = dropped

    def _key_at(self, record: Term, key: Term) -> Term:
        claim = Access(self._log.region, atomic=Atomic("compare_exchange"))
        return Term(
            self.builder, self.builder.emit(ops.ATOMIC, record.value, Const(I64, 0), key.value, attr=claim)
        )

    def _next_record(self, link: Term, size: int) -> Term:
        builder, log = self.builder, self._log
        counter, capacity = Access(log.region, atomic=Atomic("add")), Term(builder, log.capacity)
        taken = Term(builder, builder.emit(ops.ATOMIC, Const(I64, 0), Const(I64, size), attr=counter))
        record = self._passes + taken.apply(ops.MIN, capacity)
        builder.store(link.value, record.value, Access(log.region))
        return record

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        result = None if node in self._dropped else super().instr(node, args)
        if node in self._log.places and result is not None:
            offset, access = self._place(node)
            self.builder.store(offset, result, access)
        return result


class _Stored(NamedTuple):
    is_latest: LocalCell  # it has run, and no other has gone to its address since
    address: LocalCell
    value: LocalCell


class Recall(_Logging):
    """The kernel, in which no value depends on a write or on another thread. It still has its writes."""

    def __init__(self, dependences: Dependences, log: Log) -> None:
        super().__init__(dependences.function, log)
        self._earlier = {load: x for load, x in dependences.earlier.items() if load not in log.places}
        stores = dict.fromkeys(store for stores in self._earlier.values() for store in stores)
        cell = partial(LocalCell, self.builder)
        self._stored = {x: _Stored(cell(BOOL), cell(I64), cell(x.args[1].type)) for x in stores}
        self._rivals: dict[Instr, dict[Instr, None]] = defaultdict(dict)
        for candidates in self._earlier.values():
            for store in candidates:
                self._rivals[store] |= dict.fromkeys(candidates)
        for variable in (variable for stored in self._stored.values() for variable in stored):
            variable.set(Const(variable.type, 0))

    def _word(self, offset: Term) -> Term:
        return Term(self.builder, self.builder.load(I64, offset.value, Access(self._log.region)))

    def _key_at(self, record: Term, key: Term) -> Term:
        return self._word(record)

    def _next_record(self, link: Term, size: int) -> Term:
        return self._word(link)

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        builder, result = self.builder, super().instr(node, args)
        if result is not None and node in self._log.places:
            return builder.emit(ops.STAND_IN, builder.load(node.type, *self._place(node)), result)
        if result is None or not (node in self._stored or node in self._earlier):
            return result
        address = Term(builder, args[0]).to(I64) + int(node.attr.displacement)
        if is_write(node):
            for rival in self._rivals[node]:
                is_latest, other, _ = self._stored[rival]
                is_latest.set((is_latest.get() & other.get().differs(address)).value)
            values = Const(BOOL, True), address.value, args[1]
            for variable, value in zip(self._stored[node], values, strict=True):
                variable.set(value)
        for store in self._earlier.get(node, ()):
            has_run, at, stored = (variable.get() for variable in self._stored[store])
            result = Term(builder, result).unless(has_run & at.equals(address), stored).value
        return result
