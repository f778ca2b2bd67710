"""A sparse field's gradient, which lies in a copy of its memory that has no links of its own."""

import functools
from collections.abc import Hashable
from typing import Any

from luisa_lang import extend
from luisa_lang.extend import cells_of, runs_natively, scalars_for
from luisa_lang.fields.cells import Arrays, Cells, coordinates_in, indices_in
from luisa_lang.fields.control import when
from luisa_lang.fields.layouts import Layout
from luisa_lang.fields.operations import is_active
from luisa_lang.language import where

runs_natively(__name__)


class Shadow(extend.Composite):
    """For kernels. It has the field's active cells, and all others read as zero and ignore stores."""

    _needs_launch_ = True

    def __init__(self, layout: Layout, arrays: Arrays, storage: Any) -> None:
        self._layout, self._parts = layout, [storage, *arrays.present()]

    def _flatten_(self) -> tuple[Hashable, list[Any]]:
        return self._layout, self._parts

    def _rebuild_(self, parts: list[Any]) -> extend.Symbolic:
        return _KernelShadow(self._layout, Arrays(*parts[1:]), parts[0])


class _KernelShadow(extend.Symbolic):
    def __init__(self, layout: Layout, arrays: Arrays, storage: Any) -> None:
        self._layout, self._arrays, self._storage = layout, arrays, storage
        self.ndim = len(layout.first.grid.shape)

    def _scalars(self, key: Any) -> list[tuple[Any, extend.Place, Any]]:
        """For each scalar of an element: whether its cell is active, its place, and its kind."""
        layout, found = self._layout, []
        cell = coordinates_in(layout.first.grid, indices_in(key))
        for at, kind in cells_of(layout.element):
            grid, offset, _ = layout.locations[at]
            cells = Cells(grid, self._arrays)
            moving, constant = cells.cell(cell).at(offset).split_offset()
            found.append(
                (is_active(cells, key), self._storage._place_.indexed(moving, None).at(constant), kind)
            )
        return found

    def __getitem__(self, key: Any) -> Any:
        numbers = [where(is_on, place.load(kind), kind(0)) for is_on, place, kind in self._scalars(key)]
        element = self._layout.element
        return element._new_(numbers) if issubclass(element, extend.Compound) else numbers[0]

    def __setitem__(self, key: Any, value: Any) -> None:
        numbers = scalars_for(self._layout.element, value)
        for (is_on, place, kind), number in zip(self._scalars(key), numbers, strict=True):
            when(is_on, functools.partial(place.store, kind, number))
