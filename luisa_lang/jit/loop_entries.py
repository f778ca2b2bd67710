"""Evaluates one loop of a function that CPython runs. See `bytecode_frontend.decoding.segments`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from bytecode_frontend.decoding.decoder import NULL, Operation
from bytecode_frontend.decoding.handlers import Handler
from bytecode_frontend.decoding.segments import Point, Segment
from bytecode_frontend.decoding.structure import Node, SourceLoop, Target, loops_in
from bytecode_frontend.evaluation import iteration
from bytecode_frontend.evaluation.variables import (
    Variable,
    binding_in,
)
from bytecode_frontend.instantiate import Instance
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast
from bytecode_frontend.values.kinds import i64
from bytecode_frontend.values.numbers import Number
from luisa_lang.jit import iterators, objects, parallel, ranges
from luisa_lang.jit.entries import Call, Entry
from luisa_lang.jit.hook_entries import HookFrame
from luisa_lang.jit.subjects import Subject
from luisa_lang.jit.unit import has_learned, learn, unsupported

runs_natively(__name__)

PASSES, TOO_SHORT = ".passes", ".too short"
"""Keys of the answer, besides those that `LoopHook` knows."""

_LEAST_WORK = 150  # operations of CPython's, which take as long as entering compiled code
_IS_PARALLEL = "is a parallel loop"
_BELOW = object()
"""Stands for what CPython has on its stack."""


class LoopEntry(Entry):
    """Its arguments are a dict for its answer, a source for `iterators.rebuilt`, and the variables."""

    def __init__(
        self,
        subject: Subject,
        call: Call,
        passed: Sequence[object],
        segment: Segment,
        cuts: Collection[Point],
    ) -> None:
        """CPython takes over at the `cuts`."""
        super().__init__(subject, call, passed)
        self.segment, self.cuts = segment, cuts
        self.statement: Point | None = None  # the latest that evaluation has begun
        self.has_begun = self.is_parallel = self.repeats = False
        self.frame: _LoopFrame | None = None

    def labels(self) -> list[str]:
        return ["", "the iterator", *self.segment.reads]

    def run(self, values: list[Any]) -> None:
        answer, source, *variables = values
        given = dict(zip(self.segment.reads, variables, strict=True))
        self.frame = frame = _LoopFrame(self, answer, given, source)
        frame.run_protected(frame.run_segment, not has_learned(_IS_PARALLEL))

    def wants_parallel(self) -> bool:
        """Whether evaluation has stopped in the arguments of a `prange`."""
        return (
            self.frame is not None
            and not self.has_begun
            and any(value is ranges.prange for value in self.frame.stack)
        )

    def review(self, instance: Instance) -> None:
        if self.cuts and not self.repeats:
            raise unsupported("a pass of this loop that stays out of CPython")
        self.review_loops()


class _LoopFrame(HookFrame):
    def __init__(self, entry: LoopEntry, answer: Any, variables: dict[str, Any], source: Any) -> None:
        segment = entry.segment
        super().__init__(entry, answer, variables, segment.start, segment.loop.operations, segment.assigns)
        self._entry, self._segment, self._source = entry, segment, source
        self._passes = Variable(PASSES, self.evaluator.tick())
        self.paths.bind(self._passes, 0)
        self.stack[:] = [_BELOW] * segment.depth

    def run_segment(self) -> None:
        segment = self._segment
        if segment.has_iterator:
            self.stack[-segment.loop.iterable_depth] = iterators.rebuilt(self._source)
        self.run(segment.body)

    def _evaluate(self, node: Node) -> None:
        self._reach(id(node))
        super()._evaluate(node)

    def _reach(self, operation: int) -> None:
        entry, segment = self._entry, self._segment
        if entry.unit.parallel_loop or not self._is_between_statements():
            return
        if statement := segment.statements.get(operation):
            entry.statement = statement
        if point := segment.exits.get(operation) or (statement if statement in entry.cuts else None):
            self.leave(min(point.offsets), point.live)

    def _is_between_statements(self) -> bool:
        """Of a `for` loop, the stack holds only a placeholder."""
        is_handling = binding_in(self.paths.state, self.handling).value is not None
        return not is_handling and all(x is _BELOW or x is None or x is NULL for x in self.stack)

    def _goto(self, target: Target) -> None:
        if target not in self._exits:  # it is the latch of a loop around this one
            for operation in target[0].operations:
                self._reach(id(operation))
            raise unsupported("a way to leave this loop here")
        self._entry.repeats |= target == self._segment.loop.latch
        super()._goto(target)

    def do_return(self, _: None) -> None:
        raise (
            parallel.ended()
            if self._entry.unit.parallel_loop
            else unsupported("a way to leave this loop here")
        )

    def do_protect(self, handler: Handler | None) -> None:
        """CPython has the handlers that lie around the loop."""
        super().do_protect(None if handler is self._segment.start.block.handler else handler)

    def do_exhausted(self, _: None) -> None:
        """CPython finds that out for itself, from its own iterator."""
        self.leave(None, self._segment.start.live)

    def _loop(self, node: SourceLoop) -> None:
        if node is not self._segment.loop:
            for operation in node.latch[0].operations[:1]:
                self._reach(id(operation))
            super()._loop(node)
            return
        iterable, self._entry.has_begun = self.stack[-node.iterable_depth] if node.exhausted else None, True
        self._entry.is_parallel = (
            isinstance(iterable, parallel.Span | parallel.Grid | parallel.Walk)
            and self._entry.subject.is_parallel
        )
        self._entry.unit.changes_callers_list = self._entry.is_parallel and has_learned(objects.CHANGES_LISTS)
        if self._entry.is_parallel and self.evaluator.handler and not has_learned(objects.CHANGES_LISTS):
            learn(_IS_PARALLEL)
        if not (self._entry.is_parallel or self._segment.is_at_header):
            self._decline_if_short(node, iteration.counted(iterable))
        if self._segment.has_iterator:
            node = replace(node, exhausted=[Operation("exhausted", None, node.position)])
        super()._loop(node)

    def _decline_if_short(self, node: SourceLoop, source: iteration.Counted | None) -> None:
        is_light = not any(loops_in(node.body)) and all(op.name != "call" for op in node.operations)
        if source is not None and is_light and isinstance(count := source._length_(), Number):
            with self.paths.arm(count < _LEAST_WORK // len(node.operations)):
                self.leave(TOO_SHORT, ())

    def _assigned(self, node: SourceLoop) -> list[Variable]:
        counts = node.latch == self._segment.loop.latch and self._segment.is_at_header
        return [*super()._assigned(node), *[self._passes] * (counts and not self._entry.is_parallel)]

    def _scope(self, target: Target, body: Sequence[Node]) -> None:
        if target == self._segment.loop.latch and self._segment.is_at_header and not self._entry.is_parallel:
            self.paths.bind(self._passes, cast(cast(self.paths.read(self._passes), i64) + 1, int))
        super()._scope(target, body)

    def save(self, live: Collection[str], others: dict[Any, Any]) -> None:
        super().save(live, others)
        if self._segment.is_at_header and not self._entry.is_parallel:
            self.put(PASSES, binding_in(self.paths.state, self._passes).value)
