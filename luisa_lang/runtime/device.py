"""Devices make buffers and streams."""

import functools
import math
import operator
import threading
from collections.abc import Iterable
from typing import Any, TypeVar, overload

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.context import active
from luisa_lang.runtime.arrays import view
from luisa_lang.runtime.buffer import Buffer, require_unmasked
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.driver import best_gpu, default_name, open_driver
from luisa_lang.runtime.memory import Memory
from luisa_lang.runtime.recorded import note_reading
from luisa_lang.runtime.stream import Stream
from luisa_lang.types.layout import element_type, size_of
from luisa_lang.types.ndarrays import dense, laid_out
from luisa_lang.types.strided import dense_strides

runs_natively(__name__)

T = TypeVar("T")


class Device:
    """Named "cpu", "python", or "cuda", "vulkan", "metal" or "dx12", to which ":N" may be added.

    "gpu" is the best of those four. The default is CUDA if it is usable, or else the CPU.
    """

    def __init__(self, name: str | None = None) -> None:
        self.name = default_name() if name is None else best_gpu() if name == "gpu" else name
        self.driver = open_driver(str(self.name))
        self.space = self.driver.space
        self._local = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (self.name,)

    def __repr__(self) -> str:
        return f"lc.Device({self.name!r})"

    @property
    def description(self) -> str:
        """The hardware."""
        return self.driver.describe()

    def create_stream(self, foreign: Any = None) -> Stream:
        """A new stream, or one that puts its commands on a stream of Numba, CuPy or PyTorch."""
        stream = self.driver.create_stream() if foreign is None else self.driver.wrap_stream(foreign)
        if stream is None:
            raise TypeError(f"only a CUDA device can wrap another library's stream, and this is {self!r}")
        return stream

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

    def create_unfilled(self, element: type, shape: tuple[int, ...]) -> Buffer[Any]:
        """A buffer with arbitrary contents, for a library whose kernel fills it."""
        return self._create(element, shape, is_cleared=False)

    def create_mapped(self, element: type) -> Buffer[Any]:
        """One element for a kernel's result. On most devices the host can read it without a transfer."""
        if not self.space.can_map:
            return self.create_buffer(element, 1)
        memory = Memory(*self.space.allocate_mapped(size_of(element)), space=self.space)
        memory.is_mapped = True
        return Buffer(element, memory, (1,), (size_of(element),))

    def _create(self, element: type, shape: tuple[int, ...], is_cleared: bool) -> Buffer[Any]:
        memory = self.space.allocate(math.prod(shape) * size_of(element), is_cleared)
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
    return memory.device or shared_device(memory.space.name)


shared_device = functools.cache(Device)


def compiled_device(device: Device) -> Device:
    """The device for a library's own kernels: `device`, unless CPython would run them there."""
    return device if device.driver.is_compiled else shared_device(device.space.name)


def _require_host() -> None:
    if active():
        fix = "Pass one as an argument, or use lc.Array[T, N] for a thread's scratch space."
        raise CompileError("buffers are made on the host", fix)
