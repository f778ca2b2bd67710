"""Puts a call's arrays where both the host and a GPU can use them, and brings the results back.

That is in the device's shared memory. A program allocates there, and copies in the arrays that lie elsewhere.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bytecode_frontend.values import pytrees
from luisa_lang.interop.arrays import like
from luisa_lang.jit.native.layouts import Queue
from luisa_lang.jit.native.placement import BYTES_MOVED_IN_A_NANOSECOND, LEAST_MOVE, ON_DEVICE
from luisa_lang.runtime.arrays import as_array
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.device import Device
from luisa_lang.runtime.launch_queue import LaunchQueue, Result, array_at
from luisa_lang.runtime.memory import Memory
from luisa_lang.runtime.staging import ALIGNMENT
from luisa_lang.types.layout import Compound

RESULT_BYTES = 1 << 22  # for the threads' results in a loop with reductions

_LEAST_FOR_A_LIBRARY = 1 << 18  # bytes, for which a serial stretch goes back to the device
_BYTE = np.dtype(np.uint8)

Views = dict[int, tuple[Any, Any]]
"""By the id of another library's array, a buffer over it and the array itself."""

active: ContextVar[Stage | None] = ContextVar("stage", default=None)
open_stages: list[Stage] = []
"""Of all threads. While there are any, no program for the CPU is called without asking `active`."""


class Offload:
    """A device that runs parallel loops. One thread at a time uses it."""

    def __init__(self, device: Device, queue: LaunchQueue) -> None:
        self.device, self.queue, self.lock = device, queue, threading.RLock()
        self._results, self._finish = queue.allocate_results(RESULT_BYTES), queue.finish
        self.record = np.array([*queue.words, self._results[1], id(self._finish), *[0] * 7], np.int64)
        """A `Queue`."""
        self.has_library = queue.counterpart(np.matmul) is not None

    def new(self, size: int) -> np.ndarray[Any, Any]:
        if self.record[Queue.STRETCHES]:
            self.record[Queue.STRETCHES] = 0
            self.queue.note_host_use()
        owner, address = self.queue.allocate(size)
        return array_at(owner, address, _BYTE, (size,), (1,))

    def call(
        self,
        function: Any,
        call: Callable[[Any, Sequence[Any]], Sequence[Any]],
        values: Sequence[Any],
        wanted: Sequence[Result],
    ) -> Sequence[Any]:
        """One of NumPy's functions, or its counterpart. `call` takes that and the values."""
        queue, record = self.queue, self.record
        arrays = [x for x in values if isinstance(x, np.ndarray)]
        is_for_host = (
            record[Queue.LEAST_WORK] != ON_DEVICE and sum(x.nbytes for x in arrays) < _LEAST_FOR_A_LIBRARY
        )
        # CuPy's windows, which take no array, have f32 precision. And it accepts lengths that NumPy refuses.
        is_usual = arrays and not any(isinstance(x, int | np.integer) and x < 1 for x in values)
        if is_usual and not is_for_host and (theirs := queue.counterpart(function)):
            record[Queue.BUSY], record[Queue.LEAST_WORK] = 1, ON_DEVICE
            with suppress(NotImplementedError, TypeError):  # it lacks some options
                return queue.run_library(
                    lambda convert: call(
                        theirs, [convert(x) if isinstance(x, np.ndarray) else x for x in values]
                    ),
                    wanted,
                )
        queue.finish()
        found = call(function, [self._on_host(x) if isinstance(x, np.ndarray) else x for x in values])
        return [self._shared(np.asarray(x, *like)) for x, like in zip(found, wanted, strict=True)]

    def _on_host(self, array: Any) -> Any:
        """While the GPU has the arrays, a copy is quicker than moving their pages there and back."""
        span = _span_of(array)[0]
        is_near = self.record[Queue.LEAST_WORK] != ON_DEVICE and self.queue.is_shared(span.start)
        return (
            array
            if is_near or not (span and self.queue.can_reach(span.start))
            else _copied_out(self.queue, array)
        )

    def _shared(self, array: Any) -> Any:
        storage, address = self.new(array.nbytes), array.ctypes.data
        self.queue.copy(storage.ctypes.data, address, array.nbytes)
        return relocated(array, storage, storage.ctypes.data - address)

    @contextmanager
    def stage(self, views: Views | None = None) -> Iterator[Stage]:
        """At the end, the device has finished, and what may have changed has been copied back."""
        with self.lock, self.queue.current():
            self.record[Queue.CALLS] += 1
            if not active.get():
                self.record[Queue.LEAST_WORK : Queue.STRETCHES] = ON_DEVICE, 0, 0, LEAST_MOVE
            open_stages.append(stage := Stage(self, views or {}))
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
    may_change: bool = False


