"""Gives the operators of a function with a signature the types that Numba does, when CPython runs it."""

from __future__ import annotations

import functools
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from bytecode_frontend.decoding.hooks import with_operators
from bytecode_frontend.values.number_operators import python_operator
from luisa_lang.jit import scalars, signatures
from luisa_lang.jit.numbers import OPERATORS, operator_dtypes

_NUMBERS = (int, float, complex, np.number, np.bool)


class _Operator:
    def __init__(self, name: str) -> None:
        self._compute, self._name = python_operator(name), name if name in OPERATORS else name[1:]

    def __or__(self, operands: Any) -> Any:
        if all(isinstance(x, _NUMBERS) for x in operands) and any(
            isinstance(x, np.generic) for x in operands
        ):
            if dtypes := operator_dtypes(self._name, *(np.dtype(scalars.dtype_of(x)) for x in operands)):
                with np.errstate(over="ignore"):
                    return dtypes[-1].type(self._compute(*map(signatures.cast_on_host, operands, dtypes)))
        return self._compute(*operands)


@functools.lru_cache(maxsize=256)
def _typed(code: CodeType, identity: int) -> CodeType:
    return with_operators(code, _Operator)


def of(function: FunctionType) -> FunctionType:
    code = _typed(function.__code__, id(function.__code__))
    return FunctionType(code, function.__globals__, function.__name__, None, function.__closure__)
