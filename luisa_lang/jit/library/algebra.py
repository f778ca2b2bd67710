"""Norms and linear systems. The latter go to the LAPACK that comes with NumPy."""

from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg as lapack

from luisa_lang.jit.arrays import views
from luisa_lang.jit.arrays.elementwise import as_array, cheap, elementwise
from luisa_lang.jit.arrays.numpy_loops import run_gufunc
from luisa_lang.jit.arrays.reducers import fold
from luisa_lang.jit.complexes import is_complex
from luisa_lang.jit.library.support import float_dtype, follows_numpy
from luisa_lang.jit.numbers import FLOAT, converted


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = as_array(x)
    is_of_vectors = isinstance(ord, (int, float)) and len(views.known_axes(axis, x.ndim)) == 1
    if not (ord is None or is_of_vectors):
        return NotImplemented
    sizes: Any = np.asarray(x, float_dtype(x.dtype))
    dtype, order = np.finfo(sizes.dtype).dtype, 2 if ord is None else ord
    if order == 2:
        squares = elementwise(_squared, FLOAT, sizes if follows_numpy() else cheap(sizes))
        result = np.sqrt(np.sum(squares, axis, keepdims=keepdims))
        result = result if follows_numpy() or np.ndim(result) else _rescaled(result, sizes)
    elif order == np.inf:
        result = np.max(
            np.abs(np.asarray(sizes, np.promote_types(sizes.dtype, FLOAT))),
            axis,
            keepdims=keepdims,
            initial=0,
        )
    elif order == -np.inf:
        result = np.min(
            np.abs(np.asarray(sizes, np.promote_types(sizes.dtype, FLOAT))), axis, keepdims=keepdims
        )
    else:
        power = float(order)
        terms = elementwise(lambda v: _term(abs(v), power), FLOAT, sizes)
        result = np.power(np.sum(terms, axis, keepdims=keepdims), 1 / power if power else 1.0)
    return np.asarray(result, dtype) if np.ndim(result) else converted(result, dtype)


def _squared(x: Any) -> Any:
    """`abs` would spoil the second derivative at 0."""
    real, imag = converted(x.real, FLOAT), converted(x.imag, FLOAT)
    return real * real + imag * imag if is_complex(x) else real * real


def _term(size: Any, power: Any) -> Any:
    return converted(
        size if power == 1 else size != 0 if power == 0 else np.power(converted(size, FLOAT), power), FLOAT
    )


def _rescaled(result: Any, x: Any) -> Any:
    """Numba's norm is BLAS's, whose squares neither overflow nor vanish."""
    if x.size and not 1e-150 < result < 1e150 and 0 < (largest := np.max(np.abs(x))) < np.inf:
        return largest * np.sqrt(fold(x, lambda total, v: total + _squared(v / largest), 0.0))
    return result


def _is_plain(a: Any) -> Any:
    return np.ndim(a) == 2 and as_array(a).dtype.char in "fdFD"


def _square(a: Any) -> Any:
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
    first = result.at((0,) * result.ndim) if result.size else converted(0, result.dtype)
    if first != first and np.all(result != result) and all(np.all(np.isfinite(x)) for x in given):
        raise np.linalg.LinAlgError(problem)
    return result


def solve(a: Any, b: Any) -> Any:
    if not _is_plain(a) or as_array(b).dtype != as_array(a).dtype or not 0 < np.ndim(b) <= 2:
        return NotImplemented
    a, b = _square(a), _finite(as_array(b).stored())
    if len(a) != len(b):
        raise np.linalg.LinAlgError("Incompatible array sizes, system is not dimensionally valid.")
    result = np.empty(b.shape, a.dtype)
    run_gufunc(lapack.solve1 if b.ndim == 1 else lapack.solve, b.shape, a, b, result)
    return _solved(result, "Matrix is singular to machine precision.", a, b)


def inv(a: Any) -> Any:
    if not _is_plain(a):
        return NotImplemented
    a = _square(a)
    result = np.empty(a.shape, a.dtype)
    run_gufunc(lapack.inv, (len(a),), a, result)
    return _solved(result, "Matrix is singular to machine precision.", a)


def cholesky(a: Any) -> Any:
    if not _is_plain(a):
        return NotImplemented
    a = _square(a)
    result = np.empty(a.shape, a.dtype)
    run_gufunc(lapack.cholesky_lo, (len(a),), a, result)
    return _solved(result, "Matrix is not positive definite.", a)


def det(a: Any) -> Any:
    if not _is_plain(a):
        return NotImplemented
    a = _square(a)
    result = np.empty((), a.dtype)
    run_gufunc(lapack.det, (len(a),), a, result)
    return result[()]
