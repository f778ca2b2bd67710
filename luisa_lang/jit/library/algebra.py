"""Products, norms and linear systems. Small products are plain loops, and the rest is BLAS and LAPACK."""

from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg as lapack

from luisa_lang.jit.arrays.elementwise import as_array, fold, generated
from luisa_lang.jit.arrays.numpy_loops import run_gufunc
from luisa_lang.jit.library.support import float_dtype, follows_numpy, is_for_numpy, result_dtype
from luisa_lang.jit.numbers import converted
from luisa_lang.jit.unit import unsupported

_MOST_MULTIPLIED = 48
"""With more multiplications than this, the call of BLAS costs less than it saves."""


def dot(a: Any, b: Any, out: Any = None) -> Any:
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and 0 < a.ndim <= 2 and 0 < b.ndim <= 2):
        return NotImplemented
    dtype = result_dtype(a, b)
    left: Any = as_array(np.asarray(a, dtype)).stored()
    right: Any = as_array(np.asarray(b, dtype)).stored()
    left, right = left if a.ndim == 2 else left[None], right if b.ndim == 2 else right[:, None]
    (rows, inner), columns = left.shape, right.shape[1]
    if inner != len(right):
        raise ValueError("incompatible array sizes for np.dot(a, b)")
    if a.ndim == b.ndim == 1 and not is_for_numpy(inner, _MOST_MULTIPLIED):
        return _entry(left, right, 0, 0)
    result = np.empty((rows, columns), dtype)
    if a.ndim + b.ndim > 2 and not is_for_numpy(rows * inner * columns, _MOST_MULTIPLIED):
        for i, j in np.ndindex(rows, columns):
            result[i, j] = _entry(left, right, i, j)
    else:
        run_gufunc(np.matmul, (rows, inner, columns), left, right, result)
    product = result[0, 0] if a.ndim == b.ndim == 1 else result.reshape((*a.shape[:-1], *b.shape[1:]))
    if out is None:
        return product
    out[...] = product
    return out


def _entry(left: Any, right: Any, i: Any, j: Any) -> Any:
    total = converted(0, left.dtype)
    for k in range(len(right)):
        total = converted(total + left[i, k] * right[k, j], left.dtype)
    return total


def outer(a: Any, b: Any) -> Any:
    x, y = np.ravel(a), np.ravel(b)
    return generated((len(x), len(y)), result_dtype(x, y), lambda i: x[i[0]] * y[i[1]], x, y)


def cross(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.ndim != 1 or b.ndim != 1 or not follows_numpy():
        return NotImplemented
    if len(a) != 3 or len(b) != 3:
        raise ValueError("np.cross takes vectors of three elements")
    return np.array([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))])


def norm(x: Any, ord: Any = None) -> Any:
    """The sum is kept in f64, and scaled if even that cannot hold it."""
    if ord is not None and not (np.ndim(x) == 1 and isinstance(ord, (int, float))):
        return NotImplemented
    x = as_array(x)
    ord = 2 if ord is None else ord
    sizes: Any = np.asarray(x, float_dtype(x.dtype))
    if x.dtype.kind == "c" or ord != 2:  # else `abs` would only spoil the second derivative at 0
        sizes = np.abs(sizes)
    if ord == 2:
        result = np.sqrt(fold(sizes, lambda total, size: total + float(size) * size, 0.0, is_free=True))
        if x.size and not 1e-150 < result < 1e150 and 0 < (largest := np.max(np.abs(sizes))) < np.inf:
            result = largest * np.sqrt(fold(sizes, lambda total, size: total + (size / largest) ** 2, 0.0))
    elif x.size == 0:
        result = 0.0
    elif abs(ord) == np.inf:
        result = float(np.max(sizes) if ord > 0 else np.min(sizes))
    else:
        result = float(np.count_nonzero(sizes)) if ord == 0 else np.sum(sizes ** float(ord)) ** (1 / ord)
    return converted(result, sizes.dtype)


def _square(a: Any) -> Any:
    if a.ndim != 2 or a.dtype.char not in "fdFD":
        raise unsupported("linear algebra on such an array")
    a = as_array(a).stored()
    if a.shape[0] != a.shape[1]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square.")
    return _finite(a)


def _finite(a: Any) -> Any:
    if not follows_numpy() and not np.all(np.isfinite(a)):
        raise np.linalg.LinAlgError("Array must not contain infs or NaNs.")
    return a


def _solved(result: Any, problem: str, *given: Any) -> Any:
    """NumPy's loop fills the result with NaN if LAPACK has failed."""
    if result.size and np.all(result != result) and all(np.all(np.isfinite(x)) for x in given):
        raise np.linalg.LinAlgError(problem)
    return result


def solve(a: Any, b: Any) -> Any:
    a, b = _square(a), _finite(b.stored())
    if b.dtype != a.dtype or b.ndim > 2:
        return NotImplemented
    if len(a) != len(b):
        raise np.linalg.LinAlgError("Incompatible array sizes, system is not dimensionally valid.")
    result = np.empty(b.shape, a.dtype)
    run_gufunc(lapack.solve1 if b.ndim == 1 else lapack.solve, b.shape, a, b, result)
    return _solved(result, "Matrix is singular to machine precision.", a, b)


def inv(a: Any) -> Any:
    result = np.empty(a.shape, a.dtype)
    run_gufunc(lapack.inv, (len(a),), _square(a), result)
    return _solved(result, "Matrix is singular to machine precision.", a)


def cholesky(a: Any) -> Any:
    result = np.empty(a.shape, a.dtype)
    run_gufunc(lapack.cholesky_lo, (len(a),), _square(a), result)
    return _solved(result, "Matrix is not positive definite.", a)


def det(a: Any) -> Any:
    result = np.empty((), a.dtype)
    run_gufunc(lapack.det, (len(a),), _square(a), result)
    return result[()]
