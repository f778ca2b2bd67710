"""Compiles a program to a CUDA kernel, and plans its grids."""

import math
import struct
from collections.abc import Iterator

from lowering.analysis.facts import Facts
from lowering.analysis.loops import counted_loop, has_small_trip_count
from lowering.analysis.uniformity import Uniformity, uniformity_analysis
from lowering.backends.cuda import numba_adapter
from lowering.backends.cuda.numba_adapter import ENTRY
from lowering.backends.cuda.target import CudaTarget
from lowering.backends.llvm.emitter import Ambient, Emitter
from lowering.backends.llvm.target import HEADER, launch_words
from lowering.backends.llvm.text import Operand, Writer
from lowering.backends.simt.mapping import ThreadMapping, block_for, map_threads
from lowering.host.scratch import PlaceInSlots, allocations
from lowering.ir import ops
from lowering.ir.module import GROUP, LANE, MEMBER, SIZE, THREAD, WARP_SIZE, Triple
from lowering.ir.nodes import Function, Input, Instr, Jump, Loop, Region, Space
from lowering.ir.traversal import instructions, walk
from lowering.ir.types import BOOL, I32, I64, UNSIGNED
from lowering.passes.dead_code import EliminateDeadCode
from lowering.passes.pipeline import MachineNeeds, run
from lowering.program import Program

MAX_ARGUMENT_WORDS = 4000
"""CUDA passes at most 32,764 bytes to a kernel."""
MAX_LAUNCH_BYTES = 8 * (len(HEADER) + MAX_ARGUMENT_WORDS)

_MAX_UNROLLED_NODES = 48
MAX_GRID_HEIGHT = 65_535  # in y and in z; a taller dispatch takes several launches


