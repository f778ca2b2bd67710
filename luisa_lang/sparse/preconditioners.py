"""Preconditioners. Each is a matrix that is near the inverse of another."""

from typing import Any

from luisa_lang import extend
from luisa_lang import language as lc
from luisa_lang.math import geometry
from luisa_lang.sparse import arrays, entries
from luisa_lang.sparse.matrix import Matrix
from luisa_lang.sparse.patterns import Pattern

_MAX_INVERSE = 8


@lc.kernel(simd_width=1)
def invert_diagonal(a: Matrix, out: Any) -> None:
    row = lc.dispatch_id().x
    entry = entries.with_kind(a.type, lc.f64)(a[row, row])  # a stiff block's determinant overflows an f32
    inverse = a.type(geometry.inverse(entry) if isinstance(entry, lc.Matrix) else 1 / entry)
    for part in inverse if isinstance(inverse, lc.Matrix) else [inverse]:
        if lc.any(lc.isnan(part - part)):
            raise ValueError(f"jacobi cannot invert the diagonal's entry in row {row}, which is {entry}")
    out[row] = inverse


@lc.kernel(checked=False)
def count_up(out: Any) -> None:
    out[lc.dispatch_id().x] = lc.dispatch_id().x


def jacobi(a: Matrix) -> Matrix:
    """The inverse of the diagonal. If the entries are blocks, each is inverted whole."""
    extend.require_host()
    if not isinstance(a, Matrix):
        raise TypeError(f"jacobi takes an lc.sparse.Matrix, not {extend.noun(a)}")
    (size, _), (height, width) = a.shape, entries.sides(a.type)
    if a.shape != (size, size) or not height == width <= _MAX_INVERSE:
        raise ValueError(f"jacobi needs a square matrix, with square blocks of up to 8 rows, not {a!r}")
    stream, values = arrays.stream_of(a.device), a.device.create_unfilled(a.type, (size,))
    offsets = a.device.create_unfilled(lc.i32, (size + 1,))
    stream.submit(count_up(offsets).dispatch(size + 1))
    stream.submit(invert_diagonal(a, values).dispatch(size)).synchronize()
    return Matrix(Pattern(a.device, a.shape, offsets, offsets[:size]), values)
