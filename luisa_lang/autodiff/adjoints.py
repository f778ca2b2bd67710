"""The memory in which a tape's gradients collect: for each array, another of the same layout."""

import bisect
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from bytecode_frontend.values.kinds import IR_TYPES, i64, u8, u64
from bytecode_frontend.values.text import noun
from luisa_lang.autodiff.arrays import DifferentiableArray
from luisa_lang.autodiff.saving import Saved, restore
from luisa_lang.autodiff.trees import add_floats
from luisa_lang.functions import copy
from luisa_lang.intrinsics.threads import dispatch_id
from luisa_lang.runtime.arrays import as_array, view
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.device import Device
from luisa_lang.runtime.kernel import kernel
from luisa_lang.runtime.spans import intersect, united
from luisa_lang.runtime.staging import ALIGNMENT
from luisa_lang.types.layout import Element, cells_of

_ROW = 1 << 30

Array = Buffer[Any] | DifferentiableArray


def has_floats(element: Element) -> bool:
    kinds = [element] if element in IR_TYPES else [kind for _, kind in cells_of(element)]
    return any(IR_TYPES[kind].is_float for kind in kinds)


def is_untyped(array: Array) -> bool:
    """Whether it is the memory of a tree, whose bytes may be those of floats."""
    return isinstance(array, Buffer) and array.element is u8 and array.memory.is_resident


def float_array(given: object, what: str) -> Array:
    array = given if isinstance(given, DifferentiableArray) else as_array(given)
    if array is None:
        raise TypeError(f"{what} must be a buffer, an array or a field, not {noun(given)}")
    memory_of(array, what)
    if not has_floats(array.element):
        raise TypeError(f"{what} must hold floats, not {array.element.__name__}")
    return array


def memory_of(array: Array, what: str = "this") -> Buffer[Any]:
    return array._storage_(what) if isinstance(array, DifferentiableArray) else array


