"""Finds the values on which some effect depends."""

from collections import defaultdict
from collections.abc import Sequence

from lowering.ir import ops
from lowering.ir.nodes import Block, Call, Function, If, Instr, Jump, Loop, Node, Region, Value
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
    binds: dict[Region, list[Value]] = {}
    for node in walk(function.body):
        if isinstance(node, If | Call):
            pending += operands(node)
        elif isinstance(node, Instr) and node.op.effect not in _REMOVABLE:
            pending.append(node)
        elif isinstance(node, Instr) and node.op is ops.BIND:
            binds.setdefault(node.attr, []).append(node)

    def needed_by(value: Value) -> Sequence[Value] | None:
        if not isinstance(value, Instr):
            return incoming.get(value)
        # A launch takes a region's address without an offset that comes from its binding.
        return [*value.args, *binds.get(value.attr.region, ())] if value.op is ops.ADDRESS else value.args

    return reachable(pending, needed_by)
