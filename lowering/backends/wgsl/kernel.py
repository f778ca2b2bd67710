"""Compiles a program to a compute shader, for each way in which its arrays lie in bindings."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from lowering.analysis.effects import can_fault, may_be_waiting
from lowering.analysis.facts import Facts
from lowering.analysis.loops import is_counted
from lowering.backends.interface import Unsupported
from lowering.backends.llvm.target import HEADER
from lowering.backends.math import WITHOUT_LIBM, expansions
from lowering.backends.simt.mapping import USUAL_BLOCK, ThreadMapping, block_for, map_threads
from lowering.backends.wgsl.arithmetic import legalize_arithmetic
from lowering.backends.wgsl.capabilities import Capabilities
from lowering.backends.wgsl.entry import (
    FIRST_GROUP,
    IN_SCRATCH,
    SIDE_BITS,
    declare_words,
    entry_point,
    read_input,
    shared_arrays,
)
from lowering.backends.wgsl.memory import (
    CONTROL,
    SCRATCH,
    ZERO,
    LowerAccesses,
    Place,
    Words,
    orders_memory,
    vector_width,
    words_for,
)
from lowering.backends.wgsl.source import Source, length_of
from lowering.backends.wgsl.threads import (
    LeaveForBarrier,
    LowerWarps,
    RecordFaults,
    without_region_parameters,
)
from lowering.backends.wgsl.waiting import LeaveAfterPass, holds_up_others
from lowering.ir import ops
from lowering.ir.module import SIZE, WARP_SIZE, Triple
from lowering.ir.nodes import Function, Input, Instr, Region, Space
from lowering.ir.traversal import all_loops, instructions, is_access
from lowering.ir.types import I32, I64, U64
from lowering.passes.dead_code import EliminateDeadCode
from lowering.passes.expand import Expand
from lowering.passes.pipeline import MachineNeeds, run, step
from lowering.passes.scalar_replacement import PromoteLocals
from lowering.program import Program

TABLES = Region(Space.GLOBAL, "tables")
"""All of a kernel's constant regions."""

TRAILER = (TABLES, ZERO, *FIRST_GROUP, *SIDE_BITS)
"""The last words of a launch."""


class Layout(NamedTuple):
    """How a launch's arrays are bound. A region's word is its offset in its array of words."""

    arrays: tuple[int, ...]  # for each of the kernel's `regions`
    parts: tuple[int, ...]  # for each array
    part_bytes: int = 0


class Shader(NamedTuple):
    text: str
    arrays: list[Words]
    shared_bytes: int


class Grid(NamedTuple):
    """One launch of a dispatch."""

    groups: Triple
    words: tuple[int, ...]  # of the trailer, after `ZERO`


def lower(program: Program, facts: Facts, capabilities: Capabilities) -> ThreadMapping:
    """All passes that do not depend on where the arrays lie."""
    cooperation, options = program.cooperation, program.options
    if program.pauses:
        cause = "on this device, a running kernel cannot wait for the host or for other blocks"
        site = next(node.site for node in instructions(program.module.entry) if node.op is ops.PAUSE)
        raise Unsupported(cause, "End the kernel there, and go on in a second one.", site)
    for node in instructions(program.module.entry):
        if node.op in ops.OUTSIDE:
            cause = (
                "on this device, a thread cannot make an array or a container, or choose one by its address"
            )
            raise Unsupported(cause, "Make the array before the loop, with a row for each thread.", node.site)
    converges_blocks = bool(cooperation and (cooperation.has_barriers or not capabilities.has_warps))
    entry = program.lower(
        facts,
        MachineNeeds(expansions(options.fast_math), defers_checks=True, converges_blocks=converges_blocks),
    )
    loops = all_loops(entry)
    may_spin = any(map(holds_up_others, loops))
    polls = can_fault(entry) and any(map(may_be_waiting, loops))
    form = map_threads(program, entry, facts)
    entry = run(
        form.entry,
        step(Expand, table=WITHOUT_LIBM),
        step(LeaveAfterPass, when=may_spin),
        step(PromoteLocals, when=may_spin),
        step(without_region_parameters),
        step(RecordFaults, numbers=program.numbers, polls=polls),
        step(LeaveForBarrier, when=form.shared and not cooperation),
        step(LowerWarps, when=cooperation, block=options.block, has_warps=capabilities.has_warps),
    )
    # Any block will do for threads that do not cooperate: `ExpandBlocks` has seen to their numbers.
    return form._replace(entry=entry, block=None if form.shared is None else form.block)


def accesses_by_region(entry: Function) -> dict[Region, list[Instr]]:
    found = defaultdict(list)
    for node in filter(is_access, instructions(entry)):
        if not isinstance(node.attr.region, Words):
            found[node.attr.region].append(node)
    return found


