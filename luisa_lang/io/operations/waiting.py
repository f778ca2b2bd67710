"""Waits for descriptors without touching their data, so that a cancelled wait loses none."""

import asyncio
from collections.abc import Sequence


def wake(signal: asyncio.Future[None]) -> None:
    if not signal.done():
        signal.set_result(None)


async def until_ready(
    readers: Sequence[int] = (), writers: Sequence[int] = (), signal: asyncio.Future[None] | None = None
) -> None:
    """Until any of them is ready, or `signal` is woken. A descriptor has one waiter in each direction."""
    loop = asyncio.get_running_loop()
    signal = signal or loop.create_future()
    try:
        for descriptor in readers:
            loop.add_reader(descriptor, wake, signal)
        for descriptor in writers:
            loop.add_writer(descriptor, wake, signal)
        await signal
    finally:
        for descriptor in readers:
            loop.remove_reader(descriptor)
        for descriptor in writers:
            loop.remove_writer(descriptor)
