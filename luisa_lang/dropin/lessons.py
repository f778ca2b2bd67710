"""What the launch of a parallel loop and its instantiation tell each other."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lowering.ir import ops
from lowering.ir.nodes import Input
from luisa_lang.dropin.draws import Generator

MAX_LEVELS = 3
MAX_PARTIALS = 32
SLOT = 8
MIN_LANES = 16
"""An inner loop with fewer iterations stays a loop."""
BOUNDS = [(f".start{level}", f".step{level}", f".count{level}") for level in range(MAX_LEVELS)]


class Form:
    """What the loop's own iterable is like."""

    def __init__(self, levels: int, lanes: int, is_flat: bool, is_huge: bool) -> None:
        self.levels, self.lanes = levels, lanes  # how many it has, and which supplies the lanes
        self.is_flat = is_flat  # its items are integers, not tuples
        self.is_huge = is_huge  # it has more than a dispatch can


class Partial(NamedTuple):
    """A reduced variable, or one of a complex one's two parts."""

    name: str
    op: ops.Op
    dtype: np.dtype[Any]
    host_type: type


@dataclass
class Lessons:
    """What the attempts at one instantiation have found out. The last is the instance's answer."""

    levels: int = MAX_LEVELS
    carried: list[str] = field(default_factory=list)
    summed: list[str] = field(default_factory=list)  # arrays, which can only be changed in place
    generator: Generator | None = None
    counts: list[int | Input] = field(default_factory=list)  # of the inner loops that have joined
    partials: list[Partial] = field(default_factory=list)
    weight: float = math.inf  # an iteration's operations, if a serial loop would do them alike


def axes(levels: int, lanes: int) -> list[int]:
    """For each level, its axis of the dispatch. Level `lanes` takes x."""
    others = iter(range(levels - 1, 0, -1))
    return [0 if level == lanes else next(others) for level in range(levels)]
