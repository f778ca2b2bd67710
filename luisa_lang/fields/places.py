"""The place of an element that is sparse, quantized or taken apart.

It holds no address, but finds one for each access: a read must not activate, and must see what a write has.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import convert, ir_of, select
from bytecode_frontend.values.context import current
from bytecode_frontend.values.numbers import IR_TYPES, Kind, Number
from bytecode_frontend.values.places import KernelPlace, Parts, Place, Storage
from lowering.ir import ops
from lowering.ir.nodes import Atomic, Cell
from luisa_lang.fields import updates
from luisa_lang.fields.cells import Arrays, Cells, Coordinates, moved, slot_of, split
from luisa_lang.fields.codecs import Int
from luisa_lang.fields.control import either, when
from luisa_lang.fields.drafts import Sort
from luisa_lang.fields.layouts import Grid, Layout, Packed, Spot
from luisa_lang.fields.words import Word
from luisa_lang.intrinsics.atomics import Indirect, on_scalar
from luisa_lang.types.layout import cells_of

runs_natively(__name__)


@dataclass(frozen=True, eq=False)
class FieldPlace(Indirect):
    layout: Layout
    arrays: Arrays
    coordinates: Coordinates
    displacement: int = 0  # in the element, as it would lie in a buffer
    shift: Number | None = None  # a further one, from a run-time index
    end: int = 0  # of what that can reach

    def at(self, displacement: int) -> FieldPlace:
        return replace(self, displacement=self.displacement + displacement)

    def indexed(self, offset: Any, extent: int | None) -> FieldPlace:
        if not isinstance(offset, Number):
            return self.at(int(offset))
        if self.shift is not None:
            return replace(self, shift=self.shift + offset)
        return replace(self, shift=offset, end=self.displacement + (extent or 0))

    # For the analysis of references

    @property
    def home(self) -> Storage | None:
        return self._region(self.layout.first.grid)

    @property
    def identity(self) -> Hashable:
        numbers = (*self.coordinates, self.shift)
        return self.layout, self.displacement, *(x.ir if isinstance(x, Number) else x for x in numbers)

    @property
    def cells(self) -> list[Cell]:
        if self.home is None:
            return super().cells
        cells: list[Cell] = []
        for at, spot in self.layout.spots.items():
            if at == self.displacement or self.displacement < at < self.end:
                region = self._region(spot.grid)
                assert region is not None
                cells.append((region, _displacement(spot.grid) + spot.offset))
        return cells

    def _region(self, grid: Grid) -> Storage | None:
        place: Place = (self.arrays.pool if grid.is_pooled else self.arrays.static)._place_
        return place.home

    # Accesses

    def load(self, kind: Kind) -> Any:
        return self.load_all([(0, kind)])[0]

    def store(self, kind: Kind, value: Any) -> None:
        self.store_all([(0, kind)], [value])

    def load_all(self, parts: Parts, **remark: Any) -> list[Any]:
        if self._must_select():
            return [self.at(at)._selected(kind) for at, kind in parts]
        found, values = _Found(self, activates=False), dict[int, Any]()
        for word, members in found.words(parts):
            values |= zip(members.values(), word.load(members), strict=True)
        for at, value in values.items() if self.home else ():
            updates.note_load((self.layout, self.displacement + at), self.coordinates, value)
        return [values[at] if at in values else found.place(at).load(kind) for at, kind in parts]

    def store_all(self, parts: Parts, values: Sequence[Any], sources: Sequence[Cell | None] = ()) -> None:
        if self._must_select():
            for (at, kind), value in zip(parts, values, strict=True):
                for is_meant, place in self.at(at)._options(kind):
                    when(is_meant, functools.partial(place.store, kind, value))
            return
        for (at, _), value in zip(parts, values, strict=True):
            packed = self.layout.spots[self.displacement + at].packed
            if packed and isinstance(type := packed.codec.types[packed.member], Int):
                type.require_room(value)
        given = {at: convert(value, kind) for (at, kind), value in zip(parts, values, strict=True)}
        changes = self._changes(given, dict(zip(given, sources, strict=False)))
        found = _Found(self, activates=True)
        for word, members in found.words(parts):
            if changes.keys().isdisjoint(members.values()):
                word.store({packed: given[at] for packed, at in members.items()})
            else:
                word.update({packed: changes.get(at, given[at]) for packed, at in members.items()})
        for n, (at, kind) in enumerate(parts):
            if not found.spot(at).packed:
                found.place(at).store_all([(0, kind)], [given[at]], sources[n : n + 1])

    def _changes(
        self, given: dict[int, Any], sources: dict[int, Cell | None]
    ) -> dict[int, Callable[[Any], Any]]:
        """For the quantized parts that a store updates, the new value from the old."""
        found = {}
        for at, value in given.items() if self.home else ():
            part = self.layout, self.displacement + at
            if change := updates.change_by(part, self.coordinates, value, sources.get(at)):
                found[at] = change
        return found

    def atomically(self, atomic: Atomic, parts: Parts, operands: list[list[Any]]) -> list[Any]:
        rows, olds = dict(zip(dict(parts), operands, strict=True)), dict[int, Any]()
        if self._must_select():
            for at, kind in parts:
                olds[at] = convert(0, kind)
                for is_meant, place in self.at(at)._options(kind):
                    olds[at] = either(
                        is_meant, functools.partial(place._atomic, atomic, kind, rows[at]), olds[at]
                    )
            return list(olds.values())
        found = _Found(self, activates=atomic.kind != "load")
        for word, members in found.words(parts):
            given = {packed: rows[at] for packed, at in members.items()}
            olds |= zip(members.values(), word.atomically(atomic, given), strict=True)
        return [
            olds[at] if at in olds else on_scalar(atomic, kind, found.place(at), rows[at])
            for at, kind in parts
        ]

    def _atomic(self, atomic: Atomic, kind: Kind, operands: list[Any]) -> Any:
        return self.atomically(atomic, [(0, kind)], [operands])[0]

    # A run-time index, where the components are not evenly spaced

    def _must_select(self) -> bool:
        return self.shift is not None and not self.layout.is_whole and self.layout.stride is None

    def _options(self, kind: Kind) -> Iterator[tuple[Any, FieldPlace]]:
        for at, other in cells_of(self.layout.element):
            if other is kind and self.displacement <= at < self.end:
                yield self.shift == at - self.displacement, replace(self, displacement=at, shift=None, end=0)

    def _selected(self, kind: Kind) -> Any:
        value = convert(0, kind)
        for is_meant, place in self._options(kind):
            value = select(is_meant, place.load(kind), value)
        return value


def _displacement(grid: Grid) -> int:
    """The constant part of the address that `Cells.cell` gives."""
    if grid.parent is None:
        return -grid.origin
    return 0 if grid.level.hops else _displacement(grid.parent) + grid.level.offset + grid.level.header


def _cell_of(place: FieldPlace, activates: bool, grid: Grid) -> Place:
    cell = Cells(grid, place.arrays).cell(place.coordinates, activates)
    if not (grid.sparse and isinstance(cell, KernelPlace)):
        return cell
    indices = [ir_of(coordinate) for coordinate in place.coordinates]
    offset = current().builder.emit(ops.ELEMENT, cell.offset, *indices, type=cell.offset.type, attr=grid)
    return replace(cell, offset=offset)


class _Found:
    """The memory for one access. It goes down to each node once."""

    def __init__(self, place: FieldPlace, activates: bool) -> None:
        self._whole = place
        self._cell = functools.cache(functools.partial(_cell_of, place, activates))

    def spot(self, at: int) -> Spot:
        return self._whole.layout.spots[self._whole.displacement + at]

    def place(self, at: int) -> Place:
        spot, layout, shift = self.spot(at), self._whole.layout, self._whole.shift
        place = self._cell(spot.grid).at(spot.offset)
        if shift is None:
            return place
        if layout.is_whole:
            return place.indexed(shift, self._whole.end)
        assert layout.stride is not None and isinstance(place, KernelPlace)
        return moved(
            place, shift // IR_TYPES[cells_of(layout.element)[0][1]].size, layout.stride, self._whole.end
        )

    def word(self, spot: Spot) -> Word:
        assert spot.packed is not None
        level, (_, digits) = spot.grid.level, split(spot.grid, self._whole.coordinates)
        slot = slot_of(level, digits) if level.sort is Sort.QUANT_ARRAY else None
        return Word(self._cell(spot.grid).at(spot.offset), spot.packed, slot)

    def words(self, parts: Parts) -> Iterator[tuple[Word, dict[Packed, int]]]:
        """Each word that holds some of these, and the displacement of each."""
        members: dict[Spot, dict[Packed, int]] = defaultdict(dict)
        for at, _ in parts:
            if packed := (spot := self.spot(at)).packed:
                members[spot._replace(packed=None)][packed] = at
        return ((self.word(spot._replace(packed=next(iter(held)))), held) for spot, held in members.items())
