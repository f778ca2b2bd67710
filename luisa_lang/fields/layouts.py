"""Where the cells of a node, and the scalars of a field, lie.

Equal layouts are one object, so trees of one structure share their kernels.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from luisa_lang.extend import Element, cells_of
from luisa_lang.fields.chunks import Slab
from luisa_lang.fields.codecs import Codec
from luisa_lang.fields.specs import NodeKind
from luisa_lang.language import Matrix, Vector, sizeof

LINK_BYTES = 4
"""A link is an i32: a block's address in the pool, or else 0 or less."""
MASK_BITS = 32

_MAX_REMEMBERED = 4096


class Links(NamedTuple):
    """Evenly spread links to the blocks of one slab."""

    offset: int
    repeats: tuple[tuple[int, int], ...]  # counts and strides
    slab: Slab


class LinkTable(NamedTuple):
    """A table of links, and the blocks that they lead to."""

    links: int
    slots_per_link: int
    slab: Slab
    inside: tuple[Links, ...]  # of each block


class Level(NamedTuple):
    """A node has a *container* in each cell of its parent, with a *slot* for each of its own cells.

    A container begins with its masks or its length. The cells follow, or a table that leads to them.
    """

    kind: NodeKind
    axes: tuple[int, ...]  # the last varies fastest
    extents: tuple[int, ...]
    offset: int  # in the parent's cell
    size: int
    header: int
    tables: tuple[LinkTable, ...]
    chunk: int  # cells that lie side by side
    cell_size: int
    cell_alignment: int
    inside: tuple[Links, ...]  # of each cell
    is_last: bool  # no node lies below it

    @property
    def slots(self) -> int:
        return math.prod(self.extents)


class Containers(NamedTuple):
    """Where the containers of a node lie: in each block of a slab, or else in the root's cell."""

    offset: int
    repeats: tuple[tuple[int, int], ...]  # counts and strides
    slab: Slab | None


class Grid:
    """All cells of a node. Their coordinates are triples, with 0 along the axes that it lacks."""

    def __init__(self, parent: Grid | None, level: Level, origin: int) -> None:
        self.parent, self.level = parent, level
        self.origin = origin  # how far into the root's cell the array that it is given begins
        self.path: tuple[Grid, ...] = (*parent.path, self) if parent else (self,)
        along = dict(zip(level.axes, level.extents, strict=True))
        outer = parent.extent if parent else (1, 1, 1)
        self.extent: tuple[int, ...] = tuple(along.get(axis, 1) * outer[axis] for axis in range(3))
        self.axes = tuple(sorted({axis for grid in self.path for axis in grid.level.axes}))
        self.shape = tuple(self.extent[axis] for axis in self.axes)
        self.sparse = next((grid for grid in reversed(self.path) if grid.level.kind.is_sparse), None)
        """The nearest sparse node at or above it, which decides whether a cell is active."""
        self.is_pooled = any(grid.level.tables for grid in self.path)
        self.containers = parent.containers_at(level.offset) if parent else Containers(-origin, (), None)

    def containers_at(self, offset: int) -> Containers:
        """The containers of a child that lies at this offset in each cell."""
        level = self.level
        if level.tables:
            return Containers(offset, ((level.chunk, level.cell_size),), level.tables[-1].slab)
        start, repeats, slab = self.containers
        return Containers(start + level.header + offset, (*repeats, (level.slots, level.cell_size)), slab)

    @property
    def container_words(self) -> int:
        """How many words its containers take in each block that holds them."""
        return math.prod(count for count, _ in self.containers.repeats) * self.level.size // LINK_BYTES


class Packed(NamedTuple):
    word_bits: int
    cell_bits: int  # of the word, or of each cell of a quant_array
    codec: Codec
    shift: int
    member: int  # of the codec


class Location(NamedTuple):
    """Where one scalar lies in each cell."""

    grid: Grid
    offset: int
    packed: Packed | None = None


class Layout:
    """Where each scalar of a field lies."""

    def __init__(self, element: Element, locations: tuple[tuple[int, Location], ...]) -> None:
        self.element, self.locations = element, dict(locations)  # by their offsets in the element
        self.first = locations[0][1]
        self.grids = tuple(dict.fromkeys(location.grid for _, location in locations))
        self.is_sparse = any(grid.sparse for grid in self.grids)
        self.is_whole = all(each == (self.first.grid, self.first.offset + at, None) for at, each in locations)
        """The element lies as it would in a buffer."""
        self.is_padded = sum(sizeof(kind) for _, kind in cells_of(element)) < sizeof(element)
        self.stride = _stride(self) if issubclass(element, Vector | Matrix) else None

    def part(self, at: int, element: Element) -> Layout:
        inside = ((n - at, each) for n, each in self.locations.items() if at <= n < at + sizeof(element))
        return layout_of(element, tuple(inside))


grid_of = functools.lru_cache(_MAX_REMEMBERED)(Grid)
layout_of: Callable[..., Layout] = functools.lru_cache(_MAX_REMEMBERED)(Layout)


def _stride(layout: Layout) -> int | None:
    """The distance from each component to the next, if it is the same for all and in every cell."""
    locations = list(layout.locations.values())
    if any(location.packed for location in locations):
        return None
    columns = zip(*(location.grid.path for location in locations), strict=False)
    common = sum(1 for _ in itertools.takewhile(lambda grids: len(set(grids)) == 1, columns))
    starts, insides = [], set()
    for location in locations:
        below = [grid.level for grid in location.grid.path[common:]]
        if any(level.kind is not NodeKind.DENSE for level in below):
            return None
        start, *offsets = [*(level.offset for level in below), location.offset]
        starts.append(start)
        insides.add((*offsets, *((level.axes, level.extents, level.cell_size) for level in below)))
    steps = {b - a for a, b in itertools.pairwise(starts)} or {sizeof(layout.element)}
    return steps.pop() if len(insides) == len(steps) == 1 else None
