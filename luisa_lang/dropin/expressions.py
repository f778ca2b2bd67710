"""Arithmetic on whole arrays, which makes no array until a variable takes the result."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.sequences import NumberList
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.context import Symbolic, current
from lowering.ir.nodes import Space
from luisa_lang.dropin import lengths, whole
from luisa_lang.dropin.arrays import Methods, NumpyView, is_array
from luisa_lang.dropin.formulas import at_call
from luisa_lang.dropin.scratch import from_sequence, scratch
from luisa_lang.jit import scalars
from luisa_lang.types.strided import KernelView

runs_natively(__name__)


class Expression(Methods, Symbolic):
    """An array whose elements are computed as they are read. A variable takes a copy of it."""

    type_name = "array"
    __iter__, __len__ = whole.each, whole.length

    def __init__(
        self, shape: Sequence[Any], bounds: Sequence[Any], dtype: np.dtype[Any], item: Callable[[Any], Any]
    ) -> None:
        self.shape, self.bounds, self.dtype, self._item = tuple(shape), tuple(bounds), dtype, item
        self.ndim, self.born = len(shape), current().tick()
        self.named: NumpyView | None = None  # the copy that a variable has taken
        self.sources: list[tuple[NumpyView, bool]] = []
        """Each with whether it is read only at the position of the element that is being computed."""

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def describe(self) -> str:
        return "an array"

    def __getitem__(self, key: Any) -> Any:
        return stored(self)[key]


def arrays_may_overlap() -> bool:
    return getattr(evaluator().dialect, "arrays_overlap", True)


def named(array: Any) -> Any:
    if not isinstance(array, Expression):
        return array
    if array.named is None:
        array.named = stored(array)
    return array.named


def operand(value: Any) -> Any:
    """A number, a `NumpyView` or an `Expression`."""
    if isinstance(value, tuple | list | NumberList):
        return from_sequence(value)
    if isinstance(value, Expression) and value.named is not None:
        return value.named
    if isinstance(value, Expression):
        regions: list[Any] = [view._place_.region for view, _ in value.sources]
        if arrays_may_overlap() and any(region.space is Space.GLOBAL for region in regions):
            regions += evaluator().inputs.declared
        if any(getattr(region, "written_at", 0) > value.born for region in regions):
            cause = "an array is changed after this expression of it, and before the expression is used"
            raise CompileError(cause, "Give the expression to a variable first.")
    return NumpyView.of(value) if isinstance(value, KernelView) else value


class Reader:
    """An operand, broadcast to a shape. Calling it gives the element at a position."""

    def __init__(self, source: Any, shape: Sequence[Any] | None = None) -> None:
        self._source, own = source, getattr(source, "shape", ()) if is_array(source) else ()
        self.shape = tuple(own if shape is None else shape)
        self.ndim, self.size, extra = len(self.shape), math.prod(self.shape), len(self.shape) - len(own)
        if extra < 0:
            raise ValueError(f"an array of {len(own)} dimensions does not fit one of {self.ndim}")
        self._taken: list[int | None] = []  # for each of its axes, which of the position's
        for axis, (length, wanted) in enumerate(zip(own, self.shape[extra:], strict=True), start=extra):
            is_repeated = length is not wanted and lengths.is_one(length) and not lengths.is_one(wanted)
            self._taken.append(None if is_repeated else axis)
            if not is_repeated and length is not wanted:
                lengths.require_equal(length, wanted)

    def __call__(self, position: Sequence[Any]) -> Any:
        source, at = self._source, tuple(0 if axis is None else position[axis] for axis in self._taken)
        return (
            source._item(at) if isinstance(source, Expression) else source[at] if is_array(source) else source
        )


def _sources(array: Any, shape: Sequence[Any]) -> list[tuple[NumpyView, bool]]:
    is_whole = array.ndim == len(shape) and all(
        own is wanted or not lengths.is_one(own) or lengths.is_one(wanted)
        for own, wanted in zip(array.shape, shape, strict=True)
    )
    found = array.sources if isinstance(array, Expression) else [(array, True)]
    return [(view, is_aligned and is_whole) for view, is_aligned in found]


def combine(function: Callable[..., Any], dtype: np.dtype[Any], given: Sequence[Any]) -> Expression:
    """`function` of each position's elements."""
    operands = [*map(operand, given)]
    arrays = [array for array in operands if is_array(array)]
    axes = []
    for back in range(max(array.ndim for array in arrays), 0, -1):
        options = [(array.shape[-back], array.bounds[-back]) for array in arrays if array.ndim >= back]
        long = [option for option in options if not lengths.is_one(option[0])] or options
        axes.append(min(long, key=lambda option: (at_call(option[0]) is None, option[1] is None)))
    shape, bounds = [length for length, _ in axes], [bound for _, bound in axes]
    readers = [Reader(each, shape) for each in operands]
    result = Expression(shape, bounds, dtype, lambda at: function(*(read(at) for read in readers)))
    result.sources = [source for array in arrays for source in _sources(array, shape)]
    return result


def stored(array: Any) -> NumpyView:
    """A copy in scratch space."""
    array = operand(array)
    copy = scratch(array.shape, array.dtype, array.bounds)
    evaluator().call(whole.assign, copy, Reader(array))
    return copy


def size_bound(array: Any) -> Any:
    """On its number of elements, if the call knows one."""
    return None if any(bound is None for bound in array.bounds) else math.prod(array.bounds)


def flattened(array: Any) -> NumpyView:
    array = operand(array)
    result: NumpyView = evaluator().call(
        whole.flatten, scratch((array.size,), array.dtype, (size_bound(array),)), Reader(array)
    )
    return result


def converted(array: Any, dtype: np.dtype[Any]) -> Expression:
    return combine(lambda x: scalars.as_dtype(x, dtype), dtype, [array])


def gathered(array: Any, indices: Any) -> Any:
    array = operand(array)
    if not (isinstance(array, NumpyView) and array.ndim == 1 and is_array(indices)):
        return NotImplemented
    result = combine(array.__getitem__, array.dtype, [indices])
    result.sources.append((array, False))
    return result


def assign(target: NumpyView, value: Any) -> None:
    source = operand(value)
    if (
        isinstance(source, NumpyView)
        and source.is_aligned_with(target)
        and source._place_.is_same(target._place_)
    ):
        return  # as the second half of `a[i] += b`
    source = apart_from(target, source)
    if is_array(source) and source.dtype != target.dtype and target.dtype.kind == "i":
        source = converted(source, target.dtype)  # unlike a store of one number, this never raises
    evaluator().call(whole.assign, target, Reader(source, target.shape))


def apart_from(target: Any, value: Any) -> Any:
    """`value`, or a copy if storing to `target` could change it."""
    source = operand(value)
    if isinstance(target, NumpyView) and is_array(source):
        if any(_may_overtake(target, *found) for found in _sources(source, target.shape)):
            return stored(source)
    return source


def _may_overtake(target: NumpyView, source: NumpyView, is_aligned: bool) -> bool:
    """Whether storing elements one by one could change one of the source's before it is read."""
    own, other = target._place_.region, source._place_.region
    if own is other:
        return not (is_aligned and source.is_aligned_with(target))
    return own.space is other.space is Space.GLOBAL and arrays_may_overlap()
