"""Other libraries' CUDA streams as ours."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, Self

from lowering.backends.cuda.gpu import PER_THREAD_STREAM, Gpu
from lowering.backends.cuda.launching import GpuStream, NonBlockingStream
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.devices.cuda.stream import CudaStream

_busy: set[_Independent] = set()


class _Independent(CudaStream):
    """The default stream, which frees memory, does not wait for it. So it must outlive its work."""

    def __init__(self, stream: NonBlockingStream) -> None:
        _busy.difference_update([other for other in list(_busy) if other.queue.is_idle()])
        super().__init__(stream)

    def submit(self, commands: Command | Iterable[Command]) -> Self:
        try:
            return super().submit(commands)
        finally:
            if self._pending:
                _busy.add(self)

    def _finish(self) -> None:
        self.queue.synchronize()
        _busy.discard(self)
        super()._finish()


def wrap(gpu: Gpu, foreign: Any) -> CudaStream:
    handle = handle_of(foreign)
    if handle == PER_THREAD_STREAM:
        raise ValueError("the per-thread default stream cannot be wrapped, since any thread may wait for it")
    if not gpu.has_stream(handle):
        raise ValueError(f"this stream does not belong to cuda:{gpu.index}")
    if gpu.is_non_blocking(handle):
        return _Independent(NonBlockingStream(gpu, foreign, handle))
    return CudaStream(GpuStream(gpu, foreign, handle))


def handle_of(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        answer = stream.__cuda_stream__
        version, handle = answer() if callable(answer) else answer
        if version != 0:
            raise TypeError(f"this stream has version {version} of __cuda_stream__, and only 0 is known")
        return operator.index(handle)
    # Older PyTorch and CuPy. Events and allocations have a `ptr` too, which would crash the driver.
    if any("Stream" in base.__name__ for base in type(stream).__mro__):
        for name in ("cuda_stream", "ptr"):
            if hasattr(stream, name):
                return operator.index(getattr(stream, name))
    raise TypeError(
        "expected a CUDA stream of Numba, CuPy or PyTorch, or an object with __cuda_stream__, "
        f"not a {type(stream).__name__}"
    )
