"""A parallel loop: its iterations go to threads, and an independent inner loop's may join them."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn

from bytecode_frontend.decoding.structure import SourceLoop, Target, loops_in
from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import iteration, joins
from bytecode_frontend.evaluation.evaluator import Restart
from bytecode_frontend.evaluation.iteration import Counted
from bytecode_frontend.evaluation.paths import PathEnded
from bytecode_frontend.evaluation.shapes import is_same
from bytecode_frontend.evaluation.variables import Unjoinable, binding_in
from bytecode_frontend.signature.inputs import Inputs
from bytecode_frontend.values.deferred import Deferred
from lowering.analysis.loops import is_innermost
from lowering.ir import nodes, ops, traversal
from lowering.ir.nodes import Function
from luisa_lang.dropin.dependences import Dependences
from luisa_lang.dropin.draws import Generator
from luisa_lang.dropin.formulas import at_call, is_long
from luisa_lang.dropin.lessons import BOUNDS, MAX_LEVELS, MIN_LANES, Form, Lessons, axes
from luisa_lang.dropin.loop_kernel import LoopKernel
from luisa_lang.dropin.sharing import SharingFrame
from luisa_lang.jit.complexes import parts
from luisa_lang.math.random import Random
from luisa_lang.types.array import array_type
from luisa_lang.types.named import f64


class ParallelFrame(SharingFrame):
    def __init__(
        self, kernel: LoopKernel, inputs: Inputs, arguments: dict[str, Any], lessons: Lessons
    ) -> None:
        super().__init__(kernel, kernel.rules(False, self._source), inputs, arguments, lessons)
        self._form: Form = arguments[".form"]
        self._ranges = [[self.given[name] for name in names] for names in BOUNDS[: self._form.levels]]
        self._nest = [kernel.node]
        while len(inner := [*loops_in(self._nest[-1].body)]) == 1 and inner[0].exhausted is not None:
            self._nest += inner
        self._joining = self._nest[1 : 1 + max(lessons.levels - len(self._ranges), 0)]
        count = len(self._ranges) + len(self._joining)
        self._axes = axes(count, count - 1 if self._joining else self._form.lanes)
        self._is_looped = bool(lessons.carried) or self._form.is_huge
        self._levels = []
        self._reduced: list[Any] = []  # the carried numbers, as they must stay around a joined loop
        self._random: Any = None

    def evaluate_loop(self) -> None:
        node = self.kernel.node
        self._lessons.counts, self.evaluator.answer = [], self._lessons
        self.stack[-node.iterable_depth] = None
        with suppress(PathEnded):
            self._declared(node, [], 0)
            self._store_partials()
        kernel = Function("", body=self.builder.body)
        self._confirm_independence(kernel)
        self._confirm_reductions(kernel)
        self._weigh(kernel)

    def _declared(self, node: SourceLoop, items: list[Any], ordinal: Any) -> None:
        """The levels of its own iterable."""
        if len(items) == len(self._ranges):
            self._begin_random(ordinal)
            self._pass(node, items[0] if self._form.is_flat else tuple(items))
            return
        start, step, count = self._ranges[len(items)]

        def deeper(item: Any, index: Any) -> None:
            self._declared(node, [*items, item], ordinal * count + index)

        self._level(node, start, step, count, deeper)

    def _pass(self, node: SourceLoop, item: Any) -> None:
        stack, exits, self._exits, self._reduced = list(self.stack), self._exits, {}, self._carried()
        try:
            self.push(item)
            self._scope(node.latch, node.body)
            if self._joining and node is not self._joining[-1]:
                self._require_nothing_reduced()
            self._reduced = self._carried()
            self._require_same_arrays()
        finally:
            self.stack[:], self._exits = stack, exits

    def _goto(self, target: Target) -> None:
        if target not in self._exits:
            self._refuse_leaving()
        super()._goto(target)

    def do_return(self, _: None) -> None:
        self._refuse_leaving()

    def _refuse_leaving(self) -> NoReturn:
        if self._joining:
            raise self._retreat()
        raise CompileError("`break` and `return` cannot end a parallel loop", "Use `range`, or `continue`.")

    # Inner loops

    def _loop(self, node: SourceLoop) -> None:
        if node not in self._nest[1 : 1 + MAX_LEVELS - len(self._ranges)]:
            super()._loop(node)
            return
        self._at(node.position)
        span = iteration.counted(self.stack[-node.iterable_depth])
        # Asked even if it does not join, so that a call with a longer loop is instantiated afresh.
        count = None if span is None else _count_if_long(span)
        if node not in self._joining:
            super()._loop(node)
            return
        if span is None or count is None:
            raise self._retreat()
        self._require_nothing_reduced()
        iteration.start(self.stack[-node.iterable_depth])
        self.stack[-node.iterable_depth], number = None, self._joining.index(node)
        self._lessons.counts[number:] = [
            self.evaluator.inputs.tape.input_for(count) if type(count) is Deferred else count
        ]
        self._forget(node)
        self._level(
            node, span.start, span.step, count, lambda counter, _: self._inner_pass(node, span.item(counter))
        )
        self._forget(node)
        self._reduced = self._carried()
        self.run(node.exhausted or ())

    def _inner_pass(self, node: SourceLoop, item: Any) -> None:
        before, own = dict(self.paths.state), self._assigned(node)
        with self.paths.inside() as start:
            self._pass(node, item)
        for variable, (old, new) in joins.differing([before, self.paths.state]):
            is_local = variable in own or variable.born > start or variable not in self.paths.state
            if not (is_local or is_same(old.value, new.value)):  # as by a helper's `nonlocal`
                raise self._retreat()

    def _forget(self, node: SourceLoop) -> None:
        """Its threads cannot hand values on, to each other or to the code after it."""
        for variable in self._assigned(node):
            is_from_host = isinstance(binding_in(self.paths.state, variable).value, Unjoinable)
            if not (is_from_host or self._is_reduced(variable.name)):
                self.paths.bind(variable, Unjoinable(lambda _: self._retreat()))

    def _require_nothing_reduced(self) -> None:
        pairs = zip(self._reduced, self._carried(), strict=True)
        if not all(
            is_same(a, b) for before, now in pairs for a, b in zip(parts(before), parts(now), strict=True)
        ):
            raise self._retreat()

    def _retreat(self) -> Exception:
        self._lessons.levels = len(self._axes) - 1
        return Restart()

    # Random numbers

    def _source(self, generator: Generator) -> Any:
        if self._random is None:
            self._lessons.generator = generator
            raise Restart
        self.evaluator.warn(
            "a parallel loop draws other random numbers than CPython would: each iteration has a sequence "
            f"seeded from `{generator.module.__name__}`. With lc.Random(seed, i), CPython draws the same ones"
        )
        return self._random

    def _begin_random(self, ordinal: Any) -> None:
        if self._lessons.generator:
            self._random = Random(self.given[".seed"], ordinal).uint, array_type(f64, 2)()

    # The end

    def _confirm_independence(self, kernel: Function) -> None:
        dependences = Dependences(kernel, self._partials._place_.region, self._levels)
        joined = self._levels[len(self._ranges) :]
        if len(joined) < len(self._joining) or not all(map(dependences.are_independent, joined)):
            raise self._retreat()

    def _weigh(self, kernel: Function) -> None:
        lessons, instrs = self._lessons, [*traversal.instructions(kernel)]
        loops = (node for node in traversal.walk(kernel.body) if isinstance(node, nodes.Loop) and node.params)
        own = [loop for loop in loops if loop.params[0].serial in self._levels[-1].serials]
        are_long = all(map(is_long, filter(is_innermost, own)))
        self.evaluator.options = replace(
            self.evaluator.options, has_long_loops=are_long, is_parallel_loop=True
        )
        is_regrouped = any(x.dtype.kind == "f" and x.op in (ops.ADD, ops.MUL) for x in lessons.partials)
        if not (own or is_regrouped or lessons.generator or any(node.op in ops.LIBM for node in instrs)):
            lessons.weight = len(instrs)


def _count_if_long(span: Counted) -> Any:
    """As the call knows it."""
    start, stop = at_call(span.start), at_call(span.stop)
    if start is None or stop is None:
        return None
    count = Counted(start, stop, span.step)._length_()
    return count if MIN_LANES <= count < 1 << 30 else None
