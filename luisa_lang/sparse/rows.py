"""What a kernel can do with a matrix, and the kernels of its arithmetic, which a tape can differentiate."""

import functools
import operator
from collections.abc import Iterator
from typing import Any

from luisa_lang import extend
from luisa_lang import language as lc
from luisa_lang.extend import unchecked_item
from luisa_lang.math import geometry
from luisa_lang.sparse import entries
from luisa_lang.sparse.patterns import checked_position, find, span


class Rows:
    offsets: Any
    columns: Any
    values: Any
    type: Any
    _width: Any

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns of entries. A block counts as one."""
        return len(self.offsets) - 1, int(self._width)

    @property
    def nnz(self) -> int:
        return len(self.columns)

    def row(self, index: Any) -> Iterator[tuple[Any, Any]]:
        """The column and the value of each entry, from left to right."""
        if (index < 0) | (index >= self.shape[0]):
            raise IndexError(f"row {index} is outside a sparse matrix of {self.shape[0]} rows")
        for at in range(*span(self.offsets, index)):
            yield unchecked_item(self.columns, at), lc.copy(self.values[at])

    def __getitem__(self, key: Any) -> Any:
        """A copy of an entry, or zero where there is none."""
        at = find(self.offsets, self.columns, *checked_position(key, *self.shape))
        return entries.zero(self.type) if at < 0 else lc.copy(self.values[at])

    __iter__ = None


@lc.pytree
class KernelMatrix(Rows):
    """What a matrix becomes in compiled code."""

    offsets: Any
    columns: Any
    values: Any
    _width: Any
    type: Any


def row_times(offsets: Any, columns: Any, values: Any, row: Any, x: Any, result: Any) -> Any:
    """One element of `a @ x`, of the type `result`."""
    (first, end), total = span(offsets, row), entries.zero(result)
    at = lc.i64(first)

    def terms(start: Any, count: int) -> Any:
        products = [values[start + k] * x[columns[start + k]] for k in lc.comptime(range(count))]
        return functools.reduce(operator.add, products)

    # Numbers go four at a time, or the loop would cost as much as they do.
    step, *rest = (1,) if entries.is_block(values.element) else (4, 2, 1)
    while at + step <= end:
        total += terms(at, step)
        at += step
    for count in rest:
        if at + count <= end:
            total += terms(at, count)
            at += count
    return total


def _own_row(a: Rows) -> Iterator[tuple[Any, Any, Any]]:
    """The position, row and column of each entry in this thread's row."""
    row = lc.dispatch_id().x
    for at in range(*span(a.offsets, row)):
        yield at, row, a.columns[at]


_row_kernel = lc.kernel(checked=False, simd_width=1)  # lanes would spend their time on gathers


@_row_kernel
def multiply_vector(a: Rows, x: Any, out: Any) -> None:
    row = lc.dispatch_id().x
    out[row] = row_times(a.offsets, a.columns, a.values, row, x, out.element)


@_row_kernel
def multiply_matrices(a: Rows, b: Rows, out: Rows) -> None:
    values = lc.owned(out.values)
    for left, row, inner in _own_row(a):
        for right in range(*span(b.offsets, inner)):
            values[find(out.offsets, out.columns, row, b.columns[right])] += a.values[left] * b.values[right]


@_row_kernel
def add_matrices(a: Rows, sign: Any, b: Rows, out: Rows) -> None:
    for at, row, column in _own_row(out):
        lc.owned(out.values)[at] = a[row, column] + sign * b[row, column]


@_row_kernel
def transpose_matrix(a: Rows, out: Rows) -> None:
    for at, row, column in _own_row(out):
        value = a[column, row]
        lc.owned(out.values)[at] = geometry.transpose(value) if isinstance(value, lc.Matrix) else value


@_row_kernel
def take_diagonal(a: Rows, out: Any) -> None:
    row = lc.dispatch_id().x
    out[row] = a[row, row]


@lc.kernel(checked=False)
def add_values(a: Any, sign: Any, b: Any, out: Any) -> None:
    at = lc.dispatch_id().x
    out[at] = a[at] + sign * b[at]


@lc.kernel(checked=False)
def scale_values(values: Any, factor: Any, divides: bool, out: Any) -> None:
    """`factor` is a number, or an array of one."""
    at = lc.dispatch_id().x
    number = entries.kind(out.element)(factor if extend.kind_of(factor) else factor[0])
    out[at] = values[at] / number if divides else values[at] * number
