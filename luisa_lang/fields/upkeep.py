"""The kernels that give blocks back, and clean them first. Each row of threads takes a block at a time."""

from collections.abc import Iterator
from typing import Any

from luisa_lang.fields import chunks
from luisa_lang.fields.chunks import COUNT, FREE, UNIT, Shelf
from luisa_lang.intrinsics.threads import dispatch_id, dispatch_size
from luisa_lang.runtime.kernel import kernel


def _zero(units: Any, block: Any, shelf: Shelf) -> None:
    for unit in range(dispatch_id().x, shelf.block_bytes // UNIT, dispatch_size().x):
        units[block + unit] = 0


# After a kernel that has deactivated, from the top of the tree down


@kernel(checked=False)
def retire_inner_blocks(cells: Any, depth: int) -> None:
    hop, retired = cells.grid.level.hops[depth], cells.arrays.retired
    for number in range(dispatch_id().y, retired[hop.shelf.retired], dispatch_size().y):
        block = cells.block(retired[hop.shelf.retired + 1 + number])
        cells.unlink(block, hop.inside, dispatch_id().x, dispatch_size().x, is_contested=False)


@kernel(checked=False)
def clean_retired_blocks(units: Any, books: Any, retired: Any, shelf: Shelf) -> None:
    for number in range(dispatch_id().y, retired[shelf.retired], dispatch_size().y):
        block = retired[shelf.retired + 1 + number]
        _zero(units, block, shelf)
        if dispatch_id().x == 0:
            books[shelf.stack + books[shelf.at + FREE] + number] = block


@kernel(checked=False)
def free_retired_blocks(books: Any, retired: Any, shelves: tuple[Shelf, ...]) -> None:
    for shelf in shelves:
        books[shelf.at + FREE] += retired[shelf.retired]
        retired[shelf.retired] = 0


# To deactivate a whole node. Cut short, this leaks blocks, but hands out none that is in use or dirty.


def _blocks(books: Any, shelf: Shelf) -> Iterator[Any]:
    """This row's share of all that have been handed out, whether or not a link still leads to them."""
    for index in range(dispatch_id().y, min(books[shelf.at + COUNT], shelf.capacity), dispatch_size().y):
        if chunk := books[shelf.at + chunks.TABLE + (index >> shelf.shift)]:
            yield chunks.block_in(chunk, shelf, index)


@kernel(checked=False)
def clear_containers(cells: Any) -> None:
    if (shelf := cells.grid.containers.shelf) is None:
        cells.clear_containers(None, dispatch_id().x, dispatch_size().x)
    else:
        for block in _blocks(cells.arrays.books, shelf):
            cells.clear_containers(block, dispatch_id().x, dispatch_size().x)


@kernel(checked=False)
def clean_all_blocks(units: Any, books: Any, shelf: Shelf) -> None:
    for block in _blocks(books, shelf):
        _zero(units, block, shelf)


@kernel(checked=False)
def clear_shelves(books: Any, retired: Any, shelves: tuple[Shelf, ...]) -> None:
    for shelf in shelves:
        books[shelf.at + COUNT] = books[shelf.at + FREE] = retired[shelf.retired] = 0
