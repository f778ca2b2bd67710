"""Numba computes a whole array expression by its rules for single numbers, and casts only the result.

So for bytes `(a + b) / 2` does not wrap, although `a + b` alone is an array of bytes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bytecode_frontend.markers import runs_natively
from luisa_lang.jit import numbers
from luisa_lang.jit.arrays.elementwise import dtype_of, elementwise
from luisa_lang.jit.arrays.values import ArrayValue, Expression
from luisa_lang.jit.scalars import is_scalar

runs_natively(__name__)


@dataclass(eq=False, repr=False)
class Narrowed(Expression):
    wide: Any = None  # the expression before the cast


def widened(ufunc: np.ufunc, operands: Sequence[Any], operator: str | None = None) -> Any:
    """NotImplemented where the ufunc's own loop gives the same, but for rounding."""
    are_arrays = [isinstance(x, ArrayValue) and x.ndim > 0 for x in operands if not is_scalar(x)]
    if not (are_arrays and all(are_arrays)) or ufunc.signature or ufunc.nout > 1:
        return NotImplemented
    wide = [x.wide if isinstance(x, Narrowed) else x for x in operands]
    own, given = numbers.loop_dtypes(ufunc, *map(dtype_of, operands)), [*map(dtype_of, wide)]
    dtypes = numbers.operator_dtypes(operator, *given) if operator else numbers.loop_dtypes(ufunc, *given)
    is_usual = dtypes == own or not all(x.kind in "biu" for x in given)
    if dtypes is None or (is_usual and not any(isinstance(x, Narrowed) for x in operands)):
        return NotImplemented
    result = elementwise(lambda *xs: numbers.apply(ufunc, xs, dtypes), dtypes[-1], *wide)
    if result.dtype == own[-1]:
        return result
    return Narrowed(**vars(replace(result, dtype=own[-1], element=result.at)), wide=result)
