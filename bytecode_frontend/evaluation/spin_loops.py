"""Finds loops that wait for another thread and do nothing else."""

from collections.abc import Iterator

from lowering.analysis.effects import may_wait
from lowering.ir import ops
from lowering.ir.nodes import Call, Function, Instr, Loop, Site, Space
from lowering.ir.traversal import functions, instructions_in, walk


def spin_loops(entry: Function) -> Iterator[Site | None]:
    nodes = (node for function in functions(entry) for node in walk(function.body))
    for loop in (node for node in nodes if isinstance(node, Loop)):
        # A loop that carries a value, such as a counter, makes progress by itself.
        match [] if loop.params else [node for node in walk(loop.body) if _is_visible(node)]:
            case [Instr() as atomic] if may_wait(atomic) and not _reloads(loop, atomic):
                yield atomic.site


def _is_visible(node: object) -> bool:
    if not isinstance(node, Instr):
        return isinstance(node, Call)
    is_global_store = node.op is ops.STORE and node.attr.region.space is Space.GLOBAL
    return is_global_store or node.op in (ops.ATOMIC, ops.PRINT, ops.EXTERN)


def _reloads(loop: Loop, atomic: Instr) -> bool:
    """A compare-and-swap that reads its expected value afresh is lock-free."""
    loads = (node for node in instructions_in(loop.body) if node.op is ops.LOAD)
    return any(load.attr.region is atomic.attr.region for load in loads)
