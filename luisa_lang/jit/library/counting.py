"""Histograms, and interpolation in a table."""

from typing import Any

import numpy as np

from luisa_lang.jit.arrays import scatter, views
from luisa_lang.jit.arrays.elementwise import as_array, cheap, elementwise
from luisa_lang.jit.arrays.tasks import each_run, for_each, is_offloaded, run_count
from luisa_lang.jit.library.support import result_dtype
from luisa_lang.jit.numbers import FLOAT, INT, choose, converted

_MAX_COUNTERS = 1 << 16  # in all copies of the bins together


def _binned(bins: Any, count: Any, weights: Any, dtype: Any) -> Any:
    """Each core, or group of a GPU's threads, adds to a copy of its own. A bin of -1 is none."""
    copies = max(min(run_count(len(bins)), _MAX_COUNTERS // max(count, 1)), 1)
    totals = np.zeros((copies, count + 1), dtype)

    def add_run(run: Any, first: Any, end: Any) -> None:
        for position in range(first, end):
            totals[run, int(bins[position]) + 1] += 1 if weights is None else weights[position]

    def add_one(position: Any) -> None:
        cell = (position >> 5) % copies, int(bins[position]) + 1
        scatter.atomically("add", as_array(totals), cell, 1 if weights is None else weights[position])

    if is_offloaded():
        for_each(len(bins), add_one)
    else:
        each_run(len(bins), copies, add_run)
    return totals[0, 1:] if copies == 1 else totals[:, 1:].sum(0)


def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    x = cheap(x)
    if x.ndim != 1 or not np.can_cast(x.dtype, INT) or (weights is not None and np.ndim(weights) != 1):
        return NotImplemented
    if minlength < 0 or (len(x) and np.min(x) < 0):
        raise ValueError("bincount(): first argument and minlength must be non-negative")
    if weights is not None and len(weights) != len(x):
        raise ValueError("bincount(): weights and list don't have the same length")
    count = max(int(np.max(x)) + 1 if len(x) else 0, int(minlength))
    return _binned(x, count, None, INT) if weights is None else _binned(x, count, as_array(weights), FLOAT)


def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = False, weights: Any = None) -> Any:
    """For bins of one width. Others need a sort, which NumPy does."""
    items = cheap(views.flat(a))
    is_plain = isinstance(bins, (int, np.integer)) and items.dtype.kind in "iuf" and not density
    if not is_plain or (weights is not None and as_array(weights).dtype.char not in "dl"):
        return NotImplemented
    if items.dtype.kind == "f" and items.dtype != FLOAT:  # its edges are rounded in their own way
        return NotImplemented
    if weights is not None and np.shape(weights) != np.shape(a):
        raise ValueError("weights should have the same shape as a.")
    if bins < 1:
        raise ValueError("`bins` must be positive, when an integer")
    count = int(bins)
    low, high = _outer_edges(items, range)
    edges = as_array(np.linspace(low, high, count + 1)).stored()
    if np.any(edges[:-1] >= edges[1:]):
        raise ValueError(f"Too many bins for data range. Cannot create {count} finite-sized bins.")
    scale = count / (high - low)

    def bin_of(x: Any) -> Any:
        """Rounding may put the estimate off by one, and the edges decide."""
        is_inside = (x >= low) & (x <= high)
        estimate = min(int(converted(choose(is_inside, (x - low) * scale, 0.0, FLOAT), INT)), count - 1)
        found = estimate - int(x < edges[estimate]) + int((x >= edges[estimate + 1]) & (estimate < count - 1))
        return choose(is_inside, found, -1, INT)

    found = elementwise(bin_of, INT, np.asarray(items, FLOAT))
    given = None if weights is None else views.flat(weights)
    return _binned(found, count, given, INT if given is None else given.dtype), edges


def _outer_edges(items: Any, given: Any) -> Any:
    if given is not None:
        low, high = float(given[0]), float(given[1])
    else:
        low, high = (float(np.min(items)), float(np.max(items))) if len(items) else (0.0, 1.0)
    if not -np.inf < low <= high < np.inf:
        raise ValueError(f"the range of [{low}, {high}] is not finite, or not in order")
    return (low - 0.5, high + 0.5) if low == high else (low, high)


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    if (
        result_dtype(as_array(x), as_array(xp), as_array(fp)).kind == "c"
        or np.ndim(xp) != 1
        or np.ndim(fp) != 1
    ):
        return NotImplemented
    knots, values = as_array(np.asarray(xp, FLOAT)).stored(), as_array(np.asarray(fp, FLOAT)).stored()
    if len(knots) != len(values) or not len(knots):
        raise ValueError("fp and xp are empty, or not of the same length")
    last = len(knots) - 1

    def value_at(point: Any) -> Any:
        low, span = 0, last + 1
        while span > 1:  # the same passes for each point, so lanes stay together
            half = span >> 1
            low, span = low + half * int(knots[low + half] <= point), span - half
        high = min(low + 1, last)
        x0, x1, y0, y1 = knots[low], knots[high], values[low], values[high]
        slope = (y1 - y0) / (x1 - x0)
        result, other = slope * (point - x0) + y0, slope * (point - x1) + y1
        result = choose(result == result, result, choose((other != other) & (y0 == y1), y0, other))
        result = choose((low == last) | (point == x0), y0, result)
        result = choose(point < knots[0], values[0] if left is None else left, result, FLOAT)
        result = choose(point > knots[last], values[last] if right is None else right, result, FLOAT)
        return choose((point != point) & (last > 0), point, result)

    return elementwise(value_at, FLOAT, np.asarray(x, FLOAT), reads=(knots, values))


def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    edges = as_array(bins).stored()
    side: Any = "left" if right else "right"
    if np.all(edges[:-1] <= edges[1:]):
        return np.searchsorted(edges, x, side)
    if not np.all(edges[:-1] >= edges[1:]):
        raise ValueError("bins must be monotonically increasing or decreasing")
    return len(edges) - np.searchsorted(edges[::-1], x, side)
