"""Decides while a program runs whether a device or the host does its array statements.

Moving the arrays costs much, so the work stays where it is until that has cost as much as a move. The
*debt* is that loss so far, in nanoseconds. Whichever way a program goes on, it then takes at most a few times
as long as with the best choice.
"""

from typing import Any

from luisa_lang.jit.native.layouts import Queue

ON_DEVICE, ON_HOST = 1, 1 << 17
"""The least work for which a statement asks where to run. On the host, small ones are not even counted."""

LAUNCH, TRANSFER, LEAST_MOVE = 5_000, 10_000, 300_000
BYTES_MOVED_IN_A_NANOSECOND = 3  # there and back, a page at a time
_OPERATIONS_IN_A_NANOSECOND = 8


def to_device(queue: Queue) -> None:
    queue.least_work, queue.debt = ON_DEVICE, 0


def stays_on_device(queue: Queue, loss: Any) -> Any:
    """If not, the caller must wait for the device."""
    queue.debt = max(queue.debt + loss, 0)
    if queue.debt < queue.move:
        return True
    queue.least_work, queue.debt = ON_HOST, 0
    queue.moves += 1
    queue.stretches += 1
    return False


def is_for_device(queue: Queue, work: Any) -> Any:
    """Each move makes it slower to go back, so that the arrays cannot keep going to and fro."""
    gain = work // _OPERATIONS_IN_A_NANOSECOND - LAUNCH
    if queue.least_work == ON_DEVICE:
        return stays_on_device(queue, -gain)
    queue.debt += gain
    if queue.debt < queue.move << min(queue.moves, 20):
        return False
    to_device(queue)
    return True
