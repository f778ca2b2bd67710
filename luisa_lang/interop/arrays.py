"""Other libraries' arrays as buffers, without a copy.

Whatever work a GPU's array is waiting for is put before the default stream, for which all of ours waits.
"""

import functools
import sys
from typing import Any, NoReturn

import numpy as np
from numpy.lib.format import descr_to_dtype

from bytecode_frontend.markers import runs_natively
from luisa_lang.runtime import dlpack, loans
from luisa_lang.runtime.arrays import MASKED, Reader, foreign_readers, view_of_numpy
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.driver import space_for
from luisa_lang.runtime.memory import AddressSpace, Memory
from luisa_lang.types.strided import dense_strides
from luisa_lang.types.structs import element_for

runs_natively(__name__)

_PROTOCOLS = frozenset({"__array_interface__", "__cuda_array_interface__", "__dlpack__"})
_WRAP = "wrap the function that uses it in lc.autodiff.{}_function"


class TrackedArrayError(TypeError):
    """The array's library follows what is computed from it, and would lose track in compiled code."""


def _reader_for(kind: type) -> Reader | None:
    if not any(hasattr(kind, name) for name in _PROTOCOLS):
        return _from_attributes if kind.__dictoffset__ else None
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    if "torch" in packages:
        return _from_torch
    if kind.__module__ == "cupy" and kind.__name__ == "ndarray":
        return _from_cupy
    return _from_jax if packages & {"jax", "jaxlib"} else _from_protocols


foreign_readers.append(_reader_for)


def _from_attributes(value: Any) -> Buffer[Any] | None:
    """A wrapper may keep an interface in the instance."""
    return None if getattr(value, "__dict__", {}).keys().isdisjoint(_PROTOCOLS) else _from_protocols(value)


def _from_protocols(array: Any) -> Buffer[Any]:
    """The interfaces come first, since they can describe structs. But only version 3 names a stream."""
    has_dlpack = hasattr(array, "__dlpack__")
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is not None and ("stream" in interface or not has_dlpack):
        return loans.follow_interface(
            _from_cuda_interface(array, interface), array, "__cuda_array_interface__"
        )
    if (interface := getattr(array, "__array_interface__", None)) is not None:
        buffer = view_of_numpy(np.asarray(array).view(_dtype_in(interface, array)))
        return loans.follow_interface(buffer, array, "__array_interface__")
    if has_dlpack:
        return _from_dlpack(array)
    raise TypeError(f"this {type(array).__name__} does not share its memory; pass it as a NumPy array")


def _from_cuda_interface(array: Any, interface: dict[str, Any]) -> Buffer[Any]:
    dtype, shape = _dtype_in(interface, array), tuple(map(int, interface["shape"]))
    element, (address, is_read_only) = element_for(dtype), interface["data"]
    space = space_for((dlpack.MANAGED, 0), address)  # as with managed memory, only the address tells where
    assert space is not None
    if address and (stream := interface.get("stream")):
        space.borrow(stream)
    strides = tuple(map(int, interface.get("strides") or dense_strides(shape, dtype.itemsize)))
    return Buffer(element, Memory(array, address or 0, not is_read_only, space), shape, strides)


def _from_cupy(array: Any) -> Buffer[Any]:
    """What its interface would say. Reading that takes as long as several launches."""
    pointer = array.data
    if not pointer.ptr or array.dtype.fields:
        return _from_protocols(array)
    space = _space_of_gpu(pointer.device_id)
    if stream := sys.modules["cupy"].cuda.get_current_stream().ptr:
        space.borrow(stream)
    return Buffer(
        element_for(array.dtype), Memory(array, pointer.ptr, True, space), array.shape, array.strides
    )


@functools.cache
def _space_of_gpu(index: int) -> AddressSpace:
    space = space_for((dlpack.CUDA, index), None)
    assert space is not None
    return space


def _dtype_in(interface: dict[str, Any], array: Any) -> np.dtype[Any]:
    if interface.get("mask") is not None:
        raise TypeError(MASKED)
    dtype: np.dtype[Any] = np.dtype(interface["typestr"])
    if dtype.kind != "V":
        return dtype
    if isinstance(own := getattr(array, "dtype", None), np.dtype):  # Numba gives no "descr"
        return own
    return descr_to_dtype(interface["descr"]) if interface.get("descr", [("",)])[0][0] else dtype


