"""A call from compiled code to a function that has its own rules."""

from __future__ import annotations

from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.frame import inline
from bytecode_frontend.evaluation.functions import closure_of
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import cast, explicit_cast
from bytecode_frontend.values.kinds import numpy_bool
from bytecode_frontend.values.numbers import kind_of
from luisa_lang.dropin.arrays import NumpyView
from luisa_lang.dropin.numpy_rules import NumpyRules
from luisa_lang.jit import scalars, signatures
from luisa_lang.jit.complexes import to_complex
from luisa_lang.jit.signatures import Signature
from luisa_lang.types.strided import KernelView


def as_declared(value: Any, dtype: np.dtype[Any]) -> Any:
    return (
        to_complex(value, scalars.kind_for(dtype))
        if dtype.kind == "c"
        else explicit_cast(value, scalars.kind_for(dtype))
    )


def as_fitted(value: Any, dtype: np.dtype[Any]) -> Any:
    """A Python `int` must fit."""
    return scalars.as_dtype(value, dtype) if kind_of(value) is int else as_declared(value, dtype)


def call_inline(
    function: FunctionType,
    rules: type[NumpyRules],
    declared: Sequence[Signature],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    argument: signatures.Convert = as_fitted,
) -> Any:
    caller, closure = evaluator().dialect, closure_of(function)
    closure.dialect = (
        rules(caller.arrays_overlap, caller.generator) if isinstance(caller, NumpyRules) else rules()
    )
    args, kwargs = pytrees.map_leaves(
        lambda x: NumpyView.of(x) if isinstance(x, KernelView) else x, (args, kwargs)
    )
    if declared:
        values = closure.bind(args, kwargs)
        signature = signatures.choose(declared, values, function.__name__)
        result = signatures.call(
            lambda args: inline(closure, args, {}), signature, values, argument, as_declared
        )
    else:
        result = inline(closure, args, kwargs)
    if isinstance(caller, NumpyRules):
        return result
    return pytrees.map_leaves(lambda x: cast(x, bool) if kind_of(x) is numpy_bool else x, result)
