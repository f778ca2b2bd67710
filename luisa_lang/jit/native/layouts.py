"""The C structs that compiled code reads, and the functions of CPython, NumPy and Numba that it calls."""

import ctypes
import functools
from typing import Any

import numpy as np
from numba.core.runtime import _nrt_python

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.kinds import Kind, i32, u8
from lowering.backends.cpu.numba_adapter import define_symbol
from luisa_lang.jit.native.machine import Words, call_c, field
from luisa_lang.runtime.numpy_api import NUMPY_FUNCTIONS, numpy_function

runs_natively(__name__)


class Arena(Words):
    """See `lowering.host.roots`."""

    frame, blocks, spent, allowance, chunk, cursor, last, thread_state = map(field, range(8))
    passes, second = map(field, (8, 9))  # see `interrupts`


class Block(Words):
    """The header of an allocation. Of its items of `stride` words, `mask` says which words are owners."""

    next, arena, size, mark, stride, mask, capsule, foreign = map(field, range(8))


class Launcher(Words):
    """A parallel loop's record. Its context is a flag for whether the cores are in use, or a `Queue`."""

    least_work, plans, planner, context = map(field, range(4))


class Plan(Words):
    """Without a kernel, the loop is serial."""

    next, test_count, kernel, token = map(field, range(4))


class CpuPlan(Plan):
    width, depth, reduces, scheduler, pool, thread_count = map(field, range(4, 10))
    listener = field(10)  # 0, or a Python function that says whether the launch may take over Ctrl-C
    runner = field(11)  # 0, `run_privately` or `run_undoably`
    sums, sum_count, sum_stride, workers = map(field, range(12, 16))


class Sum(Words):
    """An array with a copy for each worker. The first two are positions among the launch's words."""

    array, span, kind, copy, target = map(field, range(5))
    BYTES = 40


class DevicePlan(Plan):
    first_array, word_count, depth = map(field, range(4, 7))
    run, columns, rows = map(field, range(7, 10))  # of a loop with reductions. Any other has a run of 0
    SIZES = 10  # where those of a block's share of the dispatch begin, and then those of the block


class Queue(Words):
    """It begins with a `QueueWords`. `finish` is `LaunchQueue.finish`."""

    launch, synchronize, ask, copy, is_shared, stream, status, fault, hand_over = map(field, range(9))
    results, finish, is_busy, calls = map(field, range(9, 13))
    BUSY, CALLS, LEAST_WORK, DEBT, MOVES, MOVE, STRETCHES = range(11, 18)
    least_work, debt, moves, move = map(field, range(13, 17))  # see `placement`
    stretches = field(17)  # how often the host has begun to work on shared memory


class PyObject(Words):
    """After the header come a tuple's or a list's length, and then its items or their address."""

    type, length, items = map(field, (1, 2, 3))


class PyArray(PyObject):
    data, dimensions, strides, base, descr = map(field, (2, 4, 5, 6, 7))

    @property
    def ndim(self) -> Any:
        return Words(self.place, i32)[6]

    @property
    def flags(self) -> Any:
        return Words(self.place, i32)[16]


class PyDescr(PyObject):
    """The class of its scalars tells the builtin dtypes apart."""

    scalar_class = field(2)

    @property
    def byte_order(self) -> Any:
        return Words(self.place, u8)[26]


C_CONTIGUOUS, F_CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x2, 0x100, 0x400
VALUE = 16
"""The offset of the value in a float, a complex number, or a scalar of NumPy's."""


def word_at(address: int) -> int:
    """On the host."""
    return ctypes.c_size_t.from_address(address).value


@functools.cache
def c_address(name: str) -> int:
    if name in NUMPY_FUNCTIONS:
        return numpy_function(name)
    if name.startswith("NRT_"):
        return int(_nrt_python.c_helpers[name.removeprefix("NRT_")])
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


def call_api(name: str, result: Kind | None, *args: Any) -> Any:
    """Those of CPython and NumPy need the GIL."""
    define_symbol(name, c_address(name))
    return call_c(name, result, *args)


def dtype_function(dtype: np.dtype[Any], position: int) -> int:
    """An address from NumPy's `PyArray_ArrFuncs`."""
    table = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object)(c_address("PyDataType_GetArrFuncs"))(dtype)
    return word_at(table + 8 * position)


def inner_loop(ufunc: np.ufunc, types: str) -> tuple[int, int]:
    """The C function of a ufunc for types such as `dd->d`, and the address that it must be given."""
    functions, data, at = word_at(id(ufunc) + 32), word_at(id(ufunc) + 40), 8 * ufunc.types.index(types)
    return word_at(functions + at), data and word_at(data + at)