def place(
    entry: Function,
    given: Mapping[Region, Place],
    capabilities: Capabilities,
    fast_math: bool,
    aligned: Collection[object] = (),
) -> Function:
    """The other passes. A region that is not among those `given` gets an array of the module's own."""
    is_ordered = orders_memory([*instructions(entry)], capabilities)
    own = {
        region: Place(words_for(region, accesses, capabilities, is_ordered))
        for region, accesses in accesses_by_region(entry).items()
        if region not in given
    }
    return run(
        entry,
        step(LowerAccesses, places={**given, **own}, is_ordered=is_ordered, aligned=aligned),
        step(legalize_arithmetic, capabilities=capabilities, fast_math=fast_math),
        EliminateDeadCode,
    )


class WgslKernel:
    width = WARP_SIZE

    def __init__(self, program: Program, facts: Facts, capabilities: Capabilities) -> None:
        self._program, self._facts, self._capabilities = program, facts, capabilities
        self.form = lower(program, facts, capabilities)
        self._entry, self._block, loops = self.form.entry, self.form.block, all_loops(self.form.entry)
        self._warp_width = self.form.warp_width(self.form.lanes()) if loops else WARP_SIZE
        self.has_uncounted_loops = not all(map(is_counted, loops))
        self._accesses = accesses_by_region(self._entry)
        self._is_ordered = orders_memory([*instructions(self._entry)], capabilities)
        self.tables = b""
        self._in_tables: dict[Region, int] = {}
        for region in (x for x in self._accesses if x.space is Space.CONSTANT):
            self._in_tables[region] = len(self.tables)
            self.tables += region.data + bytes(-len(region.data) % U64.size)
        self._threads = math.prod(self._block) if self._block else USUAL_BLOCK
        self._in_scratch, size = dict[Region, Place](), 0
        for region in (
            x for x in self._accesses if x.space is Space.LOCAL and x.size > capabilities.private_bytes
        ):
            self._in_scratch[region] = Place(SCRATCH, IN_SCRATCH, size, max(self._threads, 2))
            size += region.size + -region.size % U64.size
        self.scratch_bytes = size * max(self._threads, 2)
        """For each block of a launch."""
        self._words = [*HEADER[: -len(SIZE)], *facts.interchanged(SIZE), *program.inputs, *TRAILER]
        used = {*self._accesses, *[TABLES] * bool(self.tables)}
        self.regions = {x: at for at, x in enumerate(self._words) if isinstance(x, Region) and x in used}
        """Those that must be bound, each with the position of its word."""

    def count_accesses(self, region: Region) -> int:
        return len(self._accesses[region])

    def describe(self) -> str:
        return "through WGSL"

    def assembly(self) -> str:
        count = len(self.regions)
        return self.shader(Layout(tuple(range(count)), (1,) * count)).text

    def shader(self, layout: Layout) -> Shader:
        positions: dict[object, int] = {item: at for at, item in enumerate(self._words)}
        members = {region: [*self._in_tables] if region is TABLES else [region] for region in self.regions}
        arrays, places = [], dict(self._in_scratch)
        for number, parts in enumerate(layout.parts):
            regions = [x for x, array in zip(self.regions, layout.arrays, strict=True) if array == number]
            accesses = [node for x in regions for member in members[x] for node in self._accesses[member]]
            arrays.append(words := words_for(TABLES, accesses, self._capabilities, self._is_ordered))
            words.parts, words.part_bytes = parts, layout.part_bytes
            words.width = vector_width(words, accesses, self._capabilities, self._facts.aligned)
            for region in regions:
                positions[start := Input(I64 if parts > 1 else I32, "start")] = self.regions[region]
                places |= {x: Place(words, start, self._in_tables.get(x, 0)) for x in members[region]}
        entry = place(
            self._entry, places, self._capabilities, self._program.options.fast_math, self._facts.aligned
        )
        source: Source = Source(self._capabilities, lambda item: read_input(source, item, "words", positions))
        declare_words(source, "words", 0, len(self._words))
        first = 1
        for words in (CONTROL, SCRATCH, *arrays):
            source.bind(words, first)
            first += words.parts
        call = f"{source.define(entry, self._program.options.fast_math)}();"
        source.add(
            entry_point(source, "main", entry, call, self._block, bool(self._block), self.scratch_bytes)
        )
        sizes = (length_of(words) * words.word.size for words in shared_arrays(entry))
        return Shader(str(source), arrays, sum(size + -size % 16 for size in sizes))

    def grids(self, size: Triple, most: int, in_all: int) -> list[Grid]:
        """A launch has at most so many blocks along an axis, and so many in all."""
        size = self.form.extent(self._facts.interchanged(size))
        block = self._block or _filled(block_for(size, self._warp_width))
        pieces = []
        for extent, side in zip(size, block, strict=True):
            length = min(count := -(-extent // side), most, in_all)
            pieces.append([(first, min(length, count - first)) for first in range(0, count, length)])
            in_all //= length
        bits = [side.bit_length() - 1 for side in block[:2]]
        return [
            Grid((w, h, d), (x, y, z, *bits))
            for x, w in pieces[0]
            for y, h in pieces[1]
            for z, d in pieces[2]
        ]


def _filled(block: Triple) -> Triple:
    """The shader's blocks have a fixed number of threads, even if the dispatch has fewer."""
    _, y, z = block
    return USUAL_BLOCK // (y * z), y, z
