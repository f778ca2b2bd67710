"""Bounds the exponents of provisional f32 values, to find those that may leave f32's range."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from lowering.analysis.dataflow import DataFlow
from lowering.ir import ops
from lowering.ir.float_bounds import is_non_negative
from lowering.ir.folding import made_by
from lowering.ir.nodes import Const, Instr, Value


class Exponents(NamedTuple):
    """Unless a number is zero, infinite or NaN, its size lies between these powers of two."""

    low: float
    high: float


_ANY_F32 = Exponents(-149, 128)
_UNBOUNDED = Exponents(-math.inf, math.inf)
_FADED = -160  # a little below the range, which halving any f32 would reach
_HARMLESS_FACTOR = 10  # up to this exponent, what has underflowed stays negligible


def _sum(a: Exponents, b: Exponents) -> Exponents:
    """Cancellation is exact, and only two numbers near the top can add up to more than it."""
    return Exponents(_ANY_F32.low, max(a.high, b.high) + (min(a.high, b.high) > 100))


def _either(*options: Exponents) -> Exponents:
    return Exponents(min(x.low for x in options), max(x.high for x in options))


def _within(low: float, high: float) -> Callable[..., Exponents]:
    return lambda *_: Exponents(low, high)


_RULES: dict[ops.Op, Callable[..., Exponents]] = {
    ops.ADD: _sum,
    ops.SUB: _sum,
    ops.HYPOT: _sum,
    ops.MUL: lambda a, b: Exponents(a.low + b.low, a.high + b.high),
    ops.DIV: lambda a, b: Exponents(a.low - b.high, a.high - b.low),
    ops.SQRT: lambda a: Exponents(a.low / 2, a.high / 2),
    ops.CBRT: lambda a: Exponents(a.low / 3, a.high / 3),
    **dict.fromkeys((ops.NEG, ops.ABS, ops.MIN, ops.MAX, ops.SELECT), _either),
    **dict.fromkeys((ops.LOG, ops.LOG2, ops.LOG10), _within(-26, 8)),
    **dict.fromkeys((ops.SIN, ops.TANH, ops.ERF, ops.ASIN, ops.ACOS, ops.ATAN, ops.ATAN2), _within(-149, 2)),
    ops.COS: _within(-31, 0),
    ops.ERFC: _within(-math.inf, 1),
    **dict.fromkeys((ops.EXPM1, ops.SINH, ops.COSH, ops.LGAMMA), _within(-149, math.inf)),
    **dict.fromkeys((ops.EXP, ops.EXP2, ops.POW, ops.TGAMMA, ops.FMA), _within(*_UNBOUNDED)),
}
"""Any other operation stays within the range."""

_KEEP_NEGLIGIBLE = {ops.ADD, ops.SUB, ops.NEG, ops.ABS, ops.MIN, ops.MAX, ops.SELECT}


def _may_cancel(value: Value) -> bool:
    """As `1 - p` does, to a zero that an f64 would not have."""
    return made_by(value, ops.SUB) or (made_by(value, ops.ADD) and not is_non_negative(value))


class Magnitudes:
    def __init__(self, flow: DataFlow, provisional: Collection[Value]) -> None:
        self._exponents: dict[Value, Exponents] = {}
        self._of_math: set[Value] = set()  # the others come from typed integers, and follow IEEE's rules
        self.fading: set[Value] = set()
        """What a join gives, if a number that has underflowed may come through it."""
        joins = {join: sources for join, sources in flow.sources.items() if join in provisional}
        while True:
            for node in flow.instrs:
                if node in provisional:
                    self._visit(node)
            found = {join for join, sources in joins.items() if self._may_have_faded(sources)}
            if found == self.fading:
                break
            self.fading = found
            self._of_math |= found
            self._exponents.update(dict.fromkeys(found, Exponents(-math.inf, _ANY_F32.high)))

    def _may_have_faded(self, values: Sequence[Value]) -> bool:
        return any(self._of(x).low < _FADED for x in self._parts([(value, True) for value in values])[1])

    def _visit(self, node: Instr) -> None:
        if node.attr is ops.PROVISIONAL:
            source = node.args[0].type
            self._exponents[node] = _ANY_F32 if source.is_float else Exponents(0, source.bits)
            self._of_math.update([node] if source.is_float else [])
            return
        # What has left the range is tested itself, so what follows may suppose that it has not.
        operands = [self._of(arg) for arg in node.args if arg.type.is_float]
        operands = [Exponents(max(low, _ANY_F32.low), min(high, _ANY_F32.high)) for low, high in operands]
        self._exponents[node] = _RULES[node.op](*operands) if node.op in _RULES else _ANY_F32
        self._of_math.update([node] if not self._of_math.isdisjoint(node.args) else [])

    def _of(self, value: Value) -> Exponents:
        if isinstance(value, Const) and value.value and math.isfinite(value.value):
            return Exponents(math.log2(abs(value.value)), math.log2(abs(value.value)))
        return self._exponents.get(value, _ANY_F32)

    def risks(self, values: Sequence[Value], comparison: Instr | None) -> tuple[list[Value], list[Value]]:
        """The parts of their formulas that may overflow, and those whose underflow would be magnified."""
        is_close_call = comparison is not None and not any(map(self._is_threshold, values))
        return self._parts([(value, is_close_call) for value in values])

    def _parts(self, pending: list[tuple[Value, bool]]) -> tuple[list[Value], list[Value]]:
        large: dict[Value, None] = {}
        small: dict[Value, None] = {}
        seen = set()
        while pending:
            value, is_magnified = item = pending.pop()
            if item in seen or value not in self._of_math:
                continue
            seen.add(item)
            low, high = self._of(value)
            large.update({value: None} if high > _ANY_F32.high else {})
            small.update({value: None} if is_magnified and (low < _ANY_F32.low or _may_cancel(value)) else {})
            if isinstance(value, Instr) and value.attr is not ops.PROVISIONAL:
                pending += ((arg, is_magnified or self._magnifies(value, arg)) for arg in value.args)
        return list(large), list(small)

    @staticmethod
    def _is_threshold(value: Value) -> bool:
        return isinstance(value, Const) and abs(value.value) > 1e-30

    def _magnifies(self, node: Instr, operand: Value) -> bool:
        if node.op is ops.MUL:
            return self._of(node.args[node.args[0] is operand]).high > _HARMLESS_FACTOR
        if node.op is ops.DIV:
            return operand is node.args[1] or self._of(node.args[1]).low < -_HARMLESS_FACTOR
        return node.op not in _KEEP_NEGLIGIBLE
