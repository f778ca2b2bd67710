"""The methods that a vectorized function shares with NumPy's ufuncs. They take arrays of the host."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import NDArray

from luisa_lang.jit.jit import jit


@jit
def _fold(function: Any, rows: NDArray[Any], totals: NDArray[Any]) -> None:
    for k in range(rows.shape[0]):
        for j in range(rows.shape[1]):
            totals[j] = function(totals[j], rows[k, j])


@jit
def _scan(function: Any, rows: NDArray[Any]) -> None:
    for k in range(1, rows.shape[0]):
        for j in range(rows.shape[1]):
            rows[k, j] = function(rows[k - 1, j], rows[k, j])


@jit
def _update(
    function: Any, items: NDArray[Any], positions: NDArray[Any], others: tuple[NDArray[Any], ...]
) -> None:
    for k in range(len(positions)):
        items[positions[k]] = function(items[positions[k]], *[other[k] for other in others])


class UfuncMethods:
    identity: Any

    def __call__(self, *args: Any, **options: Any) -> Any:
        raise NotImplementedError

    def _rows(
        self, array: Any, axis: Any, dtype: Any
    ) -> tuple[NDArray[Any], tuple[int, ...], tuple[int, ...]]:
        """A table with one row for each step along the axes; those axes; and the shape of the others."""
        given = np.asarray(array, dtype)
        axes = normalize_axis_tuple(range(given.ndim) if axis is None else axis, given.ndim)
        moved, nothing = np.moveaxis(given, axes, range(len(axes))), np.empty(0, given.dtype)
        steps, shape = moved.shape[: len(axes)], moved.shape[len(axes) :]
        rows = moved.reshape(math.prod(steps), math.prod(shape))
        return rows.astype(dtype or self(nothing, nothing).dtype, copy=False), axes, shape

    def reduce(
        self,
        array: Any,
        axis: Any = 0,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
    ) -> Any:
        """Combine the elements along some axes, from first to last."""
        rows, axes, shape = self._rows(array, axis, dtype)
        if initial is None and len(rows):
            initial, rows = rows[0], rows[1:]
        elif initial is None and (initial := self.identity) in (None, "reorderable"):
            raise ValueError("a reduction of no elements needs `initial`, or a function with an `identity`")
        totals = np.full(rows.shape[1], initial, rows.dtype)
        _fold(self, rows, totals)
        return _delivered(np.expand_dims(totals.reshape(shape), axes if keepdims else ()), out)

    def accumulate(self, array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
        """As `reduce`, keeping the result of each step."""
        rows, _, shape = self._rows(array, (axis,), dtype)
        _scan(self, rows := rows.copy())
        return _delivered(np.moveaxis(rows.reshape(len(rows), *shape), 0, axis), out)

    def outer(self, a: Any, b: Any, **options: Any) -> Any:
        """Apply it to each element of `a` with each of `b`."""
        return self(np.asarray(a)[(..., *[None] * np.ndim(b))], b, **options)

    def at(self, a: NDArray[Any], indices: Any, *b: Any) -> None:
        """Update the elements that `indices` selects, in place, once for each time that it selects them."""
        if not isinstance(a, np.ndarray):
            raise TypeError(f"`at` updates a NumPy array, not a {type(a).__name__}")
        axes: Any = np.indices(a.shape, sparse=True)
        grids = (np.broadcast_to(grid, a.shape)[indices] for grid in axes)
        selected = np.ravel_multi_index(tuple(grids), a.shape)
        distinct, positions = np.unique(np.ravel(selected), return_inverse=True)
        items = a.flat[distinct]
        _update(self, items, positions, tuple(np.broadcast_to(x, np.shape(selected)).ravel() for x in b))
        a.flat[distinct] = items

    def _call_where(self, where: Any, args: tuple[Any, ...], out: Any) -> Any:
        """The function is not called for the other elements. In a new array, they are 0."""
        shape = np.broadcast_shapes(*map(np.shape, (where, *args, out)))
        mask = np.broadcast_to(np.asarray(where).astype(bool, casting="safe"), shape)
        chosen = self(*(x if np.isscalar(x) else np.broadcast_to(x, shape)[mask] for x in args))
        result = np.zeros(shape, chosen.dtype) if out is None else out
        result[mask] = chosen.astype(result.dtype, casting="same_kind")
        return result if out is not None else result[()]


def _delivered(result: NDArray[Any], out: Any) -> Any:
    if out is None:
        return result[()]
    np.copyto(out, result)
    return out
