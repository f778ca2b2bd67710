"""NumPy's subscripts: integers, slices, new axes, and arrays of integers or bools."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.shapes import is_same
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast, passed, run_time, select
from bytecode_frontend.values.indexing import checked_index
from bytecode_frontend.values.kinds import IR_TYPES, AnyNumber, i64, u64
from bytecode_frontend.values.numbers import Number, kind_of
from bytecode_frontend.values.scalar_math import python_extremum
from luisa_lang.jit.arrays import elementwise, masks
from luisa_lang.jit.arrays.values import Array, ArrayValue, Lengths, dense_strides, each_index, is_known
from luisa_lang.jit.native import machine
from luisa_lang.jit.scalars import is_scalar
from luisa_lang.jit.unit import raise_if, rules, unit, unsupported
from luisa_lang.types.vector import Vector

runs_natively(__name__)


def position(index: Any, length: Any) -> AnyNumber:
    """An index of the user's, checked and counted from the front."""
    kind = kind_of(index)
    if kind is None or not IR_TYPES[kind].is_integer:
        raise TypeError("an index must be an integer")
    index = passed(index if kind is u64 else cast(index, int))
    if not isinstance(index, Number) and not isinstance(length, Number) and -length <= index < length:
        return int(index) % length
    if evaluator().is_checked:
        return cast(checked_index(index, run_time(length), i64), int)
    return cast(index, int) if kind is u64 else select(index < 0, index + length, index)


def _position(index: Any, length: Any) -> AnyNumber:
    return cast(index, int) if evaluator().skips_checks else position(index, length)


def span_of(index: slice, length: Any) -> tuple[AnyNumber, AnyNumber, AnyNumber]:
    """A slice's first position, its count and its step."""
    step = 1 if index.step is None else _bound(index.step)
    raise_if(step == 0, ValueError, "slice step cannot be zero")
    is_forward = step > 0
    low, high = (
        select(is_forward, 0, -1),
        length if is_forward is True else select(is_forward, length, length - 1),
    )

    def limited(given: Any, default: Any) -> Any:
        if given is None:
            return default
        if is_same(bound := _bound(given), length) or (evaluator().skips_checks and is_forward is True):
            return bound if is_forward is True else high
        if (is_negative := bound < 0) is not False:
            bound = select(is_negative, python_extremum(bound + length, low, True), bound)
        return (
            bound
            if is_negative is True or (is_known(bound, 0) and is_forward is True)
            else python_extremum(bound, high, False)
        )

    first, last = (
        limited(index.start, select(is_forward, low, high)),
        limited(index.stop, select(is_forward, high, low)),
    )
    if is_known(step, 1) and is_known(first, 0):
        return 0, last, 1
    distance = (
        last - first
        if is_known(step, 1)
        else (last - first + step - select(is_forward, 1, -1)) // select(step == 0, 1, step)
    )
    return first, python_extremum(distance, 0, True), step


def _bound(value: Any) -> AnyNumber:
    if not (kind := kind_of(value)) or IR_TYPES[kind].is_float:
        raise TypeError("slice indices must be integers or None")
    return passed(cast(value, int))


def _items(array: ArrayValue, key: Any) -> list[Any]:
    """One for each axis, and None for each new one."""
    items: list[Any] = []
    for item in key if isinstance(key, tuple) else key._scalars_() if isinstance(key, Vector) else (key,):
        is_plain = item is None or item is Ellipsis or isinstance(item, slice) or is_scalar(item)
        item = item if is_plain else elementwise.as_array(item)
        items.append(item.at(()) if isinstance(item, ArrayValue) and not item.ndim else item)
    taken = sum(item.ndim if _is_mask(item) else item is not None and item is not Ellipsis for item in items)
    if taken > array.ndim:
        raise unsupported(f"{taken} indices for an array of {array.ndim} dimension(s)")
    gap = next((at for at, item in enumerate(items) if item is Ellipsis), len(items))
    return [*items[:gap], *[slice(None)] * (array.ndim - taken), *items[gap + 1 :]]


def _is_mask(item: Any) -> bool:
    return isinstance(item, ArrayValue) and item.dtype.kind == "b"


def _is_whole(item: Any) -> bool:
    return isinstance(item, slice) and item.start is None and item.stop is None and item.step is None


def _view(array: Array, items: Sequence[Any]) -> Array:
    first, shape, strides, is_dense = [], [], [], array.is_dense  # type: ignore[var-annotated]
    has_axis = False
    for item in items:
        if item is None:
            shape, strides = [*shape, 1], [*strides, 0]
            is_dense = False
            continue
        length, stride = array.shape[len(first)], array.strides[len(first)]
        is_dense &= _is_whole(item) or not (has_axis or getattr(item, "step", None) is not None)
        if isinstance(item, slice):
            start, count, step = span_of(item, length)
            first, shape, strides, has_axis = (
                [*first, start],
                [*shape, count],
                [*strides, stride * step],
                True,
            )
        else:
            first.append(_position(item, length))
    return array.view(shape, strides, is_dense, keeps_axes=True, place=array.place_of(first))


def _require_fit(mask: ArrayValue, lengths: Lengths) -> None:
    for own, wanted in zip(mask.shape, lengths, strict=False):
        raise_if(
            not is_same(own, wanted) and own != wanted,
            IndexError,
            f"a mask of length {own} cannot index {wanted} elements",
        )


