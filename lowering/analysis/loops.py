"""Recognises the loops that `for` makes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lowering.ir import ops
from lowering.ir.folding import is_exact, made_by
from lowering.ir.nodes import Block, Call, Const, Function, If, Instr, Jump, Loop, Node, Value
from lowering.ir.traversal import instructions_in, is_access, walk

_FEW_PASSES = 1024
_SHORT_BODY = 100
_AFFINE = (ops.ADD, ops.SUB, ops.MUL, ops.SHL, ops.CONVERT, ops.VALID)
_SUPPOSED_PASSES = 16  # of a loop whose bounds are not constants


class CountedLoop(NamedTuple):
    """A loop's first `if` leaves it once `counter`, which rises by one, has reached `limit`."""

    counter: Value
    start: Value
    limit: Value  # it fits the counter's type
    test: If


def defined_in(loop: Loop) -> set[object]:
    """Its nodes and their values, and itself."""
    found: set[object] = set()
    for node in walk([loop]):
        found.update([node], getattr(node, "results", ()), getattr(node, "params", ()))
    return found


def induction_steps(loop: Loop) -> dict[Value, Value]:
    """What each pass adds to an integer parameter, where that is one addition."""
    latch, found = loop.body[-1], {}
    if isinstance(latch, Jump) and latch.target is loop:
        for param, moved in zip(loop.params, map(strip_widening, latch.args), strict=True):
            if param.type.is_integer and made_by(moved, ops.ADD) and strip_widening(moved.args[0]) is param:
                found[param] = strip_widening(moved.args[1])
    return found


def constant_steps(loop: Loop) -> dict[Value, int]:
    """The moves by a constant."""
    return {param: step.value for param, step in induction_steps(loop).items() if isinstance(step, Const)}


def invariant_steps(loop: Loop) -> dict[Value, Value]:
    """Those that are the same in each pass."""
    inside = defined_in(loop)
    return {param: step for param, step in induction_steps(loop).items() if step not in inside}


def is_counted(loop: Loop) -> bool:
    """Whether its first test compares an integer that moves evenly."""
    test = next((node.condition for node in loop.body if isinstance(node, If)), None)
    if test is not None and made_by(test, ops.NOT):
        test = test.args[0]
    if not (isinstance(test, Instr) and test.op in (ops.LT, ops.LE)):
        return False
    return not invariant_steps(loop).keys().isdisjoint(map(strip_widening, test.args))


def counted_loop(loop: Loop) -> CountedLoop | None:
    test = next((node for node in loop.body if isinstance(node, If)), None)
    if test is None:
        return None
    if made_by(test.condition, ops.LE):
        limit, counter = map(strip_widening, test.condition.args)
    elif made_by(test.condition, ops.NOT) and made_by(test.condition.args[0], ops.LT):
        counter, limit = map(strip_widening, test.condition.args[0].args)
    else:
        return None
    if constant_steps(loop).get(counter) != 1:
        return None
    fits = (
        counter.type.holds(limit.value, limit.value)
        if isinstance(limit, Const)
        else is_exact(limit.type, counter.type)
    )
    return CountedLoop(counter, loop.args[loop.params.index(counter)], limit, test) if fits else None


def increments(function: Function) -> set[Value]:
    """The additions that advance a signed counter which is below its limit, and so cannot overflow."""
    found: set[Value] = set()
    for loop in walk(function.body):
        if (
            isinstance(loop, Loop)
            and (counted := counted_loop(loop))
            and isinstance(latch := loop.body[-1], Jump)
        ):
            moved = latch.args[loop.params.index(counted.counter)]
            if moved.type.is_signed and moved in loop.body[loop.body.index(counted.test) :]:
                found.add(moved)
    return found


def running_sums(function: Function) -> set[Value]:
    """The additions to a float that a loop carries."""
    carried = {
        x for loop in walk(function.body) if isinstance(loop, Loop) for x in loop.params if x.type.is_float
    }
    addends = {ops.ADD: slice(2), ops.SUB: slice(1), ops.MULADD: slice(2, 3)}
    instrs = (node for node in instructions_in(function.body) if node.op in addends)
    return {node for node in instrs if not carried.isdisjoint(node.args[addends[node.op]])}


def is_innermost(loop: Loop) -> bool:
    return not any(isinstance(node, Loop | Call) for node in walk(loop.body))


def has_small_trip_count(loop: Loop) -> bool:
    """Whether it counts between two constants that are close, with no loop or call inside."""
    match counted_loop(loop):
        case CountedLoop(start=Const(value=start), limit=Const(value=limit)):
            return limit - start <= _FEW_PASSES and is_innermost(loop)
    return False


def likely_passes(loop: Loop) -> int:
    match counted_loop(loop):
        case CountedLoop(start=Const(value=start), limit=Const(value=limit)):
            return max(int(limit - start), 1)
    return _SUPPOSED_PASSES


def with_passes(body: Sequence[Node], passes: int = 1) -> Iterator[tuple[Node, int]]:
    """Every node, with an estimate of how often a thread runs it."""
    pending = [(iter(body), passes)]
    while pending:
        nodes, passes = pending[-1]
        for node in nodes:
            yield node, passes
            if isinstance(node, Block | If | Loop):
                pending.append(
                    (iter(node.body), passes * likely_passes(node) if isinstance(node, Loop) else passes)
                )
                break
        else:
            pending.pop()


def has_32_bit_trip_count(loop: Loop) -> bool:
    """Whether it counts in 32 bits, with no loop or call inside."""
    counted = counted_loop(loop)
    return counted is not None and counted.counter.type.bits <= 32 and is_innermost(loop)


def walks_an_array(loop: Loop) -> bool:
    """Whether each pass is short and goes on to another element, so that the array's size bounds its time."""
    counted = counted_loop(loop)
    if counted is None or not has_32_bit_trip_count(loop) or len([*walk(loop.body)]) > _SHORT_BODY:
        return False
    moving = {counted.counter}
    for node in loop.body:
        if is_access(node) and node.args[0] in moving:
            return True
        if isinstance(node, Instr) and node.op in _AFFINE and not moving.isdisjoint(node.args):
            moving.add(node)
    return False


def strip_widening(value: Value) -> Value:
    """Looks through widening."""
    while made_by(value, ops.CONVERT) and is_exact(value.args[0].type, value.type):
        value = value.args[0]
    return value
