"""Broadcasting, and functions that are applied to each element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.shapes import is_same
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import ir_of, select
from bytecode_frontend.values.context import current
from bytecode_frontend.values.numbers import Number
from luisa_lang.jit import numbers
from luisa_lang.jit.arrays.fusion import Selection
from luisa_lang.jit.arrays.overlaps import is_same_view
from luisa_lang.jit.arrays.statements import cost_of
from luisa_lang.jit.arrays.values import Array, ArrayValue, Expression, Lengths, Source, is_known, long_axes
from luisa_lang.jit.numbers import Dtype
from luisa_lang.jit.scalars import is_scalar
from luisa_lang.jit.unit import raise_if

runs_natively(__name__)

_MISMATCH = "operands could not be broadcast together with shapes"
_MAX_REPEATED = 3  # operations, in an operand that is computed again for each row


def dtype_of(value: Any) -> Dtype:
    return value.dtype if isinstance(value, ArrayValue) else numbers.dtype_of(value)


def as_array(value: Any) -> Any:
    """An `ArrayValue`, which the library uses as NumPy's arrays are used. A number has no dimensions."""
    if isinstance(value, ArrayValue):
        return value
    if is_scalar(value):
        return Expression(numbers.dtype_of(value), (), lambda _: value, (), is_linear=True)
    array: ArrayValue = evaluator().call(np.array, value)
    return array


def generated(
    shape: Sequence[Any], dtype: Any, element: Callable[[Lengths], Any], *read: Any, is_fortran: bool = False
) -> Expression:
    """An expression whose elements come from anywhere in the arrays that it `read`s."""
    sources = [source._replace(is_aligned=False) for array in read for source in array.sources]
    stretches = [condition for array in read for condition in array.stretches]
    return Expression(np.dtype(dtype), tuple(shape), element, sources, stretches, is_fortran, len(shape) <= 1)


def cheap(value: Any) -> Any:
    """As an array whose elements may be read many times, or never."""
    array = as_array(value)
    if isinstance(array, Array) or not (array.sources or array.ndim):
        return array
    cost = cost_of(array)
    return array if cost.is_pure and cost.operations <= _MAX_REPEATED else array.stored()


def pure(value: Any) -> ArrayValue:
    """As an array of which some elements may never be read."""
    array: ArrayValue = as_array(value)
    return array if isinstance(array, Array) or cost_of(array).is_pure else array.stored()


def broadcast_shape(*shapes: Lengths) -> Lengths:
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        length, *others = [s[axis] for s in shapes if len(s) >= -axis and not is_known(s[axis], 1)] or [1]
        for other in others:
            if not is_same(other, length):
                clashes = (length != other) & (length != 1) & (other != 1)
                raise_if(clashes, ValueError, f"{_MISMATCH} {' '.join(map(str, shapes))}")
                if type(length) is not int:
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
    array = cheap(array) if is_repeated else array

    def element(index: Lengths) -> Any:
        own, decided = index[len(index) - len(pairs) :], current().builder.decided
        known = (flag if (truth := decided(ir_of(flag))) is None else truth for flag in flags)
        return array.at((*[0] * (array.ndim - len(pairs)), *map(select, known, [0] * len(own), own)))

    sources = [Source(x.array, False, True) if is_repeated else x for x in array.sources]
    stretches = [*array.stretches, *(flag for flag in flags if isinstance(flag, Number))]
    is_linear = not array.ndim or (array.is_linear and not is_repeated)
    return Expression(array.dtype, shape, element, sources, stretches, array.is_fortran, is_linear)


def fitted(array: ArrayValue, shape: Lengths) -> ArrayValue:
    """`array`, broadcast to the shape that it is assigned to."""
    padded = (*[1] * (array.ndim - len(shape)), *shape)
    for own, wanted in zip(array.shape[::-1], padded[::-1], strict=False):
        if not is_same(own, wanted):
            message = f"could not broadcast input array from shape {array.shape} into shape {shape}"
            raise_if((own != wanted) & (own != 1), ValueError, message)
    return stretched(array, shape)


def elementwise(function: Callable[..., Any], dtype: Any, *operands: Any, reads: Sequence[Any] = ()) -> Any:
    """`function` of each element, or of the numbers themselves if no operand has dimensions.

    It also `reads` some arrays in memory, at any index.
    """
    given = [*map(as_array, operands)]
    if not any(array.ndim for array in given):
        return numbers.converted(function(*(array.at(()) for array in given)), np.dtype(dtype))
    if not reads and (selection := _of_selections(function, dtype, given)) is not None:
        return selection
    shape = broadcast_shape(*(array.shape for array in given))
    arrays = [stretched(array, shape) for array in given]
    sources = [*(x for array in arrays for x in array.sources), *(Source(x, False) for x in reads)]
    orders = {array.is_fortran for array in given if len(long_axes(array.shape)) > 1}
    return Expression(
        np.dtype(dtype),
        shape,
        lambda index: function(*(array.at(index) for array in arrays)),
        [*{(id(x.array), *x[1:]): x for x in sources}.values()],
        [*{x.ir: x for array in arrays for x in array.stretches}.values()],
        orders == {True},
        all(array.is_linear for array in arrays),
    )


def _of_selections(function: Callable[..., Any], dtype: Any, given: Sequence[ArrayValue]) -> Selection | None:
    """If one mask has selected all the operands, it can select from the results instead."""
    chosen = [x for x in given if isinstance(x, Selection)]
    if not chosen or any(x.ndim and not isinstance(x, Selection) for x in given):
        return None
    mask = chosen[0].parts()[1]
    if not all(is_same_array(mask, x.parts()[1]) for x in chosen):
        return None
    values = elementwise(function, dtype, *(x.parts()[0] if isinstance(x, Selection) else x for x in given))
    keys = frozenset(key for x in chosen for key in x.keys)
    return Selection(resized(values, mask.shape), mask, keys) if cost_of(values).is_pure else None


def resized(array: Any, shape: Lengths) -> ArrayValue:
    """For a shape that is known to be its own, so that nothing needs to be broadcast."""
    if isinstance(array, Array):
        return replace(array, shape=shape)
    return Expression(
        array.dtype, shape, array.at, array.sources, array.stretches, array.is_fortran, array.is_linear
    )


def is_same_array(a: Any, b: Any) -> bool:
    """Whether they surely have the same elements."""
    if isinstance(a, Array) and isinstance(b, Array):
        return is_same_view(a, b)
    if isinstance(a, Expression) and isinstance(b, Expression) and a.formula and a is not b:
        return len(a.formula) == len(b.formula) and all(map(is_same_array, a.formula, b.formula))
    return is_same(a, b)