def _gathered(
    array: Array, items: Sequence[Any]
) -> tuple[Array, Lengths, Callable[[Lengths], Lengths], list[Any]]:
    """A view, the result's shape, how its indices map to the view's, and the key's arrays."""
    expanded: list[Any] = []
    for item in items:
        if _is_mask(item):
            _require_fit(item, array.shape[sum(x is not None for x in expanded) :])
        expanded += evaluator().call(np.nonzero, item) if _is_mask(item) else [item]
    view = _view(array, [slice(None) if isinstance(item, ArrayValue) else item for item in expanded])
    kept = [item for item in expanded if not is_scalar(item)]
    chosen = {axis: item for axis, item in enumerate(kept) if isinstance(item, ArrayValue)}
    common = elementwise.broadcast_shape(*(item.shape for item in chosen.values()))
    columns = {axis: elementwise.stretched(item, common) for axis, item in chosen.items()}
    advanced = [at for at, item in enumerate(expanded) if is_scalar(item) or isinstance(item, ArrayValue)]
    start = min(chosen) if advanced[-1] - advanced[0] < len(advanced) else 0
    others = [length for axis, length in enumerate(view.shape) if axis not in chosen]

    def mapped(index: Lengths) -> Lengths:
        inner, rest = (
            index[start : start + len(common)],
            iter((*index[:start], *index[start + len(common) :])),
        )
        return tuple(
            position(columns[axis].at(inner), length) if axis in columns else next(rest)
            for axis, length in enumerate(view.shape)
        )

    return view, (*others[:start], *common, *others[start:]), mapped, [*chosen.values()]


def load(value: ArrayValue, key: Any) -> Any:
    if isinstance(key, str):
        return field_of(value.stored(), key)
    items = _items(value, key)
    if all(map(is_scalar, items)) and key is not Ellipsis:
        return value.at(tuple(map(_position, items, value.shape)))
    if len(items) == 1 and _is_mask(items[0]):
        _require_fit(items[0], value.shape)
        return evaluator().call(masks.selected, value, items[0])
    if not any(isinstance(item, ArrayValue) for item in items):
        return _view(value.stored(), items)
    view, shape, mapped, read = _gathered(value.stored(), items)
    return elementwise.generated(shape, view.dtype, lambda index: view.at(mapped(index)), view, *read)


def store(target: ArrayValue, key: Any, value: Any) -> None:
    array, key = (field_of(target.stored(), key), ...) if isinstance(key, str) else (target.stored(), key)
    items = _items(array, key)
    value = rules().as_element(value, array.dtype) if is_scalar(value) else value
    if all(map(is_scalar, items)) and is_scalar(value):
        array.put(tuple(map(_position, items, array.shape)), value)
    elif not any(isinstance(item, ArrayValue) for item in items):
        _copy_into(_view(array, items), value)
    elif len(items) == 1 and _is_mask(items[0]) and is_scalar(value):
        mask = _apart(items[0], array)
        _require_fit(mask, array.shape)
        each_index(
            array.shape,
            lambda index: machine.either(mask.at(index), lambda: array.put(index, value)),
            is_free=True,
        )
    else:
        items = [_apart(item, array) if isinstance(item, ArrayValue) else item for item in items]
        view, shape, mapped, _ = _gathered(array, items)
        given, loop = elementwise.as_array(value), unit().parallel_loop
        if any(x.array.place.region is array.place.region for x in given.sources) and (
            loop or unit().is_kernel
        ):
            if not loop:
                raise unsupported("an update through an array of indices in a kernel; use a loop over them")
            loop.obstacle = "an update through an array of indices cannot be atomic"
        source = elementwise.fitted(_apart(given, array), shape)
        each_index(shape, lambda index: view.put(mapped(index), source.at(index)))


def _copy_into(target: Array, value: Any) -> None:
    """NumPy makes no temporary for overlapping vectors whose strides have one sign, even if they differ."""
    is_direct = (
        rules().follows_python
        and isinstance(value, Array)
        and value.ndim >= target.ndim == 1
        and not target.dtype.fields
        and elementwise.may_overlap(target, value)
        and not is_same(target.strides[0], value.strides[-1])
    )
    if not is_direct:
        elementwise.assign(target, value)
        return
    ours, theirs = target.strides[0], value.strides[-1]
    is_uneven = (ours != theirs) & ((ours > 0) == (theirs > 0)) & (theirs != 0) & (value.size > 1)
    machine.either(
        is_uneven & elementwise.overlap(target, value, is_aligned=False),
        lambda: _copy_in_numpys_order(target, value),
        lambda: elementwise.assign(target, value),
    )


def _copy_in_numpys_order(target: Array, value: Array) -> None:
    """Towards higher addresses, unless the target begins within the source."""
    source, count = elementwise.fitted(value, target.shape), target.shape[0]
    (start, _), (source_start, _) = elementwise.extent(target), elementwise.extent(value)
    begins_within = (source_start < start) & (start < source_start + count * abs(value.strides[-1]))
    is_backward = begins_within != (target.strides[0] < 0)

    def copy(passed: Any) -> None:
        index = (select(is_backward, count - 1 - passed, passed),)
        target.put(index, source.at(index))

    machine.loop(count, copy)


def field_of(records: Array, name: str) -> Array:
    fields: Any = records.dtype.fields or {}
    if name not in fields:
        raise ValueError(f"no field of name {name}")
    (dtype, offset), size = fields[name][:2], fields[name][0].base.alignment
    if offset % size or records.itemsize % size:
        raise unsupported("records with fields that are not aligned; make their dtype with align=True")
    shape, place = (*records.shape, *dtype.shape), records.place.at(offset)
    strides = (*records.strides, *dense_strides(dtype.shape, dtype.base.itemsize))
    return replace(records, dtype=dtype.base, shape=shape, strides=strides, place=place, is_dense=False)


def _apart(value: ArrayValue, target: Array) -> ArrayValue:
    """`value`, or a copy if a store to `target` might change it."""
    return value.copied() if any(elementwise.may_overlap(target, x.array) for x in value.sources) else value
