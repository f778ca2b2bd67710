"""Grids and a field's cells as nested loops, whose inner levels may become threads as any others may."""

from collections.abc import Iterator
from typing import Any


def nested(extents: Any, span_for: Any = range) -> Iterator[tuple[Any, ...]]:
    if not extents:
        yield ()
        return
    for first in span_for(*extents[0]):
        for rest in nested(extents[1:]):
            yield first, *rest


def mapped(extents: Any, item: Any, span_for: Any) -> Iterator[Any]:
    for index in nested(extents, span_for):
        yield item(index)


def listed(rows: Any, width: int, count: Any, locate: Any, is_active: Any, cell: Any, span_for: Any) -> Any:
    """Each row takes some of `count` groups of cells, and neighbours in it get neighbours in memory."""
    for row in span_for(rows):
        for column in range(width):
            number, lane = locate(row, column)
            if number < count and is_active(number, lane):
                yield cell(number, lane)


def each(indices: Any, step: Any, args: tuple[Any, ...]) -> None:
    for index in indices:
        step(index, *args)


def fill(field: Any, cells: Any, value: Any) -> None:
    for cell in cells:
        field[cell] = value
