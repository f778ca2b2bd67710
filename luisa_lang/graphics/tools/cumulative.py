"""Sampling by inverting cumulative sums, which keeps stratified samples stratified."""

import math
from collections.abc import Sequence
from typing import Any

from luisa_lang import extend
from luisa_lang import language as lc
from luisa_lang.extend import KINDS, cast, kind_of, noun, runs_natively, vector_of
from luisa_lang.graphics.tools.operands import call, floats, integer, numbers, precision, require
from luisa_lang.graphics.tools.search import find_interval
from luisa_lang.language import f32, f64, i32

runs_natively(__name__)

_MAX_F32_CELLS = 2**22  # so that an f32 can name the middle of each


class CumulativeTable(extend.Composite):
    """Flat index i owns the numbers from `bounds[i]` up to `bounds[i + 1]`: none, if its weight is zero."""

    def __init__(self, bounds: Any, probabilities: Any, *lengths: i32) -> None:
        self.bounds, self.probabilities, self.lengths = bounds, probabilities, lengths

    def _flatten_(self) -> tuple[object, Sequence[object]]:
        return None, [self.bounds, self.probabilities, *self.lengths]

    def _rebuild_(self, parts: list[Any]) -> "CumulativeTable":
        return CumulativeTable(*parts)

    def shape(self) -> tuple[Any, ...]:
        return tuple(cast(length, int) for length in self.lengths)

    def size(self) -> Any:
        return cast(math.prod(self.lengths), int)

    def sample(self, u: Any) -> Any:
        indices = [index for index, _ in self._choose(*self._axes("sample", "u", u))]
        return indices[0] if kind_of(u) else vector_of(indices)

    def probability(self, index: Any) -> Any:
        flat: Any = 0
        for component, length in zip(*self._axes("probability", "index", index), strict=True):
            integer("the index of Distribution.probability()", component)
            flat = flat * length + cast(extend.checked_index(component, length), int)
        return self.probabilities[flat]

    def sample_point(self, u: Any) -> Any:
        components, lengths = self._axes("sample_point", "u", u)
        kind, point = precision(*components), []
        for (index, fraction), length in zip(self._choose(components, lengths), lengths, strict=True):
            if kind is f32:
                cause = f"an f32 cannot tell more than {_MAX_F32_CELLS:,} cells apart"
                require(length <= _MAX_F32_CELLS, f"{cause}; give sample_point() its `u` in f64")
            x, middle = (cast((f64(index) + part) / length, kind) for part in (fraction, 0.5))
            # Rounding must not move the point into the next cell, whose weight may be zero.
            point.append(lc.where(_cell(x, length) == index, x, middle))
        return point[0] if kind_of(u) else vector_of(point)

    def density(self, point: Any) -> Any:
        components, lengths = self._axes("density", "point", point)
        flat: Any = 0
        is_inside: Any = True
        for x, length in zip(floats(*components), lengths, strict=True):
            flat = flat * length + cast(lc.clamp(_cell(x, length), 0, length - 1), int)
            is_inside &= (x >= 0) & (x <= 1)
        probability = self.probabilities[flat]
        return lc.where(is_inside, probability * cast(self.size(), precision(probability)), 0)

    def _axes(self, method: str, name: str, value: Any) -> tuple[list[Any], Sequence[Any]]:
        """The components of an argument, and the length of the axis that each belongs to."""
        if kind_of(value):
            return [value], [self.size()]
        described = f"`{name}` of Distribution.{method}(), if it is not one number,"
        return numbers(described, value, len(self.lengths)), self.shape()

    def _choose(self, components: list[Any], lengths: Sequence[Any]) -> list[tuple[Any, Any]]:
        """For each axis, the index that is chosen given those before it, and where in its interval `u` is."""
        start: Any = 0
        chosen = []
        for axis, u in enumerate(components):
            kind = extend.number_kind(u)
            if kind is not int and not KINDS[kind].is_float:
                wanted = "floats from 0 to 1, as Random.uniform() gives"
                raise TypeError(f"an lc.Distribution is sampled with {wanted}, not {noun(u)}")
            stride = math.prod(lengths[axis + 1 :])
            index, fraction = call(find_interval, self.bounds, start, stride, lengths[axis], f64(u))
            chosen.append((i32(index), fraction))
            start = start + cast(index, int) * stride
        return chosen


def _cell(x: Any, length: Any) -> Any:
    return i32(lc.floor(x * cast(length, precision(x))))
