"""A GPU: its context, its memory and its loaded kernels."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from lowering.backends.cuda import numba_adapter
from lowering.backends.cuda.numba_adapter import ENTRY, CudaUnavailable
from lowering.backends.interface import Fetch, uncached

DEFAULT_STREAM, PER_THREAD_STREAM = 1, 2
"""The driver's handles for its implicit streams. 0 also names the first."""

_EVENT_WITHOUT_TIMING, _STREAM_NON_BLOCKING = 2, 1  # flags
_SHARE_KEPT_IN_POOL = 8  # freed memory goes back to the driver once the pool holds over an eighth of all
_RECENT_KERNELS = 32  # they stay loaded, for programs that define the same kernel again and again
_DRIVER_VERSION = 12_000
_ATTACHED_GLOBALLY = 1
_USUAL_STACK_BYTES = 1024
_MIN_CAPABILITY = (7, 5)
_EMPTY_KERNEL = f"""define void @{ENTRY}() {{
  ret void
}}
!nvvm.annotations = !{{!100}}
!100 = !{{void ()* @{ENTRY}, !"kernel", i32 1}}
"""


def unwrap_result(result: tuple[Any, ...]) -> Any:
    if result[0]:
        error = MemoryError if result[0].name == "CUDA_ERROR_OUT_OF_MEMORY" else RuntimeError
        raise error(f"the CUDA driver reported {result[0].name}")
    return result[-1]


class _Allocation:
    pass


