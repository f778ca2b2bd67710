"""Has one GPU thread do the work of several neighbours along x, so that it can access 16 bytes at once.

That is what brings a short kernel up to the memory's bandwidth. Neighbours go through the kernel side by
side. At an edge of the dispatch, or of a guard such as `if 0 < x < n`, they take turns instead.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

from lowering.analysis.alignment import alignment
from lowering.analysis.facts import ALIGNMENT, OFFSET_SLACK, Facts
from lowering.analysis.uniformity import Uniformity, uniformity_analysis
from lowering.ir import ops
from lowering.ir.builder import Builder, Label
from lowering.ir.folding import made_by
from lowering.ir.module import SIZE, THREAD
from lowering.ir.nodes import Access, Block, Const, Function, If, Instr, Jump, Node, Space, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import Term
from lowering.ir.traversal import walk
from lowering.ir.types import I32
from lowering.passes.dead_code import EliminateDeadCode
from lowering.passes.pipeline import run

_MAX_FACTOR = 4
_STRIDES = (0, 1, 2, 4, 8)  # with others, a warp's wide accesses would have gaps


def coarsen(entry: Function, facts: Facts) -> tuple[Function, int]:
    """Give each thread several neighbours' work, and say how many. `THREAD[0]` then counts the groups."""
    lanes, steps = uniformity_analysis({THREAD[0]: 1})(entry, ()), list(_spine(entry.body))
    accesses = [node for node in steps if isinstance(node, Instr) and isinstance(node.attr, Access)]
    strides = [lanes.stride(node.args[0]) for node in accesses]
    linear = [stride for stride in strides if stride is not None and stride in _STRIDES]
    if linear != strides or not any(linear) or not _can_go_side_by_side(steps, lanes):
        return entry, 1
    factor = min(_MAX_FACTOR, ALIGNMENT // max(linear))
    group = _AccessGroup(entry, lanes, factor)
    coarse = group.build(steps)
    is_wide = all(alignment(node, facts.aligned) >= min(width, ALIGNMENT) for node, width in group.leaders)
    return (run(coarse, EliminateDeadCode), factor) if is_wide else (entry, 1)


def _spine(body: Sequence[Node]) -> Iterator[Node]:
    """The nodes that a thread runs if it takes no early exit."""
    nodes = list(body[:-1] if body and isinstance(body[-1], Jump) else body)
    if nodes and isinstance(last := nodes[-1], Block) and not last.results:
        yield from nodes[:-1]
        yield from _spine(last.body)
    else:
        yield from nodes


def _can_go_side_by_side(steps: list[Node], lanes: Uniformity) -> bool:
    has_stored = False
    for node in steps:
        if isinstance(node, Instr) and node.op in (ops.LOAD, ops.STORE):
            has_stored |= node.op is ops.STORE
            if node.attr.region.space is not Space.GLOBAL:
                return False
        elif isinstance(node, If) and not _fails(node):
            if has_stored or not _is_guard(node.condition, lanes):
                return False
        elif not _only_computes(node):
            return False
    return True


def _stores_in_order(body: list[Node]) -> list[Node]:
    """NVVM merges neighbouring stores only if their addresses rise."""

    def place(node: Node) -> object:
        return (node.args[0], node.attr.region) if isinstance(node, Instr) and node.op is ops.STORE else node

    groups = (list(group) for _, group in itertools.groupby(body, place))
    return [node for group in groups for node in sorted(group, key=_displacement)]


def _displacement(node: Node) -> int:
    return node.attr.displacement if isinstance(node, Instr) and isinstance(node.attr, Access) else 0


def _fails(node: If) -> bool:
    return not any(isinstance(inner, Jump) for inner in walk(node.body))


def _only_computes(node: Node) -> bool:
    """Whether it touches no memory, and leaves only by a fault."""
    inside = list(walk([node]))
    return not any(
        inner.target not in inside
        if isinstance(inner, Jump)
        else isinstance(getattr(inner, "attr", None), Access)
        for inner in inside
    )


def _is_guard(condition: Value, lanes: Uniformity) -> bool:
    """Neighbours disagree on it only at an edge."""
    if lanes.stride(condition) == 0 or not isinstance(condition, Instr):
        return lanes.stride(condition) == 0
    if condition.op in (ops.NOT, ops.AND, ops.OR):
        return all(_is_guard(arg, lanes) for arg in condition.args)
    return condition.op in ops.COMPARISONS and None not in map(lanes.stride, condition.args)


class _AccessGroup:
    def __init__(self, entry: Function, lanes: Uniformity, factor: int) -> None:
        self._entry, self._lanes, self._factor, self._builder = entry, lanes, factor, Builder()
        self.leaders: list[tuple[Instr, int]] = []
        """An access at each address from which the group's are counted, and how many bytes those span."""

    def build(self, steps: list[Node]) -> Function:
        builder = self._builder
        group, whole_groups = Term(builder, THREAD[0]), Term(builder, SIZE[0]).apply(ops.QUOT, self._factor)
        done, in_turn = builder.label(), builder.label()
        with builder.when((group >= whole_groups).value):
            builder.jump(in_turn)
        members = [self._member(group * self._factor + n) for n in range(self._factor)]
        for node in steps:
            if builder.reachable:
                self._side_by_side(node, members, in_turn)
        builder.body[:] = _stores_in_order(builder.body)
        if builder.reachable:
            builder.jump(done)
        builder.land(in_turn)
        self._leave_if(group > whole_groups, done)
        with builder.loop([Const(I32, 0)]) as loop:
            turn = Term(builder, loop.params[0])
            self._leave_if(turn >= self._factor, done)
            self._leave_if(group * self._factor + turn >= Term(builder, SIZE[0]), done)
            self._member(group * self._factor + turn).body(self._entry.body)
            if builder.reachable:
                builder.repeat(loop, [(turn + 1).value])
        builder.land(done)
        return Function(self._entry.name, body=builder.body)

    def _member(self, x: Term) -> Rewriter:
        member = Rewriter(self._entry)
        member.builder, member.values[THREAD[0]] = self._builder, x.value
        return member

    def _leave_if(self, condition: Term, label: Label) -> None:
        with self._builder.when(condition.value):
            self._builder.jump(label)

    def _side_by_side(self, node: Node, members: list[Rewriter], in_turn: Label) -> None:
        builder = self._builder
        if isinstance(node, If) and not _fails(node):
            first, *others = (Term(builder, member.all([node.condition])[0]) for member in members)
            for other in others:
                first |= other
            self._leave_if(first, in_turn)
        elif isinstance(node, Instr) and isinstance(node.attr, Access):
            stride, builder.site = self._lanes.stride(node.args[0]) or 0, node.site
            offset, shift = self._split(members[0].all(node.args)[0])
            for n, member in enumerate(members):
                access = node.attr._replace(displacement=node.attr.displacement + shift + n * stride)
                args = offset, *member.all(node.args[1:])
                member.values[node] = builder.emit(node.op, *args, type=node.type, attr=access)
            if stride:
                leader = Instr(node.op, node.type, [offset], Access(node.attr.region), None)
                self.leaders.append((leader, math.gcd(stride * self._factor, ALIGNMENT)))
        else:
            for member in members:
                member.body([node])

    def _split(self, offset: Value) -> tuple[Value, int]:
        """Split it into a value and a small constant, so that `a[x - 1]` and `a[x + 1]` share their loads."""
        value, constant = self._take_constant(offset, depth=6)
        return (value, constant) if abs(constant) <= OFFSET_SLACK else (offset, 0)

    def _take_constant(self, value: Value, depth: int) -> tuple[Value, int]:
        if isinstance(value, Const):
            return Const(value.type, 0), value.value
        if made_by(value, ops.VALID):
            return self._take_constant(value.args[0], depth)
        if depth and isinstance(value, Instr):
            if value.op in (ops.ADD, ops.SUB):
                (a, m), (b, n) = (self._take_constant(arg, depth - 1) for arg in value.args)
                return self._builder.emit(value.op, a, b), m + n if value.op is ops.ADD else m - n
            if value.op is ops.MUL and isinstance(factor := value.args[1], Const):
                a, m = self._take_constant(value.args[0], depth - 1)
                return self._builder.emit(ops.MUL, a, factor), m * factor.value
        return value, 0
