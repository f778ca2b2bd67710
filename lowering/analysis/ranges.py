"""Finds an interval for every integer, using the conditions that guard it."""

from collections.abc import Mapping, Sequence

from lowering.analysis.counters import Counters
from lowering.analysis.intervals import EITHER, FALSE, RULES, TRUE, Interval, union
from lowering.analysis.loops import constant_steps
from lowering.ir import ops
from lowering.ir.folding import is_exact, made_by
from lowering.ir.nodes import Block, Const, If, Input, Instr, Jump, Loop, Node, Value
from lowering.ir.types import Type

_LOOSE = {ops.MOD, ops.AND, ops.OR, ops.XOR, ops.IPOW}  # their rules give no single number for single numbers
_TESTED = {test: op for op, test in ops.OVERFLOW_TESTS.items()}


def has_rule(node: Instr) -> bool:
    if node.op in _TESTED:
        return True
    if node.op not in RULES or (node.op is ops.NOT and not node.type.is_bool):
        return False
    return not (node.type.is_float or node.args[-1].type.is_float)


def _fits(op: ops.Op, type: Type, operands: Sequence[Interval]) -> bool:
    exact = RULES[op](*operands)
    return exact is not None and type.holds(*exact)


class Ranges:
    """`given` narrows the inputs, as a particular launch does."""

    def __init__(self, body: Sequence[Node], given: Mapping[Value, Interval] | None = None) -> None:
        self.defined: dict[Value, Interval] = dict(given or {})  # valid wherever the value is
        self.operands: dict[Instr, list[Interval]] = {}  # valid at that operation
        self._refined: dict[Value, Interval] = {}
        self._undo: list[tuple[Value, Interval]] = []
        self._arriving: dict[Block | Loop, list[Interval]] = {}
        self._assumed: dict[Value, Interval] = {}
        self._steps: dict[Value, tuple[int, int]] = {}  # where a counter starts, and its step
        self._counters = Counters(body)
        self._body(body)

    def may_wrap(self, node: Instr) -> bool:
        """Whether the exact result of an integer operation may lie outside its type."""
        return node not in self.operands or not _fits(node.op, node.type, self.operands[node])

    def of(self, value: Value) -> Interval:
        """The interval of an integer or bool at the point reached. Floats get a meaningless one."""
        found = self._refined.get(value) or self.defined.get(value)
        if found:
            return found
        if isinstance(value, Const) and not value.type.is_float:
            return int(value.value), int(value.value)
        return value.bounds if isinstance(value, Input) else (value.type.min, value.type.max)

    def _define(self, value: Value, interval: Interval) -> None:
        self.defined[value] = interval
        self._refined.pop(value, None)

    def _body(self, body: Sequence[Node], condition: Value | None = None) -> None:
        depth = len(self._undo)
        if condition is not None:
            self._assume(condition, True)
        for node in body:
            if isinstance(node, Instr):
                self._instr(node)
            elif isinstance(node, If):
                self._body(node.body, node.condition)
                self._assume(node.condition, False)
            elif isinstance(node, Jump):
                intervals = [self.of(arg) for arg in node.args]
                earlier = self._arriving.get(node.target, intervals)
                self._arriving[node.target] = list(map(union, earlier, intervals))
            elif isinstance(node, Block):
                self._body(node.body)
                for result, interval in zip(node.results, self._arriving.pop(node, ()), strict=False):
                    self._define(result, interval)
            elif isinstance(node, Loop):
                self._loop(node)
        while len(self._undo) > depth:
            value, interval = self._undo.pop()
            self._refined[value] = interval

    def _instr(self, node: Instr) -> None:
        if node.op in _TESTED:
            args = self.operands[node] = [self.of(arg) for arg in node.args]
            self._define(node, FALSE if _fits(_TESTED[node.op], node.args[0].type, args) else EITHER)
        elif node.op in RULES:
            args = self.operands[node] = [self.of(arg) for arg in node.args]
            result = RULES[node.op](*args) if has_rule(node) else None
            if node.op in _LOOSE and result and all(low == high for low, high in args):
                result = (int(node.op.evaluate(node.type, *(low for low, _ in args))),) * 2
            fits = result is not None and node.type.holds(*result)
            self._define(node, result if result and fits else (node.type.min, node.type.max))

    def _loop(self, node: Loop) -> None:
        """Suppose that each parameter stays where it starts; give up a bound when a pass crosses it."""
        first = [self.of(arg) for arg in node.args]
        for param, interval in zip(node.params, first, strict=True):
            self._assumed[param] = union(interval, self._assumed.get(param, interval))
        for param, step in constant_steps(node).items():
            low, high = first[node.params.index(param)]
            self._steps[param] = (low, step if low == high and step > 0 else 1)
        while True:
            for param in node.params:
                self._define(param, self._assumed[param])
            self._body(node.body)
            later = self._arriving.pop(node, first)
            if not sum(map(self._widen, node.params, later)):
                break
        for param, start, then in zip(node.params, first, later, strict=True):
            self._define(param, union(start, then))

    def _widen(self, param: Value, seen: Interval) -> bool:
        low, high = before = self._assumed[param]
        if low <= seen[0] and seen[1] <= high:
            return False
        least, most = self._counters.limits(param)
        widened = (low if seen[0] >= low else min(low, least), high if seen[1] <= high else max(high, most))
        self._assumed[param] = widened
        return widened != before

    def _assume(self, condition: Value, truth: bool) -> None:
        self._limit(condition, *(TRUE if truth else FALSE))
        if not (isinstance(condition, Instr) and has_rule(condition)):
            return
        op, args = condition.op, condition.args
        if op is ops.NOT:
            self._assume(args[0], not truth)
        elif op is (ops.AND if truth else ops.OR):
            self._assume(args[0], truth)
            self._assume(args[1], truth)
        elif op in (ops.LT, ops.LE):
            low, high = args if truth else reversed(args)
            self._order(low, high, gap=int((op is ops.LT) == truth))
        elif op is (ops.EQ if truth else ops.NE):
            self._order(args[0], args[1], gap=0)
            self._order(args[1], args[0], gap=0)
        elif op in (ops.EQ, ops.NE):
            self._exclude(args[0], self.of(args[1]))

    def _order(self, low: Value, high: Value, gap: int) -> None:
        self._limit(low, low.type.min, self.of(high)[1] - gap)
        self._limit(high, self.of(low)[0] + gap, high.type.max)

    def _exclude(self, value: Value, other: Interval) -> None:
        low, high = self.of(value)
        if other[0] == other[1]:
            self._limit(value, low + (low == other[0]), high - (high == other[0]))

    def _limit(self, value: Value, low: int, high: int) -> None:
        before = self.of(value)
        # An empty interval means that this code never runs. Shrinking to a point keeps the rules monotonic.
        low = min(max(low, before[0]), before[1])
        high = max(min(high, before[1]), low)
        start, step = self._steps.get(value, (low, 1))
        # A counter that had wrapped would have lost its lower bound. This one is whole steps from its start.
        if step > 1 and value.type.min < start <= self._assumed[value][0]:
            high = max(high - (high - start) % step, low)
        if (low, high) != before:
            self._undo.append((value, before))
            self._refined[value] = low, high
            if made_by(value, ops.CONVERT) and is_exact(value.args[0].type, value.type):
                self._limit(value.args[0], low, high)
