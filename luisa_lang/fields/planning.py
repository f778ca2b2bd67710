"""Gives every node of a tree its size and its offset. A cell is laid out as a C struct of its children."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from luisa_lang.fields import pools
from luisa_lang.fields.chunks import UNIT
from luisa_lang.fields.drafts import Draft, Pack, Piece, Sort
from luisa_lang.fields.layouts import LINK_BYTES, MASK_BITS, Grid, Hop, Level, Links, Packed, Spot, grid_of
from luisa_lang.fields.pools import Pool, aligned
from luisa_lang.types.layout import alignment_of, cells_of, size_of

_CHUNK_BYTES = 16 << 10
_MIN_CHUNKS = 64  # so that shelves leave little of a small pool unused
_SPARE_BYTES = 1 << 20
_FANOUT = 32  # of a dynamic node's tables

Child = Draft | Piece | Pack


class _Body(NamedTuple):
    size: int
    alignment: int
    links: tuple[Links, ...] = ()


def _repeated(links: Iterable[Links], offset: int, count: int = 1, stride: int = 0) -> tuple[Links, ...]:
    outer = ((count, stride),) * (count > 1)
    return tuple(Links(offset + each.offset, outer + each.repeats, each.shelf) for each in links)


class _Sizes:
    """Works upward from the leaves."""

    def __init__(self, root: Draft, pool: Pool) -> None:
        self.pool = pool
        self.levels: dict[Draft, Level] = {}
        self.spans: dict[Child, range] = {}  # in the parent's cell
        self.all_blocks_bytes = 0
        self._container(root, 1, pools.ALIGNMENT)

    def _cell(self, node: Draft, count: int, least_alignment: int) -> _Body:
        end, alignment, links = 0, 1, list[Links]()
        for child in node.children:
            if isinstance(child, Draft):
                body = self._container(child, count)
            elif isinstance(child, Pack):
                body = _Body(child.word_bits // 8, child.word_bits // 8)
            else:
                body = _Body(size_of(child.element), alignment_of(child.element))
            start = aligned(end, max(body.alignment, least_alignment))
            end, alignment = start + body.size, max(alignment, body.alignment)
            self.spans[child] = range(start, end)
            links += _repeated(body.links, start)
        return _Body(aligned(end, alignment), alignment, tuple(links))

    def _container(self, node: Draft, count: int, least_alignment: int = 1) -> _Body:
        """The tree has at most `count` of them."""
        slots, sort = math.prod(node.extents), node.sort
        cell = self._cell(node, count * slots, least_alignment)
        chunk = node.chunk if sort in (Sort.POINTER, Sort.DYNAMIC) else slots
        stride = 0 if sort is Sort.QUANT_ARRAY else cell.size
        body = _Body(stride * chunk or cell.size, cell.alignment, _repeated(cell.links, 0, chunk, stride))
        hops: list[Hop] = []
        covered = chunk
        while sort in (Sort.POINTER, Sort.DYNAMIC) and (not hops or covered < slots):
            blocks = -(-slots // covered)
            hops.insert(
                0,
                self._hop(
                    body, min(blocks, _FANOUT) if sort is Sort.DYNAMIC else blocks, covered, count * blocks
                ),
            )
            table = Links(0, ((hops[0].links, LINK_BYTES),), hops[0].shelf)
            body, covered = _Body(hops[0].links * LINK_BYTES, LINK_BYTES, (table,)), covered * hops[0].links
        words = {Sort.BITMASKED: -(-slots // MASK_BITS), Sort.DYNAMIC: 1}.get(sort, 0)
        alignment = max(body.alignment, LINK_BYTES * sort.is_sparse)
        header = aligned(words * LINK_BYTES, alignment)
        size = aligned(header + body.size, alignment)
        container = sort, node.axes, node.extents, 0, size, header, tuple(hops), chunk
        self.levels[node] = Level(*container, stride, cell.alignment, cell.links, not node.nodes())
        return _Body(size, alignment, _repeated(body.links, header))

    def _hop(self, block: _Body, links: int, slots_per_link: int, count: int) -> Hop:
        size = aligned(max(block.size, 1), UNIT)
        self.all_blocks_bytes += count * size
        per_chunk = max(min(min(_CHUNK_BYTES, self.pool.size // _MIN_CHUNKS) // size, count), 1)
        return Hop(
            links, slots_per_link, self.pool.add_shelf(size, 1 << per_chunk.bit_length() - 1), block.links
        )


class Plan:
    def __init__(self, root: Draft, pool_bytes: int | None) -> None:
        trial = _Sizes(root, Pool(pools.MAX_BYTES, 0))
        largest = max((shelf.block_bytes for shelf in trial.pool.shelves), default=0)
        # Twice all blocks, as one kernel may deactivate a block and activate another in its place.
        default = min(2 * trial.all_blocks_bytes + _SPARE_BYTES, max(pools.DEFAULT_BYTES, largest))
        self._sizes = _Sizes(root, Pool(default if pool_bytes is None else pool_bytes, largest))
        self.pool = self._sizes.pool
        self.grids: dict[Draft, Grid] = {}
        self.spots: dict[object, dict[int, Spot]] = defaultdict(dict)  # by field, and offset in its element
        self.segments = self._segments(root)
        """Parts of the root's cell that no field straddles. To a kernel each is an array of its own."""
        level = self._sizes.levels[root]
        self.size = aligned(level.size, pools.ALIGNMENT)
        for child in root.children:
            origin = max(span.start for span in self.segments if span.start <= self._sizes.spans[child].start)
            self._place(child, grid_of(None, level, origin))

    def _segments(self, root: Draft) -> list[range]:
        segments: list[range] = []
        starts: dict[object, int] = {}
        for child in root.children:
            span = self._sizes.spans[child]
            start = min([span.start, *(starts.setdefault(field, span.start) for field in _fields_in(child))])
            while segments and segments[-1].stop > start:
                start = min(start, segments.pop().start)
            segments.append(range(start, aligned(span.stop, pools.ALIGNMENT)))
        return segments

    def _place(self, child: Child, grid: Grid) -> None:
        offset = self._sizes.spans[child].start
        if isinstance(child, Draft):
            self.grids[child] = grid_of(grid, self._sizes.levels[child]._replace(offset=offset), grid.origin)
            for inner in child.children:
                self._place(inner, self.grids[child])
        elif isinstance(child, Pack):
            shift = 0
            for codec, pieces in child.groups:
                for member, piece in enumerate(pieces):
                    packed = Packed(child.word_bits, child.bits, codec, shift, member)
                    self.spots[piece.field][piece.at] = Spot(grid, offset, packed)
                shift += codec.bits
        else:
            for at, _ in cells_of(child.element):
                self.spots[child.field][child.at + at] = Spot(grid, offset + at)


def _fields_in(child: Child) -> set[object]:
    if isinstance(child, Draft):
        return set().union(*map(_fields_in, child.children))
    if isinstance(child, Pack):
        return {piece.field for _, pieces in child.groups for piece in pieces}
    return {child.field}
