"""Finds the values and the regions that change with a program's sources."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from lowering.analysis.liveness import phi_inputs
from lowering.autodiff.activity import NotDifferentiable, carriers
from lowering.host.routines import Routine, routine_of
from lowering.ir import ops
from lowering.ir.folding import made_by
from lowering.ir.nodes import Access, Call, Const, Instr, Node, Region, Space
from lowering.ir.traversal import accessed_value, is_access, reachable, walk
from lowering.ir.types import F16

ELSEWHERE = "containers and buffers"
"""The origin of any memory that has no other."""


class Memory(NamedTuple):
    """What the front end knows of it. Regions can overlap only if they have an origin in common."""

    origins: Mapping[Region, Collection[str]]
    sources: Collection[str]
    flows: Iterable[tuple[str, str]]  # through code that is not in the program
    unchanging: Collection[str]  # until the derivative has been computed


def holds_floats(node: Node) -> bool:
    """Whether it loads or stores one."""
    return is_access(node) and accessed_value(node).type.is_float


def varied(routines: Sequence[Routine], memory: Memory, is_checked: bool) -> set[Hashable]:
    """Values, origins and regions. Regions that may overlap are all varied or none is."""
    nodes = [node for routine in routines for node in walk(routine.function.body)]
    binds = [node for node in nodes if isinstance(node, Instr) and node.op is ops.BIND]
    # They are parts of Python's objects, which no shadow is kept for.
    unowned = {x.attr for x in binds if isinstance(x.args[1], Const) and x.attr not in memory.origins}
    same: list[tuple[Hashable, Hashable]] = [
        (x.attr, x.args[0].attr.region) for x in binds if made_by(x.args[0], ops.ADDRESS)
    ]
    for region in {node.attr.region for node in nodes if is_access(node)} - unowned:
        if region.space is Space.GLOBAL:
            same += [(region, origin) for origin in memory.origins.get(region) or [ELSEWHERE]]
    same += [(a, b) for origins in memory.origins.values() for a in origins for b in origins]
    onward = defaultdict[Hashable, list[Hashable]](list)
    for routine in routines:
        for param, args in phi_inputs(routine.function.body).items():
            for arg in args:
                onward[arg].append(param)
    for start, end in (*same, *(pair[::-1] for pair in same), *memory.flows, *_flows(nodes)):
        onward[start].append(end)
    found = reachable(list[Hashable](memory.sources), onward.get)
    for node in nodes:
        if is_checked and isinstance(node, Instr):
            _require_differentiable(node, found, unowned)
    return {x for x in found if not hasattr(x, "type") or x.type.is_float}


def _flows(nodes: Iterable[Node]) -> Iterable[tuple[Hashable, Hashable]]:
    for node in nodes:
        if isinstance(node, Call):
            yield from ((arg, result) for arg in node.args for result in node.results if result.type.is_float)
        elif not isinstance(node, Instr) or node.op in (ops.EXTERN, ops.PRINT, ops.FAIL):
            continue
        elif node.op is ops.INVOKE:
            yield from zip(node.args, node.attr.function.params, strict=True)
        elif node.op is ops.RESULT:
            yield routine_of(node).function.results[node.attr], node
        elif not isinstance(node.attr, Access):
            yield from ((arg, node) for arg in carriers(node))
        elif holds_floats(node):
            yield from ((arg, node.attr.region) for arg in node.args[1:])
            yield from [(node.attr.region, node)] * (node.op is not ops.STORE)


def _require_differentiable(node: Instr, found: set[Hashable], unowned: Collection[Region]) -> None:
    given = [arg for arg in node.args if arg in found]
    is_stored = isinstance(node.attr, Access) and accessed_value(node) in given
    if any(not x.type.is_float for x in given) and (node.type.is_float or is_stored) and node in found:
        raise NotDifferentiable(
            "a float that is taken as bits", "To make it a constant, use lc.detach.", node.site
        )
    lent = (
        x.attr.region for x in node.args if made_by(x, ops.ADDRESS) and x.attr.region.space is Space.LOCAL
    )
    if (node.op is ops.EXTERN and (given or not found.isdisjoint(lent))) or (
        is_stored and node.attr.region in unowned
    ):
        what = "handing a number to CPython or to a library"
        raise NotDifferentiable(
            what, "Pass or return it in an array, or use lc.detach for a constant.", node.site
        )
    if holds_floats(node) and node.attr.region in found:
        if node.attr.atomic and (kind := node.attr.atomic.kind) != "add":
            raise NotDifferentiable(f"lc.atomic_{kind}", "Use plain loads and stores.", node.site)
        if accessed_value(node).type is F16:
            raise NotDifferentiable("an array of f16", "Keep it as f32.", node.site)
