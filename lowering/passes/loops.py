"""Recognises the loops that `for` makes."""

from lowering.ir import ops
from lowering.ir.folding import is_exact, made_by
from lowering.ir.nodes import Call, Const, If, Instr, Jump, Loop, Value, walk

_FEW_PASSES = 1024


def steps(loop: Loop) -> dict[Value, int]:
    """The integer parameters that each pass moves by a constant."""
    latch, found = loop.body[-1], {}
    if isinstance(latch, Jump) and latch.target is loop:
        for param, moved in zip(loop.params, map(_unconverted, latch.args), strict=True):
            if made_by(moved, ops.ADD) and isinstance(step := moved.args[1], Const) and param.type.is_integer:
                if _unconverted(moved.args[0]) is param:
                    found[param] = step.value
    return found


def is_counted(loop: Loop) -> bool:
    """Whether its first test compares such a parameter."""
    test = next((node.condition for node in loop.body if isinstance(node, If)), None)
    if not (isinstance(test, Instr) and test.op in (ops.LT, ops.LE)):
        return False
    return not steps(loop).keys().isdisjoint(map(_unconverted, test.args))


def is_brief(loop: Loop) -> bool:
    """Whether it counts up between two constants that are close, with no loop or call inside."""
    first = next((node for node in loop.body if isinstance(node, If)), None)
    if not (first and made_by(test := first.condition, ops.LE) and isinstance(limit := test.args[0], Const)):
        return False
    counter = _unconverted(test.args[1])
    if steps(loop).get(counter) != 1 or any(isinstance(node, Loop | Call) for node in walk(loop.body)):
        return False
    start = loop.args[loop.params.index(counter)]
    return isinstance(start, Const) and limit.value <= min(start.value + _FEW_PASSES, counter.type.max)


def _unconverted(value: Value) -> Value:
    """Looks through widening."""
    while made_by(value, ops.CONVERT) and is_exact(value.args[0].type, value.type):
        value = value.args[0]
    return value
