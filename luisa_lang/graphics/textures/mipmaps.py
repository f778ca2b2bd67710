"""Builds each level from the one before it, and takes gradients back the same way.

A coarse texel is the mean of the area that it covers. Along an odd side that includes parts of fine texels,
so nothing is dropped or shifted. Here every size has three axes, and a level is a flat buffer.
"""

import itertools
import math
from typing import Any, NamedTuple

from luisa_lang import extend
from luisa_lang import language as lc
from luisa_lang.graphics.textures.formats import Format


class Level(NamedTuple):
    texels: slice
    size: tuple[int, ...]


def levels_of(size: tuple[int, ...], has_mipmaps: bool) -> list[Level]:
    levels, start = [], 0
    for level in range(max(size).bit_length() if has_mipmaps else 1):
        sides = tuple(max(side >> level, 1) for side in (*size, 1)[:3])
        levels.append(Level(slice(start, start + math.prod(sides)), sides))
        start += math.prod(sides)
    return levels


def building(storage: Any, levels: list[Level], format: Format, srgb: bool) -> list[lc.Command]:
    views = ((storage[level.texels], level.size) for level in levels)
    return [
        downsample(coarse, fine, lc.int3(fine_size), format, srgb).dispatch(size)
        for (fine, fine_size), (coarse, size) in itertools.pairwise(views)
    ]


def folding(
    out: Any, adjoints: Any, storage: Any, levels: list[Level], format: Format, srgb: bool
) -> list[lc.Command]:
    """Puts in `out` the gradient by level 0, given the adjoints of all levels as if they were independent."""
    commands, coarse, device = [], None, extend.device_of(out)
    for level in reversed(levels):
        total = out if level is levels[0] else device.create_buffer(out.element, math.prod(level.size))
        own, values = adjoints[level.texels], storage[level.texels]
        commands.append(fold_level(total, own, values, coarse, format, srgb).dispatch(level.size))
        coarse = total, values
    return commands


# Unchecked, or else each new size would take longer to prove than to run.
@lc.kernel(checked=False)
def downsample(coarse: Any, fine: Any, fine_size: Any, format: Format, srgb: bool) -> None:
    at, size = lc.dispatch_id(), lc.dispatch_size()
    total = format.value(0)
    stop = lc.min(2 * at + 2 + (fine_size & 1), fine_size)
    for z in range(2 * at.z, stop.z):
        for y in range(2 * at.y, stop.y):
            for x in range(2 * at.x, stop.x):
                source = lc.int3(x, y, z)
                value = format.decode(fine[_number(source, fine_size)], srgb)
                total += value * _weight(at, size, source, fine_size)
    coarse[_number(at, size)] = format.encode(total, srgb)


@lc.kernel(checked=False)
def fold_level(total: Any, own: Any, values: Any, coarse: Any, format: Format, srgb: bool) -> None:
    """The transpose of `downsample`. `coarse` has the next level's total and values, if there is one."""
    at, size = lc.dispatch_id(), lc.dispatch_size()
    inherited = format.value(0)  # by this texel's linear value
    if coarse is not None:
        coarse_total, coarse_values = coarse
        coarse_size = lc.max(size >> 1, 1)
        first, stop = lc.max((at - (size & 1)) >> 1, 0), lc.min((at >> 1) + 1, coarse_size)
        for z in range(first.z, stop.z):
            for y in range(first.y, stop.y):
                for x in range(first.x, stop.x):
                    target = lc.int3(x, y, z)
                    number = _number(target, coarse_size)
                    slope = format.srgb_slope(coarse_values[number]) if srgb else 1
                    inherited += coarse_total[number] / slope * _weight(target, coarse_size, at, size)
    number = _number(at, size)
    slope = format.srgb_slope(values[number]) if srgb else 1
    total[number] = own[number] + inherited * slope


def _number(at: Any, size: Any) -> Any:
    return (at.z * size.y + at.y) * size.x + at.x


def _weight(coarse: Any, coarse_size: Any, fine: Any, fine_size: Any) -> Any:
    """The share of a coarse texel's area that a fine one covers."""
    i, m, j, n = (lc.long3(vector) for vector in (coarse, coarse_size, fine, fine_size))
    overlap = lc.min((i + 1) * n, (j + 1) * m) - lc.max(i * n, j * m)  # in units of 1 / (m n)
    return math.prod(lc.float3(overlap) / lc.float3(n))
