"""The transposes of the warp operations. The lanes that have made one together reverse it together."""

from lowering.ir import ops
from lowering.ir.module import LANE
from lowering.ir.nodes import Const, Instr
from lowering.ir.terms import Term
from lowering.ir.types import BOOL, I32, U32


def across(op: ops.Op, value: Term) -> Term:
    """The sum, the least or the greatest over the active lanes."""
    return Term(value.builder, value.builder.emit(ops.WARP_REDUCE, value.value, attr=op))


def _ballot(condition: Term) -> Term:
    return Term(condition.builder, condition.builder.emit(ops.BALLOT, condition.value, type=U32))


def _from_lane(value: Term, lane: Term) -> Term:
    return Term(value.builder, value.builder.emit(ops.SHUFFLE, value.value, lane.value, type=value.type))


def operand_adjoint(node: Instr, adjoint: Term, operands: list[Term]) -> Term:
    """What the adjoints of a warp operation's results add to that of this lane's first operand."""
    own = Term(adjoint.builder, LANE)
    if node.op is not ops.WARP_REDUCE:
        return _from_readers(adjoint, operands[1] if node.op is ops.SHUFFLE else None)
    total = across(ops.ADD, adjoint)
    if node.attr is ops.ADD:
        return total
    winners = _ballot(operands[0].equals(across(node.attr, operands[0])))
    return total.like(0).unless(winners.apply(ops.CTZ).to(I32).equals(own), total)


def _from_readers(adjoint: Term, source: Term | None) -> Term:
    """The sum over the lanes that have this one as their `source`, or without that, over the higher ones."""
    builder = adjoint.builder
    own, done = Term(builder, LANE), builder.label()
    with builder.loop([_ballot(Term(builder, Const(BOOL, True))).value, adjoint.like(0).value]) as loop:
        waiting, total = (Term(builder, param) for param in loop.params)
        with builder.when(waiting.equals(0).value):
            builder.jump(done, [total.value])
        lane = waiting.apply(ops.CTZ).to(I32)
        has_read = own < lane if source is None else _from_lane(source, lane).equals(own)
        total = total.unless(has_read, total + _from_lane(adjoint, lane))
        builder.repeat(loop, [(waiting & waiting - 1).value, total.value])
    return Term(builder, builder.land(done)[0])