class Stage:
    def __init__(self, offload: Offload, views: Views) -> None:
        self.offload, self._copies, self._views = offload, list[_Copy](), views
        self._expected: list[Any] = []  # arrays that have yet to be compared with the copies
        self._in_place: list[Any] = []  # those that the program uses in the device's own memory
        self._originals: dict[int, tuple[Any, Any]] = {}  # by the id of its stand-in, with that

    def view_of(self, array: Any) -> Any:
        """A NumPy array as it is, and another as a buffer. Reading another library's takes a while."""
        if not isinstance(array, np.ndarray) and id(array) not in self._views:
            self._views[id(array)] = as_array(array), array
        return self._views.get(id(array), (array,))[0]

    def transfers(self) -> list[str]:
        """In words."""
        lines = []
        for copy in (x for x in self._copies if x.storage is not None):
            names = ", ".join(f"`{name}`" if name else "a global" for name in sorted(copy.names))
            lines.append(
                f"{names}: {len(copy.span):,} bytes are copied to shared memory"
                + " and back" * copy.may_change
            )
        moves = int(self.offload.record[Queue.MOVES])
        return lines + [f"the work has moved to the CPU {moves} time(s), where it was cheaper"] * bool(moves)

    def admits(self, value: object) -> bool:
        """Whether it is a number or a plain array of numbers, which is then expected."""
        is_array = type(value) is np.ndarray or id(value) in self._views
        if is_array and self.view_of(value).dtype.kind in "biufc" and not keeps_elements(value):
            self.expect(value)
            return True
        return isinstance(value, int | float | complex | np.number | None)

    def lend_to_host(self, arrays: Iterable[Any]) -> None:
        """CPython is about to use the caller's NumPy arrays themselves, so earlier copies are dropped."""
        self.copy_back()
        self._copies = []
        self.offload.queue.note_host_use()
        for array in arrays:
            self.expect(array)

    def expect(self, array: Any) -> None:
        """Arrays that overlap must share a copy, so all should be shown before any is copied."""
        self._expected.append(array)

    def _copy_for(self, array: Any) -> _Copy | None:
        """None if it needs none."""
        while self._expected:
            self._joined(self._expected.pop())
        return self._joined(array)

    def _joined(self, array: Any) -> _Copy | None:
        whole = whole_array(array)
        span, is_writable = _span_of(self.view_of(whole))
        others = [x for x in self._copies if max(x.span.start, span.start) < min(x.span.stop, span.stop)]
        if len(others) == 1 and span.start in others[0].span and span.stop <= others[0].span.stop:
            others[0].is_writable |= is_writable
            return others[0]
        if not span or self.offload.queue.is_shared(span.start):
            return None
        if any(other.storage is not None for other in others):
            raise TypeError("two arrays share only part of their memory; make both views of one")
        spans = [span, *(other.span for other in others)]
        joined = range(min(x.start for x in spans), max(x.stop for x in spans))
        made = _Copy(joined, whole, is_writable or any(other.is_writable for other in others))
        self._copies = [*(x for x in self._copies if x not in others), made]
        return made

    def staged(self, array: Any, name: str = "", may_stay: bool = False, may_change: bool = True) -> Any:
        """A NumPy array in shared memory, or for a buffer of compounds a buffer there."""
        view = self.view_of(array)
        if view is not array or isinstance(view, Buffer):
            self._require_ready(view)
        if may_stay and self._is_on_device(view):
            self._in_place.append(array)
            copy = None
        elif (copy := self._copy_for(array)) is None and type(array) is np.ndarray:
            return array
        if copy and copy.storage is None:
            copy.storage = self.offload.new(len(copy.span) + ALIGNMENT)
            copy.shift = copy.storage.ctypes.data + copy.span.start % ALIGNMENT - copy.span.start
            self.offload.queue.copy(copy.span.start + copy.shift, copy.span.start, len(copy.span))
            self.offload.record[Queue.MOVE] += len(copy.span) // BYTES_MOVED_IN_A_NANOSECOND
        if copy:
            copy.names.add(name)
            copy.may_change |= may_change and copy.is_writable
        owner, shift = (copy.storage, copy.shift) if copy else (array, 0)
        made = relocated(view, owner, shift, as_numbers=not keeps_elements(array))
        self._originals[id(made)] = made, array
        return made

    def _is_on_device(self, view: Any) -> bool:
        if isinstance(view, Buffer):
            return view.memory.space is self.offload.device.space and not view.memory.is_mapped
        span = _span_of(view)[0]
        return bool(span) and self.offload.queue.can_reach(span.start)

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
        copied = [(x.example, x.span, x.shift) for x in self._copies if x.storage is not None]
        in_place = [(x, _span_of(self.view_of(x))[0], 0) for x in map(whole_array, self._in_place)]
        for example, span, shift in (*copied, *in_place):
            if address - shift in span:
                if isinstance(example, np.ndarray):
                    return relocated(array, example, -shift)
                return self.as_array_of(example, array, -shift)
        return array

    def as_array_of(self, example: Any, array: np.ndarray[Any, Any], shift: int = 0) -> Any:
        """An array of the example's library, over the same memory as `array` or else over the example's."""
        ours, theirs = as_array(array), self.view_of(example)
        assert ours is not None and theirs is not None
        address = ours.words[0] + shift if shift else self.offload.queue.for_kernels(ours.words[0])
        memory = Memory(example if shift else array, address, array.flags.writeable, theirs.memory.space)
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
            return _copied_out(queue, value) if is_shared else value

        leaves = [x for x in pytrees.leaves(result) if type(x) is np.ndarray] if example is None else []
        if any(np.may_share_memory(a, b) for n, a in enumerate(leaves) for b in leaves[:n]):
            # Copies would no longer be views of one array.
            return pytrees.map_leaves(self.handed_back, result)
        return pytrees.map_leaves(deliver, result)

    def copy_back(self) -> None:
        for copy in self._copies:
            if copy.storage is not None and copy.may_change:
                self.offload.queue.copy(copy.span.start, copy.span.start + copy.shift, len(copy.span))


