"""The kernels that give blocks back, and clean them first. Each row of threads takes a block at a time."""

from collections.abc import Iterator
from typing import Any

from luisa_lang.fields import chunks
from luisa_lang.fields.chunks import COUNT, FREE, UNIT, Slab
from luisa_lang.language import dispatch_id, dispatch_size, kernel


def _zero(units: Any, block: Any, slab: Slab) -> None:
    for unit in range(dispatch_id().x, slab.block_bytes // UNIT, dispatch_size().x):
        units[block + unit] = 0


# After a kernel that has deactivated, from the top of the tree down


@kernel(checked=False)
def retire_inner_blocks(cells: Any, depth: int) -> None:
    table, retired = cells.grid.level.tables[depth], cells.arrays.retired
    for number in range(dispatch_id().y, retired[table.slab.retired], dispatch_size().y):
        block = cells.block(retired[table.slab.retired + 1 + number])
        cells.unlink(block, table.inside, dispatch_id().x, dispatch_size().x, is_contested=False)


@kernel(checked=False)
def clean_retired_blocks(units: Any, books: Any, retired: Any, slab: Slab) -> None:
    for number in range(dispatch_id().y, retired[slab.retired], dispatch_size().y):
        block = retired[slab.retired + 1 + number]
        _zero(units, block, slab)
        if dispatch_id().x == 0:
            books[slab.stack + books[slab.at + FREE] + number] = block


@kernel(checked=False)
def free_retired_blocks(books: Any, retired: Any, slabs: tuple[Slab, ...]) -> None:
    for slab in slabs:
        books[slab.at + FREE] += retired[slab.retired]
        retired[slab.retired] = 0


# To deactivate a whole node. Cut short, this leaks blocks, but hands out none that is in use or dirty.


def _blocks(books: Any, slab: Slab) -> Iterator[Any]:
    """This row's share of all that have been handed out, whether or not a link still leads to them."""
    for index in range(dispatch_id().y, min(books[slab.at + COUNT], slab.capacity), dispatch_size().y):
        if chunk := books[slab.at + chunks.TABLE + (index >> slab.shift)]:
            yield chunks.block_in(chunk, slab, index)


@kernel(checked=False)
def clear_containers(cells: Any) -> None:
    if (slab := cells.grid.containers.slab) is None:
        cells.clear_containers(None, dispatch_id().x, dispatch_size().x)
    else:
        for block in _blocks(cells.arrays.books, slab):
            cells.clear_containers(block, dispatch_id().x, dispatch_size().x)


@kernel(checked=False)
def clean_all_blocks(units: Any, books: Any, slab: Slab) -> None:
    for block in _blocks(books, slab):
        _zero(units, block, slab)


@kernel(checked=False)
def reset_slabs(books: Any, retired: Any, slabs: tuple[Slab, ...]) -> None:
    for slab in slabs:
        books[slab.at + COUNT] = books[slab.at + FREE] = retired[slab.retired] = 0
