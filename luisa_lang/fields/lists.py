"""A list that kernels can append to."""

import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from luisa_lang import extend
from luisa_lang.extend import Element, Place, Symbolic, cast, cells_of, checked_index, runs_natively
from luisa_lang.fields import chunks, pools
from luisa_lang.fields.cells import moved
from luisa_lang.fields.chunks import UNIT, Slab
from luisa_lang.fields.columns import Column
from luisa_lang.fields.pools import Pool
from luisa_lang.language import Buffer, Command, Device, atomic_store, i32, kernel, sizeof

runs_natively(__name__)


class _Items(extend.ArrayBase):
    def __init__(self, element: Element, slab: Slab, pool: Any, books: Any) -> None:
        self.element, self._slab, self._pool, self._books = element, slab, pool, books

    def _length_(self) -> Any:
        return cast(chunks.length(self._books, self._slab), int)

    def reserve(self) -> int:
        """Adds an item, and returns its index. It holds zeros, or what was there before `clear`."""
        index: int = chunks.reserve(self._books, self._slab)
        chunks.awaited_chunk(self._books, self._slab, index)
        return index

    def append(self, value: object) -> int:
        """Adds an item, and returns its index."""
        scalars, index = extend.scalars_for(self.element, value), chunks.reserve(self._books, self._slab)
        self._place_of_(index).store_all(cells_of(self.element), scalars)
        return index  # type: ignore[no-any-return]

    def address(self, index: Any) -> int:
        """The address of an item, in bytes from the start of the list's memory."""
        chunk, within = self._split(checked_index(index, self._length_()))
        address: int = cast(chunk, int) * UNIT + cast(within, int) * self._slab.block_bytes
        return address

    def index_of(self, address: Any) -> int:
        """The item at this address."""
        index: int = chunks.index_at(self._books, self._slab, cast(address, int))
        return index

    def clear(self) -> None:
        """Makes it empty. It keeps its chunks, and what they hold."""
        atomic_store(self._books, self._slab.at + chunks.COUNT, 0)

    def _split(self, index: Any) -> tuple[Any, Any]:
        index = cast(index, i32)
        return chunks.awaited_chunk(self._books, self._slab, index), index & (1 << self._slab.shift) - 1

    def _place_of_(self, index: Any) -> Place:
        chunk, within = self._split(index)
        return moved(moved(self._pool._place_, chunk, UNIT), within, self._slab.block_bytes)

    def _locate_(self, key: Any) -> tuple[Element, Place]:
        return self.element, self._place_of_(checked_index(key, self._length_()))


class _KernelChunkedList(_Items, Symbolic):
    type_name = "ChunkedList"

    def describe(self) -> str:
        return "a chunked list"


class _Numbered(NamedTuple):
    """The items, as a `Column` takes them."""

    items: _Items

    def place(self, number: Any, activates: bool) -> Place:
        return self.items._place_of_(number)


@kernel
def reserve_items(items: Any) -> None:
    items.reserve()


class ChunkedList(_Items, extend.Composite):
    """A list that grows by `chunk` items at a time, a power of two, up to `pool_bytes`. Items never move."""

    _needs_launch_ = True

    def __init__(
        self, device: Device, type: object, chunk: int = 1024, pool_bytes: int = pools.DEFAULT_BYTES
    ) -> None:
        if operator.index(chunk) < 1 or operator.index(chunk).bit_count() != 1:
            raise ValueError(f"a chunk's length must be a power of two, not {chunk}")
        element, self._plan = extend.element_type(type), Pool(pool_bytes, 0)
        slab = self._plan.add_slab(sizeof(element), operator.index(chunk), frees=False)
        super().__init__(element, slab, *self._plan.allocate(device)[:2])
        self.device, self.chunk, self.pool_bytes = device, operator.index(chunk), operator.index(pool_bytes)

    def __len__(self) -> int:
        return int(self._length_())

    @property
    def nbytes(self) -> int:
        """The size of the chunks that it has taken."""
        chunk_bytes = self._slab.chunk_units * UNIT
        return self._plan.taken_bytes(self._books) // chunk_bytes * chunk_bytes

    def numpy(self) -> NDArray[Any]:
        """A copy of its items."""
        slab, count = self._slab, len(self)
        chunk_bytes, table = slab.chunk_units * UNIT, slab.at + chunks.TABLE
        shape, strides = (self.nbytes // chunk_bytes, 1 << slab.shift), (chunk_bytes, slab.block_bytes)
        taken: Buffer[Any] = Buffer(self.element, self._pool.memory, shape, strides, self._plan.start)
        starts = self._books[table : table - (-count >> slab.shift)].numpy()
        in_order = taken.numpy()[(starts - slab.pool_start) // slab.chunk_units]
        return np.reshape(in_order, (-1, *in_order.shape[2:]))[:count]

    def _grow_(self, count: int) -> None:
        self._run([reserve_items(self).dispatch(count)])

    def _columns_(self) -> list[Column]:
        source = self.device, self._run, _Numbered(self), len(self)
        return [Column(*source, at, sizeof(kind)) for at, kind in cells_of(self.element)]

    def _run(self, commands: list[Command]) -> None:
        """Run them as an access by the host, which first waits for the kernels that use the list."""
        self._pool.memory.wait()
        self._books.memory.wait()
        (self.device if self.device.driver.is_compiled else Device(self.device.space.name)).run(commands)

    def _flatten_(self) -> tuple[Any, list[Any]]:
        return (self.element, self._slab), [self._pool, self._books]

    def _rebuild_(self, arrays: list[extend.KernelArray]) -> _KernelChunkedList:
        return _KernelChunkedList(self.element, self._slab, *arrays)

    def __repr__(self) -> str:
        return f"<F.ChunkedList[{self.element.__name__}] of length {len(self)}>"
