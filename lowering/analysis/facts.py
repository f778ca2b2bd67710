"""What a launch knows, and the compiler alone does not."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from lowering.ir.module import Triple
from lowering.ir.nodes import Input, Instr, Region

T = TypeVar("T")

ALIGNMENT = 16
"""Of the widest access that a GPU has."""

LARGE = 1 << 18
"""So many threads fill a GPU even if each of its own does the work of four."""

_ENOUGH_GANGS = 64

OFFSET_SLACK = 1 << 12
"""An offset into an array may be moved by this much, and still fits its type."""


class Facts(NamedTuple):
    """A kernel is compiled once for each of these that its launches give."""

    checks: frozenset[Instr] = frozenset()
    """Comparisons that are false in every thread."""
    whole_blocks: tuple[bool, ...] = (False, False, False)
    """Along each axis, whether the size is a multiple of the block's."""
    is_disjoint: bool = False
    """No array that the kernel writes overlaps another."""
    unchanging: frozenset[Region] = frozenset()
    """Arrays whose contents stay the same while the kernel runs."""
    aligned: frozenset[Input | Region] = frozenset()
    """Addresses and strides that are multiples of `ALIGNMENT`."""
    is_large: bool = False
    """It has long rows, and `LARGE` threads or more."""
    most_lanes: int = 64
    """A wider gang would leave lanes idle at the end of each row, or cores without work."""
    private: frozenset[Region] = frozenset()
    """Arrays of which each CPU worker, or GPU block, has a copy to add to. See `analysis.accumulators`."""
    lane_axis: int = 0
    """The axis that a gang or a warp lies along. The lowered kernel knows it as x."""

    def interchanged(self, axes: Sequence[T]) -> tuple[T, T, T]:
        """A dispatch's size, or anything else that is given for each axis, as the lowered kernel has it."""
        x, y, z = axes
        return ((x, y, z), (y, x, z), (z, y, x))[self.lane_axis]


NO_FACTS = Facts()


def is_large(size: Triple) -> bool:
    return size[0] >= 128 and math.prod(size) >= LARGE


def most_lanes(size: Triple) -> int:
    for lanes in (64, 32):
        if -size[0] % lanes <= size[0] // 8 and math.prod(size) >= lanes * _ENOUGH_GANGS:
            return lanes
    return 16
