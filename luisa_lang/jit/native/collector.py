"""Allocates the memory of arrays and containers, and frees what no root can reach.

Each call, and each worker of a parallel loop, has an arena. So nothing is counted or locked, and a fault
needs no clean-up. An *owner* is the address of a block, or 0, or a Python object's address plus 1.
"""

import mmap
from typing import Any

from bytecode_frontend.values.kinds import i32
from luisa_lang.jit.native import spares
from luisa_lang.jit.native.layouts import Arena, Block, call_api
from luisa_lang.jit.native.machine import Native, Words, call_c

HEADER, ALIGNMENT = 64, 32
_CHUNK, _SMALL = 4096, 512
"""Small arrays are cut from chunks, and a chunk lives as long as any of its arrays."""
_BEFORE_CHUNKS = 2048
"""So many bytes are allocated singly at first, so that a small result does not keep a chunk alive."""
_LEAST_ALLOWANCE = 64 * 1024
_HUGE_PAGES, _LEAST_HUGE, _PAGE = getattr(mmap, "MADV_HUGEPAGE", 0), 1 << 22, mmap.PAGESIZE
_END = 1  # of the list of blocks that are marked, and not yet traced


def data_of(block: Any) -> Any:
    """Exported C++ has the same rule, in its own `Arena`."""
    return (block + HEADER + ALIGNMENT - 1) & -ALIGNMENT


@Native
def allocate(at: Any, size: Any, stride: Any, mask: Any) -> Any:
    """Gives the owner, or 0 if there is no memory. The arena's `last` is then the address."""
    arena = Arena(at)
    is_small = size <= _SMALL and not mask and (arena.allowance != 0 or arena.spent > _BEFORE_CHUNKS)
    if not is_small or not arena.chunk or arena.cursor + size > data_of(arena.chunk) + _CHUNK:
        block = _new_block(at, _CHUNK if is_small else size)
        if block and mask:
            header = Block(block)
            header.stride, header.mask = stride, mask
            call_c("memset", int, data_of(block), 0, size)
        if not (block and is_small):
            arena.last = data_of(block)
            return block
        arena.chunk, arena.cursor = block, data_of(block)
    arena.last = arena.cursor
    arena.cursor += (size + 15) & -16
    return arena.chunk


def _new_block(at: Any, size: Any) -> Any:
    arena, block = Arena(at), 0
    if arena.spent + size > arena.allowance + _LEAST_ALLOWANCE and arena.blocks:
        block = collect(at, size)
    if not (block := block or spares.take(size)):
        room = spares.capacity(size)
        block = on_huge_pages(call_c("malloc", int, HEADER + ALIGNMENT + room), room)
    if block:
        header = Block(block)
        header.next, header.arena, header.size = arena.blocks, at, size
        header.mark = header.mask = header.capsule = header.foreign = 0
        arena.blocks = block
        arena.spent += HEADER + size
    return block


def on_huge_pages(block: Any, size: Any) -> Any:
    """As NumPy does, it asks for them, since they are several times quicker to touch first."""
    if _HUGE_PAGES and block and size >= _LEAST_HUGE:
        call_c("madvise", i32, block & -_PAGE, size + (block & _PAGE - 1), i32(_HUGE_PAGES))
    return block


def _marked(at: Any, owner: Any, pending: Any) -> Any:
    if owner == 0 or owner & 1 or Block(owner).arena != at or Block(owner).mark:
        return pending
    Block(owner).mark = pending
    return owner


@Native
def collect(at: Any, wanted: Any) -> Any:
    """Mark and sweep. Gives a dead block of the wanted size, whose pages are already mapped, or else 0.

    The next collection comes once as much has been allocated as this one had to look at. So large arrays are
    freed at once, and the time stays in proportion to the allocations.
    """
    arena, work = Arena(at), 1
    pending, frame = _marked(at, arena.chunk, _END), arena.frame
    while frame:
        for position in range(Words(frame)[1]):
            pending = _marked(at, Words(frame)[2 + position], pending)
        frame, work = Words(frame)[0], work + HEADER
    while pending != _END:
        block, words = Block(pending), Words(data_of(pending))
        pending, work = block.mark, work + HEADER + (block.size if block.mask else 0)
        for position in range(block.size // 8 if block.mask else 0):
            if block.mask >> position % block.stride & 1:
                pending = _marked(at, words[position], pending)
    following, spare = arena.blocks, 0
    arena.blocks, arena.spent, arena.allowance = 0, 0, work
    while current := following:
        block = Block(current)
        following = block.next
        if block.mark:
            block.mark, block.next, arena.blocks = 0, arena.blocks, current
        elif block.size == wanted and not (spare or block.capsule or block.foreign):
            spare = current
        else:
            _drop(current)
    return spare


def _drop(block: Any) -> None:
    if Block(block).capsule:
        call_api("Py_DecRef", None, Block(block).capsule)
    else:
        _free(block)


def _free(block: Any) -> None:
    if Block(block).foreign & 1:  # then the program holds the GIL
        call_api("Py_DecRef", None, Block(block).foreign - 1)
    elif Block(block).foreign:
        call_api("NRT_MemInfo_release", None, Block(block).foreign)
    spares.give(block)


@Native
def release(at: Any) -> None:
    following = Arena(at).blocks
    while current := following:
        following = Block(current).next
        _drop(current)


@Native
def free_capsule(capsule: Any) -> None:
    """A block that has been handed to Python lives as long as its capsule."""
    _free(call_api("PyCapsule_GetPointer", int, capsule, 0))