def _copied_out(queue: LaunchQueue, array: Any) -> Any:
    span = _span_of(array)[0]
    storage = np.empty(len(span) + 16, np.uint8)[span.start % 16 :]
    queue.copy(storage.ctypes.data, span.start, len(span))
    return relocated(array, storage, storage.ctypes.data - span.start)


def whole_array(array: Any) -> Any:
    """The NumPy array that owns the memory of a view."""
    while isinstance(array, np.ndarray):
        # Behind a view from `as_strided` stands a helper object, and then the array.
        base = array.base if isinstance(array.base, np.ndarray) else getattr(array.base, "base", None)
        if not isinstance(base, np.ndarray):
            break
        array = base
    return array


def _span_of(array: Any) -> tuple[range, bool]:
    """And whether it is writable."""
    if isinstance(array, np.ndarray):
        bounds = np.lib.array_utils.byte_bounds(array) if array.size else (0, 0)
        return range(*bounds), array.flags.writeable
    buffer = as_array(array)
    assert buffer is not None
    return buffer.span, buffer.memory.is_writable


def keeps_elements(value: Any) -> bool:
    """Whether it is a buffer of vectors, matrices or structs. Any other array acts as one of NumPy's."""
    return isinstance(value, Buffer) and issubclass(value.element, Compound) and value.dtype.kind != "c"


def relocated(array: Any, owner: object, shift: int, as_numbers: bool = True) -> Any:
    """The same layout at another address, as the host sees it."""
    if isinstance(array, np.ndarray):
        address, is_writable = array.__array_interface__["data"][0], array.flags.writeable
        return array_at(owner, address + shift, array.dtype, array.shape, array.strides, is_writable)
    buffer = as_array(array)
    assert buffer is not None
    if as_numbers and not issubclass(buffer.element, Compound):
        layout = buffer.dtype, buffer.shape, buffer.strides
        return array_at(owner, buffer.words[0] + shift, *layout, buffer.memory.is_writable)
    memory = Memory(owner, buffer.words[0] + shift, buffer.memory.is_writable)
    moved: Buffer[Any] = Buffer(buffer.element, memory, buffer.shape, buffer.strides)
    return np.asarray(moved) if as_numbers else moved
