"""Arrays whose elements lie where a library says."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.indexing import Indexable
from bytecode_frontend.values.numbers import TYPED, i32
from bytecode_frontend.values.places import KernelPlace, Place
from lowering.ir.nodes import Space
from luisa_lang.types import layout
from luisa_lang.types.layout import Element, size_of
from luisa_lang.types.strided import ArrayType, KernelView, Strided

runs_natively(__name__)


class Addressable(Indexable):
    """An array that says where each element lies. Indexing and the atomics follow from that."""

    __slots__ = ()

    def _locate_(self, key: Any) -> tuple[Element, Place]:
        """The type and place of an element."""
        raise NotImplementedError

    def __getitem__(self, key: Any) -> Any:
        return layout.load(*self._locate_(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        layout.store(*self._locate_(key), value)


def array_at(element: Element, place: Place, shape: tuple[Any, ...]) -> Strided:
    """In compiled code, a dense array that starts at `place`. Its lengths may be run-time numbers."""
    assert isinstance(place, KernelPlace)
    strides, size = list[Any](), size_of(element)
    for length in reversed(shape):
        strides.insert(0, size)
        size = size * length
    form = ArrayType(element, (*[None] * (len(shape) - 1), strides[-1]), True, TYPED[place.offset.type], i32)
    is_exact = place.is_exact and place.region.space is not Space.LOCAL  # each local scalar is a cell
    return KernelView(form, replace(place, is_exact=is_exact), shape, tuple(strides))
