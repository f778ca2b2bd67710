"""Puts kernels on a GPU's stream: one at a time, or recorded in a graph."""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

from lowering.backends.cuda import numba_adapter
from lowering.backends.cuda.gpu import DEFAULT_STREAM, Gpu, LoadedKernel, unwrap_result
from lowering.backends.cuda.kernel import MAX_LAUNCH_BYTES

_ORIGIN_BYTES = 8


class LaunchGrid:
    __slots__ = ("config", "function", "handle", "origin", "sizes")

    def __init__(self, function: LoadedKernel, sizes: tuple[int, ...], origin: bytes) -> None:
        """`sizes` are the grid's, and a block's."""
        self.function, self.sizes, self.origin = function, sizes, origin
        self.handle = ctypes.c_void_p(int(function.handle))
        self.config = struct.pack("=7I4x", *sizes, 0)  # a `CUlaunchConfig`, as far as its stream


class _LaunchParameters:
    """A kernel's two: the origin of its grid, and the launch's words. The driver copies them."""

    def __init__(self) -> None:
        self.data = ctypes.create_string_buffer(_ORIGIN_BYTES + MAX_LAUNCH_BYTES)
        start = ctypes.addressof(self.data)
        self.pointers = (ctypes.c_void_p * 2)(start, start + _ORIGIN_BYTES)


class Graph:
    """Launches that run one after another."""

    def __init__(self, gpu: Gpu, launches: Sequence[tuple[Sequence[LaunchGrid], bytes]]) -> None:
        driver, parameters = gpu.driver, _LaunchParameters()
        graph, before = gpu.call(driver.cuGraphCreate, 0), list[Any]()
        try:
            for grids, words in launches:
                for grid in grids:
                    node = driver.CUDA_KERNEL_NODE_PARAMS()
                    parameters.data.raw = grid.origin + words
                    node.func, node.kernelParams = grid.function.handle, ctypes.addressof(parameters.pointers)
                    node.gridDimX, node.gridDimY, node.gridDimZ = grid.sizes[:3]
                    node.blockDimX, node.blockDimY, node.blockDimZ = grid.sizes[3:]
                    before = [gpu.call(driver.cuGraphAddKernelNode, graph, before, len(before), node)]
            self.handle = gpu.call(driver.cuGraphInstantiate, graph, 0)
        finally:
            gpu.call(driver.cuGraphDestroy, graph)
        gpu.when_dropped(self, driver.cuGraphExecDestroy, self.handle)


class Event:
    def __init__(self, gpu: Gpu, stream: Any) -> None:
        self._gpu, self.handle = gpu, gpu.call(gpu.driver.cuEventCreate, 0)
        gpu.when_dropped(self, gpu.driver.cuEventDestroy, self.handle)
        gpu.call(gpu.driver.cuEventRecord, self.handle, stream)

    def seconds_since(self, start: "Event") -> float:
        gpu = self._gpu
        gpu.call(gpu.driver.cuEventSynchronize, self.handle)
        return float(gpu.call(gpu.driver.cuEventElapsedTime, start.handle, self.handle)) / 1e3


