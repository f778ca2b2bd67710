"""Host memory for the libraries' large temporaries. Fresh pages can cost more than filling them."""

import weakref
from typing import Any

import numpy as np

_MIN_BYTES, _MAX_KEPT_BYTES = 1 << 18, 1 << 28

_kept: dict[int, Any] = {}  # the oldest first; a finalizer may add one at any time


def unfilled(size: int) -> Any:
    """An array of bytes. Once it has been dropped, its memory may serve another of that size."""
    if not _MIN_BYTES <= size <= _MAX_KEPT_BYTES:
        return np.empty(size, np.uint8)
    try:
        storage = _kept.pop(next(key for key, kept in _kept.copy().items() if len(kept) == size))
    except (StopIteration, KeyError):  # another thread may have taken it
        storage = np.empty(size, np.uint8)
    lent = storage[:]
    weakref.finalize(lent, _keep, storage).atexit = False
    return lent


def _keep(storage: Any) -> None:
    _kept[id(storage)] = storage
    while sum(map(len, (kept := _kept.copy()).values())) > _MAX_KEPT_BYTES:
        _kept.pop(next(iter(kept)), None)
