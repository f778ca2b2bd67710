"""Finds the values on which some effect depends."""

from collections import defaultdict
from collections.abc import Sequence

from lowering.ir import ops
from lowering.ir.nodes import Block, Call, Function, If, Instr, Jump, Loop, Node, Value
from lowering.ir.traversal import operands, phis, reachable, walk

_REMOVABLE = (ops.Effect.PURE, ops.Effect.PINNED, ops.Effect.READ)


def phi_inputs(body: Sequence[Node]) -> dict[Value, list[Value]]:
    """For each result of a block and parameter of a loop, the values that it can receive."""
    found = defaultdict(list)
    for node in walk(body):
        if isinstance(node, Jump | Loop):
            target: Block | Loop = node.target if isinstance(node, Jump) else node
            for param, arg in zip(phis(target), node.args, strict=True):
                found[param].append(arg)
    return found


def live_values(function: Function) -> set[Value]:
    """The operations with an effect, and all that they depend on."""
    incoming, pending = phi_inputs(function.body), list(function.results)
    for node in walk(function.body):
        if isinstance(node, If | Call):
            pending += operands(node)
        elif isinstance(node, Instr) and node.op.effect not in _REMOVABLE:
            pending.append(node)
    return reachable(pending, lambda value: value.args if isinstance(value, Instr) else incoming.get(value))
