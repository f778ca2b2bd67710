"""Shares out a pool, and the books that keep track of it, among slabs."""

import operator
from collections.abc import Iterator
from typing import Any

from luisa_lang.extend import growing_pool, resident_buffer, track_usage
from luisa_lang.fields.chunks import TABLE, TAKEN, UNIT, WITHHELD, Slab
from luisa_lang.language import Buffer, Device, i32, i64, u8

DEFAULT_BYTES = 256 << 20
MAX_BYTES = 16 << 30  # with the block of zeros, its units still fit a link
ALIGNMENT = 256

_LEAST_GROWING_BYTES, _MARGIN_BYTES = 32 << 20, 8 << 20


def aligned(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


class Pool:
    """The plan of a pool. Empty links lead to `zero_bytes` at its start, so that reads need no branch."""

    def __init__(self, size: int, zero_bytes: int) -> None:
        if not 0 < operator.index(size) <= MAX_BYTES:
            raise ValueError(f"pool_bytes must be from 1 to {MAX_BYTES:,}, not {size:,}")
        self.size, self.start = operator.index(size), aligned(max(zero_bytes, 1), ALIGNMENT)
        self.slabs: list[Slab] = []
        self._books, self._retired = WITHHELD + 1, 0
        self.may_grow = False  # a size that the user has chosen is set aside at once

    def add_slab(self, block_bytes: int, blocks_per_chunk: int, frees: bool = True) -> Slab:
        chunk_bytes = aligned(block_bytes * blocks_per_chunk, UNIT)
        if chunk_bytes > self.size:
            raise MemoryError(f"a chunk of {chunk_bytes:,} bytes does not fit in pool_bytes={self.size:,}")
        capacity = min(self.size // chunk_bytes, (2**31 - 3) // blocks_per_chunk) * blocks_per_chunk
        stack = self._books + TABLE + capacity // blocks_per_chunk + 1  # a refused index has an entry too
        shift, start = blocks_per_chunk.bit_length() - 1, self.start // UNIT
        sizes = shift, chunk_bytes // UNIT, block_bytes, capacity
        self.slabs.append(Slab(self._books, *sizes, stack, self._retired, start, self.size))
        self._books, self._retired = stack + capacity * frees, self._retired + 1 + capacity * frees
        return self.slabs[-1]

    def allocate(self, device: Device) -> tuple[Buffer[Any], Buffer[Any], Buffer[Any]]:
        """The pool, the books, and the retired blocks."""
        books, retired = (
            resident_buffer(device, i64, self._books),
            resident_buffer(device, i32, self._retired),
        )
        units = range(self.start, aligned(self.start + self.size, UNIT), UNIT)
        if self.may_grow and self.size > _LEAST_GROWING_BYTES:
            margin = max(_MARGIN_BYTES, 4 * UNIT * max(slab.chunk_units for slab in self.slabs))
            pool = growing_pool(device, units, books, margin)
        else:
            pool = resident_buffer(device, u8, units.stop)
        track_usage(pool, lambda _: [range(self.start + self.taken_bytes(books))])
        track_usage(books, lambda own: self._books_in_use(self.taken_bytes(own)))
        track_usage(retired, lambda _: self._retired_in_use(self.taken_bytes(books)))
        return pool, books, retired

    def _books_in_use(self, taken: int) -> Iterator[range]:
        yield range(8 * (TAKEN + 1))
        for slab in self.slabs:
            chunks = taken // UNIT // slab.chunk_units
            yield range(8 * slab.at, 8 * min(slab.at + TABLE + chunks + 1, slab.stack))
            yield range(8 * slab.stack, 8 * (slab.stack + (chunks << slab.shift)))

    def _retired_in_use(self, taken: int) -> Iterator[range]:
        for slab in self.slabs:
            yield range(4 * slab.retired, 4 * (slab.retired + 1 + taken // slab.block_bytes))

    def taken_bytes(self, books: Buffer[Any]) -> int:
        counters = memoryview(books.memory[0 : 8 * (WITHHELD + 1)]).cast("q")  # in one transfer
        return min(counters[TAKEN] * UNIT, self.size - counters[WITHHELD] * UNIT)
