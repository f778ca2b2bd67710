"""Builds `kernels.ispc` for each target that this processor has, and keeps the fastest for each workload."""

import ctypes
import functools
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from bench.run import Array, Run
from bench.timing import best_times
from bench.workloads import WORKLOADS

HERE = Path(__file__).parent
TARGETS = {
    "avx512bw": ["avx512skx-i32x8", "avx512skx-i32x16", "avx512skx-i16x32", "avx512skx-i8x64"],
    "avx2": ["avx2-i32x8", "avx2-i32x16"],
    "sse4.2": ["sse4-i32x8"],
    "neon": ["neon-i32x4", "neon-i32x8"],
}
"""By the feature that they need."""
CACHE_LINE = 64

Call = tuple[tuple[Any, ...], Callable[[], Array]]
"""A kernel's arguments, and what gives its result."""


@dataclass(frozen=True)
class TunedRun(Run):
    choice: str = ""


@functools.cache
def build(workload: str, target: str) -> Callable[..., None]:
    constants = [
        f"-D{name}=({value}{'f' if isinstance(value, float) else ''})"
        for name, value in vars(WORKLOADS[workload]).items()
        if name.isupper() and isinstance(value, int | float)
    ]
    with tempfile.TemporaryDirectory() as folder:
        code, library = f"{folder}/kernels.o", f"{folder}/kernels.so"
        options = [
            "-O3",
            "--pic",
            "--woff",
            "--opt=fast-math",
            f"--target={target}",
            f"-DWORKLOAD_{workload}",
        ]
        subprocess.run(["ispc", *options, *constants, HERE / "kernels.ispc", "-o", code], check=True)
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", "-fopenmp", HERE / "tasks.c", code, "-o", library], check=True
        )
        return ctypes.CDLL(library).run


def at_its_best(prepare: Callable[..., Call]) -> Callable[..., Run]:
    def run_for(target: str, inputs: tuple[Any, ...]) -> Run:
        arguments, result = prepare(*inputs)
        words = [value.ctypes if isinstance(value, np.ndarray) else value for value in arguments]
        return TunedRun(functools.partial(build(prepare.__name__, target), *words), result, choice=target)

    def set_up(*inputs: Any) -> Run:
        features = llvm.get_host_cpu_features()
        targets = [target for feature in TARGETS if features.get(feature) for target in TARGETS[feature]]
        seconds = best_times([run_for(target, inputs) for target in targets])
        return run_for(targets[seconds.index(min(seconds))], inputs)

    return set_up


def aligned(array: Array) -> Array:
    """A copy that starts at a cache line, as our buffers do."""
    storage = np.empty(array.nbytes + CACHE_LINE, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, storage, -storage.ctypes.data % CACHE_LINE)
    copy[...] = array
    return copy


@at_its_best
def saxpy(x: Array, y: Array, a: float) -> Call:
    y = aligned(y)
    return (aligned(x), y, ctypes.c_float(a), len(y)), y.copy


@at_its_best
def mandelbrot(size: int) -> Call:
    image = aligned(np.zeros(size * size, np.int32))
    return (image, ctypes.c_float(WORKLOADS["mandelbrot"].SPAN / size), size), image.copy


@at_its_best
def nbody(bodies: Array) -> Call:
    out = aligned(np.zeros((3, len(bodies)), np.float32))
    return (aligned(bodies.T), out, len(bodies)), out.T.copy


@at_its_best
def sphere_tracing(size: int) -> Call:
    image = aligned(np.zeros(size * size, np.float32))
    return (image, ctypes.c_float(2 / size), size), image.copy


@at_its_best
def black_scholes(*columns: Array) -> Call:
    prices = [aligned(np.zeros_like(columns[0])) for _ in range(2)]
    return (*map(aligned, columns), *prices, len(columns[0])), lambda: np.column_stack(prices)
