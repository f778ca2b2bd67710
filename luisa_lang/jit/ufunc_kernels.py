"""A dispatch with a thread for each element of a result, to which the operands are broadcast."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from luisa_lang.intrinsics.threads import dispatch_id
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.kernel import Kernel, kernel

_MIN_ROW = 16
_MAX_ROW = 1 << 30


class Operand(NamedTuple):
    value: Any  # a number, or an array without the axes along which it repeats
    has_axis: tuple[bool, ...] | None  # for each of the result's; None for a number


def store_elementwise(function: Any, out: Any, operands: Sequence[Operand]) -> None:
    x, y, z = dispatch_id()
    at: list[Any] = [y, x][-out.ndim :] if out.ndim else []
    for length in out.shape[:-2][::-1]:
        z, index = divmod(z, length)
        at.insert(0, index)
    elements = [_element(operand, at) for operand in operands]
    dtypes = [operand.value.dtype if operand.has_axis is not None else None for operand in operands]
    out[tuple(at)] = function.for_element(elements, dtypes, out.dtype)


def dtype_of_result(function: Any, examples: Sequence[Any]) -> Any:
    return function.dtype_for(examples)


def _element(operand: Operand, at: list[Any]) -> Any:
    if operand.has_axis is None:
        return operand.value
    return operand.value[
        tuple([index for index, is_kept in zip(at, operand.has_axis, strict=True) if is_kept])
    ]


def commands(compiled: Kernel, function: Any, out: Buffer[Any], given: Sequence[Any]) -> list[Command]:
    """`compiled` is a kernel of `store_elementwise`."""
    if not out.size:
        return []
    arrays = [out, *(value for value in given if isinstance(value, Buffer))]
    axes = _merged(
        [
            (length, [_stride(array, back) for array in arrays])
            for back, length in enumerate(out.shape[::-1], 1)
        ][::-1]
    )
    if not axes:
        axes = [(1, [0] * len(arrays))]
    return [_command(compiled, function, arrays, given, *part) for part in _parts(axes, [0] * len(arrays))]


Axes = list[tuple[int, list[int]]]
"""Each one's length, and each array's stride along it."""


def _stride(array: Buffer[Any], back: int) -> int:
    return array.strides[-back] if back <= array.ndim and array.shape[-back] > 1 else 0


def _merged(axes: Axes) -> Axes:
    """As few as possible, the last being one along which threads are worth running side by side."""
    merged: Axes = []
    for length, strides in sorted((axis for axis in axes if axis[0] > 1), key=lambda axis: -abs(axis[1][0])):
        if merged and merged[-1][1] == [stride * length for stride in strides]:
            length *= merged.pop()[0]
        merged.append((length, strides))
    if merged and merged[-1][0] < _MIN_ROW:
        merged.append(merged.pop(max(range(len(merged)), key=lambda axis: merged[axis][0])))
    return merged


def _parts(axes: Axes, offsets: list[int]) -> list[tuple[Axes, list[int]]]:
    """Each fits a dispatch."""
    lengths = [length for length, _ in axes]
    if max(*lengths, math.prod(lengths[:-2])) <= _MAX_ROW:
        return [(axes, offsets)]
    axis = lengths.index(max(lengths))
    half, strides = lengths[axis] // 2, axes[axis][1]
    first, second = (
        [*axes[:axis], (length, strides), *axes[axis + 1 :]] for length in (half, lengths[axis] - half)
    )
    return _parts(first, offsets) + _parts(
        second, [at + half * stride for at, stride in zip(offsets, strides, strict=True)]
    )


def _command(
    compiled: Kernel,
    function: Any,
    arrays: list[Buffer[Any]],
    given: Sequence[Any],
    axes: Axes,
    offsets: list[int],
) -> Command:
    operands = []
    for number, (array, offset) in enumerate(zip(arrays, offsets, strict=True)):
        has_axis = tuple(not number or strides[number] != 0 for _, strides in axes)
        kept = [
            (length, strides[number]) for (length, strides), has in zip(axes, has_axis, strict=True) if has
        ]
        shape, steps = tuple(length for length, _ in kept), tuple(stride for _, stride in kept)
        operands.append(
            Operand(
                Buffer(array.element, array.memory, shape, steps, array._place_.offset + offset),
                has_axis,
            )
        )
    out, remaining = operands[0].value, iter(operands[1:])
    bound = compiled(
        function, out, [next(remaining) if isinstance(x, Buffer) else Operand(x, None) for x in given]
    )
    return bound.dispatch(out.shape[-1], math.prod(out.shape[-2:-1]), math.prod(out.shape[:-2]))


class _Same:
    @staticmethod
    def for_element(elements: Sequence[Any], *dtypes: Any) -> Any:
        return elements[0]


_copy = kernel(store_elementwise)


def copying(target: Buffer[Any], source: Any) -> list[Command]:
    return commands(_copy, _Same, target, [source])
