"""A field's elements, as the host and kernels both see them."""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from luisa_lang import extend
from luisa_lang.extend import Compound, Element, KernelArray, Number, Place, run_time, runs_natively
from luisa_lang.fields.cells import Arrays, Cells, HostCells, KernelCells, coordinates_in, indices_in
from luisa_lang.fields.layouts import Grid, Layout
from luisa_lang.fields.places import FieldPlace
from luisa_lang.language import CompileError

runs_natively(__name__)


def part_of(element: Element, key: tuple[Any, ...]) -> tuple[int, Element]:
    """The offset and type of a component."""
    if not issubclass(element, Compound):
        raise TypeError(f"a field of {element.__name__} has no components")
    if any(map(extend.is_run_time, key)):
        fix = "For a run-time component, write field[i][k]."
        raise CompileError("a field's .component(...) must be known at compile time", fix)
    key = tuple(operator.index(part) if isinstance(part, Number) else part for part in key)
    return element._part_(key[0] if len(key) == 1 else key)


class Elements(extend.ArrayBase):
    """A field, or with `_row_` the part of it that has those first indices.

    Kernels see it, so the names that this package uses on it are spelled `_like_this_`.
    """

    __slots__ = ()
    _layout_: Layout
    _arrays_: Arrays
    _row_: Sequence[Any]

    def _like(self, layout: Layout, row: Sequence[Any]) -> Elements:
        raise NotImplementedError

    @property
    def element(self) -> Element:
        return self._layout_.element

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.element)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout_.first.grid.shape[len(self._row_) :]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def component_stride(self) -> int | None:
        """The bytes from each component of a vector or matrix to the next, if that is one number."""
        return self._layout_.stride

    def component(self, *key: Any) -> Elements:
        return self._like(self._layout_.part(*part_of(self.element, key)), self._row_)

    def _length_(self) -> int:
        if not self.shape:
            raise TypeError("a field without dimensions has no length")
        return self.shape[0]

    def _grid(self) -> Grid:
        """The grid that says which of its cells are active."""
        if len({grid.sparse for grid in self._layout_.grids}) > 1:
            raise ValueError(
                "this field's components lie in different sparse nodes; name one with .component(k)"
            )
        return self._layout_.first.grid

    def _node_(self) -> Cells:
        if self._row_:
            raise TypeError("this needs a whole field, not a row of one")
        return (KernelCells if isinstance(self, KernelField) else HostCells)(self._grid(), self._arrays_)

    def _locate_(self, key: Any) -> tuple[Element, Place]:
        cell = coordinates_in(self._layout_.first.grid, [*self._row_, *indices_in(key)])
        # The host stores a compound's padding too, where another field may lie.
        is_plain = self._layout_.is_whole and not (self._layout_.is_padded and isinstance(self, HostElements))
        if self._layout_.is_sparse or not is_plain:
            return self.element, FieldPlace(self._layout_, self._arrays_, cell)
        grid, offset, _ = self._layout_.first
        return self.element, Cells(grid, self._arrays_).cell(cell).at(offset)

    def __getitem__(self, key: Any) -> Any:
        if len(indices := indices_in(key)) < self.ndim:
            return self._like(self._layout_, [*self._row_, *map(extend.checked_index, indices, self.shape)])
        return super().__getitem__(key)


class HostElements(Elements, extend.Composite):
    _needs_launch_ = True

    def __init__(self, layout: Layout, arrays: Arrays, row: Sequence[Any] = ()) -> None:
        self._layout_, self._arrays_, self._row_ = layout, arrays, row

    def _like(self, layout: Layout, row: Sequence[Any]) -> HostElements:
        return HostElements(layout, self._arrays_, row)

    def __len__(self) -> int:
        return self._length_()

    def __repr__(self) -> str:
        return f"<a row of an F.Field[{self.element.__name__}], of shape {self.shape}>"

    def _flatten_(self) -> tuple[Hashable, list[Any]]:
        return (self._layout_, *self._row_), self._arrays_.present()

    def _rebuild_(self, arrays: list[KernelArray]) -> KernelField:
        return KernelField(self._layout_, Arrays(*arrays), self._row_)


class KernelField(Elements, KernelArray):
    type_name = "Field"
    attribute_advice = (
        "In a kernel it has elements, len(...), .shape and .component(k). "
        "For lists use F.append and F.length. To visit its cells, launch with .dispatch(field.active())."
    )

    def __init__(self, layout: Layout, arrays: Arrays, row: Sequence[Any]) -> None:
        self._layout_, self._arrays_, self._row_ = layout, arrays, [*map(run_time, row)]

    def describe(self) -> str:
        return "a field"

    def __repr__(self) -> str:
        raise TypeError("a kernel cannot print a whole field; print its elements")

    def _like(self, layout: Layout, row: Sequence[Any]) -> KernelField:
        return KernelField(layout, self._arrays_, row)

    def _flatten_(self) -> tuple[Hashable, Sequence[Any]]:
        """Its arrays are the kernel's own, which every function can reach, so they are not passed."""
        return (self._layout_, *map(id, self._arrays_)), self._row_

    def _rebuild_(self, parts: list[Any]) -> KernelField:
        return self._like(self._layout_, parts)

    def _regions_(self) -> list[Any]:
        return [array._place_.home for array in self._arrays_.present()]
