"""DLPack's capsules, as `dlpack.h` lays them out."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from luisa_lang.types.strided import dense_strides

CPU, CUDA, PINNED, MANAGED, WEBGPU = 1, 2, 3, 13, 15  # kinds of device
VERSION = (1, 0)
DEFAULT_STREAM = 1
UNORDERED = -1  # as a consumer's stream

_READ_ONLY, _COPIED = 1, 2
_PLAIN, _VERSIONED = b"dltensor", b"dltensor_versioned"
_TYPE_NAMES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 5: "complex{}", 6: "bool"}
_FLOAT8_CODES = range(7, 15)
_DTYPES = {np.dtype(code).name: np.dtype(code) for code in "?bhiqBHIQefdFD"}

# Our own prototypes, since those of `ctypes.pythonapi` are shared with every other library.
_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_kind", ctypes.c_int32),
        ("device_index", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


class Tensor(NamedTuple):
    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    is_writable: bool | None  # a capsule from before version 1 does not say


def request(array: Any, stream: int | None) -> object:
    """A capsule. It is never marked as used, so it keeps the memory alive and then releases it itself."""
    try:
        return array.__dlpack__(stream=stream, max_version=VERSION, copy=False)
    except TypeError:  # the producer is from before version 1
        return array.__dlpack__(stream=stream)


def contents(capsule: object) -> Tensor:
    tensor, flags = _open(capsule)
    dtype, shape = _dtype(tensor), tuple(tensor.shape[: tensor.ndim])
    if tensor.strides:  # they wrap as in C, since CuPy divides a negative one as if it were unsigned
        strides = tuple([ctypes.c_int64(n * dtype.itemsize).value for n in tensor.strides[: tensor.ndim]])
    else:
        strides = dense_strides(shape, dtype.itemsize)
    is_writable = None if flags is None else not flags & (_READ_ONLY | _COPIED)  # a copy would lose stores
    return Tensor(tensor.data + tensor.byte_offset, dtype, shape, strides, is_writable)


def place_on_gpu(capsule: object, index: int, address: int) -> None:
    tensor, _ = _open(capsule)
    tensor.device_kind, tensor.device_index, tensor.data, tensor.byte_offset = CUDA, index, address, 0


def _open(capsule: object) -> tuple[_Tensor, int | None]:
    """The tensor, and its flags if it has any."""
    if _is_named(capsule, _PLAIN):
        return _Tensor.from_address(pointer_in(capsule, _PLAIN)), None
    if not _is_named(capsule, _VERSIONED):
        raise BufferError(f"its __dlpack__ gave {capsule!r}, which is not an unused DLPack capsule")
    versioned = _Versioned.from_address(pointer_in(capsule, _VERSIONED))
    if versioned.major != VERSION[0]:
        raise BufferError(f"it uses DLPack {versioned.major}, and only {VERSION[0]} is known")
    return versioned.tensor, versioned.flags


def _dtype(tensor: _Tensor) -> np.dtype[Any]:
    other = "float8" if tensor.code in _FLOAT8_CODES else f"with DLPack's code {tensor.code}"
    name = _TYPE_NAMES.get(tensor.code, other).format(tensor.bits)
    if tensor.lanes != 1:
        name += f" x {tensor.lanes}"
    if name not in _DTYPES or _DTYPES[name].itemsize * 8 != tensor.bits:
        raise TypeError(f"kernels have no type for the dtype {name}; convert the array first")
    return _DTYPES[name]
