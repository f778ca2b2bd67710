"""The iterables that mark a loop as parallel."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numba

from bytecode_frontend.dialects.language import foreign_calls
from bytecode_frontend.evaluation import iteration, natives
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.iteration import Counted
from bytecode_frontend.markers import runs_natively

runs_natively(__name__)


prange: Callable[..., range] = numba.prange
"""`range`, whose iterations may run in parallel. It is Numba's own, so Numba can compile it too."""


class ndrange:
    """The index tuples of a grid, the last varying fastest. In an `@lc.jit` function they run in parallel.

    Each extent is a length, or the arguments of `range` in a tuple.
    """

    def __init__(self, *extents: int | tuple[int, ...]) -> None:
        self.ranges = [range(*_bounds(extent)) for extent in extents]

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        left = iter(range(1, len(self) + 1))
        made = GridIterator(itertools.product(*self.ranges), left)
        made.grid, made.left = self, left
        return made

    def __len__(self) -> int:
        return math.prod(map(len, self.ranges))


class GridIterator(itertools.compress):  # type: ignore[type-arg]
    """It is nearly as quick as a bare `product`, and shows compiled code how far it has come."""

    grid: ndrange
    left: Any


def _bounds(extent: Any) -> tuple[Any, ...]:
    return extent if isinstance(extent, tuple) else (extent,)


def grid(*extents: Any) -> Counted:
    """As `ndrange`, for a serial loop that is being compiled."""
    spans = [span_for(*_bounds(extent)) for extent in extents]

    def item(position: Any) -> tuple[Any, ...]:
        items = []
        for span in spans[:0:-1]:
            position, rest = divmod(position, span._length_())
            items.append(span.at(rest))
        return (*(span.at(position) for span in spans[:1]), *items[::-1])

    return Counted(0, math.prod(span._length_() for span in spans), 1, item)


def span_for(*bounds: Any) -> Counted:
    span = iteration.counted(iteration.make_range(*bounds))
    assert span is not None
    return span


def _call_serial(function: object, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    """In a kernel or an `@lc.func`. With constant extents the loop stays unrolled."""
    if function is prange:
        return evaluator().call(range, *args, **kwargs)
    return grid(*args, **kwargs) if function is ndrange and natives.has_run_time(args) else NotImplemented


foreign_calls.insert(0, _call_serial)  # before the one that refuses the rest of Numba
