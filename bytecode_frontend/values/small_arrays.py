"""The arrays that NumPy's functions give for vectors and matrices. Their elements stay in registers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from bytecode_frontend.errors import CompileError, catchable
from bytecode_frontend.values.arithmetic import cast, check, fault_if, select_among
from bytecode_frontend.values.deferred import is_run_time, specialize
from bytecode_frontend.values.indexing import KernelArray, checked_index
from bytecode_frontend.values.kinds import IR_TYPES, Kind, kind_for_dtype
from bytecode_frontend.values.numbers import Number, kind_of
from bytecode_frontend.values.places import Storage
from bytecode_frontend.values.references import Reference
from bytecode_frontend.values.text import noun
from lowering.ir import ops
from lowering.ir.nodes import Const

Table = NDArray[Any]
"""A NumPy array of objects, each a compile-time or run-time number. NumPy itself arranges them."""

_MAX_ELEMENTS = 256
_CONVERT = "Convert it to a vector or a matrix first, as in lc.float3(a) or lc.Matrix[lc.f32, 3, 4](a)"


class SmallArray(KernelArray):
    """Like every array that NumPy makes in a kernel, it is read-only and has no operators."""

    host_type = np.ndarray
    advice = f"NumPy's functions give arrays, which have no operators in a kernel. {_CONVERT}."
    attribute_advice = f"NumPy's functions give arrays. {_CONVERT}."

    def __init__(self, table: Table, element: Kind) -> None:
        self.table, self.element = table, element
        self.shape, self.ndim, self.size = table.shape, table.ndim, table.size
        self.dtype = np.dtype(IR_TYPES[element].code)

    def _length_(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self.table)))

    def __getitem__(self, index: object) -> Any:
        indices, table, axis = index if isinstance(index, tuple) else (index,), self.table, 0
        if len(indices) > self.ndim:
            raise IndexError(f"{len(indices)} indices were given for an array of {self.ndim} dimension(s)")
        for part in indices:
            if isinstance(part, slice):
                table, axis = table[(*[slice(None)] * axis, part)], axis + 1
            else:
                table = _take(table, checked_index(part, table.shape[axis]), axis)
        return from_table(table, self.element)

    def __setitem__(self, index: object, value: object) -> NoReturn:
        raise CompileError("a kernel cannot change an array that NumPy has made", f"{_CONVERT}.")

    def __repr__(self) -> str:
        raise CompileError("a kernel cannot print a whole array", f"{_CONVERT}.")

    def _regions_(self) -> list[Storage]:
        return []

    def _flatten_(self) -> tuple[object, list[Any]]:
        return (self.shape, self.element), list(self.table.flat)

    def _rebuild_(self, parts: list[Any]) -> SmallArray:
        return SmallArray(table_of(parts, self.shape), self.element)


def _take(table: Table, position: Any, axis: int) -> Table:
    options = np.moveaxis(table, axis, -1)
    lines = map(list, options.reshape(-1, options.shape[-1]))
    taken = [select_among(position, x) if is_run_time(position) else x[specialize(position)] for x in lines]
    return table_of(taken, options.shape[:-1])


def table_of(numbers: list[Any], shape: tuple[int, ...]) -> Table:
    table = np.empty(len(numbers), object)
    for position, number in enumerate(numbers):
        table[position] = number
    return table.reshape(shape)


def from_table(table: Table, element: Kind) -> Any:
    """An array, or a number if it has no dimensions."""
    numbers = [cast(number, element) for number in table.flat]
    return SmallArray(table_of(numbers, table.shape), element) if table.ndim else numbers[0]


def is_small(value: object) -> bool:
    """Whether this is a vector, a matrix, or what NumPy has made of one."""
    return isinstance(value, SmallArray) or (isinstance(value, Reference) and hasattr(value, "_table_"))


def kind_for(dtype: np.dtype[Any]) -> Kind:
    if (kind := kind_for_dtype(dtype)) is None:
        raise TypeError(f"a kernel cannot compute with {dtype}")
    return kind


def to_table(value: Any, length: int) -> tuple[Table, np.dtype[Any]]:
    """As `np.asarray`. A dimension that is known only at run time must have this length."""
    if kind := kind_of(value):
        is_python_float = isinstance(value, Number) and value.is_weak is True
        return table_of([value], ()), np.dtype(IR_TYPES[float if is_python_float else kind].code)
    if isinstance(value, SmallArray):
        return value.table, value.dtype
    if is_small(value):
        return value._table_(), np.dtype(IR_TYPES[value._kind_].code)
    if isinstance(value, tuple | list) and value:
        tables, dtypes = zip(*(to_table(item, length) for item in value), strict=True)
        return np.stack(tables), np.result_type(*dtypes)
    if isinstance(value, KernelArray) and getattr(value, "element", None) in IR_TYPES:
        return _read(value, length)
    cause = f"a kernel cannot pass {noun(value)} to NumPy beside a vector or a matrix"
    raise CompileError(cause, f"{_CONVERT}.")


def _read(array: Any, length: int) -> tuple[Table, np.dtype[Any]]:
    shape = tuple(_dimension(size, length) for size in array.shape)
    if np.prod(shape) > _MAX_ELEMENTS:
        cause = f"beside a vector or a matrix, NumPy's functions take at most {_MAX_ELEMENTS} elements"
        raise CompileError(cause, "Go through the array's rows with a loop.")
    return table_of([array[index] for index in np.ndindex(shape)], shape), array.dtype


def _dimension(size: Any, length: int) -> int:
    if not isinstance(size, Number):
        return int(size)
    if isinstance(size.ir, Const):
        return int(size.ir.value)

    def error() -> Exception:
        cause = f"in a kernel, each dimension of this array must be {length}, but one is {size}"
        return catchable(ValueError(f"{cause}. {_CONVERT}"), False)

    fault_if(check(ops.NE, size, length), error)
    return length
