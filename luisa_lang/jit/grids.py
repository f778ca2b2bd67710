"""An `ndrange` as nested loops, whose inner levels may become threads as any others may."""

from collections.abc import Iterator
from typing import Any


def nested(extents: Any, span_for: Any = range) -> Iterator[tuple[Any, ...]]:
    if not extents:
        yield ()
        return
    for first in span_for(*extents[0]):
        for rest in nested(extents[1:]):
            yield first, *rest