class Adjoints:
    """Arrays that overlap form a group, whose adjoints overlap likewise."""

    def __init__(self, device: Device, arrays: Iterable[Buffer[Any]]) -> None:
        self._device, self.spans = device, united(array.span for array in arrays if array.span)
        self._starts = [span.start for span in self.spans]
        self._memory: dict[int, Buffer[Any]] = {}

    def group(self, span: range) -> int:
        return bisect.bisect_right(self._starts, span.start) - 1

    def is_new(self, array: Buffer[Any]) -> bool:
        """Whether it is a group by itself, which has no memory yet."""
        group = self.group(array.span)
        return group not in self._memory and self.spans[group] == array.span

    def of(self, array: Buffer[Any], is_cleared: bool = True) -> Buffer[Any]:
        if not array.span:
            return self._device.create_buffer(array.element, array.shape)
        span = self.spans[group := self.group(array.span)]
        if group not in self._memory:
            count = -(-(len(span) + span.start % ALIGNMENT) // 8)
            is_pool = bool(array.memory.usage)  # most of its pages are never touched
            create: Any = self._device.create_buffer if is_pool else self._device.create_unfilled
            words = self._memory[group] = create(u64, (count,))
            if is_cleared and not is_pool:  # by a kernel, as the system would do it page by page
                self._device.stream.submit(clear_adjoint(words, count > _ROW).dispatch(_rows_of(count)))
        offset = array.words[0] - span.start + span.start % ALIGNMENT
        return Buffer(array.element, self._memory[group].memory, array.shape, array.strides, offset)

    def weights(self, loss: Array, seed: object) -> Buffer[Any]:
        """The seed, as a buffer of the loss's type and shape."""
        if seed is None and (loss.size != 1 or len(cells_of(loss.element)) != 1):
            raise ValueError("this loss has more than one number, so give a weight for each with seed=")
        given = as_array(seed)
        if given is not None and given.memory.space is self._device.space:
            if given.size and given.element is not loss.element and given.dtype.base == loss.dtype.base:
                with suppress(ValueError):  # its matrices may lie by rows, and are then copied
                    given = view(given, loss.element)
            if (given.element, given.shape) == (loss.element, loss.shape):
                is_rewound = any(intersect(given.span, span) for span in self.spans)
                return self._copy(given) if is_rewound else given
        weights = self._device.create_buffer(loss.element, loss.shape)
        if given is not None or isinstance(seed, list | DifferentiableArray):
            weights.copy_from(seed if given is None else given)
        else:
            weights.fill(1 if seed is None else seed)
        return weights

    def _copy(self, array: Buffer[Any]) -> Buffer[Any]:
        out = self._device.create_buffer(array.element, array.shape)
        self._device.stream.submit(add_seed(out, array, array.size > _ROW).dispatch(_rows_of(array.size)))
        return out

    def _elements(self, array: Array) -> Any:
        adjoint = self.of(memory_of(array))
        return array._over_(adjoint) if isinstance(array, DifferentiableArray) else adjoint

    def take(self, array: Array) -> Buffer[Any]:
        """Its adjoints in a new buffer. Zeros are left."""
        out = self._device.create_buffer(array.element, array.shape)
        take = take_adjoint(self._elements(array), out, array.size > _ROW)
        self._device.stream.submit(take.dispatch(_rows_of(array.size)))
        return out

    def clear(self, array: Array, used: Iterable[range]) -> None:
        """`used` are the addresses of the array that hold anything."""
        if not isinstance(array, Buffer) or array.nbytes != len(array.span):
            self.take(array)
            return
        distance = self.of(array).span.start - array.span.start
        restore(
            self._device.stream, [Saved(range(x.start + distance, x.stop + distance), None) for x in used]
        )

    def add(self, loss: Array, given: Buffer[Any]) -> None:
        target = self._elements(loss)
        if is_untyped(loss):  # it has been taken, so this adds to zeros
            self._device.stream.submit(copying(target, given))
            return
        if isinstance(target, Buffer) and target.flattened().ndim == given.flattened().ndim == 1:
            target, given = target.flattened(), given.flattened()
        self._device.stream.submit(add_seed(target, given, loss.size > _ROW).dispatch(_rows_of(loss.size)))

    def result(self, source: Array) -> Buffer[Any]:
        if not isinstance(source, DifferentiableArray):
            return self.of(source)
        out = self._device.create_buffer(source.element, source.shape)
        self._device.run(source._gather_(self.of(memory_of(source)), out))
        return out


def _rows_of(count: int) -> tuple[int, int]:
    return min(count, _ROW), -(-count // _ROW)


def _number(has_rows: bool) -> Any:
    """This thread's position in a dispatch of `_rows_of` size. A single row needs no 64-bit arithmetic."""
    return i64(dispatch_id().y) * _ROW + dispatch_id().x if has_rows else dispatch_id().x


@kernel
def clear_adjoint(words: Any, has_rows: bool) -> None:
    if (number := _number(has_rows)) < len(words):
        words[number] = 0


def _index(number: Any, array: Any) -> tuple[Any, ...]:
    index: tuple[Any, ...] = ()
    for length in array.shape[:0:-1]:
        number, index = number // length, (number % length, *index)
    return (number, *index)[: array.ndim]


@kernel
def add_seed(adjoint: Any, seed: Any, has_rows: bool) -> None:
    if (number := _number(has_rows)) < seed.size:
        index = _index(number, seed)
        old, added = adjoint[index], seed[index]
        adjoint[index] = old + added if isinstance(old, complex) else add_floats(old, added)


@kernel
def take_adjoint(adjoint: Any, zeros: Any, has_rows: bool) -> None:
    if (number := _number(has_rows)) < zeros.size:
        index = _index(number, zeros)
        adjoint[index], zeros[index] = copy(zeros[index]), copy(adjoint[index])


@kernel
def copy_elements(target: Any, source: Any, has_rows: bool) -> None:
    if (number := _number(has_rows)) < target.size:
        index = _index(number, target)
        target[index] = source[index]


def copying(target: Buffer[Any], source: Any) -> Command:
    return copy_elements(target, source, target.size > _ROW).dispatch(_rows_of(target.size))


@kernel
def add_elements(target: Any, source: Any, has_rows: bool) -> None:
    if (number := _number(has_rows)) < target.size:
        index = _index(number, target)
        target[index] += target.element(source[index])


def adding(target: Buffer[Any], source: Buffer[Any]) -> Command:
    return add_elements(target, source, target.size > _ROW).dispatch(_rows_of(target.size))
