"""Where the cells of a node, and the scalars of a field, lie.

Equal layouts are one object, so trees of one structure share their kernels.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from luisa_lang.fields.chunks import Shelf
from luisa_lang.fields.codecs import Codec
from luisa_lang.fields.drafts import Sort
from luisa_lang.types.layout import Element, cells_of, size_of
from luisa_lang.types.matrix import Matrix
from luisa_lang.types.vector import Vector

LINK_BYTES = 4
"""A link is an i32: a block's address in the pool, or else 0 or less."""
MASK_BITS = 32

_MAX_REMEMBERED = 4096


class Links(NamedTuple):
    """Evenly spread links to the blocks of one shelf."""

    offset: int
    repeats: tuple[tuple[int, int], ...]  # counts and strides
    shelf: Shelf


class Hop(NamedTuple):
    """A table of links, and the blocks that they lead to."""

    links: int
    slots_per_link: int
    shelf: Shelf
    inside: tuple[Links, ...]  # of each block


class Level(NamedTuple):
    """A node has a *container* in each cell of its parent, with a *slot* for each of its own cells.

    A container begins with its masks or its length. The cells follow, or a table that leads to them.
    """

    sort: Sort
    axes: tuple[int, ...]  # the last varies fastest
    extents: tuple[int, ...]
    offset: int  # in the parent's cell
    size: int
    header: int
    hops: tuple[Hop, ...]
    chunk: int  # cells that lie side by side
    cell_size: int
    cell_alignment: int
    inside: tuple[Links, ...]  # of each cell
    is_last: bool  # no node lies below it

    @property
    def slots(self) -> int:
        return math.prod(self.extents)


class Containers(NamedTuple):
    """Where those of a node lie: in each block of a shelf, or else in the root's cell."""

    offset: int
    repeats: tuple[tuple[int, int], ...]  # counts and strides
    shelf: Shelf | None


class Grid:
    """All cells of a node. Their coordinates are triples, with 0 along the axes that it lacks."""

    def __init__(self, parent: Grid | None, level: Level, origin: int) -> None:
        self.parent, self.level = parent, level
        self.origin = origin  # how far into the root's cell the array that it is given begins
        self.path: tuple[Grid, ...] = (*parent.path, self) if parent else (self,)
        along = dict(zip(level.axes, level.extents, strict=True))
        self.extent: tuple[int, ...] = tuple(
            along.get(axis, 1) * (parent.extent[axis] if parent else 1) for axis in range(3)
        )
        self.axes = tuple(sorted({axis for grid in self.path for axis in grid.level.axes}))
        self.shape = tuple(self.extent[axis] for axis in self.axes)
        self.sparse = next((grid for grid in reversed(self.path) if grid.level.sort.is_sparse), None)
        """The one that decides whether a cell is active."""
        self.is_pooled = any(grid.level.hops for grid in self.path)
        self.containers = parent._within(level.offset) if parent else Containers(-origin, (), None)

    def _within(self, offset: int) -> Containers:
        """Of a child at this offset in each cell."""
        level = self.level
        if level.hops:
            return Containers(offset, ((level.chunk, level.cell_size),), level.hops[-1].shelf)
        start, repeats, shelf = self.containers
        return Containers(start + level.header + offset, (*repeats, (level.slots, level.cell_size)), shelf)

    @property
    def container_words(self) -> int:
        """In each such block."""
        return math.prod(count for count, _ in self.containers.repeats) * self.level.size // LINK_BYTES


class Packed(NamedTuple):
    word_bits: int
    cell_bits: int  # of the word, or of each cell of a quant_array
    codec: Codec
    shift: int
    member: int  # of the codec


class Spot(NamedTuple):
    """Where one scalar lies in each cell."""

    grid: Grid
    offset: int
    packed: Packed | None = None


class Layout:
    """Of a field."""

    def __init__(self, element: Element, spots: tuple[tuple[int, Spot], ...]) -> None:
        self.element, self.spots = element, dict(spots)  # by their offsets in the element
        self.first = spots[0][1]
        self.grids = tuple(dict.fromkeys(spot.grid for _, spot in spots))
        self.is_sparse = any(grid.sparse for grid in self.grids)
        self.is_whole = all(spot == (self.first.grid, self.first.offset + at, None) for at, spot in spots)
        """The element lies as it would in a buffer."""
        self.is_padded = sum(size_of(kind) for _, kind in cells_of(element)) < size_of(element)
        self.stride = _stride(self) if issubclass(element, Vector | Matrix) else None

    def part(self, at: int, element: Element) -> Layout:
        inside = ((n - at, spot) for n, spot in self.spots.items() if at <= n < at + size_of(element))
        return layout_of(element, tuple(inside))


grid_of = functools.lru_cache(_MAX_REMEMBERED)(Grid)
layout_of: Callable[..., Layout] = functools.lru_cache(_MAX_REMEMBERED)(Layout)


def _stride(layout: Layout) -> int | None:
    """The distance from each component to the next, if it is the same for all and in every cell."""
    spots = list(layout.spots.values())
    if any(spot.packed for spot in spots):
        return None
    columns = zip(*(spot.grid.path for spot in spots), strict=False)
    common = sum(1 for _ in itertools.takewhile(lambda grids: len(set(grids)) == 1, columns))
    starts, insides = [], set()
    for spot in spots:
        below = [grid.level for grid in spot.grid.path[common:]]
        if any(level.sort is not Sort.DENSE for level in below):
            return None
        start, *offsets = [*(level.offset for level in below), spot.offset]
        starts.append(start)
        insides.add((*offsets, *((level.axes, level.extents, level.cell_size) for level in below)))
    steps = {b - a for a, b in itertools.pairwise(starts)} or {size_of(layout.element)}
    return steps.pop() if len(insides) == len(steps) == 1 else None
