"""Lets the host part of a function use NumPy while its parallel loops run on a GPU.

The host works on NumPy arrays only. Each has a mirror on the GPU, and is copied when the other side needs it.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterable
from types import EllipsisType, ModuleType, NoneType
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from bytecode_frontend.values import pytrees
from bytecode_frontend.values.kinds import u8
from luisa_lang.dropin import elementwise
from luisa_lang.dropin.placement import CPU, NumpyBuffer, Placement, describe, like
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.device import Device
from luisa_lang.runtime.memory import Memory
from luisa_lang.runtime.staging import ALIGNMENT, overlapping
from luisa_lang.types.layout import dtype_of
from luisa_lang.types.ndarrays import row_major_view

_SEE_ONLY_THE_LAYOUT: set[Any] = {len, isinstance, np.shape, np.ndim, np.size, np.transpose}
_SEE_ONLY_THE_LAYOUT |= {np.empty_like, np.zeros_like, np.ones_like, np.full_like}
_CONTENTS = {"flat", "data", "ctypes", "__array_interface__"}
_READERS = {
    "sum",
    "min",
    "max",
    "mean",
    "any",
    "all",
    "copy",
    "astype",
    "reshape",
    "ravel",
    "item",
    "dot",
    "norm",
}
_READERS |= {"bool", "float", "int", "format", "str", "print", "abs", "list", "where", "array"}
_WATCHERS = {"iter", "enumerate", "zip", "reversed", "map", "nditer", "ndenumerate", "memoryview"}
_CONTAINERS = (np.ndarray, np.void, list, tuple, dict)
_INERT = (
    np.ndarray,
    np.generic,
    np.dtype,
    int,
    float,
    complex,
    str,
    NoneType,
    EllipsisType,
    slice,
    range,
    type,
)
"""Operands through which none of the user's code can run."""
_SEE_ONLY_THEIR_OPERANDS = {"numpy", "builtins", "_operator", "math", "cmath"}


class _Mirror:
    def __init__(self, span: range, remote: Memory, shift: int) -> None:
        self.span, self.remote, self.shift = (
            span,
            remote,
            shift,
        )  # the host's addresses, and the distance to the GPU's
        self.is_host_fresh, self.is_remote_fresh = True, False
        self.is_watched = False  # the host has an iterator or the like, which can use it at any time

    def download(self) -> None:
        if not self.is_host_fresh:
            self.remote.transfer(self.span.start, self.span.start + self.shift, len(self.span))
            self.is_host_fresh = True

    def upload(self) -> None:
        if not self.is_remote_fresh:
            self.remote.transfer(self.span.start + self.shift, self.span.start, len(self.span))
            self.is_remote_fresh = True


def _whole(array: Any) -> Any:
    """The array that owns the memory of a view."""
    found = array
    while (array := getattr(array, "base", None)) is not None:
        found = array if isinstance(array, np.ndarray) else found
    return found


