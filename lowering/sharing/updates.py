"""Recognises the stores that update an element from its own value, as `a[k] += v` does."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from lowering.ir import ops
from lowering.ir.folding import made_by
from lowering.ir.nodes import (
    Access,
    Block,
    Call,
    Const,
    Function,
    If,
    Instr,
    Loop,
    Node,
    Region,
    Space,
    Value,
    instructions,
)
from lowering.passes.effects import effects, is_write, may_wait

_MAX_STEPS = 12
_NEARBY_LOADS = 64  # as many as a large compound has scalars
_OPERATORS = {ops.MUL, ops.DIV, ops.FLOORDIV, ops.MOD, ops.POW, ops.IPOW, ops.SHL, ops.SHR, ops.SELECT}
_OPERATORS |= {ops.ADD, ops.SUB, ops.AND, ops.OR, ops.XOR, ops.MIN, ops.MAX, ops.NE}


class Update(NamedTuple):
    load: Instr
    store: Instr
    steps: Sequence[Instr]  # from the loaded value to the stored one; none if it is only put back
    op: ops.Op | None  # updates with the same one commute, up to rounding
    crossed: Collection[Region]  # the other arrays that are written between the two


def is_synchronising(node: Instr) -> bool:
    """Whether other threads' accesses may be ordered by it."""
    if node.op is ops.ATOMIC:
        return may_wait(node) or bool(node.attr.atomic.order != "relaxed")
    return node.op in (ops.FENCE, ops.PAUSE) or node.op.effect is ops.Effect.CONVERGENT


def updates(function: Function) -> list[Update]:
    return list(_Finder(function).body(function.body, []))


def formula(load: Value, stored: Value) -> tuple[list[Instr], ops.Op | None] | None:
    """The steps and the operation, if the one is a sum with the other, or a single operator on it."""
    if (steps := _sum_with(load, stored, _MAX_STEPS)) is not None:
        return (steps, ops.ADD) if not steps or any(step.op is not ops.CONVERT for step in steps) else None
    steps = steps_between(load, stored)
    own = [step for step in steps if step.op is not ops.CONVERT]
    if not own or len(steps) > _MAX_STEPS or own[-1].op not in _OPERATORS or len({x.site for x in own}) > 1:
        return None
    is_one_kind = all(x.type.is_bool or x.type.is_float == load.type.is_float for x in steps)
    return steps, _commuting(own, {load, *steps}) if is_one_kind else None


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
        if made_by(test, ops.LT) and {*test.args} == {*arms}:
            return ops.MIN if test.args[0] is arms[0] else ops.MAX
        return next((step.op for step in steps if step.op in (ops.MIN, ops.MAX)), None)
    taken = [arg in changing for arg in last.args]
    if len(steps) > 1 or all(taken):
        return None
    if last.op is ops.DIV:
        return ops.MUL if taken[0] else None
    return last.op if last.op in (ops.MUL, ops.AND, ops.OR, ops.XOR, ops.MIN, ops.MAX) else None


def _is_sparse(access: Instr) -> bool:
    """Such an element is activated between its load and its store, by atomics that leave its value alone."""
    offset = access.args[0]
    while made_by(offset, ops.ADD) or made_by(offset, ops.CONVERT):
        offset = offset.args[0]
    return made_by(offset, ops.ELEMENT)


class _Finder:
    def __init__(self, function: Function) -> None:
        self._written = effects(function)[function].writes
        self._equal: dict[tuple[Value, Value], bool] = {}

    def body(self, nodes: Sequence[Node], loads: list[tuple[Instr, set[Region]]]) -> Iterator[Update]:
        """`loads` still have the value of their element, and each has the arrays written since."""
        for node in nodes:
            if isinstance(node, If):
                inner = list(loads)
                yield from self.body(node.body, inner)
                loads[:] = [load for load in loads if load in inner]
            elif isinstance(node, Block):
                yield from self.body(node.body, loads)
            elif isinstance(node, Loop):
                yield from self.body(node.body, [])
                self._forget_all(node, loads)
            elif isinstance(node, Call):
                self._forget_all(node, loads)
            elif isinstance(node, Instr):
                yield from self._instr(node, loads)

    def _instr(self, node: Instr, loads: list[tuple[Instr, set[Region]]]) -> Iterator[Update]:
        if is_synchronising(node):
            loads[:] = [x for x in loads if _is_sparse(x[0]) and node.op is not ops.BARRIER]
        if not isinstance(node.attr, Access) or node.attr.region.space not in (Space.GLOBAL, Space.SHARED):
            return
        region = node.attr.region
        if node.op is ops.LOAD and region in self._written and not region.is_owned:
            loads[:] = [*loads[-_NEARBY_LOADS:], (node, set())]
        for load, crossed in loads if node.op is ops.STORE else ():
            if load.type is node.args[1].type and self._distance(load, node) == 0:
                if found := formula(load, node.args[1]):
                    yield Update(load, node, *found, frozenset(crossed))
                    break
        if is_write(node):
            loads[:] = [(load, crossed) for load, crossed in loads if self._is_apart(load, node)]
            for _, crossed in loads:
                crossed.add(region)

    def _forget_all(self, node: Loop | Call, loads: list[tuple[Instr, set[Region]]]) -> None:
        if loads:
            part = Function("", body=[node])
            written = effects(part)[part].writes
            waits = any(map(is_synchronising, instructions(part)))
            stores = [x for x in instructions(part) if is_write(x) and _is_sparse(x)]
            loads[:] = [
                (load, crossed)
                for load, crossed in loads
                if (not stores if _is_sparse(load) else not waits and load.attr.region not in written)
            ]
            for _, crossed in loads:
                crossed |= written

    def _distance(self, a: Instr, b: Instr) -> int | None:
        """In bytes, if they are parts of one element."""
        is_one = a.attr.region is b.attr.region and self._is_equal(a.args[0], b.args[0])
        return b.attr.displacement - a.attr.displacement if is_one else None

    def _is_apart(self, load: Instr, write: Instr) -> bool:
        if load.attr.region is not write.attr.region or (_is_sparse(load) and not _is_sparse(write)):
            return True
        distance = self._distance(load, write)
        return distance is not None and not -write.args[-1].type.size < distance < load.type.size

    def _is_equal(self, a: Value, b: Value) -> bool:
        """Also when an index is loaded twice, as in `a[k[i]] = a[k[i]] + 1`."""
        if isinstance(a, Const) and isinstance(b, Const):
            return bool(a.value == b.value)
        if a is b or not (isinstance(a, Instr) and isinstance(b, Instr) and (a.op, a.type) == (b.op, b.type)):
            return a is b
        if a.op is ops.ELEMENT:
            return a.attr is b.attr and all(map(self._is_equal, a.args[1:], b.args[1:]))
        if (a, b) not in self._equal:
            if a.op is ops.LOAD:
                is_like = a.attr[:2] == b.attr[:2] and a.attr.region not in self._written
            else:
                is_like = a.op.effect in (ops.Effect.PURE, ops.Effect.PINNED)
            self._equal[a, b] = is_like and all(map(self._is_equal, a.args, b.args))
        return self._equal[a, b]
