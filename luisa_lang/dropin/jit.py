"""`@lc.jit`."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, Generic, ParamSpec, TypeVar, cast, overload

import numpy as np

from bytecode_frontend.dialects.language import foreign_calls
from bytecode_frontend.errors import CompileError
from bytecode_frontend.instantiate import hide_internals
from bytecode_frontend.markers import plain_function, runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.kinds import Scalar
from bytecode_frontend.values.numbers import from_numpy
from lowering.ir.module import Options
from luisa_lang.dropin import numba_rules
from luisa_lang.dropin.host import Host, Hosted, Subject
from luisa_lang.dropin.inlining import call_inline
from luisa_lang.dropin.mirrors import Mirrors
from luisa_lang.dropin.numpy_rules import NumpyRules
from luisa_lang.dropin.placement import Placement
from luisa_lang.interop import pickling
from luisa_lang.intrinsics.threads import running
from luisa_lang.jit import signatures, subjects
from luisa_lang.jit.njit import njit
from luisa_lang.runtime import observers
from luisa_lang.runtime.arrays import as_array
from luisa_lang.runtime.device import Device, device_of

runs_natively(__name__)

P = ParamSpec("P")
R = TypeVar("R")

_WITHOUT_EFFECT = {"cache", "nogil", "nopython", "boundscheck", "error_model"}
_WITHOUT_EFFECT |= {"inline", "forceinline", "debug", "identity"}
"""Numba's options. Code is always cached, checked and inlined, and runs without the GIL."""

_WORDS = {"a kernel": "a compiled loop", "the kernel": "the loop", "kernels": "compiled loops"}
_WORDS |= {"a buffer": "an array"}
"""The compiler's, and those for someone who has written no kernel."""

_ON_THE_HOST = Placement()
_device_named = functools.cache(Device)


def options_for(decorator: str, fastmath: Any, checked: bool, others: dict[str, Any]) -> Options:
    if unknown := sorted(others.keys() - _WITHOUT_EFFECT):
        raise TypeError(f"@lc.{decorator} has no option `{unknown[0]}`")
    return subjects.options_for(fastmath, bool(checked))


def rules_for(declared: list[signatures.Signature]) -> type[NumpyRules]:
    """A function with a signature was written for Numba."""
    return numba_rules.NumbaTypes if declared else NumpyRules


def device_for(given: Device | str | None) -> Device | None:
    return _device_named(given) if isinstance(given, str) else given


def python_function(function: Any, decorator: str) -> FunctionType:
    """Also the one inside a function that has been decorated already."""
    return plain_function(getattr(function, "py_func", function), decorator)


