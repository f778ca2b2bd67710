"""Finds data races: two threads, one element, a plain write, and nothing that orders them.

A barrier orders a block's threads. Any release (or fence) after one access and any acquire before the
other is taken to order them too, whichever locations they are on. So this can miss a race among locks.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from lowering.ir.module import Triple
from lowering.ir.nodes import Site
from lowering.ir.types import I64
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.types.layout import cells_of, size_of

_NEVER = I64.max
_RIVALS = {"reads": "updates", "updates": "reads"}  # a sum is not whole while others add to it
_clock = itertools.count(1).__next__


class DataRaceError(RuntimeError):
    """Raised by the "python" device."""

    __module__ = "luisa_lang"


@dataclass(eq=False)
class AccessHistory:
    """The accesses of a thread, or of a block, whose time is counted in barriers."""

    now: int = 0
    last_release: int = 0
    first_acquire: int = _NEVER

    def note(self, order: str) -> None:
        if order in ("release", "acq_rel", "seq_cst"):
            self.last_release = self.now
        if order in ("acquire", "acq_rel", "seq_cst"):
            self.first_acquire = min(self.first_acquire, self.now)


class Touch(NamedTuple):
    position: Triple
    thread: AccessHistory
    block: AccessHistory
    time: int
    epoch: int
    verb: str  # "reads", "writes", "updates" or "atomically uses"
    site: Site | None

    def comes_before(self, later: Touch) -> bool:
        if self.thread is later.thread or (self.block is later.block and self.epoch < later.epoch):
            return True
        is_released = self.thread.last_release > self.time or self.block.last_release > self.epoch
        return is_released and (
            later.thread.first_acquire < later.time or later.block.first_acquire < later.epoch
        )


def advance(thread: AccessHistory) -> int:
    thread.now = _clock()
    return thread.now


class Watched:
    """The scalars of one array, or of several that overlap."""

    def __init__(self, name: str, array: Buffer[Any]) -> None:
        self.name, self.span = name, array.span
        self.grain = min(size_of(kind) for _, kind in cells_of(array.element))
        self._written: dict[int, Touch] = {}
        self._used: dict[int, dict[str, list[Touch]]] = {}  # since then, by their verbs

    def conflict(self, address: int, size: int, touch: Touch) -> Touch | None:
        """Note a touch, and give an earlier one that it races with."""
        for cell in range(address // self.grain, -(-(address + size) // self.grain)):
            earlier = [self._written[cell]] if cell in self._written else []
            if touch.verb == "writes":
                earlier += itertools.chain(*self._used.pop(cell, {}).values())
                self._written[cell] = touch
            else:
                used = self._used.setdefault(cell, {})
                earlier += used.get(_RIVALS.get(touch.verb, ""), ())
                used[touch.verb] = _witnesses(used.get(touch.verb, ()), touch)
            for other in earlier:
                if not other.comes_before(touch):
                    return other
        return None


def _witnesses(earlier: Iterable[Touch], touch: Touch) -> list[Touch]:
    """Enough readers that any later writer which races with some reader races with one of these."""
    others = [other for other in earlier if not other.comes_before(touch)]
    return [
        *[x for x in others if x.block is not touch.block][:1],
        *[x for x in others if x.block is touch.block][:1],
        touch,
    ]


def watch(arrays: Iterable[tuple[str, Buffer[Any]]]) -> list[Watched]:
    merged: list[Watched] = []
    for name, array in sorted(arrays, key=lambda pair: pair[1].span.start):
        watched = Watched(name, array)
        if merged and array.span.start < merged[-1].span.stop:
            last = merged[-1]
            last.span = range(last.span.start, max(last.span.stop, array.span.stop))
            last.grain = min(last.grain, watched.grain)
        else:
            merged.append(watched)
    return merged
