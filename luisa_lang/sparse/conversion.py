"""Between SciPy's sparse matrices and the arrays of compressed rows. Only these functions need SciPy."""

from typing import Any

import numpy as np

from luisa_lang import extend
from luisa_lang import language as lc
from luisa_lang.sparse import entries


def entry_type(matrix: Any) -> Any:
    number = lc.f32 if matrix.dtype == np.float32 else lc.f64
    sides = getattr(matrix, "blocksize", (1, 1))
    return entries.block(number, *sides) if 1 < max(sides) <= entries.MAX_BLOCK else number


def require_real_matrix(matrix: Any) -> None:
    from scipy import sparse

    if not sparse.issparse(matrix):
        raise TypeError(
            f"from_scipy takes a sparse matrix of SciPy's, not {extend.noun(matrix)}; "
            "scipy.sparse.csr_array(...) makes one of a dense array"
        )
    if matrix.ndim != 2:
        raise ValueError(f"a matrix has two dimensions, not the shape {matrix.shape}")
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"a sparse matrix holds real numbers, not {matrix.dtype}")


def compressed(matrix: Any, entry: Any) -> Any:
    """A new matrix with such entries, in sorted rows and without duplicates."""
    from scipy import sparse

    height, width = sides = entries.sides(entry)
    if matrix.shape[0] % height or matrix.shape[1] % width:
        raise ValueError(f"a matrix of shape {matrix.shape} cannot be cut into blocks of {height} by {width}")
    given = matrix.tocoo()
    # Duplicates are summed in f64, since narrow integers would wrap.
    rows = sparse.coo_array((given.data.astype(np.float64), (given.row, given.col)), matrix.shape).tocsr()
    if entries.is_block(entry):
        rows = rows.tobsr(sides)
        rows.sort_indices()
    return rows


def to_scipy(shape: tuple[int, int], offsets: Any, columns: Any, values: Any) -> Any:
    from scipy import sparse

    (height, width), arrays = (
        entries.sides(values.element),
        (values.numpy(), columns.numpy(), offsets.numpy()),
    )
    make = sparse.bsr_array if entries.is_block(values.element) else sparse.csr_array
    return make(arrays, (shape[0] * height, shape[1] * width))
