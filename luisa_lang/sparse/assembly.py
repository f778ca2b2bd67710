"""A builder's memory, and the kernels that fill it and turn it into a matrix."""

from typing import Any, NamedTuple

from luisa_lang import extend
from luisa_lang import language as lc
from luisa_lang.language import i32
from luisa_lang.sparse import entries
from luisa_lang.sparse import table as tables
from luisa_lang.sparse.arrays import stream_of
from luisa_lang.sparse.patterns import Pattern, find, span
from luisa_lang.sparse.table import Table, claim

_ADDED, _KEPT = 2, 1
"""An entry's mark when it has been added to, and once a build has seen that. Else it is 0."""


class Store(NamedTuple):
    offsets: Any
    columns: Any
    """With `offsets`, the last pattern. Its length is the capacity."""
    marks: Any
    values: Any
    """One for each slot of the table, and then one for each of `columns`. All are zero after a build."""
    width: Any
    """An empty array, with as many columns as the matrix."""
    table: Table

    def buffers(self) -> list[Any]:
        return [*self[:-1], *self.table]

    def indices(self) -> list[Any]:
        return [self.offsets, self.columns, self.marks, *self.table]


def rebuilt(buffers: list[Any]) -> Store:
    offsets, columns, marks, values, width, *table = buffers
    return Store(offsets, columns, marks, values, width, Table(*table))


def create(device: lc.Device, shape: tuple[int, int], entry: Any, capacity: int) -> Store:
    table = tables.create(device, shape[0], capacity)
    offsets, columns, marks, width = (
        extend.resident_buffer(device, i32, size)
        for size in (shape[0] + 1, capacity, capacity, (0, shape[1]))
    )
    values = extend.resident_buffer(device, entry, capacity + len(table.keys))
    return Store(offsets, columns, marks, values, width, table)


@lc.func
def add(store: Store, row: Any, column: Any, value: Any) -> None:
    at = find(store.offsets, store.columns, row, column)
    if at >= 0:
        lc.atomic_store(store.marks, at, _ADDED)
        at += i32(len(store.table.keys))
    elif (at := claim(store.table, row, column)) < 0:
        return  # the table has counted it, and the build will raise
    if isinstance(value, lc.Matrix):
        for index, part in enumerate(value):
            lc.atomic_add(store.values[at], index, part)
    else:
        lc.atomic_add(store.values, at, value)


@lc.kernel
def add_one(store: Store, row: Any, column: Any, value: Any) -> None:
    add(store, row, column, value)


@lc.kernel(checked=False)
def look_for_changes(marks: Any, count: Any, counts: Any, has_changed: Any) -> None:
    at, is_different = lc.dispatch_id().x, False
    if at < count:
        is_different = marks[at] != _ADDED
        marks[at] = lc.where(is_different, 0, _KEPT)
    if is_different or (at < len(counts) and counts[at] != 0):
        has_changed[0] = 1


def has_changed(store: Store, pattern: Pattern) -> bool:
    """Whether an entry is new, or one of the pattern has had nothing added. It waits for the device."""
    count, flag = len(pattern.columns), pattern.device.create_buffer(i32, 1)
    with lc.custom_backward(None, [], [store.marks]):
        looking = look_for_changes(store.marks, i32(count), store.table.counts, flag)
        stream_of(pattern.device).submit(looking.dispatch(max(count, pattern.shape[0])))
        return bool(flag[0])


@lc.kernel(checked=False, simd_width=1)
def claim_kept(store: Store) -> None:
    row = lc.dispatch_id().x
    for at in range(*span(store.offsets, row)):
        if store.marks[at] == _KEPT:
            claim(store.table, row, store.columns[at])


@lc.kernel(checked=False, simd_width=1)
def locate_kept(store: Store, offsets: Any, columns: Any, slots: Any) -> None:
    """An entry that is kept has a slot only to be sorted. Its value lies behind those of the slots."""
    row = lc.dispatch_id().x
    for at in range(*span(offsets, row)):
        if (known := find(store.offsets, store.columns, row, columns[at])) >= 0:
            slots[at] = i32(len(store.table.keys)) + known


def merged(store: Store, old: Pattern) -> tuple[Pattern, lc.Buffer[Any], int]:
    """The pattern of all entries that were added to, where their values lie, and how many found no room."""
    stream, height = stream_of(old.device), old.shape[0]
    if len(old.columns):
        stream.submit(claim_kept(store).dispatch(height))
    pattern, slots = tables.drain(store.table, old.device, old.shape)
    if len(old.columns):
        stream.submit(locate_kept(store, pattern.offsets, pattern.columns, lc.owned(slots)).dispatch(height))
    return pattern, slots, int(store.table.lost[0])


@lc.kernel(checked=False)
def copy_pattern(offsets: Any, columns: Any, store: Store) -> None:
    at = lc.dispatch_id().x
    if at < len(offsets):
        store.offsets[at] = offsets[at]
    if at < len(columns):
        store.columns[at] = columns[at]


def install(store: Store, pattern: Pattern) -> None:
    size = max(len(pattern.offsets), len(pattern.columns))
    stream_of(pattern.device).submit(copy_pattern(pattern.offsets, pattern.columns, store).dispatch(size))


@lc.kernel(checked=False)
def take(values: Any, origins: Any, out: Any) -> None:
    """`origins` has a position for each entry, or is the first of consecutive ones."""
    at = lc.dispatch_id().x
    origin = origins + at if extend.kind_of(origins) else origins[at]
    out[at] = values[origin]
    values[origin] = entries.zero(out.element)
