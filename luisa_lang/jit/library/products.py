"""Products of arrays. Those of large matrices go to BLAS. The others are reductions, and so they fuse."""

from typing import Any

import numpy as np

from luisa_lang.jit.arrays import views
from luisa_lang.jit.arrays.elementwise import (
    as_array,
    broadcast_shape,
    cheap,
    dtype_of,
    elementwise,
    generated,
    resized,
)
from luisa_lang.jit.arrays.numpy_loops import run_gufunc
from luisa_lang.jit.arrays.reducing import reduced
from luisa_lang.jit.arrays.statements import size_of
from luisa_lang.jit.arrays.tasks import is_offloaded
from luisa_lang.jit.arrays.values import is_known
from luisa_lang.jit.library.subscripts import contraction
from luisa_lang.jit.library.support import (
    by_library,
    delivered,
    follows_numpy,
    has_gpu_library,
    is_for_numpy,
    is_in_kernel,
    is_short,
    result_dtype,
)
from luisa_lang.jit.numbers import BOOL, converted

_MOST_MULTIPLIED = 48
"""With more multiplications than this, the call of BLAS costs less than it saves."""
_MOST_IN_A_BATCH = 512  # likewise for each of many products, which our own loops do on all cores
_MOST_ON_A_GPU = 1 << 18


def dot(a: Any, b: Any, out: Any = None) -> Any:
    if not (np.ndim(a) and np.ndim(b)):
        return delivered(np.multiply(as_array(a), as_array(b)), out)
    return matmul(a, b, out) if np.ndim(b) <= 2 else NotImplemented


