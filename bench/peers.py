"""What luisa-lang is compared with, and the options that each peer is given."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numba
import numpy as np

from bench.installed import installed_version
from bench.rivals import FIVE
from bench.run import Array, Run

vars(np).setdefault("row_stack", np.vstack)  # NumPy 2.5 removed this name, and numba-cuda 0.30 needs it

from numba import cuda  # noqa: E402

OURS = "luisa-lang"


@dataclass(frozen=True)
class Peer:
    name: str
    target: str
    package: str
    function: str | None = None
    """The function of a workload's module that sets this peer up. A workload may lack it."""
    is_python: bool = True

    @property
    def label(self) -> str:
        """What its version is the version of."""
        return {"cupy": "CuPy", "numba_cuda": "numba-cuda"}.get(self.package, self.name)

    @property
    def version(self) -> str | None:
        """None if the peer is missing."""
        return installed_version(self.package)

    def has(self, workload: ModuleType) -> bool:
        return hasattr(workload, self.function) if self.function else _name_of(workload) in FIVE

    def set_up(self, workload: ModuleType, inputs: tuple[Any, ...]) -> Run:
        if self.function:
            return getattr(workload, self.function)(*inputs)
        kernels = importlib.import_module(f"bench.rivals.{self.package}_kernels")
        return getattr(kernels, _name_of(workload))(*inputs)


PEERS = [
    Peer("Numba", "cpu", "numba", "with_numba"),
    Peer("Taichi", "cpu", "taichi"),
    Peer("Warp", "cpu", "warp"),
    Peer("Dr.Jit", "cpu", "drjit"),
    Peer("ISPC", "cpu", "ispc", is_python=False),
    Peer("cuda.jit", "cuda", "numba_cuda", "with_cuda_jit"),
    Peer("CUDA C", "cuda", "cupy", "with_cuda_c", is_python=False),
]


def _name_of(workload: ModuleType) -> str:
    return workload.__name__.rpartition(".")[2]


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
