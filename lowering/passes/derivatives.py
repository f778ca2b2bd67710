"""Spells out the two operations that only differentiation tells from others."""

from lowering.ir import ops
from lowering.ir.folding import made_by
from lowering.ir.nodes import Function, Instr, Value, instructions
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import Term


def has_derivatives(entry: Function) -> bool:
    return any(node.op in (ops.TIMES, ops.STAND_IN) for node in instructions(entry))


class SettleDerivatives(Rewriter):
    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if node.op is ops.STAND_IN:
            return args[0]
        if node.op is ops.TIMES:
            product, is_zero = self._product(node)
            return product.unless(is_zero, 0).value
        if node.op is ops.ADD and made_by(node.args[1], ops.TIMES):  # as one masked multiply-add
            total, (product, is_zero) = Term(self.builder, args[0]), self._product(node.args[1])
            return (total + product).unless(is_zero, total).value
        return super().instr(node, args)

    def _product(self, node: Instr) -> tuple[Term, Term]:
        weight, partial = (Term(self.builder, value) for value in self.all(node.args))
        return weight * partial, weight.equals(0) | partial.equals(
            0
        ) if node.attr is ops.EITHER else weight.equals(0)
