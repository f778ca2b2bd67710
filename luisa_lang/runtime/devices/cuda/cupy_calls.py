"""Runs one of NumPy's functions on a GPU. CuPy has them over cuBLAS, cuSOLVER and cuFFT."""

import importlib
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from luisa_lang.runtime.launch_queue import LaunchQueue, Result, array_at

_NAMESPACES = {"numpy": "cupy", "numpy.linalg": "cupy.linalg", "numpy.fft": "cupy.fft"}
_DIFFERENT = {
    *("convolve", "correlate"),  # by FFTs, and for narrow integers in f32
    *("percentile", "quantile", "i0", "polyval", "sinc"),  # with a NaN or an infinity
    *("choose", "delete", "take"),  # an index that is out of range wraps around
}


def is_installed() -> bool:
    return importlib.util.find_spec("cupy") is not None


def counterpart(function: Any) -> Any:
    """None if CuPy lacks it, or gives other results."""
    name, module = function.__name__, getattr(function, "__module__", None) or ""
    is_public = (
        getattr(importlib.import_module(module), name, None) is function if module in _NAMESPACES else False
    )
    return (
        getattr(importlib.import_module(_NAMESPACES[module]), name, None)
        if is_public and name not in _DIFFERENT
        else None
    )


class CupyCalls:
    """They run on the queue's stream, and allocate from its shared memory."""

    def __init__(self, queue: LaunchQueue, index: int) -> None:
        self._queue, self._index = queue, index
        self._cupy, self._errors = importlib.import_module("cupy"), importlib.import_module("cupyx").errstate
        self._device, self._stream = self._cupy.cuda.Device(index), self._cupy.cuda.Stream.from_external(self)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._queue.words.stream

    def __call__(
        self, run: Callable[[Callable[[Any], Any]], Sequence[Any]], wanted: Sequence[Result]
    ) -> list[Any]:
        """See `LaunchQueue.run_library`."""
        cupy = self._cupy
        with (
            self._device,
            self._stream,
            cupy.cuda.using_allocator(self._allocate),
            self._errors(linalg="raise"),
        ):
            pairs = [*zip(run(self._as_cupys), wanted, strict=True)]
            if any(x.dtype.kind in "fc" and x.dtype.itemsize < like.dtype.itemsize for x, like in pairs):
                raise NotImplementedError("it has less precision, as for the FFT of narrow integers")
            results = [cupy.asarray(x, like.dtype, like.order) for x, like in pairs]
            results = [x if self._queue.is_shared(x.data.ptr) else x.copy("K") for x in results]
        return [
            array_at(x, x.data.ptr, x.dtype, x.shape, x.strides) if x.size else np.empty(x.shape, x.dtype)
            for x in results
        ]

    def _pointer(self, address: int, size: int, owner: object, offset: int = 0) -> Any:
        cuda = self._cupy.cuda
        return cuda.MemoryPointer(cuda.UnownedMemory(address, size, owner, self._index), offset)

    def _allocate(self, size: int) -> Any:
        owner, address = self._queue.allocate(size)
        return self._pointer(address, size, owner)

    def _as_cupys(self, array: Any) -> Any:
        address = array.__array_interface__["data"][0]
        if not (array.size and self._queue.can_reach(address)):
            return self._cupy.asarray(array)
        low, high = byte_bounds(array)
        return self._cupy.ndarray(
            array.shape, array.dtype, self._pointer(low, high - low, array, address - low), array.strides
        )
