"""Sets of addresses, kept as sorted intervals."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


class Spans:
    """A set of addresses."""

    def __init__(self) -> None:
        self._edges: list[int] = []  # where it starts and stops, in turn

    def _set(self, span: range, is_in: bool) -> None:
        edges = self._edges
        first, last = bisect.bisect_left(edges, span.start), bisect.bisect_right(edges, span.stop)
        edges[first:last] = [span.start] * (first % 2 != is_in) + [span.stop] * (last % 2 != is_in)

    def add(self, span: range) -> None:
        self._set(span, True)

    def remove(self, span: range) -> None:
        self._set(span, False)

    def touches(self, span: range) -> bool:
        at = bisect.bisect_right(self._edges, span.start)
        return at % 2 == 1 or (at < len(self._edges) and self._edges[at] < span.stop)

    def covers(self, span: range) -> bool:
        at = bisect.bisect_right(self._edges, span.start)
        return at % 2 == 1 and span.stop <= self._edges[at]

    def _pieces(self, span: range, is_in: bool) -> list[range]:
        first, last = bisect.bisect_right(self._edges, span.start), bisect.bisect_left(self._edges, span.stop)
        edges = [span.start, *self._edges[first:last], span.stop] if span else []
        return [*itertools.starmap(range, itertools.pairwise(edges))][first % 2 != is_in :: 2]

    def inside(self, span: range) -> list[range]:
        """The parts of the span that are in the set."""
        return self._pieces(span, True)

    def outside(self, span: range) -> list[range]:
        return self._pieces(span, False)

    def __iter__(self) -> Iterator[range]:
        return map(range, self._edges[::2], self._edges[1::2])


def intersect(a: range, b: range) -> bool:
    return max(a.start, b.start) < min(a.stop, b.stop)


def overlaps(items: Iterable[T], span_of: Callable[[T], range]) -> list[tuple[range, list[T]]]:
    """Groups of them, by address. Those that only touch stay apart, as they may be different allocations."""
    groups: list[tuple[range, list[T]]] = []
    for item in sorted(items, key=lambda item: span_of(item).start):
        span, members = span_of(item), [item]
        if groups and span.start < groups[-1][0].stop:
            earlier, others = groups.pop()
            span, members = range(earlier.start, max(earlier.stop, span.stop)), others + members
        groups.append((span, members))
    return groups


def united(spans: Iterable[range]) -> list[range]:
    return [span for span, _ in overlaps(set(spans), lambda span: span)]
