"""Gives every node of a tree its size and its offset. A cell is laid out as a C struct of its children."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from luisa_lang.extend import cells_of
from luisa_lang.fields import layouts, pools
from luisa_lang.fields.chunks import UNIT
from luisa_lang.fields.layouts import LINK_BYTES, MASK_BITS, Grid, Level, Links, LinkTable, Location, Packed
from luisa_lang.fields.pools import Pool, aligned
from luisa_lang.fields.specs import Component, NodeKind, NodeSpec, WordSpec
from luisa_lang.language import sizeof

_CHUNK_BYTES = 16 << 10
_MIN_CHUNKS = 64  # so that slabs leave little of a small pool unused
_SPARE_BYTES = 1 << 20
_FANOUT = 32  # of a dynamic node's tables

Child = NodeSpec | Component | WordSpec


class _Body(NamedTuple):
    size: int
    alignment: int
    links: tuple[Links, ...] = ()


def _repeated(links: Iterable[Links], offset: int, count: int = 1, stride: int = 0) -> tuple[Links, ...]:
    outer = ((count, stride),) * (count > 1)
    return tuple(Links(offset + each.offset, outer + each.repeats, each.slab) for each in links)


class _Sizes:
    """Works upward from the leaves."""

    def __init__(self, root: NodeSpec, pool: Pool) -> None:
        self.pool = pool
        self.levels: dict[NodeSpec, Level] = {}
        self.spans: dict[Child, range] = {}  # in the parent's cell
        self.all_blocks_bytes = 0
        self._container(root, 1, pools.ALIGNMENT)

    def _cell(self, node: NodeSpec, count: int, least_alignment: int) -> _Body:
        end, alignment, links = 0, 1, list[Links]()
        for child in node.children:
            if isinstance(child, NodeSpec):
                body = self._container(child, count)
            elif isinstance(child, WordSpec):
                body = _Body(child.word_bits // 8, child.word_bits // 8)
            else:
                body = _Body(sizeof(child.element), max(sizeof(t) for _, t in cells_of(child.element)))
            start = aligned(end, max(body.alignment, least_alignment))
            end, alignment = start + body.size, max(alignment, body.alignment)
            self.spans[child] = range(start, end)
            links += _repeated(body.links, start)
        return _Body(aligned(end, alignment), alignment, tuple(links))

    def _container(self, node: NodeSpec, count: int, least_alignment: int = 1) -> _Body:
        """Lay out a node's container, of which the tree has at most `count`."""
        slots, kind = math.prod(node.extents), node.kind
        cell = self._cell(node, count * slots, least_alignment)
        chunk = node.chunk if kind in (NodeKind.POINTER, NodeKind.DYNAMIC) else slots
        stride = 0 if kind is NodeKind.QUANT_ARRAY else cell.size
        body = _Body(stride * chunk or cell.size, cell.alignment, _repeated(cell.links, 0, chunk, stride))
        tables: list[LinkTable] = []
        covered = chunk
        while kind in (NodeKind.POINTER, NodeKind.DYNAMIC) and (not tables or covered < slots):
            blocks = -(-slots // covered)
            width = min(blocks, _FANOUT) if kind is NodeKind.DYNAMIC else blocks
            tables.insert(0, self._link_table(body, width, covered, count * blocks))
            links = Links(0, ((width, LINK_BYTES),), tables[0].slab)
            body, covered = _Body(width * LINK_BYTES, LINK_BYTES, (links,)), covered * width
        words = {NodeKind.BITMASKED: -(-slots // MASK_BITS), NodeKind.DYNAMIC: 1}.get(kind, 0)
        alignment = max(body.alignment, LINK_BYTES * kind.is_sparse)
        header = aligned(words * LINK_BYTES, alignment)
        size = aligned(header + body.size, alignment)
        container = kind, node.axes, node.extents, 0, size, header, tuple(tables), chunk
        self.levels[node] = Level(*container, stride, cell.alignment, cell.links, not node.nodes())
        return _Body(size, alignment, _repeated(body.links, header))

    def _link_table(self, block: _Body, links: int, slots_per_link: int, count: int) -> LinkTable:
        size = aligned(max(block.size, 1), UNIT)
        self.all_blocks_bytes += count * size
        per_chunk = max(min(min(_CHUNK_BYTES, self.pool.size // _MIN_CHUNKS) // size, count), 1)
        slab = self.pool.add_slab(size, 1 << per_chunk.bit_length() - 1)
        return LinkTable(links, slots_per_link, slab, block.links)


class Plan:
    def __init__(self, root: NodeSpec, pool_bytes: int | None) -> None:
        trial = _Sizes(root, Pool(pools.MAX_BYTES, 0))
        largest = max((slab.block_bytes for slab in trial.pool.slabs), default=0)
        # Twice all blocks, as one kernel may deactivate a block and activate another in its place.
        default = min(2 * trial.all_blocks_bytes + _SPARE_BYTES, max(pools.DEFAULT_BYTES, largest))
        self._sizes = _Sizes(root, Pool(default if pool_bytes is None else pool_bytes, largest))
        self.pool = self._sizes.pool
        self.pool.may_grow = pool_bytes is None
        self.grids: dict[NodeSpec, Grid] = {}
        self.locations: dict[object, dict[int, Location]] = defaultdict(dict)  # by field and offset
        self.segments = self._segments(root)
        """Parts of the root's cell that no field straddles. To a kernel each is an array of its own."""
        level = self._sizes.levels[root]
        self.size = aligned(level.size, pools.ALIGNMENT)
        for child in root.children:
            origin = max(span.start for span in self.segments if span.start <= self._sizes.spans[child].start)
            self._place(child, layouts.grid_of(None, level, origin))

    def _segments(self, root: NodeSpec) -> list[range]:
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
        if isinstance(child, NodeSpec):
            level = self._sizes.levels[child]._replace(offset=offset)
            self.grids[child] = layouts.grid_of(grid, level, grid.origin)
            for inner in child.children:
                self._place(inner, self.grids[child])
        elif isinstance(child, WordSpec):
            shift = 0
            for codec, pieces in child.groups:
                for member, piece in enumerate(pieces):
                    packed = Packed(child.word_bits, child.bits, codec, shift, member)
                    self.locations[piece.field][piece.at] = Location(grid, offset, packed)
                shift += codec.bits
        else:
            for at, _ in cells_of(child.element):
                self.locations[child.field][child.at + at] = Location(grid, offset + at)


def _fields_in(child: Child) -> set[object]:
    if isinstance(child, NodeSpec):
        return set().union(*map(_fields_in, child.children))
    if isinstance(child, WordSpec):
        return {piece.field for _, pieces in child.groups for piece in pieces}
    return {child.field}
