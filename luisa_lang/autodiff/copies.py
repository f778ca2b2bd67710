"""`copy_from` while a tape records."""

from collections.abc import Callable
from typing import Any

from luisa_lang.autodiff.adjoints import adding, copying, has_floats
from luisa_lang.autodiff.arrays import DifferentiableArray
from luisa_lang.runtime.arrays import as_array
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.device import Device, compiled_device, device_of
from luisa_lang.runtime.observers import is_recording
from luisa_lang.runtime.spans import intersect
from luisa_lang.types.ndarrays import axes_of
from luisa_lang.types.structs import element_for


def copy_by_kernel(target: Buffer[Any], source: object, is_recorded: Callable[[range], bool]) -> bool:
    """Copies if a gradient may pass that way. Anything else is left to the host."""
    if not (target.size and has_floats(target.element)):
        return False
    array = source._as_buffer_() if isinstance(source, DifferentiableArray) else _viewed(source, is_recorded)
    if array is None or array.memory.space is not target.memory.space or not has_floats(array.element):
        return False
    if array.element is not target.element:
        target, array = _numbers_of(target), _numbers_of(array)
    is_alike = array.element is target.element or array.dtype.kind == target.dtype.kind == "f"
    if array.shape != target.shape or not is_alike:
        return False
    target.memory.require_writable()
    device = compiled_device(device_of(target))
    if intersect(target.span, array.span):
        original, array = array, device.create_buffer(array.element, array.shape)
        device.run(copying(array, original))
    device.run(copying(target, array))
    return True


def is_followed(array: object, device: Device) -> bool:
    """Whether a tape records, and this is a buffer of floats that the device's kernels can use."""
    is_own = isinstance(array, Buffer) and array.memory.space is device.space and array.dtype.base.kind == "f"
    return is_own and is_recording()


def add_to(target: Buffer[Any], source: Buffer[Any]) -> None:
    """Adding to zeros makes a copy by which, and by whose original, a tape can both differentiate."""
    if target.size:
        compiled_device(device_of(target)).run(adding(_numbers_of(target), _numbers_of(source)))


def _viewed(source: object, is_recorded: Callable[[range], bool]) -> Buffer[Any] | None:
    """Another library's array counts only once kernels have used it. Until then it is just data."""
    if isinstance(source, Buffer):
        return source
    try:
        array = as_array(source)
    except (TypeError, ValueError):  # kernels cannot take it, so none has used it
        return None
    return array if array is not None and array.span and is_recorded(array.span) else None


def _numbers_of(array: Buffer[Any]) -> Buffer[Any]:
    """With an axis for the components of its vectors, as `numpy()` has."""
    base, shape, strides = axes_of(array.element)
    return Buffer(
        element_for(base), array.memory, array.shape + shape, array.strides + strides, array._place_.offset
    )
