"""Passes for what WGSL's threads and functions lack: faults, warps, and arrays as arguments."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from lowering.analysis.effects import may_be_waiting
from lowering.backends.wgsl.memory import CONTROL, Words, from_bits, to_bits
from lowering.ir import ops
from lowering.ir.module import LANE, MAX_FAULT_FIELDS, TOKEN, WARP_SIZE, Triple
from lowering.ir.nodes import (
    Access,
    Atomic,
    Block,
    Call,
    Const,
    Function,
    Input,
    Instr,
    Loop,
    Message,
    Region,
    Space,
    Value,
)
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import Term
from lowering.ir.types import BOOL, I32, I64, U32, U64
from lowering.passes.inline import CopyFunction

IN_BLOCK = Input(I32, "in_block", (0, 1023))
"""The thread's number in its block."""

RECORD = Words(Space.LOCAL, "record", 8 * (6 + MAX_FAULT_FIELDS))
"""A thread that fails sets word 0, and fills this in from word 2 on. It is then copied to `CONTROL`."""


def without_region_parameters(entry: Function) -> Function:
    """Each function is copied for each list of regions that it is called with."""

    class Copy(CopyFunction):
        def call(self, node: Call) -> None:
            callee = copied(node.function, tuple(map(self.region, node.regions)))
            Rewriter.call(self, replace(node, function=callee, regions=[]))

    @functools.cache
    def copied(function: Function, regions: tuple[Region, ...]) -> Function:
        return replace(Copy(function, dict(zip(function.regions, regions, strict=True))).run(), regions=[])

    return copied(entry, ())


class RecordFaults(Rewriter):
    """Afterwards a `FAIL` only ends its thread. With `polls`, so do those that may be waiting."""

    def __init__(self, function: Function, numbers: Mapping[Message, int], polls: bool) -> None:
        super().__init__(function)
        self._numbers, self._polls = numbers, polls

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if node.op is not ops.FAIL:
            return super().instr(node, args)
        for position, field in enumerate([Const(U32, 1), TOKEN, Const(I64, self._numbers[node.attr]), *args]):
            bits = to_bits(Term(self.builder, field), U64)
            for half, word in enumerate((bits, bits >> 32)[: 1 + (field.type.bits == 64)]):
                self.builder.store(Const(I32, 2 * position + half), word.to(U32).value, Access(RECORD))
        if self._polls:  # at once, as the entry point comes only after the other lanes' loops
            self._signal("store", Const(U32, 1))
        return self.builder.emit(ops.FAIL)

    def receive(self, target: Block | Loop, values: Sequence[Value]) -> None:
        super().receive(target, values)
        if isinstance(target, Loop) and self._polls and may_be_waiting(target):
            with self.builder.when(self._signal("load").differs(0).value):
                self.builder.emit(ops.FAIL)

    def _signal(self, kind: str, *operands: Value) -> Term:
        access = Access(CONTROL, 0, Atomic(kind))
        return Term(
            self.builder, self.builder.emit(ops.ATOMIC, Const(I32, 1), *operands, type=U32, attr=access)
        )


class LeaveForBarrier(Rewriter):
    """For a kernel that ends with `block_sums`: a thread that has failed must still reach its one barrier."""

    def run(self) -> Function:
        self._barrier = self.builder.label()
        return super().run()

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if node.op is ops.FAIL:
            self.builder.jump(self._barrier)
            return None
        if node.op is ops.BARRIER:
            self.builder.jump(self._barrier)
            self.builder.land(self._barrier)
        return super().instr(node, args)


class LowerWarps(Rewriter):
    """Without the hardware's help, lanes meet in shared memory. All of the block must then take part."""

    def __init__(self, function: Function, block: Triple, has_warps: bool) -> None:
        super().__init__(function)
        self._has_warps = has_warps
        self._meeting = Region(Space.SHARED, "meeting", 4 * math.prod(block))
        self._own, self._lane = Term(self.builder, IN_BLOCK), Term(self.builder, LANE)

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        terms = [Term(self.builder, arg) for arg in args]
        if node.op is ops.HEAD_COUNT:
            return self._sum(self._own.like(0), terms[0].to(U32)).to(I32).value
        if node.op is ops.BALLOT and not self._has_warps:
            return self._sum(self._own - self._lane, terms[0].to(U32) << self._lane.to(U32)).value
        if node.op is not ops.SHUFFLE:
            return super().instr(node, args)
        bits, lane = to_bits(terms[0], U64), terms[1].to(I32) & WARP_SIZE - 1
        moved = self._shuffle(bits.to(U32), lane).to(U64)
        if node.type.bits == 64:
            moved |= self._shuffle((bits >> 32).to(U32), lane).to(U64) << 32
        return from_bits(moved, node.type).value

    def _shuffle(self, word: Term, lane: Term) -> Term:
        if self._has_warps:
            return Term(self.builder, self.builder.emit(ops.SHUFFLE, word.value, lane.value, type=U32))
        self._step("store", self._own, word)
        return self._step("load", self._own - self._lane + lane)

    def _sum(self, place: Term, word: Term) -> Term:
        self._step("store", self._own, word.like(0))
        self._step("add", place, word)
        return self._step("load", place)

    def _step(self, kind: str, place: Term, *operands: Term) -> Term:
        self.builder.emit(ops.BARRIER, type=BOOL)
        args, access = (x.value for x in (place * 4, *operands)), Access(self._meeting, 0, Atomic(kind))
        return Term(self.builder, self.builder.emit(ops.ATOMIC, *args, type=U32, attr=access))
