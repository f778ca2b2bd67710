"""NumPy's subscripts: integers, slices, new axes, and arrays of integers or bools."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bytecode_frontend.evaluation.evaluator import by_cases, evaluator
from bytecode_frontend.evaluation.shapes import is_same
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast, passed, run_time, select
from bytecode_frontend.values.indexing import checked_index
from bytecode_frontend.values.kinds import IR_TYPES, AnyNumber, i64, u64
from bytecode_frontend.values.numbers import Number, kind_of
from bytecode_frontend.values.scalar_math import python_extremum
from luisa_lang.jit.arrays import compaction, elementwise, scatter, single_stores
from luisa_lang.jit.arrays.assignment import assign, copy_into
from luisa_lang.jit.arrays.fusion import Selection, key_for_deferring
from luisa_lang.jit.arrays.overlaps import apart
from luisa_lang.jit.arrays.reducers import Reducer
from luisa_lang.jit.arrays.statements import each_index, least, minus, most, plus, size_of, times
from luisa_lang.jit.arrays.values import Array, ArrayValue, Lengths, View, dense_strides, is_known
from luisa_lang.jit.native import machine
from luisa_lang.jit.scalars import is_scalar
from luisa_lang.jit.unit import raise_if, rules, unit, unsupported
from luisa_lang.types.vector import Vector

runs_natively(__name__)

_FAR = 1 << 16  # the address of an empty slice may lie this many elements beyond its array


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
    """The library's own are in range, and only a constant one may be negative."""
    if not evaluator().skips_checks:
        return position(index, length)
    return plus(length, index) if type(index) is int and index < 0 else cast(index, int)


def span_of(index: slice, length: Any) -> tuple[AnyNumber, AnyNumber, AnyNumber]:
    """A slice's first position, its count and its step."""
    step = 1 if index.step is None else _bound(index.step)
    start, stop = index.start or 0 if type(index.start) in (int, type(None)) else None, index.stop
    if is_known(step, 1) and isinstance(length, Number) and start is not None and 0 <= start < _FAR:
        # In this form the slices of a stencil have one length, and lie at constant distances.
        if stop is None or (type(stop) is int and -_FAR < stop < 0):
            cut = start - (stop or 0)
            return start, most(minus(length, cut), 0) if cut else length, 1
        if type(stop) is int and 0 <= stop < _FAR:
            return start, most(minus(least(length, stop), start), 0), 1
    raise_if(step == 0, ValueError, "slice step cannot be zero")
    is_forward = step > 0
    low, high = (
        select(is_forward, 0, -1),
        length if is_forward is True else select(is_forward, length, length - 1),
    )

    def limited(given: Any, default: Any) -> Any:
        if given is None:
            return default
        bound = _bound(given)
        is_trusted = evaluator().skips_checks and is_forward is True and isinstance(bound, Number)
        if is_same(bound, length) or is_trusted:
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


@by_cases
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
        if isinstance(item, ArrayValue) and item.dtype.kind not in "biu":
            raise IndexError("arrays used as indices must be of integer (or boolean) type")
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


def _view(value: ArrayValue, items: Sequence[Any]) -> ArrayValue:
    lengths = iter(value.shape)
    spans = [
        None
        if x is None
        else span_of(x, next(lengths))
        if isinstance(x, slice)
        else _position(x, next(lengths))
        for x in items
    ]
    shape = [1 if span is None else span[1] for span in spans if span is None or type(span) is tuple]

    def mapped(index: Lengths) -> Lengths:
        left = iter(index)
        taken = [(span, next(left) if span is None or type(span) is tuple else 0) for span in spans]
        return tuple(plus(x[0], times(i, x[2])) if type(x) is tuple else x for x, i in taken if x is not None)

    def in_memory(array: Array) -> Array:
        return _strided(array, items, spans, shape)

    value = elementwise.pure(value)
    if isinstance(value, Array):
        return in_memory(value)
    view = View(value, shape, mapped, in_memory)
    view.is_linear = len(shape) <= 1
    return view


def _strided(array: Array, items: Sequence[Any], spans: Sequence[Any], shape: Sequence[Any]) -> Array:
    first, strides, picks, is_dense = list[Any](), list[Any](), dict[int, Any](), array.is_dense
    for item, span in zip(items, spans, strict=True):
        has_axis = len(picks) < len(first)
        is_dense &= _is_whole(item) or not (
            item is None or has_axis or getattr(item, "step", None) is not None
        )
        if item is None:
            strides.append(0)
        elif isinstance(item, slice):
            strides.append(array.strides[len(first)] * span[2])
            first.append(span[0])
        else:
            picks[len(first)] = span
            first.append(span)
    picked = (array, picks) if array.is_dense and picks else array.picked
    return array.view(shape, strides, is_dense, keeps_axes=True, place=array.place_of(first), picked=picked)


def _require_fit(mask: ArrayValue, lengths: Lengths) -> None:
    for own, wanted in zip(mask.shape, lengths, strict=False):
        raise_if(
            not is_same(own, wanted) and own != wanted,
            IndexError,
            f"a mask of length {own} cannot index {wanted} elements",
        )


def _validated(indices: ArrayValue, length: Any, count: Any) -> Callable[[Any], Any]:
    """Gives what turns one of them into a position. Unless `count` is 0, a bad one raises at once."""
    if unit().offload or unit().parallel_loop or unit().is_kernel:  # there a fault may come at any time
        return lambda index: position(index, length)

    def check(at: Lengths) -> None:
        position(cast(indices.at(at), int), length)

    if evaluator().is_checked:
        machine.either(count > 0, lambda: each_index(indices.shape, check, is_free=True))
    return lambda index: select(cast(index, int) < 0, plus(cast(index, int), length), cast(index, int))


