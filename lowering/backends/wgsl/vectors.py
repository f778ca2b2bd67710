"""Finds the stores that fill one of an array's vectors, so that they become a single one."""

import itertools
from collections.abc import Iterator

from lowering.backends.wgsl.memory import IN_VECTOR
from lowering.ir import ops
from lowering.ir.nodes import Block, Function, If, Instr, Loop, Node
from lowering.ir.traversal import walk


def whole_stores(function: Function) -> Iterator[list[Instr]]:
    """Each list is in the order of the components, and only arithmetic lies between its stores."""
    nested = (node.body for node in walk(function.body) if isinstance(node, Block | If | Loop))
    for body in (function.body, *nested):
        effects = (x for x in body if not (isinstance(x, Instr) and x.op.effect is ops.Effect.PURE))
        for vector, group in itertools.groupby(effects, _stored_vector):
            stores = [node for node in group if vector and isinstance(node, Instr)]
            if stores and [x.attr.displacement for x in stores] == [*range(stores[0].attr.region.width)]:
                yield stores


def _stored_vector(node: Node) -> object:
    if isinstance(node, Instr) and node.op is ops.STORE and node.attr.remark is IN_VECTOR:
        return node.attr.region, node.args[0]
    return None
