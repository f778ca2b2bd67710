"""Decompositions of 2x2 and 3x3 matrices. These are ordinary functions of the language."""

import itertools
from typing import Any, TypeVar

from luisa_lang import language as lc
from luisa_lang.extend import kind_of, vector_of
from luisa_lang.language import Matrix, Vector, comptime, custom_vjp, f32, f64, func
from luisa_lang.math.factoring import NOISE, direction, rotate, unless_flat
from luisa_lang.math.geometry import determinant, dot, inverse, length_squared, matrix_trace, transpose

__all__ = ["polar_decompose", "svd"]

N = TypeVar("N")

_SWEEPS = {(2, f32): 1, (2, f64): 1, (3, f32): 4, (3, f64): 5}
"""By size and type. On the tests' hard matrices, more sweeps only add rounding."""


@func
def svd(m: Matrix[float, N, N]) -> tuple[Matrix[float, N, N], Vector[float, N], Matrix[float, N, N]]:
    """`(u, sigma, v)` with `m == u @ diag(sigma) @ transpose(v)`.

    `u` and `v` are rotations. The vector `sigma` falls in magnitude, and its last component has the
    sign of the determinant.
    """
    if not isinstance(m, Matrix) or m._height_ != m._width_ or (len(m), m._kind_) not in _SWEEPS:
        raise TypeError(f"only 2x2 and 3x3 matrices of floats can be decomposed, not a {type(m).__name__}")
    return _guarded_svd(m)


def _guarded_svd(m: Any) -> tuple[Any, Any, Any]:
    """A column of `u` or `v` has a derivative only if no other singular value is as large as its own."""
    u, sigma, v = _svd(m)
    noise = sigma[0] * NOISE[kind_of(sigma[0])]
    for p in comptime(list(range(len(m)))):
        is_tied = lc.any([abs(abs(sigma[p]) - abs(sigma[q])) <= noise for q in range(len(m)) if q != p])
        u[p], v[p] = _singular_vector(u[p], is_tied), _singular_vector(v[p], is_tied)
    return u, sigma, v


@custom_vjp
def _singular_vector(column: Any, is_tied: Any) -> Any:
    return column


@_singular_vector.defvjp
def _singular_vector_vjp(column: Any, is_tied: Any, weight: Any) -> Any:
    if is_tied:
        raise ValueError(
            "lc.svd's u and v have no derivative where singular values are equal; use only sigma, take the "
            "rotation from lc.polar_decompose, or lc.detach them"
        )
    return weight, None


@custom_vjp
def _svd(m: Matrix[float, N, N]) -> tuple[Matrix[float, N, N], Vector[float, N], Matrix[float, N, N]]:
    pairs = comptime(list(itertools.combinations(range(len(m)), 2)))
    scale = lc.max(*[abs(value) for column in m for value in column])
    scale = lc.where(scale > 0, scale, 1)
    b, u, v = m / scale, m.identity(), m.identity()
    for _ in range(_SWEEPS[len(m), m._kind_]):  # one-sided Jacobi: make the columns of `b` orthogonal
        for p, q in pairs:
            cosine, sine = _orthogonalising(b[p], b[q])
            rotate((b, v), p, q, cosine, sine)
    for p, q in pairs:  # sort them with quarter turns, which keep `v` a rotation
        is_longer = length_squared(b[q]) > length_squared(b[p])
        rotate((b, v), p, q, lc.where(is_longer, 0, 1), lc.where(is_longer, 1, 0))
    b = transpose(b)
    for p, q in pairs:  # Givens rotations leave the diagonal, also when the rank is not full
        rotate((b, u), p, q, *direction(b[p, p], b[p, q]))
    sigma = vector_of([b[k, k] * scale for k in range(len(m))])
    for p, q in pairs:  # rounding can leave nearly equal values out of order
        sigma[q] = lc.clamp(sigma[q], -sigma[p], sigma[p])
    return u, sigma, v


@_svd.defvjp
def _svd_vjp(m: Any, weights: Any) -> Any:
    """The sweeps' own derivative is wrong where they have nothing to do, as for the identity."""
    (u, sigma, v), (of_u, of_sigma, of_v) = _guarded_svd(m), weights
    a, b, middle = transpose(u) @ of_u, transpose(v) @ of_v, type(m)()
    for p, q in comptime(list(itertools.product(range(len(m)), repeat=2))):
        turn_u, turn_v = a[p, q] - a[q, p], b[p, q] - b[q, p]
        together = unless_flat(turn_u + turn_v, 2 * (sigma[q] - sigma[p]), sigma[0])
        apart = unless_flat(turn_u - turn_v, 2 * (sigma[q] + sigma[p]), sigma[0])
        middle[p, q] = of_sigma[p] if p == q else together + apart
    return u @ middle @ transpose(v)


def _orthogonalising(a: Any, b: Any) -> tuple[Any, Any]:
    difference, twice = length_squared(a) - length_squared(b), 2 * dot(a, b)
    cosine, sine = direction(abs(difference), lc.where(difference < 0, -twice, twice))
    return direction(1 + cosine, sine)  # half that angle


@func
def polar_decompose(m: Matrix[float, N, N]) -> tuple[Matrix[float, N, N], Matrix[float, N, N]]:
    """`(r, s)` with `m == r @ s`: a rotation, and a symmetric matrix."""
    r = _rotation(m)
    s = transpose(r) @ m
    return r, (s + transpose(s)) * 0.5


@custom_vjp
def _rotation(m: Any) -> Any:
    u, _, v = svd(m)
    return u @ transpose(v)


@_rotation.defvjp
def _rotation_vjp(m: Any, weight: Any) -> Any:
    """It turns about the axis that keeps the other factor symmetric. Equal singular values do no harm."""
    r = _rotation(m)
    s, pull = transpose(r) @ m, transpose(r) @ weight
    twist = pull - transpose(pull)
    if len(m) == 2:
        return r @ twist * unless_flat(1, matrix_trace(s), abs(s[0, 0]) + abs(s[1, 1]))
    resistance = type(m)(matrix_trace(s)) - s
    x, y, z = inverse(resistance) @ vector_of([twist[2, 1], twist[0, 2], twist[1, 0]])
    is_flat = determinant(resistance) == 0
    return lc.where(is_flat, type(m)(), r @ m.from_rows((0, -z, y), (z, 0, -x), (-y, x, 0)))
