"""Reads a call's arguments from CPython's objects.

An argument's *form* is what a program is compiled for. The program tests each form itself, and if one
does not fit, it leaves the call to the next program.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.signature.keys import ById
from bytecode_frontend.values.context import current
from bytecode_frontend.values.kinds import AnyNumber, Condition, i32
from bytecode_frontend.values.places import KernelPlace, Storage
from lowering.ir.nodes import Const, Input, Region, Space
from lowering.ir.types import I64, REF
from luisa_lang.jit import numbers
from luisa_lang.jit.arrays.values import Array, dense_strides
from luisa_lang.jit.containers.lists import HeapList
from luisa_lang.jit.native import layouts, machine
from luisa_lang.jit.native.layouts import VALUE, PyArray, PyDescr, PyObject, call_api
from luisa_lang.jit.native.machine import Words
from luisa_lang.jit.numbers import Dtype
from luisa_lang.jit.unit import host_object, unsupported

runs_natively(__name__)

_SWAPPED = ord(np.dtype(int).newbyteorder().byteorder)


class Reader:
    """`require` leaves the program unless its condition holds."""

    def __init__(self, require: Callable[[Condition], None]) -> None:
        self.require = require
        self.lists: list[tuple[AnyNumber, HeapList]] = []  # each with the address of Python's own

    def of_class(self, address: AnyNumber, cls: type) -> PyObject:
        given = PyObject(address)
        self.require(given.type == host_object(cls))
        return given


class Form:
    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class _Constant(Form):
    """It is compiled in, as a function or a dtype is."""

    given: ById

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        reader.require(address == host_object(self.given.value))
        return self.given.value


@dataclass(frozen=True)
class _Equal(Form):
    """Likewise, but an equal object serves too."""

    cls: type
    value: object

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        reader.of_class(address, self.cls)
        reader.require(call_api("PyObject_RichCompareBool", i32, address, host_object(self.value), 2) == 1)
        return self.value


@dataclass(frozen=True)
class _Number(Form):
    cls: type
    dtype: Dtype

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        given = reader.of_class(address, self.cls)
        if self.cls is bool:
            return address == host_object(True)
        if self.cls is not int:
            return numbers.load(given.place.at(VALUE), self.dtype)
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

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        reader.of_class(address, self.cls)
        given, unit = PyArray(address), self.dtype.itemsize
        reader.require((given.ndim == self.ndim) & (given.flags & _tested_flags(self.flags) == self.flags))
        descr = PyDescr(given.descr)
        reader.require(
            (descr.scalar_class == host_object(self.scalar_class)) & (descr.byte_order != _SWAPPED)
        )
        lengths, steps = Words(given.dimensions), Words(given.strides)
        shape = tuple(lengths[axis] for axis in range(self.ndim))
        if is_dense := bool(self.flags & layouts.C_CONTIGUOUS):
            strides = dense_strides(shape, unit)
        elif self.flags & layouts.F_CONTIGUOUS:
            strides = dense_strides(shape[::-1], unit)[::-1]
        else:
            strides = tuple(steps[axis] for axis in range(self.ndim))
        owner = current().builder.convert((address + 1).ir, REF)
        place = machine.bind(given.data, owner, name)
        return Array(self.dtype, shape, strides, place, owner, is_dense, bool(self.flags & layouts.WRITEABLE))


def _tested_flags(flags: int) -> int:
    order = layouts.C_CONTIGUOUS | (0 if flags & layouts.C_CONTIGUOUS else layouts.F_CONTIGUOUS)
    return order | layouts.ALIGNED | layouts.WRITEABLE


@dataclass(frozen=True)
class _Tuple(Form):
    cls: type
    items: tuple[Form, ...]

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        given = reader.of_class(address, self.cls)
        reader.require(given.length == len(self.items))
        items = (
            form.read(reader, given[_FIRST_ITEM + n], f"{name}[{n}]") for n, form in enumerate(self.items)
        )
        return tuple.__new__(self.cls, items)


_FIRST_ITEM = tuple.__basicsize__ // 8


@dataclass(frozen=True)
class _List(Form):
    """The program gets a copy, and if it changes that, writes it back at the end."""

    item: Form

    def read(self, reader: Reader, address: AnyNumber, name: str) -> Any:
        given, copy = reader.of_class(address, list), HeapList.of()
        for earlier, _ in reader.lists:
            reader.require(earlier != address)

        def take(position: Any) -> None:
            item = copy._admit_(self.item.read(reader, Words(given.items)[position], name))
            copy._grow_()
            copy._set_(position, item)

        machine.loop(given.length, take)
        copy._items_.is_changed = False
        reader.lists.append((address, copy))
        return copy


def form_of(value: Any) -> Form:
    cls = type(value)
    if cls in (bool, float, complex) or (cls is int and I64.holds(value, value)):
        return _Number(cls, np.dtype(cls))
    if isinstance(value, np.number | np.bool) and _is_plain(value.dtype):
        return _Number(cls, _canonical(value.dtype))
    if (
        isinstance(value, np.ndarray)
        and not np.ma.isMaskedArray(value)
        and _is_plain(value.dtype)
        and value.flags.aligned
    ):
        flags = value.flags.num & _tested_flags(value.flags.num)
        return _Array(cls, _canonical(value.dtype), value.dtype.type, value.ndim, flags)
    if isinstance(value, tuple) and (cls is tuple or hasattr(cls, "_fields")):
        return _Tuple(cls, tuple(map(form_of, value)))
    if (
        cls is list
        and value
        and type(value[0]) is not list
        and isinstance(item := form_of(value[0]), _Number | _Array | _Tuple)
    ):
        return _List(item)
    if cls is str or isinstance(value, np.dtype):
        return _Equal(cls, value)
    if value is None or callable(value) or isinstance(value, enum.Enum):
        return _Constant(ById(value))
    raise unsupported(
        f"an argument of the class {cls.__name__}"
        + f" with the dtype {getattr(value, 'dtype', '')}" * isinstance(value, np.ndarray)
    )


def _is_plain(dtype: Dtype) -> bool:
    return dtype.char in "?bhilqBHILQfdFD" and dtype.isnative


def _canonical(dtype: Dtype) -> Dtype:
    return np.dtype(dtype.name)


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
    """An array in a global. As in Numba, its shape is a constant, and it is read-only."""

    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self.array, address = array, array.__array_interface__["data"][0]
        self.key = array.dtype, array.shape, array.strides
        self.words = address, id(array) + 1

    def declare(self, name: str) -> tuple[Any, list[Input | Region]]:
        array, region, owner = self.array, Storage(Space.GLOBAL, name), Input(REF, name)
        if not (_is_plain(array.dtype) and array.flags.aligned):
            raise unsupported(f"a global array of the dtype {array.dtype}")
        is_dense, place = array.flags.c_contiguous, KernelPlace(region, Const(I64, 0))
        strides = dense_strides(array.shape, array.itemsize) if is_dense else array.strides
        return Array(_canonical(array.dtype), array.shape, strides, place, owner, is_dense, False), [
            region,
            owner,
        ]

    def embed(self) -> Any:
        raise unsupported("arrays that are made while compiling")


def as_captured(value: object) -> Any:
    return CapturedArray(value) if isinstance(value, np.ndarray) else None
