"""Versions take turns, so that a busy spell of the machine does not fall on just one."""

import multiprocessing
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import luisa_lang as lc
from bench.run import Run

T = TypeVar("T")

TURNS = 7
PAUSE, MOST_PAUSES = 0.01, 50


def wait_for_idle_threads() -> None:
    """Thread pools spin for a while after a launch, on cores that the next version needs."""
    for _ in range(MOST_PAUSES):
        start = time.process_time()
        time.sleep(PAUSE)
        if time.process_time() - start < PAUSE / 5:
            return


def begin_turn(run: Run, target: str) -> None:
    """An untimed launch wakes this version's threads, and brings back its data."""
    if target == "cpu":
        wait_for_idle_threads()
    run.reset()
    run.repeat(1)
    run.reset()


def take_turn(run: Run, target: str, launches: int = 1) -> float:
    begin_turn(run, target)
    start = time.perf_counter()
    run.repeat(launches)
    return time.perf_counter() - start


def best_times(runs: Sequence[Run], turns: int = TURNS) -> list[float]:
    """For where pytest-benchmark is not at hand."""
    rounds = [[take_turn(run, "cpu") for run in runs] for _ in range(turns)]
    return [min(times) for times in zip(*rounds, strict=True)]


def turn_off_disk_cache() -> None:
    lc.settings.cache_dir = None


def in_fresh_process(function: Callable[..., T], *arguments: Any) -> T:
    """There nothing has been compiled or allocated yet."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), turn_off_disk_cache) as pool:
        return pool.submit(function, *arguments).result()
