"""Small matrices, stored column by column."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from bytecode_frontend.values.arithmetic import cast
from bytecode_frontend.values.markers import runs_natively
from bytecode_frontend.values.numbers import IR_TYPES, Kind, f32, f64, kind_of, raw_of
from bytecode_frontend.values.places import Place, Reference, checked_index
from bytecode_frontend.values.text import noun
from luisa_lang.types import layout
from luisa_lang.types.layout import Compound, Element, count_in, dtype_of, element_type
from luisa_lang.types.vector import NAMES, Vector, flatten, stored_kind, vector_of, vector_type

runs_natively(__name__)

T = TypeVar("T")
R = TypeVar("R")
C = TypeVar("C")

Rows = Sequence[Sequence[Any]]


class Matrix(Compound, Generic[T, R, C]):
    """`Matrix[T, R, C]` is the type of R rows and C columns of T. `m[c]` is a column, `m[r, c]` an element."""

    __slots__ = ()
    _noun = "matrix"
    _kind: ClassVar[Kind]
    _height: ClassVar[int]
    _width: ClassVar[int]
    dtype: ClassVar[np.dtype[Any]]

    def __class_getitem__(cls, parameters: tuple[Any, Any, Any]) -> Any:
        return matrix_type(element_type(parameters[0]), *map(count_in, parameters[1:]))

    def __new__(cls, *columns: Any) -> Self:
        """From nothing, one number for the diagonal, another matrix, or its columns."""
        if len(columns) == 1 and kind_of(columns[0]):
            return cls.from_rows(
                *([columns[0] if r == c else 0 for c in range(cls._width)] for r in range(cls._height))
            )
        if len(columns) == 1 and isinstance(columns[0], Matrix | np.ndarray):
            return cls.from_rows(*(columns[0]._rows() if isinstance(columns[0], Matrix) else columns[0]))
        lines = _lines(cls, columns, cls._width, cls._height, "columns") if columns else ()
        return cls._new([cast(value, cls._kind) for column in lines for value in column] or None)

    @classmethod
    def from_rows(cls, *rows: Any) -> Self:
        return cls(*zip(*_lines(cls, rows, cls._height, cls._width, "rows"), strict=True))

    @classmethod
    def identity(cls) -> Self:
        return cls(1)

    @classmethod
    def _coerce(cls, value: Any) -> Reference:
        if isinstance(value, Matrix) and (value._height, value._width) == (cls._height, cls._width):
            return value
        if isinstance(value, np.ndarray):
            return cls(value)
        raise TypeError(f"cannot store {noun(value)} in a {cls.__name__}")

    def _rows(self) -> list[list[Any]]:
        scalars = self._scalars()
        return [scalars[row :: self._height] for row in range(self._height)]

    def _locate(self, key: Any) -> tuple[Element, Place]:
        if isinstance(key, tuple | Vector):
            row, column = key
            part: Vector[Any, Any] = self[column]
            return part._locate(row)
        element = vector_type(self._kind, self._height)
        return element, self._read().indexed(checked_index(key, self._width) * element._size, self._size)

    def __getitem__(self, key: Any) -> Any:
        return layout.load(*self._locate(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        layout.store(*self._locate(key), value)

    def __len__(self) -> int:
        return self._width

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(self._width))

    def __bool__(self) -> bool:
        raise TypeError(f"a {type(self).__name__} is neither true nor false")

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array([list(map(raw_of, row)) for row in self._rows()], dtype or dtype_of(self._kind))

    def __format__(self, spec: str) -> str:
        return f"({', '.join(format(column, spec) for column in self)})"

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self}"

    def _map(self, function: Callable[[Any], Any]) -> Any:
        return matrix_of([list(map(function, row)) for row in self._rows()])

    def _zip(self, function: Callable[[Any, Any], Any], other: Any) -> Any:
        if not isinstance(other, Matrix):
            return NotImplemented
        pairs = zip(self._rows(), self._coerce(other)._rows(), strict=True)  # type: ignore[attr-defined]
        return matrix_of([list(map(function, mine, theirs)) for mine, theirs in pairs])

    def __add__(self, other: Any) -> Any:
        return self._zip(operator.add, other)

    def __sub__(self, other: Any) -> Any:
        return self._zip(operator.sub, other)

    def __neg__(self) -> Any:
        return self._map(operator.neg)

    def __pos__(self) -> Any:
        return self._map(operator.pos)

    def __mul__(self, other: Any) -> Any:
        return self._map(lambda value: value * other) if kind_of(other) else self.__matmul__(other)

    def __rmul__(self, other: Any) -> Any:
        return self._map(lambda value: other * value) if kind_of(other) else self.__rmatmul__(other)

    def __truediv__(self, other: Any) -> Any:
        return self._map(lambda value: value / other) if kind_of(other) else NotImplemented

    def __matmul__(self, other: Any) -> Any:
        if not isinstance(other, Matrix | Vector):
            return NotImplemented
        if self._width != (other._height if isinstance(other, Matrix) else len(other)):
            raise TypeError(f"cannot multiply a {type(self).__name__} by a {type(other).__name__}")
        columns = [column._scalars() for column in (other if isinstance(other, Matrix) else [other])]
        rows = [[inner(row, column) for column in columns] for row in self._rows()]
        return matrix_of(rows) if isinstance(other, Matrix) else vector_of([value for (value,) in rows])

    def __rmatmul__(self, other: Any) -> Any:
        if not isinstance(other, Vector):
            return NotImplemented
        if len(other) != self._height:
            raise TypeError(f"cannot multiply a {type(other).__name__} by a {type(self).__name__}")
        return vector_of([inner(other._scalars(), column._scalars()) for column in self])

    def __eq__(self, other: Any) -> Any:
        equal = self._zip(operator.eq, other)
        return equal if equal is NotImplemented else functools.reduce(operator.and_, equal._scalars())

    def __ne__(self, other: Any) -> Any:
        differs = self._zip(operator.ne, other)
        return differs if differs is NotImplemented else functools.reduce(operator.or_, differs._scalars())

    def _become(self, result: Any) -> Any:
        return result if result is NotImplemented else self._update(self._coerce(result)._scalars())

    def __iadd__(self, other: Any) -> Any:
        return self._become(self.__add__(other))

    def __isub__(self, other: Any) -> Any:
        return self._become(self.__sub__(other))

    def __imul__(self, other: Any) -> Any:
        return self._become(self.__mul__(other))

    def __imatmul__(self, other: Any) -> Any:
        return self._become(self.__matmul__(other))

    def __itruediv__(self, other: Any) -> Any:
        return self._become(self.__truediv__(other))


def inner(a: Iterable[Any], b: Iterable[Any]) -> Any:
    return functools.reduce(operator.add, map(operator.mul, a, b))


def _lines(cls: type, given: Sequence[Any], count: int, length: int, name: str) -> list[list[Any]]:
    """Rows or columns: given one by one, in a sequence, or as all their numbers."""
    if len(given) == 1 and count > 1 and isinstance(given[0], tuple | list | np.ndarray):
        given = list(given[0])
    if all(map(kind_of, given)):
        given = [given[start : start + length] for start in range(0, len(given), length)]
    lines = [list(flatten([line])) for line in given]
    if len(lines) != count or any(len(line) != length for line in lines):
        raise TypeError(f"a {cls.__name__} takes {count} {name} of {length} numbers")
    return lines


@functools.cache
def matrix_type(kind: Kind, height: int, width: int) -> type[Matrix[Any, Any, Any]]:
    column = vector_type(kind, height)
    is_named = kind in (f32, f64) and 2 <= height == width <= 4
    name = f"{NAMES[kind]}{height}x{width}" if is_named else f"Matrix[{kind.__name__}, {height}, {width}]"
    members = {"__slots__": (), "__module__": "luisa_lang", "_kind": kind, "_height": height, "_width": width}
    cls: type[Matrix[Any, Any, Any]] = type(name, (Matrix,), members)
    cls.dtype = np.dtype((IR_TYPES[kind].code, (width, height)))
    cls._lay_out([(index * column._size, column) for index in range(width)], cls.dtype)
    return cls


def matrix_of(rows: Rows) -> Any:
    values = [value for column in zip(*rows, strict=True) for value in column]
    return matrix_type(stored_kind(values), len(rows), len(rows[0]))._new(values)
