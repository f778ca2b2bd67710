"""Arrays as the host sees them. Buffers own their memory, and views borrow it."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from bytecode_frontend.values.kinds import i32, u8
from bytecode_frontend.values.numbers import raw_of
from bytecode_frontend.values.places import HostPlace, constant_place
from lowering.ir.nodes import Input, Region
from luisa_lang.runtime import observers
from luisa_lang.runtime.exports import Exported
from luisa_lang.runtime.memory import Memory
from luisa_lang.types import layout, ndarrays
from luisa_lang.types.layout import Element, alignment_of, dtype_of, size_of
from luisa_lang.types.strided import ArrayType, KernelView, Strided, dense_strides, offset_kind

T = TypeVar("T")

_MAX_KNOWN_ROW = 4
"""Kernels are compiled for the stride of rows this short, so that the CPU can load them as vectors."""


class Buffer(Strided, Exported, Generic[T]):
    """An array on a device, from `Device.create_buffer`, `Device.from_numpy` or `lc.view`."""

    __slots__ = ("__weakref__", "_place_", "element", "key", "memory", "shape", "span", "strides", "words")
    _place_: HostPlace

    def __init__(
        self,
        element: Element,
        memory: Memory,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        offset: int = 0,
    ) -> None:
        self.element, self.memory, self.shape, self.strides = element, memory, shape, strides
        kind: type = element
        self._place_, address = HostPlace(memory, offset), memory.address + offset
        self.key, words, (low, high), alignment = _describe(kind, shape, strides, memory.is_writable)
        self.words, self.span = (address, *words), range(address + low, address + high)
        if address % alignment and self.span:
            raise ValueError(_UNALIGNED.format(element.__name__))

    def declare(self, name: str) -> tuple[KernelView, list[Input | Region]]:
        return KernelView.declare(self.key, name)

    def borrowed(self) -> Buffer[T]:
        """The same addresses, without keeping their memory alive."""
        memory = Memory(None, self.words[0], self.memory.is_writable, self.memory.space)
        return Buffer(self.element, memory, self.shape, self.strides)

    def flattened(self) -> Buffer[T]:
        """The same elements in one dimension, if they lie in order without gaps. Otherwise it is returned."""
        size = size_of(self.element)
        if self.ndim == 1 or self.strides != dense_strides(self.shape, size):
            return self
        return self._part(self._place_, (self.size,), (size,))

    def reshape(self, *shape: Any) -> Buffer[T]:
        """A view of the same elements in another shape. One length may be -1, as in NumPy."""
        wanted = np.broadcast_to(0, self.shape).reshape(*shape).shape
        if self.size > 1 and self.flattened().strides != (size_of(self.element),):
            raise ValueError("a slice with gaps cannot be reshaped; copy it into a new buffer first")
        return self._part(self._place_, wanted, dense_strides(wanted, size_of(self.element)))

    def embed(self) -> KernelView:
        strides = dense_strides(self.shape, size_of(self.element))
        place = constant_place(self.stored().tobytes() or bytes(8), "an array that was made at compile time")
        return KernelView(ArrayType(self.element, strides, False, i32, i32), place, self.shape, strides)

    def _part(self, place: Any, shape: tuple[Any, ...], strides: tuple[Any, ...]) -> Buffer[T]:
        return Buffer(self.element, self.memory, shape, strides, place.offset)

    @property
    def dtype(self) -> np.dtype[Any]:
        return ndarrays.copied_dtype(self.element)

    @property
    def nbytes(self) -> int:
        return int(self.size) * size_of(self.element)

    if TYPE_CHECKING:

        @overload
        def __getitem__(self, key: slice) -> Buffer[T]: ...
        @overload
        def __getitem__(self, key: Any) -> T: ...

    def __getitem__(self, key: Any) -> Any:
        return self._columns()[key] if isinstance(key, str) else super().__getitem__(key)

    def _columns(self) -> np.ndarray[Any, Any]:
        if not (self.memory.space.is_host and self.dtype.fields):
            raise TypeError("an index must be an integer, not str; only structs on the host have columns")
        return np.asarray(self)

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, str):
            self._columns()[key] = value
            return
        place, axes = self._select(key)
        if not axes:
            layout.store(self.element, place, value)
        elif isinstance(value, np.ndarray | Buffer | list):
            self._part(place, *zip(*axes, strict=True)).copy_from(value)
        else:
            self._part(place, *zip(*axes, strict=True)).fill(value)

    def __len__(self) -> int:
        return int(self._length_())

    def __iter__(self) -> Iterator[T]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        where = self.memory.space.name.partition(":")[0]
        return f"<lc.Buffer[{self.element.__name__}] of shape {self.shape} on {where}>"

    def numpy(self) -> NDArray[Any]:
        """A copy. The components of vectors, and a matrix's rows and columns, are further dimensions."""
        return ndarrays.copy_of(self.stored(), self.element)

    def stored(self) -> NDArray[Any]:
        """The elements as they lie in memory, to be read at once."""
        observers.reading(self.span, self.memory)
        return self._on_host(is_read=True)[0]

    def copy_from(self, source: Any) -> None:
        """Take the contents of an array that has the shape of `numpy()`. Numbers are converted."""
        if any(observer.copy(self, source) for observer in observers.listening()):
            return
        array, wanted = np.asarray(source), self.shape + self.dtype.shape
        if array.shape != wanted:
            raise ValueError(f"cannot copy an array of shape {array.shape} into one of shape {wanted}")
        require_unmasked(source)
        self._assign(array, source)

    def fill(self, value: Any) -> None:
        """Store one value in every element."""
        one = HostPlace(bytearray(size_of(self.element)))
        layout.store(self.element, one, raw_of(value))
        self._assign(np.ndarray((), dtype_of(self.element), one.read(size_of(self.element))))

    def _assign(self, values: Any, source: object = None) -> None:
        self.memory.require_writable()
        with observers.overwriting(self, source):
            self._write(values)

    def _write(self, values: Any) -> None:
        array, staging = self._on_host(is_read=self.nbytes != len(self.span))
        ndarrays.assign(array, np.asarray(values))
        if staging is not None:
            self.memory.transfer(self.span.start, staging.ctypes.data, len(self.span))

    def _on_host(self, is_read: bool) -> tuple[NDArray[Any], NDArray[Any] | None]:
        """The elements, and the bytes that they were copied to if they are a GPU's."""
        self.memory.wait()
        if not self.span:
            return np.empty(self.shape, dtype_of(self.element)), None
        staging = None if self.memory.space.is_host else np.empty(len(self.span), np.uint8)
        if staging is not None and is_read:
            self.memory.transfer(staging.ctypes.data, self.span.start, len(self.span))
        data = self.memory.mapped(self.span) if staging is None else staging
        first = self.words[0] - self.span.start
        return np.ndarray(self.shape, dtype_of(self.element), data, first, self.strides), staging


