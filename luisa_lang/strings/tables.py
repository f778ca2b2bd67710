"""What CPython knows of characters, as tables that become part of a kernel."""

import functools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

_PAGE = 256


@functools.cache
def _every(cls: type) -> Any:
    if cls is bytes:
        return bytes(range(256))
    return np.arange(sys.maxunicode + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


def _singles(text: Any) -> Any:
    return text if isinstance(text, str) else [bytes([code]) for code in text]


@functools.cache
def edges(cls: type, test: str) -> NDArray[np.int32]:
    """The codes at which the answer of a method such as `isalpha` changes. It starts as False."""
    answers = np.fromiter(map(getattr(cls, test), _singles(_every(cls))), np.int8)
    return np.flatnonzero(np.diff(answers, prepend=0)).astype(np.int32)


@functools.cache
def mapping(cls: type, method: str) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """The codes that `upper` or `lower` changes, and for each its result, padded with zeros."""
    every, change = _every(cls), getattr(cls, method)
    pages = (every[first : first + _PAGE] for first in range(0, len(every), _PAGE))
    singles = (single for page in pages if change(page) != page for single in _singles(page))
    rows = {ord(x): [*map(ord, _singles(change(x)))] for x in singles if change(x) != x}
    width = max(map(len, rows.values()))
    return np.array([*rows], np.int32), np.array(
        [row + [0] * (width - len(row)) for row in rows.values()], np.int32
    )
