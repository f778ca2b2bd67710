"""What a `for` goes through, taken apart on the host and put together again in a kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from bytecode_frontend.evaluation import iteration
from luisa_lang.jit import ranges

Source = tuple[Any, ...]
"""A name from `_MAKERS`, and its arguments."""

_MAKERS: dict[str, Callable[..., Any]] = {
    "range": iteration.make_range,
    "grid": ranges.grid,
    "array": lambda array: array,
    "reversed": iteration.make_reversed,
    "enumerate": lambda start, source: iteration.make_enumerate(rebuilt(source), start),
    "zip": lambda strict, *sources: iteration.make_zip(*map(rebuilt, sources), strict=strict),
}
_ITERATORS = (enumerate, zip, reversed, type(iter(np.zeros(0))), type(iter(range(0))))


def rebuilt(source: Source) -> Any:
    return _MAKERS[source[0]](*source[1:])


def source_for(iterable: Any, shared: set[int]) -> Source | None:
    """None unless it is made of ranges and arrays, by new iterators. `shared` has the ids of others."""
    if type(iterable) is range:
        return "range", iterable.start, iterable.stop, iterable.step
    if isinstance(iterable, np.ndarray):
        return "array", iterable
    if isinstance(iterable, ranges.ndrange):
        return "grid", *((span.start, span.stop, span.step) for span in iterable.ranges)
    if type(iterable) not in _ITERATORS or id(iterable) in shared:
        return None
    shared.add(id(iterable))
    make, args, *state = iterable.__reduce__()  # the only way to look into them
    if make is reversed:
        return (
            ("reversed", args[0]) if isinstance(args[0], np.ndarray) and state == [len(args[0]) - 1] else None
        )
    sources = [source_for(inner, shared) for inner in (args if make is zip else args[:1])]
    if None in sources or not sources:
        return None
    if make is iter:
        return None if any(state) else sources[0]
    return ("zip", any(state), *sources) if make is zip else ("enumerate", args[1], *sources)


def length_hint(iterable: Any) -> int | None:
    if type(iterable) in (enumerate, zip):
        hints = map(length_hint, iterable.__reduce__()[1][: 1 if type(iterable) is enumerate else None])
        return min((hint for hint in hints if hint is not None), default=None)
    method = getattr(iterable, "__len__", None) or getattr(iterable, "__length_hint__", None)
    return method() if method else None
