"""The functions that give another view of an array's memory."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast, select
from bytecode_frontend.values.join_shape import Copies
from bytecode_frontend.values.kinds import IR_TYPES
from bytecode_frontend.values.numbers import Number, kind_of
from luisa_lang.jit.arrays import elementwise
from luisa_lang.jit.arrays.elementwise import as_array
from luisa_lang.jit.arrays.values import Array, Arrays, ArrayValue, dense_strides, form_of, product
from luisa_lang.jit.complexes import parts
from luisa_lang.jit.native import machine
from luisa_lang.jit.numbers import as_dtype
from luisa_lang.jit.unit import raise_if, rules, unsupported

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


def transpose(a: Any, *axes: Any) -> Array:
    array = as_array(a).stored()
    if not axes or axes == (None,):
        return array.transposed()
    order = [known_axis(axis, array.ndim) for axis in as_shape(*axes)]
    if sorted(order) != [*range(array.ndim)]:
        raise ValueError("axes don't match array")
    is_dense = array.is_dense and order == sorted(order)
    return array.view([array.shape[n] for n in order], [array.strides[n] for n in order], is_dense)


def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    array = as_array(a)
    order = [*range(array.ndim)]
    order.insert(known_axis(destination, array.ndim), order.pop(known_axis(source, array.ndim)))
    return transpose(array, tuple(order))


def swapaxes(a: Any, axis1: Any, axis2: Any) -> Array:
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


def reshape(a: Any, *shape: Any) -> Any:
    given = [cast(length, int) for length in as_shape(*shape)]
    is_strided = isinstance(a, Array) and not a.is_dense and rules().follows_python
    if is_strided or not all(x and IR_TYPES[x].is_integer for x in map(kind_of, as_shape(*shape))):
        raise unsupported("this `reshape`, which NumPy may do with or without a copy")
    array = contiguous(a)
    known = product([select(length < 0, 1, length) for length in given])
    lengths = tuple(
        select(x < 0, array.size // select(known == 0, 1, known), x) if (x < 0) is not False else x
        for x in given
    )
    is_wrong = (product(lengths) != array.size) | (sum(length < 0 for length in given) > 1)
    raise_if(is_wrong, ValueError, "total size of new array must be unchanged")
    return array.view(lengths, dense_strides(lengths, array.itemsize), is_dense=True)


def ravel(a: Any) -> Any:
    array = contiguous(a)
    return array.view([array.size], [array.itemsize])


def flat(a: Any) -> Any:
    """For reading its elements in order."""
    array = as_array(a)
    return array if array.ndim == 1 else ravel(array)


def flat_view(a: Any) -> Any:
    """As `a.flat`, through which `a` can be changed."""
    array = as_array(a).stored()
    if not (array.is_dense or array.ndim == 1):
        raise unsupported("`flat` for an array that may have gaps")
    return flat(array)


def expand_dims(a: Any, axis: Any) -> Array:
    array = as_array(a).stored()
    at = known_axis(axis, array.ndim + 1)
    shape = (*array.shape[:at], 1, *array.shape[at:])
    strides = (
        dense_strides(shape, array.itemsize)
        if array.is_dense
        else (*array.strides[:at], 0, *array.strides[at:])
    )
    return array.view(shape, strides, array.is_dense)


def with_shape(array: Array, shape: tuple[Any, ...]) -> Array:
    """For a shape that is known to be its own, so that nothing needs to be broadcast."""
    return replace(array, shape=shape)


def at_least(ndim: int, a: Any) -> Any:
    array = as_array(a).stored()
    while array.ndim < ndim:
        array = expand_dims(array, 2 if array.ndim == 2 else 0)
    return array


def broadcast_to(array: Any, shape: Any) -> Array:
    source, lengths = as_array(array).stored(), as_shape(shape)
    elementwise.fitted(source, lengths)
    strides = [select(n == 1, 0, stride) for n, stride in zip(source.shape, source.strides, strict=True)]
    return source.view(lengths, [0] * (len(lengths) - source.ndim) + strides, is_writable=False)


def view(a: Any, dtype: Any) -> Array:
    array, dtype = as_array(a).stored(), as_dtype(dtype)
    if dtype.itemsize == array.itemsize:
        return replace(array, dtype=dtype)
    size = array.shape[-1] * array.itemsize
    is_wrong = (size % dtype.itemsize != 0) | (array.strides[-1] != array.itemsize)
    raise_if(is_wrong, ValueError, "new type not compatible with array")
    shape, strides = (*array.shape[:-1], size // dtype.itemsize), (*array.strides[:-1], dtype.itemsize)
    return array.view(shape, strides, array.is_dense, dtype=dtype)


def part(position: int, value: Any) -> Any:
    """The real or the imaginary one."""
    if not isinstance(value, ArrayValue):
        return parts(value)[position] if position == 0 or parts(value)[0] is not value else value * 0
    if value.dtype.kind != "c":
        return elementwise.generated(value.shape, value.dtype, lambda _: 0) if position else value
    array, dtype = value.stored(), as_dtype(f"f{value.itemsize // 2}")
    return replace(array, dtype=dtype, is_dense=False, place=array.place.at(position * dtype.itemsize))


def as_strided(x: Any, shape: Sequence[Any], strides: Sequence[Any]) -> Array:
    array: Array = x.stored()
    return array.view([n + 0 for n in shape], [n + 0 for n in strides])
