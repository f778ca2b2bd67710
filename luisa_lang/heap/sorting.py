"""A heap sort of the rows of several lists. It needs no memory, and ranks make it stable."""

from typing import Any

from luisa_lang.extend import KINDS, catchable, kind_of
from luisa_lang.heap import items
from luisa_lang.language import comptime, func


def are_ties_alike(item: items.Item) -> bool:
    """Whether nothing can show the order of equal items. Of floats, 0.0 and -0.0 do."""
    return comptime(not KINDS[item].is_float if item in KINDS else item in (str, bytes))


def sort(keys: tuple[Any, ...], ranks: Any, values: Any) -> None:
    """`ranks` decide among equal keys, and `values` only move along. Either may be None."""
    for column in keys:
        if any(kind_of(key) and key != key for key in column):
            raise catchable(ValueError("a kernel cannot sort NaN, which has no place in the order"), False)
    count = len(keys[0])
    for step in range(count + count // 2 - 1, 0, -1):  # it builds the heap, and then takes it apart
        if step < count:
            _swap((*keys, ranks, values), 0, step)
        root, size = max(step - count, 0), min(step, count)
        while (child := 2 * root + 1) < size:
            child += child + 1 < size and _is_before(keys, ranks, child, child + 1)
            if not _is_before(keys, ranks, root, child):
                break
            _swap((*keys, ranks, values), root, child)
            root = child


def _swap(columns: tuple[Any, ...], one: Any, other: Any) -> None:
    for column in columns:
        if column is not None:
            items.swap(column._item_, column._address_(one), column._address_(other))


@func
def _is_before(keys: tuple[Any, ...], ranks: Any, one: Any, other: Any) -> Any:
    for column in keys:
        if column._get_(one) < column._get_(other):
            return True
        if ranks is not None and column._get_(other) < column._get_(one):
            return False
    return ranks is not None and ranks._get_(one) < ranks._get_(other)
