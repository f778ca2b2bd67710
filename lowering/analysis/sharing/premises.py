"""What a proof may suppose about a launch.

A time loop launches one kernel with ever new bounds, as in `prange(k + 1, n)`. A proof for each would cost
far more than the launches. So it supposes only the *pattern* of a launch's numbers, which many share:
their order, and which choices and wrappings their intervals rule out.
"""

import itertools
from collections.abc import Collection, Mapping
from typing import NamedTuple

from lowering.analysis.ranges import Ranges
from lowering.ir import ops
from lowering.ir.nodes import Const, Instr, Value
from lowering.ir.types import I32

_NEAR = 3  # a difference below this is taken exactly, as it often comes from `k + 1`
_ZERO = Const(I32, 0)
_MAY_WRAP = {ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.SHL, ops.CONVERT}


class Comparison(NamedTuple):
    low: Value
    high: Value
    gap: int
    is_exact: bool  # otherwise the difference is at least that


class Relations(NamedTuple):
    orders: tuple[Comparison, ...] = ()
    choices: frozenset[tuple[Instr, bool]] = frozenset()
    never_wrap: frozenset[Instr] = frozenset()


def pattern_of(numbers: Mapping[Value, int], ranges: Ranges, instrs: Collection[Instr]) -> Relations:
    """`ranges` are those for these very numbers."""
    ordered = sorted({**numbers, _ZERO: 0}.items(), key=lambda item: item[1])
    orders = (
        Comparison(a, b, min(y - x, _NEAR), y - x < _NEAR)
        for (a, x), (b, y) in itertools.combinations(ordered, 2)
    )
    choices = ((node, _choice(ranges, node)) for node in instrs if node.op is ops.SELECT)
    decided = frozenset((node, choice) for node, choice in choices if choice is not None)
    arithmetic = (node for node in instrs if node.op in _MAY_WRAP and node.type.is_integer)
    return Relations(tuple(orders), decided, frozenset(n for n in arithmetic if not ranges.may_wrap(n)))


def _choice(ranges: Ranges, select: Instr) -> bool | None:
    low, high = ranges.operands.get(select, [(0, 1)])[0]
    return bool(low) if low == high else None


class Premises:
    def __init__(self, ranges: Ranges, pattern: Relations = Relations()) -> None:  # noqa: B008
        self.ranges, self.orders = ranges, pattern.orders
        self._choices, self._never_wrap = dict(pattern.choices), pattern.never_wrap

    def choice(self, select: Instr) -> bool | None:
        return self._choices.get(select, _choice(self.ranges, select))

    def may_wrap(self, node: Instr) -> bool:
        return node not in self._never_wrap and self.ranges.may_wrap(node)
