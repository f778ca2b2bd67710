"""Parallel reductions and scans, for a function that is associative.

Each warp takes one run of the elements. How they are divided depends on their number alone, so a result
has the same bits however many cores there are, and whichever finishes first.
"""

from collections.abc import Callable
from typing import Any

from luisa_lang import language as lc
from luisa_lang.extend import is_commutative, is_compiling
from luisa_lang.language import atomic_add, comptime, dispatch_id, fence, i32, kernel, warp_read_lane
from luisa_lang.patterns import elements
from luisa_lang.patterns.elements import stored_as
from luisa_lang.patterns.views import Pattern

Combine = Callable[[Any, Any], Any]

WARP_SIZE = lc.warp_lane_count()
MAX_WARPS = 8192
FAN_IN = 128  # how many warps' totals the last of them to finish combines
SCRATCH = MAX_WARPS + FAN_IN

_BATCH = 8  # loads that each lane has in flight
_TILE = _BATCH * WARP_SIZE
_DISTANCES = tuple(1 << power for power in range(WARP_SIZE.bit_length() - 1))  # of a scan's steps
_LAST_LANE = WARP_SIZE - 1
_warp_kernel = kernel(block_size=(WARP_SIZE, 8))


def divide(count: int) -> tuple[int, int]:
    """How many warps there are, and how many elements each takes."""
    run = -(-count // (MAX_WARPS * _TILE)) * _TILE
    run = max(run, 4 * _TILE)
    return -(-count // run), run


def read(arrays: Any, index: Any) -> Any:
    if isinstance(arrays, tuple):
        return tuple.__new__(type(arrays), [read(part, index) for part in arrays])
    return arrays[index]


def write(arrays: Any, index: Any, item: Any) -> None:
    if isinstance(arrays, tuple):
        for part, value in zip(arrays, item, strict=True):
            write(part, index, value)
    else:
        arrays[index] = item


class _Warp:
    """Combines elements, which all have the types of `like`."""

    def __init__(self, function: Combine, like: Any) -> None:
        self.function, self.like, self.lane = function, like, lc.warp_lane_id()

    def combine(self, a: Any, b: Any) -> Any:
        return stored_as(self.function(a, b), self.like)

    def after(self, initial: Any, total: Any) -> Any:
        return total if initial is None else self.combine(stored_as(initial, self.like), total)

    def commutes(self) -> bool:
        if elements.is_known_commutative(self.function):
            return True
        if not is_compiling():
            return False
        a, b = read(self.like, 0), read(self.like, 0)
        return is_commutative(self.combine(a, b), a, b)

    def scan_lanes(self, item: Any) -> Any:
        for distance in _DISTANCES:
            lower = warp_read_lane(item, (self.lane - distance) & _LAST_LANE)
            item = elements.where(self.lane >= distance, self.combine(lower, item), item)
        return item

    def scan(self, at: Callable[[Any], Any], first: Any, end: Any, carry: Any, out: Any) -> Any:
        """Go on from `carry`, and give the last result. Without `out` nothing is stored."""
        for tile in range(first, end - _TILE + 1, _TILE):
            indices = [i32(tile) + offset + self.lane for offset in range(0, _TILE, WARP_SIZE)]
            for index, item in zip(indices, [at(index) for index in indices], strict=True):
                result = self.combine(carry, self.scan_lanes(item))
                carry = warp_read_lane(result, _LAST_LANE)
                if out is not None:
                    write(out, index, result)
        for row in range(max(first, end - (end - first) % _TILE), end, WARP_SIZE):
            index = i32(row) + self.lane
            result = self.combine(carry, self.scan_lanes(at(min(index, end - 1))))
            carry = warp_read_lane(result, min(end - 1 - i32(row), _LAST_LANE) & _LAST_LANE)
            if out is not None and index < end:
                write(out, index, result)
        return carry

    def total(self, at: Callable[[Any], Any], first: Any, end: Any) -> Any:
        """Combine the elements from `first` up to `end`. There is at least one."""
        own, second_row = at(min(first + self.lane, end - 1)), first + WARP_SIZE
        last_lane = min(end - 1 - first, _LAST_LANE) & _LAST_LANE
        if not self.commutes():
            return self.scan(at, second_row, end, warp_read_lane(self.scan_lanes(own), last_lane), None)
        for tile in range(second_row, end - _TILE + 1, _TILE):
            items = [at(i32(tile) + offset + self.lane) for offset in range(0, _TILE, WARP_SIZE)]
            for size in comptime((4, 2, 1)):
                items = [self.combine(items[k], items[k + size]) for k in range(size)]
            own = self.combine(own, items[0])
        for index in range(max(second_row, end - (end - second_row) % _TILE) + self.lane, end, WARP_SIZE):
            own = self.combine(own, at(i32(index)))
        return warp_read_lane(self.scan_lanes(own), last_lane)


def _own_run(source: Pattern, like: Any, run: Any) -> tuple[Callable[[Any], Any], Any, Any]:
    first = dispatch_id().y * run
    end = min(first + run, i32(source.length()))
    return lambda index: stored_as(source.at(index), like), first, end


@_warp_kernel
def reduce_all(function: Combine, initial: Any, source: Pattern, run: Any, scratch: Any) -> None:
    """The last warp of each group to finish goes on with the group's totals. The counters end as zeros."""
    result, totals, counters = scratch
    warp, index, count = _Warp(function, totals), dispatch_id().y, lc.dispatch_size().y
    total, level = warp.total(*_own_run(source, totals, run)), i32(0)
    while count > 1:
        group, arrived = index // FAN_IN, i32(0)
        members, counter = min(count - group * FAN_IN, FAN_IN), level // FAN_IN + group
        if warp.lane == 0:
            write(totals, level + index, total)
            arrived = atomic_add(counters, counter, 1, order="acq_rel") + 1
        if warp_read_lane(arrived, 0) != members:
            return
        fence("acquire")
        lc.atomic_store(counters, counter, 0)
        first = level + group * FAN_IN
        total = warp.total(lambda position: read(totals, position), first, first + members)
        index, count, level = group, (count - 1) // FAN_IN + 1, i32(MAX_WARPS)
    if warp.lane == 0:
        write(result, 0, warp.after(initial, total))


@_warp_kernel
def total_each_run(function: Combine, initial: Any, source: Pattern, run: Any, totals: Any) -> None:
    warp = _Warp(function, totals)
    total = warp.total(*_own_run(source, totals, run))
    if warp.lane == 0:
        write(totals, dispatch_id().y, warp.after(initial, total))


@_warp_kernel
def scan_each_run(function: Combine, initial: Any, source: Pattern, run: Any, carries: Any, out: Any) -> None:
    """`carries` has the result at the end of each run but the last."""
    index, carry = dispatch_id().y, stored_as(initial, out)
    if carries is not None:
        carry = elements.where(index > 0, read(carries, max(index - 1, 0)), carry)
    _Warp(function, out).scan(*_own_run(source, out, run), carry, out)
