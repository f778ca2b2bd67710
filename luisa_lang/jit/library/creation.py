"""The functions that make a new array."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from luisa_lang.jit.arrays import values, views
from luisa_lang.jit.arrays.elementwise import as_array, dtype_of, elementwise, generated
from luisa_lang.jit.library.support import nested_dtype, nested_shape, result_dtype
from luisa_lang.jit.numbers import as_dtype


def empty(shape: Any, dtype: Any = float) -> Any:
    return values.empty(views.as_shape(shape), as_dtype(dtype))


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    result = empty(shape, dtype_of(fill_value) if dtype is None else dtype)
    views.ravel(result)[...] = fill_value
    return result


def zeros(shape: Any, dtype: Any = float) -> Any:
    return full(shape, 0, dtype)


def ones(shape: Any, dtype: Any = float) -> Any:
    return full(shape, 1, dtype)


def empty_like(a: Any, dtype: Any = None) -> Any:
    like = as_array(a)
    return values.empty(like.shape, like.dtype if dtype is None else as_dtype(dtype), like.is_fortran)


def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    result = empty_like(a, dtype)
    views.ravel(result.T if result.is_fortran else result)[...] = fill_value
    return result


def zeros_like(a: Any, dtype: Any = None) -> Any:
    return full_like(a, 0, dtype)


def ones_like(a: Any, dtype: Any = None) -> Any:
    return full_like(a, 1, dtype)


def array(object: Any, dtype: Any = None) -> Any:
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


def linspace(start: Any, stop: Any, num: Any = 50) -> Any:
    result, step = empty(num, result_dtype(float, start, stop)), (stop - start) / max(num - 1, 1)
    for i in range(num):
        result[i] = start + i * step
    if num > 1:
        result[num - 1] = stop
    return result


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
    for index in ndindex(op.shape):
        yield op[(*index, ...)]
