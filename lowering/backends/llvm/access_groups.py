"""Finds the accesses that can be made together, as those to the components of one vector."""

from collections.abc import Sequence

from lowering.analysis.likely_strides import LikelyStrides
from lowering.analysis.uniformity import Uniformity
from lowering.ir import ops
from lowering.ir.nodes import Block, If, Instr, Loop, Node, Space
from lowering.ir.traversal import walk
from lowering.ir.types import BOOL, U8, Type

AccessGroup = list[Instr]
"""Accesses of one kind and type, at one offset, in the order of their displacements."""

ACCESSES = (ops.LOAD, ops.STORE, ops.ATOMIC)
_LONGEST = 16
_MAX_SPACING = 4
"""Up to this many scalars apart, as in an array of `float4`, wide accesses and shuffles beat a gather."""


def access_groups(nodes: Sequence[Node]) -> dict[Instr, AccessGroup]:
    """Each access is in one run, which is listed under its last: nothing before that needs it."""
    found: dict[Instr, AccessGroup] = {}
    nested = (node.body for node in walk(nodes) if isinstance(node, Block | If | Loop))
    for body in (nodes, *nested):
        run: AccessGroup = []
        for node in body:
            if not (isinstance(node, Instr) and _may_pass(node, run)):
                run = []
            if isinstance(node, Instr) and node.op in ACCESSES:
                run = found[node] = found.pop(run[-1]) if run else []
                run.append(node)
    return found


def stored_type(access: Instr) -> Type:
    type = access.args[1].type if access.op is ops.STORE else access.type
    return U8 if type is BOOL else type


def positions(run: AccessGroup) -> list[int]:
    """How many scalars each lies from the first."""
    return [(node.attr.displacement - run[0].attr.displacement) // stored_type(node).size for node in run]


def spacing(lanes: Uniformity | LikelyStrides, run: AccessGroup) -> int | None:
    """How many scalars apart a gang's neighbouring lanes access memory. None if they must gather."""
    stride, size = lanes.stride(run[0].args[0]), stored_type(run[0]).size
    if run[0].attr.region.space is Space.LOCAL:
        return 1 if stride == 0 else None
    most = _MAX_SPACING * min(len(run), 2)
    return (
        stride // size if stride is not None and stride % size == 0 and 0 <= stride <= most * size else None
    )


def _may_pass(node: Instr, run: AccessGroup) -> bool:
    """Whether `run` can wait until `node`, or take it in."""
    if not run or len(run) >= _LONGEST or any(arg in run for arg in node.args):
        return False
    if node.op not in ACCESSES:
        return node.op.effect in (ops.Effect.PURE, ops.Effect.PINNED)
    gap = node.attr.displacement - run[-1].attr.displacement
    return _kind(node) == _kind(run[-1]) and gap > 0 and gap % stored_type(node).size == 0


def _kind(access: Instr) -> tuple[object, ...]:
    return access.op, access.args[0], stored_type(access), access.attr.region, access.attr.atomic
