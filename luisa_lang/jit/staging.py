"""Puts a call's arrays where both the host and a GPU can use them, and brings the results back.

That is in the device's shared memory. A program allocates there, and copies in the arrays that lie elsewhere.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

from bytecode_frontend.values import pytrees
from luisa_lang.interop.arrays import like
from luisa_lang.runtime.arrays import as_array
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.device import Device
from luisa_lang.runtime.launch_queue import LaunchQueue
from luisa_lang.runtime.memory import Memory
from luisa_lang.runtime.staging import ALIGNMENT
from luisa_lang.types.layout import Compound

RESULT_BYTES = 1 << 22  # for the threads' results in a loop with reductions

active: ContextVar[Stage | None] = ContextVar("stage", default=None)
open_stages: list[Stage] = []
"""Of all threads. While there are any, no program for the CPU is called without asking `active`."""


class Offload:
    """A device that runs parallel loops. One thread at a time uses it."""

    def __init__(self, device: Device, queue: LaunchQueue) -> None:
        self.device, self.queue, self.lock = device, queue, threading.RLock()
        self._results, self._finish = queue.allocate_results(RESULT_BYTES), queue.finish
        self.record = np.array([*queue.words, self._results[1], id(self._finish), 0, 0], np.uint64)
        """A `Queue`. Its last word counts the calls."""

    def new(self, size: int) -> np.ndarray[Any, Any]:
        owner, address = self.queue.allocate(size)
        return _array_at(owner, address, np.dtype("u1"), (size,), (1,))

    @contextmanager
    def stage(self) -> Iterator[Stage]:
        """At the end, the device has finished, and what may have changed has been copied back."""
        with self.lock, self.queue.current():
            self.record[-1] += 1
            open_stages.append(stage := Stage(self))
            token = active.set(stage)
            try:
                yield stage
            finally:
                active.reset(token)
                open_stages.remove(stage)
                try:
                    self.queue.finish()
                finally:
                    stage.copy_back()


_offloads: dict[LaunchQueue, Offload] = {}


def offload_to(device: Device) -> Offload | None:
    """None for a device that works in the host's memory."""
    queue = device.driver.launch_queue()
    if queue is None:
        return None
    if queue not in _offloads:
        _offloads.setdefault(queue, Offload(device, queue))
    return _offloads[queue]


@dataclass(eq=False)
class _Copy:
    span: range  # of the original
    example: Any  # an array that lies there
    is_writable: bool
    names: set[str] = field(default_factory=set)
    storage: Any = None
    shift: int = 0


