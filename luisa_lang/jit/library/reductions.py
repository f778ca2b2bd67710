"""Sums, extrema and statistics. They go through the elements in order, as Numba's do."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bytecode_frontend.values.scalar_math import python_extremum
from luisa_lang.jit.arrays import views
from luisa_lang.jit.arrays.elementwise import as_array, fold, has_element
from luisa_lang.jit.library.support import (
    accumulator_dtype,
    along,
    float_dtype,
    follows_numpy,
    replaced,
    result_dtype,
    sum_dtype,
)
from luisa_lang.jit.numbers import as_dtype, choose, converted


def _by_axis(reduce: Callable[[Any], Any], a: Any, axis: Any, dtype: Any) -> Any:
    if axis is None or views.known_axis(axis, a.ndim) + a.ndim == 1:
        return reduce(a)
    lanes = views.moveaxis(a, axis, -1)
    result = np.empty(lanes.shape[:-1], dtype)
    for index in np.ndindex(result.shape):
        result[index] = reduce(lanes[index])
    return result


def _total(a: Any, dtype: Any) -> Any:
    return converted(
        fold(a, lambda s, x: s + converted(x, dtype), converted(0, accumulator_dtype(dtype)), is_free=True),
        dtype,
    )


def sum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    a = as_array(a)
    dtype = sum_dtype(a.dtype) if dtype is None else as_dtype(dtype)
    if axis is None or views.known_axis(axis, a.ndim) == a.ndim - 1:
        return _by_axis(lambda lane: _total(lane, dtype), a, axis, dtype)
    a, axis = a.stored(), views.known_axis(axis, a.ndim)
    result = np.zeros(replaced(a.shape, axis), dtype)
    for position in range(a.shape[axis]):
        result[...] = result + a[along(axis, position)]
    return result


def prod(a: Any) -> Any:
    a = as_array(a)
    return fold(a, lambda total, x: total * x, converted(1, sum_dtype(a.dtype)))


def count_nonzero(a: Any, axis: Any = None) -> Any:
    return sum(as_array(a) != 0, axis)


def any(a: Any, axis: Any = None) -> Any:
    return _by_axis(lambda lane: has_element(lane, True), as_array(a), axis, bool)


def all(a: Any, axis: Any = None) -> Any:
    return _by_axis(lambda lane: not has_element(lane, False), as_array(a), axis, bool)


def _first(a: Any, name: str) -> Any:
    if a.size == 0:
        raise ValueError(f"zero-size array to reduction operation {name} which has no identity")
    return a.at((0,) * a.ndim)


def _extremum(a: Any, is_max: bool) -> Any:
    """NaNs are counted apart, which leaves a plain reduction."""
    first = _first(a, "maximum" if is_max else "minimum")
    if a.dtype.kind in "bc":
        return fold(a, lambda best, x: choose(x > best if is_max else x < best, x, best), first)
    best, has_nan = fold(
        a, lambda best, nan, x: (python_extremum(best, x, is_max), nan | (x != x)), first, False, is_free=True
    )
    return choose(has_nan, np.nan, best, a.dtype) if a.dtype.kind == "f" else best


def max(a: Any, axis: Any = None) -> Any:
    return _by_axis(lambda lane: _extremum(lane, True), as_array(a), axis, as_array(a).dtype)


def min(a: Any, axis: Any = None) -> Any:
    return _by_axis(lambda lane: _extremum(lane, False), as_array(a), axis, as_array(a).dtype)


def ptp(a: Any) -> Any:
    return max(a) - min(a)


def _position(a: Any, is_better: Callable[[Any, Any], Any], name: str) -> Any:
    """That of the first NaN, if there is one."""
    a = views.flat(a)
    if len(a) == 0:
        raise ValueError(f"attempt to get {name} of an empty sequence")
    best, found = a[0], 0
    for position in range(len(a)):
        x = a[position]
        if x != x:
            return position
        if is_better(x, best):
            best, found = x, position
    return found


def argmax(a: Any, axis: Any = None) -> Any:
    return _by_axis(lambda lane: _position(lane, lambda x, y: x > y, "argmax"), as_array(a), axis, int)


def argmin(a: Any, axis: Any = None) -> Any:
    return _by_axis(lambda lane: _position(lane, lambda x, y: x < y, "argmin"), as_array(a), axis, int)


def mean(a: Any, axis: Any = None) -> Any:
    a = as_array(a)
    count, dtype = a.size if axis is None else a.shape[views.known_axis(axis, a.ndim)], float_dtype(a.dtype)
    result = sum(a, axis, result_dtype(dtype, np.float32)) / count
    return result.astype(dtype) if isinstance(result, np.ndarray) else converted(result, dtype)


def _squared(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if isinstance(x, complex) else x * x


def var(a: Any, *, ddof: Any = 0) -> Any:
    a = as_array(a).stored()
    centre = mean(a)
    return converted(
        fold(a, lambda s, x: s + _squared(x - centre), 0.0, is_free=True) / np.maximum(a.size - ddof, 0),
        abs(centre).dtype,
    )


def std(a: Any, *, ddof: Any = 0) -> Any:
    return np.sqrt(var(a, ddof=ddof))


def nansum(a: Any) -> Any:
    a = as_array(a).stored()
    return _total(np.where(a == a, a, converted(0, a.dtype)), sum_dtype(a.dtype))


def nanmean(a: Any) -> Any:
    total, count = fold(as_array(a), lambda s, n, x: (choose(x == x, s + x, s), n + (x == x)), 0.0, 0)
    return total / count


def nanvar(a: Any) -> Any:
    a = as_array(a).stored()
    centre = nanmean(a)
    total, count = fold(
        a, lambda s, n, x: (choose(x == x, s + _squared(x - centre), s), n + (x == x)), 0.0, 0
    )
    return total / count


def nanstd(a: Any) -> Any:
    return np.sqrt(nanvar(a))


def nanmax(a: Any) -> Any:
    return fold(a, lambda best, x: choose((x > best) | (best != best), x, best), _first(a, "fmax"))


def nanmin(a: Any) -> Any:
    return fold(a, lambda best, x: choose((x < best) | (best != best), x, best), _first(a, "fmin"))


def _running(a: Any, combine: Callable[[Any, Any], Any], start: Any) -> Any:
    a = views.flat(a)
    result = np.empty(len(a), sum_dtype(a.dtype))
    total = converted(start, result.dtype)
    for position in range(len(a)):
        result[position] = total = converted(combine(total, a[position]), result.dtype)
    return result


def cumsum(a: Any) -> Any:
    return _running(a, lambda x, y: x + y, 0)


def cumprod(a: Any) -> Any:
    return _running(a, lambda x, y: x * y, 1)


def array_equal(a1: Any, a2: Any) -> Any:
    a, b = as_array(a1), as_array(a2)
    return a.ndim == b.ndim and a.shape == b.shape and all(a == b)


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    return all(np.isclose(a, b, rtol, atol, equal_nan))


def trace(a: Any, offset: Any = 0) -> Any:
    total = sum(np.diag(a, offset)) if a.ndim == 2 else NotImplemented
    return total if follows_numpy() or a.ndim != 2 else converted(total, a.dtype)
