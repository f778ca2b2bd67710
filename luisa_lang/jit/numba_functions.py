"""Recognises the functions that were written for Numba, and those that Numba implements itself."""

from dataclasses import replace
from types import FunctionType
from typing import Any, cast

from numba.core.dispatcher import Dispatcher as NumbaDispatcher
from numba.core.registry import cpu_target

from bytecode_frontend.evaluation import natives
from bytecode_frontend.markers import DeviceFunction, is_library
from luisa_lang.jit.subjects import Subject, attached_to

_NUMBAS_MODULES = ("numpy", "numpy.random", "math", "cmath", "random", "numba", "scipy", "ctypes", "cffi")
_OF_REGISTER_JITABLE = "ov_wrap"


def subject_of(function: Any) -> Subject | None:
    """Also of the functions that Numba's own decorator has been given."""
    if ours := attached_to(function):
        return replace(ours, follows_python=False) if ours.follows_python else ours
    if type(function).__module__.startswith("numba.cuda") and hasattr(function, "py_func"):
        return Subject.of(function.py_func, None, {"error_model": "numpy"})
    if not isinstance(function, NumbaDispatcher):
        return None
    if function.targetoptions.get("forceobj"):
        return None
    declared = None if cast(Any, function)._can_compile else function.nopython_signatures
    return Subject.of(function.py_func, declared, function.targetoptions | {"locals": function.locals})


def is_numbas(function: Any) -> bool:
    """Whether Numba has an implementation of its own, which is not the function's Python code."""
    if function is print or (isinstance(function, type) and issubclass(function, BaseException)):
        return function is print
    if isinstance(function, DeviceFunction) or hasattr(type(function), "_numba_type_"):
        return True  # one of ours, which Numba's code can call
    is_class = isinstance(function, type)
    module = natives.module_of(function)
    if module in _NUMBAS_MODULES or natives.module_of(type(function)) in _NUMBAS_MODULES:
        return True
    if not isinstance(function, FunctionType) or is_library(module) or module == "bytecode_frontend":
        return is_class and hasattr(function, "class_type")
    cpu_target.typing_context.refresh()
    known = cpu_target.typing_context._get_global_type(function)
    overloads = [getattr(template, "_overload_func", None) for template in getattr(known, "templates", ())]
    return any(getattr(overload, "__name__", "") != _OF_REGISTER_JITABLE for overload in overloads)
