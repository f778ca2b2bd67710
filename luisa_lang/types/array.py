"""Arrays whose length is part of their type."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.indexing import Indexable, checked_index
from bytecode_frontend.values.places import Place
from bytecode_frontend.values.references import Reference, host_bytes
from bytecode_frontend.values.text import noun
from luisa_lang.types import layout
from luisa_lang.types.layout import (
    Compound,
    Element,
    count_in,
    dtype_of,
    element_type,
    is_generic,
    size_of,
    subtype,
    type_maker,
)
from luisa_lang.types.ndarrays import copied_dtype, copy_of
from luisa_lang.types.vector import Vector, items_of

runs_natively(__name__)

T = TypeVar("T")
N = TypeVar("N")


class Array(Compound, Indexable, Generic[T, N]):
    """`Array[T, N]` is the type of N values of type T, as a local or a field."""

    __slots__ = ()
    _noun_ = "array"
    _element_: ClassVar[Element]
    _count_: ClassVar[int]

    def __class_getitem__(cls, parameters: tuple[Any, Any]) -> Any:
        if is_generic(parameters):
            return cls
        return array_type(element_type(parameters[0]), count_in(parameters[1]))

    def __new__(cls, *items: object) -> Self:
        """Zero-filled, or from its items, given one by one or in a sequence."""
        cls._require_parameters("lc.Array[lc.f32, 8]()")
        if len(items) == 1 and isinstance(items[0], Iterable | Indexable):
            is_the_item = cls._count_ == 1 and isinstance(items[0], cls._element_)
            items = items if is_the_item else tuple(items_of(items[0], cls._count_))
        if items and len(items) != cls._count_:
            raise TypeError(f"an {cls.__name__} has {cls._count_} items, but {len(items)} were given")
        return cls._new_(
            [value for item in items for value in layout.scalars_for(cls._element_, item)] or None
        )

    @classmethod
    def _coerce_(cls, value: object) -> Reference:
        if not isinstance(value, Indexable | Vector | tuple | list | np.ndarray):
            raise TypeError(f"cannot store {noun(value)} in an {cls.__name__}")
        return value if type(value) is cls else cls(items_of(value, cls._count_))

    def _locate_(self, key: object) -> tuple[Element, Place]:
        if isinstance(key, tuple | Vector):
            first, *rest = key
            if not rest:
                return self._locate_(first)
            part = self[first]
            if not isinstance(part, Compound):
                raise TypeError(f"an {type(self).__name__} takes one index, not {len(key)}")
            return part._locate_(rest[0] if len(rest) == 1 else tuple(rest))
        offset = checked_index(key, self._count_) * size_of(self._element_)
        return self._element_, self._read_().indexed(offset, self._size_)

    def __getitem__(self, key: object) -> T:
        item: T = layout.load(*self._locate_(key))
        return item

    def __setitem__(self, key: object, value: object) -> None:
        layout.store(*self._locate_(key), value)

    def _length_(self) -> int:
        return self._count_

    __len__ = _length_

    def __iter__(self) -> Iterator[T]:
        return map(self.__getitem__, range(self._count_))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        stored = np.frombuffer(host_bytes(self) or b"", dtype_of(self._element_))
        return np.asarray(copy_of(stored, self._element_), dtype)

    def __bool__(self) -> bool:
        raise TypeError("an array is neither true nor false; test an element")

    def __format__(self, spec: str) -> str:
        return f"[{', '.join(format(item, spec) for item in self)}]"

    def __repr__(self) -> str:
        return format(self)


@type_maker
def array_type(element: Element, count: int) -> type[Array[Any, Any]]:
    name = f"Array[{element.__name__}, {count}]"
    cls: type[Array[Any, Any]] = subtype(name, Array, _element_=element, _count_=count)
    cls.dtype, stored = (_repeated(each, count) for each in (copied_dtype(element), dtype_of(element)))
    cls._lay_out_(((index * size_of(element), element) for index in range(count)), stored)
    return cls


def _repeated(dtype: np.dtype[Any], count: int) -> np.dtype[Any]:
    return np.dtype((dtype.base, (count, *dtype.shape)))


@type_maker
def table_type(row: Element, count: int) -> type[Array[Any, Any]]:
    """A NumPy record's field of two dimensions. A matrix takes its items as rows, as it would from NumPy."""
    cls: type[Array[Any, Any]] = subtype(f"Array[{row.__name__}, {count}]", array_type(row, count), ndim=2)
    return cls
