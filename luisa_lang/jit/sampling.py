"""The commonest distributions, for which a call of Python would cost many times more than the draw.

Each takes a source from `draws`, and uses its bits as NumPy or `random` does.
"""

import math
from typing import Any


def fraction(source: Any) -> Any:
    return source.fraction()


def uniform(source: Any, low: Any = 0.0, high: Any = 1.0) -> Any:
    return float(low) + (float(high) - float(low)) * source.fraction()


def exponential(source: Any, scale: Any = 1.0) -> Any:
    if scale < 0:
        raise ValueError("scale < 0")
    return -math.log(1.0 - source.fraction()) * float(scale)


def standard_normal(source: Any) -> Any:
    """Marsaglia's polar method, which gives two numbers."""
    if source.has_spare[0]:
        source.has_spare[0], result, source.spare[0] = 0, source.spare[0], 0.0
        return result
    while True:
        x, y = 2.0 * source.fraction() - 1.0, 2.0 * source.fraction() - 1.0
        if 0.0 < (square := x * x + y * y) < 1.0:
            scale = math.sqrt(-2.0 * math.log(square) / square)
            source.has_spare[0], source.spare[0] = 1, scale * x
            return scale * y


def normal(source: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    if scale < 0:
        raise ValueError("scale < 0")
    return float(loc) + float(scale) * standard_normal(source)


def numpy_integer(source: Any, low: Any, high: Any = None) -> Any:
    low, high = (0, int(low)) if high is None else (int(low), int(high))
    if low >= high:
        raise ValueError("low >= high")
    return low if high - low == 1 else low + _below(source, high - low, (high - low - 1).bit_length())


def python_range(source: Any, start: Any, stop: Any = None) -> Any:
    start, stop = (0, int(start)) if stop is None else (int(start), int(stop))
    if start >= stop:
        raise ValueError("empty range for randrange()")
    return start + _below(source, stop - start, (stop - start).bit_length())


def python_integer(source: Any, a: Any, b: Any) -> Any:
    return python_range(source, a, int(b) + 1)


def _below(source: Any, limit: Any, bits: Any) -> Any:
    while (drawn := source.bits(bits)) >= limit:
        pass
    return drawn
