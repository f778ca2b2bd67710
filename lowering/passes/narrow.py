"""Uses intervals: decides comparisons, computes 64-bit integers in 32 bits, and cheapens division."""

from collections.abc import Collection, Sequence

from lowering.analysis.intervals import FALSE, Interval
from lowering.analysis.ranges import Ranges, has_rule
from lowering.ir import ops
from lowering.ir.folding import made_by
from lowering.ir.module import MEMBER, Triple
from lowering.ir.nodes import Const, Function, Instr, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.types import BOOL, I32, I64, U32, UNSIGNED, Type

_WIDTH_INDEPENDENT = {ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.ABS, ops.MIN, ops.MAX, ops.AND, ops.OR}
_WIDTH_INDEPENDENT |= {ops.FLOORDIV, ops.MOD, *ops.COMPARISONS}
_BITWISE = {ops.AND, ops.OR, ops.XOR}
_MODULAR = {*_BITWISE, ops.ADD, ops.SUB, ops.MUL}
_MAX_DEPTH = 4
_UNSIGNED_DIVISION = {ops.FLOORDIV: ops.QUOT, ops.MOD: ops.REM}


def _is_narrow(value: Value) -> bool:
    if isinstance(value, Const):
        return value.type is I64 and I32.holds(value.value, value.value)
    return value.type is I64 and made_by(value, ops.CONVERT) and value.args[0].type is I32


class NarrowIntegers(Rewriter):
    def __init__(self, function: Function, proven: Collection[Instr], block: Triple) -> None:
        """`proven` holds the comparisons that the launch has shown to be false."""
        super().__init__(function)
        self._proven = proven
        self._ranges = Ranges(
            function.body, {member: (0, side - 1) for member, side in zip(MEMBER, block, strict=True)}
        )

    def carrier(self, value: Value) -> Type:
        interval = self._ranges.defined.get(value)
        return I32 if value.type is I64 and interval and I32.holds(*interval) else value.type

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if node in self._proven:
            return Const(BOOL, False)
        if node.op in ops.HINTS:
            return args[0]
        intervals = self._ranges.operands.get(node)
        if intervals is None:
            return super().instr(node, args)
        if node.op in ops.OVERFLOW_TESTS.values():
            return Const(BOOL, False) if self._ranges.defined[node] == FALSE else super().instr(node, args)
        fits = args[0].type is I64 and all(I32.holds(*interval) for interval in intervals)
        if node.op is ops.CONVERT and fits:
            return self.builder.convert(self.builder.convert(args[0], I32), node.type)
        if not has_rule(node):
            return super().instr(node, args)
        low, high = self._ranges.defined[node]
        if low == high and node.op.effect is ops.Effect.PURE:
            return Const(node.type, low)
        if node.type is I64 and not fits and U32.holds(low, high) and self._needs_low_words(node, intervals):
            return self.builder.convert(self.builder.emit(node.op, *map(self._low_word, args)), I64)
        fits |= node.op in ops.COMPARISONS and all(map(_is_narrow, args))  # as a loop's counter has become
        op, type = node.op, I32 if fits and I32.holds(low, high) else args[0].type
        if op not in _WIDTH_INDEPENDENT:
            return super().instr(node, args)
        if op in _UNSIGNED_DIVISION and intervals[0][0] >= 0 and intervals[1][0] > 0:
            op, type = _UNSIGNED_DIVISION[op], UNSIGNED[type.bits]
        result = self.builder.emit(op, *(self.builder.convert(arg, type) for arg in args), attr=node.attr)
        if (result.type, node.type) == (I32, I64) and low >= I32.min // 2:
            return self.builder.emit(ops.CONVERT, result, type=I64, attr=ops.FAR_FROM_MIN)
        return self.builder.convert(result, node.type)

    @staticmethod
    def _needs_low_words(node: Instr, intervals: Sequence[Interval]) -> bool:
        """Whether 32 bits of each operand suffice for a result of no more, as in a masked hash."""
        is_shift = node.op is ops.SHR and all(U32.holds(*interval) for interval in intervals)
        return is_shift or node.op in _BITWISE

    def _low_word(self, value: Value, depth: int = _MAX_DEPTH) -> Value:
        if depth and isinstance(value, Instr) and value.op in _MODULAR and value.type is I64:
            return self.builder.emit(value.op, *(self._low_word(arg, depth - 1) for arg in value.args))
        return self.builder.convert(value, U32)