class Stage:
    def __init__(self, offload: Offload) -> None:
        self.offload, self._copies = offload, list[_Copy]()
        self.may_have_written: Callable[[Collection[str]], bool] = lambda names: True
        self._originals: dict[int, tuple[Any, Any]] = {}  # by the id of its stand-in, with that

    def expect(self, array: Any) -> _Copy | None:
        """Arrays that overlap must share a copy, so all should be shown before any is copied."""
        whole = _whole(array)
        span, is_writable = _span_of(whole)
        if not span or self.offload.queue.is_shared(span.start):
            return None
        others = [x for x in self._copies if max(x.span.start, span.start) < min(x.span.stop, span.stop)]
        if len(others) == 1 and span.start in others[0].span and span.stop <= others[0].span.stop:
            others[0].is_writable |= is_writable
            return others[0]
        if any(other.storage is not None for other in others):
            raise TypeError("two arrays share only part of their memory; make both views of one")
        spans = [span, *(other.span for other in others)]
        joined = range(min(x.start for x in spans), max(x.stop for x in spans))
        made = _Copy(joined, whole, is_writable or any(other.is_writable for other in others))
        self._copies = [*(x for x in self._copies if x not in others), made]
        return made

    def staged(self, array: Any, name: str = "") -> Any:
        """A NumPy array in shared memory, or for a buffer of compounds a buffer there."""
        copy, buffer = self.expect(array), None if isinstance(array, np.ndarray) else as_array(array)
        if buffer is not None:
            self._require_ready(buffer)
        elif copy is None and type(array) is np.ndarray:
            return array
        if copy and copy.storage is None:
            copy.storage = self.offload.new(len(copy.span) + ALIGNMENT)
            copy.shift = copy.storage.ctypes.data + copy.span.start % ALIGNMENT - copy.span.start
            self.offload.queue.copy(copy.span.start + copy.shift, copy.span.start, len(copy.span))
        if copy:
            copy.names.add(name)
        made = relocated(array, copy.storage if copy else array, copy.shift if copy else 0)
        self._originals[id(made)] = made, array
        return made

    def _require_ready(self, buffer: Buffer[Any]) -> None:
        space = buffer.memory.space
        if not (space.is_host or space is self.offload.device.space):
            raise TypeError(f"an argument is on another GPU than {self.offload.device.name}")
        buffer.memory.wait()

    def handed_back(self, array: Any) -> Any:
        """A view of a copy becomes that view of the original."""
        if id(array) in self._originals:
            return self._originals[id(array)][1]
        address = array.ctypes.data if type(array) is np.ndarray else -1
        for copy in self._copies:
            if copy.storage is not None and address - copy.shift in copy.span:
                if isinstance(copy.example, np.ndarray):
                    return relocated(array, copy.example, -copy.shift)
                return self.as_array_of(copy.example, array, -copy.shift)
        return array

    def as_array_of(self, example: Any, array: np.ndarray[Any, Any], shift: int = 0) -> Any:
        """An array of the example's library, over the same memory as `array` or else over the example's."""
        ours, theirs = as_array(array), as_array(example)
        assert ours is not None and theirs is not None
        memory = Memory(
            example if shift else array, ours.words[0] + shift, array.flags.writeable, theirs.memory.space
        )
        memory.device = theirs.memory.device
        return like(example, Buffer(ours.element, memory, ours.shape, ours.strides))

    def delivered(self, result: Any, example: Any) -> Any:
        """New arrays stay on the GPU only if there is an `example` of an argument there."""
        queue = self.offload.queue

        def deliver(value: Any) -> Any:
            value = self.handed_back(value)
            if type(value) is not np.ndarray or value.dtype.kind not in "biufc":
                return value
            is_shared = bool(value.size) and queue.is_shared(value.ctypes.data)
            if example is not None:
                return self.as_array_of(example, value if is_shared else self.staged(value.copy("K")))
            if not is_shared:
                return value
            span = _span_of(value)[0]
            storage = np.empty(len(span) + 16, np.uint8)[span.start % 16 :]
            queue.copy(storage.ctypes.data, span.start, len(span))
            return relocated(value, storage, storage.ctypes.data - span.start)

        leaves = [x for x in pytrees.leaves(result) if type(x) is np.ndarray]
        if example is None and any(
            np.may_share_memory(a, b) for n, a in enumerate(leaves) for b in leaves[:n]
        ):
            return pytrees.map_leaves(
                self.handed_back, result
            )  # copies would no longer be views of one array
        return pytrees.map_leaves(deliver, result)

    def copy_back(self) -> None:
        for copy in self._copies:
            if copy.storage is not None and copy.is_writable and self.may_have_written(copy.names):
                self.offload.queue.copy(copy.span.start, copy.span.start + copy.shift, len(copy.span))


def _whole(array: Any) -> Any:
    """The NumPy array that owns the memory of a view."""
    while isinstance(array, np.ndarray) and isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _span_of(array: Any) -> tuple[range, bool]:
    """And whether it is writable."""
    if isinstance(array, np.ndarray):
        return range(*np.lib.array_utils.byte_bounds(array)) if array.size else range(
            0
        ), array.flags.writeable
    buffer = as_array(array)
    assert buffer is not None
    return buffer.span, buffer.memory.is_writable


def keeps_elements(value: Any) -> bool:
    """Whether it is a buffer of vectors, matrices or structs. Any other array acts as one of NumPy's."""
    return isinstance(value, Buffer) and issubclass(value.element, Compound) and value.dtype.kind != "c"


def relocated(array: Any, owner: object, shift: int) -> Any:
    """The same layout at another address, as the host sees it."""
    if isinstance(array, np.ndarray):
        address, is_writable = array.__array_interface__["data"][0], array.flags.writeable
        return _array_at(owner, address + shift, array.dtype, array.shape, array.strides, is_writable)
    buffer = as_array(array)
    assert buffer is not None
    memory = Memory(owner, buffer.words[0] + shift, buffer.memory.is_writable)
    moved: Buffer[Any] = Buffer(buffer.element, memory, buffer.shape, buffer.strides)
    return moved if keeps_elements(array) else np.asarray(moved)


def _array_at(
    owner: object, address: int, dtype: np.dtype[Any], shape: Any, strides: Any, is_writable: bool = True
) -> np.ndarray[Any, Any]:
    layout = {"shape": shape, "strides": strides, "data": (address, not is_writable)}
    interface = {"version": 3, "typestr": f"|V{dtype.itemsize}", **layout}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype)
