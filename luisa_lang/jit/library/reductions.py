"""Sums, extrema and statistics."""

from collections.abc import Callable
from typing import Any

import numpy as np

from luisa_lang.jit.arrays import views
from luisa_lang.jit.arrays.elementwise import as_array, cheap, elementwise, generated
from luisa_lang.jit.arrays.reducers import has_element, identity
from luisa_lang.jit.arrays.reducing import reduced, scanned
from luisa_lang.jit.arrays.tasks import may_launch
from luisa_lang.jit.complexes import is_complex
from luisa_lang.jit.library.support import (
    delivered,
    float_dtype,
    follows_numpy,
    mask_of,
    result_dtype,
    sum_dtype,
)
from luisa_lang.jit.numbers import BOOL, FLOAT, INT, as_dtype, choose, converted


def by_ufunc(
    ufunc: Any, a: Any, axis: Any, dtype: Any, out: Any, keepdims: Any, initial: Any = None, where: Any = True
) -> Any:
    a, dtype = as_array(a), as_dtype(dtype)
    axes = views.known_axes(axis, a.ndim)
    if where is not True:
        if initial is None and ufunc.identity is None:
            raise ValueError("a reduction without an identity needs `initial` to go with `where`")
        mask = np.broadcast_to(where, a.shape)
        a = elementwise(lambda m, x: choose(m, x, identity(ufunc, dtype), dtype), dtype, mask, a)
    result = reduced(a, axes, ufunc, dtype, may_be_empty=initial is not None)
    if initial is not None:
        result = ufunc(converted(initial, dtype), result)
    return delivered(np.expand_dims(result, axes) if keepdims and axes else result, out)


def _total_dtype(a: Any, out: Any) -> Any:
    return sum_dtype(as_array(a).dtype if out is None else result_dtype(a, out))


def sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    dtype = _total_dtype(a, out) if dtype is None else dtype
    return by_ufunc(np.add, a, axis, dtype, out, keepdims, initial, where)


def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    dtype = _total_dtype(a, out) if dtype is None else dtype
    return by_ufunc(np.multiply, a, axis, dtype, out, keepdims, initial, where)


