"""Kernels and layouts that the tests of each library's arrays share."""

import os

import numpy as np

import luisa_lang as lc

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the GPU

DTYPES = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
DTYPES += ["float16", "float32", "float64", "bool"]

FORWARD_LAYOUTS = {  # PyTorch has no negative strides
    "C": lambda a: a,
    "Fortran": lambda a: a.T,
    "strided": lambda a: a[1::2, 1::3],
    "column": lambda a: a[:, 2],
    "empty": lambda a: a[:0],
    "empty rows": lambda a: a[:, :0],
}
LAYOUTS = FORWARD_LAYOUTS | {"reversed": lambda a: a[::-1, ::-2]}


@lc.struct
class Particle:
    position: lc.float3
    age: lc.i32


@lc.struct
class Padded:
    flag: lc.u8
    mass: lc.f64
    kind: lc.i64


@lc.kernel
def copy(target, source):
    at = tuple(lc.dispatch_id())[: source.ndim]
    target[at] = source[at]


@lc.kernel
def double(values):
    values[tuple(lc.dispatch_id())[: values.ndim]] *= 2


@lc.kernel
def weigh(records):
    records[lc.dispatch_id().x].mass *= 2


def grid():
    return np.arange(24, dtype="f4").reshape(4, 6)


def numbers(dtype):
    return np.array([0, 1, 127, -1, 5]).astype(dtype)


def doubled(part):
    expected = grid()
    part(expected)[...] *= 2
    return expected


def read(device, array):
    """What a kernel sees in it."""
    seen = lc.view(array)
    target = device.create_buffer(seen.element, seen.shape)
    device.run(copy(target, array).dispatch(seen.shape or 1))
    return target.numpy()


class OnlyDlpack:
    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)
