"""The functions that make a new array."""

import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from luisa_lang.jit.arrays import values, views
from luisa_lang.jit.arrays.elementwise import as_array, cheap, elementwise, generated
from luisa_lang.jit.library.support import (
    float_dtype,
    follows_numpy,
    nested_dtype,
    nested_shape,
    operand_dtype,
    replaced,
    result_dtype,
)
from luisa_lang.jit.numbers import as_dtype, choose, converted


def empty(shape: Any, dtype: Any = float, order: Any = "C") -> Any:
    return values.empty(views.as_shape(shape), as_dtype(dtype), {"C": False, "F": True}[order])


def _filled(result: Any, value: Any) -> Any:
    result[...] = value
    return result


def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    return _filled(empty(shape, as_array(fill_value).dtype if dtype is None else dtype, order), fill_value)


def zeros(shape: Any, dtype: Any = float, order: Any = "C") -> Any:
    return full(shape, 0, as_dtype(dtype), order)


def ones(shape: Any, dtype: Any = float, order: Any = "C") -> Any:
    return full(shape, 1, as_dtype(dtype), order)


def empty_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    like = as_array(a)
    lengths = like.shape if shape is None else views.as_shape(shape)
    is_fortran = like.is_fortran and len(lengths) == like.ndim
    return values.empty(lengths, like.dtype if dtype is None else as_dtype(dtype), is_fortran)


def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return _filled(empty_like(a, dtype, shape=shape), fill_value)


def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return full_like(a, 0, dtype, shape=shape)


def ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return full_like(a, 1, dtype, shape=shape)


def array(object: Any, dtype: Any = None) -> Any:
    if isinstance(object, np.ndarray) and object.ndim:
        return copy(asarray(object, dtype))
    result = empty(nested_shape(object), nested_dtype(object) if dtype is None else dtype)
    _copy_in(result, object)
    return result


def _copy_in(target: Any, items: Any) -> None:
    if not isinstance(items, (tuple, list, range)):
        if isinstance(items, np.ndarray) and items.shape != target.shape:
            raise ValueError("the items of this array have different shapes")
        target[...] = items
        return
    if len(items) != len(target):
        raise ValueError("the items of this array have different shapes")
    for position, item in enumerate(items):
        if target.ndim == 1:
            target[position] = item
        else:
            _copy_in(target[position], item)


def asarray(a: Any, dtype: Any = None) -> Any:
    if not isinstance(a, np.ndarray):
        return array(a, dtype)
    return a if dtype is None or as_dtype(dtype) == a.dtype else astype(a, dtype)


def astype(a: Any, dtype: Any) -> Any:
    return elementwise(lambda x: x, as_dtype(dtype), a) if a.ndim else array(a, dtype)


def copy(a: Any) -> Any:
    return as_array(a).copied(as_array(a).is_fortran)


def asfortranarray(a: Any) -> Any:
    return views.contiguous(views.at_least(1, a).T).T


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    if stop is None:
        start, stop = 0, start
    natural = result_dtype(np.int64, start, stop, step)
    if natural.kind == "f":
        count = max(math.ceil((stop - start) / step), 0) if step else _zero_step()
    else:
        count = len(range(start, stop, step)) if step else _zero_step()
    return generated((count,), natural if dtype is None else as_dtype(dtype), lambda i: start + i[0] * step)


def _zero_step() -> Any:
    raise ZeroDivisionError("division by zero")


def linspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, *, dtype: Any = None) -> Any:
    if np.ndim(start) or np.ndim(stop) or (dtype is not None and as_dtype(dtype).kind not in "fc"):
        return NotImplemented
    if num < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    natural = (
        float_dtype(operand_dtype(start, stop, 1.0)) if follows_numpy() else result_dtype(float, start, stop)
    )
    first, last, count = converted(start, natural), converted(stop, natural), operator.index(num)
    step = (last - first) / max(count - int(endpoint), 1)
    end = count - 1 if endpoint and count > 1 else -1

    def element(index: Any) -> Any:
        return choose(index[0] == end, last, first + index[0] * step, natural)

    return generated((count,), natural if dtype is None else as_dtype(dtype), element)


def positions_along(shape: Any, axis: int) -> Any:
    return generated(shape, np.intp, lambda index: index[axis])


def _stacked(parts: Any, dtype: Any) -> Any:
    """Along a new first axis, of arrays with one shape."""

    def element(index: Any) -> Any:
        found = parts[0].at(index[1:])
        for position, part in enumerate(parts[1:], start=1):
            found = choose(index[0] == position, part.at(index[1:]), found, dtype)
        return found

    return generated((len(parts), *parts[0].shape), dtype, element, *parts)


def indices(dimensions: Any, dtype: Any = int) -> Any:
    shape = tuple(operator.index(n) for n in dimensions)
    if any(n < 0 for n in shape):
        raise ValueError("negative dimensions are not allowed")
    return _stacked(tuple(positions_along(shape, axis) for axis in range(len(shape))), as_dtype(dtype))


def meshgrid(*xi: Any, indexing: Any = "xy", sparse: Any = False) -> Any:
    vectors, count = tuple(cheap(views.flat(x)) for x in xi), len(xi)
    axes = (
        (1, 0, *range(2, count)) if {"xy": True, "ij": False}[indexing] and count > 1 else tuple(range(count))
    )
    shape = tuple(len(vectors[axis]) for axis in axes)

    def spread(vector: Any, axis: int) -> Any:
        own = replaced((1,) * count, axis, len(vector)) if sparse else shape
        return generated(own, vector.dtype, lambda index: vector.at((index[axis],)), vector)

    return tuple(spread(*pair) for pair in zip(vectors, axes, strict=True))


def grid(is_sparse: bool, key: Any) -> Any:
    """As `np.ogrid[key]`, or else `np.mgrid[key]`."""
    vectors = tuple(_grid_line(span) for span in (key if isinstance(key, tuple) else (key,)))
    if not isinstance(key, tuple):
        return vectors[0]
    dtype = result_dtype(*vectors)
    parts = meshgrid(*(asarray(x, dtype) for x in vectors), indexing="ij", sparse=is_sparse)
    return parts if is_sparse else _stacked(parts, dtype)


def _grid_line(span: Any) -> Any:
    start, step = 0 if span.start is None else span.start, 1 if span.step is None else span.step
    if isinstance(step, complex):
        return linspace(start, span.stop, int(abs(step)))
    return arange(start, span.stop, step)


def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return generated((N, N if M is None else M), as_dtype(dtype), lambda i: i[1] - i[0] <= k).stored()


def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return generated((N, N if M is None else M), as_dtype(dtype), lambda i: i[1] - i[0] == k).stored()


def identity(n: Any, dtype: Any = float) -> Any:
    return eye(n, dtype=dtype)


def ndindex(*shape: Any) -> Iterator[tuple[Any, ...]]:
    lengths = views.as_shape(*shape) if shape else ()
    if not lengths:
        yield ()
        return
    for first in range(lengths[0]):
        for rest in ndindex(lengths[1:]):
            yield first, *rest


def ndenumerate(arr: Any) -> Iterator[tuple[Any, Any]]:
    arr = arr.stored()
    for index in ndindex(arr.shape):
        yield index, arr[index]


def nditer(op: Any) -> Iterator[Any]:
    op = op.stored()
    op = op.T if op.is_fortran and op.T.is_dense else op  # it goes in the order of memory
    for index in ndindex(op.shape):
        yield op[(*index, ...)]
