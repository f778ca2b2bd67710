"""NumPy arrays that our functions return while a tape records.

A subclass of `ndarray` would not do: `np.array(y)` and `z[:] = y` read one without calling a method.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from bytecode_frontend.values import pytrees
from luisa_lang.intrinsics.threads import running
from luisa_lang.runtime import loans, observers
from luisa_lang.runtime.memory import Memory

DESCRIPTIONS = frozenset({"dtype", "shape", "ndim", "size", "strides", "itemsize", "nbytes", "flags"})
_VIEWS = frozenset({"T", "mT", "real", "imag"})
_VIEW_METHODS = frozenset({"reshape", "ravel", "squeeze", "swapaxes", "transpose"})
SHAPE_FUNCTIONS = frozenset(
    {np.empty_like, np.zeros_like, np.ones_like, np.shape, np.ndim, np.size, np.result_type}
)


def note_reading(array: Any) -> None:
    """Tell the observers that the host reads this array, if it is NumPy's."""
    if observers.registered and isinstance(array, np.ndarray) and not running.get():
        span = range(*np.lib.array_utils.byte_bounds(array))
        observers.reading(span, loans.pin(Memory(array, span.start), array))


def returned(result: Any) -> Any:
    """What to give the user for a result that kernels have computed."""
    if isinstance(result, np.ndarray) and observers.is_recording():
        return RecordedArray(result)
    note_reading(result)  # another thread may be recording
    return result


def unwrapped(value: Any) -> Any:
    """The plain array, for a kernel, whose reads a tape follows by itself."""
    return value._array_ if type(value) is RecordedArray else value


def _read(value: Any) -> Any:
    if type(value) is RecordedArray:
        note_reading(value._array_)
    return unwrapped(value)


class RecordedArray(NDArrayOperatorsMixin):
    """It behaves as its NumPy array does, and tells the tape when the host reads it."""

    __slots__ = ("_array_",)

    def __init__(self, array: NDArray[Any]) -> None:
        self._array_ = array

    def _view_or_copy(self, result: Any) -> Any:
        if isinstance(result, np.ndarray) and np.may_share_memory(result, self._array_):
            return RecordedArray(result)
        note_reading(self._array_)
        return result

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._array_, name)
        if name in _VIEW_METHODS:
            return lambda *args, **kwargs: self._view_or_copy(found(*args, **kwargs))
        if name in _VIEWS:
            return self._view_or_copy(found)
        if name not in DESCRIPTIONS:
            note_reading(self._array_)
        return found

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(_read(self), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = pytrees.map_leaves(_read, (args, kwargs))
        return getattr(ufunc, method)(*args, **kwargs)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = pytrees.map_leaves(unwrapped if function in SHAPE_FUNCTIONS else _read, (args, kwargs))
        # Without dispatch, since a container that is not a pytree may still hold one of these.
        return getattr(function, "__wrapped__", function)(*args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self._view_or_copy(self._array_[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        self._array_[key] = value

    def __len__(self) -> int:
        return len(self._array_)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return item in _read(self)

    def __bool__(self) -> bool:
        return bool(_read(self))

    def __int__(self) -> int:
        return int(_read(self))

    def __float__(self) -> float:
        return float(_read(self))

    def __format__(self, spec: str) -> str:
        return format(self._array_, spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.array, (_read(self),)

    def __repr__(self) -> str:
        return repr(self._array_)

    def __str__(self) -> str:
        return str(self._array_)
