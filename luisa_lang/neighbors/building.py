"""Fills a table by a counting sort. Each step is a function that runs once for each index, in parallel."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from luisa_lang import language as lc
from luisa_lang.extend import parallel_loop
from luisa_lang.language import i32
from luisa_lang.neighbors import cells, strides
from luisa_lang.neighbors.table import BOXES, TILE, Layout, Scratch, Table


class Job(NamedTuple):
    points: Any
    axes: Any
    layout: Layout
    table: Table
    scratch: Scratch

    def position(self, index: Any) -> list[Any]:
        point = self.points[index]
        return [axis.wrapped(self.layout.kind(lc.detach(point[k]))) for k, axis in enumerate(self.axes)]

    def cell(self, position: Any) -> list[Any]:
        return [axis.cell(x) for axis, x in zip(self.axes, position, strict=True)]


def clear(at: Any, starts: Any) -> None:
    starts[at] = 0


def count_point(index: Any, job: Job) -> None:
    cell = job.cell(job.position(index))
    bucket = i32(cells.first_bucket(cell, *job.table.hashing())) + cells.place_in_strip(cell[0])
    job.scratch.places[index] = bucket, lc.atomic_add(job.table.starts, bucket, 1)


def sum_tile(tile: Any, counts: Any, sums: Any) -> None:
    sums[tile] = sum([counts[tile * TILE + k] for k in range(TILE)])


def scan_all(_: Any, counts: Any) -> None:
    total = i32(0)
    for at in range(len(counts)):
        lc.owned(counts)[at], total = total, total + counts[at]


def scan_tile(tile: Any, counts: Any, sums: Any) -> None:
    total = sums[tile]
    for k, count in enumerate([counts[tile * TILE + k] for k in range(TILE)]):
        counts[tile * TILE + k] = total
        total += count


def place_point(index: Any, job: Job) -> None:
    bucket, rank = job.scratch.places[index]
    lc.owned(job.table.order)[job.table.starts[bucket] + rank] = index


def sort_bucket(bucket: Any, table: Table) -> None:
    """Points arrive in any order. Shell's sort is quick for a few, and not quadratic for a crowd."""
    order, start, end = lc.owned(table.order), table.starts[bucket], table.starts[bucket + 1]
    gap = end - start
    while gap > 1:
        gap = (gap >> 2) + (gap >> 3) | 1
        for slot in range(start + gap, end):
            index, at = order[slot], i32(slot)
            while at - gap >= start and order[at - gap] > index:
                order[at] = order[at - gap]
                at -= gap
            order[at] = index


def copy_point(slot: Any, job: Job) -> None:
    """The check comes in the last step, so that a fault leaves no index out of range."""
    table, layout, index = job.table, job.layout, job.table.order[slot]
    position = job.position(index)
    if not cells.is_finite(position):
        raise ValueError(f"point {index} is NaN or infinite, but the points of a grid must be finite")
    words = [cells.tag_of(job.cell(position)), *[lc.bitcast(layout.word, x) for x in position]]
    for column, word in enumerate(words):
        lc.owned(table.words)[table.place(layout, slot, column)] = word


def _steps(job: Job) -> list[tuple[Any, ...]]:
    """For each, the function, how often it runs, and its other arguments."""
    starts, count = job.table.starts, len(job.table.order)
    levels = starts, *job.scratch[2:]
    pairs = [(len(levels[k]) // TILE, levels[k], levels[k + 1]) for k in range(3)]
    return [
        (strides.bound_samples, BOXES * min(count, 1), job),
        (strides.choose, 1, job),
        (clear, len(starts), starts),
        (count_point, count, job),
        *[(sum_tile, *pair) for pair in pairs],
        (scan_all, 1, levels[-1]),
        *[(scan_tile, *pair) for pair in pairs[::-1]],
        (place_point, count, job),
        (sort_bucket, len(starts) - 1, job.table),
        (copy_point, count, job),
    ]


@functools.cache
def _kernel_for(step: Callable[..., None]) -> Any:
    """Lanes would gain nothing in the steps that scatter, or that loop."""

    @lc.kernel(checked=False, simd_width=None if step in (clear, copy_point) else 1)
    def rebuild_grid(arguments: tuple[Any, ...]) -> None:
        step(lc.dispatch_id().x, *arguments)

    return rebuild_grid


def commands(job: Job) -> list[lc.Command]:
    return [_kernel_for(step)(tuple(arguments)).dispatch(size) for step, size, *arguments in _steps(job)]


def run_in_loops(job: Job) -> None:
    """The same steps, within an `@lc.jit` function."""
    for step, size, *arguments in _steps(job):
        parallel_loop(size, step, *arguments)
