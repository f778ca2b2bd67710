"""Perlin's gradient noise, with hashed gradients in place of a table."""

import math
from typing import Any

from luisa_lang import language as lc
from luisa_lang.extend import Indexable, cast, evaluated, fault_if, kind_of, noun, runs_natively
from luisa_lang.graphics.tools.hashing import combine, key_of
from luisa_lang.graphics.tools.operands import floats, is_sequence, numbers, precision
from luisa_lang.language import f64, i32, i64, u32

runs_natively(__name__)


def noise(p: Any, seed: Any = 0) -> Any:
    """Smooth noise from -1 to 1 in 1 to 4 dimensions. It is 0 where all coordinates are whole."""
    key = key_of("the seed of lc.noise()", seed)
    if kind_of(p):
        return _noise(key, p)
    if not is_sequence(p):
        raise TypeError(f"lc.noise() takes a number or a vector, not {noun(p)}")
    count = p._length_() if isinstance(p, Indexable) else len(p)
    fault_if((count < 1) | (count > 4), lambda: TypeError(f"lc.noise() takes 1 to 4 components, not {count}"))
    if isinstance(p, Indexable):
        return _by_length(key, count, *(p[lc.min(axis, count - 1)] for axis in range(4)))
    return _noise(key, *numbers("`p` of lc.noise()", p, count))


@evaluated
def _by_length(key: u32, count: int, x: Any, y: Any, z: Any, w: Any) -> Any:
    """An array's length may be known only at run time."""
    if count <= 2:
        return _noise(key, x) if count == 1 else _noise(key, x, y)
    return _noise(key, x, y, z) if count == 3 else _noise(key, x, y, z, w)


def _noise(key: u32, *coordinates: Any) -> Any:
    point = floats(*coordinates)
    floors = [lc.floor(x) for x in point]
    cell = [u32(cast(x, i64 if precision(x) is f64 else i32)) for x in floors]
    inside = [x - floor for x, floor in zip(point, floors, strict=True)]
    fades = [t * t * t * (t * (t * 6 - 15) + 10) for t in inside]

    def blend(key: u32, offsets: list[Any]) -> Any:
        """Interpolate along the axes that `offsets` does not have yet."""
        axis = len(offsets)
        if axis == len(point):
            return _ramp(key, offsets)
        low, high = (blend(combine(key, cell[axis] + k), [*offsets, inside[axis] - k]) for k in (0, 1))
        return low + (high - low) * fades[axis]

    # No blend of ramps of slope 1 exceeds the distance from a cell's corner to its centre.
    return blend(key, []) * (2 / math.sqrt(len(point)))


def _ramp(key: u32, offsets: list[Any]) -> Any:
    """A corner's linear function. Each byte of its hash is a component of the gradient, which is never 0."""
    kind = precision(*offsets)
    gradient = [cast(i32(key >> 8 * axis & 255), kind) - 127.5 for axis in range(len(offsets))]
    # In one dimension, unit gradients would have only two values.
    scale = 1 / 127.5 if len(offsets) == 1 else lc.rsqrt(sum(g * g for g in gradient))
    return sum(g * offset for g, offset in zip(gradient, offsets, strict=True)) * scale
