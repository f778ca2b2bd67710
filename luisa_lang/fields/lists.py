"""A list that kernels can append to."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.flattening import Composite
from bytecode_frontend.values.indexing import Indexable, KernelArray, checked_index
from bytecode_frontend.values.numbers import i32
from bytecode_frontend.values.places import Place
from luisa_lang.fields import chunks, pools
from luisa_lang.fields.cells import moved
from luisa_lang.fields.chunks import UNIT, Shelf
from luisa_lang.fields.pools import Pool
from luisa_lang.intrinsics.atomics import atomic_store
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.device import Device
from luisa_lang.types import layout
from luisa_lang.types.layout import Element, element_type, size_of

runs_natively(__name__)


class _Items(Indexable):
    def __init__(self, element: Element, shelf: Shelf, pool: Any, books: Any) -> None:
        self.element, self._shelf, self._pool, self._books = element, shelf, pool, books

    def _length_(self) -> Any:
        return cast(chunks.length(self._books, self._shelf), int)

    def reserve(self) -> int:
        """Adds an item, and returns its index. It holds zeros, or what was there before `clear`."""
        index: int = chunks.reserve(self._books, self._shelf)
        chunks.awaited_chunk(self._books, self._shelf, index)
        return index

    def append(self, value: Any) -> int:
        """Adds an item, and returns its index."""
        scalars, index = layout.scalars_for(self.element, value), chunks.reserve(self._books, self._shelf)
        self._place(index).store_all(layout.cells_of(self.element), scalars)
        return index  # type: ignore[no-any-return]

    def address(self, index: Any) -> int:
        """Of an item, in bytes from the start of the list's memory."""
        chunk, within = self._split(checked_index(index, self._length_()))
        address: int = cast(chunk, int) * UNIT + cast(within, int) * self._shelf.block_bytes
        return address

    def index_of(self, address: Any) -> int:
        """The item at this address."""
        index: int = chunks.index_at(self._books, self._shelf, cast(address, int))
        return index

    def clear(self) -> None:
        """Makes it empty. It keeps its chunks, and what they hold."""
        atomic_store(self._books, self._shelf.at + chunks.COUNT, 0)

    def _split(self, index: Any) -> tuple[Any, Any]:
        index = cast(index, i32)
        return chunks.awaited_chunk(self._books, self._shelf, index), index & (1 << self._shelf.shift) - 1

    def _place(self, index: Any) -> Place:
        chunk, within = self._split(index)
        return moved(moved(self._pool._place_, chunk, UNIT), within, self._shelf.block_bytes)

    def _locate_(self, key: Any) -> tuple[Element, Place]:
        return self.element, self._place(checked_index(key, self._length_()))

    def __getitem__(self, key: Any) -> Any:
        return layout.load(*self._locate_(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        layout.store(*self._locate_(key), value)


class _KernelList(_Items, Symbolic):
    type_name = "ChunkedList"

    def describe(self) -> str:
        return "a chunked list"


class ChunkedList(_Items, Composite):
    """It takes memory for `chunk` items at a time, a power of two, up to `pool_bytes`. Items never move."""

    _needs_launch_ = True

    def __init__(
        self, device: Device, type: Any, chunk: int = 1024, pool_bytes: int = pools.DEFAULT_BYTES
    ) -> None:
        if operator.index(chunk) < 1 or operator.index(chunk).bit_count() != 1:
            raise ValueError(f"a chunk's length must be a power of two, not {chunk}")
        element, self._plan = element_type(type), Pool(pool_bytes, 0)
        shelf = self._plan.add_shelf(size_of(element), operator.index(chunk), frees=False)
        super().__init__(element, shelf, *self._plan.allocate(device)[:2])

    def __len__(self) -> int:
        return int(self._length_())

    @property
    def nbytes(self) -> int:
        """Of the chunks that it has taken."""
        chunk_bytes = self._shelf.chunk_units * UNIT
        return self._plan.taken_bytes(self._books) // chunk_bytes * chunk_bytes

    def numpy(self) -> NDArray[Any]:
        """A copy of its items."""
        shelf, count = self._shelf, len(self)
        chunk_bytes, table = shelf.chunk_units * UNIT, shelf.at + chunks.TABLE
        shape, strides = (self.nbytes // chunk_bytes, 1 << shelf.shift), (chunk_bytes, shelf.block_bytes)
        taken: Buffer[Any] = Buffer(self.element, self._pool.memory, shape, strides, self._plan.start)
        starts = self._books[table : table - (-count >> shelf.shift)].numpy()
        in_order = taken.numpy()[(starts - shelf.pool_start) // shelf.chunk_units]
        return np.reshape(in_order, (-1, *in_order.shape[2:]))[:count]

    def _flatten_(self) -> tuple[Any, list[Any]]:
        return (self.element, self._shelf), [self._pool, self._books]

    def _rebuild_(self, arrays: list[KernelArray]) -> _KernelList:
        return _KernelList(self.element, self._shelf, *arrays)

    def __repr__(self) -> str:
        return f"<F.ChunkedList[{self.element.__name__}] of length {len(self)}>"
