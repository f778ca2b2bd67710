"""Arrays that a compiled loop makes. Each thread has its own."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bytecode_frontend.evaluation.sequences import NumberList
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import fault_if
from bytecode_frontend.values.context import current
from bytecode_frontend.values.kinds import IR_TYPES, i32
from bytecode_frontend.values.places import MAX_LOCAL_BYTES, KernelPlace, Storage
from lowering.ir.nodes import Space
from luisa_lang.dropin import lengths
from luisa_lang.dropin.arrays import Axis, NumpyView, is_array
from luisa_lang.dropin.formulas import at_call
from luisa_lang.dropin.refusals import needs_host
from luisa_lang.jit import scalars
from luisa_lang.types import layout
from luisa_lang.types.strided import ArrayType, dense_strides
from luisa_lang.types.structs import element_for

runs_natively(__name__)


@dataclass(eq=False)
class Scratch(Storage):
    is_discarded: bool = False  # with the pass of a loop that made it


def scratch(shape: Sequence[Any], dtype: np.dtype[Any], bounds: Sequence[Any] | None = None) -> NumpyView:
    """A new array in each thread. Every element must be stored before it is read."""
    bounds = [*map(at_call, shape)] if bounds is None else bounds
    if any(bound is None for bound in bounds):
        raise needs_host("the size of an array that a compiled loop makes must be known before the loop")
    element = element_for(dtype)
    room = tuple(map(lengths.capacity, bounds))
    size = math.prod(room) * dtype.itemsize
    if size > MAX_LOCAL_BYTES:
        cause = f"an array that a compiled loop makes can take at most {MAX_LOCAL_BYTES:,} bytes"
        raise needs_host(cause)
    shape = [length if (known := lengths.exact(length)) is None else known for length in shape]
    for length, most in zip(shape, room, strict=True):
        fault_if((length < 0) | (length > most), functools.partial(_bad_length, length))
    cells = [
        (at + n, IR_TYPES[kind])
        for at in range(0, size, dtype.itemsize)
        for n, kind in layout.cells_of(element)
    ]
    region = Scratch(Space.LOCAL, size=size, cells=cells)
    current().journal.append(functools.partial(setattr, region, "is_discarded", True))
    strides = dense_strides(room, dtype.itemsize)
    view = NumpyView(ArrayType(element, strides, True, i32, i32), KernelPlace(region), tuple(shape), strides)
    return view._derive(view, [Axis(n, bound=bound) for n, bound in enumerate(bounds)], {})


def _bad_length(length: Any) -> Exception:
    return ValueError(f"a compiled loop cannot make an array of length {length} here")


def from_items(items: Sequence[Any], shape: Sequence[int], dtype: np.dtype[Any]) -> NumpyView:
    view = scratch(shape, dtype)
    for at, item in zip(np.ndindex(*shape), items, strict=True):
        view[at] = item
    return view


def from_sequence(given: Any, dtype: np.dtype[Any] | None = None) -> NumpyView:
    """As `np.array` of nested tuples or lists."""
    shape, items = list[int](), [given]
    while items and all(isinstance(item, tuple | list | NumberList) or is_array(item) for item in items):
        rows = [
            [*map(item.__getitem__, _exact_indices(item))] if is_array(item) else list(item) for item in items
        ]
        if len({len(row) for row in rows}) > 1:
            raise ValueError("the rows of an array must have one length")
        shape, items = [*shape, len(rows[0])], [item for row in rows for item in row]
    dtypes = [np.dtype(scalars.dtype_of(item)) for item in items] or [np.dtype(float)]
    return from_items(items, shape, dtype or np.result_type(*set(dtypes)))


def _exact_indices(array: Any) -> range:
    if (length := lengths.exact(array.shape[0])) is None:
        raise needs_host("a compiled loop can stack only short rows")
    return range(length)
