"""Eigenvalues and eigenvectors of small symmetric matrices, by Jacobi's method."""

import math
from typing import Any, TypeVar

from luisa_lang import language as lc
from luisa_lang.extend import matrix_of
from luisa_lang.language import Matrix, Vector, comptime, custom_vjp, func
from luisa_lang.math.factoring import (
    EPSILON,
    NOISE,
    direction,
    is_finite,
    nan_unless,
    rotate,
    span,
    swap_if,
    symmetric_part,
    unless_flat,
)
from luisa_lang.math.geometry import diag, dot, transpose

__all__ = ["eigh"]

N = TypeVar("N")

_MAX_SWEEPS = 40  # convergence is quadratic, and takes fewer than 10 as a rule


@func
def eigh(m: Matrix[Any, N, N]) -> tuple[Vector[float, N], Matrix[float, N, N]]:
    """`(w, v)` with `m == v @ diag(w) @ transpose(v)`, for a symmetric matrix.

    The eigenvalues `w` ascend, and the column `v[k]` is the unit eigenvector of `w[k]`.
    """
    return _guarded_eigh(symmetric_part("eigh", m))


def _guarded_eigh(m: Any) -> tuple[Any, Any]:
    """An eigenvector has a derivative only if its eigenvalue is not repeated."""
    w, v = _eigh(m)
    noise = _radius(w) * NOISE[m._kind_]
    for p in comptime(list(range(len(m)))):
        is_tied = lc.any([abs(w[p] - w[q]) <= noise for q in (p - 1, p + 1) if 0 <= q < len(m)])
        v[p] = _eigenvector(v[p], is_tied)
    return w, v


def _radius(w: Any) -> Any:
    return lc.max(-w[0], w[len(w) - 1])


@custom_vjp
def _eigenvector(column: Any, is_tied: Any) -> Any:
    return column


@_eigenvector.defvjp
def _eigenvector_vjp(column: Any, is_tied: Any, weight: Any) -> Any:
    if is_tied:
        raise ValueError(
            "an eigenvector of lc.eigh has no derivative where its eigenvalue is repeated; use only the "
            "eigenvalues, or lc.detach it, or give the whole formula an lc.custom_vjp"
        )
    return weight, None


@custom_vjp
def _eigh(m: Any) -> tuple[Any, Any]:
    n, a, v = len(m), lc.copy(m), m.identity()
    has_converged = n <= 2
    if n == 2:
        _annihilate(a, v, 0, 1)
    for _ in range(_MAX_SWEEPS if n > 2 else 0):
        has_converged = True
        for p in span(0, n, n):
            for q in span(p + 1, n, n):
                has_converged &= _annihilate(a, v, p, q)
        if has_converged:
            break
    w = diag(a)
    for p in span(0, n, n):
        for q in span(p + 1, n, n):
            swap_if(w[q] < w[p], (w, v), p, q)
    # The sign must jump somewhere. Irrational weights keep that away from the matrices that people write.
    weights: Any = comptime([math.exp(-k / 2) for k in range(n)])
    validity = nan_unless(has_converged & is_finite(m), m._kind_)
    for p in span(0, n, n):
        v[p] *= lc.where(dot(v[p], weights) < 0, -validity, validity)
    return w * validity, v


def _annihilate(a: Any, v: Any, p: int, q: int) -> Any:
    """Make `a[p, q]` zero with a rotation. Return whether it was negligible."""
    first, second, between = a[p, p], a[q, q], a[p, q]
    is_needed = abs(between) > lc.min(abs(first), abs(second)) * (EPSILON[a._kind_] / 2)
    gap = first * 0.5 - second * 0.5
    x, y = direction(abs(gap), lc.where(gap < 0, -between, between))
    tangent = lc.where(is_needed, y / (1 + x), 0)  # of half that angle
    cosine = 1 / lc.sqrt(1 + tangent * tangent)
    rotate((a, v), p, q, cosine, tangent * cosine)
    a[p, p], a[q, q], a[p, q], a[q, p] = first + tangent * between, second - tangent * between, 0, 0
    for k in span(0, len(a), len(a)):
        a[p, k], a[q, k] = a[k, p], a[k, q]
    return not is_needed


@_eigh.defvjp
def _eigh_vjp(m: Any, weights: Any) -> Any:
    """The sweeps' own derivative is wrong where they have nothing to do, as for a diagonal matrix."""
    (w, v), (of_w, of_v) = _guarded_eigh(m), weights
    turn, radius, every = transpose(v) @ of_v, _radius(w), range(len(m))
    middle = [
        [of_w[p] if p == q else unless_flat(turn[p, q], w[q] - w[p], radius) for q in every] for p in every
    ]
    return v @ matrix_of(middle) @ transpose(v)
