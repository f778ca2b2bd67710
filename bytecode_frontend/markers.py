"""How the layer above tells the evaluator what its functions are."""

import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Generic, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

_native_modules: set[str] = set()
_unchecked_packages: list[str] = []
_library_packages = {"bytecode_frontend"}


def runs_natively(module: str) -> None:
    """Have CPython itself run this module's functions while compiling.

    They may compute with run-time numbers, but not branch on one, nor call the user's code.
    """
    _native_modules.add(module)


def is_library(module: str | None) -> bool:
    """A library's frames stay out of errors, and its globals are not guarded."""
    return (module or "").partition(".")[0] in _library_packages


def add_library(package: str) -> None:
    _library_packages.add(package)


def skip_arithmetic_checks(package: str) -> None:
    """This library keeps its own lengths and addresses in range, so its arithmetic needs no checks."""
    _unchecked_packages.append(package + ".")


def skips_arithmetic_checks(module: str) -> bool:
    return module.startswith(tuple(_unchecked_packages))


def is_native(function: FunctionType) -> bool:
    return is_native_module(function.__globals__.get("__name__", ""))


def is_native_module(module: str) -> bool:
    return module in _native_modules or module.startswith(("bytecode_frontend.values.", __name__))


def comptime(value: T) -> T:
    """`value`, which must be known at compile time. Calls inside the parentheses run in CPython, once."""
    return value


class DeviceFunction(Generic[P, R]):
    """A function marked `@lc.func`, which stays a function, or `@lc.trace`, which is inlined."""

    __name__: str

    def __init__(self, function: Callable[P, R], on_host: Callable[P, R], is_traced: bool) -> None:
        functools.update_wrapper(self, function)
        self.function, self._on_host, self.is_traced = function, on_host, is_traced

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._on_host(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., R]:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<lc.{'trace' if self.is_traced else 'func'} {self.__name__}>"


def plain_function(function: object, decorator: str) -> FunctionType:
    function = function.function if isinstance(function, DeviceFunction) else function
    if not isinstance(function, FunctionType):
        raise TypeError(f"@lc.{decorator} takes a Python function, not a {type(function).__name__}")
    return function
