"""Chooses how many of a dispatch's threads each of the GPU's stands for, and the shape of a warp."""

from collections.abc import Mapping
from typing import NamedTuple

from lowering.analysis.facts import Facts, is_large
from lowering.analysis.uniformity import Uniformity, uniformity_analysis
from lowering.backends.simt import block_sums
from lowering.backends.simt.coarsening import coarsen
from lowering.ir import ops
from lowering.ir.module import THREAD, WARP_SIZE, Triple
from lowering.ir.nodes import Call, Function, Loop, Region
from lowering.ir.traversal import count_nodes, walk
from lowering.program import Program

USUAL_BLOCK = 256
_MAX_SHORT_NODES = 200
_SQUARE_WARP = 8


class ThreadMapping(NamedTuple):
    entry: Function
    block: Triple | None  # None if any will do
    threads: tuple[int, int] = (1, 1)  # along x and y, for each of the GPU's
    shared: tuple[Region, ...] | None = None  # if given, blocks run whole, even beyond the dispatch

    def extent(self, size: Triple) -> Triple:
        """How many of the GPU's threads a dispatch takes."""
        (across, down), (width, height, depth) = self.threads, size
        return -(-width // across), -(-height // down), depth

    def lanes(self) -> Uniformity:
        """How values differ between the threads of a warp."""
        return uniformity_analysis({THREAD[0]: 1})(self.entry, ())

    def warp_width(self, lanes: Uniformity) -> int:
        """Paths part least in a warp that is nearly square. Memory is quickest along a row."""
        diverges = any(isinstance(node, Loop) and node in lanes.thinned for node in walk(self.entry.body))
        return _SQUARE_WARP if diverges and self.threads == (1, 1) else WARP_SIZE


def specialize(
    program: Program, facts: Facts, size: Triple, spans: Mapping[Region, int], shared_bytes: int
) -> Facts:
    """Adds the facts that `map_threads` goes by. A block's own sums may take `shared_bytes`."""
    facts = facts._replace(lane_axis=program.lane_axis(size))
    size = facts.interchanged(size)
    small = {region for region, span in spans.items() if span <= block_sums.MAX_BYTES}
    summed = [region for region in program.accumulators if region in small]
    private = summed[: shared_bytes // block_sums.MAX_BYTES] if facts.is_disjoint and is_large(size) else ()
    return facts._replace(is_large=is_large(size), private=frozenset(private))


def map_threads(program: Program, entry: Function, facts: Facts) -> ThreadMapping:
    options = program.options
    if program.cooperation:
        return ThreadMapping(entry, options.block, shared=program.cooperation.shared)
    is_short = count_nodes(entry) <= _MAX_SHORT_NODES and not any(
        isinstance(n, Loop | Call) or getattr(n, "op", None) in ops.OUTSIDE for n in walk(entry.body)
    )
    if options.block_size or not (is_short and facts.is_large):
        return ThreadMapping(entry, options.block_size)
    if facts.private:
        arrays = {
            region: found.type for region, found in program.accumulators.items() if region in facts.private
        }
        entry, shared = block_sums.sum_by_blocks(entry, arrays)
        return ThreadMapping(entry, block_sums.BLOCK, block_sums.TURNS, shared)
    entry, factor = coarsen(entry, facts)
    return ThreadMapping(entry, None, (factor, 1))


def block_for(size: Triple, warp_width: int) -> Triple:
    """At least `warp_width` threads along x, and then a tile, for locality."""
    width, height, depth = (1 << (extent - 1).bit_length() for extent in size)
    y = min(height, USUAL_BLOCK // min(width, warp_width))
    x = min(width, USUAL_BLOCK // y)
    return x, y, min(depth, 64, USUAL_BLOCK // (x * y))
