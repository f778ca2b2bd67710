"""Finds a cell's memory, and makes it active or inactive. One text serves the host and kernels.

Whatever is inactive holds zeros, so a read only follows links, and looks at no mask or length.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, Self

from luisa_lang import extend
from luisa_lang import language as lc
from luisa_lang.extend import (
    Composite,
    Number,
    Place,
    Role,
    Symbolic,
    cast,
    fault_if,
    load_as,
    run_time,
    runs_natively,
)
from luisa_lang.fields import chunks
from luisa_lang.fields.control import for_each, when
from luisa_lang.fields.layouts import LINK_BYTES, MASK_BITS, Grid, Level, Links
from luisa_lang.fields.specs import NodeKind
from luisa_lang.language import Array, Vector, f32, f64, i32, i64, u8, u16, u32, u64

runs_natively(__name__)

Coordinates = Sequence[Any]

UNSIGNED = {1: u8, 2: u16, 4: u32, 8: u64}
_ZEROS = {1: u8, 2: u16, 4: f32, 8: f64}
"""Memory is cleared as floats, which ends the derivatives of those that lay there."""
_Link = Array[i32, Literal[1]]
_MAX_UNROLLED = 8


class Arrays(NamedTuple):
    """A tree's memory, or what a kernel is given of it."""

    static: Any = None  # a segment of the root's cell
    pool: Any = None
    books: Any = None
    retired: Any = None

    def present(self) -> list[Any]:
        return [array for array in self if array is not None]


def moved(place: Place, count: Any, size: int, extent: int | None = None) -> Place:
    """The place that lies `count` times `size` bytes further on. See `Place.indexed`."""
    if place.home is None:
        return place.at(int(count) * size)
    return place.indexed(cast(run_time(count), place.split_offset()[0].kind) * size, extent)


