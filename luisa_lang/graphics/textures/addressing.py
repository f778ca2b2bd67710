"""Turns a coordinate into texel indices, along one axis. This is code of the language.

Any float, NaN and the infinities included, gives indices within the texture. Nothing divides integers,
which SIMD units cannot do.
"""

from typing import Any

from luisa_lang import language as lc

MODES = ("repeat", "mirror", "clamp", "zero")
REPEAT, MIRROR, CLAMP, ZERO = range(4)

_REACH = 2  # of the widest filter, in texels


def locate(coordinate: Any, length: Any, mode: Any, shift: float) -> tuple[Any, Any]:
    """The position in texels less `shift`, as an index and a fraction.

    If the mode is periodic, the index is from -1 to the period.
    """
    size = lc.f32(length)
    if mode <= MIRROR:
        turns = lc.where(mode == MIRROR, lc.f32(2), lc.f32(1))
        reduced = coordinate - turns * lc.trunc(coordinate / turns)  # exact, however large it is
        position = lc.where(lc.isnan(reduced), 0, reduced) * size - shift
    else:
        position = lc.clamp(coordinate * size - shift, -_REACH - 1, size + _REACH)
    floor = lc.floor(position)
    index = lc.i32(floor)
    if mode <= MIRROR:
        index = lc.where(index < 0, index + _period(length, mode), index)
    return index, position - floor


def resolve(index: Any, length: Any, mode: Any) -> tuple[Any, Any]:
    """The texel for an index within `_REACH` of one from `locate`, and False if it reads as zero."""
    is_inside = (mode != ZERO) | ((index >= 0) & (index < length))
    if mode <= MIRROR:
        period = _period(length, mode)
        for _ in lc.comptime(range(_REACH)):  # the period may be 1
            index = lc.where(index < 0, index + period, lc.where(index >= period, index - period, index))
        index = lc.where(index < length, index, period - 1 - index)
    return lc.clamp(index, 0, length - 1), is_inside


def _period(length: Any, mode: Any) -> Any:
    return lc.where(mode == MIRROR, 2 * length, length)
