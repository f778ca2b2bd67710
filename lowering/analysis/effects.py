"""Which regions a function reads and writes, through its calls too."""

from typing import NamedTuple

from lowering.analysis.loops import is_counted
from lowering.ir import ops
from lowering.ir.nodes import Call, Function, Input, Instr, Loop, Node, Region, Space, Value
from lowering.ir.traversal import functions, instructions, is_access, operands, regions_of, walk


class Effects(NamedTuple):
    reads: set[Region]
    writes: set[Region]

    def at(self, call: Call) -> "Effects":
        """A callee's effects as its caller sees them."""
        actual = dict(zip(call.function.regions, call.regions, strict=True))
        reads, writes = (
            {actual.get(r, r) for r in side if r in actual or r.space in (Space.GLOBAL, Space.SHARED)}
            for side in self
        )
        return Effects(reads, writes)


def effects(entry: Function) -> dict[Function, Effects]:
    found: dict[Function, Effects] = {}
    for function in functions(entry):
        reads, writes = found[function] = Effects(set(), set())
        for node in walk(function.body):
            if isinstance(node, Call):
                inner = found[node.function].at(node)
                reads |= inner.reads
                writes |= inner.writes
            elif is_access(node):
                if node.op is not ops.STORE:
                    reads.add(node.attr.region)
                if is_write(node):
                    writes.add(node.attr.region)
    return found


def is_write(node: Instr) -> bool:
    return node.op is ops.STORE or (node.op is ops.ATOMIC and node.attr.atomic.kind != "load")


def is_cooperative(node: Node) -> bool:
    """Whether it is a barrier or a warp operation."""
    return isinstance(node, Instr) and node.op.effect is ops.Effect.CONVERGENT


def may_wait(node: Instr) -> bool:
    """Whether a loop around it may be waiting for another thread."""
    return node.op is ops.ATOMIC and node.attr.atomic.kind in ("load", "exchange", "compare_exchange")


def can_fault(function: Function) -> bool:
    return any(node.op is ops.FAIL for node in instructions(function))


def ambient(entry: Function) -> dict[Function, list[Input | Region]]:
    """The inputs and arrays that each function, or one that it calls, uses without being passed them."""
    found: dict[Function, list[Input | Region]] = {}
    for function in functions(entry):
        mentioned: list[Value | Region] = []
        for node in walk(function.body):
            mentioned += [*operands(node), *regions_of(node)]
            mentioned += found[node.function] if isinstance(node, Call) else ()
        found[function] = [
            item
            for item in dict.fromkeys([*mentioned, *function.results])
            if isinstance(item, Input)
            or (isinstance(item, Region) and item.space is Space.GLOBAL and item not in function.regions)
        ]
    return found


def may_be_waiting(loop: Loop) -> bool:
    """Only a loop that hears from other threads can be waiting for one that has failed."""
    inside = {node for node in walk(loop.body) if isinstance(node, Instr | Call)}
    if any(isinstance(node, Call) or may_wait(node) for node in inside):
        return True
    used = {value for node in walk(loop.body) for value in operands(node)}
    # An atomic whose result is dropped only tells. A barrier or a fence lets plain loads hear.
    kinds = {n.op.effect for n in inside if isinstance(n, Instr) and (n.op is not ops.ATOMIC or n in used)}
    return bool(kinds & {ops.Effect.ATOMIC, ops.Effect.CONVERGENT}) and not is_counted(loop)
