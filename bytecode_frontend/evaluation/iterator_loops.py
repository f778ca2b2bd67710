"""The iterators of `itertools`, written as Python for the evaluator to step through."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from bytecode_frontend.evaluation.prelude import MISSING, is_any, numbered

Row = tuple[Any, ...]


def count(start: Any = 0, step: Any = 1) -> Iterator[Any]:
    while True:
        yield start
        start = start + step


def tickets(counter: Any) -> Iterator[Any]:
    while True:
        yield counter._take_()


def chain(*iterables: Iterable[Any]) -> Iterator[Any]:
    return flattened(iterables)


def flattened(iterables: Iterable[Iterable[Any]], /) -> Iterator[Any]:
    for items in iterables:
        yield from items


def pairwise(iterable: Iterable[Any], /) -> Iterator[Row]:
    previous = MISSING
    for item in iterable:
        if previous is not MISSING:
            yield previous, item
        previous = item


def accumulate(iterable: Iterable[Any], func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    total = MISSING if initial is None else initial
    if initial is not None:
        yield initial
    for item in iterable:
        total = item if total is MISSING else total + item if func is None else func(total, item)
        yield total


def islice(iterable: Iterable[Any], first: Any, /, *others: Any) -> Iterator[Any]:
    if len(others) > 2:
        raise TypeError(f"islice expected at most 4 arguments, got {len(others) + 2}")
    start, stop, step = (first, *others, None)[:3] if others else (None, first, None)
    start, step = 0 if start is None else operator.index(start), 1 if step is None else operator.index(step)
    stop = None if stop is None else operator.index(stop)
    if start < 0 or step < 1 or (stop is not None and stop < 0):
        raise ValueError("islice() takes indices of 0 or more, and a step of 1 or more")
    return _sliced(iterable, start, None if stop is None else max(start, stop), step)


def _sliced(items: Iterable[Any], start: int, stop: int | None, step: int) -> Iterator[Any]:
    """It takes exactly `stop` items, because the source may have effects, or be used again."""
    if stop == 0:
        return
    for position, item in numbered(items, 0):
        if position >= start and (position - start) % step == 0:
            yield item
        if position + 1 == stop:
            return


def takewhile(predicate: Callable[[Any], Any], iterable: Iterable[Any], /) -> Iterator[Any]:
    for item in iterable:
        if not predicate(item):
            return
        yield item


def dropwhile(predicate: Callable[[Any], Any], iterable: Iterable[Any], /) -> Iterator[Any]:
    is_dropping = True
    for item in iterable:
        is_dropping = is_dropping and bool(predicate(item))
        if not is_dropping:
            yield item


def filterfalse(predicate: Callable[[Any], Any] | None, iterable: Iterable[Any], /) -> Iterator[Any]:
    for item in iterable:
        if not (item if predicate is None else predicate(item)):
            yield item


def zip_longest(*columns: Sequence[Any], fillvalue: Any = None) -> Iterator[Row]:
    position, have_more = 0, (True,) * len(columns)
    while True:
        have_more = tuple([more and position < len(c) for more, c in zip(have_more, columns, strict=True)])
        if not is_any(have_more):
            return
        yield tuple([c[position] if more else fillvalue for more, c in zip(have_more, columns, strict=True)])
        position += 1


# The rest take pools: sequences that no longer change. Each place in a row is one nested loop.


def product(pools: tuple[Sequence[Any], ...]) -> Iterator[Row]:
    if not pools:
        yield ()
        return
    for row in product(pools[:-1]):
        for item in pools[-1]:
            yield (*row, item)


def combinations(pool: Sequence[Any], size: int, gap: int, first: Any = 0) -> Iterator[Row]:
    """`gap` is the least distance between two positions: 1, or 0 if an item may be repeated."""
    if size == 0:
        yield ()
        return
    for position in range(first, len(pool) - gap * (size - 1)):
        for rest in combinations(pool, size - 1, gap, position + gap):
            yield (pool[position], *rest)


def permutations(pool: Sequence[Any], size: int, taken: tuple[Any, ...] = ()) -> Iterator[Row]:
    if len(taken) == size:
        yield tuple([pool[position] for position in taken])
    elif size <= len(pool):
        for position in range(len(pool)):
            if not is_any(position == other for other in taken):
                yield from permutations(pool, size, (*taken, position))
