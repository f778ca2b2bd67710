"""Fuses the array statements of a function that needs CPython. See `bytecode_frontend.decoding.stretches`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from bytecode_frontend.decoding.segments import Point
from bytecode_frontend.decoding.stretches import Stop, Stretch, can_fuse
from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.variables import UNBOUND
from bytecode_frontend.instantiate import Instance, hide_internals
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.signature.inputs import NumberHistory
from lowering.ir.traversal import has_loops
from luisa_lang.jit.entries import Call, Entry
from luisa_lang.jit.hook_entries import HookFrame
from luisa_lang.jit.hooks import HOT, Hook
from luisa_lang.jit.programs import Builtin, Program
from luisa_lang.jit.subjects import Subject

runs_natively(__name__)

LEAST_ELEMENTS = 1 << 14
"""On smaller arrays, NumPy is done before fusing has paid for the way into compiled code."""
_PER_ITEM = 32  # elements that take as long as copying one item of a list in
_DEPTH = 2  # to which arrays are looked for in objects and tuples
_MAX_PARTS = 64
_PATIENCE = 8  # times that it finds no arrays, before it is switched off


class _Failure(Exception):
    """Its argument is the position in the block before which the statements may still compile."""


class Statements:
    """A `StretchHook`. It runs from one statement up to the first that does not compile."""

    def __init__(self, subject: Subject, stretch: Stretch, start: Stop) -> None:
        self.part, self._wait, self._misses = _Part(subject, stretch, start, sys.maxsize), 0, 0
        self.wake()

    def wake(self) -> None:
        """Variables that held no large arrays may do so now."""
        self.is_on, self._wait = can_fuse(self.part.operations), 0

    def __matmul__(self, _: object) -> dict[Any, Any] | None:
        """CPython has reached the statement. `LoopHook` says why this is an operator."""
        if self._wait:
            self._wait -= 1
            return None
        variables, answer = sys._getframe(1).f_locals, dict[Any, Any]()
        while self.is_on:
            part = self.part
            values = [variables.get(name, UNBOUND) for name in part.reads]
            weights = [x for value in (*values, *part.globals()) for x in _weights(value, _DEPTH)]
            try:
                is_left_to_cpython = sum(weights) < LEAST_ELEMENTS or part(answer, *values)
                if is_left_to_cpython:
                    self._miss(has_arrays=any(x > 0 for x in weights))
                    return None
            except _Failure as failure:
                self.part = _Part(part.subject, part.stretch, part.start, *failure.args)
                self.wake()
                continue
            except BaseException as error:
                hide_internals(error)  # type: ignore[arg-type]
                answer[part.start] = error
            self._misses = 0
            return answer
        return None

    def _miss(self, has_arrays: bool) -> None:
        """The more often it has been of no use, the longer it is left alone."""
        self._wait, self._misses = self._misses, min(self._misses + 1, HOT)
        self.is_on = has_arrays or self._misses < _PATIENCE


class _Part(Hook):
    """From a start to the last exit before the position `end`."""

    def __init__(self, subject: Subject, stretch: Stretch, start: Stop, end: int) -> None:
        super().__init__(subject)
        self.stretch, self.start = stretch, start
        self.exit = max((x for x in stretch.exits if start < x and x.position < end), default=start)
        self.operations, self.reads = stretch.operations(start, self.exit), stretch.reads(start, self.exit)
        self._globals = {op.arg for op in self.operations if op.name == "load_global"}

    def labels(self) -> list[str]:
        return self.reads

    def globals(self) -> list[Any]:
        return [*map(self.subject.function.__globals__.get, self._globals)]

    def _compile(self, call: Call, passed: Sequence[object], history: NumberHistory) -> Program:
        entries: list[_Entry] = []

        def new_entry() -> _Entry:
            entries[:] = [_Entry(self, call, passed)]
            return entries[0]

        try:
            return Program(new_entry, history)
        except Warning:
            raise
        except Exception:
            raise _Failure(entries[0].reached) from None

    def _declined(self, reason: Exception) -> Builtin:
        if isinstance(reason, _Failure):
            raise reason
        return self._instead

    def _instead(self, /, *args: Any, **kwargs: Any) -> bool:
        return True


def _weights(value: Any, depth: int) -> list[int]:
    """What each array in it gains, and each list costs."""
    if isinstance(value, np.ndarray):
        return [value.size]
    if type(value) is list:
        return [-_PER_ITEM * len(value)]
    own = {} if callable(value) or isinstance(value, ModuleType) else getattr(value, "__dict__", {})
    parts = value if isinstance(value, tuple) else (value if type(value) is dict else own).values()
    is_open = depth and len(parts) <= _MAX_PARTS
    return [x for part in parts for x in _weights(part, depth - 1)] if is_open else []


class _Entry(Entry):
    """Its arguments are a dict for its answer, and the variables."""

    def __init__(self, hook: _Part, call: Call, passed: Sequence[object]) -> None:
        super().__init__(hook.subject, call, passed)
        self._hook, self.reached = hook, hook.exit.position

    def labels(self) -> list[str]:
        return ["", *self._hook.reads]

    def run(self, values: list[Any]) -> None:
        hook, (answer, *variables) = self._hook, values
        block, start, exit = hook.stretch.block, hook.start, hook.exit
        given, assigns = dict(zip(hook.reads, variables, strict=True)), hook.stretch.assigns(start, exit)
        frame = HookFrame(self, answer, given, Point(block, start.position), hook.operations, assigns)

        def statements() -> None:
            for position, operation in enumerate(hook.operations, start.position):
                self.reached = position + 1
                frame.run([operation])
                if not frame.builder.reachable:  # it always raises
                    return
            self.reached = exit.position
            value = frame.on_assignment(frame.stack.pop()) if exit.depth > start.depth else None
            frame.leave(exit.offset, block.live_before(exit.position), value)

        frame.run_protected(statements)

    def review(self, instance: Instance) -> None:
        if not (has_loops(instance.module.entry) or self.unit.routines or self.unit.uses_gpu_library):
            self.reached = 0
            raise CompileError("they have nothing that is worth compiling")
        self.review_loops()
