"""Runs a function once, so that its derivative can be taken."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable
from types import FunctionType
from typing import Any

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.instantiate import hide_internals
from lowering.ir.module import Options
from luisa_lang.jit import subjects
from luisa_lang.jit.derivatives import copies
from luisa_lang.jit.derivatives.compiling import Derivative, Returned, is_part
from luisa_lang.jit.native import entry
from luisa_lang.jit.recording import recordings
from luisa_lang.jit.recording.recordings import Recording, add_to, span_of
from luisa_lang.jit.subjects import Subject
from luisa_lang.runtime import observers
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.spans import united


def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


@functools.lru_cache(maxsize=256)
def _derivative_of_plain(
    code: object, positions: tuple[int, ...], is_forward: bool, by_globals: bool
) -> Derivative:
    """The function is an argument, so a closure that is made again is not compiled again."""
    assert isinstance(_call, FunctionType)
    options = subjects.options_for(False, Options.checked)
    subject = Subject(_call, (), options, {}, False, False, True, False, follows_python=True)
    return Derivative(subject, tuple(at + 1 for at in positions), is_forward, by_globals)


class Run:
    """The arguments at `positions` are the sources. Those count on through the keywords."""

    def __init__(
        self,
        function: Any,
        args: Iterable[Any],
        kwargs: dict[str, Any],
        positions: Collection[int],
        is_forward: bool,
        by_globals: bool = False,
    ) -> None:
        key = tuple(positions), is_forward, by_globals
        if is_jitted(function):
            known = function._derivatives_
            derivative = known.get(key) or known.setdefault(key, Derivative(function._subject_, *key))
            self._args = (*args,)
        else:
            code: Any = getattr(function, "__code__", type(function))
            self._args, derivative = (function, *args), _derivative_of_plain(code, *key)
        self._kwargs, self.recording = kwargs, Recording(is_forward)
        try:
            program, self._builtin = derivative.program_for(self._args, kwargs)
        except CompileError as error:
            hide_internals(error)
            raise
        self.unit, self._labels = (
            program.entry.unit,
            program.entry.labels()[derivative.subject.function is _call :],
        )
        self.changes_lists = any(x._items_.is_changed for _, x in program.entry.reader.lists.values())
        table = self._builtin.__self__
        table[entry.RECORDER], self.captured = self.recording.words.ctypes.data, table.captured
        self.result: Any = None

    def may_write(self, position: int) -> bool:
        return any(is_part(origin, self._labels[position]) for origin in self.unit.written)

    def track(self) -> None:
        """Arrays that overlap must share a shadow. The program itself reports any that this cannot see."""
        arrays = (*copies.leaves((self._args, self._kwargs)), *self.captured)
        spans = (
            span_of(x) if isinstance(x, np.ndarray) else x.span
            for x in arrays
            if isinstance(x, np.ndarray | Buffer)
        )
        for span in united(filter(None, spans)):
            self.recording.track(span)

    def forward(self) -> None:
        token = recordings.current.set(self.recording)
        try:
            with observers.muted():
                self.result = self._builtin(*self._args, **self._kwargs)
        finally:
            recordings.current.reset(token)

    def backward(self, weights: Iterable[tuple[Any, Any]]) -> None:
        """Each is a result or a source, with the cotangent of its final contents."""

        def seed() -> None:
            for target, weight in weights:
                self.add(target, weight, "the cotangent")

        self.recording.reverse(self._builtin, seed)

    def add(self, target: Any, derivative: Any, what: str) -> None:
        target = target.array if type(target) is Returned else target
        if not isinstance(target, Buffer) and not has_floats(target):
            return
        shadow = copies.shadow_of(self.recording, target)
        given = copies.contents(derivative) if copies.is_array(derivative) else np.asarray(derivative)
        if isinstance(shadow, Buffer):
            shadow.copy_from(given)
        elif given.shape in ((), shadow.shape):
            add_to(shadow, given)
        else:
            raise ValueError(f"{what} of an array of shape {shadow.shape} has the shape {given.shape}")

    def derivative(self, value: Any) -> Any:
        """Of a result or a source, as a NumPy array."""
        array = value.array if type(value) is Returned else value
        if isinstance(array, np.ndarray) and not has_floats(array):
            return np.zeros_like(array)
        return copies.contents(copies.shadow_of(self.recording, array))


def is_jitted(function: Any) -> bool:
    subject = subjects.attached_to(function)
    return subject is not None and "_derivatives_" in vars(function)


def has_floats(value: Any) -> bool:
    return isinstance(value, np.ndarray) and (value.dtype.kind in "fc" or bool(value.dtype.fields))
