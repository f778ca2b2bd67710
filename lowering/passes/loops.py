"""Recognises the loops that `for` makes."""

from lowering.ir import ops
from lowering.ir.folding import made_by
from lowering.ir.nodes import Const, If, Instr, Jump, Loop, Value


def is_counted(loop: Loop) -> bool:
    """Whether its first test compares a parameter that each pass moves by a constant."""
    test, latch = next((node for node in loop.body if isinstance(node, If)), None), loop.body[-1]
    if test is None or not isinstance(latch, Jump) or latch.target is not loop:
        return False
    if not (isinstance(test.condition, Instr) and test.condition.op in (ops.LT, ops.LE)):
        return False
    compared = set(map(_unconverted, test.condition.args))
    for param, step in zip(loop.params, map(_unconverted, latch.args), strict=True):
        if param in compared and made_by(step, ops.ADD) and isinstance(step.args[1], Const):
            return _unconverted(step.args[0]) is param
    return False


def _unconverted(value: Value) -> Value:
    while made_by(value, ops.CONVERT):
        value = value.args[0]
    return value
