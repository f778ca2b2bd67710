"""Tells whether two functions are copies of one another, with all that they refer to."""

from __future__ import annotations

import contextvars
import dis
import functools
import hashlib
import io
import marshal
import pickle
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from luisa_lang.types.strided import Strided

_is_running = contextvars.ContextVar("is_fingerprinting", default=False)


class Fingerprint(NamedTuple):
    digest: bytes
    shared: tuple[Any, ...]  # classes, modules and functions that count by identity, which pickles preserve


def fingerprint(value: Any, is_copied: Callable[[FunctionType], bool]) -> Fingerprint | None:
    """None if nothing may stand in for `value`, as when it refers to an array that a kernel could change."""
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


class _Pickler(pickle.Pickler):
    """What it writes is only hashed, never loaded."""

    def __init__(self, file: io.BytesIO, is_copied: Callable[[FunctionType], bool]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._is_copied = is_copied
        self.shared: dict[Any, int] = {}

    def persistent_id(self, value: Any) -> object:
        if type(value) is str:
            return value.encode(errors="surrogatepass")  # or it would matter which strings are one object
        if isinstance(value, type | ModuleType) or (
            type(value) is FunctionType and not self._is_copied(value)
        ):
            return self.shared.setdefault(value, len(self.shared))
        return None

    def reducer_override(self, value: Any) -> Any:
        if _is_writable_array(value):
            raise pickle.PicklingError
        parts = _parts(value)
        return NotImplemented if parts is None else (type(value), (), parts)  # as state, parts may be cyclic


def _is_writable_array(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return bool(value.flags.writeable)
    return isinstance(value, Strided) or hasattr(type(value), "__dlpack__")


def _parts(value: Any) -> list[Any] | None:
    """Of the objects that only cloudpickle can take apart."""
    match value:
        case FunctionType():
            namespace = value.__globals__
            read = {name: namespace[name] for name in _names(value.__code__) if name in namespace}
            return [
                value.__code__,
                read,
                value.__closure__,
                value.__defaults__,
                value.__kwdefaults__,
                vars(value),
            ]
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
def _names(code: CodeType) -> tuple[str, ...]:
    """The globals that it reads, and its inner functions do."""
    own = (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    inner = (name for item in code.co_consts if isinstance(item, CodeType) for name in _names(item))
    return (*own, *inner)
