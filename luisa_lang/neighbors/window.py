"""Goes through the runs of points in the cells that a ball reaches."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from luisa_lang import language as lc
from luisa_lang.extend import unchecked_item
from luisa_lang.language import i32, i64
from luisa_lang.neighbors import cells
from luisa_lang.neighbors.ball import Ball
from luisa_lang.neighbors.cells import STRIP, Axis
from luisa_lang.neighbors.table import Table

_FEW_RUNS = 64  # so many are searched even if there are fewer points


class Run(NamedTuple):
    """The slots of consecutive buckets."""

    start: Any
    end: Any
    tag: Any
    is_last: Any


class Window:
    """If there are too many cells, it `is_all`: one run of all points, whatever their tags."""

    def __init__(self, table: Table, ball: Ball) -> None:
        self.table, self.axes = table, ball.axes
        spans = [_span(axis, x, ball.reach) for axis, x in zip(ball.axes, ball.centre, strict=True)]
        widths, tagged = [width for _, width in spans], cells.tagged_cells(len(spans))
        runs = (widths[0] * (1 / STRIP) + 1) * widths[1] * [*widths, 1][2]
        has_tags = lc.all([width <= most for width, most in zip(widths, tagged, strict=True)])
        self.is_all = not (has_tags & (runs <= type(runs)(len(table.order) // 4 + _FEW_RUNS)))
        self.first = [first for first, _ in spans]
        self.widths = [i32(lc.where(self.is_all, 1, width)) for width in widths]

    def _cell(self, axis: int, step: Any) -> Any:
        cell, count = self.first[axis] + step, self.axes[axis].cells
        return cell if count is None else lc.where(cell >= count, cell - count, cell)

    def _pieces(self) -> Iterator[tuple[Any, Any, Any]]:
        """Cuts a row where a strip or the box ends. Gives a cell, a count, and whether the row ends there."""
        done = i32(0)
        while done < self.widths[0]:
            x = self._cell(0, done)
            length = lc.min(self.widths[0] - done, STRIP - cells.place_in_strip(x))
            if (count := self.axes[0].cells) is not None:
                length = i32(lc.min(i64(length), count - x))
            done += length
            yield x, length, done == self.widths[0]

    def runs(self) -> Iterator[Run]:
        starts, height, depth = self.table.starts, self.widths[1], [*self.widths, 1][2]
        strides, choices = self.table.hashing()
        choices = lc.where(self.is_all, 0, choices)
        for x, length, ends_row in self._pieces():
            first = int(lc.where(self.is_all, 0, cells.place_in_strip(x)))
            end = int(lc.where(self.is_all, i32(len(starts)) - 1, first + length))
            for z in range(depth):
                for y in range(height):
                    cell = [x, *[self._cell(axis, (y, z)[axis - 1]) for axis in range(1, len(self.axes))]]
                    strip = cells.first_bucket(cell, strides, choices)
                    yield Run(
                        unchecked_item(starts, strip + first),
                        unchecked_item(starts, strip + end),
                        cells.tag_of(cell),
                        ends_row & (z == depth - 1) & (y == height - 1),
                    )


def _span(axis: Axis, centre: Any, reach: Any) -> tuple[Any, Any]:
    """The first cell, and how many there are. That is a float, as it may be infinite."""
    low, high = lc.floor((centre - reach) * axis.scale), lc.floor((centre + reach) * axis.scale)
    first, width = i64(low), high - low + 1
    if axis.period is None:
        return first, width
    whole = type(width)(axis.cells)
    first = lc.where(first < 0, first + axis.cells, first)
    return lc.where(width < whole, first, 0), lc.min(width, whole)