class Jit(Hosted, Generic[P, R]):
    """It is called as `py_func` is, and gives what that gives."""

    __name__: str

    def __init__(
        self,
        function: FunctionType,
        signature: Any,
        options: Options,
        parallel: bool,
        host_loops: bool,
        device: Device | str | None,
    ) -> None:
        functools.update_wrapper(self, function)
        self.py_func = cast("Callable[P, R]", function)
        self._signature, self.signatures, self._device = signature, signatures.parse(signature), device
        self.subject = Subject(function, options, parallel, host_loops, rules_for(self.signatures))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R
        try:
            result = (
                in_python_thread(self._undecorated, args, kwargs)
                if running.get()
                else self._call(args, kwargs)
            )
        except Exception as error:
            hide_internals(reworded(error))
            raise
        return result

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for observer in observers.listening():
            observer.interpreting(self.__name__)
        leaves = pytrees.leaves([x for x in (*args, *kwargs.values()) if type(x) not in _PLAIN])
        foreign = {
            id(x): array
            for x in leaves
            if not isinstance(x, np.ndarray) and (array := as_array(x)) is not None
        }
        on_gpu = next((array for array in foreign.values() if not array.memory.space.is_host), None)
        device = device_for(self._device) or (None if on_gpu is None else device_of(on_gpu))
        if device is None or device.name in ("cpu", "python"):
            if on_gpu is not None:
                raise TypeError(f"{self.__name__} was told to run on the CPU, but an argument is on a GPU")
            if foreign:
                args, kwargs = pytrees.map_leaves(
                    lambda x: np.asarray(foreign[id(x)]) if id(x) in foreign else x, (args, kwargs)
                )
            return self.run(_ON_THE_HOST, args, kwargs)
        mirrors = Mirrors(device)
        try:
            return mirrors.hand_back(self.run(mirrors, *mirrors.take((args, kwargs), foreign)))
        finally:
            mirrors.finish()

    def run(self, placement: Placement, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if getattr(self._device, "name", self._device) == "python":
            return (placement.compute or operator.call)(self._undecorated, *args, **kwargs)
        return self._with_signature(Host(self.subject, placement).call, args, kwargs)

    def _undecorated(self, *args: Any, **kwargs: Any) -> Any:
        function = self.subject.function
        if not self.signatures:
            return function(*args, **kwargs)
        return self._with_signature(lambda args, _: numba_rules.interpreted(function, args), args, kwargs)

    def _with_signature(
        self, call: Callable[[Any, Any], Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if not self.signatures:
            return call(args, kwargs)
        bound = inspect.signature(self.subject.function).bind(*args, **kwargs)
        bound.apply_defaults()
        signature = signatures.choose(self.signatures, bound.args, self.__name__)
        return signatures.call_on_host(lambda args: call(args, {}), signature, bound.args)

    @functools.cached_property
    def _as_njit(self) -> Any:
        """`@njit` code calls it with Numba's rules."""
        return njit(self._signature, parallel=self.subject.has_parallel_loop())(self.py_func)

    @property
    def _numba_type_(self) -> Any:
        return self._as_njit._numba_type_

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        subject = self.subject
        choices = subject.options, subject.is_parallel, subject.has_host_loops, self._device
        recipe = subject.function, self._signature, *choices
        return pickling.by_name_or_value(self, Jit, recipe)

    def __repr__(self) -> str:
        return f"<lc.jit {self.__name__}>"


_PLAIN = (np.ndarray, int, float)


def reworded(error: Exception) -> Exception:
    if isinstance(error, CompileError):
        for old, new in _WORDS.items():
            error.cause, error.fix = error.cause.replace(old, new), error.fix.replace(old, new)
    return error


def in_python_thread(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A kernel on the "python" device has called it."""

    def to_numpy(value: Any) -> Any:
        array = as_array(value)
        return (
            np.asarray(value)[()]
            if isinstance(value, Scalar)
            else value
            if array is None
            else np.asarray(array)
        )

    args, kwargs = pytrees.map_leaves(to_numpy, (args, kwargs))
    return pytrees.map_leaves(from_numpy, function(*args, **kwargs))


def _call_jit(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not isinstance(function, Jit):
        return NotImplemented
    return call_inline(function.subject.function, function.subject.rules, function.signatures, args, kwargs)


foreign_calls.extend([_call_jit, numba_rules.call_numba])


@overload
def jit(function: Callable[P, R], /, **options: Any) -> Jit[P, R]: ...
@overload
def jit(signature: Any = None, /, **options: Any) -> Callable[[Callable[P, R]], Jit[P, R]]: ...
def jit(
    function: Any = None,
    /,
    *,
    parallel: Any = True,
    fastmath: Any = False,
    checked: bool = True,
    host_loops: bool = False,
    device: Device | str | None = None,
    **others: Any,
) -> Any:
    """Compile the loops of a function of numbers, tuples and arrays. The options are `numba.njit`'s."""
    options = options_for("jit", fastmath, checked, others)
    has_signature = function is not None and signatures.is_signature(function)

    def decorate(decorated: Any) -> Jit[Any, Any]:
        return Jit(
            python_function(decorated, "jit"),
            function if has_signature else None,
            options,
            bool(parallel),
            bool(host_loops),
            device,
        )

    return decorate if function is None or has_signature else decorate(function)
