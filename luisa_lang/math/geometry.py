"""Functions of whole vectors and matrices."""

import functools
import operator
from collections.abc import Callable
from typing import Any, Literal, TypeVar, overload

from luisa_lang import language as lc
from luisa_lang.extend import as_floats, matrix_of, noun, runs_natively, vector_of
from luisa_lang.language import Matrix, Vector

__all__ = [
    "cross", "ddot", "determinant", "diag", "distance", "dot", "faceforward", "inverse", "length",
    "length_squared", "matrix_trace", "normalize", "outer", "reflect", "refract", "transpose",
]  # fmt: skip

runs_natively(__name__)

T = TypeVar("T")
N = TypeVar("N")
R = TypeVar("R")
C = TypeVar("C")


def _components(name: str, *vectors: Any) -> list[list[Any]]:
    if not all(isinstance(v, Vector | tuple | list) and len(v) == len(vectors[0]) for v in vectors):
        wanted = "a vector" if len(vectors) == 1 else "vectors of one size"
        raise TypeError(f"lc.{name}() takes {wanted}, not {' and '.join(map(noun, vectors))}")
    return [list(vector) for vector in vectors]


def _rows(name: str, m: Any, is_square: bool = True) -> list[list[Any]]:
    if not isinstance(m, Matrix) or (is_square and m._height_ != m._width_):
        raise TypeError(f"lc.{name}() takes a {'square ' * is_square}matrix, not {noun(m)}")
    return m._rows_()


def dot(a: Vector[T, N], b: Vector[Any, N]) -> T:
    """The sum of the products of the components."""
    total: T = functools.reduce(operator.add, map(operator.mul, *_components("dot", a, b)))
    return total


@overload
def cross(a: Vector[T, Literal[2]], b: Vector[Any, Literal[2]]) -> T: ...
@overload
def cross(a: Vector[T, Literal[3]], b: Vector[Any, Literal[3]]) -> Vector[T, Literal[3]]: ...
def cross(a: Any, b: Any) -> Any:
    """The cross product. Of two-component vectors it is a number: the z that it would have."""
    p, q = _components("cross", a, b)
    if len(p) not in (2, 3):
        raise TypeError(f"lc.cross() takes vectors of 2 or 3 components, not {len(p)}")
    z = p[0] * q[1] - p[1] * q[0]
    return z if len(p) == 2 else vector_of([p[1] * q[2] - p[2] * q[1], p[2] * q[0] - p[0] * q[2], z])


def outer(a: Vector[T, R], b: Vector[Any, C]) -> Matrix[T, R, C]:
    """The matrix whose element (r, c) is `a[r] * b[c]`."""
    (column,), (row,) = _components("outer", a), _components("outer", b)
    return matrix_of([[x * y for y in row] for x in column])


def length_squared(v: Vector[T, Any]) -> T:
    """`dot(v, v)`."""
    _components("length_squared", v)
    return dot(v, v)


def _real(name: str, v: Vector[Any, N]) -> Vector[float, N]:
    (components,) = _components(name, v)
    return vector_of(as_floats(*components))


def length(v: Vector[Any, Any]) -> float:
    """The Euclidean length."""
    return lc.sqrt(length_squared(_real("length", v)))


def distance(a: Vector[Any, N], b: Vector[Any, N]) -> float:
    """`length(a - b)`."""
    pairs = map(as_floats, *_components("distance", a, b))
    return length(vector_of([x - y for x, y in pairs]))


def normalize(v: Vector[Any, N]) -> Vector[float, N]:
    """`v` scaled to length 1. A zero vector gives NaN."""
    real = _real("normalize", v)
    return real * lc.rsqrt(length_squared(real))


def reflect(incident: Vector[float, N], normal: Vector[float, N]) -> Vector[float, N]:
    """The mirror image of a direction at a surface with this unit normal."""
    return incident - 2 * dot(normal, incident) * normal


def refract(incident: Vector[float, N], normal: Vector[float, N], eta: float) -> Vector[float, N]:
    """Snell's law for unit vectors and a ratio of indices. Total internal reflection gives zero."""
    cosine = dot(normal, incident)
    k = 1 - eta * eta * (1 - cosine * cosine)
    return lc.where(k < 0, 0, eta * incident - (eta * cosine + lc.sqrt(k)) * normal)


def faceforward(
    normal: Vector[float, N], incident: Vector[float, N], reference: Vector[float, N] | None = None
) -> Vector[float, N]:
    """`normal`, negated unless `reference`, which is `normal` by default, opposes `incident`."""
    return lc.where(dot(normal if reference is None else reference, incident) < 0, normal, -normal)


def transpose(m: Matrix[T, R, C]) -> Matrix[T, C, R]:
    """Rows become columns."""
    return matrix_of(list(zip(*_rows("transpose", m, is_square=False), strict=True)))


def matrix_trace(m: Matrix[T, N, N]) -> T:
    """The sum of the diagonal."""
    diagonal: list[T] = [row[index] for index, row in enumerate(_rows("matrix_trace", m))]
    return functools.reduce(operator.add, diagonal)


@overload
def diag(x: Vector[T, N]) -> Matrix[T, N, N]: ...
@overload
def diag(x: Matrix[T, N, Any]) -> Vector[T, N]: ...
def diag(x: Any) -> Any:
    """The diagonal matrix with a vector's components, or the vector of a matrix's diagonal."""
    if isinstance(x, Matrix):
        return vector_of([row[index] for index, row in enumerate(x._rows_()[: len(x)])])
    if not isinstance(x, Vector):
        raise TypeError(f"lc.diag() takes a vector or a matrix, not {noun(x)}")
    zero = x._kind_(0)
    return matrix_of([[value if r == c else zero for c in range(len(x))] for r, value in enumerate(x)])


def ddot(a: Matrix[T, R, C], b: Matrix[Any, R, C]) -> T:
    """The double dot product `a : b`, which is the sum of the products of the elements."""
    if not (isinstance(a, Matrix) and isinstance(b, Matrix) and (len(a), len(a[0])) == (len(b), len(b[0]))):
        raise TypeError(f"lc.ddot() takes matrices of one shape, not {noun(a)} and {noun(b)}")
    total: T = functools.reduce(operator.add, map(dot, a, b))
    return total


_MAX_EXPANDED = 8  # the work grows as 2^n

Indices = tuple[int, ...]


def _minors(name: str, m: Matrix[T, N, N]) -> Callable[[Indices, Indices], T]:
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


def determinant(m: Matrix[T, N, N]) -> T:
    """The determinant of a square matrix."""
    minor, every = _minors("determinant", m), tuple(range(len(m)))
    return minor(every, every)


def inverse(m: Matrix[Any, N, N]) -> Matrix[float, N, N]:
    """The inverse of a square matrix. A singular one gives infinities or NaN."""
    minor, every = _minors("inverse", m), tuple(range(len(m)))
    scale = 1 / minor(every, every)
    signed = (scale, -scale)
    return matrix_of(
        [[minor(_without(every, c), _without(every, r)) * signed[(r + c) % 2] for c in every] for r in every]
    )
