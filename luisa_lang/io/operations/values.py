"""The values that operations take, and their checks."""

import operator
import os
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

Name = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Data = str | bytes | bytearray | memoryview

LARGEST = 2**63 - 1


class Sink(Protocol):
    """A kernel's memory, to read into."""

    def fill(self, read: Callable[[memoryview, int], int]) -> int:
        """Sums `read(view, position)` over disjoint pieces, perhaps from several threads at once.

        `read` returns how many bytes it stored, which is short of `len(view)` only at the end of the data.
        """


def fill(target: Sink, read: Callable[[memoryview, int], int]) -> int:
    if not hasattr(target, "fill"):
        raise TypeError(f"the host can read only into an array, not into {type(target).__name__}")
    return target.fill(read)


class TooLong(MemoryError):
    """A result of at least `size` bytes, which the kernel could not hold."""

    def __init__(self, size: int) -> None:
        super().__init__(f"a result of at least {size} bytes does not fit in the kernel's heap_size")
        self.size = size


def check_fits(size: int, limit: int) -> None:
    if size > limit:
        raise TooLong(size)


def integer(what: str, value: Any, least: int = 0, most: int = LARGEST) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{what} must be an integer, not {type(value).__name__}")
    number = operator.index(value)
    if not least <= number <= most:
        raise ValueError(f"{what} must be from {least} to {most}, not {number}")
    return number


def size_or_all(size: int) -> int:
    """A size of -1 asks for all that there is."""
    size = integer("the size", size, least=-1)
    return LARGEST if size == -1 else size


def c_string(what: str, value: Any) -> str:
    """Text for the system, which would stop at a NUL and so use another name than the one checked."""
    if not isinstance(value, str | bytes | os.PathLike):
        raise TypeError(f"{what} must be text, not {type(value).__name__}")
    text = os.fsdecode(value)
    if "\0" in text:
        raise ValueError(f"{what} must not contain a null byte")
    return text


def as_bytes(data: Data) -> memoryview:
    if not isinstance(data, Data | np.ndarray):
        raise TypeError(f"data must be a string or an array, not {type(data).__name__}; use an f-string")
    view = memoryview(data.encode("utf-8", "surrogateescape") if isinstance(data, str) else data)
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
