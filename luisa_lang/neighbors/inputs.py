"""Checks and converts what the host gives to a grid."""

import math
from typing import Any

import numpy as np

from luisa_lang import extend
from luisa_lang import language as lc
from luisa_lang.language import f32, f64

extend.runs_natively(__name__)

_VECTORS: dict[Any, tuple[Any, int]] = {
    lc.float2: (f32, 2),
    lc.float3: (f32, 3),
    lc.double2: (f64, 2),
    lc.double3: (f64, 3),
}


def checked_device(device: object) -> lc.Device:
    extend.require_host()
    if not isinstance(device, lc.Device):
        raise TypeError(f"the first argument must be an lc.Device, not {extend.noun(device)}")
    return device


def _form(points: Any) -> tuple[Any, int]:
    """The type and the number of the coordinates. The type is None unless a kernel can read them."""
    if points.ndim == 2 and points.element in (f32, f64) and points.shape[1] in (2, 3):
        return points.element, points.shape[1]
    return _VECTORS.get(points.element if points.ndim == 1 else None, (None, 0))


def kind(points: lc.Buffer[Any]) -> Any:
    return _form(points)[0]


def dimensions(points: lc.Buffer[Any]) -> int:
    return _form(points)[1]


def points(device: lc.Device, given: Any, wanted: int | None = None) -> lc.Buffer[Any]:
    """An array of floats in the device's memory is used where it lies, and anything else is copied there."""
    is_odd = isinstance(given, np.ndarray) and not (
        type(given) is np.ndarray and given.dtype in ("f4", "f8") and given.flags.aligned
    )
    buffer = None if is_odd else extend.as_array(given)
    if buffer is None or buffer.memory.space is not device.space or kind(buffer) is None:
        buffer = _copied(device, np.asanyarray(given if buffer is None else buffer.numpy()), wanted)
    if wanted not in (None, dimensions(buffer)):
        raise ValueError(f"this grid's points have {wanted} coordinates, not {dimensions(buffer)}")
    return buffer


def _copied(device: lc.Device, array: np.ndarray[Any, Any], wanted: int | None) -> lc.Buffer[Any]:
    if array.shape == (0,) and wanted:
        array = array.reshape(0, wanted)
    if array.ndim != 2 or array.shape[1] not in (2, 3):
        raise ValueError(f"the points must have the shape (n, 2) or (n, 3), not {array.shape}")
    if array.dtype.kind not in "iuf":
        raise TypeError(f"the points must be real numbers, not {array.dtype}")
    return device.from_numpy(array, f32 if array.dtype.kind == "f" and array.itemsize <= 4 else f64)


def require_readable(given: Any, wanted: Any) -> None:
    """In an `@lc.jit` function, this error leaves the rebuild to CPython, which can convert the points."""
    element, axes = getattr(given, "element", None), getattr(given, "ndim", 0)
    if (element if axes == 2 else _VECTORS.get(element, [None])[0] if axes == 1 else None) is not wanted:
        raise lc.CompileError(f"compiled code can rebuild this grid only from points of {wanted.__name__}")


def length(given: Any, name: str) -> float:
    if isinstance(given, str | bool) or np.ndim(given) or not hasattr(given, "__float__"):
        raise TypeError(f"{name} must be a number, not {extend.noun(given)}")
    if not 0 < float(given) < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {given}")
    return float(given)


def periods(given: Any, count: int) -> tuple[float, ...]:
    """One for each axis. It is infinite if the axis does not wrap."""
    sides = [*given] if np.ndim(given) else [given] * count
    if len(sides) != count:
        raise ValueError(f"the period must be one number, or one for each of {count} axes, not {len(sides)}")
    return tuple(math.inf if x is None or x == math.inf else length(x, "a period") for x in sides)