def divided(number: Any, divisor: int) -> tuple[Any, Any]:
    """The quotient and remainder of a number that is not negative."""
    if divisor.bit_count() == 1:
        return (number >> divisor.bit_length() - 1, number & divisor - 1) if divisor > 1 else (number, 0)
    if not isinstance(number, Number):
        return divmod(int(number), divisor)
    quotient = cast(cast(number, u32 if number.kind is i32 else u64) // divisor, number.kind)
    return quotient, number - quotient * divisor


def digits_of(number: Any, extents: Sequence[int]) -> list[Any]:
    """The digits of a number in this mixed radix. The last varies fastest."""
    digits: list[Any] = []
    for extent in extents[:0:-1]:
        number, digit = divided(number, extent)
        digits.insert(0, digit)
    return [number, *digits][: len(extents)]


def indices_in(key: Any) -> list[Any]:
    parts = key if isinstance(key, tuple | list) else () if key is None else (key,)
    if any(isinstance(part, slice) for part in parts):
        raise TypeError("a field cannot be sliced; slice field.numpy(), or index its cells one by one")
    return [index for part in parts for index in (part if isinstance(part, Vector) else (part,))]


def index_of(coordinates: Sequence[Any]) -> Any:
    """A cell as a loop gives it: a Python int for one axis, and a vector of i32 for more."""
    if len(coordinates) == 1:
        return cast(coordinates[0], int)
    vector: Any = Vector
    return vector[i32, len(coordinates)](*(cast(x, i32) for x in coordinates)) if coordinates else ()


def coordinates_in(grid: Grid, indices: Sequence[Any]) -> Coordinates:
    """The cell at these indices, which are checked and may count from the end."""
    if len(indices) != len(grid.axes):
        hint = "; a vector counts as its components, so use its .x or .xy" * (len(indices) > len(grid.axes))
        raise IndexError(f"{len(indices)} indices were given for {len(grid.axes)} dimension(s){hint}")
    checked = dict(zip(grid.axes, map(extend.checked_index, indices, grid.shape), strict=True))
    return [checked.get(axis, 0) for axis in range(3)]


def split(grid: Grid, cell: Coordinates) -> tuple[Coordinates, list[Any]]:
    """The parent's cell, and the position in the container along each of the node's axes."""
    parent, digits = list(cell), []
    for axis, extent in zip(grid.level.axes, grid.level.extents, strict=True):
        parent[axis], digit = (0, cell[axis]) if extent == grid.extent[axis] else divided(cell[axis], extent)
        digits.append(digit)
    return parent, digits


def joined(level: Level, parent: Coordinates, slot: Any) -> Coordinates:
    cell = list(parent)
    for axis, extent, digit in zip(level.axes, level.extents, digits_of(slot, level.extents), strict=True):
        cell[axis] = cell[axis] * extent + digit
    return cell


def slot_of(level: Level, digits: Sequence[Any]) -> Any:
    slot = digits[0]
    for digit, extent in zip(digits[1:], level.extents[1:], strict=True):
        slot = slot * extent + digit
    return slot


def _relaxed(name: str, place: Place, operand: Any, kind: type = i32) -> Any:
    return extend.AtomicOperation(name).apply(place, kind, cast(operand, kind))


class Cells:
    """The cells of one node."""

    def __init__(self, grid: Grid, arrays: Arrays) -> None:
        self.grid, self.arrays = grid, arrays

    @property
    def shape(self) -> tuple[int, ...]:
        return self.grid.shape

    def _node_(self) -> Self:
        return self

    def of(self, grid: Grid) -> Self:
        return type(self)(grid, self.arrays)

    def container(self, parent: Coordinates, activates: bool = False) -> Place:
        if self.grid.parent is None:
            place: Place = self.arrays.static._place_
            return place.at(-self.grid.origin)
        return self.of(self.grid.parent).cell(parent, activates).at(self.grid.level.offset)

    def cell(self, cell: Coordinates, activates: bool = False) -> Place:
        level, (parent, digits) = self.grid.level, split(self.grid, cell)
        place = container = self.container(parent, activates)
        if not level.kind.is_sparse:
            for n, digit in enumerate(digits if level.cell_size else ()):
                place = moved(place, digit, math.prod(level.extents[n + 1 :]) * level.cell_size)
            return place
        place, slot = container.at(level.header), slot_of(level, digits)
        rest = slot
        for table in level.tables:
            number, rest = divided(rest, table.slots_per_link)
            link = _Link._at_(moved(place, number, LINK_BYTES))
            block = chunks.linked(link, self.arrays.books, table.slab) if activates else chunks.followed(link)
            place = self.block(block)
        if activates and level.kind is NodeKind.BITMASKED:
            word, bit = self._bit(container, slot)
            when(load_as(Role.GUARD, word, u32) & bit == 0, lambda: _relaxed("or", word, bit, u32))
        if activates and level.kind is NodeKind.DYNAMIC:
            when(load_as(Role.GUARD, container, i32) <= slot, lambda: _relaxed("max", container, slot + 1))
        return moved(place, rest, level.cell_size)

    def block(self, address: Any) -> Place:
        return moved(self.arrays.pool._place_, address, chunks.UNIT)

    @staticmethod
    def _bit(container: Place, slot: Any) -> tuple[Place, Any]:
        word, bit = divided(slot, MASK_BITS)
        return moved(container, word, MASK_BITS // 8), u32(1) << cast(bit, u32)

    # The rest is for sparse nodes.

    def used_slots(self, parent: Coordinates) -> Any:
        """The number of leading slots in this container that may be active."""
        level = self.grid.level
        is_list = level.kind is NodeKind.DYNAMIC
        return lc.min(self.container(parent).load(i32), level.slots) if is_list else level.slots

    def mask(self, parent: Coordinates, first: Any, count: int) -> Any:
        """A bit for each active cell among these slots: one slot, or an aligned word's worth."""
        kind, every = self.grid.level.kind, (1 << count) - 1
        if kind is NodeKind.DYNAMIC:
            return (u32(1) << cast(lc.max(self.used_slots(parent) - first, 0), u32)) - 1 & every
        if kind is NodeKind.POINTER:
            return cast(moved(self.container(parent), first, LINK_BYTES).load(i32) > 0, u32)
        word, _ = self._bit(self.container(parent), first)
        return word.load(u32) >> cast(first & MASK_BITS - 1, u32) & every

    def append(self, parent: Coordinates) -> Any:
        """Lengthen the list in this cell of the parent, and give the new slot."""
        most, length = self.grid.level.slots, self.container(parent, activates=True)
        slot = _relaxed("add", length, 1)
        when(slot >= most, lambda: _relaxed("min", length, most))
        fault_if(
            slot >= most, lambda: IndexError(f"this list is full: its max_length is {most}"), always=True
        )
        return slot

    def deactivate(self, parent: Coordinates, slot: Any) -> None:
        """Deactivate a cell, or empty a whole list. Under an inactive parent, nothing is written."""
        level, container = self.grid.level, self.container(parent)
        if level.kind is NodeKind.POINTER:
            self.unlink(moved(container, slot, LINK_BYTES), [Links(0, (), level.tables[0].slab)])
        elif level.kind is NodeKind.DYNAMIC:
            table = level.tables[0]
            self.unlink(container, [Links(level.header, ((table.links, LINK_BYTES),), table.slab)])
            when(container.load(i32) != 0, lambda: _relaxed("store", container, 0))
        else:
            word, bit = self._bit(container, slot)
            when(word.load(u32) & bit != 0, functools.partial(self._empty, container, slot))

    def _empty(self, container: Place, slot: Any) -> None:
        level, (word, bit) = self.grid.level, self._bit(container, slot)
        cell = moved(container.at(level.header), slot, level.cell_size)
        self.unlink(cell, level.inside)
        _zero(cell, level.cell_size, level.cell_alignment)
        _relaxed("and", word, ~bit, u32)  # last, so that it holds zeros even if the thread is stopped

    def unlink(
        self, place: Place, runs: Iterable[Links], turn: Any = 0, turns: Any = 1, is_contested: bool = True
    ) -> None:
        """Retire the blocks that these links lead to. This is thread `turn` of `turns` that share them."""

        def one(links: Links, number: Any) -> None:
            link = _nth(place.at(links.offset), links.repeats, number)
            chunks.unlink(_Link._at_(link), self.arrays.retired, links.slab, is_contested)

        for links in runs:
            count = math.prod(count for count, _ in links.repeats)
            _spread(turn, count, turns, functools.partial(one, links), 1)

    def clear_containers(self, block: Any, turn: Any, turns: Any) -> None:
        """Zero all of this node's containers in a block, or in the root's cell."""
        offset, repeats, _ = self.grid.containers
        first = (self.arrays.static._place_ if block is None else self.block(block)).at(offset)
        words = (*repeats, (self.grid.level.size // LINK_BYTES, LINK_BYTES))
        _spread(turn, self.grid.container_words, turns, lambda n: _nth(first, words, n).store(f32, 0), 1)


def _nth(place: Place, repeats: Sequence[tuple[int, int]], number: Any) -> Place:
    for digit, (_, stride) in zip(digits_of(number, [count for count, _ in repeats]), repeats, strict=True):
        place = moved(place, digit, stride, stride)
    return place


def _zero(place: Place, size: int, width: int) -> None:
    def one(number: Any) -> None:
        moved(place, number, width, size).store(_ZEROS[width], 0)

    _spread(0, size // width, 1, one, _MAX_UNROLLED)


def _spread(turn: Any, count: int, turns: Any, action: Any, most_unrolled: int) -> None:
    if type(turn) is type(turns) is int and count <= most_unrolled:
        for number in range(turn, count, turns):
            action(number)
    else:
        for_each(cast(turn, i32 if count < 1 << 30 else i64), count, turns, action)


class HostCells(Cells, Composite):
    _needs_launch_ = True

    def _flatten_(self) -> tuple[Hashable, list[Any]]:
        return self.grid, self.arrays.present()

    def _rebuild_(self, arrays: list[extend.KernelArray]) -> KernelCells:
        return KernelCells(self.grid, Arrays(*arrays))


class KernelCells(Cells, Symbolic):
    type_name = "Node"

    def describe(self) -> str:
        return "a node"