class LoadedKernel:
    """A loaded kernel. Whoever launches it keeps it until the launch has ended."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle


class Gpu:
    """One device. Streams are named by their handles, and memory by its addresses."""

    def __init__(self, index: int) -> None:
        """Raises unless it can run a kernel."""
        self.index, self.driver = index, numba_adapter.driver()
        self.process = os.getpid()  # a forked child has no GPU context
        self._functions = weakref.WeakValueDictionary[tuple[str, bool], LoadedKernel]()
        self._recent: deque[LoadedKernel] = deque(maxlen=_RECENT_KERNELS)
        self.dropped_modules: list[Any] = []
        self._require_driver()
        self.selected = numba_adapter.select(index)
        with self.selected:
            self.name, self.capability, self.memory_bytes = numba_adapter.describe_current()
            self.context = unwrap_result(self.driver.cuCtxGetCurrent())
        self._require_features()
        self._run_empty_kernel()
        self._pool = self._create_pool(self.memory_bytes // _SHARE_KEPT_IN_POOL)

    def _require_driver(self) -> None:
        """A driver runs the code of every toolkit with its own major version."""
        major, rest = divmod(unwrap_result(self.driver.cuDriverGetVersion()), 1000)
        if major < (needed := self.driver.CUDA_VERSION // 1000):
            cause = f"the driver is for CUDA {major}.{rest // 10}, and kernels need CUDA {needed}"
            raise CudaUnavailable(f"{cause}; install driver 580 or newer")

    def _require_features(self) -> None:
        if self.capability < _MIN_CAPABILITY:
            has, needed = ("{}.{}".format(*version) for version in (self.capability, _MIN_CAPABILITY))
            raise CudaUnavailable(f"{self.name} has compute capability {has}, and kernels need {needed}")
        if not self.attribute("MEMORY_POOLS_SUPPORTED"):
            raise CudaUnavailable(f"{self.name} has no memory pools, from which buffers are allocated")

    def _run_empty_kernel(self) -> None:
        """This finds the causes that have no test of their own, such as a GPU too new for the compiler."""
        function = self.load(_EMPTY_KERNEL, False, uncached)
        self.call(self.driver.cuLaunchKernel, function.handle, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0)
        self.synchronize(0)

    def attribute(self, name: str) -> int:
        driver = self.driver
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self.call(driver.cuDeviceGetAttribute, attribute, self.call(driver.cuCtxGetDevice)))

    def call(self, function: Callable[..., tuple[object, ...]], *args: object) -> Any:
        """Call the driver in this device's context, whichever the calling thread has."""
        driver = self.driver
        driver.cuCtxPushCurrent(self.context)
        try:
            return unwrap_result(function(*args))
        finally:
            driver.cuCtxPopCurrent()

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this GPU's context current, for many calls of the driver in a row."""
        self.driver.cuCtxPushCurrent(self.context)
        try:
            yield
        finally:
            self.driver.cuCtxPopCurrent()

    def load(self, text: str, fast_math: bool, fetch: Fetch, heap_bytes: int = 0) -> LoadedKernel:
        """The kernel in this NVVM text. Once it is dropped, its module awaits `unload_dropped`."""
        if "@malloc(" in text:
            with suppress(RuntimeError):  # the size is fixed once a kernel has used the heap
                self.call(
                    self.driver.cuCtxSetLimit, self.driver.CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE, heap_bytes
                )
        function = self._functions.get((text, fast_math))
        if function is None:
            with self.selected:
                code = numba_adapter.cubin(text, fast_math, self.capability, fetch)
            module = self.call(self.driver.cuModuleLoadData, code)
            function = LoadedKernel(self.call(self.driver.cuModuleGetFunction, module, ENTRY.encode()))
            weakref.finalize(function, self.dropped_modules.append, module).atexit = False
            self._functions[text, fast_math] = function
            self._recent.append(function)
        return function

    def unload_dropped(self) -> None:
        """Unload the dropped modules. This may wait for every running kernel, so no finalizer can do it."""
        while self.dropped_modules:
            self.call(self.driver.cuModuleUnload, self.dropped_modules.pop())

    def most_threads(self, function: LoadedKernel) -> int:
        attribute = self.driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
        return int(self.call(self.driver.cuFuncGetAttribute, attribute, function.handle))

    def resident_blocks(self, function: LoadedKernel, threads: int) -> int:
        """How many blocks of so many threads can run at once."""
        each = self.call(self.driver.cuOccupancyMaxActiveBlocksPerMultiprocessor, function.handle, threads, 0)
        return int(each * self.attribute("MULTIPROCESSOR_COUNT"))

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
        return int(self.call(self.driver.cuStreamGetCtx, stream)) == int(self.context)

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

    def allocate_managed(self, size: int) -> tuple[object, int]:
        """Likewise, for memory that the host can use too."""
        try:
            address = int(self.call(self.driver.cuMemAllocManaged, size, _ATTACHED_GLOBALLY))
        except (MemoryError, OverflowError):
            raise MemoryError(f"{self.name} cannot allocate {size:,} bytes") from None
        self.when_dropped(owner := _Allocation(), self.driver.cuMemFree, address)
        return owner, address

    def prefetch(self, address: int, size: int, stream: int) -> None:
        """Have managed memory moved here, if the system can do that ahead of time."""
        location = self.driver.CUmemLocation()
        location.type, location.id = self.driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, self.index
        with suppress(RuntimeError):
            self.call(self.driver.cuMemPrefetchAsync, address, size, location, 0, stream)

    def release_stacks(self) -> None:
        """The driver keeps local memory for the largest kernel so far, and all threads that fit."""
        self.call(self.driver.cuCtxSetLimit, self.driver.CUlimit.CU_LIMIT_STACK_SIZE, _USUAL_STACK_BYTES)

    def address_of(self, name: str) -> int:
        """Of a function of the driver's."""
        return int(self.driver.cuGetProcAddress(name.encode(), _DRIVER_VERSION, 0)[1])

    def when_dropped(self, owner: object, function: Callable[..., tuple[object, ...]], *args: object) -> None:
        process = self.process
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
        """Copy between the host and the device, either way, and wait for the copy."""
        if size:
            self.call(self.driver.cuMemcpy, destination, source, size)
            self.synchronize(0)

    def ordinal_of(self, address: int) -> int:
        """The index of the GPU, this or another, that holds an address."""
        attribute = self.driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return int(self.call(self.driver.cuPointerGetAttribute, attribute, address))


_opened: dict[int, Gpu | str] = {}  # a GPU, or why it is unusable; the answer stays the same
_opening = threading.RLock()


def open_gpu(index: int) -> Gpu:
    if index not in _opened:
        with _opening:
            if index not in _opened:
                _opened[index] = _try_to_open(index)
    gpu = _opened[index]
    if isinstance(gpu, str):
        raise CudaUnavailable(gpu)
    if gpu.process != os.getpid():
        raise CudaUnavailable('CUDA does not survive fork; start this process with the "spawn" method')
    return gpu


def _try_to_open(index: int) -> Gpu | str:
    try:
        count = numba_adapter.gpu_count()
        return Gpu(index) if index < count else f"there is no cuda:{index}; this machine has {count} GPU(s)"
    except CudaUnavailable as error:
        return str(error)
    except Exception as error:  # the driver, NVVM, the linker and Numba each have errors of their own
        return f"cuda:{index} cannot run a kernel ({numba_adapter.one_line(error)})"


def gpu_holding(address: int | None) -> Gpu:
    return open_gpu(open_gpu(0).ordinal_of(address) if address and numba_adapter.gpu_count() > 1 else 0)
