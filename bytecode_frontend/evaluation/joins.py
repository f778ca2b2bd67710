"""Joins the states of several paths, by the table of the language reference."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bytecode_frontend.evaluation import twins
from bytecode_frontend.evaluation.alias_analysis import Alias, Origin
from bytecode_frontend.evaluation.leaf_shapes import Clash
from bytecode_frontend.evaluation.shapes import is_same, shape_of
from bytecode_frontend.evaluation.variables import Binding, State, Unjoinable, Variable, binding_in
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.context import current
from bytecode_frontend.values.join_shape import Copies, Shape
from bytecode_frontend.values.references import Reference
from lowering.ir import ops
from lowering.ir.nodes import Region, Space, Value


class JoinedVariable(NamedTuple):
    """A variable, and how it crosses a join."""

    variable: Variable
    shape: Shape


def differing(states: Sequence[State]) -> Iterable[tuple[Variable, list[Binding]]]:
    for variable in dict.fromkeys(variable for state in states for variable in state):
        bindings = [binding_in(state, variable) for state in states]
        if any(binding is not bindings[0] for binding in bindings):
            yield variable, bindings


def column(
    variable: Variable, bindings: Sequence[Binding], states: Sequence[State], since: int
) -> JoinedVariable:
    conflict = rivalry(variable, bindings, states, since)
    return JoinedVariable(variable, Clash(conflict) if conflict else shape_of([b.value for b in bindings]))


def rivalry(
    variable: Variable, bindings: Sequence[Binding], states: Sequence[State], since: int
) -> Unjoinable | None:
    """The error for a name that paths, parted `since`, have each bound to another persistent object."""
    if not variable.name or sum(_region(binding.value) is not None for binding in bindings) < 2:
        return None
    shared = [b.value for v, b in states[0].items() if all(state.get(v) is b for state in states)]
    held = {_region(leaf) for leaf in pytrees.leaves(shared)}
    rivals: list[Binding] = []
    for binding in bindings:
        region = _region(binding.value)
        is_persistent = region is not None and (region.space is Space.GLOBAL or region in held)
        is_new = not any(is_same(binding.value, rival.value) for rival in rivals)
        is_own = binding.tick > since and not any(other.follows(binding) for other in bindings)
        if is_persistent and is_new and is_own:
            rivals.append(binding)
    if len(rivals) < 2:
        return None
    first, second = sorted(rivals[:2], key=lambda binding: binding.site.position[2:3] if binding.site else ())
    return Unjoinable(
        lambda _: Origin(variable.name, first.value._noun_, second.site).rival_error(first.site)
    )


def _region(value: object) -> Region | None:
    return value._place_.home if isinstance(value, Reference) else None


def send(columns: Iterable[JoinedVariable], state: State, is_repeat: bool = False) -> list[Value]:
    """What one path passes to the join. Notes which compounds and objects are copied on the way."""
    context, sent, aliases, objects = current(), [], [], []
    builder, site = context.builder, context.builder.site
    handler, context.handler = context.handler, None  # a conversion for a join is none of Python's
    for variable, shape in columns:
        binding, copies = binding_in(state, variable), Copies()
        builder.site = binding.site or site
        sent += shape.send(binding.value, copies)
        origins = ((cells, Origin(variable.name, noun, builder.site)) for *cells, noun in copies.scalars)
        aliases += [Alias(source, copy, origin) for (source, copy), origin in origins]
        objects += copies.objects
    builder.site, context.handler = site, handler
    if aliases:
        builder.emit(ops.NOTE, attr=tuple(aliases))
    twins.link(objects, is_repeat)
    return sent


def receive(columns: Iterable[JoinedVariable], values: Sequence[Value], state: State) -> State:
    """`state`, with what has come through the join."""
    remaining, joined = iter(values), dict(state)
    for variable, shape in columns:
        earlier = binding_in(state, variable)
        joined[variable] = Binding(shape.receive(remaining), earlier.site, current().tick(), earlier)
    return joined
