"""Functions of whole vectors and matrices."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from bytecode_frontend.values.markers import runs_natively
from bytecode_frontend.values.text import noun
from luisa_lang.library import elementwise as each
from luisa_lang.types.matrix import Matrix, inner, matrix_of
from luisa_lang.types.vector import Vector, vector_of

__all__ = [
    "cross",
    "determinant",
    "distance",
    "dot",
    "faceforward",
    "inverse",
    "length",
    "length_squared",
    "matrix_trace",
    "normalize",
    "outer",
    "reflect",
    "refract",
    "transpose",
]  # fmt: skip

runs_natively(__name__)


def _components(name: str, *vectors: Any) -> list[list[Any]]:
    if not all(isinstance(v, Vector | tuple | list) and len(v) == len(vectors[0]) for v in vectors):
        wanted = "a vector" if len(vectors) == 1 else "vectors of one size"
        raise TypeError(f"lc.{name}() takes {wanted}, not {' and '.join(map(noun, vectors))}")
    return [list(vector) for vector in vectors]


def _rows(name: str, m: Any, is_square: bool = True) -> list[list[Any]]:
    if not isinstance(m, Matrix) or (is_square and m._height != m._width):
        raise TypeError(f"lc.{name}() takes a {'square ' * is_square}matrix, not {noun(m)}")
    return m._rows()


def dot(a: Any, b: Any) -> Any:
    """The sum of the products of the components."""
    return inner(*_components("dot", a, b))


def cross(a: Any, b: Any) -> Any:
    """The cross product. Of two-component vectors it is a number: the z that it would have."""
    p, q = _components("cross", a, b)
    if len(p) not in (2, 3):
        raise TypeError(f"lc.cross() takes vectors of 2 or 3 components, not {len(p)}")
    z = p[0] * q[1] - p[1] * q[0]
    return z if len(p) == 2 else vector_of([p[1] * q[2] - p[2] * q[1], p[2] * q[0] - p[0] * q[2], z])


def outer(a: Any, b: Any) -> Any:
    """The matrix whose element (r, c) is `a[r] * b[c]`."""
    (column,), (row,) = _components("outer", a), _components("outer", b)
    return matrix_of([[x * y for y in row] for x in column])


def length_squared(v: Any) -> Any:
    """`dot(v, v)`."""
    (components,) = _components("length_squared", v)
    return inner(components, components)


def length(v: Any) -> Any:
    """The Euclidean length."""
    (components,) = _components("length", v)
    real = [component * 1.0 for component in components]  # squares of integers would wrap
    return each.sqrt(inner(real, real))


def distance(a: Any, b: Any) -> Any:
    """`length(a - b)`."""
    return length([x * 1.0 - y for x, y in zip(*_components("distance", a, b), strict=True)])


def normalize(v: Any) -> Any:
    """`v` scaled to length 1. A zero vector gives NaN."""
    real = [component * 1.0 for component in _components("normalize", v)[0]]
    return vector_of(real) * each.rsqrt(inner(real, real))


def reflect(incident: Any, normal: Any) -> Any:
    """The mirror image of a direction at a surface with this unit normal."""
    return incident - 2 * dot(normal, incident) * normal


def refract(incident: Any, normal: Any, eta: Any) -> Any:
    """Snell's law for unit vectors and a ratio of indices. Total internal reflection gives zero."""
    cosine = dot(normal, incident)
    k = 1 - eta * eta * (1 - cosine * cosine)
    return each.where(k < 0, 0, eta * incident - (eta * cosine + each.sqrt(k)) * normal)


def faceforward(normal: Any, incident: Any, reference: Any = None) -> Any:
    """`normal`, negated unless `reference`, which is `normal` by default, opposes `incident`."""
    return each.where(dot(normal if reference is None else reference, incident) < 0, normal, -normal)


def transpose(m: Any) -> Any:
    """Rows become columns."""
    return matrix_of(list(zip(*_rows("transpose", m, is_square=False), strict=True)))


def matrix_trace(m: Any) -> Any:
    """The sum of the diagonal."""
    return functools.reduce(operator.add, (row[index] for index, row in enumerate(_rows("matrix_trace", m))))


_MAX_EXPANDED = 8  # the work grows as 2^n

Indices = tuple[int, ...]


def _minors(name: str, m: Any) -> Callable[[Indices, Indices], Any]:
    """The determinant of any rows and columns, by Laplace's expansion, with each minor computed once."""
    elements = _rows(name, m)
    if len(elements) > _MAX_EXPANDED:
        raise TypeError(f"lc.{name}() takes matrices of up to {_MAX_EXPANDED} rows, not {len(elements)}")

    @functools.cache
    def minor(rows: Indices, columns: Indices) -> Any:
        total: Any = 1
        for position, column in enumerate(columns):
            term = elements[rows[0]][column] * minor(rows[1:], _without(columns, position))
            total = term if position == 0 else total - term if position % 2 else total + term
        return total

    return minor


def _without(indices: Indices, position: int) -> Indices:
    return indices[:position] + indices[position + 1 :]


def determinant(m: Any) -> Any:
    """Of a square matrix."""
    minor, every = _minors("determinant", m), tuple(range(len(m)))
    return minor(every, every)


def inverse(m: Any) -> Any:
    """Of a square matrix. A singular one gives infinities or NaN."""
    minor, every = _minors("inverse", m), tuple(range(len(m)))
    scale = 1 / minor(every, every)
    signed = (scale, -scale)
    return matrix_of(
        [[minor(_without(every, c), _without(every, r)) * signed[(r + c) % 2] for c in every] for r in every]
    )
