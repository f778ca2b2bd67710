"""The place of an element that is sparse, quantized or taken apart.

It holds no address, but finds one for each access: a read must not activate, and must see what a write has.
"""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from luisa_lang import extend
from luisa_lang.extend import KINDS, Element, IndirectPlace, Number, Place, cells_of, convert, runs_natively
from luisa_lang.fields.cells import Arrays, Cells, Coordinates, moved, slot_of, split
from luisa_lang.fields.codecs import Int
from luisa_lang.fields.control import either, when
from luisa_lang.fields.layouts import Grid, Layout, Location, Packed
from luisa_lang.fields.specs import NodeKind
from luisa_lang.fields.words import Word
from luisa_lang.language import where

runs_natively(__name__)

Parts = Sequence[tuple[int, Element]]
"""The displacement and type of some scalars."""


@dataclass(frozen=True, eq=False)
class FieldPlace(IndirectPlace):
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

    @property
    def base(self) -> Place:
        return self._memory(self.layout.first.grid)

    def part(self) -> tuple[Any, ...]:
        return self.layout, self.displacement, self.shift

    def targets(self) -> Iterator[Place]:
        for at, location in self.layout.locations.items():
            if at == self.displacement or self.displacement < at < self.end:
                yield self._memory(location.grid).at(_displacement(location.grid) + location.offset)

    def _memory(self, grid: Grid) -> Place:
        place: Place = (self.arrays.pool if grid.is_pooled else self.arrays.static)._place_
        return place

    # Accesses

    def load(self, kind: Element) -> Any:
        return self.load_all([(0, kind)])[0]

    def store(self, kind: Element, value: Any) -> None:
        self.store_all([(0, kind)], [value])

    def load_all(self, parts: Parts, **remark: Any) -> list[Any]:
        if self._must_select():
            return [self._selected(at, kind) for at, kind in parts]
        found, values = _Lookup(self, activates=False), dict[int, Any]()
        for word, members in found.words(parts):
            values |= zip(members.values(), word.load(members), strict=True)
        for at, value in values.items():
            self.note_load((self.layout, self.displacement + at), value)
        return [values[at] if at in values else found.place(at).load(kind) for at, kind in parts]

    def store_all(self, parts: Parts, values: Sequence[Any], sources: Sequence[Any] = ()) -> None:
        if self._must_select():
            for (at, kind), value in zip(parts, values, strict=True):
                for is_meant, place in self._options(at, kind):
                    when(is_meant, functools.partial(place.store, kind, value))
            return
        for (at, _), value in zip(parts, values, strict=True):
            packed = self.layout.locations[self.displacement + at].packed
            if packed and isinstance(type := packed.codec.types[packed.member], Int):
                type.require_room(value)
        given = {at: convert(value, kind) for (at, kind), value in zip(parts, values, strict=True)}
        changes = {}  # for the parts that this store updates, the new value from the old
        for (at, value), source in itertools.zip_longest(given.items(), sources):
            if change := self.change_to((self.layout, self.displacement + at), value, source):
                changes[at] = change
        found = _Lookup(self, activates=True)
        for word, members in found.words(parts):
            if changes.keys().isdisjoint(members.values()):
                word.store({packed: given[at] for packed, at in members.items()})
            else:
                word.update({packed: changes.get(at, given[at]) for packed, at in members.items()})
        for n, (at, kind) in enumerate(parts):
            if not found.location(at).packed:
                found.place(at).store_all([(0, kind)], [given[at]], sources[n : n + 1])

    def atomically(
        self, atomic: extend.AtomicOperation, parts: Parts, operands: list[list[Any]]
    ) -> list[Any]:
        rows, olds = dict(zip(dict(parts), operands, strict=True)), dict[int, Any]()
        if self._must_select():
            for at, kind in parts:
                olds[at] = convert(0, kind)
                for is_meant, place in self._options(at, kind):
                    apply = functools.partial(place.atomically, atomic, [(0, kind)], [rows[at]])
                    olds[at] = either(is_meant, functools.partial(_only, apply), olds[at])
            return list(olds.values())
        found = _Lookup(self, activates=atomic.kind != "load")
        for word, members in found.words(parts):
            given = {packed: rows[at] for packed, at in members.items()}
            olds |= zip(members.values(), word.atomically(atomic, given), strict=True)
        plain = {at: atomic.apply(found.place(at), kind, *rows[at]) for at, kind in parts if at not in olds}
        return [(olds | plain)[at] for at, _ in parts]

    # A run-time index, where the components are not evenly spaced

    def _must_select(self) -> bool:
        return self.shift is not None and not self.layout.is_whole and self.layout.stride is None

    def _options(self, at: int, kind: Element) -> Iterator[tuple[Any, FieldPlace]]:
        first = self.displacement + at
        for offset, other in cells_of(self.layout.element):
            if other is kind and first <= offset < self.end:
                yield self.shift == offset - first, replace(self, displacement=offset, shift=None, end=0)

    def _selected(self, at: int, kind: Element) -> Any:
        value = convert(0, kind)
        for is_meant, place in self._options(at, kind):
            value = where(is_meant, place.load(kind), value)
        return value


def _only(results: Callable[[], list[Any]]) -> Any:
    return results()[0]


def _displacement(grid: Grid) -> int:
    """The constant part of the address that `Cells.cell` gives."""
    if grid.parent is None:
        return -grid.origin
    return 0 if grid.level.tables else _displacement(grid.parent) + grid.level.offset + grid.level.header


def _cell_of(place: FieldPlace, activates: bool, grid: Grid) -> Place:
    cell = Cells(grid, place.arrays).cell(place.coordinates, activates)
    return place.as_element(cell, grid) if grid.sparse else cell


class _Lookup:
    """The memory for one access. It goes down to each node once."""

    def __init__(self, place: FieldPlace, activates: bool) -> None:
        self._whole = place
        self._cell = functools.cache(functools.partial(_cell_of, place, activates))

    def location(self, at: int) -> Location:
        return self._whole.layout.locations[self._whole.displacement + at]

    def place(self, at: int) -> Place:
        location, layout, shift = self.location(at), self._whole.layout, self._whole.shift
        place = self._cell(location.grid).at(location.offset)
        if shift is None:
            return place
        if layout.is_whole:
            return place.indexed(shift, self._whole.end)
        assert layout.stride is not None
        component = shift // KINDS[cells_of(layout.element)[0][1]].size
        return moved(place, component, layout.stride, self._whole.end)

    def word(self, location: Location) -> Word:
        assert location.packed is not None
        level, (_, digits) = location.grid.level, split(location.grid, self._whole.coordinates)
        slot = slot_of(level, digits) if level.kind is NodeKind.QUANT_ARRAY else None
        return Word(self._cell(location.grid).at(location.offset), location.packed, slot)

    def words(self, parts: Parts) -> Iterator[tuple[Word, dict[Packed, int]]]:
        """Each word that holds some of these, and the displacement of each."""
        members: dict[Location, dict[Packed, int]] = defaultdict(dict)
        for at, _ in parts:
            if packed := (location := self.location(at)).packed:
                members[location._replace(packed=None)][packed] = at
        return ((self.word(word._replace(packed=next(iter(held)))), held) for word, held in members.items())
