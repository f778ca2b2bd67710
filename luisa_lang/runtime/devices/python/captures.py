"""Gives a kernel on the "python" device the NumPy values that it captures or makes, as the compiler does.

There a NumPy scalar is a typed number and an array is a buffer, as arguments are. CPython has no hook for
that, so during a launch the kernel's functions run a hooked copy of their code. Other threads may run the
same functions meanwhile, and for them the hook changes nothing.
"""

from __future__ import annotations

import itertools
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import CodeType, FrameType, FunctionType
from typing import Any

import numpy as np

from bytecode_frontend.decoding.hooks import hooked, unhooked
from bytecode_frontend.evaluation.natives import module_of
from bytecode_frontend.instantiate import Instance
from bytecode_frontend.markers import is_library
from bytecode_frontend.signature.arguments import FlatArguments
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.kinds import boolean
from bytecode_frontend.values.numbers import from_numpy
from lowering.ir.nodes import Position
from luisa_lang.runtime.arrays import as_array

Span = tuple[str, tuple[int, int], tuple[int, int]]
"""A file, and the line and column at which an expression starts and ends."""

_MAX_REMEMBERED = 256
_WITH_OTHER_RULES = ("luisa_lang.jit", "bytecode_frontend.evaluation", "numba")
"""What these call gets NumPy's values as they are."""


def as_in_kernel(value: Any) -> Any:
    if (array := as_array(value)) is not None:
        return array
    return value.raw if isinstance(value, boolean) else from_numpy(value)


class Captures:
    """The functions of one instantiation whose loaded values must be converted."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._copies: dict[int, CodeType] = {}  # by the id of the original, which each keeps alive

    @contextmanager
    def converted(self, run: Callable[[], object], given: FlatArguments) -> Iterator[Callable[[], object]]:
        """Gives what a thread calls in place of `run`."""
        every = {*self._instance.evaluated, *given.functions}
        functions = [function for function in every if not is_library(function.__globals__.get("__name__"))]
        codes = [code for function in functions for code in _nested(unhooked(function.__code__))]
        if not self._may_meet_numpy(codes, given.functions):
            yield run
            return
        with self._hooking(functions):
            yield _Conversion(run, self._comptime_spans(codes), {a.words[0] for _, a in given.arrays}).run

    def _may_meet_numpy(self, codes: list[CodeType], passed: Sequence[FunctionType]) -> bool:
        """Other kernels are left alone, since a debugger would step into the hook."""
        if self._instance.comptime_calls or any("numpy" in code.co_names for code in codes):
            return True
        read = [g.read() if g.slot is None else g.read(passed[g.slot]) for g in self._instance.guards]
        return any(
            leaf is np or module_of(leaf) == "numpy" or isinstance(leaf, np.ufunc) or _is_converted(leaf)
            for leaf in pytrees.leaves(read)
        )

    def _comptime_spans(self, codes: list[CodeType]) -> list[Span]:
        spans = {_span(code, at) for code in codes for at in code.co_positions()}
        return [
            min(found)  # a position has no last line, so a longer expression may start there too
            for call in self._instance.comptime_calls
            if (found := [span for span in spans if _is_at(span, call)])
        ]

    @contextmanager
    def _hooking(self, functions: list[FunctionType]) -> Iterator[None]:
        with _lock:
            for function in functions:
                if id(code := unhooked(function.__code__)) not in self._copies:
                    self._copies[id(code)] = hooked(code, _HOOK)
            _launches.update(functions)
        try:
            for function in functions:
                function.__code__ = self._copies[id(unhooked(function.__code__))]
            yield
        finally:
            with _lock:
                for function in functions:
                    _launches[function] -= 1
                    if not _launches[function]:
                        del _launches[function]
                        function.__code__ = unhooked(function.__code__)


_lock = threading.Lock()
_launches: Counter[FunctionType] = Counter()  # that are running each function


class _Conversion:
    """Converts the values that one launch loads."""

    def __init__(self, run: Callable[[], object], comptime: list[Span], addresses: set[int]) -> None:
        self._run, self._comptime = run, comptime
        self._addresses = addresses  # of the arrays that the kernel is given
        self._remembered: dict[int, tuple[Any, Any]] = {}  # by id, as each thread loads the same tables

    def run(self) -> None:
        token = _conversion.set(self)
        try:
            self._run()
        finally:
            _conversion.reset(token)

    def convert(self, value: Any, frame: FrameType) -> Any:
        try:
            converted = self._converted(value)
        except (TypeError, ValueError):  # an array that the compiler has allowed only at compile time
            return value
        if converted is value or self._follows_the_language(frame, value):
            return converted
        self._remembered.pop(id(value), None)  # such code may change it
        return value

    def _converted(self, value: Any) -> Any:
        """The kernel's own containers hold nothing to convert, and the host's do not change in a launch."""
        if type(value) is np.ndarray and not value.ndim and value.ctypes.data not in self._addresses:
            return from_numpy(value[()])  # as `np.where` gives for numbers
        if not isinstance(value, tuple | list | dict | np.ndarray):
            return as_in_kernel(value)
        if id(value) not in self._remembered:
            if len(self._remembered) >= _MAX_REMEMBERED:
                self._remembered.clear()
            self._remembered[id(value)] = value, _with_leaves_converted(value)
        return self._remembered[id(value)][1]

    def _follows_the_language(self, frame: FrameType, value: Any) -> bool:
        if self._is_in_comptime(frame) and any(as_array(leaf) is not None for leaf in pytrees.leaves(value)):
            return False  # there only scalars are converted
        caller = frame.f_back
        while caller is not None and caller.f_code is not _Conversion.run.__code__:
            if caller.f_globals.get("__name__", "").startswith(_WITH_OTHER_RULES):
                return False
            if self._is_in_comptime(caller):
                return False
            caller = caller.f_back
        return True

    def _is_in_comptime(self, frame: FrameType) -> bool:
        if not self._comptime:
            return False
        at = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
        span = file, start, end = _span(frame.f_code, at)
        return any(
            outer != span and outer[0] == file and outer[1] <= start and end <= outer[2]
            for outer in self._comptime
        )


_conversion: ContextVar[_Conversion | None] = ContextVar("conversion", default=None)


class _Converter:
    def __or__(self, value: Any) -> Any:
        conversion = _conversion.get()
        return conversion.convert(value, sys._getframe(1)) if conversion else value

    def __reduce__(self) -> str:
        return "_HOOK"


_HOOK = _Converter()


def _is_converted(leaf: Any) -> bool:
    return as_in_kernel(leaf) is not leaf


def _with_leaves_converted(value: Any) -> Any:
    """A record stays the same object, and its attributes are converted as they are read."""
    parts = pytrees.split(value) if isinstance(value, tuple | list | dict) else None
    if parts is None:
        return as_in_kernel(value)
    items = [*map(_with_leaves_converted, parts[1])]
    return (
        value if all(new is old for new, old in zip(items, parts[1], strict=True)) else parts[0].build(items)
    )


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _span(code: CodeType, at: tuple[int | None, ...]) -> Span:
    line, last_line, column, end_column = (number or 0 for number in at)
    return code.co_filename, (line, column), (last_line, end_column)


def _is_at(span: Span, position: Position) -> bool:
    file, start, (last_line, end_column) = span
    ends_alike = (position.end_column or 0) == (end_column if last_line == position.line else 0)
    return (file, start) == (position.file, (position.line, position.column or 0)) and ends_alike
