"""`lc.Distribution`: a discrete distribution that the host builds and kernels sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from luisa_lang import extend
from luisa_lang.extend import noun
from luisa_lang.graphics.tools.cumulative import CumulativeTable
from luisa_lang.language import Device, f32, f64, i32

_MAX_WEIGHTS = 2**31 - 2


class Distribution(extend.Composite):
    """Chooses indices of an array in proportion to its weights. Probabilities are of the given float type."""

    def __init__(self, device: Device, weights: Any, type: Any = f32) -> None:
        if extend.is_compiling():
            raise TypeError("an lc.Distribution is made on the host; make it there, and pass it in")
        if not isinstance(device, Device):
            raise TypeError(f"lc.Distribution() takes an lc.Device and then the weights, not {noun(device)}")
        if (kind := extend.element_type(type)) not in (f32, f64):
            raise TypeError(f"the type of an lc.Distribution is lc.f32 or lc.f64, not {kind.__name__}")
        given = _checked(weights)
        largest = float(given.max())
        with np.errstate(under="ignore"):
            scaled = given.ravel() / largest  # so that the sum cannot overflow
            sums = np.concatenate([[0], np.cumsum(scaled)])
            # Callers divide by the probability of what was sampled, so it must not round to zero.
            least = np.where(given.ravel() > 0, np.finfo(np.dtype(kind)).tiny, 0)
            probabilities = device.from_numpy(np.maximum(scaled / sums[-1], least), kind)
            bounds = device.from_numpy(sums / sums[-1])
        self._table = CumulativeTable(bounds, probabilities, *map(i32, given.shape))
        self.total = f64(float(sums[-1]) * largest)

    def _flatten_(self) -> tuple[object, Sequence[object]]:
        return None, [self.total, *self._table._flatten_()[1]]

    def _rebuild_(self, parts: list[Any]) -> "Distribution":
        made = object.__new__(type(self))
        made.__setstate__(parts)
        return made

    def __getstate__(self) -> Sequence[object]:
        """Only buffers and numbers, so that a pickle names no private class."""
        return self._flatten_()[1]

    def __setstate__(self, parts: list[Any]) -> None:
        self.total, self._table = parts[0], CumulativeTable(*parts[1:])

    def __repr__(self) -> str:
        return f"<lc.Distribution of shape {self.shape}>"

    @property
    def shape(self) -> tuple[int, ...]:
        return self._table.shape()

    @property
    def size(self) -> Any:
        return self._table.size()

    def sample(self, u: Any) -> Any:
        """An index whose weight is not zero, for `u` uniform from 0 to 1.

        A number gives an index into the flattened weights. A vector gives an index for each axis.
        """
        return self._table.sample(u)

    def probability(self, index: Any) -> Any:
        """An index's share of the total weight. The index is a number or a vector, as `sample` gives it."""
        return self._table.probability(index)

    def sample_point(self, u: Any) -> Any:
        """A point with coordinates from 0 up to 1, where the weights are the cells of a regular grid."""
        return self._table.sample_point(u)

    def density(self, point: Any) -> Any:
        """The probability density of `sample_point`. It is zero where a coordinate is below 0 or above 1."""
        return self._table.density(point)


def _checked(weights: Any) -> NDArray[np.float64]:
    buffer = None if isinstance(weights, np.ndarray) else extend.as_array(weights)
    array = np.asarray(weights) if buffer is None else buffer.numpy()
    if array.dtype.kind not in "biuf":
        found = f"numbers of type {array.dtype}" if array.dtype.kind == "c" else noun(weights)
        raise TypeError(f"the weights must be an array or a list of real numbers, not {found}")
    if not (1 <= array.ndim <= 4 and 1 <= array.size <= _MAX_WEIGHTS):
        wanted = f"1 to {_MAX_WEIGHTS:,} weights on 1 to 4 axes"
        raise ValueError(f"an lc.Distribution takes {wanted}, not the shape {array.shape}")
    if not (is_valid := np.isfinite(array) & (array >= 0)).all():
        where = np.unravel_index(is_valid.argmin(), array.shape)
        found = f"weights[{', '.join(map(str, where))}] is {array[where]}"
        raise ValueError(f"weights must be finite and not negative, but {found}")
    if not array.any():
        raise ValueError("all weights are zero, so there is nothing to sample; give one a positive weight")
    return array.astype(np.float64)
