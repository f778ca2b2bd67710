"""Other libraries' arrays as buffers, without a copy."""

from __future__ import annotations

from typing import Any

import numpy as np

from bytecode_frontend.values.context import active
from bytecode_frontend.values.markers import runs_natively
from lowering.cuda.gpu import gpu_holding
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.memory import Memory
from luisa_lang.types.layout import dtype_of, element_type, size_of
from luisa_lang.types.strided import dense_strides
from luisa_lang.types.struct import element_for

runs_natively(__name__)


def as_array(value: Any) -> Buffer[Any] | None:
    """None if `value` is not an array."""
    if isinstance(value, Buffer):
        return value
    if isinstance(value, np.ndarray):
        if type(value) is not np.ndarray and np.ma.is_masked(value):
            raise TypeError("a kernel cannot see an array's mask; pass array.filled(...), and the mask apart")
        address, is_read_only = value.__array_interface__["data"]
        return Buffer(
            element_for(value.dtype), Memory(value, address, not is_read_only), value.shape, value.strides
        )
    if hasattr(type(value), "__cuda_array_interface__"):
        return _from_cuda(value)
    return None


def _from_cuda(array: Any) -> Buffer[Any]:
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        raise TypeError(f"this {type(array).__name__} is not on a GPU; pass it as a NumPy array")
    if interface.get("mask") is not None:
        raise TypeError("a kernel cannot see an array's mask")
    is_structured = interface["typestr"][1] == "V"
    dtype = np.dtype(array.dtype if is_structured else interface["typestr"])
    (address, is_read_only), shape = interface["data"], tuple(interface["shape"])
    gpu = gpu_holding(address)
    if stream := interface.get("stream"):  # the protocol has the consumer wait for the producer's work
        gpu.synchronize(stream)
    strides = tuple(interface.get("strides") or dense_strides(shape, dtype.itemsize))
    return Buffer(element_for(dtype), Memory(array, address or 0, not is_read_only, gpu), shape, strides)


def view(array: Any, type: Any = None) -> Buffer[Any]:
    """The same memory as a buffer. With a `type`, numbers are regrouped: (n, 3) f32 become n `float3`."""
    source = None if active() else as_array(array)
    if source is None:
        raise TypeError("lc.view takes a buffer, a NumPy array or a CUDA array, on the host")
    if type is None:
        return source
    element = element_type(type)
    base, shape, strides = source.dtype.base, source.shape + source.dtype.shape, source.strides
    strides += dense_strides(source.dtype.shape, base.itemsize)
    wanted = dtype_of(element)
    problem = f"cannot view an array of {base} with shape {shape} as {element.__name__}"
    kinds = {dtype_of(kind) for _, kind in getattr(element, "_cells", ())}
    inner = wanted.shape if base == wanted.base else (size_of(element) // base.itemsize,)
    if base != wanted.base and kinds != {base}:
        raise TypeError(f"{problem}: it needs {wanted.base}, so convert the array with .astype(...)")
    outer = len(shape) - len(inner)
    if outer < 0 or shape[outer:] != inner:
        shape, strides, outer = *_split_last(shape, strides, inner, problem), len(shape)
    if 0 not in shape and strides[outer:] != dense_strides(inner, base.itemsize):
        raise ValueError(
            f"{problem}: the numbers of an element must be adjacent, as np.ascontiguousarray makes them"
        )
    return Buffer(element, source.memory, shape[:outer], strides[:outer], source._place.offset)


def _split_last(
    shape: tuple[int, ...], strides: tuple[int, ...], inner: tuple[int, ...], problem: str
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """A flat array of numbers is cut into elements."""
    count = int(np.prod(inner))
    if len(shape) != 1 or shape[0] % count:
        raise ValueError(f"{problem}: its shape must end in {inner}")
    return (shape[0] // count, *inner), (strides[0] * count, *dense_strides(inner, strides[0]))
