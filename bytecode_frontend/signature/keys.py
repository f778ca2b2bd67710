"""Keys for compile-time values: two are equal only if code that was compiled for one serves the other."""

import collections
import ctypes
import hashlib
from array import ArrayType
from collections.abc import ItemsView, KeysView, Mapping, ValuesView
from fractions import Fraction
from pathlib import PurePath
from types import BuiltinFunctionType, MappingProxyType, MethodType, MethodWrapperType, NoneType
from typing import Any

import numpy as np

from bytecode_frontend.values import pytrees
from bytecode_frontend.values.deferred import constant_key
from bytecode_frontend.values.flattening import Composite
from bytecode_frontend.values.numbers import kind_of
from bytecode_frontend.values.references import Reference, host_bytes

_EQUAL_BY_VALUE = (str, bytes, bool, NoneType, range, frozenset, complex, Fraction, np.dtype, PurePath)
_EQUAL_BY_VALUE += (MethodType, BuiltinFunctionType)  # type: ignore[assignment]
_OTHER_CONTAINERS = (
    list, tuple, dict, set, collections.deque, bytearray, ArrayType, KeysView, ValuesView, ItemsView,
    MappingProxyType, ctypes.Array,
)  # fmt: skip


class ById:
    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is ById and other.value is self.value


def static_key(value: Any) -> object:
    """Equal for two values only if either can stand for the other at compile time."""
    if kind_of(value):
        return constant_key(value)
    if isinstance(value, Reference):
        return type(value), host_bytes(value)
    if isinstance(value, memoryview):
        return ById(value), value.tobytes()
    if isinstance(value, np.ndarray | np.void):
        mask = value.mask.tobytes() if isinstance(value, np.ma.MaskedArray) else None
        return type(value), value.dtype, value.shape, hashlib.blake2b(value.tobytes()).digest(), mask
    if _is_method_of_data(value):
        return type(value), value, raw_key(value.__self__)
    if type(value) in (tuple, slice):
        return type(value), *map(
            static_key, value if type(value) is tuple else (value.start, value.stop, value.step)
        )
    if isinstance(value, _OTHER_CONTAINERS):
        items = value.items() if isinstance(value, Mapping) else value
        return ById(value), *(static_key(x) if kind_of(x) or can_change(x) else ById(x) for x in items)
    return (type(value), value) if isinstance(value, _EQUAL_BY_VALUE) else ById(value)


def raw_key(value: Any) -> object:
    return tuple(node or static_key(item) for item, node in pytrees.walk(value))


def can_change(leaf: object) -> bool:
    return isinstance(
        leaf, (Reference, Composite, np.void, memoryview, *_OTHER_CONTAINERS)
    ) or _is_method_of_data(leaf)


def _is_method_of_data(value: Any) -> bool:
    """Whether it is bound to an object whose contents are compiled in, as `table.get` is."""
    is_bound = isinstance(value, MethodType | BuiltinFunctionType | MethodWrapperType)
    return is_bound and isinstance(value.__self__, (Reference, *_OTHER_CONTAINERS))
