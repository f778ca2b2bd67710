"""Filters one level of a texture. This is code of the language.

`fetch` takes a texel's number within the level, in which x varies fastest. Tuples have an item for each axis.
"""

from collections.abc import Callable
from typing import Any

from luisa_lang import language as lc
from luisa_lang.graphics.textures.addressing import locate, resolve

FILTERS = ("nearest", "linear", "cubic")
NEAREST, LINEAR, CUBIC = range(3)

Fetch = Callable[[Any], Any]
Axes = tuple[Any, ...]


def filtered(fetch: Fetch, zero: Any, filter: Any, point: Axes, size: Axes, modes: Axes) -> Any:
    shift = lc.where(filter == NEAREST, lc.f32(0), lc.f32(0.5))
    axes = [
        (*locate(x, length, mode, shift), length, mode)
        for x, length, mode in zip(point, size, modes, strict=True)
    ]
    if filter == LINEAR:
        return _linear(fetch, zero, axes, lc.i32(0), True)
    if filter == NEAREST:
        return _nearest(fetch, zero, axes)
    return _cubic(fetch, zero, axes, lc.i32(0), True)


def _nearest(fetch: Fetch, zero: Any, axes: list[Any]) -> Any:
    number, counts = lc.i32(0), True
    for index, _, length, mode in axes[::-1]:
        texel, is_inside = resolve(index, length, mode)
        number, counts = number * length + texel, counts & is_inside
    return lc.where(counts, fetch(number), zero)


def _linear(fetch: Fetch, zero: Any, axes: list[Any], outer: Any, counts: Any) -> Any:
    """Interpolates along the last of `axes`. `outer` numbers the row or slice that later axes have chosen."""
    if not axes:
        return lc.where(counts, fetch(outer), zero)
    index, fraction, length, mode = axes[-1]
    taps = [resolve(index + step, length, mode) for step in (0, 1)]
    low, high = [_linear(fetch, zero, axes[:-1], outer * length + at, counts & inside) for at, inside in taps]
    return lc.lerp(low, high, fraction)


def _cubic(fetch: Fetch, zero: Any, axes: list[Any], outer: Any, counts: Any) -> Any:
    """As `_linear`. The loops stay loops, since 64 fetches in a row would take long to compile."""
    if not axes:
        return lc.where(counts, fetch(outer), zero)
    index, fraction, length, mode = axes[-1]
    total = lc.copy(zero)
    for step in range(-1, 3):
        at, inside = resolve(index + lc.i32(step), length, mode)
        value = _cubic(fetch, zero, axes[:-1], outer * length + at, counts & inside)
        total = total + value * _catmull_rom(lc.i32(step), fraction)
    return total


def _catmull_rom(step: Any, fraction: Any) -> Any:
    """The weight of a tap. The step picks the piece, so that the slope is right at texel centres too."""
    distance = lc.where(step <= 0, fraction - step, step - fraction)
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return lc.where((step == 0) | (step == 1), near, far)
