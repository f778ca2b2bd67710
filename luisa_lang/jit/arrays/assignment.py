"""Stores an array to another, as if all of it had been read first."""

from __future__ import annotations

import functools
import operator
from typing import Any

from bytecode_frontend.evaluation.shapes import is_same
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import select
from luisa_lang.jit.arrays.elementwise import as_array, fitted, pure
from luisa_lang.jit.arrays.overlaps import extent, is_same_view, may_overlap, overlap
from luisa_lang.jit.arrays.statements import in_versions, reading, sweep
from luisa_lang.jit.arrays.values import Array, ArrayValue, Lengths, Source, fill
from luisa_lang.jit.native import machine
from luisa_lang.jit.unit import rules, unit

runs_natively(__name__)


def assign(target: Array, value: Any, where: Any = None) -> None:
    """As `target[...] = value`, for the elements at which a mask is true if there is one."""
    given = as_array(value)
    if rules().follows_python and unit().has_host and not (unit().parallel_loop or unit().offload):
        given = pure(given)  # an element that raises must leave the target as it was
    if isinstance(given, Array) and is_same_view(target, given):
        return
    read = [fitted(x, target.shape) for x in (given, *([] if where is None else [as_array(where)]))]
    near = [x for array in read for x in array.sources if may_overlap(target, x.array)]
    suspects = [x for x in near if not (x.is_aligned and is_same_view(target, x.array))]
    is_plain = not (unit().parallel_loop or unit().is_kernel)

    def directly() -> None:
        _write(target, *read)

    def by_a_copy() -> None:
        _write(target, *(array.copied(target.is_fortran) for array in read))

    # An update must read each element just before it writes it, or it could not be made atomic.
    if suspects and (machine.is_unrolled(target.size) or (unit().is_kernel and len(suspects) == len(near))):
        by_a_copy()
        return
    copies = _copies_of_rows(target, suspects) if is_plain else {}
    hazards = (overlap(target, x.array, x.is_aligned) for x in suspects if id(x.array) not in copies)
    needs_copy = functools.reduce(operator.or_, hazards, False)
    with reading(copies=copies):
        if is_plain and needs_copy is not False:
            in_versions(read, directly, by_a_copy, needs_copy)
        else:  # the dependence analysis must be able to rule the copy out
            machine.either(needs_copy, by_a_copy, directly)


def _copies_of_rows(target: Array, suspects: list[Source]) -> dict[int, Array]:
    """To copy a part of the target that is broadcast over it costs less than to copy the result."""
    whole = {id(x.array) for x in suspects if not x.is_repeated}
    own = {id(x.array): x.array for x in suspects if x.array.place.region is target.place.region}
    return {key: array.copied() for key, array in own.items() if key not in whole}


def _write(target: Array, source: ArrayValue, mask: ArrayValue | None = None) -> None:
    def put_if_chosen(index: Lengths) -> None:
        assert mask is not None
        machine.either(rules().truth(mask.at(index)), lambda: target.put(index, source.at(index)))

    if mask is None:
        fill(target, source)
    else:
        sweep([target, source, mask], put_if_chosen)


def copy_into(target: Array, value: Any) -> None:
    """NumPy makes no temporary for overlapping vectors whose strides have one sign, even if they differ."""
    is_direct = (
        rules().follows_python
        and isinstance(value, Array)
        and value.ndim >= target.ndim == 1
        and not target.dtype.fields
        and may_overlap(target, value)
        and not is_same(target.strides[0], value.strides[-1])
    )
    if not is_direct:
        assign(target, value)
        return
    ours, theirs = target.strides[0], value.strides[-1]
    is_uneven = (ours != theirs) & ((ours > 0) == (theirs > 0)) & (theirs != 0) & (value.size > 1)
    machine.either(
        is_uneven & overlap(target, value, is_aligned=False),
        lambda: _copy_in_numpys_order(target, value),
        lambda: assign(target, value),
    )


def _copy_in_numpys_order(target: Array, value: Array) -> None:
    """Towards higher addresses, unless the target begins within the source."""
    source, count = fitted(value, target.shape), target.shape[0]
    (start, _), (source_start, _) = extent(target), extent(value)
    begins_within = (source_start < start) & (start < source_start + count * abs(value.strides[-1]))
    is_backward = begins_within != (target.strides[0] < 0)

    def copy(passed: Any) -> None:
        index = (select(is_backward, count - 1 - passed, passed),)
        target.put(index, source.at(index))

    machine.loop(count, copy)
