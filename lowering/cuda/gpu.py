"""A GPU: its context, its memory and its loaded kernels."""

import functools
import importlib
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lowering.cuda import numba_adapter
from lowering.cuda.kernel import ENTRY
from lowering.cuda.numba_adapter import CudaUnavailable, gpu_count
from lowering.llvm.target import Fetch

DEFAULT_STREAM, PER_THREAD_STREAM = 1, 2
"""The driver's handles for its implicit streams. 0 also names the first."""

_EVENT_WITHOUT_TIMING, _STREAM_NON_BLOCKING = 2, 1  # flags
_SHARE_KEPT_IN_POOL = 8  # freed memory goes back to the driver once the pool holds over an eighth of all


def checked(result: tuple[Any, ...]) -> Any:
    if result[0]:
        error = MemoryError if result[0].name == "CUDA_ERROR_OUT_OF_MEMORY" else RuntimeError
        raise error(f"the CUDA driver reported {result[0].name}")
    return result[-1]


class _Allocation:
    pass


class Gpu:
    """One device. Streams are named by their handles, and memory by its addresses."""

    def __init__(self, index: int) -> None:
        count = gpu_count()
        if index >= count:
            raise CudaUnavailable(f"there is no cuda:{index}; this machine has {count} GPU(s)")
        self.index, self.driver = index, importlib.import_module("cuda.bindings.driver")
        self.selected = numba_adapter.select(index)
        self._functions: dict[tuple[str, bool], Any] = {}
        with self.selected:
            self.name, self.capability, memory = numba_adapter.describe_current()
            self._handle = checked(self.driver.cuCtxGetCurrent())
            self._pool = self._create_pool(memory // _SHARE_KEPT_IN_POOL)

    def call(self, function: Any, *args: Any) -> Any:
        """Call the driver in this device's context, whichever the calling thread has."""
        driver = self.driver
        driver.cuCtxPushCurrent(self._handle)
        try:
            return checked(function(*args))
        finally:
            driver.cuCtxPopCurrent()

    @contextmanager
    def current(self) -> Iterator[None]:
        """For many calls of the driver in a row."""
        self.driver.cuCtxPushCurrent(self._handle)
        try:
            yield
        finally:
            self.driver.cuCtxPopCurrent()

    def load(self, text: str, fast_math: bool, fetch: Fetch) -> Any:
        """The kernel in this NVVM text."""
        if (text, fast_math) not in self._functions:
            with self.selected:
                code = numba_adapter.cubin(text, fast_math, self.capability, fetch)
            module = self.call(self.driver.cuModuleLoadData, code)
            self._functions[text, fast_math] = self.call(
                self.driver.cuModuleGetFunction, module, ENTRY.encode()
            )
        return self._functions[text, fast_math]

    def most_threads(self, function: Any) -> int:
        attribute = self.driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
        return int(self.call(self.driver.cuFuncGetAttribute, attribute, function))

    def resident_blocks(self, function: Any, threads: int) -> int:
        """How many blocks of so many threads can run at once."""
        driver = self.driver
        attribute = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
        each = self.call(driver.cuOccupancyMaxActiveBlocksPerMultiprocessor, function, threads, 0)
        return int(each * self.call(driver.cuDeviceGetAttribute, attribute, self.call(driver.cuCtxGetDevice)))

    def synchronize(self, stream: int) -> None:
        self.call(self.driver.cuStreamSynchronize, stream)

    def is_idle(self, stream: int) -> bool:
        try:
            self.call(self.driver.cuStreamQuery, stream)
        except RuntimeError:  # "not ready" is reported as an error
            return False
        return True

    def order(self, earlier: int, later: int) -> None:
        """Have one stream wait for what is now on another. The host does not wait."""
        if (earlier or DEFAULT_STREAM) == (later or DEFAULT_STREAM):
            return
        driver = self.driver
        event = self.call(driver.cuEventCreate, _EVENT_WITHOUT_TIMING)
        try:
            self.call(driver.cuEventRecord, event, earlier)
            self.call(driver.cuStreamWaitEvent, later, event, 0)
        finally:
            self.call(driver.cuEventDestroy, event)  # the driver keeps it until it has happened

    def has_stream(self, stream: int) -> bool:
        return int(self.call(self.driver.cuStreamGetCtx, stream)) == int(self._handle)

    def is_non_blocking(self, stream: int) -> bool:
        """Whether it and the default stream ignore each other."""
        flags = self.call(self.driver.cuStreamGetFlags, stream) if stream > PER_THREAD_STREAM else 0
        return bool(flags & _STREAM_NON_BLOCKING)

    def allocate(self, size: int, is_cleared: bool = True) -> tuple[object, int]:
        """An object that keeps the memory alive, and its address.

        It comes from a pool, in the order of the default stream, for which all our streams wait.
        """
        driver = self.driver
        try:
            address = int(self.call(driver.cuMemAllocFromPoolAsync, max(size, 1), self._pool, 0))
        except (MemoryError, OverflowError):
            raise MemoryError(f"{self.name} cannot allocate {size:,} bytes") from None
        owner = _Allocation()
        self.when_dropped(owner, driver.cuMemFreeAsync, address, 0)
        if is_cleared:
            self.call(driver.cuMemsetD8Async, address, 0, size, 0)
        return owner, address

    def when_dropped(self, owner: object, function: Any, *args: Any) -> None:
        process = os.getpid()  # a forked child has no GPU context
        weakref.finalize(owner, lambda: os.getpid() == process and self.call(function, *args)).atexit = False

    def _create_pool(self, kept: int) -> Any:
        driver = self.driver
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.index
        pool = self.call(driver.cuMemPoolCreate, properties)
        self.call(
            driver.cuMemPoolSetAttribute,
            pool,
            driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
            driver.cuuint64_t(kept),
        )
        return pool

    def allocate_mapped(self, size: int) -> tuple[memoryview, int]:
        """Zeroed host memory that kernels can write, and its address for them."""
        with self.selected:
            array = numba_adapter.mapped_array(size)
        array[:] = 0
        return memoryview(array), array.ctypes.data

    def copy(self, destination: int, source: int, size: int) -> None:
        """Between host and device, either way, and complete on return."""
        if size:
            self.call(self.driver.cuMemcpy, destination, source, size)
            self.synchronize(0)

    def ordinal_of(self, address: int) -> int:
        """The index of the GPU, this or another, that holds an address."""
        attribute = self.driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return int(self.call(self.driver.cuPointerGetAttribute, attribute, address))


open_gpu = functools.cache(Gpu)


def gpu_holding(address: int | None) -> Gpu:
    return open_gpu(open_gpu(0).ordinal_of(address) if address and gpu_count() > 1 else 0)
