"""The only file that touches Numba's CUDA target, whose entry points are semi-private."""

import ctypes
import functools
import importlib.util
import os
import sys
import weakref
from types import ModuleType
from typing import Any

import numpy as np

from lowering.cuda.kernel import ENTRY
from lowering.ir.nodes import Triple

DEFAULT_CAPABILITY = (9, 0)
"""What PTX is generated for when there is no GPU to ask."""


_SHARE_KEPT_IN_POOL = 8  # freed memory goes back to the driver once the pool holds over an eighth of all


class CudaUnavailable(RuntimeError):
    """Says why, and what to install."""


@functools.cache
def _cuda() -> ModuleType:
    if importlib.util.find_spec("numba_cuda") is None:
        if sys.platform == "darwin" or sys.version_info >= (3, 15):
            raise CudaUnavailable("CUDA needs Linux or Windows, and Python 3.11 to 3.14")
        raise CudaUnavailable('CUDA support is not installed: pip install "luisa-lang[cuda]"')
    if "row_stack" not in vars(np):  # NumPy 2.5 removed this name, and numba-cuda 0.30 needs it
        vars(np)["row_stack"] = np.vstack
    return importlib.import_module("numba.cuda")


def can_compile() -> bool:
    try:
        return bool(_cuda().cudadrv.nvvm.is_available())
    except CudaUnavailable:
        return False


@functools.cache
def gpu_count() -> int:
    """At least 1."""
    cuda = _cuda()
    if not cuda.is_available():
        reason = " ".join(str(cuda.cuda_error() or "no GPU was found").split())
        raise CudaUnavailable(f"CUDA needs an NVIDIA GPU, with driver 580 or newer installed ({reason})")
    if not can_compile():
        raise CudaUnavailable('NVVM, the CUDA compiler, is not installed: pip install "luisa-lang[cuda]"')
    return len(cuda.gpus)


class _Module:
    """Stands in for llvmlite's module, of which Numba's library takes only the text."""

    def __init__(self, text: str) -> None:
        nvvm = _cuda().cudadrv.nvvm.NVVM()
        version = ", ".join(f"i32 {part}" for part in nvvm.get_ir_version())
        target = f'target triple = "nvptx64-nvidia-cuda"\ntarget datalayout = "{nvvm.data_layout}"\n'
        self._text = f"{target}{text}!nvvmir.version = !{{!0}}\n!0 = !{{{version}}}\n"

    def __str__(self) -> str:
        return self._text


@functools.lru_cache(maxsize=1024)
def _library(text: str, fast_math: bool) -> Any:
    _cuda()
    codegen = importlib.import_module("numba.cuda.codegen").JITCUDACodegen(ENTRY)
    # `passes.fuse` has already chosen what to fuse.
    options = {
        "opt": 3,
        "fma": fast_math,
        "ftz": fast_math,
        "prec_div": not fast_math,
        "prec_sqrt": not fast_math,
    }
    library = codegen.create_library(ENTRY, entry_name=ENTRY, nvvm_options=options)
    library.add_ir_module(_Module(text))
    return library


def ptx(text: str, fast_math: bool) -> str:
    """Needs NVVM, but no GPU."""
    return str(_library(text, fast_math).get_asm_str(cc=(*DEFAULT_CAPABILITY, "")))


def _checked(result: tuple[Any, ...]) -> Any:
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
        self._cuda, self._driver = _cuda(), importlib.import_module("cuda.bindings.driver")
        self.index = index
        self._selected = self._cuda.gpus[index]
        with self._selected:
            self._context = self._cuda.current_context()
            self._handle = _checked(self._driver.cuCtxGetCurrent())
            self._pool = self._create_pool()
        name = self._context.device.name
        self.name: str = name.decode() if isinstance(name, bytes) else name

    def _call(self, function: Any, *args: Any) -> Any:
        """Call the driver in this device's context, whichever the calling thread has."""
        driver = self._driver
        driver.cuCtxPushCurrent(self._handle)
        try:
            return _checked(function(*args))
        finally:
            driver.cuCtxPopCurrent()

    def load(self, text: str, fast_math: bool) -> Any:
        with self._selected:
            function = _library(text, fast_math).get_cufunc()
        return function, self._driver.CUfunction(int(function.handle))

    def most_threads(self, kernel: Any) -> int:
        return int(kernel[0].attrs.maxthreads)

    def launch(
        self, kernel: Any, grid: Triple, block: Triple, stream: int, words: bytes, y: int, z: int
    ) -> None:
        origin = (ctypes.c_int32 * 2)(y, z)
        at = ctypes.addressof(origin)
        pointers = (ctypes.c_char_p * 3)(words, at, at + 4)  # type: ignore[misc]  # it takes addresses too
        self._call(
            self._driver.cuLaunchKernel, kernel[1], *grid, *block, 0, stream, ctypes.addressof(pointers), 0
        )

    def create_stream(self) -> tuple[object, int]:
        """An object that keeps the stream alive, and its handle. It synchronises with the default stream."""
        with self._selected:
            stream = self._cuda.stream()
        return stream, int(stream.handle)

    def synchronize(self, stream: int) -> None:
        self._call(self._driver.cuStreamSynchronize, stream)

    def allocate(self, size: int, is_cleared: bool = True) -> tuple[object, int]:
        """An object that keeps the memory alive, and its address.

        It comes from a pool, in the order of the default stream, with which all our streams synchronise.
        """
        driver = self._driver
        try:
            address = int(self._call(driver.cuMemAllocFromPoolAsync, max(size, 1), self._pool, 0))
        except (MemoryError, OverflowError):
            raise MemoryError(f"{self.name} cannot allocate {size:,} bytes") from None
        owner = _Allocation()
        weakref.finalize(owner, self._free, address, os.getpid()).atexit = False
        if is_cleared:
            self._call(driver.cuMemsetD8Async, address, 0, size, 0)
        return owner, address

    def _free(self, address: int, process: int) -> None:
        if os.getpid() == process:  # a forked child has no GPU context
            self._call(self._driver.cuMemFreeAsync, address, 0)

    def _create_pool(self) -> Any:
        driver = self._driver
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.index
        pool = self._call(driver.cuMemPoolCreate, properties)
        kept = driver.cuuint64_t(self._context.get_memory_info().total // _SHARE_KEPT_IN_POOL)
        self._call(
            driver.cuMemPoolSetAttribute,
            pool,
            driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
            kept,
        )
        return pool

    def allocate_mapped(self, size: int) -> tuple[memoryview, int]:
        """Zeroed host memory that kernels can write, and its address for them."""
        with self._selected:
            array = self._cuda.mapped_array(size, np.uint8, portable=True)
        array[:] = 0
        return memoryview(array), array.ctypes.data

    def copy(self, destination: int, source: int, size: int) -> None:
        """Between host and device, either way, and complete on return."""
        if size:
            self._call(self._driver.cuMemcpy, destination, source, size)
            self.synchronize(0)

    def ordinal_of(self, address: int) -> int:
        """The index of the GPU, this or another, that holds an address."""
        attribute = self._driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return int(self._call(self._driver.cuPointerGetAttribute, attribute, address))


open_gpu = functools.cache(Gpu)


def gpu_holding(address: int | None) -> Gpu:
    return open_gpu(open_gpu(0).ordinal_of(address) if address and gpu_count() > 1 else 0)
