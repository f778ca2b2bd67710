"""Run-time control: the path being evaluated, and those that wait at exits further on."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import joins
from bytecode_frontend.evaluation.joins import JoinedVariable
from bytecode_frontend.evaluation.leaf_shapes import Clash, CopiedCompound, Numbers
from bytecode_frontend.evaluation.liveness import alive, reached
from bytecode_frontend.evaluation.narrowing import Implications, RuledOut, common, narrowed
from bytecode_frontend.evaluation.shapes import Cases, Same
from bytecode_frontend.evaluation.variables import (
    UNBOUND,
    Binding,
    Choice,
    Field,
    PartlyBound,
    State,
    Unjoinable,
    Variable,
    binding_in,
)
from bytecode_frontend.values.arithmetic import fault_if, logical_not
from bytecode_frontend.values.context import current
from bytecode_frontend.values.join_shape import Shape
from bytecode_frontend.values.numbers import Number, kind_of, raw_of
from bytecode_frontend.values.text import emit_fault
from lowering.ir.builder import Label
from lowering.ir.nodes import Jump, Site

_MAX_PASSES = 80  # more than widening ever needs


class PathEnded(Exception):
    """Control does not come back from the operation being evaluated."""


class Arrival(NamedTuple):
    jump: Jump
    state: State
    operands: list[Binding]
    tick: int
    since: int  # when it parted from the paths that go on
    ruled_out: RuledOut


@dataclass(eq=False)
class Exit:
    label: Label
    arms: int  # how many were open when it was
    opened: int  # the tick
    bypassed: int  # how many arms had been bypassed when it was opened
    arrivals: list[Arrival] = field(default_factory=list)
    changed: list[tuple[object, int, Callable[[], Exception]]] = field(default_factory=list)
    """Containers changed since a path arrived, with the tick, and the error if one is needed here."""


class Paths:
    """Of one IR function."""

    def __init__(self, is_call_controlled: Callable[[], bool] = lambda: False) -> None:
        self.state: State = {}
        self.stacks: list[list[Any]] = []  # of the frames being evaluated
        self.exits: list[Exit] = []
        self.arms: list[int] = []  # the tick at which each open arm or loop began
        self.loop_depth = 0
        self.fields: list[Field] = []
        self.ruled_out: RuledOut = frozenset()
        self._implications = Implications()
        self._is_call_controlled = is_call_controlled
        self._loop_shapes: dict[Hashable, dict[str, Shape]] = {}

    def is_controlled(self) -> bool:
        """Whether it depends on run-time values that a thread gets here."""
        return bool(self.arms) or any(exit.arrivals for exit in self.exits) or self._is_call_controlled()

    def is_controlled_since(self, tick: int) -> bool:
        """Whether some path that was under way at that tick does not come here."""
        ticks = (*self.arms[-1:], *(exit.arrivals[-1].tick for exit in self.exits if exit.arrivals))
        return any(tick < later for later in ticks)

    @property
    def depth(self) -> tuple[int, int]:
        return len(self.exits), len(self.arms)

    # Variables

    def bind(self, variable: Variable, value: object, site: Site | None = None) -> None:
        self.state[variable] = Binding(value, site, current().tick(), self.state.get(variable))
        if type(variable) is Field:
            variable.show(value)

    def forget(self, variable: Field) -> None:
        self.fields.remove(variable)
        self.state.pop(variable, None)

    def enter(self, state: State, ruled_out: RuledOut) -> None:
        """Go on with another path's variables."""
        self.state, self.ruled_out = state, ruled_out
        for variable in self.fields:
            variable.show(binding_in(state, variable).value)

    def read(self, variable: Variable) -> object:
        value, name = binding_in(self.state, variable).value, variable.name
        if isinstance(value, PartlyBound):
            if not variable.if_unbound:
                cause = f"`{name}` is read here, but only some run-time paths assign it"
                raise CompileError(cause, f"Give `{name}` a value before the branch or loop.")
            error = UnboundLocalError(f"`{name}` has no value, because {variable.if_unbound}")
            fault_if(logical_not(value.is_bound), lambda: error)
            value = value.value
        if isinstance(value, Unjoinable):
            raise value.error(f"`{name}`")
        if value is UNBOUND and variable.if_unbound and self.loop_depth:  # a later pass may have assigned it
            emit_fault(UnboundLocalError(f"`{name}` has no value, because {variable.if_unbound}"))
            raise PathEnded
        if value is UNBOUND:
            cause = f"`{name}` is read before it is assigned"
            raise CompileError(cause, f"Give `{name}` a value before this line.")
        return narrowed(value, self.ruled_out)

    # Branches

    @contextmanager
    def arm(self, condition: Number) -> Iterator[None]:
        """What is evaluated inside runs if `condition` holds, and must leave."""
        context, state, ruled_out = current(), dict(self.state), self.ruled_out
        self.ruled_out |= self._implications.of_condition(condition, True)
        with context.builder.when(condition.ir), self.inside() as start, suppress(PathEnded):
            yield
        context.bypassed.append(range(start, context.tick()))
        self.enter(state, ruled_out | self._implications.of_condition(condition, False))

    @contextmanager
    def inside(self) -> Iterator[int]:
        """What is evaluated here may run any number of times."""
        self.arms.append(current().tick())
        yield self.arms[-1]
        self.arms.pop()

    def open(self) -> Exit:
        context = current()
        self.exits.append(
            Exit(context.builder.label(), len(self.arms), context.tick(), len(context.bypassed))
        )
        return self.exits[-1]

    def leave(self, exit: Exit, operands: Sequence[object], site: Site | None = None) -> None:
        context = current()
        tick = context.tick()
        since = self.arms[exit.arms] if len(self.arms) > exit.arms else tick
        bindings = [Binding(value, site or context.builder.site, tick) for value in operands]
        jump = context.builder.jump(exit.label)
        exit.arrivals.append(Arrival(jump, self.state, bindings, tick, since, self.ruled_out))
        if self.loop_depth:
            context.journal.append(exit.arrivals.pop)

    def land(self, exit: Exit, dead: Collection[Variable] = (), name: str = "") -> list[object]:
        """Go on at `exit`, with the operands brought there. The last is about to be bound to `name`."""
        context, arrivals = current(), exit.arrivals
        assert self.exits.pop() is exit
        if len(arrivals) > 1:
            operands = self._join(exit, dead, name)
        else:
            context.builder.land(exit.label)
            if not arrivals:
                raise PathEnded
            self.enter(arrivals[0].state, arrivals[0].ruled_out)
            operands = [binding.value for binding in arrivals[0].operands]
        for variable in dead:
            self.state.pop(variable, None)
        if arms := context.bypassed[exit.bypassed :]:
            context.bypassed[exit.bypassed :] = _not_taken(
                [*arms, range(arrivals[-1].tick + 1, context.tick())], exit
            )
        if exit.changed:
            _refuse_changed(exit, 0, alive([operands, self.stacks], self.state))
        return operands

    def _join(self, exit: Exit, dead: Collection[Variable], name: str) -> list[Any]:
        context, arrivals = current(), exit.arrivals
        slots = [Variable("", 0) for _ in arrivals[0].operands]
        if name:
            slots[-1].name = name
        for arrival in arrivals:
            arrival.state.update(zip(slots, arrival.operands, strict=True))
        context.parted, context.is_repeat = arrivals[0].since, False
        columns = self._columns(arrivals, dead)
        for arrival in arrivals:
            self.enter(arrival.state, arrival.ruled_out)
            if exit.changed:
                joined = [binding_in(self.state, variable).value for variable, _ in columns]
                _refuse_changed(exit, arrival.tick, {*map(id, reached(joined, self.state))})
            with context.builder.before(arrival.jump):
                arrival.jump.args = joins.send(columns, arrival.state)
        state = joins.receive(columns, context.builder.land(exit.label), arrivals[-1].state)
        if any(arrival.ruled_out for arrival in arrivals):
            self._record_implications(exit, columns, state)
        self.enter(state, common(arrival.ruled_out for arrival in arrivals))
        operands = [self.state.pop(slot).value for slot in slots]
        for operand in operands:
            if isinstance(operand, Unjoinable):
                raise operand.error("this result")
        return operands

    def _columns(self, arrivals: list[Arrival], dead: Collection[Variable]) -> list[JoinedVariable]:
        columns, states, since = [], [arrival.state for arrival in arrivals], arrivals[0].since
        for variable, bindings in joins.differing(states):
            if type(variable) is Field and (variable.born > arrivals[-2].tick or variable not in self.fields):
                continue  # only the last path has its object
            if variable not in dead:
                for at, (arrival, binding) in enumerate(zip(arrivals, bindings, strict=True)):
                    if (value := narrowed(binding.value, arrival.ruled_out)) is not binding.value:
                        bindings[at] = arrival.state[variable] = binding._replace(value=value)
                columns.append(joins.column(variable, bindings, states, since))
            elif not variable.is_read and (conflict := joins.rivalry(variable, bindings, states, since)):
                raise conflict.error(variable.name)
        for arrival in arrivals if self.fields else ():  # an object's attributes differ by path
            self.enter(arrival.state, arrival.ruled_out)
            columns = [JoinedVariable(v, x.widen(binding_in(self.state, v).value)) for v, x in columns]
        _require_joinable(columns)
        return columns

    def _record_implications(self, exit: Exit, columns: list[JoinedVariable], state: State) -> None:
        for variable, shape in columns:
            result = state[variable].value
            given = [(binding_in(each.state, variable).value, each.ruled_out) for each in exit.arrivals]
            if type(result) is Choice and isinstance(shape, Cases):
                result, paths = result.tag, [(shape.label_of(value), known) for value, known in given]
            elif kind_of(result) is bool:
                paths = [(None if isinstance(x, Number) else raw_of(x), known) for x, known in given]
            else:
                continue
            if isinstance(result, Number) and result.raw_ir in exit.label.block.results:
                self._implications.record(result.raw_ir, paths)

    def split(self, choice: Choice, evaluate: Callable[[Any], object]) -> object:
        """Evaluate each option that is still possible, and join the results."""
        if not isinstance(left := narrowed(choice, self.ruled_out), Choice):
            return evaluate(left)
        exit = self.open()
        for position, (label, option) in enumerate(zip(left.labels, left.options, strict=True)):
            is_last = position == len(left.options) - 1
            with self.inside() if is_last else self.arm(left.tag == label), suppress(PathEnded):
                self.ruled_out |= self._implications.of_option(left, position)
                self.leave(exit, [evaluate(option)])
        return self.land(exit)[0]

    # Loops

    def repeat(
        self, assigned: Iterable[Variable], evaluate_pass: Callable[[], object]
    ) -> dict[Variable, Shape]:
        """A run-time loop. A pass is discarded and evaluated again until it fits what the loop carries."""
        context, entry = current(), self.state
        start, known = context.tick(), self._loop_shapes.setdefault(context.occurrence("loop"), {})
        shapes = _first_shapes([*assigned, *(x for x in self.fields if x.name in known)], entry, known)
        ruled_out = self.ruled_out
        self.loop_depth += 1
        for _ in range(_MAX_PASSES):
            mark, journal = context.builder.mark(), len(context.journal)
            self.enter(entry, ruled_out)
            widened = self._try_pass(entry, shapes, start, evaluate_pass)
            if not widened:
                self.loop_depth -= 1
                return shapes
            shapes |= widened
            known |= {
                v.name: shape for v, shape in widened.items() if isinstance(shape, Numbers | CopiedCompound)
            }
            context.builder.rewind(mark)
            context.undo(journal)
        cause = f"`{next(iter(widened)).name}` is another object on each pass of this run-time loop"
        raise CompileError(cause, "Unroll the loop with lc.comptime(...), or carry numbers and compounds.")

    def _try_pass(
        self, entry: State, shapes: dict[Variable, Shape], start: int, evaluate: Callable[[], object]
    ) -> dict[Variable, Shape]:
        """Gives the shapes that have turned out too narrow."""
        context, columns = current(), [JoinedVariable(*item) for item in shapes.items()]
        builder, site, widened = context.builder, context.builder.site, {}
        _require_joinable(columns)
        with builder.loop(joins.send(columns, entry)) as loop, self.inside(), suppress(PathEnded):
            header = joins.receive(columns, loop.params, entry)
            self.enter(dict(header), self.ruled_out)
            evaluate()
            context.parted, context.is_repeat, state = start, True, self.state
            # An object that the loop carries may have changed under the same name.
            for variable in dict.fromkeys([*shapes, *(v for v, _ in joins.differing([header, state]))]):
                if variable.born < start:
                    last = binding_in(state, variable)
                    if variable in shapes and variable in state:
                        last = state[variable] = last._replace(value=narrowed(last.value, self.ruled_out))
                    shape = shapes.get(variable) or Same(binding_in(header, variable).value)
                    if (wider := shape.widen(narrowed(last.value, self.ruled_out))) is not shape:
                        widened[variable] = wider
            builder.site = site
            builder.repeat(loop, [] if widened else joins.send(columns, state, is_repeat=True))
        self.enter(entry, self.ruled_out)
        return {
            v: shape.widen(binding_in(entry, v).value) if self.fields else shape
            for v, shape in widened.items()
        }


