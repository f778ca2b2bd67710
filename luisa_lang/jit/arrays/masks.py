"""Selects the elements for which a mask is true."""

from typing import Any

import numpy as np


def selected(a: Any, mask: Any) -> Any:
    """`a[mask]`, for a mask that fits its first axes."""
    mask = mask.stored()
    a = a if a.ndim == mask.ndim else a.stored()
    result, at = np.empty((np.count_nonzero(mask), *a.shape[mask.ndim :]), a.dtype), 0
    for index in np.ndindex(mask.shape):
        if mask[index]:
            result[at] = a[index]
            at += 1
    return result
