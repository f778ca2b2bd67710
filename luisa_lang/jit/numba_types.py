"""Between a program's values and the types that Numba's users declare."""

from typing import Any

import numba
from numba import types
from numba.np import numpy_support

from bytecode_frontend.evaluation.evaluator import by_cases
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.text import noun
from luisa_lang.jit import numbers, scalars, signatures
from luisa_lang.jit.arrays.values import ArrayValue, form_of
from luisa_lang.jit.containers.lists import HeapList
from luisa_lang.jit.scalars import is_scalar
from luisa_lang.jit.unit import rules, unsupported

runs_natively(__name__)


def numba_type_of(value: Any) -> Any:
    if is_scalar(value):
        return numba.from_dtype(numbers.dtype_of(value))
    if isinstance(value, ArrayValue):
        form = form_of(value)
        layout = (
            "C"
            if form.is_dense
            else "F"
            if value.is_fortran and value.stored().transposed().is_dense
            else "A"
        )
        return types.Array(numba.from_dtype(value.dtype), value.ndim, layout, readonly=not form.is_writable)
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([*map(numba_type_of, value)], type(value))
    if isinstance(value, HeapList) and value._items_.is_typed:
        return types.ListType(value._items_.declared or numba_type_of(value._example_()))
    if isinstance(value, Symbolic | list | dict):
        raise unsupported(f"a way to hand {noun(value)} to Numba")
    return numba.typeof(value)


@by_cases
def as_declared(value: Any, declared: Any, check: Any = lambda number, dtype: number) -> Any:
    """Numbers are converted after the `check`, and anything else must already fit."""
    if isinstance(declared, types.Optional):
        return value if value is None else as_declared(value, declared.type, check)
    if (dtype := signatures.dtype_for(declared)) is not None and is_scalar(value):
        if scalars.is_weak(value) and numbers.dtype_of(value) == dtype and rules().follows_python:
            return value
        return numbers.converted(check(value, dtype) if scalars.is_weak(value) else value, dtype)
    if isinstance(declared, types.BaseTuple) and isinstance(value, tuple):
        return tuple.__new__(
            type(value), (as_declared(*pair, check) for pair in zip(value, declared, strict=True))
        )
    if isinstance(declared, types.Array) and isinstance(value, ArrayValue):
        if (numpy_support.as_dtype(declared.dtype), declared.ndim) == (value.dtype, value.ndim):
            return value
    elif dtype is None and not isinstance(declared, types.Array):
        return value
    raise TypeError(f"cannot convert {noun(value)} to {declared}")
