"""Loops in which a thread waits for others."""

from typing import Any

from bytecode_frontend.errors import catchable
from luisa_lang.intrinsics.atomics import atomic_add, atomic_load
from luisa_lang.intrinsics.threads import MISSED_GRID, pause

_ARRIVALS, HAS_LEFT, BARRIER_BYTES = 0, 1, 16


def meet(words: Any, threads: Any) -> None:
    """The count of arrivals only grows, so each barrier of a launch ends at the next multiple."""
    goal = (atomic_add(words, _ARRIVALS, 1, order="acq_rel") // threads + 1) * threads
    pauses = 0
    while True:
        has_left = atomic_load(words, HAS_LEFT, order="acquire")
        if atomic_load(words, _ARRIVALS, order="acquire") >= goal:
            return
        if has_left:
            raise catchable(RuntimeError(MISSED_GRID), False)
        pauses = pause(pauses)
