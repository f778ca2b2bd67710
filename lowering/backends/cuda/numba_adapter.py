"""All that kernels need of Numba's CUDA target, whose entry points are semi-private."""

import functools
import importlib.util
import sys
from importlib import metadata
from types import ModuleType
from typing import Any

import numpy as np

from lowering.backends.cuda import errata
from lowering.backends.interface import DeviceUnavailable, Fetch

ENTRY = "luisa_kernel"
DEFAULT_CAPABILITY = (9, 0)
"""What PTX is generated for when there is no GPU to ask."""


class CudaUnavailable(DeviceUnavailable):
    """Says why, and what to install."""


@functools.cache
def _cuda() -> ModuleType:
    if importlib.util.find_spec("numba_cuda") is None:
        if sys.platform == "darwin" or sys.version_info >= (3, 15):
            raise CudaUnavailable("CUDA needs Linux or Windows, and Python 3.11 to 3.14")
        raise CudaUnavailable('CUDA support is not installed: pip install "luisa-lang[cuda]"')
    if "row_stack" not in vars(np):  # NumPy 2.5 removed this name, and numba-cuda 0.30 needs it
        vars(np)["row_stack"] = np.vstack
    try:
        return importlib.import_module("numba.cuda")
    except Exception as error:  # such as a version of Numba that it does not support
        raise CudaUnavailable(f"numba-cuda cannot be imported ({one_line(error)})") from error


def one_line(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())


def driver() -> Any:
    """NVIDIA's bindings."""
    return importlib.import_module("cuda.bindings.driver")


def can_compile() -> bool:
    try:
        return bool(_cuda().cudadrv.nvvm.is_available())
    except CudaUnavailable:
        return False


@functools.cache
def gpu_count() -> int:
    """The number of GPUs. It raises `CudaUnavailable` rather than give 0."""
    cuda = _cuda()
    if cuda.config.ENABLE_CUDASIM:
        raise CudaUnavailable("Numba's CUDA simulator cannot run kernels; unset NUMBA_ENABLE_CUDASIM")
    if not can_compile():
        raise CudaUnavailable('NVVM, the CUDA compiler, is not installed: pip install "luisa-lang[cuda]"')
    try:
        if count := cuda.is_available() and len(cuda.gpus):
            return int(count)
        reason = " ".join(str(cuda.cuda_error() or "no GPU was found").split())
    except Exception as error:
        reason = one_line(error)
    raise CudaUnavailable(f"CUDA needs an NVIDIA GPU, with driver 580 or newer installed ({reason})")


class _NvvmModule:
    """Stands in for llvmlite's module, of which Numba's library takes only the text."""

    def __init__(self, text: str) -> None:
        nvvm = _cuda().cudadrv.nvvm.NVVM()
        version = ", ".join(f"i32 {part}" for part in nvvm.get_ir_version())
        target = f'target triple = "nvptx64-nvidia-cuda"\ntarget datalayout = "{nvvm.data_layout}"\n'
        self._text = f"{target}{text}!nvvmir.version = !{{!0}}\n!0 = !{{{version}}}\n"

    def __str__(self) -> str:
        return self._text


@functools.lru_cache(maxsize=64)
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
    library.add_ir_module(_NvvmModule(text))
    compile_to_ptx = library.get_asm_strs
    library.get_asm_strs = lambda cc: [*map(errata.corrected, compile_to_ptx(cc))]
    return library


def ptx(text: str, fast_math: bool) -> str:
    """Needs NVVM, but no GPU."""
    return str(_library(text, fast_math).get_asm_str(cc=(*DEFAULT_CAPABILITY, "")))


def cubin(text: str, fast_math: bool, capability: tuple[int, int], fetch: Fetch) -> bytes:
    def make() -> bytes:
        return bytes(_library(text, fast_math).get_cubin(cc=(*capability, "")).code)

    return fetch(f"{_versions()} {capability} {fast_math}\n{text}", make)


@functools.cache
def _versions() -> str:
    compiler = (
        _cuda().cudadrv.nvvm.NVVM().get_version(),
        importlib.import_module("cuda.bindings.nvjitlink").version(),
    )
    return f"numba-cuda {metadata.version('numba-cuda')} {compiler}"


def select(index: int) -> Any:
    """A context manager, inside which Numba's context for that GPU is the current one."""
    return _cuda().gpus[index]


def describe_current() -> tuple[str, tuple[int, int], int]:
    """The GPU's name, its compute capability and its bytes of memory."""
    context = _cuda().current_context()
    name, (major, minor) = context.device.name, context.device.compute_capability
    return name.decode() if isinstance(name, bytes) else name, (major, minor), context.get_memory_info().total


def create_stream() -> tuple[object, int]:
    """An object that keeps the stream alive, and its handle. It synchronises with the default stream."""
    stream = _cuda().stream()
    return stream, int(stream.handle)


def mapped_array(size: int) -> Any:
    return _cuda().mapped_array(size, np.uint8, portable=True)
