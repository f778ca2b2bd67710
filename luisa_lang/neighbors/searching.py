"""Tests the points of a window in groups, and gives a mask of those that lie in the ball."""

from collections.abc import Iterator
from typing import Any

from luisa_lang import language as lc
from luisa_lang.extend import is_compiling
from luisa_lang.language import i32, i64, u32
from luisa_lang.neighbors import masks
from luisa_lang.neighbors.ball import Ball
from luisa_lang.neighbors.table import GROUP, Layout, Table
from luisa_lang.neighbors.window import Window

_PACK = 16  # the most numbers that the compiler puts into one register
_UNROLLED = 4  # points whose loads a GPU's thread has under way at once


class Search:
    def __init__(self, table: Table, layout: Layout, ball: Ball) -> None:
        self.table, self.layout, self.ball, self.window = table, layout, ball, Window(table, ball)

    def slots(self) -> Iterator[Any]:
        """Those of the points in the ball."""
        if self.layout.in_columns and is_compiling():
            return masks.by_listing(self._groups(self._test_in_registers))
        return masks.by_chaining(self._groups(self._test_singly))

    def _groups(self, test: Any) -> Iterator[masks.Group]:
        for start, end, tag, is_last in self.window.runs():
            while True:
                count = lc.min(end - start, GROUP)
                near, unsure = test(int(start), count, tag)
                near &= u32((i64(1) << (count & 63)) - 1)
                unsure &= near
                while unsure:
                    bit = lc.ctz(unsure)
                    near ^= u32(not self.ball.contains(self._position(start + i32(bit)))) << bit
                    unsure &= unsure - 1
                yield masks.Group(start, near, is_last & (end - start <= GROUP))
                start += GROUP
                if start >= end:
                    break

    def _position(self, slot: Any, count: int = 1) -> list[Any]:
        return [self.table.column(self.layout, slot, 1 + k, count) for k in range(len(self.ball.axes))]

    def _test(self, slot: Any, tag: Any, count: int = 1) -> tuple[Any, Any]:
        """Whether a point of this strip may be in the ball, and whether it may be outside."""
        is_own = (self.table.column(self.layout, slot, 0, count) == tag) | self.window.is_all
        distance = self.ball.squared_distance(self._position(slot, count))
        return is_own & (distance <= self.ball.outer), distance >= self.ball.inner

    # Each of these gives both answers as masks, for `count` points and perhaps a few more.

    def _test_in_registers(self, start: Any, count: Any, tag: Any) -> tuple[Any, Any]:
        near, unsure = u32(0), u32(0)
        for first in lc.comptime(range(0, GROUP, _PACK)):
            are_near, are_unsure = self._test(start + first, tag, _PACK)
            near, unsure = near | lc.bitmask(are_near) << first, unsure | lc.bitmask(are_unsure) << first
        return near, unsure

    def _test_singly(self, start: Any, count: Any, tag: Any) -> tuple[Any, Any]:
        near, unsure = u32(0), u32(0)
        for first in range(0, count, _UNROLLED):
            tests = [self._test(start + first + k, tag) for k in range(_UNROLLED)]
            near |= lc.bitmask([is_near for is_near, _ in tests]) << (first & 31)
            unsure |= lc.bitmask([is_unsure for _, is_unsure in tests]) << (first & 31)
        return near, unsure
