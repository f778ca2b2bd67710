"""Decompositions of 2x2 and 3x3 matrices. These are ordinary functions of the language."""

import itertools
from typing import Any, TypeVar

from bytecode_frontend.values.markers import comptime
from bytecode_frontend.values.numbers import f32, f64
from luisa_lang.functions import copy, func
from luisa_lang.library import elementwise as each
from luisa_lang.library.geometry import dot, length_squared, transpose
from luisa_lang.types.matrix import Matrix
from luisa_lang.types.vector import Vector, vector_of

N = TypeVar("N")

_SWEEPS = {(2, f32): 1, (2, f64): 1, (3, f32): 4, (3, f64): 5}
"""By size and type. On the tests' hard matrices, more sweeps only add rounding."""


@func
def svd(m: Matrix[float, N, N]) -> tuple[Matrix[float, N, N], Vector[float, N], Matrix[float, N, N]]:
    """`(u, sigma, v)` with `m == u @ diag(sigma) @ transpose(v)`.

    `u` and `v` are rotations. The vector `sigma` falls in magnitude, and its last component has the
    sign of the determinant.
    """
    if not isinstance(m, Matrix) or m._height != m._width or (len(m), m._kind) not in _SWEEPS:
        raise TypeError(f"only 2x2 and 3x3 matrices of floats can be decomposed, not a {type(m).__name__}")
    pairs = comptime(list(itertools.combinations(range(len(m)), 2)))
    scale = each.max(*[abs(value) for column in m for value in column])
    scale = each.where(scale > 0, scale, 1)
    b, u, v = m / scale, m.identity(), m.identity()
    for _ in range(_SWEEPS[len(m), m._kind]):  # one-sided Jacobi: make the columns of `b` orthogonal
        for p, q in pairs:
            cosine, sine = _orthogonalising(b[p], b[q])
            _rotate((b, v), p, q, cosine, sine)
    for p, q in pairs:  # sort them with quarter turns, which keep `v` a rotation
        is_longer = length_squared(b[q]) > length_squared(b[p])
        _rotate((b, v), p, q, each.where(is_longer, 0, 1), each.where(is_longer, 1, 0))
    b = transpose(b)
    for p, q in pairs:  # Givens rotations leave the diagonal, also when the rank is not full
        _rotate((b, u), p, q, *_direction(b[p, p], b[p, q]))
    sigma = vector_of([b[k, k] * scale for k in range(len(m))])
    for p, q in pairs:  # rounding can leave nearly equal values out of order
        sigma[q] = each.clamp(sigma[q], -sigma[p], sigma[p])
    return u, sigma, v


def _orthogonalising(a: Any, b: Any) -> tuple[Any, Any]:
    difference, twice = length_squared(a) - length_squared(b), 2 * dot(a, b)
    cosine, sine = _direction(abs(difference), each.where(difference < 0, -twice, twice))
    return _direction(1 + cosine, sine)  # half that angle


def _direction(x: Any, y: Any) -> tuple[Any, Any]:
    largest = each.max(abs(x), abs(y))
    x, y = each.where(largest > 0, x / largest, 1), each.where(largest > 0, y / largest, 0)
    length = each.sqrt(x * x + y * y)
    return x / length, y / length


def _rotate(matrices: tuple[Any, ...], p: int, q: int, cosine: Any, sine: Any) -> None:
    for m in matrices:
        first = copy(m[p])
        m[p] = cosine * first + sine * m[q]
        m[q] = cosine * m[q] - sine * first


@func
def polar_decompose(m: Matrix[float, N, N]) -> tuple[Matrix[float, N, N], Matrix[float, N, N]]:
    """`(r, s)` with `m == r @ s`: a rotation, and a symmetric matrix."""
    u, _, v = svd(m)
    r = u @ transpose(v)
    s = transpose(r) @ m
    return r, (s + transpose(s)) * 0.5