class Mirrors(Placement):
    def __init__(self, device: Device) -> None:
        self.device = device
        self._mirrors: dict[int, tuple[weakref.ref[Any], _Mirror]] = {}
        self._borrowing: list[tuple[Any, _Mirror]] = []  # the arrays that do not own their memory
        self._stand_ins: dict[int, tuple[Any, Any]] = {}  # for the arguments that are on the GPU, with each

    def take(self, arguments: Any, foreign: dict[int, Buffer[Any]]) -> Any:
        """With NumPy arrays for the `foreign` ones, which are given by id."""
        made = {
            key: np.asarray(array)
            for key, array in foreign.items()
            if array.memory.space.is_host or not array.span
        }
        for span, members in overlapping([item for item in foreign.items() if item[0] not in made]):
            storage = np.empty(len(span) + ALIGNMENT, np.uint8)  # it takes no memory until the host needs it
            start = (span.start - storage.ctypes.data) % ALIGNMENT
            own = range(storage.ctypes.data + start, storage.ctypes.data + start + len(span))
            mirror = self._add(storage, _Mirror(own, members[0][1].memory, span.start - own.start))
            mirror.is_host_fresh, mirror.is_remote_fresh = False, True
            for key, array in members:
                if array.memory.space is not self.device.space:
                    raise TypeError(f"an argument is on another GPU than {self.device.name}")
                array.memory.wait()
                first = array.words[0] - span.start + start
                stored = np.ndarray(array.shape, dtype_of(array.element), storage, first, array.strides)
                made[key] = row_major_view(stored)
                made[key].flags.writeable = array.memory.is_writable
        for leaf in pytrees.leaves(arguments):
            if id(leaf) in foreign and not foreign[id(leaf)].memory.space.is_host:
                self._stand_ins[id(made[id(leaf)])] = made[id(leaf)], leaf
        return pytrees.map_leaves(lambda leaf: made.get(id(leaf), leaf), arguments)

    def hand_back(self, result: Any) -> Any:
        """If arguments came from the GPU, the arrays in the result stay there, and are of their kind."""

        def on_gpu(value: Any) -> Any:
            if id(value) in self._stand_ins:
                return self._stand_ins[id(value)][1]
            if not (isinstance(value, np.ndarray) and value.dtype.kind in "biuf"):
                return value
            return like(next(iter(self._stand_ins.values()))[1], self._remote(value))

        return pytrees.map_leaves(on_gpu, result) if self._stand_ins else result

    def finish(self) -> None:
        """Leave each array that is still alive up to date, where its owner has it."""
        borrowed = {id(_whole(array)) for array, _ in self._stand_ins.values()}
        for key, (reference, mirror) in list(self._mirrors.items()):
            if key in borrowed:
                if mirror.remote.is_writable:
                    mirror.upload()
            elif (_kept_alive := reference()) is not None:
                mirror.download()
        self._mirrors.clear()

    def _add(self, whole: Any, mirror: _Mirror) -> _Mirror:
        key, mirrors = id(whole), self._mirrors
        mirrors[key] = weakref.ref(whole, lambda _: mirrors.pop(key, None)), mirror
        if not whole.flags.owndata:
            self._borrowing.append((whole, mirror))
        return mirror

    def _found(self, array: Any) -> _Mirror | None:
        whole = _whole(array)
        if id(whole) in self._mirrors or not isinstance(whole, np.ndarray) or whole.flags.owndata:
            return self._mirrors.get(id(whole), (None, None))[1]
        low, high = byte_bounds(whole)
        for _, mirror in self._borrowing:  # another object's memory may lie behind several arrays
            if max(low, mirror.span.start) < min(high, mirror.span.stop):
                if low < mirror.span.start or high > mirror.span.stop:
                    raise TypeError("two arrays share only part of their memory; make both views of one")
                return mirror
        return None

    def _mirror_for(self, array: Any) -> _Mirror:
        if mirror := self._found(array):
            return mirror
        span = range(*byte_bounds(whole := _whole(array)))
        remote = self.device.create_unfilled(u8, (len(span) + ALIGNMENT,)).memory
        return self._add(whole, _Mirror(span, remote, remote.address + span.start % ALIGNMENT - span.start))

    # Kernels

    def arrays_for(self, device: Device) -> Callable[[Any], NumpyBuffer | None]:
        return self._local if device is CPU else self._remote

    def _local(self, value: Any) -> NumpyBuffer | None:
        if isinstance(value, np.ndarray):
            self._touch([value], is_changed=False)
        return describe(value)

    def _remote(self, value: Any) -> Any:
        local = describe(value)
        if local is None or not isinstance(value, np.ndarray):
            return local
        mirror = self._mirror_for(value)
        mirror.upload()
        memory = Memory(mirror, local.words[0] + mirror.shift, local.memory.is_writable, mirror.remote.space)
        memory.device = self.device
        return NumpyBuffer(local.element, memory, local.shape, local.strides)

    def run(self, device: Device, command: Command) -> None:
        program = command.bound.compiled.program
        for at, array in command.bound.arrays:
            if program.inputs[at] in program.written:
                if isinstance(owner := array.memory.owner, _Mirror):
                    owner.is_host_fresh = False
                elif isinstance(owner, np.ndarray):
                    self._touch([owner], is_changed=True)
        device.run(command)
        for _, mirror in list(self._mirrors.values()):
            if mirror.is_watched:
                mirror.download()
                mirror.is_remote_fresh = False

    # The host

    def _touch(self, values: Iterable[Any], is_changed: bool, is_watched: bool = False) -> None:
        for value in values:
            if is_watched and isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
                self._mirror_for(value).is_watched = True
            if isinstance(value, np.ndarray | np.void) and (mirror := self._found(value)):
                mirror.download()
                mirror.is_remote_fresh &= not is_changed

    def compute(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        receiver, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        is_on_array = bool(args) and isinstance(args[0], np.ndarray)
        if function is getattr and _is_stored(*args[:2]):
            self._touch(args[:1] if args[1] in _CONTENTS else (), is_changed=True, is_watched=True)
        elif function in (operator.getitem, operator.setitem) and isinstance(args[0], _CONTAINERS):
            if is_on_array and _is_view(*args[:2]):
                if function is operator.getitem:
                    return function(*args)
                if self._copies_remotely(args[0][args[1]], args[2]):
                    return None
            if isinstance(args[0], np.ndarray | np.void) or isinstance(args[1], slice):
                self._touch(pytrees.leaves(args[1:]), is_changed=False)
                self._touch(args[:1], is_changed=function is operator.setitem)
        elif name == "copy" and isinstance(receiver, np.ndarray) and not (args or kwargs):
            if self._copies_remotely(copy := np.empty_like(receiver, order="C"), receiver):
                return copy
            self._touch([receiver], is_changed=False)
        elif is_on_array and any(function is known for known in _SEE_ONLY_THE_LAYOUT):
            self._touch(pytrees.leaves([args[1:], kwargs]), is_changed=False)
        elif not (name == "append" and type(receiver) is list):
            self._prepare_call(function, name, receiver, args, kwargs)
        return function(*args, **kwargs)

    def _prepare_call(
        self, function: Any, name: str, receiver: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        if function in (list, tuple, iter) and len(args) == 1 and type(args[0]) in (list, tuple):
            return  # as in `a, b = pair`
        operands = pytrees.leaves([None if isinstance(receiver, ModuleType) else receiver, args, kwargs])
        module = (
            getattr(function, "__module__", None)
            or type(function if receiver is None else receiver).__module__
        )
        if module.partition(".")[0] not in _SEE_ONLY_THEIR_OPERANDS or not all(
            isinstance(x, _INERT) for x in operands
        ):
            self._touch([reference() for reference, _ in list(self._mirrors.values())], is_changed=True)
        is_operator = module == "_operator" and (not name.startswith(("i", "set")) or name == "invert")
        is_reader = (
            len(args) == function.nin
            if isinstance(function, np.ufunc)
            else name in _READERS and len(args) <= 1
        )
        self._touch(operands, not (is_operator or is_reader) or "out" in kwargs, name in _WATCHERS)

    def _copies_remotely(self, target: Any, source: Any) -> bool:
        """Do `target[...] = source` on the GPU, if that spares a transfer."""
        mirrors = [self._found(array) for array in (target, source) if isinstance(array, np.ndarray)]
        if not (target.flags.writeable and any(mirror and not mirror.is_host_fresh for mirror in mirrors)):
            return False
        if isinstance(source, int | float | np.number):
            source = np.full((), source, target.dtype)
        fits = isinstance(source, np.ndarray) and source.dtype == target.dtype and source.ndim <= target.ndim
        if not (fits and target.dtype.kind in "biuf") or np.shares_memory(target, source):
            return False
        np.broadcast_to(source, target.shape)  # raises as NumPy would
        for command in elementwise.copying(
            self._remote(target), self._remote(source) if source.ndim else self._number(source)
        ):
            self.run(self.device, command)
        return True

    def _number(self, array: Any) -> Any:
        self._touch([array], is_changed=False)
        return array[()]


def _is_stored(value: Any, name: str) -> bool:
    """Whether reading this attribute runs none of the user's code."""
    return isinstance(value, (*_INERT, *_CONTAINERS, ModuleType)) or name in getattr(value, "__dict__", ())


def _is_view(array: Any, key: Any) -> bool:
    parts = key if type(key) is tuple else (key,)
    is_basic = all(
        type(part) in (int, slice) or isinstance(part, np.integer) or part is None or part is ...
        for part in parts
    )
    return is_basic and isinstance(array[key], np.ndarray)
