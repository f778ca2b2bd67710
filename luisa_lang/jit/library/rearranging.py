"""The functions that select, join or reorder elements."""

from typing import Any

import numpy as np

from luisa_lang.jit.arrays import views
from luisa_lang.jit.arrays.elementwise import as_array, elementwise, generated
from luisa_lang.jit.library.support import (
    along,
    follows_numpy,
    is_sequence,
    operand_dtype,
    replaced,
    result_dtype,
)
from luisa_lang.jit.numbers import choose


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None:
        return nonzero(condition)
    dtype = operand_dtype(x, y)
    return np.asarray(elementwise(lambda c, a, b: choose(c, a, b, dtype), dtype, condition, x, y))


def nonzero(a: Any) -> Any:
    a = views.at_least(1, a)
    count, at = np.count_nonzero(a), 0
    columns = tuple(np.empty(count + 1, np.intp) for _ in a.shape)
    for index in np.ndindex(a.shape):
        for column, position in zip(columns, index, strict=True):
            column[at] = position  # a store that the next may replace costs less than a branch
        at += a[index] != 0
    return tuple(column[:count] for column in columns)


def flatnonzero(a: Any) -> Any:
    return nonzero(views.flat(a))[0]


def argwhere(a: Any) -> Any:
    return np.stack(nonzero(a), 1)


def take(a: Any, indices: Any, axis: Any = None) -> Any:
    source = views.flat(a) if axis is None else a
    if not as_array(indices).ndim:
        return NotImplemented
    return source[along(0 if axis is None else views.known_axis(axis, a.ndim), np.asarray(indices, int))]


def concatenate(arrays: Any, axis: Any = 0) -> Any:
    if not is_sequence(arrays):
        return NotImplemented
    parts = tuple(as_array(part) for part in arrays)
    axis, end = views.known_axis(axis, parts[0].ndim), 0
    result = np.empty(replaced(parts[0].shape, axis, sum(x.shape[axis] for x in parts)), result_dtype(*parts))
    for part in parts:
        if replaced(part.shape, axis) != replaced(result.shape, axis):
            raise ValueError("np.concatenate(): input sizes over the other dimensions do not match")
        start, end = end, end + part.shape[axis]
        views.with_shape(result[along(axis, slice(start, end))], part.shape)[...] = part
    return result


def stack(arrays: Any, axis: Any = 0) -> Any:
    return (
        concatenate(tuple(np.expand_dims(x, axis) for x in arrays), axis)
        if is_sequence(arrays)
        else NotImplemented
    )


def hstack(tup: Any) -> Any:
    parts = tuple(views.at_least(1, part) for part in tup)
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


def vstack(tup: Any) -> Any:
    return concatenate(tuple(views.at_least(2, part) for part in tup))


def column_stack(tup: Any) -> Any:
    return concatenate(tuple(np.expand_dims(part, 1) if part.ndim == 1 else part for part in tup), 1)


def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return (
        concatenate((views.flat(arr), views.flat(values)))
        if axis is None
        else concatenate((arr, values), axis)
    )


def flatten(a: Any) -> Any:
    return views.ravel(as_array(a).copied())


def flip(m: Any) -> Any:
    return m[(slice(None, None, -1),) * m.ndim]


def roll(a: Any, shift: Any) -> Any:
    items = views.flat(a).stored()
    cut = len(items) - shift % max(len(items), 1)
    return concatenate((items[cut:], items[:cut])).reshape(as_array(a).shape)


def repeat(a: Any, repeats: Any) -> Any:
    items = views.flat(a).stored()
    counts = np.broadcast_to(repeats, len(items))
    if np.any(counts < 0):
        raise ValueError("negative dimensions are not allowed")
    result, at = np.empty(np.sum(counts), items.dtype), 0
    for position in range(len(items)):
        for _ in range(counts[position]):
            result[at] = items[position]
            at += 1
    return result


def diff(a: Any) -> Any:
    a = a.stored()
    length = max(a.shape[-1] - 1, 0)
    step = np.not_equal if a.dtype == bool else np.subtract
    return generated((*a.shape[:-1], length), a.dtype, lambda i: step(a.at((*i[:-1], i[-1] + 1)), a.at(i)), a)


def diag(v: Any, k: Any = 0) -> Any:
    row, column = max(-k, 0), max(k, 0)
    if v.ndim == 2:
        length = max(min(v.shape[0] - row, v.shape[1] - column), 0)
        return generated((length,), v.dtype, lambda i: v.at((i[0] + row, i[0] + column)), v)
    result = np.zeros((len(v) + abs(k),) * 2, v.dtype)
    for position in range(len(v)):
        result[position + row, position + column] = v[position]
    return result


def tril(m: Any, k: Any = 0) -> Any:
    return generated(m.shape, m.dtype, lambda i: choose(i[-1] - i[-2] <= k, m.at(i), 0, m.dtype), m)


def triu(m: Any, k: Any = 0) -> Any:
    return generated(m.shape, m.dtype, lambda i: choose(i[-1] - i[-2] >= k, m.at(i), 0, m.dtype), m)


def copyto(dst: Any, src: Any) -> Any:
    if not np.can_cast(operand_dtype(dst, src), dst.dtype, "same_kind"):
        return NotImplemented
    dst[...] = src
    return None


def angle(z: Any) -> Any:
    return np.arctan2(np.imag(z), np.real(z))


def fill(a: Any, value: Any) -> None:
    a[...] = value


def item(a: Any) -> Any:
    a = as_array(a)
    if a.size != 1:
        raise ValueError("item(): can only convert an array of size 1 to a Python scalar")
    return a.at((0,) * a.ndim)


def clip(a: Any, a_min: Any = None, a_max: Any = None) -> Any:
    if follows_numpy():
        above = a if a_min is None else np.maximum(a, a_min)
        return (
            NotImplemented
            if a_min is None and a_max is None
            else above
            if a_max is None
            else np.minimum(above, a_max)
        )
    low, high = (a if bound is None else bound for bound in (a_min, a_max))
    return elementwise(
        lambda x, p, q: min(max(x, p), q if a_max is not None else max(x, p)), a.dtype, a, low, high
    )


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    def holds(x: Any, y: Any) -> Any:
        is_near = (abs(x - y * 1.0) <= atol + rtol * abs(y)) & (abs(y) < np.inf)
        return is_near | (x == y) | ((x != x) & (y != y) & bool(equal_nan))

    return elementwise(holds, bool, a, b)
