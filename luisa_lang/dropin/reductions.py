"""Shows that a parallel loop only adds to a variable, or the like, so that each thread can keep its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from bytecode_frontend.errors import CompileError
from lowering.analysis.liveness import live_values, phi_inputs
from lowering.ir import ops
from lowering.ir.folding import made_by
from lowering.ir.nodes import Const, Function, If, Instr, Jump, Loop, Node, Region, Site, Value
from lowering.ir.traversal import operands, phis, walk

UFUNCS: dict[ops.Op, np.ufunc] = {
    ops.ADD: np.add,
    ops.MUL: np.multiply,
    ops.MIN: np.minimum,
    ops.MAX: np.maximum,
    ops.AND: np.bitwise_and,
    ops.OR: np.bitwise_or,
    ops.XOR: np.bitwise_xor,
}
_OVERFLOW_TESTS = {*ops.OVERFLOW_TESTS.values()}
_MARKS = (ops.CAST, ops.EXACT, ops.INEXACT_IF)
_NEUTRAL = {ops.ADD: 0, ops.MUL: 1, ops.XOR: 0}  # for the others, each thread may start from the host's value


def carried_error(name: str, site: Site | None) -> CompileError:
    return CompileError(
        f"`{name}` carries a value from one iteration of this parallel loop to another",
        f"Use `range`, or only reduce it: {name} += x, {name} *= x, "
        f"{name} = min({name}, x) or {name} = max({name}, x).",
        site,
    )


class Reductions:
    """Of a kernel that stores each thread's partial results in `partials`."""

    def __init__(self, kernel: Function, partials: Region) -> None:
        self._partials, self._sources = partials, phi_inputs(kernel.body)
        self._users: dict[Value, list[Node]] = defaultdict(list)
        self._loops: dict[Value, Loop] = {}
        live = live_values(kernel)
        for node in walk(kernel.body):
            is_ignored = isinstance(node, Instr) and (node not in live or node.op in _OVERFLOW_TESTS)
            for value in () if is_ignored else operands(node):
                self._users[value].append(node)
            if isinstance(node, Loop):
                self._loops.update(dict.fromkeys(node.params, node))

    def prepare(self, name: str, root: Value, site: Site | None) -> ops.Op:
        """The operation of the variable that a thread's outermost loop carries as `root`."""
        self._name, self._site = name, site
        running, pending, steps = {root}, [root], list[Node]()
        while pending:
            value = pending.pop()
            for user in self._users[value]:
                steps.append(user)
                found = {x for x in _fed_by(user, value) if x not in running}
                running |= found
                pending += found
        loop = self._loops[root]
        position = loop.params.index(root)
        kinds = {op: step for step in steps if (op := self._operation(step, running))}
        arriving = [x for value in running for x in self._sources.get(value, ())[value is root :]]
        if len(kinds) > 1 or not running.issuperset(arriving):
            raise carried_error(name, site)
        op = next(iter(kinds), ops.ADD)
        if op in _NEUTRAL:
            loop.args[position] = Const(root.type, _NEUTRAL[op])
        return op

    def _operation(self, step: Node, running: set[Value]) -> ops.Op | None:
        if isinstance(step, Jump | Loop):
            return None
        if isinstance(step, Instr):
            is_running = [arg in running for arg in step.args]
            if step.op in _MARKS or (step.op is ops.STORE and step.attr.region is self._partials):
                return None
            if (step.op in UFUNCS and sum(is_running) == 1) or (
                step.op is ops.SUB and is_running == [True, False]
            ):
                return ops.ADD if step.op is ops.SUB else step.op
            if step.op is ops.SELECT and is_running == [False, True, True]:
                return None
            choices = self._users[step] if step.op is ops.LT else [step]
            if (
                choices
                and len(found := {_extremum(choice, running) for choice in choices}) == 1
                and None not in found
            ):
                return found.pop()
        raise carried_error(self._name, getattr(step, "site", None) or self._site)


def _fed_by(user: Node, value: Value) -> Sequence[Value]:
    if isinstance(user, Jump | Loop):
        target = user.target if isinstance(user, Jump) else user
        return [param for param, arg in zip(phis(target), user.args, strict=True) if arg is value]
    return [user] if isinstance(user, Instr) and user.op not in (ops.LT, ops.STORE) else []


def _extremum(choice: Node, running: set[Value]) -> ops.Op | None:
    """As the builtins choose between floats."""
    if isinstance(choice, If) or not (made_by(choice, ops.SELECT) and made_by(choice.args[0], ops.LT)):  # type: ignore[arg-type]
        return None
    test, *arms = choice.args
    assert isinstance(test, Instr)
    if sum(arm in running for arm in arms) != 1:
        return None
    compared, chosen = [*map(_identity, test.args)], [*map(_identity, arms)]
    return ops.MIN if compared == chosen else ops.MAX if compared == chosen[::-1] else None


def _identity(value: Value) -> Any:
    return value.value if isinstance(value, Const) else value
