"""Builds the kernel of a parallel loop from the loop's body."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from lowering.analysis.effects import effects
from lowering.analysis.loops import defined_in
from lowering.host.nests import MAX_LEVELS, Level
from lowering.host.reductions import Step, identity
from lowering.host.roots import ARENA
from lowering.host.speculation import only_for_the_host
from lowering.ir import ops
from lowering.ir.folding import made_by
from lowering.ir.module import SIZE, THREAD
from lowering.ir.nodes import (
    Access,
    Const,
    Function,
    Input,
    Instr,
    Jump,
    Loop,
    Message,
    Node,
    Region,
    Space,
    Value,
)
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import Term
from lowering.ir.traversal import bound_regions, instructions_in, operands, regions_of, walk
from lowering.ir.types import BOOL, I64

RUN, OVERLAPS, PARTIALS = range(MAX_LEVELS, MAX_LEVELS + 3)
"""A kernel's inputs begin with the count of each level. Then come the iterations for each row of threads in a
reduction, a word that is 0 if no array that it writes overlaps another, and the threads' results."""

_NAN_FIRST = (
    "the first argument of this `min` or `max` is NaN, so the result depends on the order of the iterations. "
    "Put the reduced variable first, as in m = min(m, x), which skips NaNs"
)


@dataclass(eq=False)
class LoopBody:
    """A parallel loop in SSA form, without the test that ends it."""

    name: str
    loop: Loop
    nodes: Sequence[Node]
    mark: Instr
    combined: Mapping[Value, Step]  # the loop's parameters that are reductions
    levels: Sequence[Level]
    restarts: Collection[Instr]  # see `Reductions.restarts`

    def __post_init__(self) -> None:
        is_speculative, own = self.mark.attr.is_speculative, defined_in(self.loop)
        self.skipped = only_for_the_host(self.nodes) if is_speculative else set()
        self.first = self.mark.args[-1] if is_speculative else Const(I64, 0)  # of the counter
        nodes = [
            x
            for x in walk(self.nodes)
            if x not in self.skipped and getattr(x, "op", None) is not ops.PARALLEL
        ]
        used_values = (*(x for node in nodes for x in operands(node)), self.first)
        free = dict.fromkeys(x for x in used_values if not (x in own or isinstance(x, Const)))
        self.passed = {x: Input(x.type, "") for x in free if not made_by(x, ops.BIND)}
        self.strides: list[tuple[Region, Input]] = []  # see `Region.strides`
        self.private = bound_regions(Function("", body=[*self.nodes]))
        for region in (*self.private, ARENA):
            region.is_owned = True
        used = dict.fromkeys(x for node in nodes for x in regions_of(node) if x.space is Space.GLOBAL)
        self.regions = [region for region in used if region not in (*self.private, ARENA)]
        self.regions.sort(key=lambda region: region not in self.mark.attr.resident)
        self.has_coordinates = any(node.op is ops.COORDINATE for node in instructions_in(self.nodes))
        """Its iterations stand for listed cells, and all its levels are threads."""
        numbers = [
            Input(I64, name) for name in (*(f"count{n}" for n in range(MAX_LEVELS)), "run", "overlaps")
        ]
        self.inputs: list[Input | Region] = [*numbers, Region(Space.GLOBAL, "partials", is_owned=True)]
        self.spans = {region: (Input(I64, "start"), Input(I64, "size")) for region in self._updated()}
        """Of each array that may need a copy, for workers or for undoing: its lowest offset and size."""
        self.inputs += (*self.passed.values(), *itertools.chain(*self.spans.values()), *self.regions)
        self.free = {
            x: Const(x.type, 0) for x in (*free, *self.mark.args) if not isinstance(x, Const)
        } | self.passed

    def _updated(self) -> list[Region]:
        loop, function = self.mark.attr, Function("", body=[*self.nodes])
        reads, writes = effects(function)[function]
        has_span = (x for x in self.regions if x in loop.arrays or x in loop.extents)
        if loop.is_speculative:
            return [x for x in has_span if x in writes]
        return [x for x in has_span if x in reads and x in writes and not (loop.is_trusted or x.is_owned)]

    def kernel(self, depth: int, is_disjoint: bool, is_swapped: bool) -> Function:
        """Its threads stand for the iterations of so many levels.

        The innermost lies along x, unless it `is_swapped` with the one around it.
        """
        return Function(self.name, body=_Kernel(self, depth, is_disjoint, is_swapped).builder.body)


def partial_offset(thread: Term, number: int, count: int) -> Value:
    """Of a thread's result for one of so many reductions."""
    return ((thread * count + number) * 8).value


