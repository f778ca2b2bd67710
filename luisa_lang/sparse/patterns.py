"""Where a matrix has entries, in compressed sparse rows."""

import weakref
from typing import Any

from luisa_lang import language as lc
from luisa_lang.extend import KINDS, kind_of, unchecked_item
from luisa_lang.sparse.arrays import read_only

MAX_ENTRIES = (1 << 31) - 1


class Pattern:
    """Row `i` has the `columns[offsets[i] : offsets[i + 1]]`, in ascending order.

    It never changes, so matrices share it, and it keeps the patterns that have been derived from it.
    """

    def __init__(self, device: lc.Device, shape: tuple[int, int], offsets: Any, columns: Any) -> None:
        self.device, self.shape = device, shape
        self.offsets, self.columns = read_only(offsets), read_only(columns)
        self.derived = weakref.WeakKeyDictionary[Pattern, dict[object, Pattern]]()


def span(offsets: Any, row: Any) -> tuple[Any, Any]:
    return unchecked_item(offsets, row), unchecked_item(offsets, row + 1)


def find(offsets: Any, columns: Any, row: Any, column: Any) -> Any:
    """The entry's position, or -1."""
    low, end = span(offsets, row)
    count = end - low
    while count > 1:
        half = count >> 1
        low += lc.where(unchecked_item(columns, low + half) <= column, half, lc.i32(0))
        count -= half
    if count == 0 or unchecked_item(columns, low) != column:
        return lc.i32(-1)
    return low


def checked_position(key: Any, height: Any, width: Any) -> tuple[Any, Any]:
    """Negative indices are refused, since meshes use them for nodes that have no unknown."""
    if not (isinstance(key, tuple | lc.Vector) and len(key) == 2):
        raise TypeError("a sparse matrix takes a row and a column, as in a[i, j]")
    row, column = key
    for index in key:
        if not is_integer(index):
            raise TypeError("a sparse matrix's row and column must be integers")
    if (row < 0) | (row >= height) | (column < 0) | (column >= width):
        raise IndexError(f"[{row}, {column}] is outside a sparse matrix of shape ({height}, {width})")
    return lc.i32(row), lc.i32(column)


def is_integer(value: Any) -> bool:
    kind = kind_of(value)
    return kind is not None and KINDS[kind].is_integer
