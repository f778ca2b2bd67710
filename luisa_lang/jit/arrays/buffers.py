"""Shows one of the language's buffers as an array, and back."""

from typing import Any

import numpy as np

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast
from luisa_lang.jit.arrays.values import Array, ArrayValue
from luisa_lang.jit.native.machine import NO_OWNER
from luisa_lang.types import layout
from luisa_lang.types.ndarrays import row_major_view
from luisa_lang.types.strided import KernelView

runs_natively(__name__)


def as_array(view: KernelView) -> Array:
    """As NumPy sees a buffer, with an axis for each of a vector's or a matrix's."""
    one = row_major_view(np.zeros(1, layout.dtype_of(view.element)))
    strides = (*(cast(stride, int) for stride in view.strides), *one.strides[1:])
    is_dense = len(strides) == 1 and type(strides[0]) is int and strides[0] == one.itemsize
    is_writable = not view._place_.region.read_only
    return Array(
        one.dtype, (*view.shape, *one.shape[1:]), strides, view._place_, NO_OWNER, is_dense, is_writable
    )


def as_view(value: Any) -> Any:
    """An array as the language's own code sees it. Anything else is left alone."""
    return value.stored().as_kernel_view() if isinstance(value, ArrayValue) else value
