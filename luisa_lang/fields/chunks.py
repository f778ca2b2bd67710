"""Lists of equal blocks, which take power-of-two chunks from a pool as they grow. Written in the language.

Addresses in the pool count in units, and 0 is none. The counters are in an array of i64, the *books*.

A fault or Ctrl-C can stop a thread at the top of any loop. So none is entered while others wait for this
thread, and whatever is left half done, any later thread can finish.
"""

from typing import Any, NamedTuple

from bytecode_frontend.values.numbers import i32
from luisa_lang.functions import evaluated, func
from luisa_lang.intrinsics.atomics import (
    atomic_add,
    atomic_compare_exchange,
    atomic_load,
    atomic_max,
    atomic_store,
    atomic_sub,
)

UNIT = 16  # bytes

TAKEN = 0
"""Where the books say how many units of the pool have been asked for."""
COUNT, CUT, FREE, TABLE = range(4)
"""A shelf's entries: blocks reserved, capacity lost as the pool ran out, blocks freed, chunks' addresses."""

PENDING, REFUSED = 0, -1
_EMPTY, _BUSY, _FIRST_TICKET = 0, -1, -2


class Shelf(NamedTuple):
    """The constants of one list."""

    at: int  # in the books
    shift: int  # a chunk has `1 << shift` blocks
    chunk_units: int
    block_bytes: int
    capacity: int  # if it had the pool to itself
    stack: int  # where the books list its freed blocks
    retired: int  # where that array counts, and then lists, the blocks that are yet to be cleaned
    pool_start: int
    pool_bytes: int


@evaluated
def reserve(books: Any, shelf: Shelf) -> Any:
    """The index of a new block. Whoever gets the first of a chunk takes that chunk from the pool."""
    index = atomic_add(books, shelf.at + COUNT, 1)
    entry = shelf.at + TABLE + (index >> shelf.shift)
    if index < shelf.capacity and index & (1 << shelf.shift) - 1 == 0 and atomic_load(books, entry) == 0:
        taken = atomic_add(books, TAKEN, shelf.chunk_units)
        if taken + shelf.chunk_units <= shelf.pool_bytes // UNIT:
            atomic_store(books, entry, shelf.pool_start + taken)
        else:
            atomic_max(books, shelf.at + CUT, shelf.capacity - index)
    return i32(min(index, shelf.capacity))


@evaluated
def length(books: Any, shelf: Shelf) -> Any:
    return min(atomic_load(books, shelf.at + COUNT), shelf.capacity - atomic_load(books, shelf.at + CUT))


def chunk_of(books: Any, shelf: Shelf, index: Any) -> Any:
    """The address of a reserved block's chunk, or `PENDING` or `REFUSED`."""
    chunk = atomic_load(books, shelf.at + TABLE + (index >> shelf.shift))
    is_cut = chunk == PENDING and index >= shelf.capacity - atomic_load(books, shelf.at + CUT)
    return REFUSED if is_cut else i32(chunk)


@evaluated
def awaited_chunk(books: Any, shelf: Shelf, index: Any) -> Any:
    chunk = i32(books[shelf.at + TABLE + (index >> shelf.shift)])
    while chunk == PENDING:
        chunk = chunk_of(books, shelf, index)
    if chunk == REFUSED:
        raise out_of_memory(shelf)
    return chunk


@evaluated
def index_at(books: Any, shelf: Shelf, address: Any) -> Any:
    """Of the block at this address in bytes."""
    count = length(books, shelf)
    for first in range(0, count, 1 << shelf.shift):
        start = books[shelf.at + TABLE + (first >> shelf.shift)] * UNIT
        within, past = divmod(address - start, shelf.block_bytes)
        if start and past == 0 and 0 <= within < min(1 << shelf.shift, count - first):
            return i32(first + within)
    raise ValueError(f"no item of this list is at the address {address}")


def block_in(chunk: Any, shelf: Shelf, index: Any) -> Any:
    return chunk + (index & (1 << shelf.shift) - 1) * (shelf.block_bytes // UNIT)


def out_of_memory(shelf: Shelf) -> MemoryError:
    return MemoryError(f"the pool of {shelf.pool_bytes} bytes is used up; raise pool_bytes=")


@evaluated
def linked(link: Any, books: Any, shelf: Shelf) -> Any:
    """The block that a link leads to. If there is none yet, it gets one."""
    block = link[0]
    return block if block > 0 else _link(link, books, shelf)


@func
def _link(link: Any, books: Any, shelf: Shelf) -> Any:
    """A link goes from empty to busy, to a ticket with a block's index, and to that block's address."""
    while (state := atomic_load(link, 0)) <= 0:
        if state == _EMPTY:
            if atomic_compare_exchange(link, 0, _EMPTY, _BUSY) == _EMPTY:
                atomic_store(link, 0, _freed_block_or_ticket(books, shelf))
        elif state != _BUSY and (chunk := chunk_of(books, shelf, _FIRST_TICKET - state)) != PENDING:
            block = _EMPTY if chunk == REFUSED else block_in(chunk, shelf, _FIRST_TICKET - state)
            atomic_compare_exchange(link, 0, state, block)
            if chunk == REFUSED and atomic_load(books, shelf.at + FREE) <= 0:
                raise out_of_memory(shelf)
    return state


def _freed_block_or_ticket(books: Any, shelf: Shelf) -> Any:
    """Blocks are freed only between kernels, so the stack cannot grow meanwhile."""
    if atomic_load(books, shelf.at + FREE) > 0:
        if (free := atomic_sub(books, shelf.at + FREE, 1)) > 0:
            return i32(books[shelf.stack + free - 1])
        atomic_max(books, shelf.at + FREE, 0)
    return _FIRST_TICKET - reserve(books, shelf)


@evaluated
def unlink(link: Any, retired: Any, shelf: Shelf, is_contested: bool) -> None:
    """Its block is only noted, as other threads may still be writing there."""
    block = link[0]
    if block > 0 and (not is_contested or atomic_compare_exchange(link, 0, block, _EMPTY) == block):
        if not is_contested:
            link[0] = _EMPTY
        retired[shelf.retired + 1 + atomic_add(retired, shelf.retired, 1)] = block
