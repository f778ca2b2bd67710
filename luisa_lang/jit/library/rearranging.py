"""The functions that select or reorder elements."""

from typing import Any

import numpy as np

from bytecode_frontend.values import arithmetic
from luisa_lang.jit.arrays import views
from luisa_lang.jit.arrays.assignment import assign
from luisa_lang.jit.arrays.compaction import compacted
from luisa_lang.jit.arrays.elementwise import as_array, cheap, elementwise, generated, pure, resized
from luisa_lang.jit.arrays.statements import size_of
from luisa_lang.jit.library.creation import positions_along
from luisa_lang.jit.library.support import (
    along,
    delivered,
    float_dtype,
    follows_numpy,
    operand_dtype,
    replaced,
)
from luisa_lang.jit.numbers import BOOL, choose


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None:
        return nonzero(condition)
    dtype = operand_dtype(x, y)
    return np.asarray(elementwise(lambda c, a, b: choose(c, a, b, dtype), dtype, condition, x, y))


def nonzero(a: Any) -> Any:
    a = views.at_least(1, a)
    return compacted(a if a.dtype == BOOL else a != 0, *(positions_along(a.shape, n) for n in range(a.ndim)))


def flatnonzero(a: Any) -> Any:
    return nonzero(views.flat(a))[0]


def argwhere(a: Any) -> Any:
    return np.stack(nonzero(a)).T if follows_numpy() else np.stack(nonzero(a), 1)


def take(a: Any, indices: Any, axis: Any = None) -> Any:
    source = views.flat(a) if axis is None else a
    if not as_array(indices).ndim:
        return NotImplemented
    axis, indices = 0 if axis is None else views.known_axis(axis, a.ndim), np.asarray(indices, int)
    if axis:  # NumPy tests the indices only if there is a row to take from
        indices = indices * int(size_of(source.shape[:axis]) != 0)
    return source[along(axis, indices)]


def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr = as_array(arr)
    if axis is None or arr.ndim != indices.ndim:
        return NotImplemented
    axis, ndim = views.known_axis(axis, arr.ndim), arr.ndim
    others = tuple(positions_along(replaced((1,) * ndim, n, arr.shape[n]), n) for n in range(ndim))
    return arr[replaced(others, axis, indices)]


def flatten(a: Any) -> Any:
    return views.ravel(as_array(a).copied())


def flip(m: Any, axis: Any = None) -> Any:
    m = as_array(m)
    axes = views.known_axes(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if n in axes else None) for n in range(m.ndim))]


def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    if not views.is_constant(k):
        return NotImplemented
    flipped = flip(m, ((), axes[1], axes, axes[0])[k % 4])
    return np.swapaxes(flipped, *axes) if k % 2 else flipped


