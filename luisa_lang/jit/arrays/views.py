"""The functions that give another view of an array's memory."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast, select
from bytecode_frontend.values.join_shape import Copies
from bytecode_frontend.values.numbers import Number
from luisa_lang.jit.arrays import elementwise
from luisa_lang.jit.arrays.elementwise import as_array
from luisa_lang.jit.arrays.statements import least, linear_index, may_stretch, most, ravelled, unravelled
from luisa_lang.jit.arrays.values import (
    Array,
    Arrays,
    ArrayValue,
    Lengths,
    View,
    as_length,
    dense_strides,
    form_of,
    long_axes,
    product,
)
from luisa_lang.jit.complexes import parts
from luisa_lang.jit.native import machine
from luisa_lang.jit.numbers import as_dtype
from luisa_lang.jit.unit import raise_if, rules, unit, unsupported

runs_natively(__name__)


def as_shape(*lengths: Any) -> tuple[Any, ...]:
    (first, *others) = lengths
    if others or not isinstance(first, tuple | list):
        return lengths
    return tuple(first)


def known_axis(axis: Any, ndim: int) -> int:
    if isinstance(axis, Number):
        raise unsupported("an axis that is known only at run time")
    return int(normalize_axis_index(operator.index(axis), ndim))


def known_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """None stands for all."""
    given = range(ndim) if axis is None else axis if isinstance(axis, tuple | list) else (axis,)
    axes = tuple(known_axis(x, ndim) for x in given)
    if len(set(axes)) < len(axes):
        raise ValueError("duplicate value in 'axis'")
    return axes


def is_constant(number: Any) -> bool:
    return type(number) is int


def transpose(a: Any, *given: Any, axes: Any = None) -> Any:
    array, given = as_array(a), given or (axes,)
    order = known_axes(as_shape(*given), array.ndim) if given != (None,) else range(array.ndim)[::-1]
    if len(order) != array.ndim:
        raise ValueError("axes don't match array")
    is_reversed, is_kept = [*order] == sorted(order, reverse=True), [*order] == sorted(order)

    def in_memory(base: Array) -> Array:
        shape, strides = ([x[n] for n in order] for x in (base.shape, base.strides))
        return base.transposed() if is_reversed else base.view(shape, strides, base.is_dense and is_kept)

    if isinstance(array, Array):
        return in_memory(array)
    shape = [array.shape[n] for n in order]
    view = View(
        array, shape, lambda index: tuple(index[order.index(n)] for n in range(len(order))), in_memory
    )
    view.is_fortran = len(long_axes(view.shape)) > 1 and array.is_fortran != is_reversed
    return view


def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    ndim = as_array(a).ndim
    moved = dict(zip(known_axes(destination, ndim), known_axes(source, ndim), strict=True))
    others = (axis for axis in range(ndim) if axis not in moved.values())
    return transpose(a, tuple(moved[axis] if axis in moved else next(others) for axis in range(ndim)))


def swapaxes(a: Any, axis1: Any, axis2: Any) -> Any:
    order, i, j = [*range(a.ndim)], known_axis(axis1, a.ndim), known_axis(axis2, a.ndim)
    order[i], order[j] = j, i
    return transpose(a, tuple(order))


def contiguous(a: Any) -> Any:
    """A view if it turns out to be dense, and otherwise a copy."""
    array = as_array(a)
    if not isinstance(array, Array):
        return array.copied()
    if array.is_dense:
        return array
    view = array.view(array.shape, dense_strides(array.shape, array.itemsize), is_dense=True)
    shape = Arrays(form_of(view))
    words = machine.either(
        is_dense(array), lambda: shape.send(view, Copies()), lambda: shape.send(array.copied(), Copies())
    )
    result: Array = shape.receive(iter(words))
    return replace(result, shape=view.shape, strides=view.strides)


def is_dense(array: Array) -> Any:
    axes = zip(array.shape, array.strides, dense_strides(array.shape, array.itemsize), strict=True)
    return array.is_dense or functools.reduce(operator.and_, ((n <= 1) | (a == b) for n, a, b in axes), True)


def reshape(a: Any, *given: Any, shape: Any = None) -> Any:
    array, given = as_array(a), as_shape(*(given or (shape,)))
    wanted = [*map(as_length, given)]
    known = product([select(length < 0, 1, length) for length in wanted])
    lengths = tuple(
        select(x < 0, array.size // select(known == 0, 1, known), x) if (x < 0) is not False else x
        for x in wanted
    )
    is_wrong = (product(lengths) != array.size) | (sum(length < 0 for length in wanted) > 1)
    is_wrong |= (known == 0) & functools.reduce(operator.or_, (length < 0 for length in wanted), False)
    raise_if(is_wrong, ValueError, "total size of new array must be unchanged")
    is_eager = unit().is_kernel or not rules().follows_python or getattr(array, "is_dense", False)
    return _reshaped(array.stored(), lengths) if is_eager else _in_order(array, lengths, _reshaped)


def _in_order(array: ArrayValue, shape: Lengths, in_memory: Callable[[Array, Lengths], Array]) -> View:
    """The same elements in C order."""

    def mapped(index: Lengths) -> Lengths:
        position = ravelled(index, shape)
        is_linear = array.is_linear and may_stretch(array) is False
        return linear_index(position, array.ndim) if is_linear else unravelled(position, array.shape)

    view = View(array, shape, mapped, lambda base: in_memory(base, shape))
    view.is_fortran, view.is_linear, view.is_temporary = False, True, False
    return view


def _reshaped(array: Array, shape: Lengths) -> Array:
    """As in NumPy, it is a view unless a new axis would have to step over a gap."""
    dense = dense_strides(shape, array.itemsize)
    if array.is_dense or not rules().follows_python:
        packed: Array = contiguous(array)
        return packed.view(shape, dense, is_dense=True)
    counts, old_counts = dense_strides(shape, 1), dense_strides(array.shape, 1)  # of elements, for a step
    fits, following = True, 0  # the stride that would continue the inner axes
    for length, stride, count in [*zip(array.shape, array.strides, old_counts, strict=True)][::-1]:
        is_boundary = functools.reduce(operator.or_, (count == x for x in counts), count == 1)
        fits &= (length == 1) | is_boundary | (stride == following)
        following = select(length == 1, following, length * stride)
    steps = (unravelled(count, array.shape) for count in counts)
    view = array.view(shape, [sum(map(operator.mul, step, array.strides)) for step in steps])
    joined = Arrays(form_of(view)._replace(strides=(None,) * len(shape), is_dense=False))
    words = machine.either(
        fits,
        lambda: joined.send(view, Copies()),
        lambda: joined.send(array.copied().view(shape, dense, is_dense=True), Copies()),
    )
    chosen: Array = joined.receive(iter(words))
    return replace(chosen, shape=shape)


def ravel(a: Any) -> Any:
    array = as_array(a)
    is_lazy = not (isinstance(array, Array) or unit().is_kernel)
    return _in_order(array, (array.size,), _ravelled) if is_lazy else _ravelled(array, (array.size,))


def _ravelled(array: Any, shape: Lengths) -> Array:
    dense: Array = contiguous(array)
    return dense.view(shape, [array.itemsize])


def flat(a: Any) -> Any:
    """For reading its elements in order."""
    array = as_array(a)
    if array.ndim == 1:
        return array
    is_eager = unit().is_kernel or getattr(array, "is_dense", False)
    return ravel(array) if is_eager else _in_order(array, (array.size,), _ravelled)


def flat_view(a: Any) -> Any:
    """As `a.flat`, through which `a` can be changed."""
    array = as_array(a).stored()
    if not (array.is_dense or array.ndim == 1):
        raise unsupported("`flat` for an array that may have gaps")
    return flat(array)


def expand_dims(a: Any, axis: Any) -> Any:
    array = as_array(a)
    ndim = array.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    added = known_axes(axis, ndim)
    return _with_axes(array, [None if n in added else n - sum(x < n for x in added) for n in range(ndim)])


def squeeze(a: Any, axis: Any = None) -> Any:
    array = as_array(a)
    if axis is None and any(type(length) is not int for length in array.shape):
        return NotImplemented
    gone = (
        known_axes(axis, array.ndim) if axis is not None else {*range(array.ndim)} - {*long_axes(array.shape)}
    )
    for each in gone:
        raise_if(
            array.shape[each] != 1,
            ValueError,
            "cannot select an axis to squeeze out which has size not equal to one",
        )
    return _with_axes(array, [n for n in range(array.ndim) if n not in gone])


def _with_axes(array: ArrayValue, axes: Sequence[int | None]) -> ArrayValue:
    """In their old order. Those that are left out have one element, and so has each new one."""
    shape = tuple(1 if axis is None else array.shape[axis] for axis in axes)

    def in_memory(base: Array) -> Array:
        strides = [0 if axis is None else base.strides[axis] for axis in axes]
        return base.view(
            shape, dense_strides(shape, base.itemsize) if base.is_dense else strides, base.is_dense
        )

    def mapped(index: Lengths) -> Lengths:
        return tuple(index[axes.index(axis)] if axis in axes else 0 for axis in range(array.ndim))

    return in_memory(array) if isinstance(array, Array) else View(array, shape, mapped, in_memory)


def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    array = moveaxis(as_array(a).stored(), (axis1, axis2), (-2, -1))
    row, column = most(-offset, 0), most(offset, 0)
    length = most(least(array.shape[-2] - row, array.shape[-1] - column), 0)
    place = array.place_of((*[0] * (array.ndim - 2), row * (length > 0), column * (length > 0)))
    strides = (*array.strides[:-2], array.strides[-2] + array.strides[-1])
    view: Array = array.view((*array.shape[:-2], length), strides, place=place, is_writable=False)
    return view


def writable(array: Array, is_writable: bool = True) -> Array:
    return replace(array, is_writable=is_writable)


def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    array, windows = as_array(x).stored(), as_shape(window_shape)
    shape, strides = [*array.shape], [*array.strides]
    axes = range(array.ndim) if axis is None else [known_axis(n, array.ndim) for n in as_shape(axis)]
    for at, window in zip(axes, windows, strict=True):
        raise_if((window < 0) | (window > shape[at]), ValueError, "a window must fit within the array")
        shape[at] = shape[at] - window + 1
        shape, strides = [*shape, cast(window, int)], [*strides, strides[at]]
    return array.view(shape, strides, is_writable=False)


def at_least(ndim: int, a: Any) -> Any:
    array = as_array(a)
    while array.ndim < ndim:
        array = expand_dims(array, 2 if array.ndim == 2 else 0)
    return array


def broadcast_to(array: Any, shape: Any) -> Any:
    source, lengths = as_array(array).stored(), as_shape(shape)
    elementwise.fitted(source, lengths)
    strides = [select(n == 1, 0, stride) for n, stride in zip(source.shape, source.strides, strict=True)]
    return source.view(lengths, [0] * (len(lengths) - source.ndim) + strides, is_writable=False)


def view(a: Any, dtype: Any) -> Any:
    array, dtype = as_array(a).stored(), as_dtype(dtype)
    if unit().is_differentiated and _float_size(dtype) != _float_size(array.dtype):
        raise unsupported("a derivative through a view of floats as other numbers")
    if dtype.itemsize == array.itemsize:
        return replace(array, dtype=dtype)
    size = array.shape[-1] * array.itemsize
    is_wrong = (size % dtype.itemsize != 0) | (array.strides[-1] != array.itemsize)
    raise_if(is_wrong, ValueError, "new type not compatible with array")
    shape, strides = (*array.shape[:-1], size // dtype.itemsize), (*array.strides[:-1], dtype.itemsize)
    return array.view(shape, strides, array.is_dense, dtype=dtype)


def _float_size(dtype: Any) -> int:
    return 0 if dtype.kind in "biu" else int(dtype.alignment)


def part(position: int, value: Any) -> Any:
    """The real or the imaginary one."""
    if not isinstance(value, ArrayValue):
        return parts(value)[position] if position == 0 or parts(value)[0] is not value else value * 0
    if value.dtype.kind != "c":
        if not position:
            return value
        zeros = elementwise.generated(value.shape, value.dtype, lambda _: 0, is_fortran=value.is_fortran)
        return replace(zeros.stored(), is_writable=False) if rules().follows_python else zeros
    dtype = as_dtype(f"f{value.itemsize // 2}")

    def in_memory(base: Array) -> Array:
        return replace(base, dtype=dtype, is_dense=False, place=base.place.at(position * dtype.itemsize))

    return in_memory(value) if isinstance(value, Array) else _Part(value, position, dtype, in_memory)


class _Part(View):
    def __init__(self, base: ArrayValue, position: int, dtype: Any, again: Callable[[Array], Array]) -> None:
        super().__init__(base, base.shape, tuple, again)
        self._position, self.dtype, self.is_linear = position, dtype, base.is_linear

    def at(self, index: Lengths) -> Any:
        return parts(super().at(index))[self._position]


def as_strided(x: Any, shape: Sequence[Any], strides: Sequence[Any]) -> Array:
    array: Array = x.stored()
    return array.view([n + 0 for n in shape], [n + 0 for n in strides])
