"""Puts kernels on a GPU's stream: one at a time, or recorded in a graph."""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

from lowering.cuda import numba_adapter
from lowering.cuda.gpu import Gpu
from lowering.cuda.kernel import MAX_LAUNCH_BYTES

_ORIGIN_BYTES = 8


class Grid(NamedTuple):
    function: Any
    sizes: tuple[int, ...]  # of the grid, and of a block
    origin: bytes


class _Parameters:
    """A kernel's two: the origin of its grid, and the launch's words. The driver copies them."""

    def __init__(self) -> None:
        self._data = ctypes.create_string_buffer(_ORIGIN_BYTES + MAX_LAUNCH_BYTES)
        start = ctypes.addressof(self._data)
        self._pointers = (ctypes.c_void_p * 2)(start, start + _ORIGIN_BYTES)
        self._address = ctypes.addressof(self._pointers)

    def set(self, grid: Grid, words: bytes) -> int:
        self._data.raw = grid.origin + words
        return self._address


class Graph:
    """Launches that run one after another."""

    def __init__(self, gpu: Gpu, launches: Sequence[tuple[Sequence[Grid], bytes]]) -> None:
        driver, parameters = gpu.driver, _Parameters()
        graph, before = gpu.call(driver.cuGraphCreate, 0), list[Any]()
        try:
            for grids, words in launches:
                for grid in grids:
                    node = driver.CUDA_KERNEL_NODE_PARAMS()
                    node.func, node.kernelParams = grid.function, parameters.set(grid, words)
                    node.gridDimX, node.gridDimY, node.gridDimZ = grid.sizes[:3]
                    node.blockDimX, node.blockDimY, node.blockDimZ = grid.sizes[3:]
                    before = [gpu.call(driver.cuGraphAddKernelNode, graph, before, len(before), node)]
            self.handle = gpu.call(driver.cuGraphInstantiate, graph, 0)
        finally:
            gpu.call(driver.cuGraphDestroy, graph)
        gpu.when_dropped(self, driver.cuGraphExecDestroy, self.handle)


class Event:
    def __init__(self, gpu: Gpu, stream: Any) -> None:
        self._gpu, self._handle = gpu, gpu.call(gpu.driver.cuEventCreate, 0)
        gpu.when_dropped(self, gpu.driver.cuEventDestroy, self._handle)
        gpu.call(gpu.driver.cuEventRecord, self._handle, stream)

    def seconds_since(self, start: "Event") -> float:
        gpu = self._gpu
        gpu.call(gpu.driver.cuEventSynchronize, self._handle)
        return float(gpu.call(gpu.driver.cuEventElapsedTime, start._handle, self._handle)) / 1e3


class GpuStream:
    def __init__(self, gpu: Gpu) -> None:
        with gpu.selected:
            self._owner, handle = numba_adapter.create_stream()
        self._gpu, self._handle = gpu, gpu.driver.CUstream(handle)
        self._parameters, self._launch = _Parameters(), gpu.driver.cuLaunchKernel

    def launch(self, grids: Sequence[Grid], words: bytes) -> None:
        for grid in grids:
            args = grid.function, *grid.sizes, 0, self._handle, self._parameters.set(grid, words), 0
            if self._launch(*args)[0]:  # usually the right context is current, and switching takes time
                self._gpu.call(self._launch, *args)

    def replay(self, graph: Graph) -> None:
        self._gpu.call(self._gpu.driver.cuGraphLaunch, graph.handle, self._handle)

    def record(self) -> Event:
        return Event(self._gpu, self._handle)

    def synchronize(self) -> None:
        self._gpu.synchronize(self._handle)
