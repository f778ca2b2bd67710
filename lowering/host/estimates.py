"""About how many operations a parallel loop runs. That decides whether a launch pays."""

import math
from collections.abc import Callable, Iterator, Sequence

from lowering.analysis.loops import counted_loop, defined_in
from lowering.host.kernels import LoopBody
from lowering.host.nests import is_invariant
from lowering.ir import ops
from lowering.ir.nodes import Instr, Loop, Node, Value
from lowering.ir.terms import Term
from lowering.ir.traversal import walk
from lowering.ir.types import I64

_UNKNOWN_WORK = 1 << 14  # of an iteration with a loop inside, if the user has asked for a launch
_UNKNOWN_PASSES = 16  # of an inner loop, if nobody has
_MOST_COUNTED = 1 << 14  # along a level, so that the product cannot wrap
_MOST_WORK = 1 << 31


def _weight(node: Node) -> int:
    return 0 if not isinstance(node, Instr) else 20 if node.op in ops.LIBM else 1


def of_levels(body: LoopBody, counts: Sequence[Term]) -> Term:
    """It is not positive if there are no iterations."""
    nodes = [*walk(body.levels[-1].one_pass if body.levels else body.nodes)]
    each = _UNKNOWN_WORK if any(isinstance(node, Loop) for node in nodes) else sum(map(_weight, nodes)) + 1
    most = _MOST_COUNTED if len(counts) > 1 else _MOST_WORK
    first, *inner = (count.apply(ops.MIN, count.like(most)) for count in counts)
    lengths = (count.apply(ops.MAX, count.like(1)) for count in inner)
    return math.prod(lengths, start=first.apply(ops.MAX, first.like(0)) * each)


def of_nest(body: LoopBody, count: Term, hoisted: Callable[[Value], Term]) -> Term:
    """A low estimate, for a loop that must not be slowed by a launch."""
    own = defined_in(body.loop)

    def repeated(passes: Term, nodes: Sequence[Node]) -> Term:
        level = [*_outside_loops(nodes)]
        each = count.like(sum(_weight(node) for node in level if node not in body.skipped))
        for loop in (node for node in level if isinstance(node, Loop)):
            counted, inner = counted_loop(loop), count.like(_UNKNOWN_PASSES)
            if counted and is_invariant(counted.start, own) and is_invariant(counted.limit, own):
                inner = hoisted(counted.limit).to(I64) - hoisted(counted.start).to(I64)
            each += repeated(inner, loop.body)
        return _limited(passes) * _limited(each)

    return repeated(count, body.nodes)


def _limited(number: Term) -> Term:
    return number.apply(ops.MAX, number.like(0)).apply(ops.MIN, number.like(_MOST_WORK >> 2))


def _outside_loops(body: Sequence[Node]) -> Iterator[Node]:
    for node in body:
        yield node
        yield from () if isinstance(node, Loop) else _outside_loops(getattr(node, "body", ()))