def _extremum(ufunc: Any) -> Callable[..., Any]:
    def find(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        dtype = as_array(a).dtype
        return (
            NotImplemented
            if dtype.kind == "c"
            else by_ufunc(ufunc, a, axis, dtype, out, keepdims, initial, where)
        )

    return find


max, min, nanmax, nanmin = map(_extremum, (np.maximum, np.minimum, np.fmax, np.fmin))


def ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = cheap(a)
    most, least = np.max(a, axis, keepdims=keepdims), np.min(a, axis, keepdims=keepdims)
    return np.subtract(most, least) if follows_numpy() else most - least


def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = as_array(a)
    return sum(a if a.dtype == BOOL else a != 0, axis, keepdims=keepdims)


def any(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True) -> Any:
    if axis is None and out is None and where is True and not (keepdims or may_launch()):
        return has_element(as_array(a), True)
    return by_ufunc(np.logical_or, a, axis, BOOL, out, keepdims, None, where)


def all(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True) -> Any:
    if axis is None and out is None and where is True and not (keepdims or may_launch()):
        return not has_element(as_array(a), False)
    return by_ufunc(np.logical_and, a, axis, BOOL, out, keepdims, None, where)


def _position(a: Any, axis: Any, keepdims: Any, ufunc: Any) -> Any:
    """That of the first NaN, if there is one. Two reductions in SIMD lanes are quicker than one search."""
    a = as_array(a)
    if a.dtype.kind == "c":
        return NotImplemented
    items = cheap(views.flat(a) if axis is None else a)
    along = 0 if axis is None else views.known_axis(axis, a.ndim)
    length = items.shape[along]
    if length == 0:
        raise ValueError(f"attempt to get arg{ufunc.__name__[:3]} of an empty sequence")
    if items.ndim == 1 and not may_launch():
        found = _search(items, ufunc is np.maximum)
    else:
        best = by_ufunc(ufunc, items, along, a.dtype, None, items.ndim > 1)
        positions = generated(items.shape, INT, lambda index: index[along])
        candidates = elementwise(
            lambda x, y, i: choose((x == y) | (x != x), i, length, INT), INT, items, best, positions
        )
        found = reduced(candidates, (along,), np.minimum, INT)
    return np.expand_dims(found, views.known_axes(axis, a.ndim)) if keepdims else found


def _search(items: Any, is_max: bool) -> Any:
    best, found = items[0], 0
    for position in range(len(items)):
        x = items[position]
        if x != x:
            return position
        if x > best if is_max else x < best:
            best, found = x, position
    return found


def argmax(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _position(a, axis, keepdims, np.maximum)


def argmin(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _position(a, axis, keepdims, np.minimum)


def _count(a: Any, axis: Any, keepdims: Any, where: Any) -> Any:
    """Of the elements that go into each result."""
    if where is not True:
        return count_nonzero(np.broadcast_to(where, a.shape), axis, keepdims=keepdims)
    if (mask := mask_of(a)) is not None:
        return int(count_nonzero(mask))
    count = 1
    for each in views.known_axes(axis, a.ndim):
        count *= a.shape[each]
    return count


def _as(value: Any, dtype: Any) -> Any:
    return np.asarray(value, dtype) if isinstance(value, np.ndarray) else converted(value, dtype)


def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    a = as_array(a)
    dtype = float_dtype(a.dtype) if dtype is None else as_dtype(dtype)
    total = sum(a, axis, np.dtype("f4") if dtype == np.float16 else dtype, None, keepdims, None, where)
    return delivered(_as(total / _count(a, axis, keepdims, where), dtype), out)


def _squared(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if is_complex(x) else x * x


def _spread(a: Any, axis: Any, ddof: Any, keepdims: Any, where: Any) -> Any:
    centre = mean(a, axis, keepdims=axis is not None, where=where)
    squares = elementwise(lambda x, y: _squared(x - y), FLOAT, a, centre)
    total = sum(squares, axis, None, None, keepdims, None, where)
    return _as(
        total / np.maximum(_count(a, axis, keepdims, where) - ddof, 0), np.finfo(float_dtype(a.dtype)).dtype
    )


def var(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False, where: Any = True) -> Any:
    return _spread(cheap(a), axis, ddof, keepdims, where)


def std(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False, where: Any = True) -> Any:
    return np.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims, where=where))


def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False) -> Any:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    return NotImplemented


def nansum(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = as_array(a)
    return sum(elementwise(lambda x: choose(x == x, x, 0, a.dtype), a.dtype, a), axis, keepdims=keepdims)


def nanmean(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = cheap(a)
    total = nansum(np.asarray(a, np.promote_types(a.dtype, FLOAT)), axis, keepdims=keepdims)
    return total / count_nonzero(a == a, axis, keepdims=keepdims)


def nanvar(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    a = cheap(a)
    centre = nanmean(a, axis, keepdims=axis is not None)
    squares = elementwise(lambda x, y: choose(x == x, _squared(x - y), 0.0, FLOAT), FLOAT, a, centre)
    freedom = count_nonzero(a == a, axis, keepdims=keepdims) - ddof
    total = sum(squares, axis, keepdims=keepdims)
    return elementwise(lambda x, n: choose(n > 0, x / n, np.nan, FLOAT), FLOAT, total, freedom)


def nanstd(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return np.sqrt(nanvar(a, axis, ddof=ddof, keepdims=keepdims))


def running(ufunc: Any, a: Any, axis: Any, dtype: Any, out: Any) -> Any:
    items = views.flat(a) if axis is None else as_array(a)
    along = 0 if axis is None else views.known_axis(axis, items.ndim)
    return delivered(scanned(items, along, ufunc, as_dtype(dtype)), out)


def cumsum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    dtype = _total_dtype(a, out) if dtype is None else dtype
    return running(np.add, a, axis, dtype, out)


def cumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    dtype = _total_dtype(a, out) if dtype is None else dtype
    return running(np.multiply, a, axis, dtype, out)


def array_equal(a1: Any, a2: Any) -> Any:
    a, b = as_array(a1), as_array(a2)
    return a.ndim == b.ndim and a.shape == b.shape and bool(all(a == b))


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    return all(np.isclose(a, b, rtol, atol, equal_nan))


def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    total = sum(views.diagonal(a, offset, axis1, axis2), -1)
    return total if follows_numpy() else _as(total, a.dtype)
