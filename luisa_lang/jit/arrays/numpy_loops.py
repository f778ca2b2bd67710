"""Calls NumPy's own C loops, which need no GIL: its sorts, and through its gufuncs BLAS and LAPACK."""

from typing import Any

import numpy as np

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.kinds import i32
from luisa_lang.jit.arrays.values import Array
from luisa_lang.jit.native import layouts, machine
from luisa_lang.jit.native.machine import address_of, on_stack
from luisa_lang.jit.unit import host_address, raise_if, rules, unit, unsupported

runs_natively(__name__)

_SORT, _ARGSORT, _STABLE_ARGSORT = 33, 36, 38  # positions in `PyArray_ArrFuncs`


def sort(dense: Array) -> None:
    if not dense.is_writable:
        raise unsupported("a store to a read-only array")
    unit().access(dense, False, by="address")
    unit().access(dense, True, by="address")
    function = host_address(layouts.dtype_function(dense.dtype, _SORT))
    raise_if(machine.call_c(function, i32, dense.address, dense.size, 0) != 0, MemoryError, "cannot sort")


def argsort(dense: Array, order: Array, is_stable: bool) -> None:
    """`order` starts as the positions in turn."""
    unit().access(dense, False, by="address")
    function = host_address(layouts.dtype_function(dense.dtype, _STABLE_ARGSORT if is_stable else _ARGSORT))
    status = machine.call_c(function, i32, dense.address, order.address, dense.size, 0)
    raise_if(status != 0, MemoryError, "cannot sort")


def run_gufunc(ufunc: np.ufunc, lengths: tuple[Any, ...], *arrays: Any) -> None:
    """The arrays have just its core dimensions. `lengths` has those, in the order of its signature."""
    for array in arrays:
        unit().access(array, False, by="address")
    if unit().is_differentiated:
        rules().run_recorded(ufunc, arrays)
        return
    codes = "".join(array.dtype.char for array in arrays)
    function, data = layouts.inner_loop(ufunc, f"{codes[: ufunc.nin]}->{codes[ufunc.nin :]}")
    steps = on_stack(*[0] * len(arrays), *(stride for array in arrays for stride in array.strides))
    pointers, counts = on_stack(*(array.address for array in arrays)), on_stack(1, *lengths)
    machine.call_c(
        host_address(function), None, *map(address_of, (pointers, counts, steps)), host_address(data)
    )
