"""Devices make buffers and streams."""

from __future__ import annotations

import functools
import math
import operator
import re
import threading
from collections.abc import Iterable
from typing import Any, TypeVar, overload

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.context import active
from lowering.backends.cpu import numba_adapter as cpu_adapter
from lowering.backends.cpu.widths import native_lanes
from lowering.backends.cuda.gpu import Gpu, open_gpu
from lowering.backends.cuda.launching import create_stream
from lowering.backends.cuda.numba_adapter import CudaUnavailable
from luisa_lang.runtime.arrays import view
from luisa_lang.runtime.buffer import Buffer, require_unmasked
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.cpu import CpuStream
from luisa_lang.runtime.cuda import CudaStream
from luisa_lang.runtime.foreign_streams import wrap
from luisa_lang.runtime.memory import Memory
from luisa_lang.runtime.python.stream import PythonStream
from luisa_lang.runtime.recorded import note_reading
from luisa_lang.runtime.recycling import unfilled
from luisa_lang.runtime.stream import Stream
from luisa_lang.types.layout import element_type, size_of
from luisa_lang.types.ndarrays import dense, laid_out
from luisa_lang.types.strided import dense_strides

runs_natively(__name__)

T = TypeVar("T")

_CACHE_LINE = 64


class Device:
    """Named "cpu", "cuda", "cuda:N" or "python". The default is CUDA if it is usable, or else the CPU."""

    def __init__(self, name: str | None = None) -> None:
        self.name = _default_name() if name is None else name
        known = re.fullmatch(r"cpu|python|cuda(?::(\d+))?", str(self.name))
        if not known:
            raise ValueError(
                f'there is no device {name!r}; the devices are "cpu", "cuda", "cuda:N" and "python"'
            )
        self._gpu: Gpu | None = open_gpu(int(known[1] or 0)) if self.name.startswith("cuda") else None
        self._local = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (self.name,)

    def __repr__(self) -> str:
        return f"lc.Device({self.name!r})"

    @property
    def description(self) -> str:
        """The hardware."""
        if self._gpu:
            return self._gpu.name
        if self.name == "python":
            return "CPython, one thread at a time"
        return f"{cpu_adapter.processor()}, {cpu_adapter.thread_count()} threads, {native_lanes()} f32 lanes"

    def create_stream(self, foreign: Any = None) -> Stream:
        """A new stream, or one that puts its commands on a stream of Numba, CuPy or PyTorch."""
        if self._gpu:
            return CudaStream(create_stream(self._gpu)) if foreign is None else wrap(self._gpu, foreign)
        if foreign is not None:
            raise TypeError(f"only a CUDA device can wrap another library's stream, and this is {self!r}")
        return PythonStream() if self.name == "python" else CpuStream()

    @property
    def stream(self) -> Stream:
        """The default stream. Each Python thread has its own, so that it gets its own faults."""
        if not hasattr(self._local, "stream"):
            self._local.stream = self.create_stream()
        stream: Stream = self._local.stream
        return stream

    def run(self, commands: Command | Iterable[Command], *more: Command) -> None:
        """Submit to the default stream, and synchronise it."""
        if more:
            commands = [*(commands if isinstance(commands, Iterable) else [commands]), *more]
        self.stream.submit(commands).synchronize()

    def synchronize(self) -> None:
        """Synchronise the default stream."""
        self.stream.synchronize()

    @overload
    def create_buffer(self, type: type[T], shape: int | Iterable[int]) -> Buffer[T]: ...
    @overload
    def create_buffer(self, type: Any, shape: int | Iterable[int]) -> Buffer[Any]: ...
    def create_buffer(self, type: Any, shape: Any) -> Buffer[Any]:
        """A buffer filled with zeros."""
        _require_host()
        element = element_type(type)
        lengths = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
        if min(lengths, default=0) < 0:
            raise ValueError(f"a buffer's shape cannot be negative: {lengths}")
        return self._create(element, lengths, is_cleared=True)

    def _create_unfilled(self, element: type, shape: tuple[int, ...]) -> Buffer[Any]:
        """For the libraries, whose kernels fill it."""
        return self._create(element, shape, is_cleared=False)

    def _create_mailbox(self, element: type) -> Buffer[Any]:
        """One element for a kernel's result, which the host can read without a transfer."""
        if not self._gpu:
            return self._create_unfilled(element, (1,))
        memory = Memory(*self._gpu.allocate_mapped(size_of(element)), gpu=self._gpu)
        memory.is_mapped = True
        return Buffer(element, memory, (1,), (size_of(element),))

    def _create(self, element: type, shape: tuple[int, ...], is_cleared: bool) -> Buffer[Any]:
        size = math.prod(shape) * size_of(element)
        if self._gpu:
            memory = Memory(*self._gpu.allocate(size, is_cleared), gpu=self._gpu)
        else:
            storage = np.zeros(size + _CACHE_LINE, np.uint8) if is_cleared else unfilled(size + _CACHE_LINE)
            address = storage.__array_interface__["data"][0]
            memory = Memory(storage, address + -address % _CACHE_LINE)
        memory.device = self
        return Buffer(element, memory, shape, dense_strides(shape, size_of(element)))

    def from_numpy(self, array: Any, type: Any = None) -> Buffer[Any]:
        """A buffer with a copy of the array. With a `type`, numbers are converted and regrouped into it."""
        _require_host()
        require_unmasked(array)
        given = np.asarray(array)
        source = view(dense(given) if type is None else laid_out(given, element_type(type)), type)
        buffer = self.create_buffer(source.element, source.shape)
        note_reading(given)
        buffer.memory.transfer(buffer.span.start, source.span.start, buffer.nbytes)
        return buffer


def device_of(array: Buffer[Any]) -> Device:
    """The device that made it, or else the one whose memory it lies in."""
    memory = array.memory
    return memory.device or shared_device(f"cuda:{memory.gpu.index}" if memory.gpu else "cpu")


shared_device = functools.cache(Device)


def _require_host() -> None:
    if active():
        fix = "Pass one as an argument, or use lc.Array[T, N] for a thread's scratch space."
        raise CompileError("buffers are made on the host", fix)


def _default_name() -> str:
    try:
        open_gpu(0)
    except CudaUnavailable:
        return "cpu"
    return "cuda"
