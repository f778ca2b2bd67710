"""Takes the user's vectors in, and gives results back in the same form."""

import functools
import math
from typing import Any

import numpy as np

from luisa_lang import extend
from luisa_lang import language as lc
from luisa_lang.sparse import entries

_cpu = functools.cache(functools.partial(lc.Device, "cpu"))


def compiled(device: lc.Device) -> lc.Device:
    """The device for the library's own kernels, which CPython would take too long to run."""
    return device if device.driver.is_compiled else _cpu()


def stream_of(device: lc.Device) -> lc.Stream:
    return compiled(device).stream


def checked_device(device: object) -> lc.Device:
    extend.require_host()
    if not isinstance(device, lc.Device):
        raise TypeError(f"the first argument must be an lc.Device, not {extend.noun(device)}")
    return device


def read_only(buffer: lc.Buffer[Any]) -> lc.Buffer[Any]:
    """For indices that are used without a check, and by `@lc.jit` where they lie."""
    buffer.memory.wait()
    buffer.memory.is_writable, buffer.memory.is_resident = False, True
    return buffer[:]


def is_host_value(value: object) -> bool:
    """Whether it is NumPy's array or a list, so that results should be NumPy's too."""
    return isinstance(value, np.ndarray | list | tuple | np.lib.mixins.NDArrayOperatorsMixin)


def as_buffer(value: Any, name: str) -> lc.Buffer[Any]:
    """A buffer of real numbers or vectors over the same memory."""
    buffer = None
    if isinstance(value, list | tuple):
        value = np.asarray(value)
    if not isinstance(value, np.ndarray) or value.dtype.kind in "biuf":
        buffer = extend.as_array(value)
    if buffer is None or not (buffer.element in extend.KINDS or issubclass(buffer.element, lc.Vector)):
        found = (
            f"an array of {value.dtype}" if isinstance(value, np.ndarray | lc.Buffer) else extend.noun(value)
        )
        raise TypeError(f"{name} must be an array of real numbers or of vectors, not {found}")
    return buffer


def on_device(buffer: lc.Buffer[Any], device: lc.Device, name: str) -> lc.Buffer[Any]:
    if buffer.memory.space is device.space:
        return buffer
    if not buffer.memory.space.is_host:
        raise TypeError(f"{name} is on {buffer.memory.space.name}, but is needed on {device.name}")
    return device.from_numpy(buffer.numpy(), buffer.element)


def numbers(buffer: lc.Buffer[Any]) -> lc.Buffer[Any]:
    """A view in which a vector's components are a further axis."""
    return buffer if buffer.element in extend.KINDS else lc.view(buffer, entries.kind(buffer.element))


def flat(buffer: lc.Buffer[Any]) -> lc.Buffer[Any]:
    """A view of its numbers, which has one dimension unless they have gaps between them."""
    return numbers(buffer).flattened()


def regrouped(buffer: lc.Buffer[Any], element: Any, shape: tuple[int, ...]) -> lc.Buffer[Any]:
    """The numbers of a buffer that the library has made, as other elements."""
    strides = tuple(lc.sizeof(element) * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return lc.Buffer(element, buffer.memory, shape, strides)


def number_at(array: Any, position: Any) -> Any:
    """The element at this position, counted row by row."""
    index: list[Any] = []
    for length in array.shape[:0:-1]:
        index.insert(0, position % length)
        position //= length
    return array[(position, *index)]


@lc.kernel(checked=False)
def copy_numbers(source: Any, factor: Any, target: Any) -> None:
    at = lc.dispatch_id().x
    target[at] = lc.f64(number_at(source, at)) * factor


def copying(source: lc.Buffer[Any], target: lc.Buffer[Any], factor: float = 1.0) -> lc.Command:
    """The command that converts the numbers of `source`, which may have any strides."""
    target = flat(target)
    return copy_numbers(flat(source), lc.f64(factor), target).dispatch(len(target))


def grouped(buffer: lc.Buffer[Any], device: lc.Device, element: Any) -> lc.Buffer[Any]:
    """Its numbers as a row of such elements. They are copied only if their type or their strides differ."""
    number, source = entries.kind(element), flat(buffer)
    if source.element is not number or source.strides != (lc.sizeof(number),):
        source = device.create_unfilled(number, (source.size,))
        stream_of(device).submit(copying(buffer, source))
    return lc.view(source, element)


def as_given(result: lc.Buffer[Any], is_numpy: bool) -> Any:
    if not is_numpy:
        return result
    if not result.memory.space.is_host:
        return result.numpy()
    array = np.empty(numbers(result).shape, entries.kind(result.element))
    stream_of(extend.device_of(result)).submit(copying(result, lc.view(array)))
    return extend.returned(array)