class _Kernel(Rewriter):
    """Each thread is one iteration. With a reduction, each row of threads takes a run of them in turn."""

    def __init__(self, source: LoopBody, depth: int, is_disjoint: bool, is_swapped: bool) -> None:
        super().__init__(Function(""))
        self._source, self._is_disjoint, self._levels = source, is_disjoint, [*source.levels[: depth - 1]]
        self.values |= source.free
        self._counts = [Term(self.builder, x) for x in source.inputs[:MAX_LEVELS]]  # type: ignore[arg-type]
        self._threads = [Term(self.builder, self.builder.convert(x, I64)) for x in (*THREAD, SIZE[0])]
        self._threads[:2] = self._threads[1::-1] if is_swapped else self._threads[:2]
        if source.combined:
            self._reduce()
        else:
            self._one_pass(self._threads[depth - 1])

    def _one_pass(self, iteration: Term) -> None:
        source = self._source
        first = Term(self.builder, self.all([source.first])[0])
        self.values[source.mark.args[0]] = (first + iteration * source.mark.attr.step).value
        self.body(source.nodes[:-1])

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if node in self._source.skipped:
            return Const(node.type, 0)
        if node.op is ops.MAY_ALIAS:
            return Const(BOOL, not self._is_disjoint)
        if node in self._source.restarts:
            with self.builder.when(self.builder.emit(ops.NE, args[2], args[2])):
                self.builder.fail(Message((_NAN_FIRST,), node.site, FloatingPointError), [])
        return args[0] if node.op is ops.PARALLEL else super().instr(node, args)

    def loop(self, node: Loop) -> None:
        found = [(number, level) for number, level in enumerate(self._levels, start=1) if level.loop is node]
        if not found or (self._source.combined and found[0][1] is not self._levels[-1]):
            super().loop(node)
            return
        (number, level), (x, _, _, width) = found[0], self._threads
        start = Term(self.builder, self.builder.convert(self.all([level.start])[0], I64))

        def one_pass(iteration: Term) -> None:
            self.values[level.counter] = self.builder.convert((start + iteration).value, level.counter.type)
            self.body(level.one_pass)

        if self._source.combined:
            self._in_turn(node, level.counter, (x, self._counts[number], width), number, one_pass)
        else:
            one_pass(self._threads[len(self._levels) - number])
        if self.builder.reachable:
            self.arm(level.test)

    def _reduce(self) -> None:
        source, builder, (x, y, _, width) = self._source, self.builder, self._threads
        run = Term(builder, source.inputs[RUN])  # type: ignore[arg-type]
        end = self._counts[0].apply(ops.MIN, (y + 1) * run)

        span = (y * run, end, y.like(1)) if self._levels else (y * run + x, end, width)
        starts = {param: identity(op, param.type) for param, (op, _) in source.combined.items()}
        self._in_turn(source.loop, source.mark.args[0], span, 0, self._one_pass, starts)
        for number, total in enumerate(self.all([*source.combined])):
            kept = builder.emit(ops.EXACT, total) if total.type.is_integer else total
            offset = partial_offset(y * width + x, number, len(source.combined))
            builder.store(offset, kept, Access(source.inputs[PARTIALS]))  # type: ignore[arg-type]

    def _in_turn(
        self,
        loop: Loop,
        counter: Value,
        span: tuple[Term, Term, Term],
        level: int,
        one_pass: Callable[[Term], None],
        starts: Mapping[Value, Value] | None = None,
    ) -> None:
        """Some iterations of a loop. Afterwards its other parameters stand for their last values."""
        builder, (first, end, step), latch = self.builder, span, loop.body[-1]
        assert isinstance(latch, Jump)
        starts = starts or {
            x: y for x, y in zip(loop.params, self.all(loop.args), strict=True) if x is not counter
        }
        done, axis = builder.label(), int(level == 0 and bool(self._levels))
        with builder.loop([first.value, *starts.values()]) as node:
            iteration = Term(builder, node.params[0])
            with builder.when((iteration >= end).value):
                builder.jump(done, node.params[1:])
            self.values |= zip(starts, node.params[1:], strict=True)
            count = self._counts[level].value
            one_pass(Term(builder, builder.emit(ops.ITERATION, iteration.value, count, attr=axis)))
            following = dict(zip(loop.params, self.all(latch.args), strict=True))
            if builder.reachable:
                builder.repeat(node, [(iteration + step).value, *map(following.__getitem__, starts)])
        self.values |= zip(starts, builder.land(done), strict=True)
