"""How threads share out the active cells of a node, and how many of those there can be."""

import math
from typing import Any, NamedTuple

from luisa_lang.extend import cast, runs_natively
from luisa_lang.fields.cells import Coordinates, digits_of, divided, joined
from luisa_lang.fields.layouts import MASK_BITS, Grid
from luisa_lang.fields.specs import NodeKind
from luisa_lang.language import Device, i32, int3, struct, u32, warp_lane_count

runs_natively(__name__)

_GROUPS_IN_GAPS = 1 << 18  # a write far past a list's end makes cells active that have no memory
_MOST_LISTERS = 1 << 12  # for all lists of a dynamic node together, unless there are more lists
_PIECE_CELLS = 64
_MORE_ROWS = 4


@struct
class Group:
    """Neighbouring slots of one container, with a bit for each that is active."""

    parent: int3
    first: i32
    mask: u32


class ActiveList(NamedTuple):
    groups: Any
    count: Any  # an array of one


class Team(NamedTuple):
    """A row of the dispatch, which works on `groups` groups at a time."""

    lanes: int  # for each group
    groups: int


def group_size(grid: Grid) -> int:
    level = grid.level
    return min(MASK_BITS, level.slots) if level.is_last and level.kind is not NodeKind.POINTER else 1


def works_by_piece(device: Device) -> bool:
    """Whether a thread should take many neighbouring cells, as suits the CPU's cores."""
    return device.driver.is_compiled and device.space.is_host


def span_for(device: Device, grid: Grid) -> int:
    """How many groups a thread lists at a time. It divides the number in a container."""
    is_whole = grid.level.kind is not NodeKind.DYNAMIC
    return math.gcd(_groups_in(grid), MASK_BITS) if is_whole and works_by_piece(device) else 1


def _groups_in(grid: Grid) -> int:
    return -(-grid.level.slots // group_size(grid))


def listers(grid: Grid, span: int) -> int:
    """How many threads look through one container."""
    groups = _groups_in(grid) // span
    if grid.parent is None or grid.level.kind is not NodeKind.DYNAMIC:
        return groups
    return max(min(groups, _MOST_LISTERS // most_cells(grid.parent)), 1)


def most_cells(grid: Grid) -> int:
    level = grid.level
    cells = level.slots * (most_cells(grid.parent) if grid.parent else 1)
    return min(cells, level.tables[-1].slab.capacity * level.chunk) if level.tables else cells


def most_groups(grid: Grid) -> int:
    assert grid.parent is not None
    size, containers = group_size(grid), most_cells(grid.parent)
    in_memory = most_cells(grid) // size + containers * (size > 1)
    gaps = _GROUPS_IN_GAPS * (grid.level.kind is NodeKind.DYNAMIC)
    return min(containers * _groups_in(grid), in_memory + gaps)


def axes_in_memory(grid: Grid) -> list[int]:
    """The axes in the order of memory. The last varies fastest."""
    return [*dict.fromkeys(axis for each in grid.path[::-1] for axis in each.level.axes[::-1])][::-1]


def _inner(grid: Grid) -> list[int]:
    """How many cells lie in each of the nearest sparse node, along those axes."""
    outer = grid.sparse.extent if grid.sparse else (1, 1, 1)
    return [grid.extent[axis] // outer[axis] for axis in axes_in_memory(grid)]


def team(grid: Grid, turns: int) -> Team:
    lanes = (group_size(grid.sparse) if grid.sparse else 1) * math.prod(_inner(grid)) * turns
    return Team(lanes, max(warp_lane_count() // lanes, 1) if grid.sparse else 1)


def rows_for(device: Device, width: int, most: int) -> int:
    """Enough rows of so many threads to fill the device."""
    return max(min(device.driver.rows_to_fill(width), most), 1)


def size_for(device: Device, grid: Grid, turns: int) -> tuple[int, int, int]:
    lanes, groups = team(grid, turns)
    most = -(-most_groups(grid.sparse) // groups) if grid.sparse else 1
    return lanes * groups, rows_for(device, lanes * groups, most), 1


def size_by_piece(device: Device, grid: Grid) -> tuple[int, int, int]:
    """There are many rows, so that the launch is large enough for each core to get private sums."""
    width = warp_lane_count()
    return width, min(_MORE_ROWS * device.driver.rows_to_fill(width), -(-most_cells(grid) // width)), 1


def least_shift(lanes: int) -> int:
    """A large group is dealt out to neighbouring threads, which would otherwise compete for cache sets."""
    return min((lanes - 1) // _PIECE_CELLS, warp_lane_count() - 1).bit_length()


def is_in(grid: Grid, turns: int, group: Any, lane: Any) -> Any:
    assert grid.sparse is not None
    bit, _ = divided(lane, math.prod(_inner(grid)) * turns)
    return group_size(grid.sparse) == 1 or group.mask >> cast(bit, u32) & 1 != 0


def cell_in(grid: Grid, turns: int, group: Any, lane: Any) -> tuple[Coordinates, Any]:
    """The cell that a lane has in a group, and its turn there."""
    inner, cell = _inner(grid), [0, 0, 0]
    if grid.sparse and group_size(grid.sparse) > 1:
        bit, *digits, turn = digits_of(lane, [MASK_BITS, *inner, turns])
    else:
        bit, *digits, turn = 0, *digits_of(lane, [*inner, turns])
    if grid.sparse:
        assert grid.sparse.parent is not None
        parent = [x if n > 1 else 0 for x, n in zip(group.parent, grid.sparse.parent.extent, strict=True)]
        cell = list(joined(grid.sparse.level, parent, group.first + bit))
    for axis, extent, digit in zip(axes_in_memory(grid), inner, digits, strict=True):
        cell[axis] = cell[axis] * extent + digit
    return tuple(cell), turn


def position_of(grid: Grid, cell: Coordinates) -> tuple[Any, ...]:
    return (*(cell[axis] for axis in grid.axes), 0, 0, 0)[:3]


def whole_size(grid: Grid) -> tuple[int, int, int]:
    """A thread for every cell, with x along the axis that varies fastest in memory."""
    x, y, z, *_ = *(grid.extent[axis] for axis in axes_in_memory(grid)[::-1]), 1, 1, 1
    return x, y, z


def in_memory_order(grid: Grid, thread: Any) -> tuple[Any, ...]:
    """The position of the cell that a thread has in a dispatch of `whole_size`."""
    cell = dict(zip(axes_in_memory(grid)[::-1], thread, strict=False))
    return position_of(grid, [cell.get(axis) for axis in range(3)])
