"""The functions that join, split, repeat or pad arrays."""

from typing import Any

import numpy as np

from luisa_lang.jit.arrays import views
from luisa_lang.jit.arrays.elementwise import as_array, cheap, generated, resized
from luisa_lang.jit.arrays.indexing import users_view
from luisa_lang.jit.library.support import along, is_sequence, pad_widths, replaced, result_dtype
from luisa_lang.patterns.borders import within


def concatenate(arrays: Any, axis: Any = 0) -> Any:
    if not is_sequence(arrays):
        return NotImplemented
    parts = tuple(views.flat(part) if axis is None else as_array(part) for part in arrays)
    if any(part.ndim != parts[0].ndim for part in parts):
        return NotImplemented
    axis, end = views.known_axis(axis or 0, parts[0].ndim), 0
    result = np.empty(replaced(parts[0].shape, axis, sum(x.shape[axis] for x in parts)), result_dtype(*parts))
    for part in parts:
        if replaced(part.shape, axis) != replaced(result.shape, axis):
            raise ValueError("np.concatenate(): input sizes over the other dimensions do not match")
        start, end = end, end + part.shape[axis]
        resized(result[along(axis, slice(start, end))], part.shape)[...] = part
    return result


def stack(arrays: Any, axis: Any = 0) -> Any:
    if not is_sequence(arrays):
        return NotImplemented
    return concatenate(tuple(np.expand_dims(x, axis) for x in arrays), axis)


def hstack(tup: Any) -> Any:
    parts = tuple(views.at_least(1, part) for part in tup)
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


def vstack(tup: Any) -> Any:
    return concatenate(tuple(views.at_least(2, part) for part in tup))


def dstack(tup: Any) -> Any:
    return concatenate(tuple(views.at_least(3, part) for part in tup), 2)


def column_stack(tup: Any) -> Any:
    return concatenate(tuple(np.expand_dims(part, 1) if part.ndim == 1 else part for part in tup), 1)


def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate((arr, values), axis)


def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    """Into a number of views that is known while compiling."""
    array, cuts = as_array(ary).stored(), indices_or_sections
    axis = views.known_axis(axis, array.ndim)
    if not is_sequence(cuts):
        if not views.is_constant(cuts):
            return NotImplemented
        if array.shape[axis] % cuts:
            raise ValueError("array split does not result in an equal division")
        cuts = tuple(array.shape[axis] // cuts * n for n in range(1, cuts))
    return [
        users_view(array, along(axis, slice(*ends)))
        for ends in zip((None, *cuts), (*cuts, None), strict=True)
    ]


def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    items = cheap(views.flat(a) if axis is None else a)
    axis = 0 if axis is None else views.known_axis(axis, items.ndim)
    if np.ndim(repeats):
        return _repeat_each(items, repeats) if items.ndim == 1 else NotImplemented
    length, count = items.shape[axis], int(repeats)
    result = np.empty(replaced(items.shape, axis, length, count), items.dtype)
    result[...] = np.expand_dims(items, axis + 1)
    return result.reshape(replaced(items.shape, axis, length * count))


def _repeat_each(items: Any, repeats: Any) -> Any:
    counts = np.broadcast_to(repeats, len(items))
    if np.any(counts < 0):
        raise ValueError("negative dimensions are not allowed")
    result, at = np.empty(np.sum(counts), items.dtype), 0
    for position in range(len(items)):
        for _ in range(counts[position]):
            result[at] = items[position]
            at += 1
    return result


def tile(A: Any, reps: Any) -> Any:
    array, counts = as_array(A), views.as_shape(reps)
    array = np.expand_dims(array, tuple(range(len(counts) - array.ndim)))
    pairs = tuple(zip((*(1,) * (array.ndim - len(counts)), *counts), array.shape, strict=True))
    result = np.empty(tuple(n for pair in pairs for n in pair), array.dtype)
    result[...] = np.expand_dims(array, tuple(range(0, 2 * array.ndim, 2)))
    return result.reshape(tuple(count * length for count, length in pairs))


def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    array = as_array(array) if mode == "constant" else cheap(array)
    widths = pad_widths(pad_width, array.ndim)
    if (
        widths is None
        or np.ndim(constant_values)
        or mode not in ("constant", "edge", "wrap", "reflect", "symmetric")
    ):
        return NotImplemented
    for (before, after), length in zip(widths, array.shape, strict=True):
        if before < 0 or after < 0:
            raise ValueError("index can't contain negative values")
        if mode != "constant" and length == 0 and before + after > 0:
            raise ValueError("can't extend an empty axis using modes other than 'constant'")
    shape = tuple(before + n + after for (before, after), n in zip(widths, array.shape, strict=True))

    def element(index: Any) -> Any:
        if mode == "constant":
            return constant_values
        return array.at(
            tuple(within(i - w[0], n, mode) for i, w, n in zip(index, widths, array.shape, strict=True))
        )

    result, border = np.empty(shape, array.dtype), generated(shape, array.dtype, element, array)
    inner = tuple(slice(w[0], w[0] + n) for w, n in zip(widths, array.shape, strict=True))
    resized(result[inner], array.shape)[...] = array
    for axis, middle in enumerate(inner):
        for side in (slice(0, middle.start), slice(middle.stop, None)):
            result[along(axis, side)] = border[along(axis, side)]
    return result
