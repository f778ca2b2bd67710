"""Sets of addresses, kept as sorted intervals."""

import bisect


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
