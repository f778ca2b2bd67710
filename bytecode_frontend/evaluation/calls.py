"""Decides how each kind of callable is called."""

import enum
import functools
import operator
from collections.abc import Hashable
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from bytecode_frontend.dialects.language import LANGUAGE, foreign_calls
from bytecode_frontend.errors import CompileError, compile_error_like
from bytecode_frontend.evaluation import (
    advice,
    attributes,
    compile_time,
    complex_methods,
    containers,
    device_functions,
    iteration,
    natives,
)
from bytecode_frontend.evaluation.builtin_calls import HANDLERS, STRUCTURAL, to_enum
from bytecode_frontend.evaluation.evaluator import by_cases, by_inner_cases, evaluator
from bytecode_frontend.evaluation.frame import inline
from bytecode_frontend.evaluation.functions import Closure, closure_of
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.markers import DeviceFunction, is_library
from bytecode_frontend.signature.arguments import FunctionArgument
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import cast, number_kind
from bytecode_frontend.values.deferred import Deferred, derive
from bytecode_frontend.values.kinds import IR_TYPES, TYPED, Kind, kind_for_dtype
from bytecode_frontend.values.numbers import Number, kind_of
from bytecode_frontend.values.references import Reference
from bytecode_frontend.values.text import noun

_CONTAINERS = (list, dict, set, tuple)
_READ_OBJECTS = (sorted, list.sort, str.format, str.format_map, ascii)
"""These run the methods of the objects that they are given, or read their attributes."""


def call(function: object, /, *args: object, **kwargs: object) -> Any:
    state = evaluator()
    is_comptime, state.is_comptime = state.is_comptime, False
    if type(function) is Choice:
        return by_cases(lambda chosen: call(chosen, *args, **kwargs))(function)
    if isinstance(function, Closure) and function.is_comprehension:  # a call only in some versions
        return inline(function, args, kwargs)
    given = function, args, kwargs
    function, args, kwargs = unwrapped = _unwrap(*given)
    key = function if isinstance(function, Hashable) and not natives.is_symbolic(function) else None
    is_on_our_container = (
        getattr(function, "__objclass__", None) in _CONTAINERS and id(args[0]) in state.owned
    )
    if is_comptime and key not in STRUCTURAL and not is_on_our_container:
        return compile_time.run_once(function, *map(_collected, args), **kwargs)
    if type(function) is np.vectorize:
        return _call_vectorized(function, args, kwargs)
    for form in (given,) if function is given[0] else (given, unwrapped):
        for special in (state.dialect.call, *foreign_calls):
            if (result := special(*form)) is not NotImplemented:
                return result
    if function is operator.call and args:
        return call(*args, **kwargs)
    if key in HANDLERS:
        return HANDLERS[key](*args, **kwargs)
    if (
        key in complex_methods.FUNCTIONS
        and state.dialect is LANGUAGE
        and natives.has_run_time([args, kwargs])
    ):
        return call(complex_methods.FUNCTIONS[key], *args, **kwargs)
    if isinstance(function, DeviceFunction):
        return device_functions.call(function, args, kwargs)
    if natives.is_evaluated(function):
        return inline(function if isinstance(function, Closure) else closure_of(function), args, kwargs)
    if method := attributes.special(function, "__call__"):
        return call(method, function, *args, **kwargs)
    if isinstance(function, type):
        return _construct(function, args, kwargs)
    return _call_native(function, *args, **kwargs)


