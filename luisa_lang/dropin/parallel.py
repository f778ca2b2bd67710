"""A parallel loop: its iterations are a dispatch's threads, and an independent inner loop's may join them.

If it has reductions, each thread runs many iterations and stores its own results, which the host combines.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import numpy as np

from bytecode_frontend.decoding.structure import Loop, Target, loops_in
from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import iteration, joins
from bytecode_frontend.evaluation.iteration import Counted
from bytecode_frontend.evaluation.machine import Restart
from bytecode_frontend.evaluation.paths import PathEnded
from bytecode_frontend.evaluation.shapes import is_same
from bytecode_frontend.evaluation.variables import Conflict, Variable, binding_in
from bytecode_frontend.inputs import Inputs
from bytecode_frontend.values.arithmetic import cast, ir_of, number_kind, run_time
from bytecode_frontend.values.deferred import Deferred
from bytecode_frontend.values.numbers import IR_TYPES, Number
from bytecode_frontend.values.scalar_math import python_extremum
from lowering.ir import nodes, ops
from lowering.ir.nodes import SIZE, THREAD, Function, Input, Site
from luisa_lang.dropin import scalars
from luisa_lang.dropin.complexes import is_complex, parts
from luisa_lang.dropin.dependences import Dependences, Level
from luisa_lang.dropin.draws import Generator
from luisa_lang.dropin.formulas import at_call
from luisa_lang.dropin.loop_kernel import LoopFrame, LoopKernel
from luisa_lang.dropin.numpy_rules import NumpyRules
from luisa_lang.dropin.reductions import Reductions, carried_error
from luisa_lang.library.random import Random
from luisa_lang.types.array import array_type
from luisa_lang.types.named import f64

MAX_LEVELS = 3
MAX_PARTIALS = 32
SLOT = 8
MIN_LANES = 16
"""An inner loop with fewer iterations stays a loop."""
BOUNDS = [(f".start{level}", f".step{level}", f".count{level}") for level in range(MAX_LEVELS)]


class Form:
    """What the loop's own iterable is like."""

    def __init__(self, levels: int, lanes: int, is_flat: bool, is_huge: bool) -> None:
        self.levels, self.lanes = levels, lanes  # how many it has, and which supplies the lanes
        self.is_flat = is_flat  # its items are integers, not tuples
        self.is_huge = is_huge  # it has more than a dispatch can


class Partial(NamedTuple):
    """A reduced variable, or one of a complex one's two parts."""

    name: str
    op: ops.Op
    dtype: np.dtype[Any]
    host_type: type


@dataclass
class Lessons:
    """What the attempts at one instantiation have found out. The last is the instance's answer."""

    levels: int = MAX_LEVELS
    carried: list[str] = field(default_factory=list)
    generator: Generator | None = None
    counts: list[int | Input] = field(default_factory=list)  # of the inner loops that have joined
    partials: list[Partial] = field(default_factory=list)


def axes(levels: int, lanes: int) -> list[int]:
    """For each level, its axis of the dispatch. Level `lanes` takes x."""
    others = iter(range(levels - 1, 0, -1))
    return [0 if level == lanes else next(others) for level in range(levels)]


