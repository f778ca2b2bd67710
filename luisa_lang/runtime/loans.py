"""Keeps borrowed memory in place, or else notices when its library has moved it.

A reference to an array is not enough: `resize` frees the memory of an array that is still alive.
"""

import sys
import weakref
from contextlib import suppress
from functools import partial
from typing import Any

from numpy import ndarray

from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.memory import Memory

_NEVER_MOVED = frozenset({"cupy", "numba"})  # their arrays cannot be resized in place


def pin(memory: Memory, array: ndarray[Any, Any]) -> Memory:
    """NumPy refuses to resize an array to which there is a weak reference, even with `refcheck=False`."""
    while isinstance(array.base, ndarray):
        array = array.base
    memory.lender = weakref.ref(array)
    return memory


def follow_tensor(buffer: Buffer[Any], tensor: Any) -> Buffer[Any]:
    """Storage that was freed and allocated again may have its old address, and a smaller size."""
    storage = tensor.untyped_storage()
    address_now, size_now = tensor.data_ptr, storage.nbytes
    address, size = address_now(), size_now()
    if buffer.span:
        buffer.memory.has_moved = lambda: address_now() != address or size_now() < size
        buffer.memory.lender = weakref.ref(storage)
        if not tensor.is_inference():  # so that autograd refuses a tensor that it saved before our write
            buffer.memory.on_write = partial(sys.modules["torch"].autograd.graph.increment_version, tensor)
    return buffer


def follow_interface(buffer: Buffer[Any], array: Any, name: str) -> Buffer[Any]:
    """An object with an array interface may replace the memory that it describes."""

    def has_moved() -> bool:
        now = getattr(array, name)
        return bool(now["data"] != then["data"] or tuple(now["shape"]) != tuple(then["shape"]))

    with suppress(TypeError):  # not every class allows weak references
        buffer.memory.lender = weakref.ref(array)
    if buffer.span and type(array).__module__.partition(".")[0] not in _NEVER_MOVED:
        then = dict(getattr(array, name))
        if (
            isinstance(data := then.get("data"), tuple) and data[0] == buffer.words[0]
        ):  # or else it gave a copy
            buffer.memory.has_moved = has_moved
    return buffer