def _gathered(
    array: Array, items: Sequence[Any]
) -> tuple[Array, Lengths, Callable[[Lengths], Lengths], list[Any]]:
    """A view, the result's shape, how its indices map to the view's, and the key's arrays."""
    expanded: list[Any] = []
    for item in items:
        if _is_mask(item):
            _require_fit(item, array.shape[sum(x is not None for x in expanded) :])
        expanded += evaluator().call(np.nonzero, item) if _is_mask(item) else [item]
    view = _view(array, [slice(None) if isinstance(item, ArrayValue) else item for item in expanded]).stored()
    kept = [item for item in expanded if not is_scalar(item)]
    chosen = {axis: elementwise.cheap(x) for axis, x in enumerate(kept) if isinstance(x, ArrayValue)}
    common = elementwise.broadcast_shape(*(item.shape for item in chosen.values()))
    columns = {axis: elementwise.stretched(item, common) for axis, item in chosen.items()}
    positions = {axis: _validated(item, view.shape[axis], size_of(common)) for axis, item in chosen.items()}
    advanced = [at for at, item in enumerate(expanded) if is_scalar(item) or isinstance(item, ArrayValue)]
    start = min(chosen) if advanced[-1] - advanced[0] < len(advanced) else 0
    others = [length for axis, length in enumerate(view.shape) if axis not in chosen]

    def mapped(index: Lengths) -> Lengths:
        inner, rest = (
            index[start : start + len(common)],
            iter((*index[:start], *index[start + len(common) :])),
        )
        return tuple(
            positions[axis](columns[axis].at(inner)) if axis in columns else next(rest)
            for axis in range(view.ndim)
        )

    return view, (*others[:start], *common, *others[start:]), mapped, [*chosen.values()]


def load(value: ArrayValue, key: Any) -> Any:
    if isinstance(key, str):
        return field_of(value.stored(), key)
    items = _items(value, key)
    if all(map(is_scalar, items)) and not _has_ellipsis(key):
        return (value if evaluator().skips_checks else elementwise.pure(value)).at(
            tuple(map(_position, items, value.shape))
        )
    if len(items) == 1 and _is_mask(items[0]):
        _require_fit(items[0], value.shape)
        return _selected(elementwise.pure(value), elementwise.pure(items[0]))
    if not any(isinstance(item, ArrayValue) for item in items):
        return _view(value, items)
    view, shape, mapped, read = _gathered(value.stored(), items)
    return elementwise.generated(shape, view.dtype, lambda index: view.at(mapped(index)), view, *read)


def users_view(array: Array, key: Any) -> Any:
    """For the library, with a key that it has not checked."""
    evaluator().skips_checks = False  # until the caller's next operation
    return load(array, key)


def _has_ellipsis(key: Any) -> bool:
    return any(item is Ellipsis for item in (key if isinstance(key, tuple) else (key,)))


def _selected(value: ArrayValue, mask: ArrayValue) -> Any:
    if not value.dtype.fields and (key := key_for_deferring()) is not None:
        return Selection(elementwise.resized(value, mask.shape), mask, frozenset([key]))
    return evaluator().call(compaction.compacted, mask, value)[0]


def store(target: ArrayValue, key: Any, value: Any) -> None:
    array, key = (field_of(target.stored(), key), ...) if isinstance(key, str) else (target.stored(), key)
    items = _items(array, key)
    value = rules().as_element(value, array.dtype) if is_scalar(value) else value
    mask = items[0] if len(items) == 1 and _is_mask(items[0]) else None
    if all(map(is_scalar, items)) and is_scalar(value):
        single_stores.put(array, tuple(map(_position, items, array.shape)), value)
    elif not any(isinstance(item, ArrayValue) for item in items):
        copy_into(_view(array, items).stored(), value)
    elif mask is not None and (is_scalar(value) or _is_selected_by(value, mask)):
        _require_fit(mask, array.shape)
        given = value if is_scalar(value) else elementwise.resized(value.parts()[0], array.shape)
        assign(array, given, elementwise.resized(mask, array.shape))
    else:
        given = elementwise.as_array(value)
        if any(x.array.place.region is array.place.region for x in given.sources):
            _forbid_sharing()
        scatter.scatter(*_scattered(array, items, given), is_uniform=not given.ndim)


def _is_selected_by(value: Any, mask: ArrayValue) -> bool:
    return isinstance(value, Selection) and elementwise.is_same_array(value.parts()[1], mask)


def _forbid_sharing() -> None:
    if loop := unit().parallel_loop:
        loop.obstacle = "an update through an array of indices cannot be atomic"
    elif unit().is_kernel:
        raise unsupported("an update through an array of indices in a kernel; use a loop over them")


def _scattered(array: Array, items: Sequence[Any], value: ArrayValue) -> tuple[Array, Any, ArrayValue]:
    """A view, how the value's indices map to it, and the value in that shape."""
    items = [apart(item, array) if isinstance(item, ArrayValue) else item for item in items]
    view, shape, mapped, _ = _gathered(array, items)
    return view, mapped, elementwise.fitted(apart(value, array), shape)


def update(ufunc: np.ufunc, target: Any, key: Any, value: Any) -> Any:
    """As `ufunc.at`, for a ufunc of two operands."""
    array = target.stored()
    items = _items(array, key)
    dtypes, (_, value) = rules().resolve(
        ufunc, [array, value if is_scalar(value) else elementwise.as_array(value)]
    )
    if len(set(dtypes)) > 1 or not any(isinstance(item, ArrayValue) for item in items):
        return NotImplemented
    return scatter.update(*_scattered(array, items, elementwise.as_array(value)), Reducer(ufunc, dtypes[-1]))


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
