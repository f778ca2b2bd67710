"""Runs threads that cooperate. A block is one worker's job, and each of its gangs is a coroutine.

At a barrier a gang suspends, and the worker turns to the next. LLVM spills what is live to the gang's frame.
"""

import math

from lowering.analysis.cooperation import Cooperation
from lowering.backends.llvm.control import Control
from lowering.backends.llvm.emitter import Ambient, Emitter, FunctionEmitter
from lowering.backends.llvm.records import ROW_BYTES
from lowering.backends.llvm.target import STATUS
from lowering.backends.llvm.text import Operand, Writer, constant, vector
from lowering.ir import ops
from lowering.ir.module import GROUP, LANE, MEMBER, SIZE, THREAD, WARP_SIZE, Triple
from lowering.ir.nodes import Call, Instr, Region
from lowering.ir.traversal import is_terminator
from lowering.ir.types import BOOL, I32, I64

_FRAME_ALIGNMENT = 256  # of the widest vector
_NARROWEST_GANG = 8


def gang_width(cooperation: Cooperation, block: Triple) -> int:
    """A gang is a warp. Without warp operations it is narrower, if that keeps it within a row."""
    within_row = math.gcd(block[0], WARP_SIZE)
    return WARP_SIZE if cooperation.has_warps or within_row < _NARROWEST_GANG else within_row


class Coroutine(FunctionEmitter):
    """`void gang(memory, handle, counts, ...)`. While it is suspended, `handle` holds how to resume it.

    `memory` holds its frame, which the first call allocates. `counts` are this round's and the last's,
    and a gang of several lanes has its sink after them.
    A pause leaves its count in the word after `handle`.
    """

    def emit_coroutine(self) -> None:
        out = self.out
        params = ["ptr %memory", "ptr %handle", "ptr %counts", *self.parameters(is_masked=False)]
        # LLVM loses track of a slot whose address goes into a vector, and would leave it off the frame.
        self.gang.sink = out.name("getelementptr [2 x i32], ptr %counts, i64 1")
        token = out.call("llvm.coro.id", "token", "i32 0", "ptr null", "ptr null", "ptr null")
        is_new = out.name(f"icmp eq ptr {out.name('load ptr, ptr %memory')}, null")
        out.do(f"br i1 {is_new}, label %allocate, label %begin")
        out.start("%allocate")
        size = out.name(f"add i64 {out.call('llvm.coro.size.i64', 'i64')}, {_FRAME_ALIGNMENT}")
        out.do(f"store ptr {out.call('malloc', 'ptr', f'i64 {size}')}, ptr %memory")
        out.goto("%begin")
        out.start("%begin")
        beyond = out.name(
            f"getelementptr i8, ptr {out.name('load ptr, ptr %memory')}, i64 {_FRAME_ALIGNMENT - 1}"
        )
        frame = out.call("llvm.ptrmask.p0.i64", "ptr", f"ptr {beyond}", f"i64 {-_FRAME_ALIGNMENT}")
        self._frame = "ptr " + out.call("llvm.coro.begin", "ptr", f"token {token}", f"ptr {frame}")
        Control(self.gang, self.operation, self.give_up).body(self.function.body)
        if not any(map(is_terminator, self.function.body[-1:])):
            out.goto(self.give_up)
        out.start(self.give_up)
        out.goto("%suspend")
        out.start("%suspend")
        out.call("llvm.coro.end", "void", self._frame, "i1 false", "token none")
        out.do("ret void")
        out.finish(f"internal void @gang({', '.join(params)}) presplitcoroutine noinline nounwind")

    def operation(self, node: Instr | Call) -> None:
        out, gang = self.out, self.gang
        if isinstance(node, Call) or node.op not in (ops.BARRIER, ops.HEAD_COUNT, ops.PAUSE):
            super().operation(node)
            return
        counts = Operand("%counts", I32)
        if node.op is ops.HEAD_COUNT:
            here = out.cast("zext", gang.vector(node.args[0]), I32)
            if gang.width > 1:
                here = Operand(out.call(f"llvm.vector.reduce.add.v{gang.width}i32", "i32", here), I32)
            out.set(counts, out.binary("add", out.get(counts), here))
        if node.op is ops.PAUSE:
            out.set(Operand(out.name("getelementptr ptr, ptr %handle, i64 1"), I32), gang.held(node.args[0]))
        out.do(f"store {self._frame}, ptr %handle")
        resumed, outcome = out.fresh("resumed"), out.call("llvm.coro.suspend", "i8", "token none", "i1 false")
        out.do(f"switch i8 {outcome}, label %suspend [i8 0, label {resumed} i8 1, label %suspend]")
        out.start(resumed)
        if node.op is ops.HEAD_COUNT:
            gang.values[node] = out.get(Operand(out.name("getelementptr i32, ptr %counts, i64 1"), I32))


