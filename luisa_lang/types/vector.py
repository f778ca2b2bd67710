"""Vectors: a few numbers of one type, with operators that go by component."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from bytecode_frontend.errors import catchable
from bytecode_frontend.evaluation.numpy_calls import is_array, matrix_product
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import arithmetic, number_operators
from bytecode_frontend.values.indexing import Indexable, KernelArray, checked_index
from bytecode_frontend.values.kinds import IR_TYPES, AnyNumber, Kind
from bytecode_frontend.values.numbers import kind_of, raw_of
from bytecode_frontend.values.places import Parts, Place
from bytecode_frontend.values.references import Reference
from bytecode_frontend.values.small_arrays import Table, table_of
from bytecode_frontend.values.text import noun
from lowering.ir import ops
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
from luisa_lang.types.swizzles import POSITIONS, Swizzles

runs_natively(__name__)

T = TypeVar("T")
N = TypeVar("N")

_C_NAMES = {"i8": "byte", "i16": "short", "i32": "int", "i64": "long", "f32": "float", "f64": "double"}
_C_NAMES |= {"u8": "ubyte", "u16": "ushort", "u32": "uint", "u64": "ulong", "f16": "half", "bool": "bool"}


class Vector(Compound, Swizzles[T], Generic[T, N]):
    """`Vector[T, N]` is the type of N numbers of type T, such as `float3`."""

    __slots__ = ()
    _noun_ = "vector"
    _kind_: ClassVar[Kind]
    _count_: ClassVar[int]

    def __class_getitem__(cls, parameters: tuple[Any, Any]) -> Any:
        if is_generic(parameters):
            return cls
        return vector_type(element_type(parameters[0]), count_in(parameters[1]))

    def __new__(cls, *parts: object) -> Self:
        """From nothing, one number, or any mix of numbers, vectors and sequences."""
        cls._require_parameters("lc.Vector[lc.f32, 2](...), or lc.float2(...)")
        values = all_components(parts, cls._count_)
        if len(parts) == 1 and kind_of(parts[0]):
            values *= cls._count_
        if parts and len(values) != cls._count_:
            raise TypeError(f"a {cls.__name__} has {cls._count_} components, but {len(values)} were given")
        return cls._new_([arithmetic.cast(value, cls._kind_) for value in values] or None)

    @classmethod
    def _coerce_(cls, value: object) -> Reference:
        if isinstance(value, Vector) and value._count_ == cls._count_:
            return value
        values = components(value, cls._count_)
        if values is None:
            raise TypeError(f"cannot store {noun(value)} in a {cls.__name__}")
        return cls._new_(values)

    def _locate_(self, key: object) -> tuple[Element, Place]:
        if isinstance(key, str) and key in POSITIONS and len(key) == 1:
            (key,) = self._positions(key)
        size = IR_TYPES[self._kind_].size
        return self._kind_, self._read_().indexed(checked_index(key, self._count_) * size, self._size_)

    def _positions(self, swizzle: str) -> tuple[int, ...]:
        if max(POSITIONS[swizzle]) >= self._count_:
            raise AttributeError(f"a {type(self).__name__} has no component `{swizzle}`")
        return POSITIONS[swizzle]

    def _named(self, swizzle: str) -> Parts:
        return [self._cells_[position] for position in self._positions(swizzle)]

    def _swizzle_(self, name: str) -> Any:
        values = self._read_().load_all(self._named(name))
        return values[0] if len(name) == 1 else vector_of(values)

    def _set_swizzle_(self, name: str, value: object) -> None:
        if len(set(name)) < len(name):
            raise TypeError(f"cannot assign to `{name}`, which repeats a component")
        values = [value] if len(name) == 1 else components(value, len(name))
        if values is None:
            raise TypeError(f"cannot assign {noun(value)} to `{name}`")
        self._read_().store_all(self._named(name), values)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Vector[T, Any]: ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return vector_of(self._scalars_()[index])
        return self._locate_(index)[1].load(self._kind_)

    def __setitem__(self, index: int, value: float) -> None:
        self._locate_(index)[1].store(self._kind_, value)

    def __len__(self) -> int:
        return self._count_

    def __iter__(self) -> Iterator[T]:
        return (self[index] for index in range(self._count_))

    def __bool__(self) -> bool:
        raise TypeError(f"a {type(self).__name__} is neither true nor false; use lc.any(...) or lc.all(...)")

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array([raw_of(value) for value in self._scalars_()], dtype or dtype_of(self._kind_))

    def _table_(self) -> Table:
        return table_of(self._scalars_(), (self._count_,))

    def __matmul__(self, other: NDArray[Any]) -> Any:
        return matrix_product(self, other) if is_array(other) else NotImplemented

    def __rmatmul__(self, other: NDArray[Any]) -> Any:
        return matrix_product(other, self) if is_array(other) else NotImplemented

    def __format__(self, spec: str) -> str:
        return f"({', '.join(format(value, spec) for value in self._scalars_())})"

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self}"

    if TYPE_CHECKING:  # `_install` defines these

        @overload
        def _promoting(self, other: Vector[T, N] | T | Sequence[T], /) -> Vector[T, N]: ...
        @overload
        def _promoting(self, other: Vector[Any, N] | float | Sequence[float], /) -> Vector[float, N]: ...
        def _promoting(self, other: Any, /) -> Any: ...
        def _dividing(self, other: Vector[Any, N] | float | Sequence[float], /) -> Vector[float, N]: ...
        def _comparing(self, other: Vector[Any, N] | float | Sequence[float], /) -> Vector[bool, N]: ...
        def _keeping(self, other: Vector[Any, N] | float | Sequence[float], /) -> Self: ...
        def _unary(self) -> Self: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = _promoting
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _promoting
        __truediv__ = __rtruediv__ = _dividing
        __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _comparing  # type: ignore[assignment]
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _keeping
        __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _keeping
        __neg__ = __pos__ = __abs__ = __invert__ = _unary


def c_name(kind: Kind) -> str:
    if kind not in IR_TYPES:
        raise TypeError(f"vectors and matrices hold numbers, not {kind.__name__}; use lc.Array")
    return _C_NAMES[kind.__name__]


@type_maker
def vector_type(kind: Kind, count: int) -> type[Vector[Any, Any]]:
    short_name = f"{c_name(kind)}{count}"
    name = short_name if 2 <= count <= 4 else f"Vector[{kind.__name__}, {count}]"
    cls: type[Vector[Any, Any]] = subtype(name, Vector, _kind_=kind, _count_=count)
    cls.dtype = np.dtype((dtype_of(kind), (count,)))
    cls._lay_out_(((index * IR_TYPES[kind].size, kind) for index in range(count)), cls.dtype)
    return cls


def items_of(sequence: Any, count: int) -> list[Any]:
    """Its items. An array's length may be known only at run time, and must then be `count`."""
    if not isinstance(sequence, Indexable):
        return list(sequence)
    length = sequence._length_()
    arithmetic.fault_if(
        arithmetic.check(ops.NE, length, count),
        lambda: catchable(TypeError(f"an array of length {length} was given for {count} items"), False),
    )
    return [sequence[index] for index in range(count)]


