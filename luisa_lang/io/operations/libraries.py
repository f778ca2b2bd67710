"""C libraries. Nothing can check a C function's signature, so granting one is trusting the kernel fully."""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .memory import MemoryBlock
from .resources import Closable, Resources
from .values import Name, as_bytes, c_string


class Block(NamedTuple):
    """An argument that stands for a pointer to a block of host memory."""

    handle: int


class Library(Closable):
    """It is never unloaded, since a call may still be running in it."""

    description = "a library"

    def __init__(self, name: str) -> None:
        self.symbols = ctypes.CDLL(name)


def load(resources: Resources, name: Name) -> int:
    return resources.add(Library(resources.grants.library(name)))


def call(
    resources: Resources, handle: int, name: str | bytes, result: DTypeLike | None, arguments: Sequence[Any]
) -> int | float | None:
    # Indexing makes a new object each time, so threads do not share a `restype`.
    function = resources.get(handle, Library).symbols[c_string("a function's name", name)]
    function.restype = None if result is None else _c_type(np.dtype(result))
    value: int | float | None = function(*[_c_value(resources, argument) for argument in arguments])
    return int(value) if isinstance(value, bool) else value


def _c_type(dtype: np.dtype[Any]) -> Any:
    if dtype.kind not in "biuf" or dtype == np.float16:
        raise TypeError(f"a C function cannot take or return {dtype}")
    return np.ctypeslib.as_ctypes_type(dtype)


def _c_value(resources: Resources, argument: object) -> object:
    if isinstance(argument, Block):
        argument = resources.get(argument.handle, MemoryBlock).array.data
    if isinstance(argument, memoryview):  # The result keeps the memory alive.
        return (ctypes.c_char * argument.nbytes).from_buffer(argument)
    if isinstance(argument, str | bytes):
        return ctypes.create_string_buffer(as_bytes(argument).tobytes())
    if isinstance(argument, np.generic):
        return _c_type(argument.dtype)(argument.item())
    if argument is None:
        return None
    raise TypeError(f"an argument of type {type(argument).__name__} has no C type")
