"""Trades exact rounding for speed. Doing this here, not in LLVM, gives every target the same results."""

from collections import Counter

from lowering.ir import ops
from lowering.ir.folding import equals, made_by
from lowering.ir.module import Options
from lowering.ir.nodes import Const, Function, Instr, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.traversal import instructions_in, operands, walk

_MAX_REGROUPED = 3


class FuseArithmetic(Rewriter):
    def __init__(self, function: Function, options: Options) -> None:
        super().__init__(function)
        self._options = options
        self._uses = Counter(value for node in walk(function.body) for value in operands(node))
        self._divisions = Counter(
            node.args[1] for node in instructions_in(function.body) if node.op is ops.DIV
        )

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        fused = None
        if node.op in (ops.ADD, ops.SUB) and node.type.is_float and self._options.fuse_multiply_add:
            fused = self._multiply_add(node, args) or self._regroup(node, args)
        elif node.op is ops.DIV and self._options.fast_math:
            fused = self._divide(node, *args)
        return fused or super().instr(node, args)

    def _multiply_add(self, node: Instr, args: list[Value]) -> Value | None:
        emit = self.builder.emit
        products = [side for side in (1, 0) if made_by(args[side], ops.MUL)]
        if not products or args[0] is args[1]:
            return None
        side = min(products, key=lambda side: self._uses[node.args[side]])
        product, other = args[side], args[1 - side]
        assert isinstance(product, Instr)
        a, b = product.args
        if node.op is ops.SUB:
            a, other = (emit(ops.NEG, a), other) if side == 1 else (a, emit(ops.NEG, other))
        return emit(ops.MULADD, a, b, other)

    def _regroup(self, node: Instr, args: list[Value]) -> Value | None:
        """A sum of products starts with a plain multiplication, which can take in one more term."""
        if not self._options.fast_math or (node.op is ops.SUB and not isinstance(args[1], Const)):
            return None
        for side in (0, 1) if node.op is ops.ADD else (0,):
            total, term = args[side], args[1 - side]
            factors: list[list[Value]] = []
            while made_by(total, ops.MULADD) and len(factors) < _MAX_REGROUPED:
                *pair, total = total.args
                factors.append(pair)
            # A later term would make all the products wait for it.
            is_early = term.serial < total.serial
            if factors and made_by(total, ops.MUL) and is_early and self._uses[node.args[side]] == 1:
                term = term if node.op is ops.ADD else self.builder.emit(ops.NEG, term)
                for a, b in [total.args, *reversed(factors)]:
                    term = self.builder.emit(ops.MULADD, a, b, term)
                return term
        return None

    def _divide(self, node: Instr, a: Value, b: Value) -> Value | None:
        emit = self.builder.emit
        if made_by(b, ops.SQRT):
            return emit(ops.MUL, a, emit(ops.RSQRT, b.args[0]))
        if (isinstance(b, Const) or self._divisions[node.args[1]] > 1) and not equals(a, 1):
            return emit(ops.MUL, a, emit(ops.DIV, Const(b.type, 1), b))
        return None
