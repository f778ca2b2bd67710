"""The formulas that count as an update of a loaded value."""

from collections.abc import Collection, Sequence

from lowering.ir import ops
from lowering.ir.folding import made_by
from lowering.ir.nodes import Instr, Value

_MAX_STEPS = 12
_OPERATORS = {ops.MUL, ops.DIV, ops.FLOORDIV, ops.MOD, ops.POW, ops.IPOW, ops.SHL, ops.SHR, ops.SELECT}
_OPERATORS |= {ops.ADD, ops.SUB, ops.AND, ops.OR, ops.XOR, ops.MIN, ops.MAX, ops.NE}
_BOUNDS = ({ops.MIN}, {ops.MAX}, {ops.MIN, ops.MAX}, {ops.LT, ops.SELECT})


def update_formula(load: Value, stored: Value) -> tuple[list[Instr], ops.Op | None] | None:
    """The steps and the operation, if what is stored is a sum with the load, or a short formula of it."""
    if (steps := _sum_with(load, stored, _MAX_STEPS)) is not None:
        return (steps, ops.ADD) if not steps or any(step.op is not ops.CONVERT for step in steps) else None
    steps = steps_between(load, stored)
    own = [step for step in steps if step.op is not ops.CONVERT]
    if not own or len(steps) > _MAX_STEPS:
        return None
    # A longer formula of floats is nearly always for a thread's own element, and must stay differentiable.
    if load.type.is_float and (own[-1].op not in _OPERATORS or len({x.site for x in own}) > 1):
        return (steps, None) if _is_bounded_sum(own) else None
    is_one_kind = all(x.type.is_bool or x.type.is_float == load.type.is_float for x in steps)
    return steps, _commuting(own, {load, *steps}) if is_one_kind else None


def is_sum(load: Value, value: Value) -> bool:
    return _sum_with(load, value, _MAX_STEPS) is not None


def _is_bounded_sum(steps: Sequence[Instr]) -> bool:
    """As in `min(a[k] + x, limit)`."""
    kinds = {step.op for step in steps}
    return steps[0].op in (ops.ADD, ops.SUB) and kinds - {steps[0].op} in _BOUNDS


def _sum_with(load: Value, value: Value, depth: int) -> list[Instr] | None:
    if value is load:
        return []
    is_like = value.type.is_float == load.type.is_float and value.type.bits >= max(load.type.bits, 8)
    if not (depth and is_like and isinstance(value, Instr) and value.serial > load.serial):
        return None
    for arg in value.args[: {ops.ADD: 2, ops.SUB: 1, ops.CONVERT: 1}.get(value.op, 0)]:
        if (steps := _sum_with(load, arg, depth - 1)) is not None:
            return None if value.args.count(arg) > 1 else [*steps, value]
    return None


def steps_between(load: Value, stored: Value) -> list[Instr]:
    later, pending = set[Instr](), [stored]
    while pending:
        value = pending.pop()
        if isinstance(value, Instr) and value.op.effect is ops.Effect.PURE and value.serial > load.serial:
            pending += () if value in later else value.args
            later.add(value)
    steps: list[Instr] = []
    for node in sorted(later, key=lambda node: node.serial):
        steps += [node] if any(arg is load or arg in steps for arg in node.args) else []
    return steps


def _commuting(steps: Sequence[Instr], changing: Collection[Value]) -> ops.Op | None:
    last = steps[-1]
    if last.op is ops.SELECT:  # as Python's and NumPy's functions choose between floats
        test, *arms = last.args
        if made_by(test, ops.LT) and {*test.args} == {*arms} and len(steps) == 2:
            return ops.MIN if test.args[0] is arms[0] else ops.MAX
        if len({step.site for step in steps}) > 1:
            return None
        return next((step.op for step in steps if step.op in (ops.MIN, ops.MAX)), None)
    taken = [arg in changing for arg in last.args]
    if len(steps) > 1 or all(taken):
        return None
    if last.op is ops.DIV:
        return ops.MUL if taken[0] else None
    return last.op if last.op in (ops.MUL, ops.AND, ops.OR, ops.XOR, ops.MIN, ops.MAX) else None
