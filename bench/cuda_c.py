"""Kernels in plain CUDA C, which CuPy compiles and launches. CuPy is imported only when one is set up."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bench.peers import LINE, SQUARE
from bench.run import Array, Run, blocks

OPTIONS = ("--use_fast_math",)

SQUARE_WARPS = (8, 8)
"""A block whose warps each cover 8 by 4 pixels, where neighbours' paths part least."""


def constants(**values: float) -> str:
    """Declarations to put before a source, so that all versions of a workload share their numbers."""
    return "".join(
        f"constexpr int {name} = {value:d};\n"
        if isinstance(value, int)
        else f"constexpr float {name} = {value}f;\n"
        for name, value in values.items()
    )


def threads_for(count: int, per_thread: int) -> int:
    return -(-count // per_thread)


def to_cupy(array: Array) -> Any:
    import cupy

    return cupy.asarray(array, order="C")  # a kernel gets just the address


def cuda_c_run(
    source: str,
    name: str,
    size: tuple[int, ...],
    arguments: tuple[Any, ...],
    result: Callable[[], Array],
    block: tuple[int, ...] | None = None,
) -> Run:
    """A Python `int` among the arguments is passed as C's `int`: CuPy would pass 64 bits."""
    import cupy

    kernel = cupy.RawKernel(source, name, options=OPTIONS)
    block = block or (LINE if len(size) == 1 else SQUARE)
    grid = blocks(size, block)
    arguments = tuple(np.int32(argument) if isinstance(argument, int) else argument for argument in arguments)
    return Run(lambda: kernel(grid, block, arguments), result, cupy.cuda.runtime.deviceSynchronize)
