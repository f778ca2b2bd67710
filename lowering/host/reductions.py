"""Recognises the numbers that a loop only accumulates, so that its iterations can be split among threads."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lowering.analysis.liveness import phi_inputs
from lowering.ir import ops
from lowering.ir.folding import made_by
from lowering.ir.nodes import Const, If, Inexact, Instr, Jump, Loop, Node, Site, Value
from lowering.ir.traversal import operands, phis, reachable, walk
from lowering.ir.types import Type

_COMBINED_BY = {op: op for op in (ops.ADD, ops.MUL, ops.MIN, ops.MAX, ops.AND, ops.OR, ops.XOR)}
_COMBINED_BY |= {ops.SUB: ops.ADD, ops.DIV: ops.MUL}


class Step(NamedTuple):
    """How two threads' results are combined."""

    op: ops.Op
    check: Inexact | None  # if the result must not wrap


def identity(op: ops.Op, type: Type) -> Const:
    least, most = (-math.inf, math.inf) if type.is_float else (type.min, type.max)
    return Const(type, {ops.MUL: 1, ops.AND: -1, ops.MIN: most, ops.MAX: least}.get(op, 0))


class Reductions:
    def __init__(self, loop: Loop, body: Sequence[Node]) -> None:
        """`body` is that of the loop, without its exit."""
        self._loop, self._incoming = loop, phi_inputs(body)
        self._users: dict[Value, list[Value | If]] = defaultdict(list)
        for node in (x for x in walk(body) if getattr(x, "op", None) is not ops.PARALLEL):
            receivers = (
                phis(node.target if isinstance(node, Jump) else node)
                if isinstance(node, Jump | Loop)
                else None
            )
            for position, value in enumerate(operands(node)):
                self._users[value].append(receivers[position] if receivers else node)  # type: ignore[arg-type]

    def is_unread(self, param: Value) -> bool:
        return not self._users[param]

    def misuse(self, param: Value) -> Site | None:
        """Where a value that is no reduction is used, or else first read."""
        users = sorted(reachable(self._users[param], self._users.get), key=lambda x: getattr(x, "serial", 0))  # type: ignore[arg-type]
        chain = {param, *users}
        wrong = (x for x in users if isinstance(x, Instr) and not _step(x, chain))  # type: ignore[arg-type]
        return getattr(next(wrong, next((x for x in users if isinstance(x, Instr)), None)), "site", None)

    def chain(self, param: Value) -> tuple[set[Value], set[Instr]]:
        """What is computed from `param`, and its comparisons. Empty if a branch or a later pass sees it."""
        chain, pending, tests = {param}, [param], set[Instr]()
        while pending:
            for user in self._users[pending.pop()]:
                if isinstance(user, If) or (user in self._loop.params and user is not param):
                    return set(), set()
                if isinstance(user, Instr) and user.op is ops.LT:
                    tests.add(user)
                elif user not in chain:
                    chain.add(user)
                    pending.append(user)
        return chain, tests

    def restarts(self, param: Value) -> set[Instr]:
        """The steps of a `min` or `max` that take a new float if it is NaN, and so forget the others."""
        chain, _ = self.chain(param)
        choices = (x for x in chain if made_by(x, ops.SELECT) and x.type.is_float)
        return {x for x in choices if x.args[2] not in chain}

    def operation(self, param: Value) -> Step | None:
        """None unless `param` is only accumulated into."""
        chain, tests = self.chain(param)
        found = {_step(x, chain) for x in chain if isinstance(x, Instr)}
        if param.type.is_bool and not found:  # a flag, which some iterations set
            given = {x for phi in chain for x in self._incoming[phi]} - chain
            truths = {x.value if isinstance(x, Const) else None for x in given}
            is_flag = len(truths) == 1 and None not in truths
            return Step(ops.OR if truths.pop() else ops.AND, None) if is_flag else None
        is_closed = all(chain.issuperset(self._incoming[x]) for x in chain if not isinstance(x, Instr))
        is_closed &= all(x in chain and made_by(x, ops.SELECT) for test in tests for x in self._users[test])
        checks = (x.attr for x in chain if isinstance(x, Instr) and isinstance(x.attr, Inexact))
        op = found.pop() if is_closed and len(found) == 1 else None
        return None if op is None else Step(op, next(checks, None))


def _step(node: Instr, chain: set[Value]) -> ops.Op | None:
    if node.op is ops.SELECT:  # as Python's `min` and `max` choose
        test, *arms = node.args
        if not made_by(test, ops.LT) or {*test.args} != {*arms} or chain.issuperset(arms):
            return None
        return ops.MIN if test.args[0] is arms[0] else ops.MAX
    taken = [arg in chain for arg in node.args]
    is_in_place = taken == [True, False] or (taken == [False, True] and _COMBINED_BY.get(node.op) is node.op)
    return _COMBINED_BY.get(node.op) if is_in_place else None
