"""Linear interpolation along each axis of a volume. This is code of the language."""

from typing import Any, NamedTuple

from luisa_lang import language as lc
from luisa_lang.extend import cast, kind_of, matrix_of, number_kind, vector_of
from luisa_lang.fields import Field, is_active
from luisa_lang.language import i32, where
from luisa_lang.volumes.operands import as_coordinate, as_real, checked_volume

BORDERS = ("clamp", "zero", "repeat", "mirror")


class _Axis(NamedTuple):
    """The two grid points around a coordinate."""

    indices: list[Any]  # within the volume, whatever the coordinate
    counts: list[Any]  # False for one that reads as zero
    fraction: Any


def sample(volume: Any, position: Any, border: str = "clamp", background: Any = None) -> Any:
    """The interpolated value. At the position `(i, j, k)` it is `volume[i, j, k]`."""
    values, axes = _surroundings(volume, position, border, background)
    return _blend(values, axes, None)


def sample_gradient(volume: Any, position: Any, border: str = "clamp", background: Any = None) -> Any:
    """The derivative of `sample` by the position: a vector, or for vectors a matrix with a row for each."""
    values, axes = _surroundings(volume, position, border, background)
    slopes = [_blend(values, axes, along) for along in lc.comptime(range(len(axes)))]
    if len(slopes) == 1:
        return slopes[0]
    return vector_of(slopes) if kind_of(slopes[0]) else matrix_of([*zip(*slopes, strict=True)])


def _surroundings(volume: Any, position: Any, border: str, background: Any) -> tuple[list[Any], list[_Axis]]:
    """The values at the corners of the position's cell, with the last axis varying fastest, and the axes."""
    volume = checked_volume(volume)
    if border not in BORDERS:
        raise ValueError(f"border must be 'clamp', 'zero', 'repeat' or 'mirror', not {border!r}")
    if not 1 <= volume.ndim <= 3:
        raise ValueError(
            f"a volume has one to three dimensions, not {volume.ndim}; "
            "if the last holds components, pass lc.view(array, lc.float3) or the like"
        )
    point = (position,) if kind_of(position) else position
    if len(point) != volume.ndim:
        raise ValueError(
            f"the position has {len(point)} coordinate(s), but the volume has {volume.ndim} dimension(s); "
            "if the last holds components, pass lc.view(array, lc.float2) or the like"
        )
    axes = [_locate(as_coordinate(point[n]), i32(length), border) for n, length in enumerate(volume.shape)]
    return _corners(volume, background, axes, (), True), axes


def _locate(x: Any, length: Any, border: str) -> _Axis:
    """NaN fails every comparison, so it ends up in the fraction."""
    size = cast(length, number_kind(x))
    if border == "clamp":
        x = where(x < 0, -1, where(x > size - 1, size, x))
        cell = where(x == size - 1, size - 2, lc.floor(x))  # the last point has the last cell's slope
    else:
        x = where(x < -2, -2, where(x > size, size, x)) if border == "zero" else x
        cell = lc.floor(x)
    if border in ("repeat", "mirror"):
        indices = _wrapped(cell, length, border == "mirror")
    else:
        indices = [i32(cell), i32(cell + 1)]
    counts = [(index >= 0) & (index < length) if border == "zero" else True for index in indices]
    return _Axis([lc.max(lc.min(index, length - 1), 0) for index in indices], counts, x - cell)


def _wrapped(cell: Any, length: Any, is_mirrored: bool) -> list[Any]:
    """The remainder is taken in floats, since SIMD units cannot divide integers."""
    period = cast(length, number_kind(cell)) * (2 if is_mirrored else 1)
    low = cell - period * lc.floor(cell / period)
    pair = [low, where(low + 1 < period, low + 1, 0)]
    return [i32(lc.min(x, period - 1 - x) if is_mirrored else x) for x in pair]


def _corners(
    volume: Any, background: Any, axes: list[_Axis], index: tuple[Any, ...], counts: Any
) -> list[Any]:
    if not axes:
        if background is not None and isinstance(volume, Field):
            counts &= is_active(volume, index)
        return [where(counts, as_real(volume[index]), 0 if background is None else background)]
    sides = zip(axes[0].indices, axes[0].counts, strict=True)
    return [
        x for at, own in sides for x in _corners(volume, background, axes[1:], (*index, at), counts & own)
    ]


def _blend(values: list[Any], axes: list[_Axis], along: int | None) -> Any:
    """Interpolates along each axis, but takes the difference along the one that is named."""
    kind = kind_of(values[0]) or number_kind(values[0][0])
    for n in lc.comptime(range(len(axes))[::-1]):
        t, pairs = cast(axes[n].fraction, kind), zip(values[::2], values[1::2], strict=True)
        if n == along:
            values = [where(lc.isnan(t), t, high - low) for low, high in pairs]
        else:
            values = [low * (1 - t) + high * t for low, high in pairs]  # exact at both ends
    return values[0]
