"""Finds the program for a call's arguments, and compiles it if there is none."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

from bytecode_frontend.errors import CompileError
from bytecode_frontend.settings import settings
from bytecode_frontend.signature.inputs import NumberHistory
from luisa_lang.jit.entries import Call
from luisa_lang.jit.guards import Watch
from luisa_lang.jit.programs import Builtin, Program

MAX_PROGRAMS = 32


class Dispatch:
    """A call goes straight to a program. Each passes on what it cannot take, the last to `_prepare`."""

    __call__: Any = property(operator.attrgetter("_first"))  # so that no frame of Python's is needed

    def __init__(self) -> None:
        self._programs: dict[Call, Program | Exception] = {}
        self._histories: dict[Call, NumberHistory] = {}
        self._first: Builtin = self._prepare
        self._lock = threading.RLock()

    def _describe(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Call, Sequence[object]]:
        """Also the values that Python must pass. See `Forms`."""
        raise NotImplementedError

    def _compile(self, call: Call, passed: Sequence[object], history: NumberHistory) -> Program:
        raise NotImplementedError

    def _instead(self, /, *args: Any, **kwargs: Any) -> Any:
        """Do what no program can."""
        raise NotImplementedError

    def _declined(self, reason: Exception) -> Builtin:
        return self._instead

    def _make_room(self) -> None:
        del self._histories[oldest := next(iter(self._programs))], self._programs[oldest]

    def _watched(self) -> Sequence[Watch]:
        """What must hold, besides their own guards, for the programs to be called without Python."""
        return ()

    def _prepare(self, /, *args: Any, **kwargs: Any) -> Any:
        found = self._find(args, kwargs)
        return (self._declined(found) if isinstance(found, Exception) else found[1])(*args, **kwargs)

    def _find(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Program, Builtin] | Exception:
        """A program that takes the arguments, or why there is none."""
        with self._lock:
            try:
                call, passed = self._describe(args, kwargs)
                if call not in self._programs and len(self._programs) >= MAX_PROGRAMS:
                    self._make_room()
            except CompileError as error:
                return error
            program = self._programs.get(call)
            builtin = isinstance(program, Program) and program.builtin(
                self._instead, self._instead, None, passed
            )
            if not (builtin or isinstance(program, Exception)):
                history = self._histories.setdefault(call, NumberHistory())
                program = self._programs[call] = _attempted(lambda: self._compile(call, passed, history))
                builtin = isinstance(program, Program) and program.builtin(
                    self._instead, self._instead, None, passed
                )
            if not (isinstance(program, Program) and builtin):
                return (
                    program if isinstance(program, Exception) else CompileError("its globals keep changing")
                )
            if not program.needs_python and self._needs_linking():
                self._link()
            return program, builtin

    def _needs_linking(self) -> bool:
        return True

    def _link(self) -> None:
        first, watched = self._prepare, self._watched()
        for program in self._programs.values():
            if isinstance(program, Program) and not program.needs_python:
                first = program.builtin(first, self._instead, watched) or first
        self._first = first


def _attempted(compile: Callable[[], Program]) -> Program | Exception:
    try:
        return compile()
    except Warning:  # it has been asked to be an error
        raise
    except Exception as error:
        return error if settings.show_internals else error.with_traceback(None)
