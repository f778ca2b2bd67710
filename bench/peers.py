"""What luisa-lang is compared with, and the options that each peer is given."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import numba
import numpy as np

from bench.run import Array, Run

vars(np).setdefault("row_stack", np.vstack)  # NumPy 2.5 removed this name, and numba-cuda 0.30 needs it

from numba import cuda  # noqa: E402

OURS = "luisa-lang"


@dataclass(frozen=True)
class Peer:
    name: str
    target: str
    package: str
    function: str
    """The function of a workload's module that sets this peer up. A workload may lack it."""

    @property
    def version(self) -> str | None:
        try:
            return metadata.version(self.package)
        except metadata.PackageNotFoundError:
            return None


PEERS = [
    Peer("Numba", "cpu", "numba", "with_numba"),
    Peer("cuda.jit", "cuda", "numba-cuda", "with_cuda_jit"),
]

# In these kernels every constant is cast, or Numba would compute in f64. A hot loop on the GPU is a
# `while`, since the iterator of `range` costs cuda.jit several instructions a pass.
# Without error_model="numpy", each division tests for zero, which stops LLVM's vectoriser.
numba_kernel = numba.njit(parallel=True, fastmath=True, error_model="numpy")
numba_helper = numba.njit(inline="always", fastmath=True, error_model="numpy")
cuda_kernel = cuda.jit(fastmath=True)
cuda_helper = cuda.jit(device=True, fastmath=True)

LINE, SQUARE = (256,), (16, 16)
"""Shapes of CUDA blocks."""


def cuda_run(
    kernel: Any, size: tuple[int, ...], arguments: tuple[Any, ...], result: Callable[[], Array]
) -> Run:
    block = LINE if len(size) == 1 else SQUARE
    configured = kernel[tuple(-(-length // side) for length, side in zip(size, block, strict=True)), block]
    return Run(lambda: configured(*arguments), result, cuda.synchronize)


def row_by_row(launch: Callable[[], object]) -> Callable[[], None]:
    """Have `prange` hand out rows as threads come free: equal shares of an image leave cores idle."""

    def balanced() -> None:
        with numba.parallel_chunksize(1):
            launch()

    return balanced
