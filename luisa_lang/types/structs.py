"""`@lc.struct`, and `@lc.pytree` for classes whose fields need no layout."""

from __future__ import annotations

import dataclasses
import inspect
import re
import sys
import typing
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any, ClassVar, NoReturn, Self, TypeVar, dataclass_transform

import numpy as np

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.kinds import AnyNumber, Numeric
from bytecode_frontend.values.numbers import raw_of
from bytecode_frontend.values.places import Place
from bytecode_frontend.values.references import Reference
from bytecode_frontend.values.text import noun
from luisa_lang.types import layout
from luisa_lang.types.array import Array, array_type, table_type
from luisa_lang.types.layout import (
    Compound,
    Element,
    GeneratedType,
    alignment_of,
    cells_of,
    dtype_of,
    element_type,
    number_type,
    size_of,
    type_maker,
)
from luisa_lang.types.matrix import matrix_type
from luisa_lang.types.ndarrays import copied_dtype, is_matrix
from luisa_lang.types.vector import vector_type

runs_natively(__name__)

T = TypeVar("T")

_CLASS_VARIABLE = re.compile(r"(\w+\.)*ClassVar\b")


@dataclasses.dataclass(frozen=True)
class StructField:
    element: Element
    offset: int
    default: list[AnyNumber]  # its scalars in a new struct

    def __get__(self, instance: Struct | None, owner: type | None = None) -> Any:
        return self if instance is None else layout.load(self.element, instance._read_().at(self.offset))

    def __set__(self, instance: Struct, value: object) -> None:
        layout.store(self.element, instance._place_.at(self.offset), value)


class Struct(Compound):
    """The last base of every struct, so that the user's own methods come first."""

    __slots__ = ()
    _noun_ = "struct"
    _fields: ClassVar[dict[str, StructField]]
    _default: ClassVar[list[AnyNumber] | None]  # the scalars of a new one, unless all are zero

    def __new__(cls, /, *args: object, **kwargs: object) -> Self:
        return cls._new_(cls._default)

    @classmethod
    def _defaults_(cls) -> list[AnyNumber] | None:
        return cls._default

    def __init__(self, /, *args: object, **kwargs: object) -> None:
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
    def _coerce_(cls, value: object) -> Reference:
        if isinstance(value, Struct) and value._dtype_ == cls._dtype_:
            return value
        raise TypeError(f"cannot store {noun(value)} in a {cls.__name__}")

    def _locate_(self, key: object) -> tuple[Element, Place]:
        if not isinstance(key, str) or key not in self._fields:
            raise AttributeError(f"a {type(self).__name__} has no field `{key}`")
        return self._fields[key].element, self._read_().at(self._fields[key].offset)

    def __setattr__(self, name: str, value: object) -> None:
        if not hasattr(getattr(type(self), name, None), "__set__"):
            raise AttributeError(f"a {type(self).__name__} has no field `{name}`")
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)}' for name in self._fields)})"


@dataclass_transform(eq_default=True)
def struct(cls: type[T]) -> type[T]:
    """Give a class C's layout for its annotated fields, so that it can live in buffers."""
    inherited = [base for base in cls.__bases__ if issubclass(base, Struct)]
    if len(inherited) > 1:
        raise TypeError(f"{cls.__name__} can inherit fields from one struct only; make the others fields")
    fields, end = (dict(inherited[0]._fields), inherited[0]._size_) if inherited else ({}, 0)
    for name, annotation in _annotations(cls).items():
        try:
            element = element_type(_resolved(annotation, sys._getframe(1)))
        except TypeError as error:
            fix = "for fields of other types, use @lc.pytree"
            raise TypeError(f"in the field `{name}` of {cls.__name__}, {error}; {fix}") from None
        if hasattr(Struct, name) or (name in fields and fields[name].element is not element):
            raise TypeError(f"{cls.__name__} cannot have a field named `{name}`, as that name is taken")
        if name not in fields:
            offset = _align(end, alignment_of(element))
            fields[name], end = StructField(element, offset, _default_of(element)), offset + size_of(element)
    for name in fields.keys() & vars(cls).keys():
        fields[name] = _with_default(fields[name], vars(cls)[name], f"{cls.__name__}.{name}")
    if not fields:
        raise TypeError(f"{cls.__name__} has no fields; annotate them, as in `mass: lc.f32`")
    made = define_struct(
        cls, fields, _align(end, max(alignment_of(field.element) for field in fields.values()))
    )
    if inherited and end > inherited[0]._size_ and "__init__" not in vars(cls):
        made.__init__ = Struct.__init__  # type: ignore[method-assign]  # the base's knows nothing of new fields
    if made.__eq__ is not Compound.__eq__ and made.__ne__ is Compound.__ne__:
        made.__ne__ = object.__ne__  # type: ignore[method-assign]  # so that the evaluator sees the user's `==`
    return typing.cast(type[T], made)


def _annotations(cls: type) -> dict[str, Any]:
    """Those of fields. Strings stay strings, as a `ClassVar` may name the class, which does not exist yet."""
    found = inspect.get_annotations(cls)
    return {name: given for name, given in found.items() if not _CLASS_VARIABLE.match(str(given))}


def _resolved(annotation: object, frame: FrameType) -> Any:
    """A string means what it would where the class stands."""
    for _ in range(2):  # quotes under `from __future__ import annotations` give a string in a string
        if isinstance(annotation, str):
            annotation = eval(annotation, frame.f_globals, dict(frame.f_locals))
    return annotation


