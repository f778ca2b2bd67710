"""Runs threads that pause. Each is a coroutine, and all are alive at once, so that none holds up another."""

import math

from lowering.analysis.effects import may_wait
from lowering.backends.cpu import system
from lowering.backends.cpu.blocks import Coroutine, groups_of, positions
from lowering.backends.llvm.emitter import Ambient, Emitter
from lowering.backends.llvm.target import STATUS
from lowering.backends.llvm.text import Operand, Writer, constant
from lowering.ir import ops
from lowering.ir.module import SIZE, Triple
from lowering.ir.nodes import Const, Instr, Jump, Loop, Region
from lowering.ir.rewriter import Rewriter
from lowering.ir.traversal import walk
from lowering.ir.types import BOOL, I32, I64

_COUNTS_BYTES, _THREAD_BYTES = 16, 32
_MEMORY, _HANDLE, _PAUSES = 0, 8, 16  # in a thread's record: see `Coroutine`
_NOT_PAUSED = -1
_EAGER_ROUNDS = 2000  # without progress, before a worker starts to sleep
_LONGEST_SLEEP = 1000  # µs


def block_bytes(block: Triple, shared: tuple[Region, ...]) -> int:
    """The size of a block's record: its barrier's counts, its shared arrays, and its threads' records."""
    return _COUNTS_BYTES + sum(region.size for region in shared) + _THREAD_BYTES * math.prod(block)


class GiveWay(Rewriter):
    """A loop that waits on an atomic pauses too: the thread that it waits for may share its worker."""

    def jump(self, node: Jump) -> None:
        if isinstance(loop := node.target, Loop):
            always_pauses = any(isinstance(x, Instr) and x.op is ops.PAUSE for x in loop.body)
            if not always_pauses and any(isinstance(x, Instr) and may_wait(x) for x in walk(loop.body)):
                self.builder.emit(ops.PAUSE, Const(I32, 0), type=BOOL)
        super().jump(node)


