"""Checks that a custom rule is linear in its cotangents, as transposing it requires."""

from collections.abc import Sequence

from lowering.autodiff.activity import Flows, NotDifferentiable, prepared
from lowering.ir import ops
from lowering.ir.nodes import Call, Function, Instr, Value
from lowering.ir.traversal import walk

_ALWAYS = frozenset({ops.ADD, ops.SUB, ops.NEG, ops.SELECT, ops.STORE, ops.PRINT})
_PRODUCTS = frozenset({ops.MUL, ops.TIMES, ops.FMA, ops.MULADD})


def _is_linear(node: Instr, varies: list[bool]) -> bool:
    if node.op in _PRODUCTS:
        return not (varies[0] and varies[1])
    if node.op is ops.DIV:
        return not varies[1]
    return node.op in _ALWAYS or (node.op is ops.CONVERT and node.type.is_float)


def require_linear(function: Function, inputs: Sequence[Value]) -> None:
    varied = Flows(function).varied(inputs)
    for node in walk(function.body):
        if isinstance(node, Call) and not varied.isdisjoint(node.args):
            callee = prepared(node.function)
            require_linear(
                callee, [x for x, arg in zip(callee.params, node.args, strict=True) if arg in varied]
            )
        elif isinstance(node, Instr) and any(varies := [arg in varied for arg in node.args]):
            if not _is_linear(node, varies):
                what = "in forward mode, an @lc.custom_vjp rule that is not linear in its cotangent"
                raise NotDifferentiable(what, "Use lc.grad or lc.vjp.", node.site)
