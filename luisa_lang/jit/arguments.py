"""Reads a call's arguments from CPython's objects.

An argument's *form* is what a program is compiled for. The program tests each form itself, and if one
does not fit, it leaves the call to the next program.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from bytecode_frontend.dialects.language import LANGUAGE
from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.signature.keys import ById
from bytecode_frontend.values.arithmetic import cast
from bytecode_frontend.values.context import current
from bytecode_frontend.values.kinds import AnyNumber, Condition, i32
from bytecode_frontend.values.places import KernelPlace, Storage
from lowering.ir.nodes import Const, Input, Region, Space
from lowering.ir.types import I64, REF
from luisa_lang.jit import numbers, staging
from luisa_lang.jit.arrays.values import Array, dense_strides
from luisa_lang.jit.complexes import to_complex
from luisa_lang.jit.containers.lists import HeapList, ItemType
from luisa_lang.jit.native import layouts, machine
from luisa_lang.jit.native.layouts import VALUE, PyArray, PyDescr, PyObject, call_api
from luisa_lang.jit.native.machine import Words
from luisa_lang.jit.numbers import Dtype
from luisa_lang.jit.recording import steps
from luisa_lang.jit.unit import host_object, rules, unit, unsupported
from luisa_lang.runtime import observers
from luisa_lang.runtime.arrays import as_array
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.device import Device, device_of

runs_natively(__name__)

_MAX_WIDTH = 4
_SWAPPED = ord(np.dtype(int).newbyteorder().byteorder)


class Reader:
    """`require` leaves the program unless its condition holds."""

    def __init__(self, require: Callable[[Condition], None], passed: Sequence[object]) -> None:
        self.require, self.passed = require, passed
        self.lists: dict[
            str, tuple[AnyNumber, HeapList]
        ] = {}  # by name, each with the address of Python's own
        self.inner_lists: list[ItemType] = []
        self.is_general = False  # it would also take arguments that another program is better for

    def add_list(self, address: AnyNumber, copy: HeapList, name: str) -> None:
        for earlier, _ in self.lists.values():
            self.require(earlier != address)
        self.lists[name] = address, copy

    def of_class(self, address: AnyNumber, cls: type) -> PyObject:
        given = PyObject(address)
        self.require(given.type == host_object(cls))
        return given


class Form:
    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class Constant(Form):
    """It is compiled in, as a function or a dtype is."""

    given: ById

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        reader.require(address == host_object(self.given.value))
        return self.given.value


@dataclass(frozen=True)
class Equal(Form):
    """Likewise, but an equal object serves too."""

    cls: type
    value: object

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        reader.of_class(address, self.cls)
        reader.require(call_api("PyObject_RichCompareBool", i32, address, host_object(self.value), 2) == 1)
        return self.value


@dataclass(frozen=True)
class OneNumber(Form):
    cls: type
    dtype: Dtype

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        given = reader.of_class(address, self.cls)
        if self.cls is bool:
            return address == host_object(True)
        if self.cls is not int:
            number = numbers.load(given.place.at(VALUE), self.dtype)
            is_pythons = self.cls in (float, complex)
            return (cast if self.cls is float else to_complex)(number, float) if is_pythons else number
        overflow = machine.on_stack(0)
        value = call_api("PyLong_AsLongLongAndOverflow", int, address, machine.address_of(overflow))
        reader.require(Words(overflow, i32)[0] == 0)
        return value


@dataclass(frozen=True)
class _Array(Form):
    cls: type
    dtype: Dtype
    scalar_class: type
    ndim: int
    flags: int
    known: tuple[int | None, ...]
    """Short rows, as of points, small square matrices, and axes of one element, which may be broadcast."""

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        reader.of_class(address, self.cls)
        given, size = PyArray(address), self.dtype.itemsize
        reader.require((given.ndim == self.ndim) & (given.flags & _tested_flags(self.flags) == self.flags))
        descr = PyDescr(given.descr)
        reader.require(
            (descr.scalar_class == host_object(self.scalar_class)) & (descr.byte_order != _SWAPPED)
        )
        if self.dtype.fields:
            Equal(type(self.dtype), self.dtype).read(reader, given.descr, name)
        lengths, given_strides = Words(given.dimensions), Words(given.strides)
        shape = tuple(known or lengths[axis] for axis, known in enumerate(self.known))
        for axis, known in enumerate(self.known):
            if known:
                reader.require(lengths[axis] == known)
        if is_dense := bool(self.flags & layouts.C_CONTIGUOUS):
            strides = dense_strides(shape, size)
        elif self.flags & layouts.F_CONTIGUOUS:
            strides = dense_strides(shape[::-1], size)[::-1]
        else:
            strides = tuple(given_strides[axis] for axis in range(self.ndim))
        if unit().is_differentiated:
            steps.track(address)
        owner = current().builder.convert((address + 1).ir, REF)
        place = machine.bind(given.data, owner, name)
        is_writable, origins = (
            bool(self.flags & layouts.WRITEABLE),
            frozenset([name] * rules().follows_python),
        )
        unit().given.append(
            Array(self.dtype, shape, strides, place, owner, is_dense, is_writable, origins=origins)
        )
        return unit().given[-1]


def of_any_shape(form: Form) -> Form:
    """For an item of a list, which stands for the others."""
    return replace(form, known=(None,) * form.ndim) if isinstance(form, _Array) else form


def _tested_flags(flags: int) -> int:
    order = layouts.C_CONTIGUOUS | (0 if flags & layouts.C_CONTIGUOUS else layouts.F_CONTIGUOUS)
    return order | layouts.ALIGNED | layouts.WRITEABLE


@dataclass(frozen=True)
class Tuple(Form):
    cls: type
    items: tuple[Form, ...]

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        given = reader.of_class(address, self.cls)
        reader.require(given.length == len(self.items))
        items = (
            form.read(reader, given[FIRST_ITEM + n], f"{name}[{n}]") for n, form in enumerate(self.items)
        )
        return tuple.__new__(self.cls, items)


FIRST_ITEM = tuple.__basicsize__ // 8


@dataclass(frozen=True)
class _List(Form):
    """The program gets a copy, and if it changes that, writes it back at the end."""

    item: Form

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        given, copy = reader.of_class(address, list), HeapList.of()
        reader.add_list(address, copy, name)
        items = Words(given.items)
        machine.loop(given.length, lambda n: copy._append_(self.item.read(reader, items[n], name)))
        copy._header_.boxed = address
        copy._items_.is_changed = False
        return copy


def form_of(value: Any, as_in_numba: bool = True) -> Form:
    cls = type(value)
    if cls in (bool, float, complex) or (cls is int and I64.holds(value, value)):
        return OneNumber(cls, np.dtype(cls))
    if (
        isinstance(value, np.number | np.bool)
        and cls is value.dtype.type
        and _is_plain(value.dtype, as_in_numba)
    ):
        return OneNumber(cls, _canonical(value.dtype))
    if (
        isinstance(value, np.ndarray)
        and not np.ma.isMaskedArray(value)
        and _is_plain(value.dtype, as_in_numba)
        and value.flags.aligned
    ):
        flags = value.flags.num & _tested_flags(value.flags.num)
        known = [1 if n == 1 and value.ndim > 1 and not as_in_numba else None for n in value.shape]
        if value.ndim > 1 and 1 < value.shape[-1] <= _MAX_WIDTH < len(value) // 4:
            known[-1] = value.shape[-1]
        if value.ndim == 2 and 1 < len(value) == value.shape[1] <= _MAX_WIDTH and not as_in_numba:
            known = [*value.shape]
        return _Array(cls, _canonical(value.dtype), value.dtype.type, value.ndim, flags, tuple(known))
    if isinstance(value, tuple) and (cls is tuple or hasattr(cls, "_fields")):
        return Tuple(cls, tuple(map(form_of, value)))
    if (
        cls is list
        and value
        and type(value[0]) is not list
        and isinstance(item := form_of(value[0]), OneNumber | _Array | Tuple)
    ):
        return _List(item)
    if cls is str or isinstance(value, np.dtype):
        return Equal(cls, value)
    if value is None or callable(value) or isinstance(value, enum.Enum):
        return Constant(ById(value))
    raise unsupported(
        f"an argument of the class {cls.__name__}"
        + f" with the dtype {getattr(value, 'dtype', '')}" * isinstance(value, np.ndarray)
    )


def _is_plain(dtype: Dtype, as_in_numba: bool) -> bool:
    if dtype.fields and not as_in_numba:
        return all(_is_plain(field[0].base, False) for field in dtype.fields.values())
    return dtype.char in "?bhilqBHILQfdFD" + "e" * (not as_in_numba) and dtype.isnative


def _canonical(dtype: Dtype) -> Dtype:
    return dtype if dtype.fields else np.dtype(dtype.name)


def read_call(
    reader: Reader, forms: Sequence[Form], labels: Sequence[str], names: tuple[str, ...], call: Sequence[Any]
) -> list[Any]:
    """`call` is what a builtin function gets. The last arguments have these `names`."""
    args, count, given_names = call
    reader.require((count == len(forms) - len(names)) & ((given_names != 0) == bool(names)))
    if names:
        form_of(names).read(reader, given_names, "")
    return [
        form.read(reader, Words(args)[n], label)
        for n, (form, label) in enumerate(zip(forms, labels, strict=True))
    ]


class CapturedArray:
    """An array in a global, whose shape is a constant. Under Numba's rules it is read-only."""

    def __init__(self, array: np.ndarray[Any, Any], is_stand_in: bool = False) -> None:
        self.is_stand_in = is_stand_in  # for a buffer, or another library's array
        self.array, address = array, array.__array_interface__["data"][0]
        self.key = array.dtype, array.shape, array.strides, array.flags.writeable, array.flags.aligned
        self.words = address, id(array) + 1

    def declare(self, name: str) -> tuple[Any, list[Input | Region]]:
        array, region, owner = self.array, Storage(Space.GLOBAL, name), Input(REF, name)
        follows_python = evaluator().dialect.follows_python
        if not (_is_plain(array.dtype, not follows_python) and array.flags.aligned):
            raise unsupported(f"a global array of the dtype {array.dtype}")
        is_dense, place = array.flags.c_contiguous, KernelPlace(region, Const(I64, 0))
        strides = dense_strides(array.shape, array.itemsize) if is_dense else array.strides
        unit().extents[region] = [bound - self.words[0] for bound in byte_bounds(array)]
        value = Array(_canonical(array.dtype), array.shape, strides, place, owner, is_dense)
        is_writable = follows_python and array.flags.writeable
        return replace(value, is_writable=is_writable, origins=frozenset([f"the global {name}"])), [
            region,
            owner,
        ]

    def embed(self) -> Any:
        if evaluator().dialect is LANGUAGE and (buffer := as_array(self.array)) is not None:
            return buffer.embed()
        raise unsupported("arrays that are made while compiling")


