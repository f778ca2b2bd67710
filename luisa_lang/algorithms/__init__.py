"""Parallel algorithms over buffers, arrays and patterns.

Each runs on `device`, or else where its arrays are, and has finished when it returns.
"""

import operator
from typing import Any

from luisa_lang import language as lc
from luisa_lang import patterns
from luisa_lang.algorithms import chunk_sort, tile_sort
from luisa_lang.extend import (
    KINDS,
    as_array,
    device_of,
    is_recording,
    kind_of,
    require_host,
    returned,
    tree_leaves,
)
from luisa_lang.language import Device, dispatch_id, i32, i64, kernel, u64, view
from luisa_lang.patterns import evaluation, folds, reduction, sizes
from luisa_lang.patterns.views import Pattern, pattern

__all__ = ["compact", "max", "min", "prefix_sum", "sort", "sum"]

_MAX_PLANS = 64


def _device_for(device: Device | None, *sources: Any) -> Device:
    require_host()
    if device is not None:
        return device
    arrays = [array for array in map(as_array, tree_leaves(sources)) if array is not None]
    arrays.sort(key=lambda array: (array.memory.space.is_host, array.memory.device is None))
    return device_of(arrays[0]) if arrays else Device()


def _flat(xs: Any) -> Pattern:
    """All elements of an array, whatever its dimensions."""
    array = as_array(xs)
    source = pattern(xs if array is None else array.flattened())
    for _ in range(1, getattr(getattr(source, "array", None), "ndim", 1)):
        source = patterns.join(source)
    return source


def _widened(item: Any) -> Any:
    kind = kind_of(item)
    if kind is None or KINDS[kind].is_float:
        return item
    return u64(item) if KINDS[kind].is_integer and not KINDS[kind].is_signed else i64(item)


def _widened_if_narrow(item: Any) -> Any:
    kind = kind_of(item)
    return _widened(item) if kind is not None and KINDS[kind].bits < 32 else item


def _reduce(function: Any, initial: Any, convert: Any, xs: Any, device: Device | None, out: object) -> Any:
    def program(source: Any) -> Pattern:
        return patterns.map(convert, _flat(source)) if convert else _flat(source)

    require_host()
    if (array := as_array(xs)) is None or out is not None or is_recording():  # a tape keeps the array alive
        value = patterns.evaluate(
            patterns.reduce(function, initial, program(xs)), _device_for(device, xs, out), out
        )
        return value if out is None or value is None else returned(out)
    device = device or device_of(array)
    stream, key = device.stream, (function, array.key, array.words, array.memory.space)
    plans = reduction.kept_for(stream).setdefault("plans", {})
    if key not in plans:
        if len(plans) >= _MAX_PLANS:
            plans.clear()
        # A plan serves whichever array lies at this address, and keeps none alive.
        plans[key] = reduction.prepare(device, function, initial, program(array.borrowed()))
    array.memory.wait()
    return plans[key](stream)


def sum(xs: object, device: Device | None = None, out: object = None) -> Any:
    """The sum of all elements, with the same bits on every run. Integers and bools add up in 64 bits.

    Given an array as `out`, it fills and returns that.
    """
    return _reduce(operator.add, 0, _widened, xs, device, out)


def _extremum(function: Any, xs: Any, device: Device | None, out: object) -> Any:
    result = _reduce(function, None, None, xs, device, out)
    if result is None:
        raise ValueError(f"an empty array has no {function.__name__}imum")
    return result


def min(xs: object, device: Device | None = None, out: object = None) -> Any:
    """The least element, ignoring NaN. Vectors go by component."""
    return _extremum(lc.min, xs, device, out)


def max(xs: object, device: Device | None = None, out: object = None) -> Any:
    """The greatest element, ignoring NaN. Vectors go by component."""
    return _extremum(lc.max, xs, device, out)


def prefix_sum(xs: object, device: Device | None = None, out: object = None) -> Any:
    """A buffer of the sums up to and including each element. Narrow integers add up in 64 bits."""
    sums = patterns.scan(operator.add, 0, patterns.map(_widened_if_narrow, xs))
    return patterns.evaluate(sums, _device_for(device, xs, out), out)


def _as_count(flag: Any) -> Any:
    return i32(bool(flag))


@kernel
def move_kept(source: Pattern, ends: Any, out: Any) -> None:
    index = dispatch_id().x
    end = ends[index]
    if end != (ends[index - 1] if index > 0 else 0):
        folds.write(out, end - 1, source.at(index))


def compact(xs: object, keep: object, device: Device | None = None) -> Any:
    """A buffer of the elements to keep, in order. `keep` is a predicate, or an array of flags."""
    device, source = _device_for(device, xs, keep), pattern(xs)
    function, items = (keep, source) if callable(keep) else (patterns.snd, patterns.zip(source, keep))
    flags = patterns.map(function, items)
    ends = prefix_sum(patterns.map(_as_count, flags), device)
    source, out = evaluation.room_for(source, int(ends[-1]) if len(ends) else 0, device)
    device.run(move_kept(source, ends, out).dispatch(len(ends)))
    return out


def sort(keys: object, values: object = None, device: Device | None = None) -> None:
    """Sort numbers in place, and `values` with them. Equal keys keep their order, and NaN comes last."""
    require_host()
    arrays = tuple(view(array) for array in ([keys] if values is None else [keys, values]))
    if arrays[0].element not in KINDS or arrays[0].element is bool:
        raise TypeError(f"keys must be integers or floats, not {arrays[0].element.__name__}")
    if any(array.ndim != 1 or array.shape != arrays[0].shape for array in arrays):
        shapes = " and ".join(str(array.shape) for array in arrays)
        raise ValueError(
            f"sort takes one-dimensional arrays of one length, not {shapes}; lc.view(...) regroups rows"
        )
    sizes.refuse_if(len(arrays[0]) > sizes.MAX_LENGTH, "at most {} keys can be sorted", sizes.MAX_LENGTH)
    if len(arrays) > 1 and arrays[0].words[0] == arrays[1].words[0]:
        raise ValueError("the keys and the values are the same memory")
    for array in arrays:
        array.memory.require_writable()
    if len(arrays[0]) > 1:
        (_sort_on_a_tape if is_recording() else _radix_sort)(_device_for(device, *arrays), arrays)


def _radix_sort(device: Device, arrays: tuple[lc.Buffer[Any], ...]) -> None:
    (chunk_sort if device.space.is_host else tile_sort).sort(device, arrays)


@kernel
def number_items(order: Any) -> None:
    order[dispatch_id().x] = dispatch_id().x


@kernel
def gather_items(source: Any, order: Any, target: Any) -> None:
    target[dispatch_id().x] = source[order[dispatch_id().x]]


def _sort_on_a_tape(device: Device, arrays: tuple[lc.Buffer[Any], ...]) -> None:
    """The order is a constant. Gradients pass through the gathers that put the arrays in that order."""
    unsorted = [patterns.evaluate(array, device) for array in arrays]
    order = device.create_unfilled(i32, arrays[0].shape)

    def find_order() -> None:
        device.run(number_items(order).dispatch(len(order)))
        _radix_sort(device, (patterns.evaluate(unsorted[0], device), order))

    with lc.custom_backward(None, unsorted[:1], [order], again=find_order):
        find_order()
    device.run(
        [gather_items(x, order, y).dispatch(len(order)) for x, y in zip(unsorted, arrays, strict=True)]
    )