def matmul(a: Any, b: Any, out: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if not (a.ndim and b.ndim):
        return NotImplemented
    inner, dtype = a.shape[-1], result_dtype(a, b)
    if inner != b.shape[0 if b.ndim == 1 else -2]:
        raise ValueError("incompatible array sizes for np.dot(a, b)")
    left = np.asarray(a if a.ndim > 1 else a[None], dtype)
    right: Any = np.asarray(b if b.ndim > 1 else b[:, None], dtype)
    right = resized(right, (*right.shape[:-2], inner, right.shape[-1]))
    if a.ndim == b.ndim == 1:
        return delivered(_of_vectors(left, right), out)
    product = _of_matrices(left, right)
    return delivered(product[..., 0, :] if a.ndim == 1 else product[..., 0] if b.ndim == 1 else product, out)


def _has_own_loops(dtype: Any) -> Any:
    """For products with a vector, where the time goes into reading the matrix."""
    return follows_numpy() and not is_in_kernel() and (dtype.kind != "c" or is_offloaded())


def _sum_of_products(a: Any, b: Any, axes: tuple[int, ...]) -> Any:
    dtype = result_dtype(a, b)
    times, plus = (np.logical_and, np.logical_or) if dtype == BOOL else (np.multiply, np.add)
    return reduced(times(a, b), axes, plus, dtype, is_careful=False)


def _of_vectors(row: Any, column: Any) -> Any:
    if _has_own_loops(row.dtype):
        return _sum_of_products(row[0], column[:, 0], (0,))
    row, column = row.stored(), column.stored()
    if not is_for_numpy(len(column), _MOST_MULTIPLIED):
        return _entry(row, column, 0, 0)
    result = np.empty((1, 1), row.dtype)
    run_gufunc(np.matmul, (1, len(column), 1), row, column, result)
    return result[0, 0]


def _by_reduction(left: Any, right: Any) -> Any:
    ndim = max(left.ndim, right.ndim)
    if right.ndim == 2 and is_known(right.shape[1], 1):  # it is read for each row, so it should have no gaps
        column = views.contiguous(right[:, 0])
        return np.expand_dims(_sum_of_products(left, column, (ndim - 1,)), -1)
    if left.ndim == right.ndim == 2 and is_known(left.shape[0], 1):
        return np.expand_dims(_sum_of_products(left[0][:, None], right, (0,)), 0)
    return _sum_of_products(left[..., None], right[..., None, :, :], (ndim - 1,))


def _by_terms(left: Any, right: Any) -> Any:
    """As for points times a rotation. It is an expression like any other, so it needs no memory."""
    wide = np.promote_types(left.dtype, np.float32)
    a, b = np.asarray(cheap(left), wide), np.asarray(cheap(right), wide)
    return np.asarray(_sum_of_terms(a, b, left.shape[-1] - 1), left.dtype)


def _sum_of_terms(a: Any, b: Any, last: int) -> Any:
    term = a[..., :, last, None] * b[..., None, last, :]
    return _sum_of_terms(a, b, last - 1) + term if last else term


def _of_matrices(left: Any, right: Any) -> Any:
    rows, inner, columns, dtype = left.shape[-2], left.shape[-1], right.shape[-1], left.dtype
    if right.ndim == 2 < left.ndim:  # one tall product is quicker than many
        tall = views.contiguous(left).reshape(size_of(left.shape[:-1]), inner)
        return views.contiguous(_of_matrices(tall, right)).reshape((*left.shape[:-1], columns))
    if follows_numpy() and not is_in_kernel() and dtype.kind in "fc" and is_short(inner):
        return _by_terms(left, right)
    has_vector = is_known(rows, 1) or is_known(columns, 1)
    if _has_own_loops(dtype) and (
        has_vector or dtype.kind not in "fc" or (is_offloaded() and not has_gpu_library())
    ):
        return _by_reduction(left, right)
    left, right, work = left.stored(), right.stored(), rows * inner * columns
    batch = broadcast_shape(left.shape[:-2], right.shape[:-2])
    if is_offloaded():
        return by_library(np.matmul, left, right) if work > _MOST_ON_A_GPU else _by_reduction(left, right)
    if batch and follows_numpy() and not is_for_numpy(work, _MOST_IN_A_BATCH):
        return _by_reduction(left, right)
    result = np.empty((*batch, rows, columns), dtype)
    if batch:
        left, right = (
            np.broadcast_to(left, (*batch, rows, inner)),
            np.broadcast_to(right, (*batch, inner, columns)),
        )
    for index in np.ndindex(batch):
        if is_for_numpy(work, _MOST_MULTIPLIED):
            run_gufunc(np.matmul, (rows, inner, columns), left[index], right[index], result[index])
        else:
            for i, j in np.ndindex(rows, columns):
                result[index][i, j] = _entry(left[index], right[index], i, j)
    return result


def _entry(left: Any, right: Any, i: Any, j: Any) -> Any:
    total = converted(0, left.dtype)
    for k in range(len(right)):
        total = converted(total + left[i, k] * right[k, j], left.dtype)
    return total


def outer(a: Any, b: Any) -> Any:
    return np.multiply(views.flat(a)[:, None], views.flat(b)[None, :])


def inner(a: Any, b: Any) -> Any:
    return dot(a, np.transpose(b)) if np.ndim(b) <= 2 else NotImplemented


def vdot(a: Any, b: Any) -> Any:
    x = views.flat(a)
    return matmul(np.conjugate(x) if x.dtype.kind == "c" else x, views.flat(b))


def einsum(subscripts: Any, *operands: Any) -> Any:
    """The operands are broadcast to one array with an axis for each letter, which is never stored."""
    arrays = tuple(as_array(x) for x in operands)
    plan = contraction(subscripts, tuple(x.ndim for x in arrays))
    if plan is None or (plan.is_matrix_product and has_gpu_library()):
        return NotImplemented
    dtype = result_dtype(*arrays)
    times, plus = (np.logical_and, np.logical_or) if dtype == BOOL else (np.multiply, np.add)
    product: Any = None
    for array, axes, added in zip(arrays, plan.axes, plan.added, strict=True):
        factor = np.asarray(np.expand_dims(np.transpose(array, axes), added), dtype)
        product = factor if product is None else times(product, factor)
    result = reduced(product, plan.summed, plus, dtype, is_careful=False) if plan.summed else product
    return np.transpose(result, plan.result_axes) if plan.result_axes else result


def cross(a: Any, b: Any) -> Any:
    a, b = cheap(a), cheap(b)
    if not (follows_numpy() and a.ndim and b.ndim):
        return NotImplemented
    if a.shape[-1] == 2 or b.shape[-1] == 2:  # some versions of NumPy take them, so CPython gets a try
        raise TypeError(
            "compiled code has np.cross only for vectors of three elements; add a column of zeros"
        )
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError("np.cross takes vectors of three elements")
    dtype = result_dtype(a, b)
    result = np.empty((*broadcast_shape(a.shape[:-1], b.shape[:-1]), 3), dtype)
    for k, i, j in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        terms = a[..., i], b[..., j], a[..., j], b[..., i]
        result[..., k] = elementwise(lambda p, q, r, s: p * q - r * s, dtype, *terms)
    return result


def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    return _sliding_products(a, np.conjugate(v) if as_array(v).dtype.kind == "c" else v, mode, False)


def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    return _sliding_products(a, v, mode, True)


def _sliding_products(a: Any, v: Any, mode: Any, is_reversed: Any) -> Any:
    """Only for a GPU, whose library would use FFTs. Those round otherwise, and spread a NaN everywhere."""
    if not (is_offloaded() and np.ndim(a) == np.ndim(v) == 1 and mode in ("full", "same", "valid")):
        return NotImplemented
    dtype = result_dtype(as_array(a), as_array(v))
    signal, weights = as_array(np.asarray(a, dtype)).stored(), as_array(np.asarray(v, dtype)).stored()
    weights = weights[::-1] if is_reversed else weights
    shorter, longer = min(len(signal), len(weights)), max(len(signal), len(weights))
    if not shorter:
        raise ValueError("the arrays cannot be empty")
    left_out = 0 if mode == "full" else shorter - 1 if mode == "same" else 2 * (shorter - 1)
    # NumPy swaps the arrays if the second is longer, and for `correlate` reverses the result.
    first = (left_out + int(not is_reversed and len(signal) < len(weights))) // 2 - len(weights) + 1

    def element(index: Any) -> Any:
        start, total = index[0] + first, converted(0, dtype if dtype != np.float16 else np.dtype(np.float32))
        for k in range(max(-start, 0), min(len(weights), len(signal) - start)):
            total = converted(total + signal[start + k] * weights[k], dtype_of(total))
        return total

    return generated((longer + shorter - 1 - left_out,), dtype, element, signal, weights).stored()
