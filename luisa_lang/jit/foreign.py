"""Finds other libraries' arrays among a call's arguments, and puts stand-ins in their places."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from bytecode_frontend.values import pytrees
from luisa_lang.interop.arrays import TrackedArrayError
from luisa_lang.jit.staging import Views
from luisa_lang.runtime.arrays import as_array

_LEAVES = {np.ndarray, int, float, bool, str, type(None), np.float64, np.int64}
_PLAIN = {*_LEAVES, list, dict}
_MAX_DEPTH = 6
_LONG = 64  # from this length, a container is taken to hold more of its first item's sort


def _view_of(value: Any) -> Any:
    """None unless it is another library's array."""
    if type(value) in _PLAIN or isinstance(value, np.ndarray):
        return None
    try:
        return as_array(value)
    except TrackedArrayError:  # in CPython, a store to a NumPy array would drop its derivative
        raise
    except TypeError:
        return None


def arrays_in(args: Sequence[Any]) -> Views:
    """Most arguments are such arrays or plainly none, and need no search."""
    found: Views = {}

    def note(array: Any) -> Any:
        found[id(array)] = _view_of(array), array
        return array

    for value in args:
        if (view := _view_of(value)) is not None:
            found[id(value)] = view, value
        elif type(value) not in _LEAVES:
            _Replacement(note).of(value, 1)
    return found


@contextmanager
def replaced(value: Any, stand_in: Callable[[Any], Any]) -> Iterator[Any]:
    """Containers that hold such arrays are copied. What is done to a copy is then done to its original."""
    replacement = _Replacement(stand_in)
    try:
        yield replacement.of(value, 0)
    finally:
        replacement.write_back()


class _Replacement:
    """Arguments may be large, deep or cyclic, and mostly have no such array at all."""

    def __init__(self, stand_in: Callable[[Any], Any]) -> None:
        self._stand_in, self._pairs = stand_in, dict[int, tuple[Any, Any]]()

    def of(self, value: Any, depth: int) -> Any:
        if id(value) not in self._pairs:
            self._pairs[id(value)] = value, value
            made = self._stand_in(value) if _view_of(value) is not None else self._of_parts(value, depth)
            self._pairs[id(value)] = value, made
        return self._pairs[id(value)][1]

    def _of_parts(self, value: Any, depth: int) -> Any:
        if type(value) in (list, tuple, dict) and len(value) >= _LONG:
            first = next(iter(value.values() if type(value) is dict else value))
            if self.of(first, depth + 1) is first and _view_of(first) is None:
                return value
        if depth >= _MAX_DEPTH or not (parts := pytrees.split(value)):
            return value
        children = [self.of(child, depth + 1) for child in parts[1]]
        is_same = all(new is old for new, old in zip(children, parts[1], strict=True))
        return value if is_same else parts[0].build(children)

    def write_back(self) -> None:
        changed = [pair for pair in self._pairs.values() if pair[0] is not pair[1]]
        originals = {id(made): value for value, made in changed}
        for value, made in changed:
            if isinstance(value, tuple) or not (parts := pytrees.split(made)):
                continue
            keys, children = parts[0].keys, [originals.get(id(child), child) for child in parts[1]]
            if isinstance(keys, int):
                value[:] = children
            elif type(value) is dict:
                value.clear()
                value.update(zip(keys, children, strict=True))
            else:
                for name, child in zip(keys, children, strict=True):
                    object.__setattr__(value, str(name), child)
