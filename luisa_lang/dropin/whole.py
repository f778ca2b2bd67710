"""Operations on whole arrays, as loops for the evaluator to step through under NumPy's rules.

An array that is called is an `expressions.Reader`.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from luisa_lang.dropin.lengths import indices


def positions(shape: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    if not shape:
        yield ()
        return
    for index in indices(shape[0]):
        for rest in positions(shape[1:]):
            yield (index, *rest)


def each(array: Any) -> Iterator[Any]:
    for item in array.copy():  # noqa: UP028
        yield item


def length(array: Any) -> Any:
    return array.shape[0]


def assign(target: Any, item: Callable[[Any], Any]) -> None:
    for at in positions(target.shape):
        target[at] = item(at)


def flatten(target: Any, source: Any) -> Any:
    for position, at in enumerate(positions(source.shape)):
        target[position] = source(at)
    return target


def fold(function: Callable[[Any, Any], Any], result: Any, array: Any) -> Any:
    for at in positions(array.shape):
        result = function(result, array(at))
    return result


def extremum(function: Callable[[Any, Any], Any], array: Any) -> Any:
    if array.size == 0:
        raise ValueError("an empty array has no minimum or maximum")
    return fold(function, array((0,) * array.ndim), array)


def position_of_best(is_better: Callable[[Any, Any], Any], array: Any) -> Any:
    if array.size == 0:
        raise ValueError("an empty array has no argmin or argmax")
    best, where = array((0,) * array.ndim), 0
    for position, at in enumerate(positions(array.shape)):
        item = array(at)
        if is_better(item, best) | ((item != item) & (best == best)):
            best, where = item, position
    return np.int64(where)


def mean(array: Any) -> Any:
    if array.dtype == np.float16:
        return np.float16(mean(array.astype(np.float32)))
    return array.sum() / array.size if array.dtype.kind in "fc" else (array * 1.0).sum() / array.size


def _squared_sizes(array: Any) -> Any:
    """Without `abs`, whose second derivative would be lost at 0."""
    return np.real(array) ** 2 + np.imag(array) ** 2 if array.dtype.kind == "c" else array**2


def variance(array: Any, ddof: Any = 0) -> Any:
    return _squared_sizes(array - array.mean()).sum() / (array.size - ddof)


def deviation(array: Any, ddof: Any = 0) -> Any:
    return np.sqrt(variance(array, ddof))


def norm(array: Any) -> Any:
    return np.sqrt(_squared_sizes(array * 1.0).sum())


def cross(a: Any, b: Any) -> Any:
    (x, y, z), (u, v, w) = a, b
    return np.array([y * w - z * v, z * u - x * w, x * v - y * u])


def _precedes(a: Any, b: Any) -> Any:
    return (a < b) | ((a == a) & (b != b))


def sort(array: Any) -> None:
    """Shell's method, with NaN last."""
    count, gap = len(array), 1
    while gap < count // 9:
        gap = 3 * gap + 1
    while gap > 0:
        for index in range(gap, count):
            item, at = array[index], index
            while at >= gap and _precedes(item, array[at - gap]):
                array[at] = array[at - gap]
                at -= gap
            array[at] = item
        gap //= 3


def in_order(array: Any) -> Any:
    result = array.copy()
    result.sort()
    return result


def median(array: Any) -> Any:
    items = in_order(array.flatten())
    if len(items) == 0:
        raise ValueError("an empty array has no median")
    count, last = len(items), items[-1] * 1.0
    low, high = items[(count - 1) // 2] * 1.0, items[count // 2] * 1.0
    return last if last != last else high if count % 2 else (low + high) / 2


def search_sorted(array: Any, value: Any, side: str = "left") -> Any:
    low, high = 0, len(array)
    while low < high:
        middle = (low + high) // 2
        if _precedes(array[middle], value) if side == "left" else not _precedes(value, array[middle]):
            low = middle + 1
        else:
            high = middle
    return np.int64(low)


def product(a: Any, b: Any, result: Any) -> Any:
    """Of two matrices, or of a matrix and a vector."""
    for at in positions(result.shape):
        row = a[at[0]] if a.ndim == 2 else a
        result[at] = np.dot(row, b[:, at[-1]] if b.ndim == 2 else b)
    return result
