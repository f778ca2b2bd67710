"""What the host does with the arrays of a mesh, an accel or a tree of boxes."""

from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from luisa_lang import extend
from luisa_lang import language as lc
from luisa_lang.graphics.rays.trees import Layout

extend.runs_natively(__name__)


class Searchable(extend.Composite):
    """Kernels get the attributes that `_PARTS` names, and are compiled for the layout."""

    _PARTS: ClassVar[tuple[str, ...]]
    _layout: Layout

    def _flatten_(self) -> tuple[Hashable, Sequence[Any]]:
        return self._layout, [getattr(self, name) for name in self._PARTS]

    def _rebuild_(self, parts: list[Any]) -> Self:
        made = object.__new__(type(self))
        vars(made).update(zip(self._PARTS, parts, strict=True), _layout=self._layout)
        return made


def checked_device(device: object) -> lc.Device:
    extend.require_host()
    if not isinstance(device, lc.Device):
        raise TypeError(f"the first argument must be an lc.Device, not {extend.noun(device)}")
    return device


def triples(array: Any, name: str, kinds: str) -> np.ndarray[Any, Any]:
    """As a NumPy array of three columns, whose dtype is of one of these kinds."""
    is_numpys = isinstance(array, np.ndarray) and not np.ma.isMaskedArray(array)
    buffer = None if is_numpys else extend.as_array(array)
    given = np.asarray(array if buffer is None else buffer.numpy())
    if not given.size:
        return np.zeros((0, 3), np.int32)
    if given.ndim != 2 or given.shape[1] != 3:
        raise ValueError(f"{name} must have the shape (n, 3), not {given.shape}")
    if given.dtype.kind not in kinds:
        raise TypeError(f"{name} must be {'numbers' if 'f' in kinds else 'integers'}, not {given.dtype}")
    return given


def points(device: lc.Device, array: Any, name: str) -> lc.Buffer[Any]:
    """A buffer of `float3`. One that the device already has is used itself, and all else is copied."""
    if isinstance(array, lc.Buffer) and array.memory.space is device.space:
        if array.element is lc.float3 and array.ndim == 1:
            return array
        if extend.is_followed(array, device) and (array.shape + array.dtype.shape)[1:] == (3,):
            extend.add_to(copy := device.create_buffer(lc.float3, len(array)), array)
            return copy
    with np.errstate(over="ignore"):  # an infinity is reported later
        return device.from_numpy(triples(array, name, "iuf"), lc.float3)


def read_only(buffer: lc.Buffer[Any]) -> lc.Buffer[Any]:
    """For indices that are used without a check. What fills it must have been submitted."""
    buffer.memory.wait()
    buffer.memory.is_writable = False
    return buffer[:]
