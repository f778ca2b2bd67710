"""Accesses without index checks, for a library that has made both the array and the index."""

import operator
from typing import Any

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast
from bytecode_frontend.values.context import Symbolic, active
from bytecode_frontend.values.kinds import i32, i64
from bytecode_frontend.values.places import KernelPlace, local_storage
from luisa_lang.types import layout
from luisa_lang.types.layout import Element, cells_of, size_of
from luisa_lang.types.strided import KernelView

runs_natively(__name__)


def unchecked_item(array: Any, index: Any, element: Element | None = None) -> Any:
    """`array[index]` of an array with one dimension, or else another type of `element` that starts there."""
    position = cast(index, i64) if isinstance(array, KernelView) else int(index)
    return layout.load(element or array.element, array._place_.indexed(position * array.strides[0], None))


class _Scratch(Symbolic):
    def __init__(self, element: Element, length: int) -> None:
        self._element, self._size = element, size_of(element) * operator.index(length)
        starts = range(0, self._size, size_of(element))
        storage = local_storage(
            [(x + at, kind) for x in starts for at, kind in cells_of(element)], self._size
        )
        storage.stays_in_memory = True
        self._place = KernelPlace(storage)

    def _place_of(self, index: Any) -> KernelPlace:
        return self._place.indexed(cast(index, i32) * size_of(self._element), self._size)

    def __getitem__(self, index: Any) -> Any:
        return layout.load(self._element, self._place_of(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        self._place_of(index).initialize(self._element, value)

    def store_from(self, index: Any, numbers: Any) -> None:
        """Store a vector's numbers from `index` on, which a core can do with one instruction."""
        place = self._place_of(index)
        for at, number in enumerate([*numbers]):
            place.at(at * size_of(self._element)).initialize(self._element, number)


def scratch_array(kind: Element, length: int) -> Any:
    """Numbers in a thread's own memory, which are not cleared. Each must be written before it is read."""
    return _Scratch(kind, length) if active() else [None] * length