class ParallelFrame(LoopFrame):
    def __init__(
        self, kernel: LoopKernel, inputs: Inputs, arguments: dict[str, Any], lessons: Lessons
    ) -> None:
        super().__init__(kernel, NumpyRules(False, self._source), inputs, arguments)
        self._lessons, self._inputs = lessons, inputs
        self._form: Form = arguments[".form"]
        self._ranges = [[self.given[name] for name in names] for names in BOUNDS[: self._form.levels]]
        self._nest = [kernel.node]
        while len(inner := [*loops_in(self._nest[-1].body)]) == 1 and inner[0].exhausted is not None:
            self._nest += inner
        self._joining = self._nest[1 : 1 + max(lessons.levels - len(self._ranges), 0)]
        count = len(self._ranges) + len(self._joining)
        self._axes = axes(count, count - 1 if self._joining else self._form.lanes)
        self._is_looped = bool(lessons.carried) or self._form.is_huge
        self._levels: list[Level] = []
        self._roots: list[Any] = []  # the carried values, as a thread's outermost loop has them
        self._reduced: list[Any] = []  # and as they must stay until the inner loop
        self._random: Any = None

    def evaluate_loop(self) -> None:
        node, lessons = self.kernel.node, self._lessons
        lessons.counts, self.machine.answer = [], lessons
        self.stack[-node.iterable_depth] = None
        for name in self.kernel.assigned:
            if (
                name in self.given
                and name not in lessons.carried
                and name not in self.structure.loop_variables
            ):
                self.paths.bind(self.variable(name), Conflict(functools.partial(self._is_carried, name)))
        with suppress(PathEnded):
            self._declared(node, [], 0)
            self._store_partials()
        self._check()

    def _is_carried(self, name: str, _: str) -> Exception:
        if isinstance(self.given[name], Conflict):
            lost: Exception = self.given[name].error(f"`{name}`")
            return lost
        if not scalars.is_scalar(self.given[name]):
            cause = f"`{name}` carries a value from one iteration of this parallel loop to another"
            return CompileError(cause, "Only numbers can be reduced. Use `range`, or lc.atomic_add.")
        self._lessons.carried.append(name)
        return Restart()

    def _carried(self) -> list[Any]:
        return [binding_in(self.paths.state, self.variable(name)).value for name in self._lessons.carried]

    # Iterations

    def _declared(self, node: Loop, items: list[Any], ordinal: Any) -> None:
        if len(items) == len(self._ranges):
            self._begin_random(ordinal)
            self._pass(node, items[0] if self._form.is_flat else tuple(items))
            return
        start, step, count = self._ranges[len(items)]
        self._level(
            node,
            start,
            step,
            count,
            lambda item, index: self._declared(node, [*items, item], ordinal * count + index),
        )

    def _level(self, node: Loop, start: Any, step: Any, count: Any, run: Callable[[Any, Any], None]) -> None:
        number = len(self._levels)

        def iterate(index: Any) -> None:
            counter, first = start + index * step, next(nodes.serials)
            self._levels[number:] = [Level(ir_of(counter), count, step, range(0))]
            try:
                run(counter, index)
            finally:
                self._levels[number] = self._levels[number]._replace(
                    serials=range(first, next(nodes.serials))
                )

        axis = self._axes[number]
        if not self._is_looped:
            iterate(_thread(axis))
        elif axis:
            self._share(node, count, axis, iterate)
        else:
            lanes = _size(0)

            def in_lanes(segment: Any) -> None:
                index, done = segment * lanes + _thread(0), self.paths.open()
                with self.paths.arm(index < count):
                    iterate(index)
                    self.paths.leave(done, [])
                self.paths.leave(done, [])
                self.paths.land(done)

            self._share(node, (count + lanes - 1) // lanes, 1 if len(self._axes) == 1 else None, in_lanes)

    def _share(self, node: Loop, count: Any, axis: int | None, run: Callable[[Any], None]) -> None:
        """A loop over this thread's part of `count`, which the threads along `axis` divide among them."""
        first, end = 0, run_time(count)
        if axis is not None:
            part = (count + _size(axis) - 1) // _size(axis)
            first, end = _thread(axis) * part, python_extremum((_thread(axis) + 1) * part, end, False)
        counter, done, is_outermost = Variable("pass", 0), self.paths.open(), not self.paths.loop_depth
        self.paths.bind(counter, first)

        def one_pass() -> None:
            position, state = self.paths.state.pop(counter).value, dict(self.paths.state)
            with self.paths.arm(position >= end):
                self.paths.leave(done, [])
            if is_outermost:
                self._roots = self._carried()
            run(position)
            carried = [*map(self.variable, self._lessons.carried)]
            self.paths.state = state | {variable: self.paths.state[variable] for variable in carried}
            self.paths.bind(counter, position + 1)

        self._repeat(node, [counter, *map(self.variable, self._lessons.carried)], one_pass)
        self.paths.land(done)

    def _pass(self, node: Loop, item: Any) -> None:
        stack, exits, self._exits, self._reduced = list(self.stack), self._exits, {}, self._carried()
        try:
            self.push(item)
            self._scope(node.latch, node.body)
            if self._joining and node is not self._joining[-1]:
                self._require_nothing_reduced()
            self._reduced = self._carried()
        finally:
            self.stack[:], self._exits = stack, exits

    def _dead_at(self, block: Any) -> set[Variable]:
        return super()._dead_at(block) - {*map(self.variable, self._lessons.carried)}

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

    def _loop(self, node: Loop) -> None:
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
            self._inputs.tape.input_for(count) if type(count) is Deferred else count
        ]
        self._forget(node)
        self._level(
            node, span.start, span.step, count, lambda counter, _: self._inner_pass(node, span.item(counter))
        )
        self._forget(node)
        self._reduced = self._carried()
        self.run(node.exhausted or ())

    def _inner_pass(self, node: Loop, item: Any) -> None:
        before, own = dict(self.paths.state), self._assigned(node)
        with self.paths.inside() as start:
            self._pass(node, item)
        for variable, (old, new) in joins.differing([before, self.paths.state]):
            is_local = variable in own or variable.born > start or variable not in self.paths.state
            if not (is_local or is_same(old.value, new.value)):  # as by a helper's `nonlocal`
                raise self._retreat()

    def _forget(self, node: Loop) -> None:
        """Its threads cannot hand values on, to each other or to the code after it."""
        for variable in self._assigned(node):
            is_from_host = isinstance(binding_in(self.paths.state, variable).value, Conflict)
            if not (is_from_host or variable.name in self._lessons.carried):
                self.paths.bind(variable, Conflict(lambda _: self._retreat()))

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
        self.machine.warn(
            "a parallel loop draws other random numbers than CPython would: each iteration has a sequence "
            f"seeded from `{generator.module.__name__}`. With lc.Random(seed, i), CPython draws the same ones"
        )
        return self._random

    def _begin_random(self, ordinal: Any) -> None:
        if self._lessons.generator:
            self._random = Random(self.given[".seed"], ordinal).uint, array_type(f64, 2)()

    # The end

    def _store_partials(self) -> None:
        numbers = [part for value in self._carried() for part in parts(value)[: 1 + is_complex(value)]]
        if len(numbers) > MAX_PARTIALS:
            raise CompileError(
                f"a parallel loop can have at most {MAX_PARTIALS} reductions", "Split it in two."
            )
        thread, threads = (
            _thread(0) + _size(0) * (_thread(1) + _size(1) * _thread(2)),
            math.prod(map(_size, range(3))),
        )
        for column, number in enumerate(numbers):
            kind = number_kind(number)
            offset = cast(
                column * threads * SLOT + thread * IR_TYPES[kind].size, self.given[".partials"]._form.offsets
            )
            self.given[".partials"]._place.indexed(offset, None).store(kind, number)

    def _check(self) -> None:
        kernel, lessons = Function("", body=self.builder.body), self._lessons
        partials, declared = self.given[".partials"]._place.region, len(self._ranges)
        dependences = Dependences(kernel, partials, self._levels)
        if len(self._levels) < len(self._axes) or not all(
            map(dependences.are_independent, self._levels[declared:])
        ):
            raise self._retreat()
        for level in self._levels[:declared]:
            dependences.refuse_carried(level)
        reductions, lessons.partials = Reductions(kernel, partials), []
        for name, root in zip(lessons.carried, self._roots, strict=True):
            site = next(Site(op.position) for op in self.kernel.node.assigned if op.arg == name)
            for part in parts(root)[: 1 + is_complex(root)]:
                if type(part) is not Number:
                    raise carried_error(name, site)
                dtype = np.dtype(scalars.dtype_of(part))
                lessons.partials.append(
                    Partial(name, reductions.prepare(name, part.ir, site), dtype, scalars.host_type(root))
                )


def _thread(axis: int) -> Any:
    return Number(THREAD[axis], int)


def _size(axis: int) -> Any:
    return Number(SIZE[axis], int)


def _count_if_long(span: Counted) -> Any:
    """As the call knows it."""
    start, stop = at_call(span.start), at_call(span.stop)
    if start is None or stop is None:
        return None
    count = Counted(start, stop, span.step)._length()
    return count if MIN_LANES <= count < 1 << 30 else None
