"""Recognises arrays, and views them as buffers without a copy."""

import functools
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.context import active
from luisa_lang.intrinsics.atomics import as_target
from luisa_lang.runtime import loans
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.memory import Memory
from luisa_lang.runtime.numpy_api import data_address
from luisa_lang.runtime.recorded import RecordedArray, unwrapped
from luisa_lang.types.layout import Element, cells_of, dtype_of, element_type, size_of
from luisa_lang.types.ndarrays import Axes, axes_of, copied_dtype, is_matrix
from luisa_lang.types.strided import dense_strides
from luisa_lang.types.structs import element_for

runs_natively(__name__)

MASKED = "compiled code cannot see or set an array's mask; pass array.filled(...), and the mask apart"
_SCATTERED = "the numbers of an element must be adjacent, as np.ascontiguousarray makes them"
_BY_ROWS = (
    "a matrix must lie column by column, as in np.ascontiguousarray(array.mT).mT. "
    "To copy the array instead, use device.from_numpy(array, type)"
)

_WRITABLE = 0x400
_WRITES = _WRITABLE | 1 << 31  # the second flag marks a result of `np.broadcast_arrays`

_HARMLESS_CLASSES = (np.memmap, np.recarray)
_HARMLESS_OVERRIDES = {
    "__new__", "__init__", "__init_subclass__", "__class_getitem__", "__doc__", "__module__", "__hash__",
    "__array_finalize__", "__array_priority__", "__repr__", "__str__",
    "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__copy__", "__deepcopy__",
}  # fmt: skip
"""What a subclass of `ndarray` may define without changing what indexing and arithmetic give."""


_promised: set[int] = set()  # the ids of the NumPy arrays that `lc.owned` has given


Reader = Callable[[Any], Buffer[Any] | None]
foreign_readers: list[Callable[[type], Reader | None]] = []
"""Each gives the reader for a class of another library's arrays. `interop.arrays` adds to it."""


def as_array(value: Any) -> Buffer[Any] | None:
    """A buffer over the array's own memory, or None if `value` is not an array."""
    if isinstance(value, Buffer):
        return value
    kind: type = type(value)
    reader = _reader_for(kind)
    return reader(value) if reader else None


as_target.register(np.ndarray, as_array)


@functools.lru_cache(maxsize=1024)
def _reader_for(kind: type) -> Reader | None:
    if issubclass(kind, np.ndarray):
        _require_plain(kind)
        return view_of_numpy
    if kind is RecordedArray:
        return lambda value: as_array(unwrapped(value))
    if issubclass(kind, np.generic | type):  # they have the attributes, but are numbers and classes
        return None
    return next(filter(None, (find(kind) for find in foreign_readers)), None)


def view_of_numpy(array: NDArray[Any]) -> Buffer[Any]:
    is_writable = array.flags.num & _WRITES == _WRITABLE
    memory = loans.pin(Memory(array, data_address(array), is_writable), array)
    buffer: Buffer[Any] = Buffer(element_for(array.dtype), memory, array.shape, array.strides)
    return _as_owned(buffer) if id(array) in _promised else buffer


def promise_owned(array: Any) -> Any:
    """Another object for the same elements, which kernels take as `lc.owned`. NumPy's stays NumPy's."""
    if isinstance(array, np.ndarray):
        twin = array.view()
        _promised.add(id(twin))
        weakref.finalize(twin, _promised.discard, id(twin))
        return twin
    buffer = as_array(array)
    assert buffer is not None
    return _as_owned(
        Buffer(buffer.element, buffer.memory, buffer.shape, buffer.strides, buffer._place_.offset)
    )


def _as_owned(buffer: Buffer[Any]) -> Buffer[Any]:
    buffer.key = buffer.key._replace(is_owned=True)
    return buffer


def _require_plain(kind: type) -> None:
    """Compiled code sees only an array's memory, so a subclass must mean no more than that."""
    if issubclass(kind, np.ma.MaskedArray):
        raise TypeError(MASKED)
    for cls in kind.__mro__[: kind.__mro__.index(np.ndarray)]:
        overrides = sorted((vars(cls).keys() & dir(np.ndarray)) - _HARMLESS_OVERRIDES)
        if overrides and cls not in _HARMLESS_CLASSES:
            name = "__getitem__" if "__getitem__" in overrides else overrides[0]
            cause = f"compiled code would ignore the `{name}` that {cls.__name__} defines"
            raise TypeError(f"{cause}; pass np.asarray(array) to use it as a plain array")


def view(array: Any, type: Any = None) -> Buffer[Any]:
    """The same memory as a buffer. With a `type`, numbers are regrouped: (n, 3) f32 become n `float3`."""
    source = None if active() else as_array(array)
    if source is None:
        raise TypeError("lc.view takes a buffer, a NumPy array or another library's array, on the host")
    if type is None:
        return source
    element, own = element_type(type), axes_of(source.element)
    base, shape, strides = own.base, source.shape + own.shape, source.strides + own.strides
    problem = f"cannot view an array of {base} with shape {shape} as {element.__name__}"
    wanted = _axes_in(base, element, problem)
    outer = len(shape) - len(wanted.shape)
    if outer < 0 or shape[outer:] != wanted.shape:
        if len(shape) != 1 or shape[0] % math.prod(wanted.shape) or is_matrix(dtype_of(element).base):
            raise ValueError(f"{problem}: its shape must end in {wanted.shape}")
        shape, outer = (shape[0] // math.prod(wanted.shape), *wanted.shape), 1  # cut into elements
        strides = dense_strides(shape, strides[0])
    axes = zip(wanted.shape, wanted.strides, strides[outer:], strict=True)
    if 0 not in shape and any(length > 1 and needed != found for length, needed, found in axes):
        raise ValueError(f"{problem}: {_BY_ROWS if is_matrix(dtype_of(element).base) else _SCATTERED}")
    return Buffer(element, source.memory, shape[:outer], strides[:outer], source._place_.offset)


def _axes_in(base: np.dtype[Any], element: Element, problem: str) -> Axes:
    """The axes that one element takes in an array of `base`. A struct of one number type may be a row."""
    wanted = axes_of(element)
    if base == wanted.base:
        return wanted
    if {dtype_of(kind) for _, kind in cells_of(element)} == {base}:
        return Axes(base, (size_of(element) // base.itemsize,), (base.itemsize,))
    if base == copied_dtype(element).base:
        raise TypeError(f"{problem}: its matrices lie by rows, so use device.from_numpy(array, type)")
    raise TypeError(f"{problem}: it needs {wanted.base}, so convert the array with .astype(...)")
