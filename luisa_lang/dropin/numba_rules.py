"""Numba's types: for its own functions, which compiled code inlines, and for ours that have a signature."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.core.dispatcher import Dispatcher as NumbaDispatcher

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.natives import is_symbolic
from bytecode_frontend.interpreter import Interpreter
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import cast, fault_if, run_time
from bytecode_frontend.values.kinds import IR_TYPES, WEAK, Kind, Scalar, u64
from bytecode_frontend.values.numbers import kind_of
from luisa_lang.dropin.draws import DRAWS
from luisa_lang.dropin.inlining import as_declared, call_inline
from luisa_lang.dropin.numpy_rules import NumpyRules
from luisa_lang.jit import scalars, signatures
from luisa_lang.jit.complexes import is_complex, to_complex
from luisa_lang.jit.numbers import OPERATORS, operator_dtypes
from luisa_lang.jit.scalars import Dtype

_NUMBERS = (int, float, complex, np.number, np.bool)
_OPERATOR_NAMES = {
    id(function): name
    for name in OPERATORS.keys() - {"matmul"}
    for spelling in (f"__{name}__", f"__i{name}__")
    if (function := getattr(operator, spelling, None))
}


class NumbaTypes(NumpyRules):
    """Python's numbers have 64 bits, and Numba itself is asked for the types of operators."""

    def dtype_of(self, value: Any) -> Dtype:
        return np.dtype(super().dtype_of(value))

    def promote(self, a: Kind, b: Kind) -> Kind:
        if a is b or (a in WEAK and b in WEAK):
            return super().promote(a, b)
        return scalars.kind_for(np.promote_types(*map(scalars.dtype_for, (a, b))))

    def dtypes_for_operator(self, name: str, operands: Sequence[Any]) -> Sequence[np.dtype[Any]]:
        dtypes = operator_dtypes(name, *map(self.dtype_of, operands))
        return dtypes or super().dtypes_for_operator(name, operands)


class NumbaRules(NumbaTypes):
    """For Numba's own functions."""

    follows_python = False

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if isinstance(function, Hashable) and not is_symbolic(function) and function in DRAWS:
            evaluator().warn("here a function of Numba's draws from the host's generator, not from Numba's")
        return super().call(function, args, kwargs)

    def for_math(self, argument: Any) -> Any:
        return argument


class _RaisingRules(NumbaRules):
    """With Numba's default `error_model` on the CPU."""

    def operate(self, name: str, *operands: Any) -> Any:
        if name in ("truediv", "floordiv", "mod", "divmod") and all(map(kind_of, operands)):
            fault_if(run_time(operands[1] == 0), lambda: ZeroDivisionError("division by zero"))
        return super().operate(name, *operands)


def with_numba_types(compute: Callable[..., Any]) -> Callable[..., Any]:
    """An interpreter's `compute`, in which operators on NumPy's scalars have the types of `NumbaTypes`."""

    def typed(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        name = _OPERATOR_NAMES.get(id(function))
        if (
            name
            and all(isinstance(x, _NUMBERS) for x in args)
            and any(isinstance(x, np.generic) for x in args)
        ):
            dtypes = operator_dtypes(name, *(np.dtype(scalars.dtype_of(x)) for x in args))
            if dtypes and (dtypes[-1].kind != "b" or any(dtype.kind == "f" for dtype in dtypes)):
                with np.errstate(over="ignore"):
                    return dtypes[-1].type(function(*map(signatures.cast_on_host, args, dtypes)))
        return compute(function, *args, **kwargs)

    return typed


def interpreted(function: FunctionType, args: tuple[Any, ...]) -> Any:
    """Call a function that has a signature, without compiling anything."""
    interpreter = Interpreter(function)
    interpreter.compute = with_numba_types(operator.call)  # type: ignore[method-assign]
    return interpreter.call(args, {})


def _as_python(value: Any) -> Any:
    """As Numba hands a result to CPython. A run-time `int` could not hold every u64."""
    if is_complex(value):
        return to_complex(value, float)
    kind = kind_of(value)
    if kind is None or kind in WEAK or kind is u64:
        return value
    return cast(value, float if IR_TYPES[kind].is_float else bool if IR_TYPES[kind].is_bool else int)


def call_numba(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if function is getattr(getattr(sys.modules.get("numba.cuda"), "local", None), "array", NotImplemented):
        return evaluator().call(np.zeros, *args, **kwargs)
    module = (function if isinstance(function, type | FunctionType) else type(function)).__module__ or ""
    if not (module.startswith("numba.") or isinstance(function, NumbaDispatcher)):
        return NotImplemented
    if isinstance(function, numba.types.Number | numba.types.Boolean) and len(args) == 1:
        return as_declared(args[0], np.dtype(str(function)))
    if not isinstance(getattr(function, "py_func", None), FunctionType):
        name = getattr(function, "__qualname__", getattr(function, "__name__", type(function).__name__))
        fix = "Of Numba's, it can call @njit and @cuda.jit functions, number types and cuda.local.array."
        raise CompileError(f"compiled code cannot call Numba's `{name}`", fix)
    if getattr(function, "locals", None):
        raise CompileError(f"compiled code cannot call `{function.__name__}`, as it declares `locals`")
    raises = "cuda" not in module and function.targetoptions.get("error_model") != "numpy"
    is_closed = not getattr(function, "_can_compile", True)  # it was given signatures
    declared = (
        signatures.parse([found.signature for found in function.overloads.values()]) if is_closed else []
    )
    result = call_inline(
        function.py_func, _RaisingRules if raises else NumbaRules, declared, args, kwargs, as_declared
    )
    return result if isinstance(evaluator().dialect, NumbaTypes) else pytrees.map_leaves(_as_python, result)


Scalar._numba_type_ = property(lambda number: numba.from_dtype(number.dtype))  # type: ignore[attr-defined]  # for the "python" device
