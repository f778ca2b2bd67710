"""One version of a workload, ready to run, and the check of its result."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

import luisa_lang as lc
from luisa_lang.runtime.kernel import Kernel

Array = NDArray[Any]

WIDE = (32, 8)
"""A CUDA block whose warps each lie along one row, for images that are bound by memory."""


@dataclass(frozen=True)
class Run:
    """Its data is on the device already. The result has one row for each element of the output, in order."""

    launch: Callable[[], object]
    result: Callable[[], Array] = lambda: np.empty(0)
    wait: Callable[[], object] = lambda: None
    reset: Callable[[], object] = lambda: None
    """Restores the inputs that a launch has changed. It is not timed."""

    def repeat(self, launches: int) -> None:
        for _ in range(launches):
            self.launch()
        self.wait()


@cache
def rebuilt(kernel: Kernel, checked: bool) -> Kernel:
    """The same function with fast math, as the peers have, and with or without its checks."""
    return lc.kernel(fast_math=True, checked=checked)(kernel.function)


def luisa_run(
    device: lc.Device,
    kernel: Kernel,
    size: tuple[int, ...],
    arguments: tuple[Any, ...],
    result: Callable[[], Array],
) -> Run:
    return Run(lambda: device.stream.submit(kernel(*arguments).dispatch(size)), result, device.synchronize)


@dataclass(frozen=True)
class Tolerance:
    absolute: float
    outliers: float = 0.0
    """The share of numbers that may differ, where rounding can change the path that a thread takes."""

    def check(self, actual: Array, expected: Array, what: str) -> None:
        assert actual.shape == expected.shape, f"{what}: the shape is {actual.shape}, not {expected.shape}"
        wrong = actual.size - np.count_nonzero(np.abs(actual - expected) <= self.absolute)
        assert wrong <= self.outliers * actual.size, f"{what}: {wrong} of {actual.size} numbers differ"


def check(workload: ModuleType, inputs: tuple[Any, ...], runs: dict[str, Run], sampled: int = 2048) -> None:
    """Launch each version once. Compare a sample of its rows with NumPy, and all with the first version."""
    results = {}
    for name, run in runs.items():
        run.repeat(1)
        results[name] = run.result()
    (first_name, first), *others = results.items()
    at = np.random.default_rng(0).choice(len(first), min(sampled, len(first)), replace=False)
    expected = workload.reference(at, *inputs)
    for name, result in results.items():
        workload.TOLERANCE.check(result[at], expected, f"{name} against NumPy")
    for name, result in others:
        workload.TOLERANCE.check(result, first, f"{name} against {first_name}")


def blocks(size: tuple[int, ...], block: tuple[int, ...]) -> tuple[int, ...]:
    """How many CUDA blocks cover `size`."""
    return tuple(-(-length // side) for length, side in zip(size, block, strict=True))


def uniform(seed: int, low: float, high: float, shape: int | tuple[int, ...]) -> Array:
    return np.random.default_rng(seed).random(shape, np.float32) * (high - low) + low
