"""What CPython knows of characters, as tables that become part of a kernel."""

import functools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

_PAGE = 256
SKIPPED, LETTER = 1, 2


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
    """The codes that a method such as `upper` changes, and for each its result, padded with zeros."""
    every, change = _every(cls), getattr(cls, method)
    pages = (every[first : first + _PAGE] for first in range(0, len(every), _PAGE))
    cased = (page for page in pages if not page.lower() == page == page.upper())
    singles = (single for page in cased for single in _singles(page))
    rows = {ord(x): [*map(ord, _singles(change(x)))] for x in singles if change(x) != x}
    width = max(map(len, rows.values()))
    padded = [row + [0] * (width - len(row)) for row in rows.values()]
    return np.array([*rows], np.int32), np.array(padded, np.int32)


@functools.cache
def word_parts() -> NDArray[np.int32]:
    """What characters are to a sigma that may end its word: SKIPPED, LETTER or 0. For each run of the same,
    its first code times four, plus that. CPython shows this only in how it lowers a sigma.
    """

    def makes_final(before: str) -> Any:
        rows = np.tile(np.array([*map(ord, f"{before}?\u03a3\0")], "<u4"), (sys.maxunicode + 1, 1))
        rows[1:, len(before)] = np.arange(1, len(rows))  # NUL, which ends each row, behaves as "?" does
        lowered = rows.tobytes().decode("utf-32-le", "surrogatepass").lower()
        codes = np.frombuffer(lowered.encode("utf-32-le", "surrogatepass"), "<u4")
        return codes[np.flatnonzero(codes == 0) - 1] == 0x3C2

    parts = makes_final("A").astype(np.int32) + makes_final("")
    firsts = np.flatnonzero(np.diff(parts, prepend=-1))
    return np.array(firsts * 4 + parts[firsts], np.int32)
