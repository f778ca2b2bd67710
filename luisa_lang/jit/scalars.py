"""NumPy's arithmetic on single numbers. NumPy itself is asked for the types."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import python_rules
from bytecode_frontend.values.arithmetic import cast, coerce, logical_not, number_kind, primitive
from bytecode_frontend.values.kinds import WEAK, Kind, kind_for_dtype, numpy_bool
from bytecode_frontend.values.numbers import kind_of
from bytecode_frontend.values.numpy_functions import UFUNCS
from lowering.ir import ops
from luisa_lang.jit.complexes import COMPLEX_UFUNCS, is_complex, parts, to_complex
from luisa_lang.types import layout

runs_natively(__name__)

Dtype = Any
"""One of NumPy's, or Python's `int`, `float` or `complex`, which are weak."""

_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
_BY_ZERO_GIVES_ZERO = {np.floor_divide: ops.FLOORDIV, np.remainder: ops.MOD}


def is_scalar(value: object) -> bool:
    return kind_of(value) is not None or is_complex(value)


def is_weak(value: object) -> bool:
    return kind_of(parts(value)[0]) in WEAK


def dtype_for(kind: Kind) -> Dtype:
    return kind if kind in (int, float) else layout.dtype_of(kind)


def dtype_of(value: Any) -> Dtype:
    dtype = dtype_for(number_kind(parts(value)[0]))
    return dtype if not is_complex(value) else complex if dtype is float else np.result_type(dtype, 1j)


def common_dtype(*dtypes: Dtype) -> np.dtype[Any]:
    return np.result_type(*(dtype() if isinstance(dtype, type) else dtype for dtype in dtypes))


def kind_for(dtype: np.dtype[Any]) -> Kind:
    """Of a complex dtype, the kind of its parts."""
    kind = kind_for_dtype(np.zeros(0, dtype).real.dtype)
    if kind is None:
        raise TypeError(f"a compiled loop has no type for the dtype {dtype}")
    return numpy_bool if kind is bool else kind


def as_dtype(value: Any, dtype: np.dtype[Any]) -> Any:
    """A Python `int` must fit."""
    if dtype.kind == "c":
        return to_complex(value, kind_for(dtype))
    return (coerce if dtype.kind in "iu" else cast)(value, kind_for(dtype))


def host_type(value: Any) -> type:
    dtype = dtype_of(value)
    return bool if kind_of(value) is bool else dtype if isinstance(dtype, type) else dtype.type


@functools.cache
def _resolve(ufunc: np.ufunc, dtypes: tuple[Dtype, ...], weak: tuple[bool, ...]) -> Sequence[np.dtype[Any]]:
    return ufunc.resolve_dtypes((*dtypes, None))


def resolve(ufunc: np.ufunc, dtypes: Sequence[Dtype]) -> Sequence[np.dtype[Any]]:
    """Those that the operands take, and then the result's."""
    if all(isinstance(dtype, type) for dtype in dtypes):
        dtypes = [*map(np.dtype, dtypes)]
    return _resolve(ufunc, tuple(dtypes), tuple(isinstance(dtype, type) for dtype in dtypes))  # float == f8


def has_rule(ufunc: np.ufunc) -> bool:
    return ufunc.nout == 1 and (ufunc in UFUNCS or ufunc in COMPLEX_UFUNCS)


@python_rules.suspended()
def apply(ufunc: np.ufunc, args: Sequence[Any], dtypes: Sequence[np.dtype[Any]]) -> Any:
    *taken, result = dtypes
    if complex_dtype := next((dtype for dtype in taken if dtype.kind == "c"), None):
        if ufunc not in COMPLEX_UFUNCS:
            raise CompileError(f"a compiled loop has no `{ufunc.__name__}` of complex numbers")
        return as_dtype(COMPLEX_UFUNCS[ufunc](*(as_dtype(arg, complex_dtype) for arg in args)), result)
    if ufunc in _COMPARISONS and all(dtype.kind != "f" for dtype in taken):
        return as_dtype(UFUNCS[ufunc](*map(_plain, args)), result)  # exact, whatever their ranges
    operands = [_plain(as_dtype(arg, dtype)) for arg, dtype in zip(args, taken, strict=True)]
    if ufunc in _BY_ZERO_GIVES_ZERO:
        return primitive(_BY_ZERO_GIVES_ZERO[ufunc], kind_for(result), *operands)
    if ufunc is np.conjugate:
        return operands[0]
    function = logical_not if ufunc is np.invert and result.kind == "b" else UFUNCS[ufunc]
    return cast(function(*operands), kind_for(result))


def _plain(value: Any) -> Any:
    return cast(value, bool) if kind_of(value) is numpy_bool else value