class _CapturedBuffer:
    """Its elements are vectors, matrices or structs, and stay such. Or else it is a field's."""

    def __init__(self, buffer: Buffer[Any]) -> None:
        for observer in observers.listening():
            observer.lending(buffer)
        buffer.memory.wait()
        if buffer.memory.growing:
            buffer.memory.growing.keep_whole()
        self.array, self.key, self.words = buffer, (buffer.key, buffer.shape, buffer.strides), buffer.words
        self.is_in_place = buffer.memory.is_resident

    def declare(self, name: str) -> tuple[Any, list[Input | Region]]:
        view, inputs = self.array.declare(name)
        region, span, unit().has_effects = view._place_.region, self.array.span, True
        unit().shared[region] = frozenset()
        unit().resident.update([region] if self.is_in_place else [])
        unit().extents[region] = [bound - self.words[0] for bound in (span.start, span.stop)]
        return view, inputs

    embed = CapturedArray.embed


class NeedsDevice(CompileError):
    """A function that has been given no GPU uses memory that lies on one."""

    def __init__(self, device: Device) -> None:
        super().__init__("this is on a GPU, but the function runs on the CPU", 'Give it device="cuda".')
        self.device = device


def as_captured(value: object) -> Any:
    buffer = None if type(value) is np.ndarray else as_array(value)
    if buffer is None and type(value) is not np.ndarray:
        return None
    stage = staging.active.get()
    if buffer is not None and not (stage or buffer.memory.space.is_host):
        raise NeedsDevice(device_of(buffer))
    if buffer is not None and buffer.memory.is_resident:
        if stage and buffer.memory.space is not stage.offload.device.space:
            cause = (
                f"this is on {device_of(buffer).name}, but the function runs on {stage.offload.device.name}"
            )
            raise CompileError(cause, "Make it on that device.")
        return _CapturedBuffer(buffer)
    if stage:
        value = stage.staged(value)
    if isinstance(value, Buffer) and staging.keeps_elements(value):
        return _CapturedBuffer(value)
    if type(value) is np.ndarray:
        return CapturedArray(value)
    return CapturedArray(np.asarray(as_array(value)), is_stand_in=True)
