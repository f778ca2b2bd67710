"""Pools that get their memory between launches, on a device whose unused addresses are not free of cost.

A submission that is new to a pool finds all of it. Afterwards the pool shrinks to a few times what is in use.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from bytecode_frontend.values.kinds import i64
from luisa_lang.runtime import observers
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.memory import Memory, Reservation

_MAX_INTERVAL = 32  # of submissions between looks at a pool that has stopped growing
_MAX_KNOWN = 1024

alive: set[weakref.ref[GrowingPool]] = set()


class GrowingPool:
    """Its `counters` begin with two i64: the units that kernels have taken, and those to leave alone."""

    def __init__(self, reservation: Reservation, units: range, counters: Memory, margin: int) -> None:
        """`units` are the offsets of all units, and `margin` is the least that is kept free."""
        self._reservation, self._units, self._margin = reservation, units, margin
        self._counters = weakref.ref(counters)  # which refers to this
        self._known: set[Hashable] = set()
        self._lock = threading.RLock()
        self._holds = self._used = self._step = self._countdown = self._withheld = 0
        self._interval, self._is_whole = 1, False
        counters.growing, counters.on_write = self, self.look
        alive.add(weakref.ref(self, alive.discard))
        self.look()

    @property
    def nbytes(self) -> int:
        return min(self._reservation.mapped, self._units.stop)

    @contextmanager
    def _words(self) -> Iterator[Buffer[Any]]:
        counters = self._counters()
        assert counters is not None
        self._holds += 1  # as these accesses would have it looked at again
        try:
            with observers.muted():
                yield Buffer(i64, counters, (2,), (8,))
        finally:
            self._holds -= 1

    def look(self) -> bool:
        """Wait for its kernels, and fit its size to what they have taken. False if that must be put off."""
        with self._lock:
            if self._counters() is None or self._holds:
                return self._is_whole or not self._holds
            with self._words() as words:  # a tape may have put the count back for a while
                used = max(self._units.start + int(words[0]) * self._units.step, self._used)
            self._step = max(used - self._used, self._step // 2)
            self._interval = 1 if used > self._used else min(2 * self._interval, _MAX_INTERVAL)
            self._used, self._countdown = used, self._interval
            self._resize(2 * used + 4 * self._step + self._margin)
            return True

    def _resize(self, size: int) -> None:
        with suppress(MemoryError):  # then it is the kernel that runs out, if anything does
            self._reservation.resize(size)
        withheld = -(-(self._units.stop - self.nbytes) // self._units.step)
        if withheld != self._withheld:
            with self._words() as words:
                words[1] = self._withheld = withheld

    def hold(self, submission: Hashable) -> bool:
        """Make room, and keep it until `release`. Tells whether it has made all the room there is."""
        with self._lock:
            is_new = submission not in self._known
            self._countdown -= 1
            if is_new:
                self._known = {submission, *(self._known if len(self._known) < _MAX_KNOWN else ())}
                self._resize(self._units.stop)
            elif self._countdown <= 0:
                self.look()
            self._holds += 1
            return is_new

    def keep_whole(self) -> None:
        """For code that launches kernels by itself."""
        if not self._is_whole:
            self._is_whole = self.hold(object())

    def release(self) -> None:
        with self._lock:
            self._holds -= 1


def pools_of(command: Command) -> list[GrowingPool]:
    """Those from which it may take memory."""
    return [array.memory.growing for array in command.bound.written_arrays() if array.memory.growing]


@contextmanager
def room_for(batch: Sequence[Any], oversized: set[GrowingPool]) -> Iterator[None]:
    """The pools that it makes larger than they need be go into `oversized`, for a later look."""
    users: dict[GrowingPool, list[Hashable]] = {}
    for command in batch:
        for pool in pools_of(command) if isinstance(command, Command) else ():
            scale = math.prod(command.size).bit_length()
            users.setdefault(pool, []).append((command.bound.compiled.number, scale))
    with ExitStack() as held:
        for pool, launches in users.items():
            if pool.hold((frozenset(launches), len(launches).bit_length())):
                oversized.add(pool)
            held.callback(pool.release)
        yield
