"""Small linear systems, and the triangular factorisations: LU, Cholesky's and QR.

A matrix is stored by columns, so row operations work on its transpose, which is called `rows`.
"""

from typing import Any, TypeVar, overload

from luisa_lang import language as lc
from luisa_lang.extend import matrix_of, noun, vector_of
from luisa_lang.language import Matrix, Vector, custom_vjp, func
from luisa_lang.math.factoring import (
    EPSILON,
    NOISE,
    as_real,
    direction,
    is_finite,
    largest,
    matrix_type,
    nan_unless,
    rotate,
    span,
    swap_if,
    symmetric_part,
)
from luisa_lang.math.geometry import ddot, transpose

__all__ = ["cholesky", "qr", "solve"]

N = TypeVar("N")
C = TypeVar("C")


@overload
def solve(a: Matrix[Any, N, N], b: Vector[Any, N]) -> Vector[float, N]: ...
@overload
def solve(a: Matrix[Any, N, N], b: Matrix[Any, N, C]) -> Matrix[float, N, C]: ...
@func
def solve(a: Any, b: Any) -> Any:
    """The `x` with `a @ x == b`, for a vector or a matrix `b`. It is NaN if `a` is singular."""
    if isinstance(b, Vector):
        return solve(a, matrix_of([[value] for value in b]))[0]
    if not isinstance(b, Matrix):
        raise TypeError(f"lc.solve() takes a vector or a matrix as its right side, not {noun(b)}")
    square = as_real("solve", a, other=b[0, 0])
    if b._height_ != len(a):
        raise TypeError(f"lc.solve() needs a right side of {len(a)} rows, not {b._height_}")
    return _solve(square, as_real("solve", b, is_square=False, other=square[0, 0]))


@custom_vjp
def _solve(a: Any, b: Any) -> Any:
    """Gaussian elimination, with pivots chosen relative to their rows."""
    n, rows, right = len(a), transpose(a), transpose(b)
    sizes = abs(rows)  # of all the terms that have gone into each element, which bound its rounding
    scales = vector_of([1 / lc.max(0, *row) for row in sizes])
    for p in span(0, n, n):
        for q in span(p + 1, n, n):
            is_better = abs(rows[q][p]) * scales[q] > abs(rows[p][p]) * scales[p]
            swap_if(is_better, (rows, right, sizes, scales), p, q)
        for q in span(p + 1, n, n):
            rows[q][p] /= rows[p][p]
            for k in span(p + 1, n, n):
                rows[q][k] -= rows[q][p] * rows[p][k]
                sizes[q][k] += abs(rows[q][p] * rows[p][k])
    # Rounding seldom leaves a pivot of exactly 0. So ask whether it could account for the whole determinant.
    sensitivity = ddot(abs(_substitute(rows, a.identity())), sizes)
    is_regular = sensitivity * EPSILON[a._kind_] < 0.5
    return _substitute(rows, right) * nan_unless(is_regular, a._kind_)


def _substitute(factors: Any, rows: Any) -> Any:
    """The solution, given L and U in one matrix and the right side, both by rows."""
    n = len(factors)
    for p in span(0, n, n):
        for q in span(0, p, n):
            rows[p] -= factors[p][q] * rows[q]
    for step in span(0, n, n):
        p = n - 1 - step
        for q in span(p + 1, n, n):
            rows[p] -= factors[p][q] * rows[q]
        rows[p] /= factors[p][p]
    return transpose(rows)


@_solve.defvjp
def _solve_vjp(a: Any, b: Any, weight: Any) -> Any:
    of_b = transpose(_solve(a, a.identity())) @ weight
    return -of_b @ transpose(_solve(a, b)), of_b


@func
def cholesky(m: Matrix[Any, N, N]) -> Matrix[float, N, N]:
    """The lower triangular `l` with `m == l @ transpose(l)`. It is NaN unless `m` is positive definite."""
    lower: Matrix[float, N, N] = _cholesky(symmetric_part("cholesky", m))
    return lower


@custom_vjp
def _cholesky(m: Any) -> Any:
    n, lower, is_definite = len(m), type(m)(), is_finite(m)
    for p in span(0, n, n):
        column = lc.copy(m[p])
        for q in span(0, p, n):
            column -= lower[p, q] * lower[q]
        is_definite &= column[p] > 0
        lower[p, p] = lc.sqrt(column[p])
        for q in span(p + 1, n, n):
            lower[q, p] = column[q] / lower[p, p]
    return lower * nan_unless(is_definite, m._kind_)


@_cholesky.defvjp
def _cholesky_vjp(m: Any, weight: Any) -> Any:
    lower = _cholesky(m)
    inverse = _solve(lower, m.identity())
    return transpose(inverse) @ _mirrored(transpose(lower) @ weight) @ inverse * 0.5


def _mirrored(m: Any) -> Any:
    """The symmetric matrix with the same lower triangle."""
    return matrix_of([[m[max(p, q), min(p, q)] for q in range(len(m))] for p in range(len(m))])


@func
def qr(m: Matrix[Any, N, C]) -> tuple[Matrix[float, N, Any], Matrix[float, Any, C]]:
    """`(q, r)` with `m == q @ r`, in the shapes of NumPy's reduced form.

    `q` has orthonormal columns. `r` is upper triangular, and its diagonal is not negative.
    """
    a = as_real("qr", m, is_square=False)
    height, width = a._height_, a._width_
    if height >= width:
        return _qr(a)
    validity = nan_unless(is_finite(a), a._kind_)
    q, left = _qr(a[:, :height] * validity)
    r = type(a)()
    r[:, :height], r[:, height:] = left, transpose(q) @ a[:, height:]
    return q, r


@custom_vjp
def _qr(m: Any) -> tuple[Any, Any]:
    """Givens rotations, which keep `q` orthonormal at any rank. The matrix is square or tall."""
    height, width = m._height_, m._width_
    rows, q = transpose(m), matrix_type(m._kind_, height, height).identity()
    for p in span(0, width, height):
        for k in span(p + 1, height, height):
            rotate((rows, q), p, k, *direction(rows[p][p], rows[k][p]))
            rows[k][p] = 0
    if height == width:  # no rotation has made the last one positive
        q[width - 1] *= lc.where(rows[width - 1][width - 1] < 0, -1, 1)
        rows[width - 1][width - 1] = abs(rows[width - 1][width - 1])
    validity = nan_unless(is_finite(m), m._kind_)
    return q[:, :width] * validity, transpose(rows[:, :width]) * validity


@_qr.defvjp
def _qr_vjp(m: Any, weights: Any) -> Any:
    (q, r), (of_q, of_r) = _qr(m), weights
    if lc.any([r[p, p] <= largest(r[:, p : p + 1]) * NOISE[m._kind_] for p in range(len(r))]):
        raise ValueError("lc.qr has no derivative where columns are linearly dependent; use lc.detach")
    middle = _mirrored(r @ transpose(of_r) - transpose(of_q) @ q)
    return (of_q + q @ middle) @ transpose(_solve(r, r.identity()))
