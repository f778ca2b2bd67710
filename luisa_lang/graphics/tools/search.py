"""The binary search of a distribution. It loops at run time, so it cannot be in a native module."""

from typing import Any

from luisa_lang import language as lc


def find_interval(bounds: Any, start: int, stride: int, count: int, u: float) -> tuple[int, float]:
    """Which of `count` intervals holds the fraction `u` of their union, and how far into it that lies.

    Their ends are every `stride`th bound from `start`. An empty interval is never the answer.
    """
    first, last = bounds[start], bounds[start + count * stride]
    target = lc.min(first + lc.saturate(u) * (last - first), last * (1 - 2.0**-53))
    target = lc.where(target < last, target, first)  # the product above rounds up if it is subnormal
    low = 0
    while count > 1:  # the number of steps does not depend on `u`, so lanes stay together
        half = count >> 1
        low = lc.where(bounds[start + (low + half) * stride] <= target, low + half, low)
        count -= half
    below, above = bounds[start + low * stride], bounds[start + (low + 1) * stride]
    return low, (target - below) / (above - below)
