"""Sorting, searching and binary heaps, written as Python for the evaluator to step through."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from bytecode_frontend.errors import catchable
from bytecode_frontend.evaluation.comparisons import holds_nan, is_less, precedes_in_numpy
from bytecode_frontend.markers import comptime
from bytecode_frontend.values.kinds import i64

Key = Callable[[Any], Any] | None

# Keys


def keys_of(items: Iterable[Any], key: Callable[[Any], Any]) -> list[Any]:
    return [key(item) for item in items]


def items_at(indices: tuple[Any, ...], source: Any, /) -> Any:
    found = [source[index] for index in indices]
    return found[0] if len(found) == 1 else tuple(found)


def attributes_at(paths: tuple[str, ...], source: Any, /) -> Any:
    found = []
    for path in paths:
        value = source
        for name in path.split("."):
            value = getattr(value, name)
        found.append(value)
    return found[0] if len(found) == 1 else tuple(found)


def refuse_nan(keys: Iterable[Any]) -> None:
    """With a NaN, the order would depend on how CPython's own sort proceeds."""
    for key in keys:
        if holds_nan(key):
            cause = "a kernel cannot sort NaN, which has no place in the order"
            raise catchable(ValueError(f"{cause}. Leave it out, or pass a `key` that replaces it"), False)


def _overtakes(later: Any, earlier: Any, reverse: Any) -> Any:
    """Whether a stable sort exchanges the items with these keys."""
    return is_less(earlier, later) if reverse else is_less(later, earlier)


# Sorting


def sorted_copy(iterable: Iterable[Any], /, *, key: Key = None, reverse: Any = False) -> Any:
    return _sorted_in_place(list(iterable), key, reverse)[0]


def _sorted_in_place(*arguments: Any) -> tuple[Any, ...]:
    """No variable here names the list, as its first name decides how it takes run-time stores."""
    arguments[0].sort(key=arguments[1], reverse=arguments[2])
    return arguments


def by_rank(items: tuple[Any, ...], keys: tuple[Any, ...], reverse: Any) -> list[Any]:
    """Count how many items precede each. Nothing moves until the end, so the items may be of any types."""
    positions = comptime(range(len(items)))
    ranks = list(positions)
    for later in positions:
        for earlier in comptime(range(later)):
            is_exchanged = _overtakes(keys[later], keys[earlier], reverse)
            ranks[earlier] += is_exchanged
            ranks[later] -= is_exchanged
    # Two items share a rank only if the comparisons form a cycle, and that lowers the sum of the squares.
    if sum([rank * rank for rank in ranks]) != sum([position * position for position in positions]):
        cause = "a kernel cannot sort items whose comparisons contradict one another"
        raise catchable(ValueError(f"{cause}. Pass a `key` that gives numbers or tuples"), False)
    sources = [sum([at * (ranks[at] == rank) for at in positions]) for rank in positions]
    return [items[source] for source in sources]


def by_insertion(items: Any, keys: Any, reverse: Any) -> None:
    """Sort a list in memory. `keys` is None or another such list, which is sorted along."""
    compared = items if keys is None else keys
    if len(items) > 1:
        refuse_nan(compared)
    for end in range(1, len(items)):
        for at in range(end, 0, -1):
            if not _overtakes(compared[at], compared[at - 1], reverse):
                break
            items._swap_(at - 1, at)
            if keys is not None:
                keys._swap_(at - 1, at)


def first_of_sorted(reverse: bool, n: Any, iterable: Iterable[Any], key: Key) -> list[Any]:
    return sorted(iterable, key=key, reverse=reverse)[:n] if n > 0 else []


def first_in_order(reverse: bool, n: Any, iterable: Iterable[Any], key: Key) -> list[Any]:
    """The same, with memory for only `n` items."""
    best: Any = []  # pairs of a key and an item
    if operator.index(n) > 0:
        for item in iterable:
            item_key = item if key is None else key(item)
            refuse_nan((item_key,))
            if len(best) < n:
                best.append((item_key, item))
            elif _overtakes(item_key, best[-1][0], reverse):
                best[-1] = item_key, item
            else:
                continue
            for at in range(len(best) - 1, 0, -1):
                if not _overtakes(item_key, best[at - 1][0], reverse):
                    break
                best[at - 1], best[at] = best[at], best[at - 1]
    return [item for _, item in best]


# Binary search


def bisect(
    is_right: bool, /, a: Sequence[Any], x: Any, lo: Any = 0, hi: Any = None, *, key: Key = None
) -> Any:
    low, high = operator.index(lo), -1 if hi is None else operator.index(hi)
    if low < 0:
        raise ValueError("lo must be non-negative")
    if high == -1:  # as in CPython
        high = len(a)
    if low >= high:
        return low
    while low < high:
        middle = low + (high - low) // 2
        found = a[middle] if key is None else key(a[middle])
        if not is_less(x, found) if is_right else is_less(found, x):
            low = middle + 1
        else:
            high = middle
    return low


def insort(is_right: bool, a: list[Any], x: Any, lo: Any = 0, hi: Any = None, *, key: Key = None) -> None:
    a.insert(bisect(is_right, a, x if key is None else key(x), lo, hi, key=key), x)


def search_sorted(a: Sequence[Any], v: Any, side: str = "left", sorter: Any = None) -> Any:
    if side not in ("left", "right"):
        raise ValueError(f"search side must be 'left' or 'right' (got {side!r})")
    if sorter is not None and len(sorter) != len(a):
        raise ValueError("sorter.size must equal a.size")

    def is_beyond(position: int) -> Any:
        found = a[position if sorter is None else sorter[position]]
        return precedes_in_numpy(v, found) if side == "right" else not precedes_in_numpy(found, v)

    return i64(bisect(False, range(len(a)), True, key=is_beyond))


# Binary heaps. They compare the same pairs as CPython's, so equal items end up in the same places.


def _rise(heap: list[Any], item: Any, hole: Any, top: Any) -> None:
    """Put `item` in the hole, or above it as far as `top`, moving larger parents down."""
    while hole > top:
        above = (hole - 1) // 2
        if not is_less(item, heap[above]):
            break
        heap[hole], hole = heap[above], above
    heap[hole] = item


def _replace(heap: list[Any], top: Any, item: Any) -> None:
    """Move the hole at `top` down to a leaf, along the smaller children, and let `item` rise from there."""
    hole = top
    while (child := 2 * hole + 1) < len(heap):
        if child + 1 < len(heap) and not is_less(heap[child], heap[child + 1]):
            child += 1
        heap[hole], hole = heap[child], child
    _rise(heap, item, hole, top)


def push(heap: list[Any], item: Any, /) -> None:
    heap.append(item)
    _rise(heap, item, len(heap) - 1, 0)


def pop(heap: list[Any], /) -> Any:
    if not heap:
        raise IndexError("index out of range")
    last = heap.pop()
    return pop_then_push(heap, last) if heap else last


def pop_then_push(heap: list[Any], item: Any, /) -> Any:
    if not heap:
        raise IndexError("index out of range")
    least = heap[0]
    _replace(heap, 0, item)
    return least


def push_then_pop(heap: list[Any], item: Any, /) -> Any:
    return pop_then_push(heap, item) if heap and is_less(heap[0], item) else item


def heapify(heap: list[Any], /) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _replace(heap, top, heap[top])