class GpuStream:
    def __init__(self, gpu: Gpu, owner: object, handle: int) -> None:
        """`owner` keeps the stream alive."""
        self.gpu, self.handle = gpu, handle
        self._owner, self._handle = owner, gpu.driver.CUstream(handle)
        self._parameters, self._config = _LaunchParameters(), struct.pack("=Q16x", handle)
        # Through ctypes, with its arguments ready, a launch is quicker than through the bindings.
        self._launch = ctypes.CFUNCTYPE(ctypes.c_int)(gpu.address_of("cuLaunchKernelEx"))

    def launch(self, grids: Sequence[LaunchGrid], words: bytes) -> None:
        parameters = self._parameters
        for grid in grids:
            parameters.data.raw = grid.origin + words
            if self._launch(grid.config + self._config, grid.handle, parameters.pointers, None):
                # Usually the right context is current, and switching takes time.
                self._start(self.gpu.driver.cuLaunchKernel, grid, 0)

    def launch_cooperative(self, grid: LaunchGrid, words: bytes) -> None:
        """The driver runs all its blocks at once, so they may wait for one another."""
        self._parameters.data.raw = grid.origin + words
        self._start(self.gpu.driver.cuLaunchCooperativeKernel, grid)

    def _start(self, launch: Any, grid: LaunchGrid, *extra: int) -> None:
        parameters = ctypes.addressof(self._parameters.pointers)
        try:
            self.gpu.call(launch, grid.function.handle, *grid.sizes, 0, self._handle, parameters, *extra)
        except MemoryError:
            cause = "the GPU has no room for the local arrays of all this kernel's resident threads"
            fix = "Free some of its memory, or lower lc.settings.max_list_length or max_call_depth"
            raise MemoryError(f"{cause}. {fix}") from None

    def replay(self, graph: Graph) -> None:
        self._enqueue(self.gpu.driver.cuGraphLaunch, graph.handle)

    def copy(self, destination: int, source: int, size: int) -> None:
        self._enqueue(self.gpu.driver.cuMemcpyDtoDAsync, destination, source, size)

    def _enqueue(self, function: Any, *args: Any) -> None:
        if function(*args, self._handle)[0]:
            self.gpu.call(function, *args, self._handle)

    def record(self) -> Event:
        return Event(self.gpu, self._handle)

    def is_idle(self) -> bool:
        return self.gpu.is_idle(self.handle)

    def has_ended(self) -> bool:
        """Whether the work has ended, be it with an error, which `synchronize` then raises."""
        self.gpu.driver.cuCtxPushCurrent(self.gpu.context)
        (outcome,) = self.gpu.driver.cuStreamQuery(self._handle)
        self.gpu.driver.cuCtxPopCurrent()
        return bool(outcome.name != "CUDA_ERROR_NOT_READY")

    def synchronize(self) -> None:
        self.gpu.synchronize(self.handle)


class NonBlockingStream(GpuStream):
    """A stream that must be told to wait for the default stream, where memory is allocated and cleared."""

    def launch(self, grids: Sequence[LaunchGrid], words: bytes) -> None:
        self.gpu.order(DEFAULT_STREAM, self.handle)
        super().launch(grids, words)

    def replay(self, graph: Graph) -> None:
        self.gpu.order(DEFAULT_STREAM, self.handle)
        super().replay(graph)

    def launch_cooperative(self, grid: LaunchGrid, words: bytes) -> None:
        self.gpu.order(DEFAULT_STREAM, self.handle)
        super().launch_cooperative(grid, words)

    def copy(self, destination: int, source: int, size: int) -> None:
        self.gpu.order(DEFAULT_STREAM, self.handle)
        super().copy(destination, source, size)


class SideChannel:
    """Copies to and from a GPU while a kernel runs there, through some pinned memory.

    Use it under `gpu.current()`: each call of the driver lets go of the GIL, which is slow to get back.
    """

    def __init__(self, gpu: Gpu, size: int) -> None:
        driver = gpu.driver
        self._gpu, (self.memory, self._address) = gpu, gpu.allocate_mapped(size)
        self._stream = gpu.call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING)

    def upload(self, destination: int, size: int) -> None:
        self._copy(self._gpu.driver.cuMemcpyHtoDAsync, destination, self._address, size)

    def download(self, source: int, size: int) -> memoryview:
        self._copy(self._gpu.driver.cuMemcpyDtoHAsync, self._address, source, size)
        return self.memory[:size]

    def _copy(self, function: Any, destination: int, source: int, size: int) -> None:
        if size:
            unwrap_result(function(destination, source, size, self._stream))
            unwrap_result(self._gpu.driver.cuStreamSynchronize(self._stream))


def create_stream(gpu: Gpu) -> GpuStream:
    with gpu.selected:
        owner, handle = numba_adapter.create_stream()
    return GpuStream(gpu, owner, handle)