class CudaKernel:
    width = WARP_SIZE

    def __init__(
        self, program: Program, facts: Facts, capability: tuple[int, int], is_bounded: bool = True
    ) -> None:
        self.form, self._fast_math = _form(program, facts), program.options.fast_math
        self._interchanged = facts.interchanged
        lanes = self.form.lanes()
        loops = [node for node in walk(self.form.entry.body) if isinstance(node, Loop)]
        unrolled = [loop for loop in loops if not program.cooperation and _waits_for_loads(loop, lanes)]
        self._warp_width = self.form.warp_width(lanes)
        target = CudaTarget(program.options, facts._replace(private=frozenset()), capability, unrolled)
        if any(node.op is ops.BIND for node in instructions(self.form.entry)):
            target.spaces = {Space.SHARED: target.spaces[Space.SHARED]}  # an array may be the thread's own
        target.has_typed_pointers, target.warp_sums = True, _warp_sums(self.form.entry)
        self.text = _nvvm_text(
            program, self.form, Emitter(self.form.entry, program.numbers, target), is_bounded
        )

    def describe(self) -> str:
        return f"on CUDA, {WARP_SIZE} threads in a warp"

    def assembly(self) -> str:
        return numba_adapter.ptx(self.text, self._fast_math)

    def block_for(self, size: Triple) -> Triple:
        return self.form.block or block_for(self.form.extent(self._interchanged(size)), self._warp_width)

    def grids(self, size: Triple) -> list[tuple[tuple[int, ...], bytes]]:
        """For each launch that the dispatch takes, the sizes of its grid and block, and its origin."""
        block = self.block_for(size)
        extents = self.form.extent(self._interchanged(size))
        counts = [-(-extent // side) for extent, side in zip(extents, block, strict=True)]
        return [
            ((counts[0], height, depth, *block), struct.pack("=ii", y, z))
            for height, y in _pieces(counts[1], block[1])
            for depth, z in _pieces(counts[2], block[2])
        ]


def _form(program: Program, facts: Facts) -> ThreadMapping:
    entry = program.lower(facts, MachineNeeds(defers_checks=True))
    if allocations(entry):
        entry = run(PlaceInSlots(entry).run(), EliminateDeadCode)
    return map_threads(program, entry, facts)


def _warp_sums(entry: Function) -> set[Instr]:
    """The hardware adds up a warp's integers by itself, but not its floats."""
    sums = [
        node
        for node in walk(entry.body)
        if isinstance(node, Instr) and node.op is ops.ATOMIC and node.type.is_float
    ]
    if not sums:
        return set()
    lanes = uniformity_analysis(dict.fromkeys([*THREAD, *MEMBER, LANE]))(entry, ())
    return {node for node in sums if lanes.stride(node.args[0]) == 0}


def _waits_for_loads(loop: Loop, lanes: Uniformity) -> bool:
    """A short, straight loop that a warp takes together. Unrolled far, it has many loads under way."""
    inside = list(walk(loop.body))
    effects = {node.op.effect for node in inside if isinstance(node, Instr)}
    is_straight = sum(not isinstance(node, Instr | Jump) for node in inside) == 1
    only_reads = effects - {ops.Effect.PURE, ops.Effect.PINNED} == {ops.Effect.READ}
    is_long = counted_loop(loop) is not None and not has_small_trip_count(loop) and loop not in lanes.thinned
    return is_straight and only_reads and is_long and len(inside) <= _MAX_UNROLLED_NODES


def _nvvm_text(program: Program, form: ThreadMapping, emitter: Emitter, is_bounded: bool) -> str:
    """The kernel takes the y and z of its grid's first thread, and the launch's words."""
    words = launch_words(program.inputs, emitter.target.facts)
    out, block = Writer(emitter.module), f"[{len(words)} x i64]"
    ambient: dict[Ambient, str] = {}
    for index, item in enumerate(words):
        if item in emitter.ambient or item in SIZE:
            ambient[item] = _unpack(
                out, emitter, item, out.value(f"extractvalue {block} %words, {index}", I64)
            )
    origins = ("0", *(out.name(f"trunc i64 {out.name(f'lshr i64 %origin, {n}')} to i32") for n in (0, 32)))
    for axis, (origin, side) in enumerate(zip(origins, program.options.block, strict=True)):
        index_in_launch, group, member = index_in_grid(out, "xyz"[axis])
        position = out.binary("add", index_in_launch, Operand(origin, I32))
        if form.shared is None:
            out.proceed_if(out.compare("ult", position, Operand(ambient[SIZE[axis]], I32)), "%done")
        first_group = out.binary("udiv", Operand(origin, I32), group.like(side))
        ambient |= {THREAD[axis]: position.name, MEMBER[axis]: member.name}
        ambient[GROUP[axis]] = out.binary("add", group, first_group).name
    ambient[LANE] = _special(out, "laneid").name
    if form.shared:
        ambient |= _shared_memory(out, form.shared, program.options.block)
    emitter.call_entry(out, None, ambient)
    out.goto("%done")
    out.start("%done")
    out.do("ret void")
    out.finish(f"void @{ENTRY}(i64 %origin, {block} %words)")
    x, y, z = program.options.block
    kernel = f"void (i64, {block})* @{ENTRY}"
    emitter.module.add("!nvvm.annotations = !{!100}")
    bound = f', !"maxntidx", i32 {x * y * z}' if is_bounded else ""
    emitter.module.add(f'!100 = !{{{kernel}, !"kernel", i32 1{bound}}}')
    return str(emitter.module)


def _shared_memory(out: Writer, regions: tuple[Region, ...], block: Triple) -> dict[Ambient, str]:
    """Declare it, and have the block clear it."""
    x, y, z = (_special(out, f"tid.{axis}") for axis in "xyz")
    row = out.binary("add", out.binary("mul", z, z.like(block[1])), y)
    thread, threads = out.binary("add", out.binary("mul", row, x.like(block[0])), x), math.prod(block)
    addresses: dict[Ambient, str] = {}
    for region in regions:
        name, count = out.module.name_for(region, "shared"), region.size // 16
        kind = f"[{count} x <4 x i32>]"
        out.module.add(f"{name} = internal addrspace(3) global {kind} undef, align 16")
        addresses[region] = f"bitcast ({kind} addrspace(3)* {name} to i8 addrspace(3)*)"
        with out.count(x.like(0), x.like(-(-count // threads))) as turn:
            index = out.binary("add", out.binary("mul", turn, x.like(threads)), thread)
            skip = out.fresh("skip")
            out.proceed_if(out.compare("ult", index, x.like(count)), skip)
            cell = out.name(f"getelementptr inbounds {kind}, {kind} addrspace(3)* {name}, i32 0, {index}")
            out.do(f"store <4 x i32> zeroinitializer, <4 x i32> addrspace(3)* {cell}, align 16")
            out.goto(skip)
            out.start(skip)
    out.call("llvm.nvvm.barrier0", "void")
    return addresses


def index_in_grid(out: Writer, axis: str) -> tuple[Operand, Operand, Operand]:
    """Along an axis: the thread's index in the grid, its block's index, and its index in that block."""
    group, count, member = (_special(out, f"{name}.{axis}") for name in ("ctaid", "ntid", "tid"))
    return out.binary("add", out.binary("mul", group, count), member), group, member


def _special(out: Writer, register: str) -> Operand:
    return Operand(out.call(f"llvm.nvvm.read.ptx.sreg.{register}", "i32"), I32)


def _unpack(out: Writer, emitter: Emitter, item: Input | Region, word: Operand) -> str:
    if isinstance(item, Region):
        return out.name(f"inttoptr {word} to {emitter.type_of(item)}")
    if item.type.bits < 64:
        word = out.cast("trunc", word, BOOL if item.type is BOOL else UNSIGNED[item.type.bits])
    return out.cast("bitcast", word, item.type).name


def _pieces(blocks: int, side: int) -> Iterator[tuple[int, int]]:
    for first in range(0, blocks, MAX_GRID_HEIGHT):
        yield min(MAX_GRID_HEIGHT, blocks - first), first * side
