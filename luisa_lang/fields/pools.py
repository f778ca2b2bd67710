"""Shares out a pool, and the books that keep track of it, among slabs."""

import operator
from typing import Any

from luisa_lang.extend import resident_buffer
from luisa_lang.fields.chunks import TABLE, TAKEN, UNIT, Slab
from luisa_lang.language import Buffer, Device, i32, i64, u8

DEFAULT_BYTES = 256 << 20
MAX_BYTES = 16 << 30  # with the block of zeros, its units still fit a link
ALIGNMENT = 256


def aligned(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


class Pool:
    """The plan of a pool. Empty links lead to `zero_bytes` at its start, so that reads need no branch."""

    def __init__(self, size: int, zero_bytes: int) -> None:
        if not 0 < operator.index(size) <= MAX_BYTES:
            raise ValueError(f"pool_bytes must be from 1 to {MAX_BYTES:,}, not {size:,}")
        self.size, self.start = operator.index(size), aligned(max(zero_bytes, 1), ALIGNMENT)
        self.slabs: list[Slab] = []
        self._books, self._retired = TAKEN + 1, 0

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
        sizes = (u8, aligned(self.start + self.size, UNIT)), (i64, self._books), (i32, self._retired)
        pool, books, retired = (resident_buffer(device, *size) for size in sizes)
        return pool, books, retired

    def taken_bytes(self, books: Buffer[Any]) -> int:
        return min(int(books[TAKEN]) * UNIT, self.size)
