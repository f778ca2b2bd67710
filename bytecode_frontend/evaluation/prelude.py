"""Builtins that branch or call back, written as Python for the evaluator to step through.

Where a result starts as False, that is because a bool joins with a number of any type.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from bytecode_frontend.values.arithmetic import is_number
from bytecode_frontend.values.markers import comptime
from bytecode_frontend.values.scalar_math import python_extremum

MISSING: Any = type("Missing", (), {})()


def total(items: Iterable[Any], /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def product(items: Iterable[Any], /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


def is_any(items: Iterable[Any], /) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def is_all(items: Iterable[Any], /) -> bool:
    return not is_any(not item for item in items)


def contains(items: Iterable[Any], wanted: Any) -> bool:
    return is_any(item == wanted for item in items)


def reduce(function: Callable[[Any, Any], Any], items: Iterable[Any], initial: Any = MISSING, /) -> Any:
    if initial is not MISSING:
        for item in items:
            initial = function(initial, item)
        return initial
    result, has_any = False, False
    for item in items:
        result, has_any = function(result, item) if has_any else item, True
    if not has_any:
        raise TypeError("reduce() of empty iterable with no initial value")
    return result


def extremum(is_max: bool, /, *args: Any, key: Any = None, default: Any = MISSING) -> Any:
    best = best_key = has_any = False
    for item in args if len(args) > 1 else args[0]:
        item_key = item if key is None else key(item)
        if key is None and is_number(item):
            best = python_extremum(best, item, is_max) if has_any else item
        elif not has_any or (item_key > best_key if is_max else item_key < best_key):
            best, best_key = item, item_key
        has_any = True
    if has_any:
        return best
    if default is MISSING:
        raise ValueError(f"{'max' if is_max else 'min'}() iterable argument is empty")
    return default


def clip(x: Any, low: Any, high: Any) -> Any:
    x = x if low is None else python_extremum(x, low, True)
    return x if high is None else python_extremum(x, high, False)


def first(items: Iterable[Any], default: Any = MISSING, /) -> Any:
    for item in items:
        return item
    if default is MISSING:
        raise StopIteration
    return default


def each(items: Iterable[Any], /) -> Iterator[Any]:
    for item in items:  # noqa: UP028
        yield item


def numbered(items: Iterable[Any], start: Any) -> Iterator[tuple[Any, Any]]:
    for item in items:
        yield start, item
        start += 1


def mapped(function: Callable[..., Any], rows: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
    for row in rows:
        yield function(*row)


def filtered(keep: Callable[[Any], Any] | None, items: Iterable[Any], /) -> Iterator[Any]:
    for item in items:
        if item if keep is None else keep(item):
            yield item


def zipped(leader: int, columns: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """The leader is a generator. The other columns take an index."""
    for index, item in enumerate(columns[leader]):
        for position, column in enumerate(columns):
            if position != leader and index >= len(column):
                return
        yield tuple(
            [item if position == leader else column[index] for position, column in enumerate(columns)]
        )


def compare_sequences(compare: Callable[[Any, Any], Any], a: Sequence[Any], b: Sequence[Any]) -> Any:
    for x, y in comptime(zip(a, b, strict=False)):
        if x != y:
            return compare(x, y)
    return compare(len(a), len(b))


def position_of(items: Sequence[Any], wanted: Any) -> int:
    for position, item in enumerate(items):
        if item == wanted:
            return position
    raise ValueError(f"{wanted} is not in the sequence")


def count_of(items: Sequence[Any], wanted: Any) -> Any:
    return total(1 for item in items if item == wanted)
