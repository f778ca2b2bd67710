"""Decides which points lie in a ball.

Distances are computed in the type of the points. Where rounding could decide, they are computed again in f64.
"""

from typing import Any

from luisa_lang import language as lc
from luisa_lang.language import f32, f64
from luisa_lang.neighbors.cells import Axis

_ROUNDING = {f32: 2.0**-21, f64: 2.0**-50}  # more than the relative error of a distance
_UNDERFLOW = {f32: 2.0**-123, f64: 2.0**-1019}  # more than a squared distance can lose near zero


class Ball:
    """Points within `inner` lie in it for sure, and those beyond `outer` do not. Both are squared."""

    def __init__(self, kind: Any, axes: Any, centre: Any, radius: Any) -> None:
        self.axes, self.radius = axes, radius
        self.exact = [axis.wrapped(x) for axis, x in zip(axes, centre, strict=True)]
        self.centre = [kind(x) for x in self.exact]
        scales = [abs(kind(x)) for x in self.exact if type(x) is not kind and kind is f32]
        scales += [kind(axis.period) for axis in axes if axis.period is not None]
        error = sum(scales, kind(radius)) * _ROUNDING[kind]
        self.reach, sure = kind(radius) + error, lc.max(kind(radius) - error, 0)
        self.inner, self.outer = sure * sure - _UNDERFLOW[kind], self.reach * self.reach + _UNDERFLOW[kind]

    def squared_distance(self, position: Any) -> Any:
        """Each coordinate may be a vector, for as many points."""
        gaps = [_gap(self.axes[k], position[k] - own, type(own)) for k, own in enumerate(self.centre)]
        return sum([gap * gap for gap in gaps[1:]], gaps[0] * gaps[0])

    def contains(self, position: Any) -> Any:
        """An explicit `fma` is not fused with the sum, so all devices round alike."""
        gaps = [_gap(self.axes[k], f64(position[k]) - f64(own), f64) for k, own in enumerate(self.exact)]
        return sum([lc.fma(gap, gap, f64(0)) for gap in gaps]) <= f64(self.radius) * f64(self.radius)


def _gap(axis: Axis, difference: Any, kind: Any) -> Any:
    if axis.period is None:
        return difference
    direct = abs(difference)
    around = kind(axis.period) - direct
    return lc.where(around < direct, around, direct)
