"""Whether two arrays share memory: what is known while compiling, and the test that remains."""

from __future__ import annotations

import functools
import operator
from typing import Any

from bytecode_frontend.evaluation.shapes import is_same
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import select
from bytecode_frontend.values.context import current
from bytecode_frontend.values.numbers import Number
from lowering.ir import ops
from lowering.ir.nodes import Region
from luisa_lang.jit.arrays.values import Array, ArrayValue
from luisa_lang.jit.unit import unit

runs_natively(__name__)


def regions_may_overlap(a: Region, b: Region) -> bool:
    return a is b or max(a, b, key=lambda region: region.serial) not in unit().new_regions


def may_overlap(a: Array, b: Array) -> bool:
    return regions_may_overlap(a.place.region, b.place.region)


def apart(value: ArrayValue, target: Array) -> ArrayValue:
    """`value`, or a copy if a store to `target` might change it."""
    return value.copied() if any(may_overlap(target, x.array) for x in value.sources) else value


def is_same_view(a: Array, b: Array) -> bool:
    alike = a.dtype == b.dtype and a.ndim == b.ndim and a.place.is_same(b.place)
    return alike and all(map(is_same, (*a.shape, *a.strides), (*b.shape, *b.strides)))


def overlap(target: Array, source: Array, is_aligned: bool) -> Any:
    """If they are aligned, being the very same elements, or parts of them, does not count."""
    is_one_region = target.place.region is source.place.region
    starts = (array.offset if is_one_region else array.address for array in (target, source))
    (start, end), (other_start, other_end) = map(extent, (target, source), starts)
    overlaps = (start < other_end) & (other_start < end)
    if target.picked and source.picked and target.picked[0] is source.picked[0]:  # as two columns are
        for axis in target.picked[1].keys() & source.picked[1].keys():
            overlaps &= target.picked[1][axis] == source.picked[1][axis]
    loop = unit().parallel_loop
    if loop and not is_one_region and all(x.place.region in loop.arrays for x in (target, source)):
        overlaps &= Number(current().builder.emit(ops.MAY_ALIAS), bool)
    if not (is_aligned and source.ndim == target.ndim and source.itemsize <= target.itemsize):
        return overlaps
    is_outside = (other_start < start) | (other_start + source.itemsize > start + target.itemsize)
    pairs = zip((*target.shape, *target.strides), (*source.shape, *source.strides), strict=True)
    return overlaps & functools.reduce(operator.or_, (a != b for a, b in pairs), is_outside)


def extent(array: Array, start: Any = None) -> tuple[Any, Any]:
    start = array.address if start is None else start
    if array.is_dense:
        return start, start + array.nbytes
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    low, high = (sum(select(test(x, 0), x, 0) for x in reaches) for test in (operator.lt, operator.gt))
    return start + low, start + high + array.itemsize
