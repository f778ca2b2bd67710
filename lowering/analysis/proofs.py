"""Decides checks at launch, from the dispatch size, the arrays' shapes and the integer arguments.

`x[i]` needs no check when the dispatch is no longer than `x`, nor does `a[i * n + k]` in a loop
over `range(n)`. A kernel is compiled once for each set of checks that its launches decide.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from lowering.analysis.intervals import FALSE, Interval
from lowering.analysis.liveness import phi_inputs
from lowering.analysis.ranges import Ranges, has_rule
from lowering.ir import ops
from lowering.ir.module import GROUP, LANE, MEMBER, SIZE, THREAD, Triple
from lowering.ir.nodes import Block, Const, Function, If, Input, Instr, Jump, Loop, Node, Value
from lowering.ir.traversal import instructions_in, phis, reachable, walk


class Prover:
    def __init__(self, function: Function, block: Triple, values: Sequence[Value] | None = None) -> None:
        """It is for the checks, or else for the `intervals` of these values."""
        self._block = block
        instrs = instructions_in(function.body)
        self._checks = [node for node in instrs if node.attr is ops.CHECK]
        self._relevant = _relevant(function, self._checks if values is None else values)
        self._targets: dict[Block | Loop, Block | Loop] = {}
        self._latest: tuple[Triple | None, Mapping[Input, Interval], frozenset[Instr]] = None, {}, frozenset()
        self._slice = self._cut(function.body)
        inputs = {value for value in self._relevant if isinstance(value, Input)}
        self.inputs = inputs - {*THREAD, *SIZE, *GROUP, *MEMBER, LANE}

    def prove(self, size: Triple, inputs: Mapping[Input, int]) -> frozenset[Instr]:
        """The comparisons that are false in every thread of this launch, which rules out slow paths.

        An integer such as a time step differs in each launch. So it tries to cover those to come too.
        """
        last_size, spans, last = self._latest
        if size == last_size and all(spans[item][0] <= n <= spans[item][1] for item, n in inputs.items()):
            return last
        points = {item: (int(n), int(n)) for item, n in inputs.items()}
        proven = self._prove_within(size, points)
        if size == last_size and proven == last:
            wider = {item: _extended(spans[item], n, item.bounds) for item, (n, _) in points.items()}
            points = wider if self._prove_within(size, wider) == proven else points
        self._latest = size, points, proven
        return proven

    def _prove_within(self, size: Triple, inputs: Mapping[Input, Interval]) -> frozenset[Instr]:
        defined = self.intervals(size, inputs).defined
        return frozenset(check for check in self._checks if defined.get(check) == FALSE)

    def intervals(self, size: Triple | None, inputs: Mapping[Input, Interval]) -> Ranges:
        given: dict[Value, Interval] = {**inputs}  # type: ignore[dict-item]
        if size is None:
            return Ranges(self._slice, given)
        for thread, extent, n in zip(THREAD, SIZE, size, strict=True):
            given[thread], given[extent] = (0, n - 1), (n, n)
        for group, member, n, side in zip(GROUP, MEMBER, size, self._block, strict=True):
            given[group], given[member] = (0, (n - 1) // side), (0, min(n, side) - 1)
        return Ranges(self._slice, given)

    def _cut(self, body: Sequence[Node]) -> list[Node]:
        """The part of `body` that the checks depend on, so that a proof costs little."""
        kept: list[Node] = []
        for node in body:
            if isinstance(node, Instr) and node in self._relevant:
                kept.append(node)
            elif isinstance(node, Jump) and (args := self._select(node.target, node.args)):
                kept.append(Jump(self._targets[node.target], args))
            elif isinstance(node, If):
                if (arm := self._cut(node.body)) or node.condition in self._relevant:
                    kept.append(If(node.condition, arm))
            elif isinstance(node, Block | Loop):
                values = self._select(node, phis(node))
                if isinstance(node, Block):
                    copy: Block | Loop = Block([], values)
                else:
                    copy = Loop(values, self._select(node, node.args))
                self._targets[node] = copy
                copy.body = self._cut(node.body)
                kept += [copy] if copy.body else []
        return kept

    def _select(self, target: Block | Loop, args: Sequence[Value]) -> list[Value]:
        return [arg for arg, param in zip(args, phis(target), strict=True) if param in self._relevant]


def _extended(span: Interval, number: int, bounds: Interval) -> Interval:
    """As far again as it takes to reach `number`."""
    low, high = span
    if number > high:
        return low, min(2 * number - low, bounds[1])
    return (max(2 * number - high, bounds[0]), high) if number < low else span


def _relevant(function: Function, checks: Sequence[Value]) -> set[Value]:
    """What the checks are computed from, and the conditions that bound any of that."""
    incoming = phi_inputs(function.body)
    bounded_by = defaultdict(list)
    for node in walk(function.body):
        if isinstance(node, If):
            for value in reachable([node.condition], _bounded_operands):
                bounded_by[value].append(node.condition)

    def inputs(value: Value) -> list[Value]:
        made_from = value.args if isinstance(value, Instr) and has_rule(value) else incoming.get(value, ())
        return [] if isinstance(value, Const) else [*bounded_by.get(value, ()), *made_from]

    return {value for value in reachable(checks, inputs) if not isinstance(value, Const)}


def _bounded_operands(value: Value) -> Sequence[Value]:
    """The operands whose intervals narrow when a branch narrows that of `value`."""
    if isinstance(value, Instr) and has_rule(value) and (value.type.is_bool or value.op is ops.CONVERT):
        return value.args
    return ()
