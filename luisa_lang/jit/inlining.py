"""Lets a kernel call a function that has other rules: one with `@lc.jit`, or one written for Numba."""

from __future__ import annotations

import sys
from types import FunctionType
from typing import Any

import numba
import numpy as np

from bytecode_frontend.dialects.language import LANGUAGE, foreign_calls
from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.evaluator import by_cases, evaluator
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import cast, explicit_cast
from bytecode_frontend.values.complex_numbers import ComplexParts
from bytecode_frontend.values.kinds import Scalar, numpy_bool
from bytecode_frontend.values.numbers import kind_of
from luisa_lang.jit import numpy_numbers, scalars
from luisa_lang.jit.arrays.buffers import as_array, as_view
from luisa_lang.jit.complexes import Complex
from luisa_lang.jit.numba_functions import subject_of
from luisa_lang.jit.rules import Args, Keywords, Rules, call_subject
from luisa_lang.jit.subjects import Subject, attached_to
from luisa_lang.jit.unit import Unit
from luisa_lang.types import layout
from luisa_lang.types.strided import KernelView

runs_natively(__name__)


def call_with_rules(subject: Subject, args: Args, kwargs: Keywords) -> Any:
    """From the language's own code, or from a whole program's."""
    state, caller = evaluator(), evaluator().dialect
    unit = state.functions.get(Unit) or Unit(is_kernel=True)
    skipped, state.dialect, state.skips_checks = state.skips_checks, Rules.of(unit, subject), False
    args, kwargs = pytrees.map_leaves(_from_language, (args, kwargs))
    result = call_subject(unit, subject, args, kwargs, is_entry=True)
    result = pytrees.map_leaves(by_cases(as_view), result) if caller is LANGUAGE else result
    state.dialect, state.skips_checks = caller, skipped
    return result


def _call_inline(subject: Subject, args: Args, kwargs: Keywords) -> Any:
    result = call_with_rules(subject, args, kwargs)
    if not subject.follows_python and evaluator().dialect.follows_python:
        result = pytrees.map_leaves(by_cases(numpy_numbers.from_numba), result)
    return pytrees.map_leaves(by_cases(to_language), result) if evaluator().dialect is LANGUAGE else result


def _from_language(value: Any) -> Any:
    if isinstance(value, ComplexParts):
        return Complex(value.real, value.imag)
    if not isinstance(value, KernelView):
        return value
    dtype = layout.dtype_of(value.element)
    return value if evaluator().dialect.follows_python and (dtype.shape or dtype.fields) else as_array(value)


def to_language(value: Any) -> Any:
    if isinstance(value, Complex):
        return ComplexParts.with_methods(cast(value.real, float), cast(value.imag, float))
    return cast(value, bool) if kind_of(value) is numpy_bool else value


def _call_foreign(function: Any, args: Args, kwargs: Keywords) -> Any:
    if function is getattr(getattr(sys.modules.get("numba.cuda"), "local", None), "array", NotImplemented):
        return evaluator().call(np.zeros, *args, **kwargs)
    if subject := attached_to(function):
        return _call_inline(subject, args, kwargs)
    module = (function if isinstance(function, type | FunctionType) else type(function)).__module__ or ""
    if not module.startswith("numba."):
        return NotImplemented
    if isinstance(function, numba.types.Number | numba.types.Boolean) and len(args) == 1:
        return to_language(explicit_cast(args[0], scalars.kind_for(np.dtype(str(function)))))
    if subject := subject_of(function):
        return _call_inline(subject, args, kwargs)
    name = getattr(function, "__qualname__", getattr(function, "__name__", type(function).__name__))
    fix = "Of Numba's, it can call @njit and @cuda.jit functions, number types and cuda.local.array."
    raise CompileError(f"compiled code cannot call Numba's `{name}`", fix)


foreign_calls.append(_call_foreign)

Scalar._numba_type_ = property(lambda number: numba.from_dtype(number.dtype))  # type: ignore[attr-defined]  # for the "python" device
