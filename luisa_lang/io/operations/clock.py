"""The time."""

import asyncio
import time

from .resources import Resources


def now(resources: Resources) -> float:
    return time.time()


async def sleep(resources: Resources, seconds: float) -> None:
    if not seconds >= 0:  # A NaN would disorder the loop's timers.
        raise ValueError(f"the time to sleep must be at least 0, not {seconds}")
    await asyncio.sleep(float(seconds))
