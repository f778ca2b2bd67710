"""Compiles a program to a function that runs a range of gangs.

A gang is a run of consecutive threads along the lowered kernel's x.
"""

import math

from lowering.analysis.cooperation import input_strides
from lowering.analysis.facts import Facts
from lowering.backends.cpu import blocks, numba_adapter, waiting
from lowering.backends.cpu.target import CpuTarget
from lowering.backends.cpu.widths import gang_width
from lowering.backends.interface import Fetch, uncached
from lowering.backends.llvm.access_groups import access_groups, spacing
from lowering.backends.llvm.emitter import Ambient, Emitter
from lowering.backends.llvm.target import WORD, launch_words
from lowering.backends.llvm.text import Operand, Writer, constant, vector
from lowering.backends.math import expansions
from lowering.host.roots import ARENA, ARENA_BYTES, RELEASE, SpillRoots, allocates
from lowering.ir import ops
from lowering.ir.module import SIZE, THREAD
from lowering.ir.nodes import Loop
from lowering.ir.traversal import count_nodes, functions, instructions, walk
from lowering.ir.types import I32, I64
from lowering.passes.pipeline import MachineNeeds
from lowering.program import Program

_MAX_NODES_FOR_TWO_BODIES = 400
_MAX_NODES_UNROLLED = 16  # of a kernel without lanes, whose threads would cost less than counting them


class CpuKernel:
    def __init__(
        self, program: Program, facts: Facts, width: int | None = None, fetch: Fetch = uncached
    ) -> None:
        options, cooperation, words = (
            program.options,
            program.cooperation,
            launch_words(program.inputs, facts),
        )
        is_ganged = cooperation and not program.pauses
        lanes = blocks.gang_width(cooperation, options.block) if cooperation and is_ganged else 1
        calls_libm = options.is_speculative and not options.fast_math  # as serial code does
        entry = program.lower(facts, MachineNeeds({} if calls_libm else expansions(options.fast_math), lanes))
        entry = waiting.GiveWay(entry).run() if program.pauses else entry
        if uses_addresses := any(node.op in ops.OUTSIDE for node in instructions(entry)):
            entry = SpillRoots(entry, allocates, is_outermost=True).run()
        self.cost = sum(map(count_nodes, functions(entry)))
        loops = [node for f in functions(entry) for node in walk(f.body) if isinstance(node, Loop)]
        self.has_loops = bool(loops)
        self.width = lanes
        if not (cooperation or program.pauses or uses_addresses):
            self.width = gang_width(entry, options, width, facts.most_lanes, program.local_bytes)
        self.job = options.block if cooperation else facts.interchanged((self.width, 1, 1))
        """The threads that one worker takes at least."""
        strides = input_strides(options.block, lanes) if is_ganged else None
        emitter = Emitter(entry, program.numbers, CpuTarget(options, facts, self.width, strides))
        shared = cooperation.shared if cooperation else ()
        self.record_bytes = waiting.block_bytes(self.job, shared)
        if program.pauses:
            waiting.CoroutineEntry(emitter, self.job, shared).emit(words)
        elif cooperation:
            self.cost *= math.prod(self.job) // lanes + 1
            blocks.emit_entry(emitter, words, options.block, shared)
        else:
            two_bodies = self.cost <= _MAX_NODES_FOR_TWO_BODIES and _masks_cost_time(emitter)
            _emit_entry(emitter, words, two_bodies)
        self.polls = any(map(emitter.target.polls, loops))
        """Whether it has a loop that may run for long, and so looks at the status."""
        self._is_serial = emitter.target.is_serial
        self.llvm = str(emitter.module)
        self.code = numba_adapter.load(self.llvm, fetch, self._is_serial)

    def describe(self) -> str:
        if self.width > 1:
            return f"on the CPU, {self.width} threads in lockstep"
        return "on the CPU, a thread at a time on each core"

    def assembly(self) -> str:
        return numba_adapter.assembly(self.llvm, self._is_serial)


