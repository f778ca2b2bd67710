"""An allocated tree: its arrays, and the commands that list, clean and clear them."""

import functools
import itertools
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from luisa_lang.extend import Domain, MaintainedBuffer, require_host, resident_buffer, track_usage
from luisa_lang.fields import teams, transfers, upkeep, visiting
from luisa_lang.fields.cells import Arrays, HostCells, index_of
from luisa_lang.fields.chunks import UNIT, WITHHELD, Slab
from luisa_lang.fields.layouts import Grid
from luisa_lang.fields.planning import Plan
from luisa_lang.fields.specs import NodeSpec
from luisa_lang.fields.teams import ActiveList, Group
from luisa_lang.language import Buffer, Command, Device, float4, i32, i64, int3, u8

_MAX_THREADS, _MAX_THREADS_FOR_A_BLOCK = 1 << 20, 1 << 12

_trees: weakref.WeakValueDictionary[int, "TreeMemory"] = weakref.WeakValueDictionary()


@dataclass(frozen=True, eq=False, kw_only=True)
class ActiveCells(Domain):
    """A `for` loop can go through them too. See `index_of`."""

    tree: "TreeMemory"
    ndim: int

    def indices(self) -> NDArray[Any]:
        """A row for each cell, in order."""
        counts = self.tree.device.create_buffer(i64, 2)
        self.tree.run([transfers.count_cells(counts).dispatch(self)])
        found = self.tree.device.create_buffer(int3, int(counts[0]))
        self.tree.run([transfers.collect_cells(counts[1:], found).dispatch(self)])
        rows = found.numpy()
        return rows[np.lexsort(rows.T[::-1]), : self.ndim]

    def __iter__(self) -> Iterator[Any]:
        require_host()
        return map(index_of, self.indices().tolist())


class TreeMemory:
    def __init__(self, plan: Plan, device: Device) -> None:
        self.plan, self.device = plan, device
        self.runner = device if device.driver.is_compiled else Device(device.space.name)
        """The device for the library's own kernels, which are compiled even on the "python" device."""
        self._static = resident_buffer(device, u8, plan.size)
        self._segments = {span.start: self._static[span.start : span.stop] for span in plan.segments}
        self._pooled: tuple[Buffer[Any], ...] = plan.pool.allocate(device) if plan.pool.slabs else ()
        self._sparse = [grid for grid in plan.grids.values() if grid.sparse is grid]
        if self._sparse:
            track_usage(self._static, lambda own: [range(len(own))])
        self._counts = device.create_buffer(i32, len(self._sparse))
        self._listings: dict[Grid, tuple[ActiveList, list[Command]]] = {}
        self._domains: dict[Grid, Domain] = {}
        self._listing_lock = threading.RLock()
        self._clearings: dict[NodeSpec, list[Command]] = {}
        self._retired = None
        if self._pooled:  # it must not refer to this object, or the memory would wait for the cycle collector
            plain = [self._plain(grid) for grid in self._sparse if grid.level.tables]
            sweep = functools.cache(functools.partial(_sweep, device, plain))
            self._retired = MaintainedBuffer(self._pooled[2], sweep)
        _trees.update((segment.words[0], self) for segment in self._segments.values())

    @staticmethod
    def at(address: int) -> "TreeMemory":
        """The one whose `Arrays.static` begins there."""
        return _trees[address]

    def node_of(self, grid: Grid) -> NodeSpec:
        return next(node for node, its in self.plan.grids.items() if its is grid)

    def memory(self) -> list[Buffer[Any]]:
        """The arrays that hold its cells."""
        return [*self._segments.values(), *self._pooled[:1]]

    def arrays(self, *grids: Grid) -> Arrays:
        """The arrays that a kernel needs to read and write the cells of these nodes."""
        is_pooled = any(grid.is_pooled for grid in grids)
        return Arrays(self._segments[grids[0].origin], *self._pooled[: 2 * is_pooled])

    def cells(self, grid: Grid) -> HostCells:
        """A node's cells, with the arrays that it takes to deactivate them too."""
        return HostCells(grid, self._plain(grid).arrays._replace(retired=self._retired))

    def _plain(self, grid: Grid) -> HostCells:
        return HostCells(grid, Arrays(self._segments[grid.origin], *self._pooled))

    @property
    def used_bytes(self) -> int:
        """The bytes in use. Bookkeeping counts in proportion to how much of the pool has been taken."""
        pool, extra = self.plan.pool, self._whole_bytes - self._static.nbytes
        if not self._pooled:
            return self._whole_bytes
        used = pool.start + pool.taken_bytes(self._pooled[1])
        return self._static.nbytes + extra * used // (pool.start + pool.size)

    @property
    def reserved_bytes(self) -> int:
        return self._whole_bytes - (int(self._pooled[1][WITHHELD]) * UNIT if self._pooled else 0)

    @property
    def _whole_bytes(self) -> int:
        listings = (listing.groups for listing, _ in self._listings.values())
        return sum(array.nbytes for array in (self._static, *self._pooled, *listings))

    def _listing(self, grid: Grid | None) -> tuple[ActiveList | None, list[Command]]:
        """The list of the nearest sparse node's active cells, and the commands that fill it."""
        if grid is None or (grid := grid.sparse) is None:
            return None, []
        if grid not in self._listings:
            assert grid.parent is not None
            at, (parents, before) = self._sparse.index(grid), self._listing(grid.parent)
            groups = self.device.create_buffer(Group, teams.most_groups(grid))
            listing = ActiveList(groups, self._counts[at : at + 1])
            track_usage(groups, functools.partial(_listed, listing.count))
            before = before or [_optional(visiting.clear_listings(self._counts).dispatch(len(self._counts)))]
            span = teams.span_for(self.device, grid)
            size = teams.size_for(self.device, grid.parent, teams.listers(grid, span))
            bound = visiting.list_active_cells(HostCells(grid, self.arrays(grid)), parents, listing, span)
            self._listings[grid] = listing, [*before, _optional(bound.dispatch(size))]
        return self._listings[grid]

    @contextmanager
    def active_groups(self, grid: Grid) -> Iterator[Buffer[Any]]:
        """Lists them now. They stay as they are inside the block."""
        listing, commands = self._listing(grid)
        assert listing is not None
        with self._listing_lock:
            self.run(commands)
            yield listing.groups[: int(listing.count[0])]

    def sweep(self) -> None:
        assert self._retired is not None
        self.run([*self._retired.upkeep()])

    def active(self, grid: Grid) -> ActiveCells:
        """It is not kept, as the memory would then wait for the cycle collector."""
        return ActiveCells(**vars(self._domain(grid)), tree=self, ndim=len(grid.axes))

    def _domain(self, grid: Grid) -> Domain:
        if grid not in self._domains:
            (listing, before), shape = self._listing(grid), HostCells(grid, Arrays())
            by_piece = listing is not None and teams.works_by_piece(self.device)
            if by_piece:
                size = teams.size_by_piece(self.device, grid)
            else:
                size = teams.size_for(self.device, grid, 1) if listing else teams.whole_size(grid)
            walk = _optional(visiting.visit_active_cells(shape, listing, by_piece).dispatch(size))
            x, y, z, *_ = *grid.shape, 1, 1, 1
            positions = functools.partial(_positions, shape, listing, size, by_piece)
            lock = self._listing_lock if listing else None
            self._domains[grid] = Domain((x, y, z), before, walk, positions, lock)
        return self._domains[grid]

    def clearing(self, node: NodeSpec) -> list[Command]:
        """The commands that deactivate all at and below a node."""
        if node not in self._clearings:
            is_sparse = node.kind.is_sparse
            commands = self._clear(node) if is_sparse else [c for n in node.nodes() for c in self.clearing(n)]
            self._clearings[node] = [*map(_optional, commands)]
        return self._clearings[node]

    def _clear(self, node: NodeSpec) -> list[Command]:
        grid, slabs = self.plan.grids[node], tuple(self._slabs(node))
        words, around = grid.container_words, grid.containers.slab
        size = _team(self.device, around, words) if around else min(words, _MAX_THREADS)
        commands = [upkeep.clear_containers(HostCells(grid, self.arrays(grid))).dispatch(size)]
        if slabs:
            pool, books, retired = self._pooled
            for slab in slabs:
                clean = upkeep.clean_all_blocks(_units(pool), books, slab)
                commands.append(clean.dispatch(_team(self.device, slab)))
            commands.append(upkeep.reset_slabs(books, retired, slabs).dispatch(1))
        return commands

    def _slabs(self, node: NodeSpec) -> Iterator[Slab]:
        yield from (table.slab for table in self.plan.grids[node].level.tables)
        for inner in node.nodes():
            yield from self._slabs(inner)

    def run(self, commands: list[Command]) -> None:
        """Run commands as an access by the host, which first waits for the kernels that use the tree."""
        for array in (self._static, *self._pooled):
            array.memory.wait()
        self.runner.run(commands)


