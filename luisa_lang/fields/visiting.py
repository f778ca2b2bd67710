"""Goes through the active cells of a node. Written in the language.

Before such a dispatch, each sparse node on the way down lists its active cells, given its parent's. Their
number stays on the device: a fixed team of threads shares out the list, so the host does not wait.
"""

from collections.abc import Iterator
from typing import Any

from luisa_lang.extend import Domain
from luisa_lang.fields import teams
from luisa_lang.fields.cells import divided
from luisa_lang.fields.teams import Group
from luisa_lang.language import atomic_add, dispatch_id, dispatch_size, i32, kernel, u32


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


def positions(thread: Any, size: Any, cells: Any, listing: Any) -> Iterator[Any]:
    """What `dispatch_id()` gives, in turn."""
    if listing is None:
        yield teams.in_memory_order(cells.grid, thread)
    else:
        for cell, _ in active_cells(thread, size, cells.grid, listing, 1):
            yield teams.position_of(cells.grid, cell)


@kernel(checked=False)
def visit_active_cells(cells: Any, listing: Any) -> None:
    for position in positions(dispatch_id(), dispatch_size(), cells, listing):
        Domain.visit(position)


@kernel(checked=False)
def clear_listings(counts: Any) -> None:
    counts[dispatch_id().x] = 0


@kernel(checked=False)
def list_active_cells(cells: Any, parents: Any, listing: Any) -> None:
    turns, slots = teams.listers(cells.grid), teams.group_size(cells.grid)
    for parent, turn in active_cells(dispatch_id(), dispatch_size(), cells.grid.parent, parents, turns):
        first, end = u32(turn * slots), u32(cells.used_slots(parent))
        while first < end:
            if mask := cells.mask(parent, i32(first), slots):
                if (number := atomic_add(listing.count, 0, 1)) >= len(listing.groups):
                    raise MemoryError("there are more active cells than the pool can hold; raise pool_bytes=")
                listing.groups[number] = Group(parent, first, mask)
            first += turns * slots