class CoroutineEntry:
    """`void entry(words, first, last, records)` runs those blocks. Their records start as zeros."""

    def __init__(self, emitter: Emitter, block: Triple, shared: tuple[Region, ...]) -> None:
        self.emitter, self.block, self.shared = emitter, block, shared
        self.out = Writer(emitter.module)
        self.blocks = Operand("%first", I64), Operand("%last", I64)
        self.threads = constant(I64, 0), constant(I64, math.prod(block))

    def emit(self, words: list[Ambient]) -> None:
        out = self.out
        Coroutine(self.emitter, self.emitter.analyse(self.emitter.entry, ())).emit_coroutine()
        self.ambient = self.emitter.load_words(out, words)
        self._start()
        self._take_turns()
        out.start("%done")
        with out.count(*self.blocks) as block, out.count(*self.threads) as thread:
            out.call(
                "free", "void", "ptr " + out.name(f"load ptr, ptr {self._field(block, thread, _MEMORY)}")
            )
        out.do("ret void")
        out.finish("void @entry(ptr %words, i64 %first, i64 %last, ptr %records) nounwind")

    def _record(self, block: Operand, offset: int = 0) -> str:
        size = block_bytes(self.block, self.shared)
        return self.out.name(f"getelementptr [{size} x i8], ptr %records, {block}, i64 {offset}")

    def _field(self, block: Operand, thread: Operand, offset: int) -> str:
        first = self._record(block, _COUNTS_BYTES + sum(region.size for region in self.shared))
        return self.out.name(f"getelementptr [{_THREAD_BYTES} x i8], ptr {first}, {thread}, i64 {offset}")

    def _stop_at_a_fault(self) -> None:
        status = self.out.value(f"load volatile i32, ptr {self.ambient[STATUS]}", I32)
        self.out.proceed_if(self.out.compare("eq", status, status.like(0)), "%done")

    def _start(self) -> None:
        out, emitter, ambient, offset = self.out, self.emitter, dict(self.ambient), _COUNTS_BYTES
        with out.count(*self.blocks) as block:
            groups = groups_of(out, block, [Operand(ambient[extent], I32) for extent in SIZE], self.block)
            for region in self.shared:
                ambient[region], offset = self._record(block, offset), offset + region.size
            with out.count(*self.threads) as thread:
                self._stop_at_a_fault()
                ambient |= positions(out, emitter, out.cast("trunc", thread, I32), groups, self.block)
                out.do(f"store i32 {_NOT_PAUSED}, ptr {self._field(block, thread, _PAUSES)}")
                passed = [f"ptr {self._field(block, thread, at)}" for at in (_MEMORY, _HANDLE)]
                passed += [f"ptr {self._record(block)}"]
                passed += [f"{emitter.type_of(item)} {ambient[item]}" for item in emitter.ambient]
                out.do(f"call void @gang({', '.join(passed)})")

    def _take_turns(self) -> None:
        out = self.out
        idle, has_moved, is_alive = out.variable(I32), out.variable(BOOL), out.variable(BOOL)
        out.set(idle, idle.like(0))
        out.goto("%round")
        out.start("%round")
        self._stop_at_a_fault()
        for flag in (has_moved, is_alive):
            out.set(flag, flag.like(False))
        with out.count(*self.blocks) as block:
            self._turn(block, has_moved, is_alive)
        out.proceed_if(out.get(is_alive), "%done")
        rounds = out.intrinsic("umin", out.get(idle), idle.like(_EAGER_ROUNDS + _LONGEST_SLEEP))
        out.set(idle, out.select(out.get(has_moved), idle.like(0), out.binary("add", rounds, rounds.like(1))))
        out.proceed_if(out.compare("ugt", out.get(idle), idle.like(0)), "%round")
        out.call(system.yield_function(), "i32")
        out.proceed_if(out.compare("ugt", rounds, rounds.like(_EAGER_ROUNDS)), "%round")
        system.sleep(out, out.binary("sub", rounds, rounds.like(_EAGER_ROUNDS)))
        out.goto("%round")

    def _turn(self, block: Operand, has_moved: Operand, is_alive: Operand) -> None:
        """Resume its paused threads. If it has none, the others have all come to a barrier."""
        out, has_paused = self.out, self.out.variable(BOOL)

        def note(flag: Operand, holds: Operand) -> None:
            out.set(flag, out.binary("or", out.get(flag), holds))

        out.set(has_paused, has_paused.like(False))
        with out.count(*self.threads) as thread:
            slot = self._field(block, thread, _HANDLE)
            pauses = Operand(self._field(block, thread, _PAUSES), I32)
            handle = out.name(f"load ptr, ptr {slot}")
            out.proceed_if(Operand(out.name(f"icmp ne ptr {handle}, null"), BOOL), "%next_thread")
            note(is_alive, is_alive.like(True))
            out.proceed_if(out.compare("ne", out.get(pauses), pauses.like(_NOT_PAUSED)), "%next_thread")
            out.do(f"store ptr null, ptr {slot}")
            out.set(pauses, pauses.like(_NOT_PAUSED))
            out.call("llvm.coro.resume", "void", f"ptr {handle}")
            note(has_moved, out.compare("sle", out.get(pauses), pauses.like(0)))
            note(has_paused, out.compare("ne", out.get(pauses), pauses.like(_NOT_PAUSED)))
            out.goto("%next_thread")
            out.start("%next_thread")
        out.proceed_if(out.compare("eq", out.get(has_paused), has_paused.like(False)), "%next_block")
        counts = self._record(block)
        last = out.name(f"insertvalue [2 x i32] zeroinitializer, {out.get(Operand(counts, I32))}, 1")
        out.do(f"store [2 x i32] {last}, ptr {counts}")
        with out.count(*self.threads) as thread:
            out.do(f"store i32 0, ptr {self._field(block, thread, _PAUSES)}")
        out.goto("%next_block")
        out.start("%next_block")