def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = pure(a)
    if axis is None:
        return roll(views.flat(a), shift, 0).reshape(a.shape)
    shifts, axes = views.as_shape(shift), views.as_shape(axis)
    if len(axes) > 1 or len(shifts) > 1:
        count = max(len(axes), len(shifts))
        for each in zip(shifts * (count // len(shifts)), axes * (count // len(axes)), strict=True):
            a = roll(a, *each)
        return a
    axis = views.known_axis(axes[0], a.ndim)
    length = a.shape[axis]
    steps = int(shifts[0]) % max(length, 1)

    def element(index: Any) -> Any:
        moved = index[axis] - steps
        return a.at(replaced(index, axis, arithmetic.select(moved < 0, moved + length, moved)))

    return generated(a.shape, a.dtype, element, a, is_fortran=a.is_fortran)


def diff(a: Any, n: Any = 1, axis: Any = -1) -> Any:
    if not views.is_constant(n) or n < 1:
        return NotImplemented
    a = cheap(a)
    axis = views.known_axis(axis, a.ndim)
    step = np.not_equal if a.dtype == bool else np.subtract
    result = step(a[along(axis, slice(1, None))], a[along(axis, slice(None, -1))])
    return diff(result, n - 1, axis) if n > 1 else result


def gradient(f: Any, *spacings: Any, axis: Any = None) -> Any:
    """For even spacing, with differences of the first order at the edges."""
    f = as_array(f)
    axes = views.known_axes(axis, f.ndim)
    if len(spacings) not in (0, 1, len(axes)) or any(np.ndim(x) for x in spacings) or f.dtype == BOOL:
        return NotImplemented
    f = cheap(np.asarray(f, float_dtype(f.dtype)))
    steps = (spacings or (1.0,)) * (len(axes) // max(len(spacings), 1))
    found = tuple(_slope(f, *pair) for pair in zip(axes, steps, strict=True))
    return found if len(found) > 1 else found[0]


def _slope(f: Any, axis: int, step: Any) -> Any:
    if f.shape[axis] < 2:
        raise ValueError("Shape of array too small to calculate a numerical gradient")
    result = np.empty_like(f)
    result[along(axis, slice(1, -1))] = (f[along(axis, slice(2, None))] - f[along(axis, slice(None, -2))]) / (
        2.0 * step
    )
    last = f.shape[axis] - 1
    result[along(axis, 0)] = (f[along(axis, 1)] - f[along(axis, 0)]) / step
    result[along(axis, last)] = (f[along(axis, last)] - f[along(axis, last - 1)]) / step
    return result


def diag(v: Any, k: Any = 0) -> Any:
    v = as_array(v)
    if v.ndim == 2:
        return views.diagonal(v, k) if follows_numpy() else views.diagonal(v, k).copied()
    if v.ndim != 1:
        return NotImplemented
    result = np.zeros((len(v) + abs(k),) * 2, v.dtype)
    resized(views.writable(views.diagonal(result, k)), v.shape)[...] = v
    return result


def fill_diagonal(a: Any, val: Any) -> Any:
    if a.ndim != 2 or np.ndim(val):
        return NotImplemented
    views.writable(views.diagonal(a), a.stored().is_writable)[...] = val
    return None


def tril(m: Any, k: Any = 0) -> Any:
    m = as_array(m)
    if m.ndim < 2:
        return NotImplemented
    return generated(m.shape, m.dtype, lambda i: choose(i[-1] - i[-2] <= k, m.at(i), 0, m.dtype), m)


def triu(m: Any, k: Any = 0) -> Any:
    m = as_array(m)
    if m.ndim < 2:
        return NotImplemented
    return generated(m.shape, m.dtype, lambda i: choose(i[-1] - i[-2] >= k, m.at(i), 0, m.dtype), m)


def copyto(dst: Any, src: Any, *, where: Any = True) -> Any:
    if not np.can_cast(operand_dtype(dst, src), dst.dtype, "same_kind"):
        return NotImplemented
    if where is True:
        dst[...] = src
    else:
        assign(dst.stored(), src, where)
    return None


def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    dtype = as_array(x).dtype
    if dtype.kind != "f":
        return NotImplemented
    high = np.finfo(dtype).max if posinf is None else posinf
    low = np.finfo(dtype).min if neginf is None else neginf

    def finite(v: Any) -> Any:
        return choose(
            v != v, nan, choose(v == np.inf, high, choose(v == -np.inf, low, v, dtype), dtype), dtype
        )

    return elementwise(finite, dtype, x)


def angle(z: Any) -> Any:
    return np.arctan2(np.imag(z), np.real(z))


def fill(a: Any, value: Any) -> None:
    a[...] = value


def item(a: Any) -> Any:
    a = as_array(a)
    if a.size != 1:
        raise ValueError("item(): can only convert an array of size 1 to a Python scalar")
    return a.at((0,) * a.ndim)


def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None) -> Any:
    if a_min is None and a_max is None:
        return NotImplemented
    if follows_numpy():
        above = a if a_min is None else np.maximum(a, a_min)
        return delivered(above if a_max is None else np.minimum(above, a_max), out)
    if out is not None:
        return NotImplemented
    low, high = (a if bound is None else bound for bound in (a_min, a_max))
    return elementwise(
        lambda x, p, q: min(max(x, p), q if a_max is not None else max(x, p)), a.dtype, a, low, high
    )


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    def holds(x: Any, y: Any) -> Any:
        is_near = (abs(x - y * 1.0) <= atol + rtol * abs(y)) & (abs(y) < np.inf)
        return is_near | (x == y) | ((x != x) & (y != y) & bool(equal_nan))

    return elementwise(holds, bool, a, b)
