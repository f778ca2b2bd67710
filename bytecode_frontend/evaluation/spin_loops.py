"""Finds loops that wait for another thread and do nothing else."""

from collections.abc import Iterator

from lowering.ir import ops
from lowering.ir.nodes import Call, Function, Instr, Loop, Site, Space, functions, walk

_CAN_WAIT = ("load", "exchange", "compare_exchange")


def spin_loops(entry: Function) -> Iterator[Site | None]:
    for loop in (
        node for function in functions(entry) for node in walk(function.body) if isinstance(node, Loop)
    ):
        # A loop that carries a value, such as a counter, makes progress by itself.
        effects = [] if loop.params else [node for node in walk(loop.body) if _is_visible(node)]
        match effects:
            case [Instr(op=ops.ATOMIC) as atomic] if atomic.attr.atomic.kind in _CAN_WAIT:
                if not _reloads(loop, atomic):
                    yield atomic.site


def _is_visible(node: object) -> bool:
    if not isinstance(node, Instr):
        return isinstance(node, Call)
    return node.op in (ops.ATOMIC, ops.PRINT) or (
        node.op is ops.STORE and node.attr.region.space is Space.GLOBAL
    )


def _reloads(loop: Loop, atomic: Instr) -> bool:
    """A compare-and-swap that reads its expected value afresh is lock-free."""
    loads = (node for node in walk(loop.body) if isinstance(node, Instr) and node.op is ops.LOAD)
    return any(load.attr.region is atomic.attr.region for load in loads)
