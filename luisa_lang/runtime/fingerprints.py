"""Tells whether two functions are copies of one another, with all that they refer to."""

from __future__ import annotations

import contextvars
import dataclasses
import dis
import functools
import gc
import hashlib
import io
import marshal
import pickle
import sys
from collections.abc import Callable, Iterable
from enum import Enum
from numbers import Number
from pathlib import PurePath
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any, NamedTuple

import numpy as np

from bytecode_frontend.markers import is_library
from bytecode_frontend.values.kinds import Scalar
from luisa_lang.types.strided import Strided

_READS, _WRITES = ("LOAD_GLOBAL", "LOAD_NAME"), ("STORE_GLOBAL", "DELETE_GLOBAL")
_MAX_WRAPPING = 4
_IMMUTABLE = (
    NoneType, Number, Scalar, np.number, np.bool, str, bytes, range, np.dtype, Enum, PurePath,
    type, ModuleType, FunctionType, BuiltinFunctionType, np.ufunc, type(np.sum),
)  # fmt: skip

_is_running = contextvars.ContextVar("is_fingerprinting", default=False)


class Fingerprint(NamedTuple):
    digest: bytes
    shared: tuple[Any, ...]  # classes, modules and functions that count by identity, which pickles preserve


def fingerprint(value: Any, is_copied: Callable[[FunctionType], bool]) -> Fingerprint | None:
    """A key that copies of `value` share, or None if it refers to something that could change."""
    data, token = io.BytesIO(), _is_running.set(True)
    try:
        (pickler := _Pickler(data, is_copied)).dump(value)
    except Exception:  # if it cannot travel at all, the real pickler will say why
        return None
    finally:
        _is_running.reset(token)
    return Fingerprint(hashlib.sha256(data.getbuffer()).digest(), tuple(pickler.shared))


def is_fingerprinting() -> bool:
    return _is_running.get()


def is_copied_by_cloudpickle(value: Any, modules: Iterable[str] = ()) -> bool:
    """`modules` are those that were given to `register_pickle_by_value`."""
    packages = tuple(f"{module}." for module in ("__main__", *modules))
    return f"{value.__module__}.".startswith(packages) or not is_found_by_name(value)


def is_found_by_name(value: Any) -> bool:
    found: Any = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value


class _Pickler(pickle.Pickler):
    """A pickler whose output is only hashed, never loaded."""

    def __init__(self, file: io.BytesIO, is_copied: Callable[[FunctionType], bool]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._is_copied = is_copied
        self.shared: dict[Any, int] = {}
        self._assigned: dict[int, set[str]] = {}  # by the id of a module's globals

    def persistent_id(self, value: Any) -> object:
        if type(value) is str:
            return value.encode(errors="surrogatepass")  # or it would matter which strings are one object
        if isinstance(value, type | ModuleType) or (
            type(value) is FunctionType and not self._is_copied(value)
        ):
            return self.shared.setdefault(value, len(self.shared))
        return None

    def reducer_override(self, value: Any) -> Any:
        if _is_writable_array(value) or (type(value) is FunctionType and self._can_change(value)):
            raise pickle.PicklingError
        parts = _parts(value)
        return NotImplemented if parts is None else (type(value), (), parts)  # as state, parts may be cyclic

    def _can_change(self, function: FunctionType) -> bool:
        """Whether the code that travels with it could change what it reads."""
        namespace, names = function.__globals__, _names(function.__code__, _READS)
        if id(namespace) not in self._assigned:
            self._assigned[id(namespace)] = _assigned_globals(namespace)
        cells = [cell.cell_contents for cell in function.__closure__ or () if cell != CellType()]
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        read = [namespace[name] for name in names if name in namespace]
        is_assigned = not self._assigned[id(namespace)].isdisjoint(names)
        return is_assigned or not all(map(_is_immutable, (*read, *cells, *defaults)))


def _is_immutable(value: Any) -> bool:
    """Functions count as such, since each is looked at in its turn."""
    if isinstance(value, tuple | frozenset):
        return all(map(_is_immutable, value))
    if isinstance(value, functools.partial):
        return _is_immutable((value.func, *value.args, *value.keywords.values()))
    if isinstance(value, MethodType):
        return _is_immutable(value.__self__)
    if isinstance(value, np.ndarray):
        return not value.flags.writeable
    if getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False):
        return all(_is_immutable(getattr(value, field.name)) for field in dataclasses.fields(value))
    is_decorated = is_library(type(value).__module__) and hasattr(value, "__wrapped__")
    return is_decorated or isinstance(value, _IMMUTABLE)


def _assigned_globals(namespace: dict[str, Any]) -> set[str]:
    """The globals that some function of this module assigns, be it a method or decorated."""
    names: set[str] = set()
    level = [value for value in namespace.values() if callable(value)]
    for _ in range(_MAX_WRAPPING):
        for value in level:
            if type(value) is FunctionType and value.__globals__ is namespace:
                names.update(_names(value.__code__, _WRITES))
                if "globals" in _names(value.__code__, _READS):
                    names.update(namespace)
        level = [part for value in level for part in _wrapped_by(value, namespace.get("__name__", ""))]
    return names


def _wrapped_by(value: Any, module: str) -> list[Any]:
    if isinstance(value, type):
        return list(vars(value).values()) if value.__module__ == module else []
    if type(value) is FunctionType:
        return [part for part in gc.get_referents(*value.__closure__ or ()) if callable(part)]
    held = gc.get_referents(value) if callable(value) or hasattr(type(value), "__get__") else []
    attributes = (item for part in held if type(part) is dict for item in part.values())
    return [part for part in (*held, *attributes) if callable(part) and not isinstance(part, type)]


def _is_writable_array(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return bool(value.flags.writeable)
    return isinstance(value, Strided) or hasattr(type(value), "__dlpack__")


def _parts(value: Any) -> list[Any] | None:
    """The parts of an object that only cloudpickle can take apart."""
    match value:
        case FunctionType():
            namespace = value.__globals__
            read = {name: namespace[name] for name in _names(value.__code__, _READS) if name in namespace}
            defaults = value.__defaults__, value.__kwdefaults__
            return [value.__code__, read, value.__closure__, *defaults, vars(value)]
        case CodeType():
            return [marshal.dumps(value, 2)]  # later versions depend on reference counts
        case CellType():
            return [] if value == CellType() else [value.cell_contents]
        case property():
            return [value.fget, value.fset]
        case MethodType():
            return [value.__func__, value.__self__]
        case staticmethod() | classmethod():
            return [value.__func__]
    return None


@functools.lru_cache(maxsize=1024)
def _names(code: CodeType, operations: tuple[str, ...]) -> tuple[str, ...]:
    """The globals that it uses with these operations, and its inner functions do."""
    own = (step.argval for step in dis.get_instructions(code) if step.opname in operations)
    inner = (item for item in code.co_consts if isinstance(item, CodeType))
    return (*own, *(name for item in inner for name in _names(item, operations)))
