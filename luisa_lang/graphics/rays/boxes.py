"""Axis-aligned boxes, as pairs of their lower and upper corners."""

import math
from typing import Any

from luisa_lang import language as lc

Box = tuple[Any, Any]

LARGEST = lc.f32(3.4028234e38)
SLACK = 2.0**-20
"""Boxes are tested with this much to spare, relatively, so that no rounding loses a hit."""


def empty() -> Box:
    return lc.float3(math.inf), lc.float3(-math.inf)


def lesser(a: Any, b: Any) -> Any:
    """It is `b` if `a` is NaN. A CPU does this in one instruction, and `lc.min` in three."""
    return lc.where(a < b, a, b)


def greater(a: Any, b: Any) -> Any:
    return lc.where(a > b, a, b)


def union(a: Box, b: Box) -> Box:
    return lesser(a[0], b[0]), greater(a[1], b[1])


def half_area(box: Box) -> Any:
    x, y, z = box[1] - box[0]
    return lc.fma(x, y + z, y * z)


def padded(box: Box) -> Box:
    room = max(box[1] - box[0]) * SLACK
    return box[0] - room, box[1] + room


def is_finite(value: Any) -> Any:
    return lc.all(lc.abs(value) <= LARGEST)