def _masks_cost_time(emitter: Emitter) -> bool:
    """Masks cost time where lanes access memory, which hardly counts beside a loop of arithmetic."""
    lanes = emitter.analyse(emitter.entry, ())
    loops = [n for n in walk(emitter.entry.body) if isinstance(n, Loop)]
    return not loops or any(
        spacing(lanes, run) != 0 for loop in loops for run in access_groups(loop.body).values()
    )


def _emit_entry(emitter: Emitter, words: list[Ambient], two_bodies: bool) -> None:
    """`void entry(words, first, last, private)` runs those gangs, a row at a time.

    `private` is how far this worker's copies of the private arrays lie from the addresses in `words`.
    """
    out, width = Writer(emitter.module), emitter.target.lanes
    ambient = emitter.load_words(out, words)
    for region in words:
        if region in emitter.target.facts.private and region in ambient:
            ambient[region] = out.name(f"getelementptr i8, ptr {ambient[region]}, i64 %private")
    if has_arena := ARENA in emitter.ambient:
        ambient[ARENA] = out.allocate(f"i8, i32 {ARENA_BYTES}", WORD)
        out.call("llvm.memset.p0.i64", "void", f"ptr {ambient[ARENA]}", "i8 0", f"i64 {ARENA_BYTES}", "i1 0")
    size_x, size_y = (out.cast("zext", Operand(ambient[extent], I32), I64) for extent in SIZE[:2])
    lanes = constant(I64, width)
    gangs_in_row = out.binary("udiv", out.binary("add", size_x, lanes.like(width - 1)), lanes)
    next_gang, next_x = out.variable(I64), out.variable(I32)
    out.set(next_gang, Operand("%first", I64))

    out.goto("%row")
    out.start("%row")
    gang, last = out.get(next_gang), Operand("%last", I64)
    out.proceed_if(out.compare("ult", gang, last), "%done")
    row, column = out.binary("udiv", gang, gangs_in_row), out.binary("urem", gang, gangs_in_row)
    count = out.intrinsic("umin", out.binary("sub", gangs_in_row, column), out.binary("sub", last, gang))
    out.set(next_gang, out.binary("add", gang, count))
    out.set(next_x, out.cast("trunc", out.binary("mul", column, lanes), I32))
    beyond = out.binary("mul", out.binary("add", column, count), lanes)
    end = out.cast("trunc", out.intrinsic("umin", beyond, size_x), I32)
    ambient[THREAD[1]] = out.cast("trunc", out.binary("urem", row, size_y), I32).name
    ambient[THREAD[2]] = out.cast("trunc", out.binary("udiv", row, size_y), I32).name

    def run_gangs(top: str, after: str, is_masked: bool) -> None:
        out.goto(top)
        out.start(top)
        x = out.get(next_x)
        limit = out.binary("sub", end, x.like(0 if is_masked else width - 1))
        out.proceed_if(out.compare("ult" if is_masked else "slt", x, limit), after)
        ambient[THREAD[0]] = x.name
        finished = emitter.call_entry(
            out, _first_lanes(out, out.binary("sub", end, x), width) if is_masked else None, ambient
        )
        out.proceed_if(finished, "%done")
        out.set(next_x, out.binary("add nuw" if is_masked else "add nuw nsw", x, x.like(width)))
        out.goto(
            top, _unrolled(out) if width == 1 and count_nodes(emitter.entry) <= _MAX_NODES_UNROLLED else ""
        )
        out.start(after)

    if two_bodies or width == 1:
        run_gangs("%full", "%rest", is_masked=False)
    if width > 1:
        run_gangs("%partial", "%row_done", is_masked=True)
    out.goto("%row")
    out.start("%done")
    if has_arena:
        out.call(RELEASE, "i64", f"ptr {ambient[ARENA]}")
    out.do("ret void")
    out.finish("void @entry(ptr %words, i64 %first, i64 %last, i64 %private) nounwind")


def _unrolled(out: Writer) -> str:
    out.module.add('!0 = distinct !{!0, !{!"llvm.loop.unroll.count", i32 8}}')
    return ", !llvm.loop !0"


def _first_lanes(out: Writer, count: Operand, width: int) -> Operand:
    limit = out.splat(count, width)
    return out.compare("slt", vector(I32, range(width)), limit)
