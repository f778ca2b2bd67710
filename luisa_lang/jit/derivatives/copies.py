"""A derivative runs on the CPU, on copies of its sources. This makes them, and brings results back."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.kinds import Scalar
from bytecode_frontend.values.references import Reference
from bytecode_frontend.values.text import noun
from luisa_lang.autodiff.arrays import DifferentiableArray
from luisa_lang.interop.arrays import like
from luisa_lang.jit.derivatives.compiling import Held, Returned
from luisa_lang.jit.forms import is_foreign_array
from luisa_lang.jit.recording.recordings import Recording
from luisa_lang.jit.staging import keeps_elements, relocated
from luisa_lang.runtime.arrays import as_array
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.device import device_of, shared_device
from luisa_lang.runtime.recorded import RecordedArray, note_reading
from luisa_lang.runtime.spans import intersect

runs_natively(__name__)

_MAX_DEPTH = 6


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_foreign_array(value)


def is_inexact(value: Any) -> bool:
    """Whether it is a float or a complex number."""
    return isinstance(value, float | complex | np.inexact | Scalar) and np.asarray(value).dtype.kind in "fc"


def _split(value: object) -> Any:
    is_leaf = is_array(value) or type(value) is Returned
    return None if is_leaf else pytrees.split(value) or pytrees.split_object(value)


def mapped(function: Callable[[Any], Any], tree: Any, rebuilds: bool = True, depth: int = 0) -> Any:
    """It also enters ordinary objects. Unless it `rebuilds`, one in which nothing changes stays itself."""
    if not (parts := _split(tree)) or depth > _MAX_DEPTH:
        return function(tree)
    children = [mapped(function, child, rebuilds, depth + 1) for child in parts[1]]
    is_same = not rebuilds and all(new is old for new, old in zip(children, parts[1], strict=True))
    return tree if is_same else parts[0].build(children)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []

    def note(leaf: Any) -> Any:
        found.append(leaf)
        return leaf

    mapped(note, tree, rebuilds=False)
    return found


def paired(tree: Any, given: Any, what: str) -> Iterator[tuple[Any, Any]]:
    """Each leaf with that of a derivative of the same shape. None stands for zeros, and is left out."""
    if given is not None and (parts := _split(tree)):
        node, items = _split(given) or (None, [])
        if node is None or node.keys != parts[0].keys:
            raise TypeError(
                f"{what} must be {parts[0].noun}, like the value that it belongs to, not {noun(given)}"
            )
        for child, item in zip(parts[1], items, strict=True):
            yield from paired(child, item, what)
    elif given is not None:
        yield tree, given


def buffer_of(array: object) -> Buffer[Any]:
    buffer = as_array(array)
    assert buffer is not None
    return buffer


def host_copy(array: Any) -> Any:
    """A NumPy array, or for a buffer of compounds a buffer."""
    if type(array) is np.ndarray:
        note_reading(array)
        return array.copy("K")
    buffer = buffer_of(array)
    return (
        shared_device("cpu").from_numpy(buffer.numpy(), buffer.element)
        if keeps_elements(array)
        else buffer.numpy()
    )


def overlap(a: Buffer[Any], b: Buffer[Any]) -> bool:
    return bool(intersect(a.span, b.span)) and np.shares_memory(a.at_its_address(), b.at_its_address())


def require_sources(tree: Any) -> None:
    for leaf in leaves(tree):
        if isinstance(leaf, Reference | DifferentiableArray):
            raise TypeError(
                f"beside arrays, there is no derivative by {noun(leaf)}; pass its numbers as a NumPy array, "
                "or close over it if it is a constant"
            )


def as_source(value: Any) -> Any:
    require_sources(value)
    if not is_inexact(value):
        return host_copy(value) if is_array(value) else value
    held = np.array(value).view(Held)
    held.kind = type(value) if type(value) in (float, complex) else held.dtype.type
    return held


def shadow_of(recording: Recording, copy: Any) -> Any:
    """Of the same class."""
    if isinstance(copy, np.ndarray):
        return recording.shadow(np.asarray(copy))
    address = copy.words[0]
    return (
        relocated(copy, recording, recording.shadow_at(address) - address, as_numbers=False)
        if copy.span
        else copy
    )


def contents(array: Any) -> Any:
    """A new NumPy array."""
    return array.copy("K") if isinstance(array, np.ndarray) else buffer_of(array).numpy()


def like_example(example: Any, array: Any, element: Any = None) -> Any:
    """A NumPy array, on the device of another and of its library."""
    if isinstance(example, np.ndarray | RecordedArray | None):
        return array
    return like(example, device_of(buffer_of(example)).from_numpy(array, element))


def on_a_gpu(values: object) -> Any:
    """The first such array, if there is one."""
    foreign = (x for x in leaves(values) if not isinstance(x, np.ndarray) and is_array(x))
    return next((x for x in foreign if not buffer_of(x).memory.space.is_host), None)
