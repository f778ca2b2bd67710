"""Converts between stored texels and linear f32 values. This is code of the language."""

import functools
from typing import Any

from luisa_lang import extend
from luisa_lang import language as lc

_SCALES: dict[type, int] = {lc.u8: 255, lc.u16: 65535}
_ENCODED_KNEE, _LINEAR_KNEE = 0.04045, 0.0031308  # below these, sRGB is a straight line


class Format:
    """A texel is a number if there is one channel, and otherwise a vector."""

    def __init__(self, kind: type, channels: int) -> None:
        self.kind, self.channels, self._scale = kind, channels, _SCALES.get(kind)
        self.stored: Any = kind if channels == 1 else lc.Vector.__class_getitem__((kind, channels))
        self.value: Any = lc.f32 if channels == 1 else lc.Vector.__class_getitem__((lc.f32, channels))

    def decode(self, stored: Any, srgb: Any) -> Any:
        value = self.value(stored)
        if self._scale:
            value = value / self._scale
        if srgb:
            value = self._with_alpha(_to_linear(value), value)
        return value

    def encode(self, value: Any, srgb: Any) -> Any:
        value = self.value(value)
        if srgb:
            value = self._with_alpha(_to_srgb(value), value)
        if self._scale:
            value = lc.round(lc.saturate(value) * self._scale)
        return self.stored(value)

    def srgb_slope(self, encoded: Any) -> Any:
        """The derivative of each decoded channel by the stored float."""
        curved = 2.4 / 1.055 * lc.pow(_base(encoded), 1.4)
        return self._with_alpha(lc.where(encoded <= _ENCODED_KNEE, 1 / 12.92, curved), self.value(1))

    def _with_alpha(self, color: Any, other: Any) -> Any:
        """`color`, but with the alpha of `other`. That is the last of two channels, or of four."""
        if self.channels not in (2, 4):
            return color
        return extend.vector_of([*color[: self.channels - 1], other[self.channels - 1]])


format_of = functools.cache(Format)  # kernels are compiled for its identity


def _base(encoded: Any) -> Any:
    # `where` evaluates both sides, so the curve gets only arguments for which it is finite.
    return (lc.where(encoded <= _ENCODED_KNEE, _ENCODED_KNEE, encoded) + 0.055) / 1.055


def _to_linear(encoded: Any) -> Any:
    return lc.where(encoded <= _ENCODED_KNEE, encoded / 12.92, lc.pow(_base(encoded), 2.4))


def _to_srgb(linear: Any) -> Any:
    is_dark = linear <= _LINEAR_KNEE
    return lc.where(is_dark, linear * 12.92, 1.055 * lc.pow(lc.where(is_dark, 1, linear), 1 / 2.4) - 0.055)
