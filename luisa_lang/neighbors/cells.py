"""Divides space into cells, and hashes the cells into buckets.

Cells are short along x, and a *strip* of them along x has consecutive buckets. So a search reads a few long
runs of points. Strips may share buckets, so each point has its strip's *tag*, which tells nearby ones apart.
"""

import math
from typing import Any, NamedTuple

from luisa_lang import language as lc
from luisa_lang.extend import kind_of
from luisa_lang.language import f32, f64, i32, i64, u32, u64

STRIP_BITS = 10
STRIP = 1 << STRIP_BITS  # cells
_CELLS_IN_A_RADIUS = 4, 1, 1
_TAG_BITS = {2: (12, 20), 3: (6, 13, 13)}  # the low bits of a strip's coordinates that its tag has
_MOST_CELLS = 2**40  # in a period


def tagged_cells(dimensions: int) -> list[int]:
    """Along each axis, how many consecutive cells have strips with different tags."""
    x, *others = _TAG_BITS[dimensions]
    return [STRIP << x, *[1 << bits for bits in others]]


class Axis(NamedTuple):
    """Without a period, its last two numbers are None."""

    scale: Any  # cells in a unit of length, in the type of the points
    period: Any
    cells: Any

    def wrapped(self, x: Any) -> Any:
        """The image of a coordinate between 0 and the period, in the same type."""
        if self.period is not None and not ((x >= 0) & (x < type(x)(self.period))):
            return type(x)(f64(x) % self.period)
        return x

    def shortest(self, difference: Any) -> Any:
        """The difference, less the nearest multiple of the period."""
        if self.period is None:
            return difference
        period = type(difference)(self.period)
        return difference - period * lc.round(difference * (1 / period))

    def cell(self, x: Any) -> Any:
        """Of a wrapped coordinate. It never falls as x grows, also where it saturates."""
        cell = i64(lc.floor(x * self.scale))
        return cell if self.period is None else lc.min(cell, self.cells - 1)


def divide(kind: Any, radius: float, periods: tuple[float, ...]) -> list[Axis]:
    """On the host, the axes of a grid for searches of this radius."""
    axes, largest = [], 2.0 ** (120 if kind is f32 else 1000)
    for period, parts, tagged in zip(periods, _CELLS_IN_A_RADIUS, tagged_cells(len(periods)), strict=False):
        scale = min(max(parts / radius, 1 / largest), largest)
        if period == math.inf:
            axes.append(Axis(kind(scale), None, None))
            continue
        cells = max(int(min(period * scale, _MOST_CELLS)), 1)
        if cells > tagged:
            cells -= cells % tagged  # so that tags also differ across the box's side
        axes.append(Axis(kind(cells / period), f64(period), i64(cells)))
    return axes


def _strip(cell: Any) -> Any:
    return cell[0] >> STRIP_BITS, *cell[1:]


def tag_of(cell: Any) -> Any:
    tag = i32(0)
    for coordinate, bits in zip(_strip(cell), _TAG_BITS[len(cell)], strict=True):
        tag = tag << bits | i32(coordinate) & (1 << bits) - 1
    return tag


def place_in_strip(x: Any) -> Any:
    return i32(x) & STRIP - 1


def first_bucket(cell: Any, strides: Any, choices: Any) -> Any:
    """That of the cell's strip, which is one of the first `choices`."""
    mixed = sum([u64(x) * stride for x, stride in zip(_strip(cell), strides, strict=False)])
    return int(i64((mixed >> 32) * u64(u32(choices)) >> 32))


def coordinates(point: Any, dimensions: int) -> list[Any]:
    """An f32 stays one, and any other number becomes an f64."""
    if len(point) != dimensions:
        raise ValueError(f"this grid's points have {dimensions} coordinates, not {len(point)}")
    given = [point[axis] for axis in range(dimensions)]
    return [f32(x) if kind_of(x) is f32 else f64(x) for x in given]


def is_finite(point: Any) -> Any:
    return lc.all([abs(x) < math.inf for x in point])
