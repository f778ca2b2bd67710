"""Broadcasting, ufuncs, assignment, and the loops that reduce an array."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.shapes import is_same
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import ir_of, select
from bytecode_frontend.values.context import current
from bytecode_frontend.values.join_shape import Copies
from bytecode_frontend.values.numbers import Number
from lowering.ir import ops
from luisa_lang.jit import numbers
from luisa_lang.jit.arrays.values import (
    Array,
    Arrays,
    ArrayValue,
    Expression,
    Lengths,
    Source,
    each_index,
    empty,
    fill,
    form_of,
    is_known,
)
from luisa_lang.jit.native import machine
from luisa_lang.jit.numbers import Dtype
from luisa_lang.jit.scalars import is_scalar
from luisa_lang.jit.unit import raise_if, rules, unit

runs_natively(__name__)

_MISMATCH = "operands could not be broadcast together with shapes"


def dtype_of(value: Any) -> Dtype:
    return value.dtype if isinstance(value, ArrayValue) else numbers.dtype_of(value)


def as_array(value: Any) -> ArrayValue:
    """A number becomes an array without dimensions."""
    if isinstance(value, ArrayValue):
        return value
    if is_scalar(value):
        return Expression(numbers.dtype_of(value), (), lambda _: value, ())
    array: ArrayValue = evaluator().call(np.array, value)
    return array


def generated(shape: Sequence[Any], dtype: Any, element: Callable[[Lengths], Any], *read: Any) -> Expression:
    """An expression whose elements come from anywhere in the arrays that it `read`s."""
    sources = [Source(source.array, False) for array in read for source in array.sources]
    return Expression(np.dtype(dtype), tuple(shape), element, sources)


def broadcast_shape(*shapes: Lengths) -> Lengths:
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        length, *others = [s[axis] for s in shapes if len(s) >= -axis and not is_known(s[axis], 1)] or [1]
        for other in others:
            if not is_same(other, length):
                clashes = (length != other) & (length != 1) & (other != 1)
                raise_if(clashes, ValueError, f"{_MISMATCH} {' '.join(map(str, shapes))}")
                length = other if type(other) is int else select(length == 1, other, length)
        result.append(length)
    return tuple(result)


def stretched(array: ArrayValue, shape: Lengths) -> ArrayValue:
    """`array`, broadcast to a shape that it is known to fit."""
    pairs = [*zip(array.shape[::-1], shape[::-1], strict=False)][::-1]
    flags = [False if is_same(own, wanted) else own == 1 for own, wanted in pairs]
    is_repeated = array.ndim < len(shape) or any(flag is True for flag in flags)
    if array.ndim == len(shape) and all(flag is False for flag in flags):
        return array
    if is_repeated and isinstance(array, Expression) and array.sources:
        array = array.stored()  # or each element would be computed again and again

    def element(index: Lengths) -> Any:
        own, decided = index[len(index) - len(pairs) :], current().builder.decided
        known = (flag if (truth := decided(ir_of(flag))) is None else truth for flag in flags)
        return array.at((*[0] * (array.ndim - len(pairs)), *map(select, known, [0] * len(own), own)))

    sources = [Source(x.array, x.is_aligned and not is_repeated) for x in array.sources]
    stretches = [*array.stretches, *(flag for flag in flags if isinstance(flag, Number))]
    return Expression(array.dtype, shape, element, sources, stretches, array.is_fortran)


def elementwise(function: Callable[..., Any], dtype: Any, *operands: Any) -> Any:
    """`function` of each element, or of the numbers themselves if no operand has dimensions."""
    given = [*map(as_array, operands)]
    if not any(array.ndim for array in given):
        return numbers.converted(function(*(array.at(()) for array in given)), np.dtype(dtype))
    shape = broadcast_shape(*(array.shape for array in given))
    arrays = [stretched(array, shape) for array in given]
    return Expression(
        np.dtype(dtype),
        shape,
        lambda index: function(*(array.at(index) for array in arrays)),
        [source for array in arrays for source in array.sources],
        [condition for array in arrays for condition in array.stretches],
        len(shape) > 1
        and all(array.is_fortran for array in given if array.ndim > 1)
        and any(x.ndim > 1 for x in given),
    )


def call_ufunc(ufunc: np.ufunc, *operands: Any, out: Any = None) -> Any:
    if len(operands) > ufunc.nin:
        *operands, out = operands  # type: ignore[assignment]
    given, apply = [x if is_scalar(x) else as_array(x) for x in operands], rules().apply
    if unit().is_kernel and out is not None:  # it has no cheap test for overlap
        given = [
            x.copied()
            if x is not out and any(may_overlap(out, y.array) for y in getattr(x, "sources", ()))
            else x
            for x in given
        ]
    dtypes, given = rules().resolve(ufunc, given)
    result = elementwise(lambda *xs: apply(ufunc, xs, dtypes), dtypes[-1], *given)
    if out is None:
        return result
    (out,) = out if type(out) is tuple else (out,)
    if not np.can_cast(dtypes[-1], out.dtype, "same_kind"):
        raise TypeError(
            f"cannot store the {dtypes[-1]} result of `{ufunc.__name__}` in an array of {out.dtype}"
        )
    assign(out, result)
    return out


def assign(target: Array, value: Any) -> None:
    """As `target[...] = value`, which reads all of `value` before it writes."""
    given = as_array(value)
    if isinstance(given, Array) and _is_same_view(target, given):
        return
    source = fitted(given, target.shape)
    near = [x for x in source.sources if may_overlap(target, x.array)]
    suspects = [x for x in near if not (x.is_aligned and _is_same_view(target, x.array))]
    # An update must read each element just before it writes it, or it could not be made atomic.
    is_tiny = type(target.size) is int and target.size <= machine.MAX_UNROLLED
    if suspects and (is_tiny or (unit().is_kernel and len(suspects) == len(near))):
        fill(target, source.copied())
        return
    hazards = [overlap(target, *each) for each in suspects]
    if not (hazards := [hazard for hazard in hazards if hazard is not False]):
        fill(target, source)
        return
    needs_copy = functools.reduce(operator.or_, hazards)
    if unit().parallel_loop:  # the dependence analysis must see which array is written
        machine.either(needs_copy, lambda: fill(target, source.copied()), lambda: fill(target, source))
        return
    shape = Arrays(form_of(target)._replace(strides=_shared_strides(target)))
    words = machine.either(
        needs_copy,
        lambda: shape.send(empty(target.shape, target.dtype, target.is_fortran), Copies()),
        lambda: shape.send(target, Copies()),
    )
    written = replace(shape.receive(iter(words)), shape=target.shape)
    fill(written, source)
    machine.either(needs_copy, lambda: fill(target, written))


def _shared_strides(target: Array) -> tuple[int | None, ...]:
    """Those that are known of both the target and a new array in its order."""
    inner = 0 if target.is_fortran else target.ndim - 1
    return tuple(stride if axis == inner else None for axis, stride in enumerate(form_of(target).strides))


def fitted(array: ArrayValue, shape: Lengths) -> ArrayValue:
    """`array`, broadcast to the shape that it is assigned to."""
    padded = (*[1] * (array.ndim - len(shape)), *shape)
    for own, wanted in zip(array.shape[::-1], padded[::-1], strict=False):
        if not is_same(own, wanted):
            message = f"could not broadcast input array from shape {array.shape} into shape {shape}"
            raise_if((own != wanted) & (own != 1), ValueError, message)
    return stretched(array, shape)


def may_overlap(a: Array, b: Array) -> bool:
    earlier, later = sorted((a, b), key=lambda array: array.place.region.serial)
    return earlier.place.region is later.place.region or not later.is_new


def _is_same_view(a: Array, b: Array) -> bool:
    alike = a.dtype == b.dtype and a.ndim == b.ndim and a.place.is_same(b.place)
    return alike and all(map(is_same, (*a.shape, *a.strides), (*b.shape, *b.strides)))


def overlap(target: Array, source: Array, is_aligned: bool) -> Any:
    is_one_region = target.place.region is source.place.region
    starts = (array.offset if is_one_region else array.address for array in (target, source))
    (start, end), (other_start, other_end) = map(extent, (target, source), starts)
    overlaps = (start < other_end) & (other_start < end)
    loop = unit().parallel_loop
    if loop and not is_one_region and all(x.place.region in loop.arrays for x in (target, source)):
        overlaps &= Number(current().builder.emit(ops.MAY_ALIAS), bool)
    if not (is_aligned and source.ndim == target.ndim and source.itemsize == target.itemsize):
        return overlaps
    pairs = zip(
        (start, *target.shape, *target.strides), (other_start, *source.shape, *source.strides), strict=True
    )
    return overlaps & functools.reduce(operator.or_, (a != b for a, b in pairs))


def extent(array: Array, start: Any = None) -> tuple[Any, Any]:
    start = array.address if start is None else start
    if array.is_dense:
        return start, start + array.nbytes
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    low, high = (sum(select(test(x, 0), x, 0) for x in reaches) for test in (operator.lt, operator.gt))
    return start + low, start + high + array.itemsize


def fold(array: ArrayValue, step: Callable[..., Any], *initial: Any, is_free: bool = False) -> Any:
    """`step` takes the numbers so far and an element. They keep the types of the initial ones.

    The elements come in C order, unless that `is_free`, as for a reduction.
    """
    dtypes = [*map(numbers.dtype_of, initial)]

    def packed(values: Any) -> list[Any]:
        values = values if isinstance(values, tuple) else (values,)
        return [word for pair in zip(values, dtypes, strict=True) for word in numbers.words_of(*pair)]

    def unpacked(words: Sequence[Any]) -> tuple[Any, ...]:
        left = iter(words)
        return tuple(numbers.from_words([next(left) for _ in numbers.types_for(x)], x) for x in dtypes)

    def visit(index: Lengths, *words: Any) -> list[Any]:
        return packed(step(*unpacked(words), array.at(index)))

    result = unpacked(
        each_index(
            array.shape,
            visit,
            *packed(initial),
            is_fortran=is_free and array.is_fortran and rules().follows_python,
            is_free=is_free,
        )
    )
    return result if len(result) > 1 else result[0]


def has_element(array: ArrayValue, truth: bool) -> Any:
    """Whether some element is true, or false. It stops at the first."""
    builder = current().builder
    done = builder.label()

    def visit(index: Lengths) -> None:
        with builder.when(ir_of(numbers.converted(array.at(index), numbers.BOOL) == truth)):
            builder.jump(done, [ir_of(True)])

    each_index(array.shape, visit)
    builder.jump(done, [ir_of(False)])
    return Number(builder.land(done)[0], bool)
