"""`@lc.njit`, which stands in for Numba's decorator."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import numba
from numba.core.decorators import jit as numba_jit
from numba.core.dispatcher import Dispatcher as NumbaDispatcher

from bytecode_frontend.errors import CompileError, file_and_line
from bytecode_frontend.markers import plain_function
from bytecode_frontend.settings import settings
from bytecode_frontend.signature.inputs import NumberHistory
from luisa_lang.interop import pickling
from luisa_lang.jit import arguments, signatures
from luisa_lang.jit.programs import Call, Program
from luisa_lang.jit.subjects import Subject

_MAX_PROGRAMS = 32
"""Each string or function among the arguments needs its own. For any further ones, Numba takes over."""


class Dispatcher:
    """A call goes straight to a program. Each passes on what it cannot take, the last to `_prepare`."""

    __name__: str
    __call__: Any = property(operator.attrgetter("_first"))  # so that no frame of Python's is needed

    def __init__(self, function: FunctionType, declared: Any, options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self.py_func, self._declared, self._options = function, declared, options
        self._subject_ = Subject.of(function, declared, options)
        self._programs: dict[Call, Program | Exception] = {}
        self._histories: dict[Call, NumberHistory] = {}
        self._first: Callable[..., Any] = self._prepare
        self._lock = threading.RLock()

    @functools.cached_property
    def _numbas(self) -> Any:
        """Numba's own dispatcher, for what only Numba can compile, and for the callers that it compiles."""
        options: dict[str, Any] = self._options | {"nopython": True}
        return numba_jit(self._declared, **options)(self.py_func)

    @property
    def _numba_type_(self) -> Any:
        return numba.types.Dispatcher(self._numbas)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Libraries ask `numba.extending.is_jitted` before they take a function."""
        return NumbaDispatcher

    def _prepare(self, /, *args: Any, **kwargs: Any) -> Any:
        program = self._program(args, kwargs)
        if isinstance(program, Exception):  # if the code is wrong, Numba says so in its own terms
            return self._numbas(*args, **kwargs)
        return program.builtin(self._unfit)(*args, **kwargs)

    def _unfit(self, /, *args: Any, **kwargs: Any) -> Any:
        """As for a list whose later items differ from its first."""
        return self._numbas(*args, **kwargs)

    def _program(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Program | Exception:
        try:
            call = Call(tuple(map(arguments.form_of, (*args, *kwargs.values()))), tuple(kwargs))
        except CompileError as error:
            return error
        with self._lock:
            program = self._programs.get(call)
            if program is None and len(self._programs) >= _MAX_PROGRAMS:
                return CompileError(f"it has been called with more than {_MAX_PROGRAMS} sorts of arguments")
            if program is None or (isinstance(program, Program) and not program.refresh()):
                program = self._programs[call] = self._compile(call)
            if isinstance(program, Program):
                current = (x for x in self._programs.values() if isinstance(x, Program) and x.refresh())
                self._first = functools.reduce(
                    lambda following, x: x.builtin(following), current, self._prepare
                )
            return program

    def _compile(self, call: Call) -> Program | Exception:
        try:
            return Program(self._subject_, call, self._histories.setdefault(call, NumberHistory()))
        except Exception as error:
            return error if settings.show_internals else error.with_traceback(None)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """Says what becomes of a call with these arguments. It compiles, but runs nothing."""
        program = self._program(args, kwargs)
        if isinstance(program, Program):
            return "\n".join([f"{self.__name__} is compiled", *(f"  {line}" for line in program.remarks())])
        cause, site = getattr(program, "cause", str(program)), getattr(program, "site", None)
        return f"{self.__name__} is handed to Numba: {cause}" + (f" ({file_and_line(site)})" if site else "")

    def __getattr__(self, name: str) -> Any:
        """The rest, such as `inspect_types`, is Numba's."""
        if name.startswith("__") or "_subject_" not in vars(self):
            raise AttributeError(name)
        return getattr(self._numbas, name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return pickling.by_name_or_value(self, Dispatcher, (self.py_func, self._declared, self._options))

    def __repr__(self) -> str:
        return f"<lc.njit {self.__name__}>"


def njit(signature_or_function: Any = None, **options: Any) -> Any:
    """Compile a function with Numba's rules. It takes the signatures and options of `numba.njit`."""
    given = signature_or_function
    is_function = given is not None and not signatures.is_signature(given)

    def decorate(function: Any) -> Dispatcher:
        plain = plain_function(getattr(function, "py_func", function), "njit")
        return Dispatcher(plain, None if is_function else given, options)

    return decorate(given) if is_function else decorate
