"""What we take from NumPy's C interface."""

import ctypes

from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from luisa_lang.runtime.dlpack import pointer_in

NUMPY_FUNCTIONS = {
    "PyArray_Scalar": 60,
    "PyArray_NewFromDescr": 94,
    "PyArray_SetBaseObject": 282,
    "PyDataMem_SetHandler": 304,
    "PyDataMem_GetHandler": 305,
    "PyDataType_GetArrFuncs": 365,
}
"""Their places in its table."""


def numpy_function(name: str) -> int:
    table = pointer_in(_multiarray_umath._ARRAY_API, None)  # noqa: SLF001
    return ctypes.c_size_t.from_address(table + 8 * NUMPY_FUNCTIONS[name]).value


def data_address(array: object) -> int:
    """The first field of NumPy's struct. `__array_interface__` takes ten times as long."""
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value
