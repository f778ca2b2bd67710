"""Runs the loops of a function that needs CPython. Each is compiled for the variables that it finds."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from typing import Any

from bytecode_frontend.decoding.lifting import ERROR
from bytecode_frontend.decoding.segments import Point, Segment
from bytecode_frontend.decoding.structure import loops_in
from bytecode_frontend.errors import KernelWarning
from bytecode_frontend.evaluation.variables import UNBOUND
from bytecode_frontend.instantiate import hide_internals
from bytecode_frontend.signature.inputs import NumberHistory
from luisa_lang.jit import iterators
from luisa_lang.jit.entries import Call
from luisa_lang.jit.explanations import cause_of, reworded
from luisa_lang.jit.hooks import HOT, Hook
from luisa_lang.jit.loop_entries import PASSES, TOO_SHORT, LoopEntry
from luisa_lang.jit.programs import Builtin, Program
from luisa_lang.jit.subjects import Subject

_MAX_CUTS = 8  # since each takes another attempt at compiling the loop
_LEAST_PASSES = 8  # between two crossings, or else CPython alone is faster


class Refusal(Exception):
    """A parallel loop cannot be compiled. Its argument says why."""


class Loop(Hook):
    """A `LoopHook`. A `for` has two: one for the whole statement, and then one at its header."""

    def __init__(self, subject: Subject, segment: Segment, has_host_loops: bool) -> None:
        super().__init__(subject)
        self.segment, self.wait = segment, 0
        self.at_header: Loop | None = None
        self.is_parallel = False  # at the header of a `prange` whose arguments CPython has to compute
        self.crossings: dict[int, str] = {}  # why CPython runs these lines
        self.reason = ""  # why it runs the whole loop, if it does
        self._is_quiet, self._declines, self._short = has_host_loops, 0, 0
        self._exits = self._passes = 0

    def labels(self) -> list[str]:
        return ["the iterator", *self.segment.reads]

    def __matmul__(self, iterator: Any) -> dict[Any, Any] | None:
        segment, answer = self.segment, dict[Any, Any]()
        source = iterators.source_of(iterator, self.is_parallel) if segment.has_iterator else None
        if segment.has_iterator and source is None:
            self._decline(f"only CPython can go through a {type(iterator).__name__}")
            return None
        variables = sys._getframe(1).f_locals
        try:
            if self._first(answer, source, *[variables.get(name, UNBOUND) for name in segment.reads]):
                return None
        except BaseException as error:
            hide_internals(error)  # type: ignore[arg-type]
            answer[ERROR] = error
            return answer
        if TOO_SHORT in answer:
            self._skip_short()
            return None
        self._short, self._declines, self.reason = 0, 0, ""
        if source:
            iterators.advance(iterator, answer.get(PASSES, sys.maxsize >> 1))
        if PASSES in answer and self.crossings:
            self._count(answer[PASSES])
        return answer

    def _skip_short(self) -> None:
        """The more often it has been too short to be worth entering, the longer it is left alone."""
        self.wait = self._short = min(self._short + 1, HOT)
        if self.at_header:
            self.at_header.wait += _LEAST_PASSES * 2 * (self._short + 1)

    def _count(self, passes: int) -> None:
        self._exits, self._passes = self._exits + 1, self._passes + passes
        if self._exits >= HOT:
            if self._passes < _LEAST_PASSES * self._exits:
                line, cause = min(self.crossings.items())
                self._warn(f"most passes of this loop cross over to CPython, at line {line}: {cause}")
                self.wait = 100 * HOT * (not any(loops_in(self.segment.loop.body)))
            self._exits = self._passes = 0

    def _decline(self, cause: str) -> None:
        self.reason, self.wait, self._declines = cause, HOT, self._declines + 1
        if self._declines > 1 and self.segment.is_at_header:
            where = f" at line {min(self.crossings)}" if self.crossings else ""
            self._warn(f"each pass of this loop crosses over to CPython{where}: {cause}")

    def _warn(self, text: str) -> None:
        if not self._is_quiet:
            self._is_quiet, (file, _, line, *_) = True, self.segment.loop.position
            warnings.warn_explicit(
                f"{text}. If that is meant, use @lc.jit(host_loops=True)", KernelWarning, file, line
            )

    # Programs

    def _compile(self, call: Call, passed: Sequence[object], history: NumberHistory) -> Program:
        """Each statement that fails is left to CPython, until the rest compiles."""
        cuts: dict[Point, str] = {}
        entries: list[LoopEntry] = []

        def new_entry() -> LoopEntry:
            entries[:] = [LoopEntry(self.subject, call, passed, self.segment, cuts)]
            return entries[0]

        while True:
            try:
                return Program(new_entry, history)
            except Warning:
                raise
            except Exception as error:
                (entry,) = entries
                if entry.is_parallel:
                    raise Refusal(reworded(error)) from None
                if self.at_header:
                    self.at_header.is_parallel = entry.wants_parallel() and self.subject.is_parallel
                if (
                    entry.is_evaluated
                    or entry.statement is None
                    or entry.statement in cuts
                    or len(cuts) >= _MAX_CUTS
                ):
                    raise
                cuts[entry.statement] = self.crossings[entry.statement.operation.position.line] = cause_of(
                    error
                )

    def _declined(self, reason: Exception) -> Builtin:
        if isinstance(reason, Refusal):
            raise reason.args[0].with_traceback(None)
        self._decline(min(self.crossings.items())[1] if self.crossings else cause_of(reason))
        return lambda *_: True

    def _instead(self, /, *args: Any, **kwargs: Any) -> bool:
        args[0].clear()
        self._decline("its values do not fit compiled code")
        if self.at_header:
            self.at_header.wait = HOT
        return True
