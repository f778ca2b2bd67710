"""`@lc.njit`, which stands in for Numba's decorator."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import FunctionType, MethodType
from typing import Any

import numba
from numba.core.decorators import jit as numba_jit
from numba.core.dispatcher import Dispatcher as NumbaDispatcher

from bytecode_frontend.errors import CompileError, file_and_line
from bytecode_frontend.signature.inputs import NumberHistory
from bytecode_frontend.values import pytrees
from luisa_lang.interop import pickling
from luisa_lang.jit import arguments, explanations, guards, signatures
from luisa_lang.jit.dispatch import MAX_PROGRAMS, Dispatch
from luisa_lang.jit.entries import Call, Entry
from luisa_lang.jit.exporting import ProgramExporter
from luisa_lang.jit.numba_rules import NumbaRules
from luisa_lang.jit.programs import Program
from luisa_lang.jit.subjects import Subject, python_function
from luisa_lang.runtime import observers
from luisa_lang.runtime.recorded import note_reading


class Dispatcher(Dispatch):
    __name__: str
    rules = NumbaRules

    def __init__(self, function: FunctionType, declared: Any, options: dict[str, Any]) -> None:
        super().__init__()
        functools.update_wrapper(self, function)
        self.py_func, self._declared, self._options = function, declared, options
        self._subject_ = Subject.of(function, declared, options)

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
        if observers.is_recording():  # a tape cannot follow the call, so it must know what that reads
            for leaf in pytrees.leaves((args, kwargs)):
                note_reading(leaf)
        return super()._prepare(*args, **kwargs)

    def _watched(self) -> Sequence[guards.Watch]:
        return [guards.length_of(observers.registered, 0)]

    def _needs_linking(self) -> bool:
        return self._first == self._prepare or not observers.registered

    def _describe(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Call, Sequence[object]]:
        return Call(tuple(map(arguments.form_of, (*args, *kwargs.values()))), tuple(kwargs)), ()

    def _compile(self, call: Call, passed: Sequence[object], history: NumberHistory) -> Program:
        return Program(lambda: Entry(self._subject_, call, passed), history)

    def _instead(self, /, *args: Any, **kwargs: Any) -> Any:
        """If the code is wrong, Numba says so in its own terms."""
        return self._numbas(*args, **kwargs)

    def _make_room(self) -> None:
        """Each string or function among the arguments needs its own program. Numba takes any further ones."""
        raise CompileError(f"it has been called with more than {MAX_PROGRAMS} sorts of arguments")

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """Says what becomes of a call with these arguments. It compiles, but runs nothing."""
        found = self._find(args, kwargs)
        if not isinstance(found, Exception):
            remarks = explanations.remark_lines(found[0].remarks())
            return "\n".join([f"{self.__name__} is compiled", *(f"  {line}" for line in remarks)])
        cause, site = getattr(found, "cause", str(found)), getattr(found, "site", None)
        return f"{self.__name__} is handed to Numba: {cause}" + (f" ({file_and_line(site)})" if site else "")

    def _exporter_(self) -> ProgramExporter:
        return ProgramExporter(self._subject_)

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
        plain = python_function(function, "njit")
        return Dispatcher(plain, None if is_function else given, options)

    return decorate(given) if is_function else decorate
