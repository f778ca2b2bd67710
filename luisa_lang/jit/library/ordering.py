"""Sorting, and what follows from it. NumPy's own code does the sorting."""

from typing import Any

import numpy as np

from luisa_lang.jit.arrays import numpy_loops, views
from luisa_lang.jit.arrays.elementwise import as_array, elementwise
from luisa_lang.jit.complexes import is_complex
from luisa_lang.jit.library.support import follows_numpy, is_differentiated, is_for_numpy

_LONGEST_RUN = 15


def _sort(items: Any) -> None:
    """A few items are sorted in SIMD lanes, and a GPU cannot call NumPy. There it is Shell's sort."""
    if is_for_numpy(len(items), _LONGEST_RUN * 2):
        if is_differentiated():
            items[...] = items[argsort(items, kind="stable")]
        else:
            numpy_loops.sort(items)
        return
    gap = len(items)
    while gap := 1 if 1 < gap <= _LONGEST_RUN * 2 else gap // 3:
        for end in range(gap, len(items)):
            moved, at = items[end], end
            while at >= gap and _is_before(moved, items[at - gap]):
                items[at], at = items[at - gap], at - gap
            items[at] = moved


def sort(a: Any) -> Any:
    result = as_array(a).copied()
    for index in np.ndindex(result.shape[:-1]):
        _sort(result[index])
    return result


def sort_in_place(a: Any) -> None:
    if a.is_dense and a.ndim == 1:
        _sort(a)
    else:
        a[...] = sort(a)


def argsort(a: Any, *, kind: Any = "quicksort") -> Any:
    if a.ndim != 1 or kind not in ("quicksort", "stable", "mergesort"):
        return NotImplemented
    keys, order = views.contiguous(a), views.contiguous(np.arange(len(a)))
    if kind == "quicksort" and not follows_numpy():
        _partition(keys, order)
        _insert_each(keys, order)
    else:
        numpy_loops.argsort(keys, order, kind in ("stable", "mergesort"))
    return order


def _partition(keys: Any, order: Any) -> None:
    """Quicksort, down to short runs. It picks Numba's pivots, since programs depend on its order of ties."""

    def exchange(i: Any, j: Any) -> None:
        order[i], order[j] = order[j], order[i]

    waiting, count, low, high = np.empty((64, 2), np.intp), 0, 0, len(order) - 1
    while high - low >= _LONGEST_RUN or count:
        if high - low < _LONGEST_RUN:
            count -= 1
            low, high = waiting[count, 0], waiting[count, 1]
            continue
        middle = (low + high) >> 1
        for i, j in ((low, middle), (middle, high), (low, middle)):
            if _is_before(keys[order[j]], keys[order[i]]):
                exchange(i, j)
        pivot, i, j = keys[order[middle]], low, high - 1
        exchange(middle, high)
        while True:
            while i < high and _is_before(keys[order[i]], pivot):
                i += 1
            while j >= low and _is_before(pivot, keys[order[j]]):
                j -= 1
            if i >= j:
                break
            exchange(i, j)
            i, j = i + 1, j - 1
        exchange(i, high)
        parts = ((i + 1, high), (low, i - 1)) if high - i > i - low else ((low, i - 1), (i + 1, high))
        (waiting[count, 0], waiting[count, 1]), (low, high) = parts
        count += 1


def _insert_each(keys: Any, order: Any) -> None:
    for end in range(1, len(order)):
        moved, at = order[end], end
        while at and _is_before(keys[moved], keys[order[at - 1]]):
            order[at], at = order[at - 1], at - 1
        order[at] = moved


def _is_before(a: Any, b: Any) -> Any:
    """NaN comes last."""
    if is_complex(a):
        return _is_before(a.real, b.real) | ((a.real == b.real) & _is_before(a.imag, b.imag))
    return (a < b) | ((b != b) & (a == a))


def searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    a = as_array(a).stored()

    def position(x: Any) -> Any:
        low, high = 0, len(a)
        while low < high:
            middle = (low + high) >> 1
            is_after = _is_before(a[middle], x) if side == "left" else not _is_before(x, a[middle])
            low, high = (middle + 1, high) if is_after else (low, middle)
        return low

    return elementwise(position, np.intp, v, reads=(a,))


def unique(ar: Any) -> Any:
    items, count = sort(views.flat(ar)), 0
    for position in range(len(items)):
        last = items[max(count - 1, 0)]
        if position == 0 or (items[position] != last and (last == last or not follows_numpy())):
            items[count] = items[position]
            count += 1
    return items[:count].copy()


def median(a: Any) -> Any:
    items = sort(views.flat(a))
    if len(items) == 0 or np.isnan(items[len(items) - 1]):
        return np.nan
    half = len(items) >> 1
    return float(items[half]) if len(items) & 1 else (float(items[half - 1]) + float(items[half])) / 2


def nanmedian(a: Any) -> Any:
    items = views.flat(a).stored()
    return median(items[items == items])
