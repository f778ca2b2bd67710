"""A hash set of positions that all threads add to at once, and its conversion to a pattern."""

from typing import Any, NamedTuple

from luisa_lang import algorithms, extend
from luisa_lang import language as lc
from luisa_lang.language import i32, i64, u32, u64
from luisa_lang.sparse.arrays import compiled, stream_of
from luisa_lang.sparse.patterns import Pattern, span

MAX_CAPACITY = 1 << 29

_LOCAL_PROBES = 8
_PROBES = 128  # within the capacity a third of the slots are free, so that all fail once in 10**21 times
_GAPS = 3  # each pass of Shell's sort divides the gap by this


class Table(NamedTuple):
    keys: Any
    """0 in a free slot, and else the row and the column plus 1, in 32 bits each."""
    counts: Any
    """The keys of each row."""
    lost: Any
    """How often no slot was found."""


def create(device: lc.Device, height: int, capacity: int) -> Table:
    if capacity > MAX_CAPACITY:
        raise MemoryError(f"a sparse matrix is assembled from at most {MAX_CAPACITY:,} entries")
    slots = max(capacity + capacity // 2, height) + _LOCAL_PROBES
    return Table(*(extend.resident_buffer(device, *form) for form in ((i64, slots), (i32, height), (i64, 1))))


def _below(bits: Any, bound: Any) -> Any:
    """Scales 32 random bits to a number below `bound`."""
    return i32(u64(bits) * u64(bound) >> u64(32))


@lc.func
def claim(table: Table, row: Any, column: Any) -> Any:
    """The position's slot, which is taken if it is new. It is -1 if the table is full.

    The first probes stay in the row's own share of the slots, for the cache's sake. The others go anywhere,
    so that a long row is no slower than many short ones.
    """
    key, size = (i64(row) << 32) + i64(column) + 1, i32(len(table.keys))
    share = (size - _LOCAL_PROBES) // i32(len(table.counts))
    slot, random = row * share + _below(u32(column) * u32(0x9E3779B9), share), u64(key)
    for probe in range(_PROBES):
        if probe >= _LOCAL_PROBES:
            if lc.atomic_load(table.lost, 0) != 0:  # the result is of no use any more
                break
            random = (random ^ random >> u64(32)) * u64(0xD6E8FEB86659FD93) + u64(probe)
            slot = _below(u32(random >> u64(32)), size)
        found = lc.atomic_load(table.keys, slot)
        if found == 0:
            found = lc.atomic_compare_exchange(table.keys, slot, 0, key)
            if found == 0:
                lc.atomic_add(table.counts, row, 1)
                return slot
        if found == key:
            return slot
        slot += 1
    lc.atomic_add(table.lost, 0, 1)
    return i32(-1)


@lc.kernel(checked=False, simd_width=1)
def move_to_rows(table: Table, offsets: Any, pairs: Any) -> None:
    """A pair is a column and a slot, in 32 bits each. The keys and the counts end as zeros."""
    slot = lc.dispatch_id().x
    if key := table.keys[slot]:
        row = i32(key >> 32)
        pairs[offsets[row] + lc.atomic_sub(table.counts, row, 1) - 1] = (key - 1) << 32 | i64(slot)
        table.keys[slot] = 0


@lc.kernel(checked=False, simd_width=1)
def sort_rows(offsets: Any, pairs: Any, columns: Any, slots: Any) -> None:
    """Shell's sort, which needs no memory, and for a short row is an insertion sort."""
    first, end = span(offsets, lc.dispatch_id().x)
    gap = i32(1)
    while gap < (end - first) // _GAPS**2:
        gap = _GAPS * gap + 1
    while gap > 0:
        for next in range(first + gap, end):
            pair, at = pairs[next], i32(next)
            while at - gap >= first and pairs[at - gap] > pair:
                pairs[at] = pairs[at - gap]
                at -= gap
            pairs[at] = pair
        gap //= _GAPS
    for position in range(first, end):
        columns[position], slots[position] = pairs[position] >> 32, i32(pairs[position])


def drain(table: Table, device: lc.Device, shape: tuple[int, int]) -> tuple[Pattern, lc.Buffer[Any]]:
    """Empties the table. Gives the pattern of its keys, and the slot that each of them had."""
    stream, offsets = stream_of(device), device.create_buffer(i32, shape[0] + 1)
    if shape[0]:
        algorithms.prefix_sum(table.counts, compiled(device), out=offsets[1:])
    count = (int(offsets[shape[0]]),)
    pairs, columns, slots = (device.create_unfilled(kind, count) for kind in (i64, i32, i32))
    stream.submit(move_to_rows(table, offsets, pairs).dispatch(len(table.keys)))
    stream.submit(sort_rows(offsets, *map(lc.owned, (pairs, columns, slots))).dispatch(shape[0]))
    return Pattern(device, shape, offsets, columns), slots
