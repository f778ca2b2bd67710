"""Lets compiled code go on with one of CPython's iterators over ranges and arrays."""

from __future__ import annotations

import collections
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from bytecode_frontend.evaluation import iteration
from bytecode_frontend.markers import runs_natively
from luisa_lang.jit import parallel
from luisa_lang.jit.ranges import GridIterator

runs_natively(__name__)

Source = tuple[Any, ...]
"""A function that makes the items that are left, and its arguments."""

_PLAIN_SLICING = range.__getitem__, np.ndarray.__getitem__, np.memmap.__getitem__
_SEQUENTIAL = type(iter(np.zeros(0))), type(iter(range(0)))


def _items(array: Any) -> Any:
    return array


def _enumerate(start: Any, source: Source) -> Any:
    return iteration.make_enumerate(rebuilt(source), start)


def _zip(*sources: Source) -> Any:
    return iteration.make_zip(*map(rebuilt, sources))


def rebuilt(source: Source) -> Any:
    make: Callable[..., Any] = source[0]
    return make(*source[1:])


def source_of(iterator: Any, is_parallel: bool = False, seen: set[int] | None = None) -> Source | None:
    """None unless it is made of ranges and arrays."""
    seen = set() if seen is None else seen
    if (
        type(iterator) is GridIterator
        and not seen
        and operator.length_hint(iterator.left) == len(iterator.grid)
    ):
        return parallel.ndrange, *map(_arguments_of, iterator.grid.ranges)
    if type(iterator) not in (*_SEQUENTIAL, enumerate, zip) or id(iterator) in seen:
        return None
    seen.add(id(iterator))
    make, args, *state = iterator.__reduce__()  # the only way to look into them
    if make is iter:
        slicing = getattr(type(args[0]), "__getitem__", None)  # a subclass may have its own
        if not state or slicing not in _PLAIN_SLICING:
            return None
        left = args[0][state[0] or 0 :]
        if type(left) is not range:
            return _items, left
        counter = parallel.prange if is_parallel else iteration.make_range
        return counter, *_arguments_of(left)
    sources = [source_of(inner, False, seen) for inner in (args if make is zip else args[:1])]
    if None in sources or not sources:
        return None
    return (_zip, *sources) if make is zip else (_enumerate, args[1], *sources)


def _arguments_of(span: range) -> tuple[int, ...]:
    return span.start, span.stop, *[span.step] * (span.step != 1)


def advance(iterator: Any, count: int) -> None:
    is_grid = type(iterator) is GridIterator
    if is_grid and count >= len(iterator.grid):
        iterator = iterator.left
    make, args, *state = (None, ()) if type(iterator) is GridIterator else iterator.__reduce__()
    if make is iter:
        iterator.__setstate__((state[0] or 0) + count)
    elif make is zip:
        for inner in args:
            advance(inner, count)
    else:  # nothing can set the count of an `enumerate`
        collections.deque(itertools.islice(iterator, count), 0)
