"""Reads what a tree holds as a series of records, and writes those to a new tree of the same outline.

The nodes come in the outline's order. A sparse one begins with a record of its activity: the length of each
list, or else the step from each active cell's position to the next, as compressed i64. Then each number or
word that is placed in the node has a record, with its bits in each active cell. All is little-endian.
"""

import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from luisa_lang.extend import cells_of, note_read
from luisa_lang.fields.cells import HostCells, divided
from luisa_lang.fields.columns import Column
from luisa_lang.fields.layouts import MASK_BITS
from luisa_lang.fields.numbering import Numbered, slots_of
from luisa_lang.fields.specs import Component, NodeKind, NodeSpec, WordSpec
from luisa_lang.fields.storage import TreeMemory
from luisa_lang.language import Command, dispatch_id, i32, i64, kernel, sizeof, u32

Record = list[Any]
"""Pieces of bytes."""

_FASTEST = 1


def _words_for(slots: int) -> int:
    return -(-slots // MASK_BITS)


@kernel(checked=False)
def read_masks(node: Numbered, masks: Any) -> None:
    """A bit for each slot, in whole words for each container."""
    n, level = dispatch_id().x, node.cells.grid.level
    number, word = divided(n, _words_for(level.slots))
    parent, first, mask = node.parent(i64(number)), word * MASK_BITS, u32(0)
    if level.kind is NodeKind.BITMASKED:
        mask = node.cells.mask(parent, first, MASK_BITS)
    else:
        for bit in range(min(MASK_BITS, level.slots - first)):
            mask |= node.cells.mask(parent, first + i32(bit), 1) << u32(bit)
    masks[n] = mask


@kernel(checked=False)
def read_lengths(node: Numbered, lengths: Any) -> None:
    lengths[dispatch_id().x] = node.cells.used_slots(node.parent(i64(dispatch_id().x)))


@kernel(checked=False)
def write_lengths(node: Numbered, lengths: Any) -> None:
    if length := lengths[dispatch_id().x]:
        node.cells.container(node.parent(i64(dispatch_id().x)), True).store(i32, i32(length))


@kernel(checked=False)
def activate_cells(node: Numbered) -> None:
    node.place(i64(dispatch_id().x), True)


def read_contents(tree: TreeMemory, root: NodeSpec) -> list[Record]:
    records: list[Record] = []
    for array in tree.memory():  # the kernels below move bits, which a tape does not follow
        note_read(array)

    def read_activity(node: Numbered, parents: int) -> Any:
        level = node.cells.grid.level
        if level.kind is NodeKind.DYNAMIC:
            lengths = tree.device.create_buffer(i64, parents)
            tree.run([read_lengths(node, lengths).dispatch(parents)])
            positions = _positions_in_lists(numbers := lengths.numpy(), level.slots)
        else:
            words = _words_for(level.slots)
            masks = tree.device.create_buffer(u32, parents * words)
            tree.run([read_masks(node, masks).dispatch(len(masks))])
            positions = _positions_in_masks(masks.numpy(), words, level.slots)
            numbers = np.diff(positions, prepend=0)
        records.append([zlib.compress(numbers.tobytes(), _FASTEST)])
        return tree.device.from_numpy(positions)

    for column in _columns(tree, root, 1, (), read_activity):
        records.append(column.read())
    return records


def write_contents(tree: TreeMemory, root: NodeSpec, records: Iterator[memoryview]) -> None:
    def write_activity(node: Numbered, parents: int) -> Any:
        level, numbers = node.cells.grid.level, np.frombuffer(zlib.decompress(next(records)), np.int64)
        if level.kind is NodeKind.DYNAMIC:
            tree.run([write_lengths(node, tree.device.from_numpy(numbers)).dispatch(parents)])
            return tree.device.from_numpy(_positions_in_lists(numbers, level.slots))
        positions = tree.device.from_numpy(np.cumsum(numbers))
        tree.run(
            [activate_cells(Numbered(node.cells, (*node.positions, positions))).dispatch(len(positions))]
        )
        return positions

    # Lists take their memory as they are written, and only a first submission finds all of a GPU's pool.
    for_lists: list[Command] = []
    for column in _columns(tree, root, 1, (), write_activity):
        if any(grid.level.kind is NodeKind.DYNAMIC for grid in column.items.cells.grid.path):
            for_lists += column.writes(next(records))
        else:
            column.write(next(records))
    tree.run(for_lists)


def _columns(
    tree: TreeMemory,
    node: NodeSpec,
    count: int,
    positions: tuple[Any, ...],
    activity: Callable[[Numbered, int], Any],
) -> Iterator[Column]:
    """Those at and below a node with `count` active cells. `activity` gives a sparse node's positions."""
    for piece, width in _numbers_in(node):
        grid, offset, _ = tree.plan.locations[piece.field][piece.at]
        cells = Numbered(HostCells(grid, tree.arrays(grid)), positions)
        yield Column(tree.device, tree.run, cells, count, offset, width)
    for child in node.nodes():
        grid = tree.plan.grids[child]
        if child.kind.is_sparse:
            own = activity(Numbered(HostCells(grid, tree.arrays(grid)), positions), count)
            yield from _columns(tree, child, len(own), (*positions, own), activity)
        else:
            yield from _columns(tree, child, count * slots_of(grid), positions, activity)


def _numbers_in(node: NodeSpec) -> Iterator[tuple[Component, int]]:
    """Each number of a cell, or the first of each word, and the bytes of that number or word."""
    for child in node.children:
        if isinstance(child, Component):
            for at, kind in cells_of(child.element):
                yield Component(child.field, child.at + at, kind), sizeof(kind)
        elif isinstance(child, WordSpec) and child.groups:
            yield child.groups[0][1][0], child.word_bits // 8


def _positions_in_lists(lengths: NDArray[Any], slots: int) -> NDArray[Any]:
    shifts = np.arange(len(lengths)) * slots - (np.cumsum(lengths) - lengths)
    positions: NDArray[Any] = np.arange(lengths.sum()) + np.repeat(shifts, lengths)
    return positions


def _positions_in_masks(masks: NDArray[Any], words: int, slots: int) -> NDArray[Any]:
    used = np.flatnonzero(masks)
    rows, bits = np.divmod(
        np.flatnonzero(np.unpackbits(masks[used].view(np.uint8), bitorder="little")), MASK_BITS
    )
    positions: NDArray[Any] = (used // words * slots + used % words * MASK_BITS)[rows] + bits
    return positions
