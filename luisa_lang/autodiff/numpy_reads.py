"""Notices when NumPy computes with the user's own arrays during a recording.

NumPy has no hook for a read, but it has one for its allocator, and nearly every computation allocates its
result. The arrays that were read are then found through the names in the expression that is running.
"""

import ctypes
import functools
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

import numpy as np

from bytecode_frontend.decoding.expressions import expression_at
from bytecode_frontend.instantiate import is_internal, package_of
from luisa_lang.runtime.dlpack import pointer_in
from luisa_lang.runtime.numpy_api import numpy_function
from luisa_lang.runtime.recorded import DESCRIPTIONS, SHAPE_FUNCTIONS, note_reading

_pointer, _size = ctypes.c_void_p, ctypes.c_size_t
_Malloc = ctypes.PYFUNCTYPE(_pointer, _pointer, _size)
_Calloc = ctypes.PYFUNCTYPE(_pointer, _pointer, _size, _size)
_CAPSULE_NAME = b"mem_handler"


class _Handler(ctypes.Structure):
    """NumPy's `PyDataMem_Handler`."""

    _fields_ = (
        ("name", ctypes.c_char * 127), ("version", ctypes.c_uint8), ("context", _pointer),
        ("malloc", _Malloc), ("calloc", _Calloc), ("realloc", _pointer), ("free", _pointer),
    )  # fmt: skip


@contextmanager
def noticing_numpy() -> Iterator[None]:
    """For this thread, since NumPy keeps its allocator in a context variable."""
    usual = ctypes.PYFUNCTYPE(ctypes.py_object)(numpy_function("PyDataMem_GetHandler"))()
    install = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(numpy_function("PyDataMem_SetHandler"))
    install(_reporting(usual))
    try:
        yield
    finally:
        install(usual)


@functools.cache
def _reporting(capsule: object) -> object:
    """A handler that allocates as the given one does."""
    wrap = ctypes.PYFUNCTYPE(ctypes.py_object, _pointer, ctypes.c_char_p, _pointer)
    usual = _Handler.from_address(pointer_in(capsule, _CAPSULE_NAME))

    def reported(allocate: Any) -> Any:
        def callback(*args: int) -> Any:
            with suppress(Exception):  # NumPy would take an exception for a lack of memory
                _report(sys._getframe(1))
            return allocate(*args)

        return type(allocate)(callback)

    handler = _Handler.from_buffer_copy(usual)
    handler.name = b"luisa_lang tape"
    handler.malloc, handler.calloc = reported(usual.malloc), reported(usual.calloc)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((handler, _CAPSULE_NAME)))  # arrays use it until the very end
    return wrap(("PyCapsule_New", ctypes.pythonapi))(ctypes.addressof(handler), _CAPSULE_NAME, None)


def _report(frame: FrameType) -> None:
    while frame.f_back and package_of(frame) == "numpy":
        frame = frame.f_back
    if not is_internal(frame):
        for operand in _operands(frame):
            for item in operand if type(operand) in (list, tuple) else [operand]:
                note_reading(item)


def _operands(frame: FrameType) -> list[Any]:
    """Each slot of the stack lists the objects that its value may come from. None of the user's code runs."""
    stack: list[list[Any]] = []
    variables = frame.f_locals
    for name, arg, takes in expression_at(frame.f_code, frame.f_lasti):
        below = max(len(stack) - takes, 0)
        found = [each for slot in stack[below:] for each in slot]
        if name == "variable":
            scopes = variables, frame.f_globals, frame.f_builtins
            found = [scope[arg] for scope in scopes if arg in scope][:1]
        elif name == "const":
            found = [arg] * isinstance(arg, int | str)
        elif name == "load_attribute":
            found = [] if arg in DESCRIPTIONS else [_attribute(each, arg) for each in found]
        elif name == "load_item" and found and type(found[0]) in (list, tuple, dict):
            found = _items(*found)
        elif (
            name == "call"
            and found
            and any(found[0] is each for each in (len, np.full_like, *SHAPE_FUNCTIONS))
        ):
            found = found[2:]  # a value to fill with is read
        stack[below:] = [found]
    return [each for slot in stack for each in slot]


def _attribute(owner: object, name: str) -> object:
    if isinstance(owner, np.ndarray):
        return owner
    found = inspect.getattr_static(owner, name, None)
    return getattr(owner, name, None) if inspect.ismemberdescriptor(found) else found


def _items(container: Any, *keys: object) -> list[Any]:
    if len(keys) == 1 and type(keys[0]) in (int, str):
        with suppress(LookupError, TypeError):
            return [container[keys[0]]]
    return [*(container.values() if type(container) is dict else container)]
