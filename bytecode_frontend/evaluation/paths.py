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
from bytecode_frontend.evaluation.liveness import alive
from bytecode_frontend.evaluation.shapes import CopiedCompound, Numbers, Same
from bytecode_frontend.evaluation.variables import (
    UNBOUND,
    Binding,
    PartlyBound,
    State,
    Unjoinable,
    Variable,
    binding_in,
)
from bytecode_frontend.values.arithmetic import fault_if, logical_not
from bytecode_frontend.values.context import current
from bytecode_frontend.values.join_shape import Shape
from bytecode_frontend.values.kinds import AnyNumber
from bytecode_frontend.values.numbers import Number, kind_of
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


@dataclass(eq=False)
class Exit:
    label: Label
    arms: int  # how many were open when it was
    bypassed: int  # how many arms had been bypassed when it was opened
    arrivals: list[Arrival] = field(default_factory=list)
    changed: list[tuple[object, Callable[[], Exception]]] = field(default_factory=list)
    """Containers changed since a path arrived, and the error if one is still needed here."""


class Paths:
    """Of one IR function."""

    def __init__(self, is_call_controlled: Callable[[], bool] = lambda: False) -> None:
        self.state: State = {}
        self.stacks: list[list[Any]] = []  # of the frames being evaluated
        self.exits: list[Exit] = []
        self.arms: list[int] = []  # the tick at which each open arm or loop began
        self.loop_depth = 0
        self._is_call_controlled = is_call_controlled
        self._loop_shapes: dict[Hashable, dict[str, Shape]] = {}

    def is_controlled(self) -> bool:
        """Whether it depends on run-time values that a thread gets here."""
        return bool(self.arms) or any(exit.arrivals for exit in self.exits) or self._is_call_controlled()

    # Variables

    def bind(self, variable: Variable, value: object, site: Site | None = None) -> None:
        self.state[variable] = Binding(value, site, current().tick(), self.state.get(variable))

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
        if value is UNBOUND:
            cause = f"`{name}` is read before it is assigned"
            raise CompileError(cause, f"Give `{name}` a value before this line.")
        return value

    # Branches

    @contextmanager
    def arm(self, condition: Number) -> Iterator[None]:
        """What is evaluated inside runs if `condition` holds, and must leave."""
        context, state = current(), dict(self.state)
        with context.builder.when(condition.ir), self.inside() as start, suppress(PathEnded):
            yield
        context.bypassed.append(range(start, context.tick()))
        self.state = state

    @contextmanager
    def inside(self) -> Iterator[int]:
        """What is evaluated here may run any number of times."""
        self.arms.append(current().tick())
        yield self.arms[-1]
        self.arms.pop()

    def open(self) -> Exit:
        self.exits.append(Exit(current().builder.label(), len(self.arms), len(current().bypassed)))
        return self.exits[-1]

    def leave(self, exit: Exit, operands: Sequence[object], site: Site | None = None) -> None:
        context = current()
        tick = context.tick()
        since = self.arms[exit.arms] if len(self.arms) > exit.arms else tick
        bindings = [Binding(value, site or context.builder.site, tick) for value in operands]
        exit.arrivals.append(Arrival(context.builder.jump(exit.label), self.state, bindings, tick, since))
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
            self.state, operands = arrivals[0].state, [binding.value for binding in arrivals[0].operands]
        for variable in dead:
            self.state.pop(variable, None)
        if arms := context.bypassed[exit.bypassed :]:
            context.bypassed[exit.bypassed :] = _not_taken(
                [*arms, range(arrivals[-1].tick + 1, context.tick())], exit
            )
        if exit.changed:
            self._refuse_changed(exit, operands)
        return operands

    def _join(self, exit: Exit, dead: Collection[Variable], name: str) -> list[Any]:
        builder, states = current().builder, [arrival.state for arrival in exit.arrivals]
        slots = [Variable("", 0) for _ in exit.arrivals[0].operands]
        if name:
            slots[-1].name = name
        for arrival in exit.arrivals:
            arrival.state.update(zip(slots, arrival.operands, strict=True))
        columns, since = [], exit.arrivals[0].since
        for variable, bindings in joins.differing(states):
            if variable not in dead:
                columns.append(joins.column(variable, bindings, states, since))
            elif not variable.is_read and (conflict := joins.rivalry(variable, bindings, states, since)):
                raise conflict.error(variable.name)
        for arrival in exit.arrivals:
            with builder.before(arrival.jump):
                arrival.jump.args = joins.send(columns, arrival.state)
        self.state = joins.receive(columns, builder.land(exit.label), states[-1])
        operands = [self.state.pop(slot).value for slot in slots]
        for operand in operands:
            if isinstance(operand, Unjoinable):
                raise operand.error("this result")
        return operands

    def _refuse_changed(self, exit: Exit, operands: list[object]) -> None:
        needed = alive([operands, self.stacks], self.state)
        for container, error in exit.changed:
            if id(container) in needed:
                raise error()

    def split(self, index: AnyNumber, count: int, evaluate: Callable[[int], object]) -> object:
        """Evaluate each case of a run-time `index`, which is below `count`, and join the results."""
        exit = self.open()
        for case in range(count - 1):
            with self.arm(index == case):
                self.leave(exit, [evaluate(case)])
        with self.inside(), suppress(PathEnded):
            self.leave(exit, [evaluate(count - 1)])
        return self.land(exit)[0]

    # Loops

    def repeat(
        self, assigned: Iterable[Variable], evaluate_pass: Callable[[], object]
    ) -> dict[Variable, Shape]:
        """A run-time loop. A pass is discarded and evaluated again until it fits what the loop carries."""
        context, entry = current(), self.state
        start, known = context.tick(), self._loop_shapes.setdefault(context.occurrence("loop"), {})
        shapes = _first_shapes(assigned, entry, known)
        self.loop_depth += 1
        for _ in range(_MAX_PASSES):
            mark, journal = context.builder.mark(), len(context.journal)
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
        builder, columns = current().builder, [JoinedVariable(*item) for item in shapes.items()]
        site, widened = builder.site, {}
        with builder.loop(joins.send(columns, entry)) as loop, self.inside(), suppress(PathEnded):
            header = joins.receive(columns, loop.params, entry)
            self.state = dict(header)
            evaluate()
            for variable, (first, last) in joins.differing([header, self.state]):
                shape = shapes.get(variable) or Same(first.value)
                if variable.born < start and (wider := shape.widen(last.value)) is not shape:
                    widened[variable] = wider
            builder.site = site
            builder.repeat(loop, [] if widened else joins.send(columns, self.state))
        return widened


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