def _from_torch(tensor: Any) -> Buffer[Any]:
    """Use DLPack, as PyTorch's CUDA interface names no stream. No protocol tells of a lazy negation."""
    torch = sys.modules["torch"]
    if torch.compiler.is_dynamo_compiling():
        torch.compiler.disable(_refuse_compiling)()
    _require_untracked(torch, tensor)
    if tensor.is_neg() or tensor.is_conj():
        fix = "resolve_neg" if tensor.is_neg() else "resolve_conj"
        raise TypeError(f"this tensor's memory has not been negated or conjugated yet; pass tensor.{fix}()")
    if not tensor.is_cuda:
        return loans.follow_tensor(_from_dlpack(tensor, is_writable=True), tensor)
    with torch.cuda.device_of(tensor):  # it exports only from the current GPU
        return loans.follow_tensor(_from_dlpack(tensor, is_writable=True), tensor)


def _refuse_compiling() -> NoReturn:
    """`torch.compile` has followed a call into our code, and would go on to trace our compiler."""
    raise RuntimeError(
        f"torch.compile cannot trace this use of a tensor; {_WRAP.format('torch')}, or if it needs no "
        "gradient, in torch.compiler.disable"
    )


def _require_untracked(torch: Any, tensor: Any) -> None:
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):  # noqa: SLF001
        raise TrackedArrayError(f"this tensor belongs to a transform of torch.func; {_WRAP.format('torch')}")
    if tensor.requires_grad or torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        state = "requires grad" if tensor.requires_grad else "has a tangent"
        raise TrackedArrayError(
            f"this tensor {state}, and autograd cannot see compiled code; {_WRAP.format('torch')}, or for a "
            "constant pass tensor.detach()"
        )


def _from_jax(array: Any) -> Buffer[Any]:
    """A JAX array is immutable, whatever its capsule says, and only DLPack waits for its values."""
    if isinstance(array, sys.modules["jax"].core.Tracer):
        raise TrackedArrayError(f"a JAX tracer has no memory; {_WRAP.format('jax')}")
    if array.is_deleted():
        raise TypeError("this JAX array has been deleted or donated")
    return _from_dlpack(array, is_writable=False)


def _from_dlpack(array: Any, is_writable: bool | None = None) -> Buffer[Any]:
    """Unless `is_writable` is given, the buffer is writable only if the capsule says so."""
    try:
        device = kind, _ = array.__dlpack_device__()
        if kind not in (dlpack.CPU, dlpack.PINNED, dlpack.CUDA, dlpack.MANAGED):
            raise BufferError(f"it is neither on the CPU nor on a CUDA GPU, but on the device {kind!r}")
        capsule = dlpack.request(
            array, None if kind in (dlpack.CPU, dlpack.PINNED) else dlpack.DEFAULT_STREAM
        )
        found = dlpack.contents(capsule)
        if not found.address and 0 not in found.shape:
            raise BufferError("it has no memory")
    except (BufferError, RuntimeError, ValueError) as error:  # producers do not agree on one
        raise TypeError(f"a kernel cannot use this {type(array).__name__}: {error}") from error
    element = element_for(found.dtype)
    space = space_for(device, found.address)
    assert space is not None
    is_writable = bool(found.is_writable if is_writable is None else is_writable)
    memory = Memory(capsule, found.address, is_writable, space)
    return Buffer(element, memory, found.shape, found.strides)


def like(example: object, array: Buffer[Any]) -> Any:
    """A GPU's memory as an array of the library that `example` is from, if that can take it as it is."""
    package = type(example).__module__.partition(".")[0]
    if package == "numba":
        return sys.modules["numba.cuda"].as_cuda_array(array)
    if package == "cupy":  # `asarray` would take as long as several launches
        cupy, span = sys.modules[package], array.span or range(array.words[0], array.words[0])
        memory = cupy.cuda.UnownedMemory(span.start, len(span), array, array.memory.space.dlpack_device[1])
        pointer = cupy.cuda.MemoryPointer(memory, array.words[0] - span.start)
        return cupy.ndarray(array.shape, array.dtype, pointer, array.strides)
    is_forward = min(array.strides, default=0) >= 0
    return sys.modules[package].from_dlpack(array) if package == "torch" and is_forward else array