def _unwrap(function: object, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
    """The plain function behind a bound method or a wrapper, with all its arguments."""
    if isinstance(function, MethodType):
        return _unwrap(function.__func__, (function.__self__, *args), kwargs)
    if isinstance(function, functools.partial):
        bound, keywords = function.args, function.keywords
        if id(function) not in evaluator().owned:
            read = functools.partial(lambda made: (made.args, made.keywords), function)
            bound, keywords = evaluator().inputs.capture(function, "args", read, "the arguments of a partial")
        return _unwrap(function.func, (*bound, *args), keywords | kwargs)
    if isinstance(function, BuiltinFunctionType | MethodWrapperType):
        receiver = function.__self__
        if receiver is not None and not isinstance(receiver, ModuleType | type):
            return getattr(type(receiver), function.__name__), (receiver, *args), kwargs
    return function, args, kwargs


def _call_vectorized(wrapper: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`np.vectorize`, of numbers. Its function gets Python's numbers, after a call that finds the dtype."""
    if kwargs or wrapper.signature or wrapper.excluded or not all(map(kind_of, args)):
        cause = "compiled code calls an np.vectorize object only with numbers, given by position"
        raise CompileError(cause, "Call the function that it wraps, in a loop.")
    function, types = attributes.load(wrapper, "pyfunc"), attributes.load(wrapper, "otypes")
    if types:
        kind = kind_for_dtype(np.dtype(types[0])) if len(types) == 1 else None
    else:
        kind = kind_of(call(function, *(cast(arg, _numpy_kind(number_kind(arg))) for arg in args)))
    if kind is None:
        raise CompileError("in compiled code, an np.vectorize object must give one real number")
    return cast(
        call(function, *(cast(arg, _python_kind(number_kind(arg))) for arg in args)), _numpy_kind(kind)
    )


def _numpy_kind(kind: Kind) -> Kind:
    return TYPED.get(IR_TYPES[kind], kind)


def _python_kind(kind: Kind) -> Kind:
    return float if IR_TYPES[kind].is_float else bool if IR_TYPES[kind].is_bool else int


def _collected(value: object) -> Any:
    return iteration.collect(value) if isinstance(value, iteration.Generator | iteration.Counted) else value


def _construct(cls: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if issubclass(cls, enum.Enum) and len(args) == 1:
        return to_enum(cls, *args)
    if cls is np.vectorize or cls is SimpleNamespace:  # they only keep their arguments
        return pytrees.adopt(natives.run(cls, *args, **kwargs))
    new, init = cls.__new__, attributes.find(cls.__mro__, "__init__")
    if issubclass(cls, BaseException):  # only its type and its message leave the kernel
        return natives.run(cls, *args, **kwargs)
    if new is object.__new__ and not is_library(cls.__module__):
        instance = pytrees.adopt(natives.run(new, cls))
    elif natives.is_evaluated(new) or natives.is_evaluated(init):
        instance = call(new, cls, *args, **kwargs)
    else:
        return _call_native(cls, *args, **kwargs)
    if isinstance(instance, cls) and init is not object.__init__:
        call(attributes.special(instance, "__init__") or init, instance, *args, **kwargs)
    elif new is object.__new__ and (args or kwargs):
        raise TypeError(f"{cls.__name__}() takes no arguments")
    return instance


def _call_native(function: Any, /, *args: object, **kwargs: object) -> Any:
    """A container takes a union as it is. Any other native code sees one option at a time."""
    if function is list.append and type(args[0]) is not Choice:
        return _call_with_options(function, *args, **kwargs)
    owner = getattr(function, "__objclass__", None)
    reads_all = owner is str or natives.module_of(function) in ("luisa_lang", "math", "numpy")
    return (by_inner_cases if reads_all else by_cases)(_call_with_options)(function, *args, **kwargs)


def _call_with_options(function: Any, /, *args: object, **kwargs: object) -> Any:
    if not callable(function):
        raise compile_error_like(TypeError)(f"{noun(function)} cannot be called")
    is_ours = is_library(
        natives.module_of(function if isinstance(function, FunctionType | type) else type(function))
    )
    if not is_ours and not natives.is_pure(function):
        raise advice.impure(function, natives.has_run_time([args, kwargs]))
    args = tuple(map(_collected, args))
    owner = getattr(function, "__objclass__", None)
    if owner is not None and function.__name__ in natives.MUTATORS and function is not object.__init__:
        containers.change(args[0])
    if any(function is reader for reader in _READ_OBJECTS) and kwargs.get("key") is None:
        natives.watch_objects(x for x in pytrees.reachable([args, kwargs]) if attributes.belongs_to_host(x))
    if "key" in kwargs and owner is list:
        kwargs = {**kwargs, "key": _evaluated(kwargs["key"])}
    if is_ours or owner in _CONTAINERS or (isinstance(function, type) and issubclass(function, Reference)):
        return natives.run(function, *args, **kwargs)
    return _call_pure(function, args, kwargs)


def _call_pure(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Native code that knows nothing of kernels."""
    module = natives.module_of(function)
    computes = module in ("math", "cmath", "numpy") or isinstance(function, np.ufunc)
    if computes and not natives.has_run_time([args, kwargs]):
        _guard_operands(function, pytrees.leaves([args, kwargs]))
        if any(type(arg) is Deferred for arg in args) and all(map(kind_of, args)) and not kwargs:
            return derive(function, *args)
        args, kwargs = natives.on_host((args, kwargs))
    elif computes and not (isinstance(function, np.ufunc) and any(isinstance(arg, Number) for arg in args)):
        fix = "Write it with a loop, or with the functions and vectors of `lc`."
        name = f"{getattr(function, '__module__', module)}.{function.__name__}"
        raise CompileError(f"`{name}` is not available for run-time values", fix)
    elif args and isinstance(args[0], Deferred) and hasattr(function, "__objclass__"):
        args = natives.on_host(args)  # a method of `int` or `float` takes no stand-in
    if module == "itertools" or function is sorted:
        args, kwargs = tuple(map(_evaluated, args)), {name: _evaluated(x) for name, x in kwargs.items()}
    result = natives.run(function, *args, **kwargs)
    if computes:
        return evaluator().inputs.constant(result)
    is_new = function in (object.__new__, functools.partial) or pytrees.is_record(result)
    return pytrees.adopt(result) if is_new else result


def _evaluated(callback: object) -> Any:
    """For native code to call, so that the evaluator sees what it reads."""
    is_callback = callable(callback) and not isinstance(callback, Closure | type | BuiltinFunctionType)
    return (
        functools.partial(call, callback) if is_callback or type(callback) is FunctionArgument else callback
    )


def _guard_operands(function: object, operands: list[object]) -> None:
    """NumPy or `math` is about to compute with these, once."""
    for operand in operands:
        if natives.is_evaluated(operand.__func__ if isinstance(operand, MethodType) else operand):
            cause = f"`{getattr(function, '__name__', function)}` would call a function only while compiling"
            raise CompileError(
                cause, "Call that function yourself, or put this call inside lc.comptime(...)."
            )
    natives.watch_objects(filter(attributes.belongs_to_host, [function, *operands]))