KernelView.host_type = Buffer
Memory.as_bytes = lambda memory, span: Buffer(u8, memory, (span.stop - span.start,), (1,), span.start)


def require_unmasked(array: object) -> None:
    """`np.ma.is_masked` fails on a structured array."""
    if isinstance(array, np.ma.MaskedArray) and b"\1" in np.ma.getmask(array).tobytes():
        raise TypeError("a buffer cannot hold an array's mask; use array.filled(...)")


_UNALIGNED = "this array's memory is not aligned for {}; pass a copy of it"


@functools.lru_cache(maxsize=4096)
def _describe(
    element: type, shape: tuple[int, ...], strides: tuple[int, ...], is_writable: bool
) -> tuple[ArrayType, tuple[int, ...], tuple[int, int], int]:
    """The form, the words after the address, the bytes that it reaches, and its alignment."""
    size, alignment, is_empty = size_of(element), alignment_of(element), 0 in shape
    # The stride of a single item means nothing, and must not select another instantiation.
    strides = tuple(
        stride if length > 1 and not is_empty else size for length, stride in zip(shape, strides, strict=True)
    )
    if any(stride % alignment for stride in strides):
        raise ValueError(_UNALIGNED.format(element.__name__))
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    low, high = sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches) + size
    known: list[int | None] = [None] * len(shape)
    if shape and strides[-1] == size:
        known[-1] = size
        if len(shape) > 1 and strides[-2] == shape[-1] * size and 1 < shape[-1] <= _MAX_KNOWN_ROW:
            known[-2] = strides[-2]
    longest = max(shape, default=0)
    form = ArrayType(
        element, tuple(known), is_writable, offset_kind(max(high - low, longest)), offset_kind(longest)
    )
    passed = (stride for stride, fixed in zip(strides, known, strict=True) if fixed is None)
    return form, (*shape, *passed), (0, 0) if is_empty else (low, high), alignment
