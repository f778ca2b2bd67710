"""The patterns of transposes, sums and products. Each is found once."""

from typing import Any

from luisa_lang import language as lc
from luisa_lang.sparse import table as tables
from luisa_lang.sparse.arrays import stream_of
from luisa_lang.sparse.patterns import Pattern, span
from luisa_lang.sparse.table import Table, claim

Rows = tuple[Any, Any]
"""A pattern's offsets and columns."""


def _columns(rows: Rows, row: Any) -> Any:
    offsets, columns = rows
    return (columns[at] for at in range(*span(offsets, row)))


@lc.kernel(checked=False, simd_width=1)
def claim_transpose(table: Table, rows: Rows, _: Rows) -> None:
    row = lc.dispatch_id().x
    for column in _columns(rows, row):
        claim(table, column, row)


@lc.kernel(checked=False, simd_width=1)
def claim_sum(table: Table, left: Rows, right: Rows) -> None:
    row = lc.dispatch_id().x
    for rows in (left, right):
        for column in _columns(rows, row):
            claim(table, row, column)


@lc.kernel(checked=False, simd_width=1)
def claim_product(table: Table, left: Rows, right: Rows) -> None:
    row = lc.dispatch_id().x
    for inner in _columns(left, row):
        for column in _columns(right, inner):
            claim(table, row, column)


def _collect(kernel: lc.Kernel, left: Pattern, right: Pattern, shape: tuple[int, int]) -> Pattern:
    """A product's size is not known beforehand, so a table that is too small is replaced."""
    device, operands = left.device, [(each.offsets, each.columns) for each in (left, right)]
    capacity = min(len(left.columns) + len(right.columns), tables.MAX_CAPACITY)
    with lc.custom_backward(None, [left.offsets], []):  # a tape need not see how a pattern is found
        while True:
            table = tables.create(device, shape[0], capacity)
            stream_of(device).submit(kernel(table, *operands).dispatch(left.shape[0]))
            if not table.lost[0]:
                return tables.drain(table, device, shape)[0]
            capacity *= 2


def _remembered(kernel: lc.Kernel, left: Pattern, right: Pattern, shape: tuple[int, int]) -> Pattern:
    known = left.derived.setdefault(right, {})
    if kernel not in known:
        known[kernel] = _collect(kernel, left, right, shape)
    return known[kernel]


def of_transpose(pattern: Pattern) -> Pattern:
    return _remembered(claim_transpose, pattern, pattern, pattern.shape[::-1])


def of_sum(left: Pattern, right: Pattern) -> Pattern:
    """One that contains the other is the result, so a matrix that is added to in a loop keeps its own."""
    if left is right:
        return left
    union = _remembered(claim_sum, left, right, left.shape)
    return next(each for each in (left, right, union) if len(each.columns) == len(union.columns))


def of_product(left: Pattern, right: Pattern) -> Pattern:
    return _remembered(claim_product, left, right, (left.shape[0], right.shape[1]))
