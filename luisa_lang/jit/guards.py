"""Tells a program's entry how to see that what it has read from globals and closures is still the same."""

from __future__ import annotations

import ctypes
import enum
import functools
from collections.abc import Iterator, Sequence
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from bytecode_frontend.evaluation.natives import module_of
from bytecode_frontend.signature.guards import NEVER, Guard
from bytecode_frontend.values import pytrees
from luisa_lang.jit.native.layouts import word_at
from luisa_lang.jit.unit import unsupported

_OF_CONSTANTS = ("builtins", "numpy", "numba", "bytecode_frontend")  # as modules, functions and dtypes are
_LENGTH_AT = 16  # in a list or a dict
_next_entry = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyDict_Next", ctypes.pythonapi)
)


class Watch(NamedTuple):
    """The three words that `entry.guards_hold` takes, and what keeps them valid."""

    container: int
    position: int
    expected: int
    kept: object


def length_of(container: list[Any] | dict[Any, Any], expected: int) -> Watch:
    return Watch(0, id(container) + _LENGTH_AT, expected, container)


def watches(guard: Guard) -> Iterator[Watch]:
    """They notice a name that is bound to another object. There are none for other sorts of guard."""
    owner, name = guard.source or (None, None)
    namespace = vars(owner) if isinstance(owner, ModuleType) else owner
    if type(namespace) is dict and name in namespace:
        yield Watch(id(namespace), _position_in(namespace, name), id(namespace[name]), namespace[name])
    elif type(owner) is dict and "__builtins__" in owner:  # a new global could hide the builtin
        yield length_of(owner, len(owner))
    elif isinstance(owner, CellType | FunctionType) and guard.slot is None:
        value = owner.cell_contents if isinstance(owner, CellType) else getattr(owner, str(name), None)
        slots = range(id(owner), id(owner) + type(owner).__basicsize__, 8)
        yield from [Watch(0, slot, id(value), value) for slot in slots if word_at(slot) == id(value)][:1]


def is_watched(guard: Guard) -> bool:
    """Whether its `watches` are enough, as what it reads cannot change in place."""
    is_fixed = guard.fixed is not NEVER or type(guard.read()) is np.ndarray
    return guard.slot is None and (_reads_a_constant(guard) or (is_fixed and any(watches(guard))))


def _reads_a_constant(guard: Guard) -> bool:
    """The library reads such attributes all the time, and a test in Python would slow down every call."""
    owner = guard.source[0] if guard.source else None
    if isinstance(owner, functools.partial):
        return not owner.keywords and all(isinstance(x, int | float | str | None) for x in owner.args)
    if isinstance(owner, np.dtype):
        return not owner.fields  # their names can be changed
    return isinstance(owner, np.ufunc | np.finfo | np.iinfo) or (
        isinstance(owner, type) and module_of(owner) == "numpy"
    )


def require_constant(guards: Sequence[Guard]) -> None:
    """Numba takes classes and modules as constants. It refuses lists, and objects that it has no type for."""
    for guard in guards:
        owner = guard.source[0] if guard.source else None
        value = None if guard.slot is not None else guard.read()
        is_plain = isinstance(owner, dict | type | enum.Enum) or module_of(type(owner)) in _OF_CONSTANTS
        is_keywords = guard.label.endswith("__kwdefaults__")
        has_container = any(isinstance(x, list | dict | set) for x, _ in pytrees.walk(value))
        if not is_plain or (has_container and not is_keywords):
            raise unsupported(f"`{guard.label}`, which may change between calls")


def _position_in(namespace: dict[Any, Any], name: object) -> int:
    position, key = ctypes.c_ssize_t(), ctypes.c_void_p()
    while _next_entry(namespace, ctypes.byref(position), ctypes.byref(key), None):
        if ctypes.cast(key, ctypes.py_object).value == name:
            break
    return position.value