def _default_of(element: Element) -> list[AnyNumber]:
    """A field without a default of its own is zero, except that structs in it have theirs."""
    if issubclass(element, Array):
        return _default_of(element._element_) * element._count_
    return (element._defaults_() if issubclass(element, Struct) else None) or [0] * len(cells_of(element))


def _with_default(field: StructField, value: object, name: str) -> StructField:
    try:
        return dataclasses.replace(field, default=layout.scalars_for(field.element, value))
    except TypeError as error:
        raise TypeError(f"in the default of {name}, {error}") from None


def _align(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


def define_struct(cls: type, fields: dict[str, StructField], size: int) -> type[Struct]:
    def record(dtype_of_field: Callable[[Element], np.dtype[Any]]) -> np.dtype[Any]:
        formats = [dtype_of_field(field.element) for field in fields.values()]
        offsets = [field.offset for field in fields.values()]
        described = {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size}
        return np.dtype(described, align=True)  # type: ignore[call-overload, no-any-return]

    default = [value for field in fields.values() for value in field.default]
    is_zero = all(repr(raw_of(value)) in ("0", "0.0", "False") for value in default)  # -0.0 is not
    members = {"dtype": record(copied_dtype), "__match_args__": tuple(fields), "_fields": fields, **fields}
    members |= {"_default": None if is_zero else default}
    members |= {name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")}
    made: type[Struct] = type(cls.__name__, (cls,) if issubclass(cls, Struct) else (cls, Struct), members)
    made._lay_out_([(field.offset, field.element) for field in fields.values()], record(dtype_of))
    return made


class _PytreeRecord(Struct):
    """An element of a structured array, whose fields also answer to NumPy's `record["mass"]`."""

    __slots__ = ()

    def __getitem__(self, name: str) -> Any:
        return layout.load(*self._locate_(name))

    def __setitem__(self, name: str, value: object) -> None:
        layout.store(*self._locate_(name), value)


@type_maker
def element_for(dtype: np.dtype[Any]) -> Element:
    """The type of the elements of a NumPy array. A structured one gives a struct with its fields."""
    if not dtype.isnative:
        raise TypeError(
            f"the dtype {dtype} has a foreign byte order; use array.astype(array.dtype.newbyteorder('='))"
        )
    if dtype.shape:
        count, *inner = dtype.shape
        item = element_for(np.dtype((dtype.base, tuple(inner))))
        if len(inner) == 1 and not dtype.base.names:
            return table_type(item, count)
        is_vector = count <= 4 and not issubclass(item, Compound)
        return vector_type(item, count) if is_vector else array_type(item, count)
    if is_matrix(dtype):
        return matrix_type(element_for(dtype[0].base), *reversed(dtype[0].shape))
    if not dtype.fields:
        if kind := number_type(dtype):
            return kind
        raise TypeError(f"kernels have no type for the dtype {dtype}; convert the array with .astype(...)")
    parts = {name: (element_for(field[0]), field[1]) for name, field in dtype.fields.items()}
    if any(at % alignment_of(part) or dtype.itemsize % alignment_of(part) for part, at in parts.values()):
        raise TypeError(
            f"the fields of the dtype {dtype} are not aligned; make it with np.dtype(..., align=True)"
        )
    fields = {name: StructField(part, at, _default_of(part)) for name, (part, at) in parts.items()}
    return define_struct(GeneratedType("record", (_PytreeRecord,), {}), fields, dtype.itemsize)


@dataclass_transform()
def pytree(cls: type[T]) -> type[T]:
    """Let a class hold any values, run-time ones too. Kernels are compiled for the shape that it has."""
    if "__dataclass_fields__" not in vars(cls) and "__init__" not in vars(cls):
        for name, annotation in _annotations(cls).items():
            default = vars(cls).get(name, dataclasses.MISSING)
            if isinstance(default, Compound):  # each instance has its own
                copy = partial(new_value, type(default), default._scalars_())
                setattr(cls, name, dataclasses.field(default_factory=copy))
            elif default is dataclasses.MISSING:
                zero = _zero_maker(annotation, sys._getframe(1)) or partial(missing_field, cls, name)
                setattr(cls, name, dataclasses.field(default_factory=zero))
        dataclasses.dataclass(cls, eq=False)
    cls._lc_registration = PytreeRegistration(cls)  # type: ignore[attr-defined]
    return cls


class PytreeRegistration:
    """As an attribute of the class, it registers it again wherever cloudpickle takes a copy."""

    def __init__(self, cls: type) -> None:
        self._class = cls
        pytrees.register(cls)

    def __reduce__(self) -> tuple[Any, ...]:
        return PytreeRegistration, (self._class,)


def _zero_maker(annotation: object, frame: FrameType) -> Callable[[], Any] | None:
    """What fills a field that was left out, if it is of one of our types."""
    try:
        given = _resolved(annotation, frame)
        element = given if given in (int, float) else element_type(given)
    except (NameError, TypeError):  # any annotation is allowed, also one that is defined later
        return None
    return partial(new_value, element, element._defaults_()) if issubclass(element, Struct) else element


def new_value(cls: type[Compound], scalars: list[Numeric] | None) -> Compound:
    """A field's default. cloudpickle can name this function, whereas it would copy a method."""
    return cls._new_(scalars)


def missing_field(cls: type, name: str) -> NoReturn:
    raise TypeError(f"{cls.__name__}() needs a value for `{name}`")