def emit_entry(emitter: Emitter, words: list[Ambient], block: Triple, shared: tuple[Region, ...]) -> None:
    """`void entry(words, first, last)` runs those blocks."""
    Coroutine(emitter, emitter.analyse(emitter.entry, ())).emit_coroutine()
    out, width = Writer(emitter.module), emitter.target.lanes
    gangs = constant(I64, -(-math.prod(block) // width))
    ambient = emitter.load_words(out, words)
    ambient |= {region: out.allocate(f"i8, i32 {region.size}", 64) for region in shared}
    memories, handles = (out.allocate(f"[{gangs.name} x ptr]") for _ in range(2))
    counts, waiting = out.allocate(f"{{[2 x i32], [{ROW_BYTES} x i8]}}", 8), out.variable(I32)
    for table in (memories, handles):
        out.do(f"store [{gangs.name} x ptr] zeroinitializer, ptr {table}")

    def slot(table: str, gang: Operand) -> str:
        return "ptr " + out.name(f"getelementptr ptr, ptr {table}, {gang}")

    with out.count(Operand("%first", I64), Operand("%last", I64)) as index:
        groups = groups_of(out, index, [Operand(ambient[extent], I32) for extent in SIZE], block)
        out.do(f"store [2 x i32] zeroinitializer, ptr {counts}")
        for region in shared:
            start, size = f"ptr {ambient[region]}", f"i64 {region.size}"
            out.call("llvm.memset.p0.i64", "void", start, "i8 0", size, "i1 false")
        with out.count(gangs.like(0), gangs) as gang:
            ambient |= positions(out, emitter, out.cast("trunc", gang, I32), groups, block)
            passed = [slot(memories, gang), slot(handles, gang), f"ptr {counts}"]
            passed += [f"{emitter.type_of(item)} {ambient[item]}" for item in emitter.ambient]
            out.do(f"call void @gang({', '.join(passed)})")
        out.goto("%round")
        out.start("%round")
        status = out.value(f"load volatile i32, ptr {ambient[STATUS]}", I32)
        out.proceed_if(out.compare("eq", status, status.like(0)), "%done")
        last = out.name(f"insertvalue [2 x i32] zeroinitializer, {out.get(Operand(counts, I32))}, 1")
        out.do(f"store [2 x i32] {last}, ptr {counts}")
        out.set(waiting, waiting.like(0))
        with out.count(gangs.like(0), gangs) as gang:
            handle = out.name(f"load ptr, {slot(handles, gang)}")
            out.proceed_if(Operand(out.name(f"icmp ne ptr {handle}, null"), BOOL), "%next_gang")
            out.do(f"store ptr null, {slot(handles, gang)}")
            out.set(waiting, waiting.like(1))
            out.call("llvm.coro.resume", "void", f"ptr {handle}")
            out.goto("%next_gang")
            out.start("%next_gang")
        out.proceed_if(out.compare("eq", out.get(waiting), waiting.like(0)), "%round")
    out.goto("%done")
    out.start("%done")
    with out.count(gangs.like(0), gangs) as gang:
        out.call("free", "void", "ptr " + out.name(f"load ptr, {slot(memories, gang)}"))
    out.do("ret void")
    out.finish("void @entry(ptr %words, i64 %first, i64 %last, i64 %private) nounwind")


def groups_of(out: Writer, index: Operand, size: list[Operand], block: Triple) -> list[Operand]:
    groups = []
    for extent, side in zip(size, block, strict=True):
        wide = out.cast("zext", extent, I64)
        count = out.binary("udiv", out.binary("add", wide, wide.like(side - 1)), wide.like(side))
        groups.append(out.cast("trunc", out.binary("urem", index, count), I32))
        index = out.binary("udiv", index, count)
    return groups


def positions(
    out: Writer, emitter: Emitter, gang: Operand, groups: list[Operand], block: Triple
) -> dict[Ambient, str]:
    """A value with a stride is passed as its first lane."""
    width = emitter.target.lanes
    rest = out.binary("mul", gang, gang.like(width))
    if block[0] % width:
        rest = out.binary("add", out.splat(rest, width), vector(I32, range(width)))
    found: dict[Ambient, str] = {LANE: "0"}
    for axis, (group, side) in enumerate(zip(groups, block, strict=True)):
        # In a padded gang, z overflows.
        member = rest if axis == 2 else out.binary("urem", rest, rest.like(side))
        origin = out.splat(out.binary("mul", group, group.like(side)), rest.lanes)
        found |= {GROUP[axis]: group.name, MEMBER[axis]: member.name}
        found[THREAD[axis]] = out.binary("add", origin, member).name
        rest = out.binary("udiv", rest, rest.like(side))
    return found
