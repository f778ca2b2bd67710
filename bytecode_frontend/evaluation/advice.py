"""Rewords Python's own errors for kernels, and adds the fix for habits from other libraries."""

import difflib
import re
from collections.abc import Sequence
from typing import Any

from bytecode_frontend.errors import CompileError, catchable, compile_error_like
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.handles import Handle
from bytecode_frontend.values.indexing import KernelArray
from bytecode_frontend.values.numbers import kind_of
from bytecode_frontend.values.references import Reference
from bytecode_frontend.values.text import noun

_METHODS_AS_FUNCTIONS = {"norm": "length", "norm_sqr": "length_squared", "normalized": "normalize"}
_METHODS_AS_FUNCTIONS |= {"T": "transpose", "trace": "matrix_trace", "outer_product": "outer"}
_METHODS_AS_FUNCTIONS |= {name: name for name in ("dot", "cross", "length", "normalize", "transpose", "copy")}
_METHODS_AS_FUNCTIONS |= {name: name for name in ("inverse", "determinant", "any", "all")}

INSTEAD_OF_A_CALL = "Write it in plain Python, or index an array of its results that the host has computed."


def reworded(error: Exception, operands: Sequence[object]) -> CompileError:
    """Native code has failed over a run-time value, and may have named our class for it."""
    message, fix = str(error), ""
    for operand in operands:
        if isinstance(operand, Symbolic):
            message, count = re.subn(rf"\b{type(operand).__name__}\b", operand.type_name, message, count=1)
            fix = fix or operand.advice * count
    if message.endswith("is not iterable") and kind_of(operands[0]):
        fix = "To count up to it, write range(...)."
    base: Any = type(error)
    return compile_error_like(base)(message, fix)


def no_attribute(value: object, name: str) -> CompileError:
    fields = list(getattr(value, "__match_args__", ()))
    fix = value.advice if isinstance(value, Handle) else ""
    if isinstance(value, KernelArray):
        fix = value.attribute_advice
    elif fields:
        close = difflib.get_close_matches(name, fields, 1)
        fix = f"Did you mean `{close[0]}`?" if close else f"Its fields are {', '.join(fields)}."
    elif name in ("astype", "cast"):
        fix = "Convert by calling the type, as in lc.i32(...) or lc.float3(...)."
    elif isinstance(value, Reference) and name in _METHODS_AS_FUNCTIONS:
        fix = f"Write lc.{_METHODS_AS_FUNCTIONS[name]}(...)."
    elif callable(value):
        fix = f"Call it first: {getattr(value, '__name__', '...')}().{name}"
    part = "field" if fields else "component" if re.fullmatch("[xyzwrgba]{1,4}", name) else "attribute"
    part = part if isinstance(value, Reference) else "attribute"
    error = compile_error_like(AttributeError)(f"{noun(value)} has no {part} `{name}`", fix)
    cls = kind_of(value) or (isinstance(value, Reference) and type(value))
    return catchable(error, bool(cls) and not hasattr(cls, name))


def impure(function: object, has_run_time: bool) -> CompileError:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__)
    fix = (
        INSTEAD_OF_A_CALL
        if has_run_time
        else "To run it once, at compile time, call it inside lc.comptime(...)."
    )
    if has_run_time and hasattr(function, "cache_info"):
        fix += f" `{name}.__wrapped__` is this function without its cache, unless it calls itself by name."
    if "random" in f"{name} {getattr(function, '__module__', '')}".lower():
        fix += " For random numbers in each thread, use lc.Random."
        fix += " Under @lc.jit, np.random works in helpers that have no @lc.func."
    return CompileError(f"`{name}` is native code, and not known to be pure", fix)