def _listed(count: Buffer[Any], groups: Buffer[Any]) -> list[range]:
    return [range(int(count[0]) * groups.strides[0])]


def _optional(command: Command) -> Command:
    """Mark a command that may never be submitted, so that dropping it gives no warning."""
    command.is_submitted = True
    return command


def _positions(
    cells: HostCells, listing: ActiveList | None, size: tuple[int, int, int], by_piece: bool
) -> Iterator[tuple[int, int, int]]:
    for z, y, x in itertools.product(*map(range, size[::-1])):
        for i, j, k in visiting.positions(int3(x, y, z), int3(size), cells, listing, by_piece):
            yield int(i), int(j), int(k)


def _units(pool: Buffer[Any]) -> Buffer[Any]:
    return Buffer(float4, pool.memory, (len(pool) // UNIT,), (UNIT,))


def _team(device: Device, slab: Slab, items: int = 0) -> tuple[int, int]:
    """The size of a dispatch over a slab's blocks: a thread for each of `items`, or else for each unit."""
    width = min(items or slab.block_bytes // UNIT, _MAX_THREADS_FOR_A_BLOCK)
    return width, teams.rows_for(device, width, slab.capacity)


def _sweep(device: Device, nodes: list[HostCells]) -> list[Command]:
    """The commands that make retired blocks free. Parents come before their children."""
    _, pool, books, retired = nodes[0].arrays
    commands, slabs = [], []
    for cells in nodes:
        for depth, table in enumerate(cells.grid.level.tables):
            slabs.append(table.slab)
            size = _team(device, table.slab)
            if table.inside:
                commands.append(upkeep.retire_inner_blocks(cells, depth).dispatch(size))
            clean = upkeep.clean_retired_blocks(_units(pool), books, retired, table.slab)
            commands.append(clean.dispatch(size))
    commands.append(upkeep.free_retired_blocks(books, retired, tuple(slabs)).dispatch(1))
    return [*map(_optional, commands)]
