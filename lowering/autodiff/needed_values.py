"""Which of the original values the reverse sweep reads. Only those must be kept or computed again."""

import functools
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence

from lowering.analysis.effects import is_cooperative
from lowering.analysis.liveness import phi_inputs
from lowering.autodiff.activity import contents_of
from lowering.autodiff.rules import RULES, Gate
from lowering.ir import ops
from lowering.ir.builder import Builder
from lowering.ir.nodes import Access, Call, If, Instr, Jump, Node, Space, Value
from lowering.ir.terms import Term
from lowering.ir.traversal import reachable, walk
from lowering.ir.types import BOOL, F64


def always_fails(body: Sequence[Node]) -> bool:
    return not any(isinstance(node, Jump) for node in walk(body))


@functools.cache
def _read_for(op: ops.Op, operand: int) -> set[int]:
    """The positions, among the result and the operands, from which one partial is computed."""
    builder = Builder()
    values = [Value(BOOL if (op, n) == (ops.SELECT, 1) else F64) for n in range(1 + (op.arity or 0))]
    partial = RULES[op](*(Term(builder, value) for value in values))[operand]
    partial = partial.is_open if isinstance(partial, Gate) else partial
    edges: dict[Value, Sequence[Value]] = {
        node: node.args for node in builder.body if isinstance(node, Instr)
    }
    used = reachable([partial.value] if isinstance(partial, Term) else [], edges.get)
    return {n for n, value in enumerate(values) if value in used}


def is_active(node: Node, active: Collection[Hashable]) -> bool:
    """Whether it has a part in the reverse sweep, apart from what is nested in it."""
    if isinstance(node, Instr):
        return (
            contents_of(node) if isinstance(node.attr, Access) and node.op is not ops.LOAD else node
        ) in active
    if isinstance(node, Call):
        return any(result in active for result in node.results)
    return any(arg in active for arg in getattr(node, "args", ()))


def needed(body: Sequence[Node], active: Collection[Hashable], for_checks: bool = False) -> set[Hashable]:
    """The values and regions that it takes to reverse `body`, and to run it again up to any point."""
    edges: dict[Hashable, list[Hashable]] = defaultdict(list)
    for param, args in phi_inputs(body).items():
        edges[param] += args
    for node in walk(body):
        if isinstance(node, Call):
            edges.update((result, [*node.args, *node.regions]) for result in node.results)
        elif isinstance(node, Instr) and node.op is ops.STORE:
            edges[node.attr.region] += node.args if node.attr.region.space is Space.LOCAL else ()
        elif isinstance(node, Instr):
            edges[node] += node.args[:1] if node.op is ops.STAND_IN else node.args
            edges[node] += [node.attr.region] if isinstance(node.attr, Access) else []
    return reachable(_roots(body, active, for_checks), edges.get)


def _roots(body: Sequence[Node], active: Collection[Hashable], for_checks: bool) -> Iterator[Hashable]:
    for node in walk(body):
        if isinstance(node, If) and (for_checks or not always_fails(node.body)):
            yield node.condition
        elif isinstance(node, Instr) and is_cooperative(node):
            yield from node.args if node in active else ()
        elif isinstance(node, Call) and is_active(node, active):
            yield from (*node.args, *node.regions)
        elif isinstance(node, Instr) and is_active(node, active):
            if isinstance(node.attr, Access):
                yield node.args[0]
                continue
            for operand, arg in enumerate(node.args):
                yield from (
                    (node, *node.args)[n] for n in (_read_for(node.op, operand) if arg in active else ())
                )