def all_components(parts: Iterable[object], count: int | None = None) -> list[AnyNumber]:
    """The numbers in `parts`. An array of run-time length gives what the others leave of `count`."""
    parts = list(parts)
    arrays = [part for part in parts if isinstance(part, KernelArray)]
    if len(arrays) == 1 and count is not None:
        missing = count - len(all_components(part for part in parts if part is not arrays[0]))
        parts = [items_of(part, missing) if part is arrays[0] else part for part in parts]
    return [number for part in parts for number in _numbers_in(part)]


def _numbers_in(part: object) -> list[Any]:
    if kind_of(part):
        return [part]
    if isinstance(part, str | bytes) or not hasattr(part, "__iter__"):
        raise TypeError(f"expected numbers, not {noun(part)}")
    return all_components(part)


def components(value: object, count: int) -> list[AnyNumber] | None:
    """What an operand gives to each of `count` components. None if it is of another sort."""
    if kind_of(value):
        return [value] * count
    if not isinstance(value, Vector | Indexable | tuple | list | np.ndarray):
        return None
    values = value._scalars_() if isinstance(value, Vector) else items_of(value, count)
    if len(values) != count:
        raise TypeError(f"{noun(value)} does not match a vector of {count} components")
    return values


def stored_kind(values: Sequence[object]) -> Kind:
    """The type in which results are kept. Python's own numbers become `lc.int` and `lc.float`."""
    return element_type(arithmetic.common_kind(*values))


def vector_of(values: Sequence[object]) -> Vector[Any, Any]:
    return vector_type(stored_kind(values), len(values))._new_(values)


def per_component(function: Callable[..., Any], *args: object) -> list[Any] | None:
    """The results for each component, or None if an argument is not a number, a vector or a sequence."""
    count = next(arg._count_ for arg in args if isinstance(arg, Vector))
    columns = [components(arg, count) for arg in args]
    known = [column for column in columns if column is not None]
    return [function(*row) for row in zip(*known, strict=True)] if len(known) == len(args) else None


def _operator(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(*args: object) -> Any:
        results = per_component(function, *(args[::-1] if is_reflected else args))
        return NotImplemented if results is None else vector_of(results)

    return method


def _in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Vector[Any, Any], other: object) -> Any:
        results = per_component(function, self, other)
        return NotImplemented if results is None else self._update_(results)

    return method


def _invert(value: Any) -> Any:
    return arithmetic.logical_not(value) if kind_of(value) is bool else ~value


def _install() -> None:
    for name in (*number_operators.COMPARISONS, *number_operators.UNARY):
        function = _invert if name == "invert" else number_operators.python_operator(name)
        setattr(Vector, f"__{name}__", _operator(function))
    for name in number_operators.BINARY.keys() - {"divmod"}:
        function = number_operators.python_operator(name)
        setattr(Vector, f"__{name}__", _operator(function))
        setattr(Vector, f"__r{name}__", _operator(function, is_reflected=True))
        setattr(Vector, f"__i{name}__", _in_place(function))


_install()
