"""Lists of equal blocks, which take power-of-two chunks from a pool as they grow. Written in the language.

Addresses in the pool count in units, and 0 is none. A *slab* is such a list. Its counters and tables
are in one array of i64, `books`.

A fault or Ctrl-C can stop a thread at the top of any loop. So none is entered while others wait for this
thread, and whatever is left half done, any later thread can finish.
"""

from typing import Any, NamedTuple

from luisa_lang import language as lc
from luisa_lang.extend import Role, evaluated, load_as
from luisa_lang.language import atomic_add, atomic_compare_exchange, atomic_load, atomic_max, i32

UNIT = 16  # bytes

TAKEN, WITHHELD = 0, 1
"""Where the books say how many units of the pool have been asked for, and how many have no memory yet."""
COUNT, CUT, FREE, TABLE = range(4)
"""A slab's entries: blocks reserved, capacity lost as the pool ran out, blocks freed, chunks' addresses."""

PENDING, REFUSED = 0, -1
_EMPTY, _BUSY, _FIRST_TICKET = 0, -1, -2


class Slab(NamedTuple):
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
def reserve(books: Any, slab: Slab) -> Any:
    """The index of a new block. Whoever gets the first of a chunk takes that chunk from the pool."""
    index = atomic_add(books, slab.at + COUNT, 1)
    entry = slab.at + TABLE + (index >> slab.shift)
    if index < slab.capacity and index & (1 << slab.shift) - 1 == 0 and atomic_load(books, entry) == 0:
        taken = atomic_add(books, TAKEN, slab.chunk_units)
        if taken + slab.chunk_units <= slab.pool_bytes // UNIT - atomic_load(books, WITHHELD):
            lc.atomic_store(books, entry, slab.pool_start + taken)
        else:
            atomic_max(books, slab.at + CUT, slab.capacity - index)
    return i32(min(index, slab.capacity))


@evaluated
def length(books: Any, slab: Slab) -> Any:
    return min(atomic_load(books, slab.at + COUNT), slab.capacity - atomic_load(books, slab.at + CUT))


def chunk_of(books: Any, slab: Slab, index: Any) -> Any:
    """The address of a reserved block's chunk, or `PENDING` or `REFUSED`."""
    chunk = atomic_load(books, slab.at + TABLE + (index >> slab.shift))
    is_cut = chunk == PENDING and index >= slab.capacity - atomic_load(books, slab.at + CUT)
    return REFUSED if is_cut else i32(chunk)


@evaluated
def awaited_chunk(books: Any, slab: Slab, index: Any) -> Any:
    chunk = i32(books[slab.at + TABLE + (index >> slab.shift)])
    while chunk == PENDING:
        chunk = chunk_of(books, slab, index)
    if chunk == REFUSED:
        raise out_of_memory(slab)
    return chunk


@evaluated
def index_at(books: Any, slab: Slab, address: Any) -> Any:
    """The index of the block at this address in bytes."""
    count = length(books, slab)
    for first in range(0, count, 1 << slab.shift):
        start = books[slab.at + TABLE + (first >> slab.shift)] * UNIT
        within, past = divmod(address - start, slab.block_bytes)
        if start and past == 0 and 0 <= within < min(1 << slab.shift, count - first):
            return i32(first + within)
    raise ValueError(f"no item of this list is at the address {address}")


def block_in(chunk: Any, slab: Slab, index: Any) -> Any:
    return chunk + (index & (1 << slab.shift) - 1) * (slab.block_bytes // UNIT)


def out_of_memory(slab: Slab) -> MemoryError:
    cause = f"the pool of {slab.pool_bytes} bytes is used up, or on a GPU the part of it that has memory"
    return MemoryError(f"{cause}; pass a large enough pool_bytes=")


@evaluated
def linked(link: Any, books: Any, slab: Slab) -> Any:
    """The block that a link leads to. If there is none yet, it gets one."""
    block = load_as(Role.MADE_LINK, link._place_, i32)
    return block if block > 0 else _link(link, books, slab)


def followed(link: Any) -> Any:
    """The block that a link leads to, or the block of zeros."""
    return lc.max(load_as(Role.LINK, link._place_, i32), 0)


@lc.func
def _link(link: Any, books: Any, slab: Slab) -> Any:
    """A link goes from empty to busy, to a ticket with a block's index, and to that block's address."""
    while (state := atomic_load(link, 0)) <= 0:
        if state == _EMPTY:
            if atomic_compare_exchange(link, 0, _EMPTY, _BUSY) == _EMPTY:
                lc.atomic_store(link, 0, _freed_block_or_ticket(books, slab))
        elif state != _BUSY and (chunk := chunk_of(books, slab, _FIRST_TICKET - state)) != PENDING:
            block = _EMPTY if chunk == REFUSED else block_in(chunk, slab, _FIRST_TICKET - state)
            atomic_compare_exchange(link, 0, state, block)
            if chunk == REFUSED and atomic_load(books, slab.at + FREE) <= 0:
                raise out_of_memory(slab)
    return state


def _freed_block_or_ticket(books: Any, slab: Slab) -> Any:
    """Blocks are freed only between kernels, so the stack cannot grow meanwhile."""
    if atomic_load(books, slab.at + FREE) > 0:
        if (free := lc.atomic_sub(books, slab.at + FREE, 1)) > 0:
            return i32(books[slab.stack + free - 1])
        atomic_max(books, slab.at + FREE, 0)
    return _FIRST_TICKET - reserve(books, slab)


@evaluated
def unlink(link: Any, retired: Any, slab: Slab, is_contested: bool) -> None:
    """Empty a link. Its block is only retired, not freed, as other threads may still be writing there."""
    block = link[0]
    if block > 0 and (not is_contested or atomic_compare_exchange(link, 0, block, _EMPTY) == block):
        if not is_contested:
            link[0] = _EMPTY
        retired[slab.retired + 1 + atomic_add(retired, slab.retired, 1)] = block
