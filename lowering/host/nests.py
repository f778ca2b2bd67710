"""Finds the loops inside a parallel loop whose iterations could become threads too."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from lowering.analysis.loops import counted_loop, defined_in
from lowering.host.speculation import is_poll
from lowering.ir import ops
from lowering.ir.nodes import Const, If, Instr, Jump, Loop, Node, Value
from lowering.ir.traversal import operands, walk

MAX_LEVELS = 3  # as a dispatch has axes

_REPEATABLE = (ops.Effect.PURE, ops.Effect.PINNED, ops.Effect.READ, ops.Effect.FAULT)


class Level(NamedTuple):
    """A loop that counts by one, between bounds that are known before the parallel loop starts."""

    loop: Loop
    counter: Value
    start: Value
    limit: Value
    test: If

    @property
    def one_pass(self) -> list[Node]:
        """Without the test, and the jump at its end."""
        return [node for node in self.loop.body[:-1] if node is not self.test]


def inner_levels(outermost: Loop, body: Sequence[Node], reduced: Collection[Value], most: int) -> list[Level]:
    """`reduced` has all the values that the reductions pass through.

    Each thread will run the code around a level again, so that must change nothing. Whether the iterations
    are independent is for the dependence analysis to say.
    """
    levels, own = list[Level](), defined_in(outermost)
    while len(levels) + 1 < min(most, MAX_LEVELS) and len(loops := [*_loops(body)]) == 1:
        (loop,), counted = loops, counted_loop(loops[0])
        if counted is None:
            break
        level = Level(loop, counted.counter, counted.start, counted.limit, counted.test)
        has_known_bounds = all(is_invariant(bound, own) for bound in (level.start, level.limit))
        if not (has_known_bounds and _stands_alone(level, body, reduced)):
            break
        levels.append(level)
        body = level.one_pass
    return levels


def _loops(body: Sequence[Node]) -> Iterator[Loop]:
    for node in body:
        yield from [node] if isinstance(node, Loop) else _loops(getattr(node, "body", ()))


def is_invariant(value: Value, own: Collection[object]) -> bool:
    if isinstance(value, Const) or value not in own:
        return True
    is_pure = (
        isinstance(value, Instr) and value.op.effect is ops.Effect.PURE and value.op is not ops.INEXACT_IF
    )
    return is_pure and all(is_invariant(arg, own) for arg in value.args)  # type: ignore[attr-defined]


def _stands_alone(level: Level, body: Sequence[Node], reduced: Collection[Value]) -> bool:
    loop, inside = level.loop, {*walk(level.one_pass)}
    latch, around = loop.body[-1], [node for node in walk(body) if node not in inside]
    if not (isinstance(latch, Jump) and latch.target is loop):
        return False
    if any(isinstance(node, Jump) and node.target not in inside for node in inside):
        return False
    if any(param is not level.counter and param not in reduced for param in loop.params):
        return False
    instrs = [
        node
        for node in around
        if isinstance(node, Instr) and node.op is not ops.PARALLEL and not is_poll(node)
    ]
    if any(
        node.op.effect not in _REPEATABLE or node.op in (ops.BIND, ops.COORDINATE) or node in reduced
        for node in instrs
    ):
        return False
    made, users = defined_in(loop), (node for node in around if node not in (latch, level.test))
    return all(value in reduced or value not in made for node in users for value in operands(node))
