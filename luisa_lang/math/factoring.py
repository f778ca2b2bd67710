"""What the matrix factorisations share: checks of their arguments, loops and plane rotations."""

import math
from typing import Any

from luisa_lang import language as lc
from luisa_lang.extend import as_floats, kind_of, noun
from luisa_lang.language import Matrix, copy, f32, f64
from luisa_lang.math.geometry import transpose

EPSILON: dict[Any, float] = {f32: 2.0**-23, f64: 2.0**-52}
NOISE: dict[Any, float] = {f32: 1e-6, f64: 2e-15}
"""The relative error that a factorisation's rounding can leave."""

_MAX_UNROLLED = 4
_MAX_ASYMMETRY = 0.01  # far above rounding and the steps of finite differences


def as_real(name: str, m: Any, is_square: bool = True, other: Any = False) -> Any:
    """A copy of the matrix in f32 or f64, whichever also holds the number `other`."""
    if not isinstance(m, Matrix) or (is_square and m._height_ != m._width_):
        raise TypeError(f"lc.{name}() takes a {'square ' * is_square}lc.Matrix, not {noun(m)}")
    kind = kind_of(as_floats(m[0, 0], other)[0])
    if kind not in EPSILON:
        raise TypeError(f"lc.{name}() computes in f32 or f64; convert this {type(m).__name__} first")
    return matrix_type(kind, m._height_, m._width_)(m)


def matrix_type(kind: Any, height: int, width: int) -> Any:
    return Matrix.__class_getitem__((kind, height, width))


def symmetric_part(name: str, m: Any) -> Any:
    a = as_real(name, m)
    skew = transpose(a) * 0.5 - a * 0.5
    if largest(skew) > largest(a) * (_MAX_ASYMMETRY / 2):
        raise ValueError(
            f"lc.{name}() takes a symmetric matrix; to make m one, pass (m + lc.transpose(m)) / 2"
        )
    return a + skew


def largest(m: Any) -> Any:
    """The greatest magnitude of an element."""
    return lc.max(0, *[abs(value) for column in m for value in column])


def is_finite(m: Any) -> Any:
    return lc.all([abs(column) < math.inf for column in m])


def nan_unless(condition: Any, kind: Any) -> Any:
    """1 or NaN. As a factor it spoils a result's derivatives too, which `lc.where` would make 0."""
    return lc.where(condition, kind(1), kind(math.nan))


def span(start: Any, stop: Any, size: int) -> Any:
    """`range(start, stop)`. It is unrolled for a matrix of a small size, which then stays in registers."""
    return tuple(range(start, stop)) if size <= _MAX_UNROLLED else range(start, stop)


def direction(x: Any, y: Any) -> tuple[Any, Any]:
    """`(x, y)` scaled to length 1, without overflow. Zeros give `(1, 0)`."""
    scale = lc.max(abs(x), abs(y))
    x, y = lc.where(scale > 0, x / scale, 1), lc.where(scale > 0, y / scale, 0)
    length = lc.sqrt(x * x + y * y)
    return x / length, y / length


def rotate(matrices: tuple[Any, ...], p: int, q: int, cosine: Any, sine: Any) -> None:
    """Turn two columns of each matrix in their plane."""
    for m in matrices:
        first = copy(m[p])
        m[p] = cosine * first + sine * m[q]
        m[q] = cosine * m[q] - sine * first


def swap_if(condition: Any, compounds: tuple[Any, ...], p: int, q: int) -> None:
    """Exchange two columns of each matrix, or two components of each vector."""
    for x in compounds:
        first, second = lc.where(condition, x[q], x[p]), lc.where(condition, x[p], x[q])
        x[p] = first
        x[q] = second


def unless_flat(a: Any, b: Any, scale: Any) -> Any:
    """`a / b`, or 0 if `b` is no more than rounding."""
    is_clear = abs(b) > scale * NOISE[kind_of(scale)]
    return lc.where(is_clear, a / lc.where(is_clear, b, 1), 0)
