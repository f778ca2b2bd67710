"""A field's elements, as the host and kernels both see them."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import run_time
from bytecode_frontend.values.deferred import is_run_time, specialize
from bytecode_frontend.values.flattening import Composite
from bytecode_frontend.values.indexing import Indexable, KernelArray, checked_index
from bytecode_frontend.values.places import HostPlace, Place, Storage
from luisa_lang.fields.cells import Arrays, Cells, HostCells, KernelCells, coordinates_in, indices_in
from luisa_lang.fields.layouts import Grid, Layout
from luisa_lang.fields.places import FieldPlace
from luisa_lang.types import layout
from luisa_lang.types.layout import Compound, Element
from luisa_lang.types.ndarrays import copied_dtype

runs_natively(__name__)


def part_of(element: Element, key: tuple[Any, ...]) -> tuple[int, Element]:
    """The offset and type of a component."""
    if not issubclass(element, Compound):
        raise TypeError(f"a field of {element.__name__} has no components")
    if any(map(is_run_time, key)):
        fix = "For a run-time component, write field[i][k]."
        raise CompileError("a field's .component(...) must be known at compile time", fix)
    key = tuple(map(specialize, key))
    part, place = element._at_(HostPlace(bytearray()))._locate_(key[0] if len(key) == 1 else key)
    assert isinstance(place, HostPlace)
    return place.offset, part


class Elements(Indexable):
    """A field, or with `_row` the part of it that has those first indices."""

    __slots__ = ()
    _layout: Layout
    _arrays: Arrays
    _row: Sequence[Any]

    def _like(self, layout: Layout, row: Sequence[Any]) -> Elements:
        raise NotImplementedError

    @property
    def element(self) -> Element:
        return self._layout.element

    @property
    def dtype(self) -> np.dtype[Any]:
        return copied_dtype(self.element)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.first.grid.shape[len(self._row) :]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def component_stride(self) -> int | None:
        """The bytes from each component of a vector or matrix to the next, if that is one number."""
        return self._layout.stride

    def component(self, *key: Any) -> Elements:
        return self._like(self._layout.part(*part_of(self.element, key)), self._row)

    def _length_(self) -> int:
        if not self.shape:
            raise TypeError("a field without dimensions has no length")
        return self.shape[0]

    def _grid(self) -> Grid:
        """The one that says which of its cells are active."""
        if len({grid.sparse for grid in self._layout.grids}) > 1:
            raise ValueError(
                "this field's components lie in different sparse nodes; name one with .component(k)"
            )
        return self._layout.first.grid

    def _node(self) -> Cells:
        if self._row:
            raise TypeError("this needs a whole field, not a row of one")
        return (KernelCells if isinstance(self, KernelField) else HostCells)(self._grid(), self._arrays)

    def _locate_(self, key: Any) -> tuple[Element, Place]:
        cell = coordinates_in(self._layout.first.grid, [*self._row, *indices_in(key)])
        # The host stores a compound's padding too, where another field may lie.
        is_plain = self._layout.is_whole and not (self._layout.is_padded and isinstance(self, HostElements))
        if self._layout.is_sparse or not is_plain:
            return self.element, FieldPlace(self._layout, self._arrays, cell)
        grid, offset, _ = self._layout.first
        return self.element, Cells(grid, self._arrays).cell(cell).at(offset)

    def __getitem__(self, key: Any) -> Any:
        if len(indices := indices_in(key)) < self.ndim:
            return self._like(self._layout, [*self._row, *map(checked_index, indices, self.shape)])
        return layout.load(*self._locate_(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        layout.store(*self._locate_(key), value)


class HostElements(Elements, Composite):
    _needs_launch_ = True

    def __init__(self, layout: Layout, arrays: Arrays, row: Sequence[Any] = ()) -> None:
        self._layout, self._arrays, self._row = layout, arrays, row

    def _like(self, layout: Layout, row: Sequence[Any]) -> HostElements:
        return HostElements(layout, self._arrays, row)

    def __len__(self) -> int:
        return self._length_()

    def __repr__(self) -> str:
        return f"<a row of an F.Field[{self.element.__name__}], of shape {self.shape}>"

    def _flatten_(self) -> tuple[Hashable, list[Any]]:
        return (self._layout, *self._row), self._arrays.present()

    def _rebuild_(self, arrays: list[KernelArray]) -> KernelField:
        return KernelField(self._layout, Arrays(*arrays), self._row)


class KernelField(Elements, KernelArray):
    type_name = "Field"
    attribute_advice = (
        "In a kernel it has elements, len(...), .shape and .component(k). "
        "For lists use F.append and F.length. To visit its cells, launch with .dispatch(field.active())."
    )

    def __init__(self, layout: Layout, arrays: Arrays, row: Sequence[Any]) -> None:
        self._layout, self._arrays, self._row = layout, arrays, [*map(run_time, row)]

    def describe(self) -> str:
        return "a field"

    def __repr__(self) -> str:
        raise TypeError("a kernel cannot print a whole field; print its elements")

    def _like(self, layout: Layout, row: Sequence[Any]) -> KernelField:
        return KernelField(layout, self._arrays, row)

    def _flatten_(self) -> tuple[Hashable, Sequence[Any]]:
        """Its arrays are the kernel's own, which every function can reach, so they are not passed."""
        return (self._layout, *map(id, self._arrays)), self._row

    def _rebuild_(self, parts: list[Any]) -> KernelField:
        return self._like(self._layout, parts)

    def _regions_(self) -> list[Storage]:
        return [array._place_.region for array in self._arrays.present()]
