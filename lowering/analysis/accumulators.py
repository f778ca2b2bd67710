"""Finds the arrays that a kernel only adds to.

No thread can tell when such a sum arrives. So each core may add to a copy of its own, without atomics.
"""

from collections.abc import Sequence
from typing import NamedTuple

from lowering.ir import ops
from lowering.ir.nodes import Atomic, Block, Call, Function, If, Instr, Loop, Node, Region, Space
from lowering.ir.traversal import functions, is_access, operands, walk
from lowering.ir.types import Type

_SUPPOSED_PASSES = 3  # of a loop


class Accumulator(NamedTuple):
    type: Type
    additions: int  # by each thread, roughly


def accumulators(entry: Function) -> dict[Region, Accumulator]:
    nodes = [node for function in functions(entry) for node in walk(function.body)]
    used = {value for node in nodes for value in operands(node)}
    excluded = {region for node in nodes if isinstance(node, Call) for region in node.regions}
    for node in nodes:
        if is_access(node):
            if not _is_relaxed_addition(node) or node in used or node.attr.region.space is not Space.GLOBAL:
                excluded.add(node.attr.region)
    called = (node for function in functions(entry)[:-1] for node in walk(function.body))
    excluded.update(n.attr.region for n in called if is_access(n))
    found: dict[Region, Accumulator] = {}

    def visit(body: Sequence[Node], passes: int) -> None:
        for node in body:
            if isinstance(node, Block | If | Loop):
                visit(node.body, passes * _SUPPOSED_PASSES if isinstance(node, Loop) else passes)
            elif isinstance(node, Instr) and node.op is ops.ATOMIC:
                type, additions = found.get(node.attr.region, (node.type, 0))
                found[node.attr.region] = Accumulator(type, additions + passes)
                if type is not node.type:
                    excluded.add(node.attr.region)

    visit(entry.body, 1)
    return {region: accumulator for region, accumulator in found.items() if region not in excluded}


def _is_relaxed_addition(node: Instr) -> bool:
    return node.attr.atomic in (Atomic("add"), Atomic("add", scope="block"))
