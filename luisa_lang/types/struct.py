"""`@lc.struct`, and `@lc.pytree` for classes whose fields need no layout."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import operator
import sys
import typing
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np

from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import logical_not
from bytecode_frontend.values.markers import runs_natively
from bytecode_frontend.values.numbers import kind_for_dtype
from bytecode_frontend.values.places import Place, Reference
from bytecode_frontend.values.text import noun
from luisa_lang.types import layout
from luisa_lang.types.array import array_type
from luisa_lang.types.layout import Compound, Element, alignment_of, cells_of, dtype_of, element_type, size_of
from luisa_lang.types.vector import vector_type

runs_natively(__name__)

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Field:
    element: Element
    offset: int
    initial: list[Any]  # its scalars in a new struct

    def __get__(self, instance: Struct | None, owner: type | None = None) -> Any:
        return self if instance is None else layout.load(self.element, instance._read().at(self.offset))

    def __set__(self, instance: Struct, value: Any) -> None:
        layout.store(self.element, instance._place.at(self.offset), value)


class Struct(Compound):
    """The last base of every struct, so that the user's own methods come first."""

    __slots__ = ()
    _noun = "struct"
    _fields: ClassVar[dict[str, Field]]

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        return cls._new([value for field in cls._fields.values() for value in field.initial])

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        name = type(self).__name__
        if len(args) > len(self._fields):
            raise TypeError(f"{name} has {len(self._fields)} fields, but {len(args)} values were given")
        given = dict(zip(self._fields, args, strict=False))
        if repeated := given.keys() & kwargs.keys():
            raise TypeError(f"{name}() got two values for `{repeated.pop()}`")
        for field, value in (given | kwargs).items():
            if field not in self._fields:
                raise TypeError(f"{name} has no field `{field}`")
            self._fields[field].__set__(self, value)

    @classmethod
    def _coerce(cls, value: Any) -> Reference:
        if isinstance(value, Struct) and value._dtype == cls._dtype:
            return value
        raise TypeError(f"cannot store {noun(value)} in a {cls.__name__}")

    def _locate(self, key: Any) -> tuple[Element, Place]:
        if not isinstance(key, str) or key not in self._fields:
            raise AttributeError(f"a {type(self).__name__} has no field `{key}`")
        return self._fields[key].element, self._read().at(self._fields[key].offset)

    def __setattr__(self, name: str, value: Any) -> None:
        if not hasattr(getattr(type(self), name, None), "__set__"):
            raise AttributeError(f"a {type(self).__name__} has no field `{name}`")
        object.__setattr__(self, name, value)

    def __eq__(self, other: Any) -> Any:
        if type(other) is not type(self):
            return NotImplemented
        return functools.reduce(operator.and_, map(operator.eq, self._scalars(), other._scalars()))

    def __ne__(self, other: Any) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else logical_not(equal)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)}' for name in self._fields)})"


@dataclass_transform(eq_default=True)
def struct(cls: type[T]) -> type[T]:
    """Give a class C's layout for its annotated fields, so that it can live in buffers."""
    fields, end = dict(getattr(cls, "_fields", {})), 0
    if fields:
        end = cls._size  # type: ignore[attr-defined]
    for name, annotation in _annotations(cls).items():
        try:
            element = element_type(annotation)
        except TypeError as error:
            fix = "for fields of other types, use @lc.pytree"
            raise TypeError(f"in the field `{name}` of {cls.__name__}, {error}; {fix}") from None
        if hasattr(Compound, name) or name in fields:
            raise TypeError(f"{cls.__name__} cannot have a field named `{name}`, as that name is taken")
        offset = _align(end, alignment_of(element))
        initial = layout.scalars_for(element, vars(cls)[name]) if name in vars(cls) else _initial(element)
        fields[name], end = Field(element, offset, initial), offset + size_of(element)
    if not fields:
        raise TypeError(f"{cls.__name__} has no fields; annotate them, as in `mass: lc.f32`")
    size = _align(end, max(alignment_of(field.element) for field in fields.values()))
    return typing.cast(type[T], _define(cls, fields, size))


def _annotations(cls: type) -> dict[str, Any]:
    frame = sys._getframe(2)  # annotations that are strings mean what they would where the class stands
    found = inspect.get_annotations(cls, globals=frame.f_globals, locals=dict(frame.f_locals), eval_str=True)
    return {name: given for name, given in found.items() if typing.get_origin(given) is not ClassVar}


def _initial(element: Element) -> list[Any]:
    return [0] * len(cells_of(element))


def _align(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


def _define(cls: type, fields: dict[str, Field], size: int) -> type[Struct]:
    formats, offsets = [dtype_of(f.element) for f in fields.values()], [f.offset for f in fields.values()]
    dtype = np.dtype(
        {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size}, align=True
    )
    members = {"dtype": dtype, "__match_args__": tuple(fields), "_fields": fields, **fields}
    members |= {name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")}
    made: type[Struct] = type(cls.__name__, (cls,) if issubclass(cls, Struct) else (cls, Struct), members)
    made._lay_out([(field.offset, field.element) for field in fields.values()], dtype)
    return made


@functools.lru_cache(maxsize=1024)
def element_for(dtype: np.dtype[Any]) -> Element:
    """The type of the elements of a NumPy array. A structured one gives a struct with its fields."""
    if not dtype.isnative:
        raise TypeError(
            f"the dtype {dtype} has a foreign byte order; use array.astype(array.dtype.newbyteorder('='))"
        )
    if dtype.shape:
        element = element_for(dtype.base)
        for count in reversed(dtype.shape):
            is_vector = count <= 4 and not issubclass(element, Compound)
            element = vector_type(element, count) if is_vector else array_type(element, count)
        return element
    if not dtype.fields:
        if kind := kind_for_dtype(dtype):
            return kind
        raise TypeError(f"kernels have no type for the dtype {dtype}; convert the array with .astype(...)")
    parts = {name: (element_for(field[0]), field[1]) for name, field in dtype.fields.items()}
    if any(at % alignment_of(part) or dtype.itemsize % alignment_of(part) for part, at in parts.values()):
        raise TypeError(
            f"the fields of the dtype {dtype} are not aligned; make it with np.dtype(..., align=True)"
        )
    fields = {name: Field(part, at, _initial(part)) for name, (part, at) in parts.items()}
    return _define(type("record", (), {}), fields, dtype.itemsize)


@dataclass_transform()
def pytree(cls: type[T]) -> type[T]:
    """Let a class hold any values, run-time ones too. Kernels are compiled for the shape that it has."""
    if not dataclasses.is_dataclass(cls) and "__init__" not in vars(cls):
        for name, annotation in inspect.get_annotations(cls).items():
            _give_default(cls, name, annotation)
        dataclasses.dataclass(cls, eq=False)
    pytrees.register(cls)
    return cls


def _give_default(cls: type, name: str, annotation: Any) -> None:
    """A compound default is copied for each instance, and a field of one of our types may be left out."""
    default = vars(cls).get(name, dataclasses.MISSING)
    if isinstance(default, Compound):
        setattr(cls, name, dataclasses.field(default_factory=default._copy))
    elif default is dataclasses.MISSING:
        setattr(cls, name, dataclasses.field(default_factory=functools.partial(_zero, cls, name, annotation)))


def _zero(cls: type, name: str, annotation: Any) -> Any:
    try:
        return annotation() if annotation in (int, float) else element_type(annotation)()
    except TypeError:
        raise TypeError(f"{cls.__name__}() needs a value for `{name}`") from None
