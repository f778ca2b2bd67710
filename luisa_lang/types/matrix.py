"""Small matrices, stored column by column."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.numpy_calls import is_array, matrix_product
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast
from bytecode_frontend.values.deferred import is_run_time
from bytecode_frontend.values.indexing import Indexable, checked_index
from bytecode_frontend.values.kinds import IR_TYPES, AnyNumber, Kind, f32, f64
from bytecode_frontend.values.numbers import kind_of, raw_of
from bytecode_frontend.values.places import Place
from bytecode_frontend.values.references import Reference
from bytecode_frontend.values.small_arrays import Table, table_of
from bytecode_frontend.values.text import noun
from luisa_lang.types import layout, products
from luisa_lang.types.layout import (
    Compound,
    Element,
    count_in,
    dtype_of,
    element_type,
    is_generic,
    subtype,
    type_maker,
)
from luisa_lang.types.ndarrays import COLUMNS
from luisa_lang.types.vector import (
    Vector,
    all_components,
    c_name,
    items_of,
    stored_kind,
    vector_of,
    vector_type,
)

runs_natively(__name__)

T = TypeVar("T")
R = TypeVar("R")
C = TypeVar("C")
K = TypeVar("K")

Rows = Sequence[Sequence[Any]]


class Matrix(Compound, Generic[T, R, C]):
    """`Matrix[T, R, C]` has R rows and C columns of T. `m[c]` is a column, `m[r, c]` an element."""

    __slots__ = ()
    _noun_ = "matrix"
    _kind_: ClassVar[Kind]
    _height_: ClassVar[int]
    _width_: ClassVar[int]

    def __class_getitem__(cls, parameters: tuple[Any, Any, Any]) -> Any:
        if is_generic(parameters):
            return cls
        return matrix_type(element_type(parameters[0]), *map(count_in, parameters[1:]))

    def __new__(cls, *columns: object) -> Self:
        """From nothing, one number for the diagonal, another matrix, or its columns."""
        cls._require_parameters("lc.Matrix[lc.f32, 2, 2](...), or lc.mat2(...)")
        match columns:
            case [Matrix() as other]:
                return cls.from_rows(other._rows_())
            case [array] if _is_table(array):  # as on paper, like `np.asarray(m)`
                return cls.from_rows(array)
            case [number] if kind_of(number):
                columns = tuple(
                    number if r == c else 0 for c in range(cls._width_) for r in range(cls._height_)
                )
        lines = _lines(cls, columns, cls._width_, cls._height_, "columns") if columns else ()
        return cls._new_([cast(value, cls._kind_) for column in lines for value in column] or None)

    @classmethod
    def from_rows(cls, *rows: object) -> Self:
        lines = _lines(cls, rows, cls._height_, cls._width_, "rows")
        return cls._new_([cast(row[c], cls._kind_) for c in range(cls._width_) for row in lines])

    @classmethod
    def identity(cls) -> Self:
        return cls(1)

    @classmethod
    def _coerce_(cls, value: object) -> Reference:
        if isinstance(value, Matrix) and cls._matches(value):
            return value
        if _is_table(value):
            return cls(value)
        raise TypeError(f"cannot store {noun(value)} in a {cls.__name__}")

    @classmethod
    def _matches(cls, other: Matrix[Any, Any, Any]) -> bool:
        return (other._height_, other._width_) == (cls._height_, cls._width_)

    def _rows_(self) -> list[list[AnyNumber]]:
        scalars = self._scalars_()
        return [scalars[row :: self._height_] for row in range(self._height_)]

    def _locate_(self, key: object) -> tuple[Element, Place]:
        if isinstance(key, tuple | Vector):
            if len(key) != 2:
                raise TypeError(f"a matrix takes a row and a column, not {len(key)} indices")
            row, column = key
            part: Vector[Any, Any] = self[column]
            return part._locate_(row)
        element = vector_type(self._kind_, self._height_)
        return element, self._read_().indexed(checked_index(key, self._width_) * element._size_, self._size_)

    @overload
    def __getitem__(self, key: int) -> Vector[T, R]: ...
    @overload
    def __getitem__(self, key: tuple[int, int] | Vector[int, Any]) -> T: ...
    @overload
    def __getitem__(self, key: tuple[slice, int] | tuple[int, slice]) -> Vector[T, Any]: ...
    @overload
    def __getitem__(self, key: tuple[slice, slice]) -> Matrix[T, Any, Any]: ...
    def __getitem__(self, key: Any) -> Any:
        if not _is_sliced(key):
            return layout.load(*self._locate_(key))
        cls, positions = self._slice(*key)
        return cls._new_([self[position] for position in positions])

    def __setitem__(self, key: Any, value: object) -> None:
        if not _is_sliced(key):
            layout.store(*self._locate_(key), value)
            return
        cls, positions = self._slice(*key)
        numbers = [value] * len(positions) if kind_of(value) else cls._coerce_(value)._scalars_()
        for position, number in zip(positions, numbers, strict=True):
            self[position] = number

    def _slice(self, row: Any, column: Any) -> tuple[type[Compound], list[tuple[Any, Any]]]:
        """The type of `m[row, column]`, and the row and column of each of its scalars."""
        rows, columns = _covered(row, self._height_), _covered(column, self._width_)
        positions = [(r, c) for c in columns for r in rows]
        if isinstance(row, slice) and isinstance(column, slice):
            return matrix_type(self._kind_, len(rows), len(columns)), positions
        return vector_type(self._kind_, len(positions)), positions

    def __len__(self) -> int:
        return self._width_

    def __iter__(self) -> Iterator[Vector[T, R]]:
        return (self[index] for index in range(self._width_))

    def __bool__(self) -> bool:
        raise TypeError(f"a {type(self).__name__} is neither true nor false")

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array([list(map(raw_of, row)) for row in self._rows_()], dtype or dtype_of(self._kind_))

    def _table_(self) -> Table:
        return table_of(self._scalars_(), (self._width_, self._height_)).T

    def __format__(self, spec: str) -> str:
        return f"({', '.join(format(column, spec) for column in self)})"

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self}"

    def _map(self, function: Callable[[Any], Any]) -> Matrix[Any, R, C]:
        return matrix_of([list(map(function, row)) for row in self._rows_()])

    def _zip_(self, function: Callable[[Any, Any], Any], other: Matrix[Any, R, C]) -> Matrix[Any, R, C]:
        if not self._matches(other):
            raise TypeError(f"a {type(other).__name__} does not match a {type(self).__name__}")
        pairs = zip(self._rows_(), other._rows_(), strict=True)
        return matrix_of([list(map(function, mine, theirs)) for mine, theirs in pairs])

    def __add__(self, other: Matrix[Any, R, C]) -> Matrix[T, R, C]:
        return self._zip_(operator.add, other) if isinstance(other, Matrix) else NotImplemented

    def __sub__(self, other: Matrix[Any, R, C]) -> Matrix[T, R, C]:
        return self._zip_(operator.sub, other) if isinstance(other, Matrix) else NotImplemented

    def __neg__(self) -> Matrix[T, R, C]:
        return self._map(operator.neg)

    def __pos__(self) -> Matrix[T, R, C]:
        return self._map(operator.pos)

    def __abs__(self) -> Matrix[T, R, C]:
        return self._map(abs)

    @overload
    def __mul__(self, other: float) -> Matrix[T, R, C]: ...
    @overload
    def __mul__(self, other: Vector[Any, C]) -> Vector[T, R]: ...
    @overload
    def __mul__(self, other: Matrix[Any, C, K]) -> Matrix[T, R, K]: ...
    def __mul__(self, other: Any) -> Any:
        return self._map(lambda value: value * other) if kind_of(other) else self._times(other)

    @overload
    def __rmul__(self, other: float) -> Matrix[T, R, C]: ...
    @overload
    def __rmul__(self, other: Vector[Any, R]) -> Vector[T, C]: ...
    def __rmul__(self, other: Any) -> Any:
        return self._map(lambda value: other * value) if kind_of(other) else self._times_from_left(other)

    def __truediv__(self, other: float) -> Matrix[float, R, C]:
        return self._map(lambda value: value / other) if kind_of(other) else NotImplemented

    @overload
    def __matmul__(self, other: Vector[Any, C]) -> Vector[T, R]: ...
    @overload
    def __matmul__(self, other: Matrix[Any, C, K]) -> Matrix[T, R, K]: ...
    @overload
    def __matmul__(self, other: NDArray[Any]) -> NDArray[Any]: ...
    def __matmul__(self, other: Any) -> Any:
        return matrix_product(self, other) if is_array(other) else self._times(other)

    def _times(self, other: object) -> Any:
        if not isinstance(other, Matrix | Vector):
            return NotImplemented
        if self._width_ != (other._height_ if isinstance(other, Matrix) else len(other)):
            raise TypeError(f"cannot multiply a {type(self).__name__} by a {type(other).__name__}")
        if isinstance(other, Vector):
            return self._applied(other, self._height_, (1, self._height_))
        columns = [column._scalars_() for column in other]
        return matrix_of([[inner(row, column) for column in columns] for row in self._rows_()])

    @overload
    def __rmatmul__(self, other: Vector[Any, R]) -> Vector[T, C]: ...
    @overload
    def __rmatmul__(self, other: NDArray[Any]) -> NDArray[Any]: ...
    def __rmatmul__(self, other: Any) -> Any:
        return matrix_product(other, self) if is_array(other) else self._times_from_left(other)

    def _times_from_left(self, other: object) -> Any:
        if not isinstance(other, Vector):
            return NotImplemented
        if len(other) != self._height_:
            raise TypeError(f"cannot multiply a {type(other).__name__} by a {type(self).__name__}")
        return self._applied(other, self._width_, (self._height_, 1))

    def _applied(self, vector: Vector[Any, Any], count: int, strides: tuple[int, int]) -> Vector[Any, Any]:
        """The inner products of `vector` with `count` rows or columns, which these strides choose."""
        components = vector._scalars_()
        if products.suits_loops(self._place_, self._kind_, count, len(components)):
            return vector_of(products.product(self._read_(), self._kind_, count, strides, components))
        scalars = self._scalars_()
        lines = (scalars[n * strides[0] :: strides[1]][: len(components)] for n in range(count))
        return vector_of([inner(line, components) for line in lines])

    def __eq__(self, other: object) -> Any:
        return self._equals(other) if isinstance(other, Matrix) and self._matches(other) else NotImplemented


def _in_place(name: str) -> Callable[..., Any]:
    def method(self: Matrix[Any, Any, Any], other: object) -> Any:
        result = NotImplemented if is_array(other) else getattr(self, f"__{name}__")(other)
        return result if result is NotImplemented else self._update_(self._coerce_(result)._scalars_())

    return method


for _name in ("add", "sub", "mul", "matmul", "truediv"):
    setattr(Matrix, f"__i{_name}__", _in_place(_name))


def inner(a: Iterable[object], b: Iterable[object]) -> AnyNumber:
    return functools.reduce(operator.add, map(operator.mul, a, b))


def _is_sliced(key: object) -> bool:
    return isinstance(key, tuple) and len(key) == 2 and any(isinstance(part, slice) for part in key)


def _covered(index: object, length: int) -> Sequence[Any]:
    if not isinstance(index, slice):
        return [index]
    if any(map(is_run_time, (index.start, index.stop, index.step))):
        cause = "the bounds of a matrix's slice decide its type, so they must be known at compile time"
        raise CompileError(cause, "Index single rows, columns or elements, as in m[i, :].")
    if not (covered := range(length)[index]):
        raise IndexError("a matrix's slice cannot be empty")
    return covered


def _is_table(value: object) -> bool:
    return isinstance(value, np.ndarray | Indexable) and getattr(value, "ndim", 1) == 2


def _is_line(value: object) -> bool:
    """A row or a column in an array that compiled code indexes."""
    return isinstance(value, Indexable) and getattr(value, "ndim", None) == 1


def _lines(cls: type, given: Sequence[object], count: int, length: int, name: str) -> list[list[Any]]:
    """Rows or columns: given one by one, in a sequence, or as all their numbers."""
    if len(given) == 1 and isinstance(given[0], tuple | list | np.ndarray | Indexable):
        given = items_of(given[0], count if _is_table(given[0]) else count * length)
    if all(map(kind_of, given)):
        given = [given[start : start + length] for start in range(0, len(given), length)]
    lines = [items_of(line, length) if _is_line(line) else all_components([line], length) for line in given]
    if len(lines) != count or any(len(line) != length for line in lines):
        raise TypeError(f"a {cls.__name__} takes {count} {name} of {length} numbers")
    return lines


@type_maker
def matrix_type(kind: Kind, height: int, width: int) -> type[Matrix[Any, Any, Any]]:
    column = vector_type(kind, height)
    is_named = kind in (f32, f64) and 2 <= height == width <= 4
    name = f"{c_name(kind)}{height}x{width}" if is_named else f"Matrix[{kind.__name__}, {height}, {width}]"
    cls: type[Matrix[Any, Any, Any]] = subtype(name, Matrix, _kind_=kind, _height_=height, _width_=width)
    cls.dtype = np.dtype((IR_TYPES[kind].code, (height, width)))
    stored = np.dtype([(COLUMNS, IR_TYPES[kind].code, (width, height))], align=True)
    cls._lay_out_(((index * column._size_, column) for index in range(width)), stored)
    return cls


def matrix_of(rows: Rows) -> Matrix[Any, Any, Any]:
    values = [value for column in zip(*rows, strict=True) for value in column]
    return matrix_type(stored_kind(values), len(rows), len(rows[0]))._new_(values)
