"""What kernels and the host can both do with a texture. This is code of the language."""

import math
from typing import Any

from luisa_lang import language as lc
from luisa_lang.graphics.textures import arguments
from luisa_lang.graphics.textures.filters import NEAREST, Axes, filtered
from luisa_lang.graphics.textures.formats import Format


class Sampled:
    """The levels lie one after another in `_storage`, from `_start` on. Tuples go by x, y and z."""

    _dimensions: int
    _format: Format

    _storage: Any
    _start: Any
    _size: Axes
    _filter: Any
    _address: Axes
    _mipmaps: Any
    _srgb: Any

    @property
    def width(self) -> int:
        return int(self._size[0])

    @property
    def height(self) -> int:
        return int(self._size[1])

    @property
    def depth(self) -> int:
        return int(self._size[2]) if self._dimensions == 3 else 1

    @property
    def channels(self) -> int:
        return self._format.channels

    @property
    def levels(self) -> int:
        """How many there are. Each side is halved, rounding down, until all are 1."""
        return 32 - int(lc.clz(lc.max(*self._size))) if self._mipmaps else 1

    def sample(self, uv: Any, level: Any = 0) -> Any:
        """The filtered value at `uv`, where 0 and 1 are the edges. A fractional level blends two."""
        point = arguments.floats(uv, self._dimensions, "uv")
        if arguments.is_base_level(level):
            return self._sample_level(point, self._start, self._size)
        last = self.levels - 1
        level = lc.clamp(lc.f32(level), 0, last)
        if self._filter == NEAREST:
            level = lc.floor(level + 0.5)
        first, fraction = lc.i32(level), lc.fract(level)
        start, size = self._level(first)
        total = self._format.value(0)
        # Also at a whole level between the ends, where the second gives the derivative by the level.
        for step in range(2 if self._filter != NEAREST and 0 < level < last else 1):
            weight = lc.where(step == 0, 1 - fraction, fraction)
            total = total + self._sample_level(point, start, size) * weight
            start, size = _next_level(start, size)
        return total

    def sample_grad(self, uv: Any, ddx: Any, ddy: Any) -> Any:
        """Sample at the level that suits a pixel over which `uv` changes by `ddx` and by `ddy`."""
        longest = lc.f32(1)  # squared, in texels
        for name, step in (("ddx", ddx), ("ddy", ddy)):
            sides = zip(arguments.floats(step, self._dimensions, name), self._size, strict=True)
            longest = lc.max(longest, sum([(x * n) * (x * n) for x, n in sides]))
        return self.sample(uv, 0.5 * lc.log2(longest))

    def read(self, position: Any, level: Any = 0) -> Any:
        """The value of the texel at (x, y) or (x, y, z), as `sample` would give it."""
        return self._fetch(self._number(position, level))

    def write(self, position: Any, value: Any, level: Any = 0) -> None:
        """Store a value as `read` would give it. Other levels stay as they are."""
        stored = self._format.encode(value, self._srgb)
        self._storage[self._number(position, level)] = stored

    def _fetch(self, number: Any) -> Any:
        return self._format.decode(self._storage[lc.u32(number)], self._srgb)

    def _sample_level(self, point: Axes, start: Any, size: Axes) -> Any:
        return filtered(
            lambda n: self._fetch(start + n), self._format.value(0), self._filter, point, size, self._address
        )

    def _level(self, level: Any) -> tuple[Any, Axes]:
        """Its start and its size."""
        start, size = self._start, self._size
        if self._mipmaps:
            for _ in range(level):
                start, size = _next_level(start, size)
        return start, size

    def _number(self, position: Any, level: Any) -> Any:
        indices = arguments.integers(position, self._dimensions, level)
        start, size = self._start, self._size
        if not arguments.is_base_level(level):
            arguments.require_within(level, self.levels, "level")
            start, size = self._level(level)
        number = lc.i32(0)
        for name, index, length in [*zip("xyz", indices, size, strict=False)][::-1]:
            arguments.require_within(index, length, name)
            number = number * length + lc.i32(index)
        return start + number


def _next_level(start: Any, size: Axes) -> tuple[Any, Axes]:
    return start + math.prod(size), tuple([lc.max(length >> 1, 1) for length in size])
