"""Recognises the numbers that a loop only accumulates, so that its iterations can be split among threads."""

import math
from collections import defaultdict
from collections.abc import Sequence

from lowering.analysis.liveness import phi_inputs
from lowering.ir import ops
from lowering.ir.folding import made_by
from lowering.ir.nodes import Const, If, Instr, Jump, Loop, Node, Value
from lowering.ir.traversal import operands, phis, walk
from lowering.ir.types import Type

_COMBINED_BY = {op: op for op in (ops.ADD, ops.MUL, ops.MIN, ops.MAX, ops.AND, ops.OR, ops.XOR)}
_COMBINED_BY |= {ops.SUB: ops.ADD, ops.DIV: ops.MUL}


def identity(op: ops.Op, type: Type) -> Const:
    least, most = (-math.inf, math.inf) if type.is_float else (type.min, type.max)
    return Const(type, {ops.MUL: 1, ops.AND: -1, ops.MIN: most, ops.MAX: least}.get(op, 0))


class Reductions:
    def __init__(self, loop: Loop, body: Sequence[Node]) -> None:
        """`body` is that of the loop, without its exit."""
        self._loop, self._incoming = loop, phi_inputs(body)
        self._users: dict[Value, list[Value | If]] = defaultdict(list)
        for node in walk(body):
            receivers = (
                phis(node.target if isinstance(node, Jump) else node)
                if isinstance(node, Jump | Loop)
                else None
            )
            for position, value in enumerate(operands(node)):
                self._users[value].append(receivers[position] if receivers else node)  # type: ignore[arg-type]

    def is_unread(self, param: Value) -> bool:
        return not self._users[param]

    def operation(self, param: Value) -> ops.Op | None:
        """The one that combines two threads' results. None unless `param` is only accumulated into."""
        chain, pending, tests = {param}, [param], set[Instr]()
        while pending:
            for user in self._users[pending.pop()]:
                if isinstance(user, If) or (user in self._loop.params and user is not param):
                    return None
                if isinstance(user, Instr) and user.op is ops.LT:
                    tests.add(user)
                elif user not in chain:
                    chain.add(user)
                    pending.append(user)
        found = {_step(x, chain) for x in chain if isinstance(x, Instr)}
        is_closed = all(chain.issuperset(self._incoming[x]) for x in chain if not isinstance(x, Instr))
        is_closed &= all(x in chain and made_by(x, ops.SELECT) for test in tests for x in self._users[test])
        return found.pop() if is_closed and len(found) == 1 else None


def _step(node: Instr, chain: set[Value]) -> ops.Op | None:
    if node.op is ops.SELECT:  # as Python's `min` and `max` choose
        test, *arms = node.args
        if not made_by(test, ops.LT) or {*test.args} != {*arms} or chain.issuperset(arms):
            return None
        return ops.MIN if test.args[0] is arms[0] else ops.MAX
    taken = [arg in chain for arg in node.args]
    is_in_place = taken == [True, False] or (taken == [False, True] and _COMBINED_BY.get(node.op) is node.op)
    return _COMBINED_BY.get(node.op) if is_in_place else None