def _refuse_changed(exit: Exit, since: int, needed: set[int]) -> None:
    for container, tick, error in exit.changed:
        if tick > since and id(container) in needed:
            raise error()


def _require_joinable(columns: Iterable[JoinedVariable]) -> None:
    """Native code may read a field, so it cannot hold an error for later."""
    for variable, shape in columns:
        if type(variable) is Field and isinstance(shape, Clash):
            raise shape.conflict.error(f"`{variable.name}`")


def _first_shapes(
    assigned: Iterable[Variable], entry: State, known: dict[str, Shape]
) -> dict[Variable, Shape]:
    """Numbers that a loop assigns are run-time from the start. An inner loop resumes from `known`."""
    shapes = {}
    for variable in assigned:
        value = binding_in(entry, variable).value
        if variable.name in known and value is not UNBOUND:
            shapes[variable] = known[variable.name].widen(value)
        elif kind_of(value):
            shapes[variable] = Same(value).loosened()
    return shapes


def _not_taken(arms: list[range], exit: Exit) -> list[range]:
    ticks, kept = [arrival.tick for arrival in exit.arrivals], []
    for arm in arms:
        first = bisect.bisect_left(ticks, arm.start)
        if first == len(ticks) or ticks[first] not in arm:
            kept.append(arm)
    return kept
