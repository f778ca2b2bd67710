"""The decorators of functions that kernels call, and `lc.copy`."""

from collections.abc import Callable
from types import FunctionType
from typing import Any, ParamSpec, TypeVar, cast

from bytecode_frontend.dialects.language import LANGUAGE
from bytecode_frontend.evaluation.frame import inline
from bytecode_frontend.evaluation.functions import closure_of
from bytecode_frontend.markers import DeviceFunction, plain_function, runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.context import active
from bytecode_frontend.values.indexing import KernelArray
from bytecode_frontend.values.numbers import from_numpy
from bytecode_frontend.values.references import Reference, by_value
from luisa_lang.types.strided import Strided

runs_natively(__name__)

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


def func(function: Callable[P, R]) -> Callable[P, R]:
    """A function that stays one on the device, for each signature. It returns compounds by value."""
    return cast("Callable[P, R]", _marked(function, is_traced=False))


def trace(function: Callable[P, R]) -> Callable[P, R]:
    """A function that is inlined, and can return references. One `return` must serve all threads."""
    return cast("Callable[P, R]", _marked(function, is_traced=True))


def _marked(function: Any, is_traced: bool) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_marked(function.__func__, is_traced))
    if active():
        return function  # defined inside a kernel, it is inlined as any closure is
    return MarkedFunction(plain_function(function, "trace" if is_traced else "func"), is_traced)


class MarkedFunction(DeviceFunction[..., Any]):
    # Not in `__dict__`, from where `functools.wraps` would copy it to a wrapper.
    __slots__ = ("numba_type",)
    numba_type: object

    def __init__(self, plain: FunctionType, is_traced: bool) -> None:
        def on_host(*args: Any, **kwargs: Any) -> Any:
            keywords = {name: from_numpy(value) for name, value in kwargs.items()}
            result = plain(*map(from_numpy, args), **keywords)
            return result if is_traced else by_value(result)

        super().__init__(plain, on_host, is_traced)


def evaluated(function: Callable[P, R]) -> Callable[P, R]:
    """Lets code that runs natively call a function that branches on run-time values."""

    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if not active():
            return function(*args, **kwargs)
        closure = closure_of(cast(FunctionType, function))
        closure.dialect = LANGUAGE
        return cast(R, inline(closure, args, kwargs))

    return call


def copy(value: T) -> T:
    """A value that shares nothing with `value`: a compound, or a container of compounds and numbers."""
    if isinstance(value, Reference):
        return value._copy_()
    if isinstance(value, Strided | KernelArray):
        raise TypeError("lc.copy cannot copy an array of run-time length; use lc.Array, or another buffer")
    if parts := pytrees.take_apart(value):
        copied: T = pytrees.adopt(parts[0].build(map(copy, parts[1])))
        return copied
    return value.copy() if hasattr(type(value), "copy") else value  # type: ignore[attr-defined]
