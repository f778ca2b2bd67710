"""Calls of ufuncs, with their keywords."""

from __future__ import annotations

from typing import Any

import numpy as np

from bytecode_frontend.markers import runs_natively
from luisa_lang.jit import scalars
from luisa_lang.jit.arrays.assignment import assign
from luisa_lang.jit.arrays.elementwise import as_array, elementwise
from luisa_lang.jit.arrays.overlaps import apart
from luisa_lang.jit.arrays.values import ArrayValue, Expression
from luisa_lang.jit.complexes import COMPLEX_UFUNCS
from luisa_lang.jit.numbers import as_dtype
from luisa_lang.jit.scalars import is_scalar
from luisa_lang.jit.unit import rules, unit, unsupported

runs_natively(__name__)

KEYWORDS = {"out", "where", "dtype", "casting"}


def call_ufunc(
    ufunc: np.ufunc,
    *operands: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    if len(operands) > ufunc.nin:
        *operands, out = operands  # type: ignore[assignment]
    (out,) = out if type(out) is tuple else (out,)
    if casting not in ("same_kind", "unsafe") or (out is None and where is not True):
        raise unsupported(f"`{ufunc.__name__}` with these arguments")
    given, apply = [x if is_scalar(x) else as_array(x) for x in operands], rules().apply
    target = None if out is None else out.stored()
    if unit().is_kernel and target is not None:  # it has no cheap test for overlap
        given = [x if x is out or is_scalar(x) else apart(x, target) for x in given]
    if dtype is None:
        dtypes, given = rules().resolve(ufunc, given)
    else:
        taken = (x.dtype if isinstance(x, ArrayValue) else scalars.dtype_of(x) for x in given)
        dtypes = ufunc.resolve_dtypes(
            (*taken, None), signature=(*[None] * ufunc.nin, as_dtype(dtype)), casting=casting
        )
    if not (ufunc in COMPLEX_UFUNCS or all(x.kind != "c" for x in dtypes) or out is not None):
        return NotImplemented
    result = elementwise(lambda *xs: apply(ufunc, xs, dtypes), dtypes[-1], *given)
    if isinstance(result, Expression) and dtype is None:
        result.formula = (ufunc, *given)
    if target is None:
        return result
    require_castable(ufunc, dtypes[-1], target.dtype, casting)
    if where is not True and as_array(where).dtype.kind != "b":
        raise TypeError("`where` must hold bools")
    if as_array(result).ndim > target.ndim:
        raise ValueError("non-broadcastable output operand")
    assign(target, result, None if where is True else where)
    return out


def require_castable(ufunc: np.ufunc, dtype: Any, target: Any, casting: Any = "same_kind") -> None:
    if not np.can_cast(dtype, target, casting):
        raise TypeError(f"cannot store the {dtype} result of `{ufunc.__name__}` in an array of {target}")
