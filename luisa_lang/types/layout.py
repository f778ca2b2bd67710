"""What can be stored in memory, and how: C's layout, with no padding in vectors."""

from __future__ import annotations

import functools
import operator
import typing
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import logical_not, number_kind
from bytecode_frontend.values.kinds import IR_TYPES, AnyNumber, Kind, boolean, f32, i32, kind_for_dtype
from bytecode_frontend.values.places import HostPlace, Place
from bytecode_frontend.values.references import Reference, host_bytes

runs_natively(__name__)

F = TypeVar("F", bound=Callable[..., type])

_MAX_TYPE_BYTES = 1 << 20  # a type lists each of its scalars

_DTYPES = {kind: np.dtype(np.dtype(type.code).name) for kind, type in IR_TYPES.items()}

Element = type[Any]
"""A typed number's class, Python's `bool`, or a compound's class."""

COMPLEX_TYPES: dict[np.dtype[Any], Element] = {}
"""Those of `complexes`, which enter themselves here."""


class Compound(Reference):
    __slots__ = ()
    __hash__: ClassVar[None] = None  # type: ignore[assignment]
    __array_priority__ = 1000  # so that `np.float32(2) * v` is ours to compute
    dtype: ClassVar[np.dtype[Any]]  # of a copy in NumPy
    _dtype_: ClassVar[np.dtype[Any]]  # of its bytes; see `ndarrays`
    _alignment_: ClassVar[int]

    @classmethod
    def _lay_out_(cls, members: Iterable[tuple[int, Element]], dtype: np.dtype[Any]) -> None:
        if dtype.itemsize > _MAX_TYPE_BYTES:
            cause = f"{cls.__name__} would take {dtype.itemsize:,} bytes, above the limit for one value"
            raise ValueError(f"{cause} ({_MAX_TYPE_BYTES:,}); keep that much data in a buffer")
        cls._cells_ = [(offset + at, kind) for offset, member in members for at, kind in cells_of(member)]
        cls._dtype_, cls._size_ = dtype, dtype.itemsize
        cls._alignment_ = max((IR_TYPES[kind].size for _, kind in cls._cells_), default=1)

    @classmethod
    def _require_parameters(cls, example: str) -> None:
        if not hasattr(cls, "_size_"):
            raise TypeError(f"lc.{cls.__name__} needs a type and a size in brackets, as in {example}")

    @classmethod
    def _coerce_(cls, value: object) -> Reference:
        """`value` with this type's scalars, though perhaps of other number types, for a store."""
        raise NotImplementedError

    @classmethod
    def _load_(cls, place: Place) -> Any:
        """What reading an element or a field of this type gives."""
        return cls._at_(place)

    def _locate_(self, key: object) -> tuple[Element, Place]:
        """The type and place of a part."""
        raise NotImplementedError

    @classmethod
    def _part_(cls, key: object) -> tuple[int, Element]:
        """The offset and type of a part whose key is known at compile time."""
        part, place = cls._at_(HostPlace(bytearray()))._locate_(key)
        return place.split_offset()[1], part

    def _update_(self, values: Sequence[object]) -> Self:
        """Change the scalars in place."""
        self._place_.store_all(self._cells_, values)
        return self

    def __eq__(self, other: object) -> Any:
        if type(other) is not type(self):
            return NotImplemented
        return self._equals(other)

    def _equals(self, other: Compound) -> Any:
        return functools.reduce(operator.and_, map(operator.eq, self._scalars_(), other._scalars_()))

    def __ne__(self, other: object) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else logical_not(equal)

    def __reduce__(self) -> tuple[Any, ...]:
        return from_bytes, (type(self), host_bytes(self))


def from_bytes(cls: type[Compound], data: bytes) -> Compound:
    return cls._at_(HostPlace(bytearray(data)))


class GeneratedType(type):
    """The class of types that a function makes, such as `Array[f32, 8]`. A pickle calls it again."""


def type_maker(function: F) -> F:
    """Have `function` give one type for the same arguments, also in a pickle."""

    @functools.cache
    @functools.wraps(function)
    def make(*args: object) -> type:
        cls = function(*args)
        if isinstance(cls, GeneratedType) and "_recipe" not in vars(cls):
            cls._recipe = make, args  # type: ignore[attr-defined]
            _make_findable(cls)
        return cls

    return typing.cast(F, make)


def _make_findable(cls: type) -> None:
    """cloudpickle copies a class that it cannot find by name, and a copy would be another type."""
    cls.__module__, cls.__qualname__ = __name__, cls.__name__
    if globals().setdefault(cls.__qualname__, cls) is not cls:
        cls.__qualname__ = f"{cls.__name__} at {id(cls):#x}"
        globals()[cls.__qualname__] = cls


def subtype(name: str, base: type, **members: object) -> Any:
    return GeneratedType(name, (base,), {"__slots__": (), "__module__": "luisa_lang", **members})


def element_type(given: Any) -> Element:
    """The type that an annotation or an argument stands for."""
    if isinstance(given, type) and issubclass(given, Compound) and hasattr(given, "_size_"):
        return given
    if isinstance(given, type) and (given in IR_TYPES or given is boolean):
        return {int: i32, float: f32, boolean: bool}.get(given, given)
    is_dtype = isinstance(given, np.dtype | str) or (
        isinstance(given, type) and issubclass(given, np.generic)
    )
    if (is_dtype or given is complex) and (
        kind := number_type(np.dtype("c8" if given is complex else given))
    ):
        return kind
    raise TypeError(f"{given!r} is not a number, vector, matrix, lc.Array or @lc.struct type")


def number_type(dtype: np.dtype[Any]) -> Element | None:
    return kind_for_dtype(dtype) or COMPLEX_TYPES.get(dtype)


def is_generic(parameters: tuple[object, ...]) -> bool:
    """Whether a type's brackets leave something open, as an annotation's may: `Vector[float, Any]`."""
    return any(parameter is Any or isinstance(parameter, TypeVar) for parameter in parameters)


def count_in(given: object) -> int:
    """A size in a type's brackets, which a type checker wants written as a `Literal`."""
    count = operator.index((typing.get_args(given) or (given,))[0])
    if count < 1:
        raise ValueError(f"a type's size must be at least 1, not {count}")
    return count


def cells_of(element: Element) -> Sequence[tuple[int, Kind]]:
    return element._cells_ if issubclass(element, Compound) else [(0, element)]


def dtype_of(element: Element) -> np.dtype[Any]:
    return element._dtype_ if issubclass(element, Compound) else _DTYPES[element]


def alignment_of(element: Element) -> int:
    return element._alignment_ if issubclass(element, Compound) else IR_TYPES[element].size


def size_of(element: Element) -> int:
    return element._size_ if issubclass(element, Compound) else IR_TYPES[element].size


def sizeof(type: object) -> int:
    """The bytes that a value of this type takes in an array."""
    return size_of(element_type(type))


def load(element: Element, place: Place) -> Any:
    """A number's value, or a reference to a compound."""
    return element._load_(place) if issubclass(element, Compound) else place.load(element)


def store(element: Element, place: Place, value: object) -> None:
    if issubclass(element, Compound):
        element._at_(place)._assign_(element._coerce_(value))
    else:
        place.store(element, value)


def scalars_for(element: Element, value: object) -> list[AnyNumber]:
    if issubclass(element, Compound):
        return element._coerce_(value)._scalars_()
    number_kind(value)
    return [value]
