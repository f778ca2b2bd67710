"""Goes through the active cells of a node. Written in the language.

Before such a dispatch, each sparse node on the way down lists its active cells, given its parent's. Their
number stays on the device: a fixed team of threads shares out the list, so the host does not wait.

On a GPU, neighbouring threads take neighbouring cells, so that their accesses coalesce. On the CPU each
thread goes through a whole piece of a group, so a block is fetched once. Lanes gather there anyway, and this
puts them at the same place in different blocks, where they tend to take the same branches.
"""

from collections.abc import Iterator
from typing import Any

from luisa_lang.extend import Domain
from luisa_lang.fields import teams
from luisa_lang.fields.cells import divided
from luisa_lang.fields.teams import Group
from luisa_lang.language import (
    atomic_add,
    comptime,
    copy,
    ctz,
    dispatch_id,
    dispatch_size,
    i32,
    i64,
    kernel,
    popcount,
    u32,
)


def active_cells(thread: Any, size: Any, grid: Any, listing: Any, turns: int) -> Iterator[tuple[Any, Any]]:
    """This thread's share of the cells. Each cell goes to `turns` threads, with a number for each."""
    team = teams.team(grid, turns)
    number, lane = divided(thread.x, team.lanes)
    if listing is None:
        yield teams.cell_in(grid, turns, None, lane)
        return
    count = min(listing.count[0], i32(len(listing.groups)))
    share = -(-count // (size.y * team.groups)) * team.groups
    number += thread.y * share
    end = min((thread.y + 1) * share, count)
    while number < end:
        if teams.is_in(grid, turns, listing.groups[number], lane):
            yield teams.cell_in(grid, turns, listing.groups[number], lane)
        number += team.groups


def cells_by_piece(thread: Any, size: Any, grid: Any, listing: Any) -> Iterator[Any]:
    """This thread's share of the cells. Each group has `1 << shift` pieces, and more if groups are few."""
    lanes, count = teams.team(grid, 1).lanes, min(listing.count[0], i32(len(listing.groups)))
    shift = i32(teams.least_shift(lanes))
    while 1 << shift < lanes and i64(count) << shift < size.y:
        shift += 1
    pieces = i64(count) << shift
    bundles = (pieces + size.x - 1) // size.x
    piece = bundles * thread.y // size.y * size.x + thread.x
    end = min(bundles * (thread.y + 1) // size.y * size.x, pieces)
    while piece < end:
        group, part = copy(listing.groups[i32(piece >> shift)]), i32(piece) & (1 << shift) - 1
        for step in range((lanes - 1 >> shift) + 1):
            lane = (i32(step) << shift) + part
            if lane < lanes and teams.is_in(grid, 1, group, lane):
                yield teams.cell_in(grid, 1, group, lane)[0]
        piece += size.x


def positions(thread: Any, size: Any, cells: Any, listing: Any, by_piece: bool) -> Iterator[Any]:
    """What `dispatch_id()` gives, in turn."""
    if listing is None:
        yield teams.in_memory_order(cells.grid, thread)
    elif by_piece:
        for cell in cells_by_piece(thread, size, cells.grid, listing):
            yield teams.position_of(cells.grid, cell)
    else:
        for cell, _ in active_cells(thread, size, cells.grid, listing, 1):
            yield teams.position_of(cells.grid, cell)


@kernel(checked=False)
def visit_active_cells(cells: Any, listing: Any, by_piece: bool) -> None:
    for position in positions(dispatch_id(), dispatch_size(), cells, listing, by_piece):
        Domain.visit(position)


@kernel(checked=False)
def clear_listings(counts: Any) -> None:
    counts[dispatch_id().x] = 0


@kernel(checked=False, simd_width=1)
def list_active_cells(cells: Any, parents: Any, listing: Any, span: int) -> None:
    """A thread looks at `span` groups at a time, and takes their places in the list at once."""
    span = comptime(span)
    turns, slots = teams.listers(cells.grid, span), teams.group_size(cells.grid)
    for parent, turn in active_cells(dispatch_id(), dispatch_size(), cells.grid.parent, parents, turns):
        first, end = u32(turn * span * slots), u32(cells.used_slots(parent))
        while first < end:
            found = u32(0)
            for n in range(span):
                found |= u32(cells.mask(parent, i32(first) + i32(n) * slots, slots) != 0) << u32(n)
            if found:
                _list_groups(cells, parent, i32(first), found, listing)
            first += turns * span * slots


def _list_groups(cells: Any, parent: Any, first: Any, found: Any, listing: Any) -> None:
    """`found` has a bit for each group from the slot `first` on."""
    slots, number = teams.group_size(cells.grid), atomic_add(listing.count, 0, i32(popcount(found)))
    while found:
        if number >= len(listing.groups):
            raise MemoryError("there are more active cells than the pool can hold; raise pool_bytes=")
        own = first + i32(ctz(found)) * slots
        listing.groups[number] = Group(parent, own, cells.mask(parent, own, slots))
        number, found = number + 1, found & found - 1
