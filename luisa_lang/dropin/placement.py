"""Where the arrays of a compiled loop lie while it runs."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from lowering.ir.nodes import Input, Region
from luisa_lang.dropin.arrays import NumpyView
from luisa_lang.runtime.arrays import as_array
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.device import Device
from luisa_lang.runtime.spans import intersect
from luisa_lang.runtime.stream import Stream
from luisa_lang.types.strided import KernelView


class _Cpu(Device):
    def create_stream(self, foreign: Any = None) -> Stream:
        """Python threads that call functions on one array run at once, as they do in Numba."""
        stream = super().create_stream(foreign)
        stream.takes_turns = False
        return stream


CPU: Device = _Cpu("cpu")

_MAX_TOUCHED_BYTES = 64 << 20  # a larger array may be meant to stay mostly unmapped


class NumpyBuffer(Buffer[Any]):
    """A kernel sees it as a `NumpyView`."""

    __slots__ = ()

    def declare(self, name: str) -> tuple[KernelView, list[Input | Region]]:
        return NumpyView.declare(self.key, name)


def describe(value: Any) -> NumpyBuffer | None:
    """None if `value` is not an array."""
    buffer = as_array(value)
    if buffer is None or type(buffer) is NumpyBuffer:
        return buffer
    if isinstance(value, np.ndarray):
        buffer.__class__ = NumpyBuffer  # it is new
        return buffer  # type: ignore[return-value]
    return NumpyBuffer(buffer.element, buffer.memory, buffer.shape, buffer.strides, buffer._place_.offset)


def like(example: object, array: Buffer[Any]) -> Any:
    """A GPU's memory as an array of the library that `example` is from, if that can take it as it is."""
    plain: Buffer[Any] = Buffer(array.element, array.memory, array.shape, array.strides, array._place_.offset)
    package = type(example).__module__.partition(".")[0]
    if package == "numba":
        return sys.modules["numba.cuda"].as_cuda_array(plain)
    if package == "cupy":
        return sys.modules[package].asarray(plain)
    is_forward = min(array.strides, default=0) >= 0
    return sys.modules[package].from_dlpack(plain) if package == "torch" and is_forward else plain


def touch(zeros: object) -> None:
    """Gives a new `np.zeros` pages of its own.

    A page that is read first is the system's shared one, and replacing that later interrupts every thread.
    """
    if type(zeros) is np.ndarray and zeros.dtype.kind in "biufc" and zeros.nbytes <= _MAX_TOUCHED_BYTES:
        zeros.fill(0)


def shares_memory(command: Command) -> bool:
    """Whether an array that it writes has an element in common with another."""
    program = command.bound.compiled.program
    if not command.conflict and command.plan().facts.is_disjoint:
        return False
    arrays = [(program.inputs[at] in program.written, array) for at, array in command.bound.arrays]
    return any((a[0] or b[0]) and overlap(a[1], b[1]) for a, b in itertools.combinations(arrays, 2))


def overlap(a: Buffer[Any], b: Buffer[Any]) -> bool:
    return intersect(a.span, b.span) and bool(np.shares_memory(_layout(a), _layout(b)))


def _layout(array: Buffer[Any]) -> Any:
    """For NumPy's reasoning about addresses, which may be a GPU's."""
    interface = {
        "version": 3,
        "data": (array.words[0], True),
        "shape": array.shape,
        "strides": array.strides,
        "typestr": f"|V{array.dtype.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


class Placement:
    """Of one call from Python. All is in the host's memory."""

    device = CPU
    """Runs the parallel loops."""

    def arrays_for(self, device: Device) -> Callable[[Any], NumpyBuffer | None]:
        return describe

    def run(self, device: Device, command: Command) -> None:
        device.run(command)

    compute: Callable[..., Any] | None = None
    """If given, all that the host does with values must go through it."""
