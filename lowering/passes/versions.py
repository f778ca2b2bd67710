"""Tests before a loop whether its checks can fail, and if not, runs a copy of it without them.

This serves the indices that no launch can decide, such as `range(starts[row], starts[row + 1])`.
"""

from lowering.ir import ops
from lowering.ir.folding import equals, made_by
from lowering.ir.nodes import Block, Const, Function, Instr, Loop, Value, walk
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import Term
from lowering.ir.types import BOOL, I32, I64, UNSIGNED
from lowering.passes.loops import Count, count, is_innermost, unconverted

_MAX_NODES = 300


class VersionLoops(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._ruled_out: set[Value] = set()

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        return Const(BOOL, False) if node in self._ruled_out else super().instr(node, args)

    def loop(self, node: Loop) -> None:
        counted = count(node)
        if counted and is_innermost(node) and len(list(walk(node.body))) <= _MAX_NODES:
            forecast = _Forecast(self, node, counted)
            if forecast.checks:
                with self.builder.when(self.builder.emit(ops.ANY, forecast.may_fail.value, attr=ops.CHECK)):
                    super().loop(node)
                self._ruled_out |= forecast.checks
        super().loop(node)


class _Forecast:
    """The comparisons that are false on every pass, unless `may_fail` holds before the loop."""

    def __init__(self, rewriter: Rewriter, loop: Loop, counted: Count) -> None:
        self._rewriter, self._builder, self._counted = rewriter, rewriter.builder, counted
        inside = list(walk(loop.body))
        self._made_inside = {
            *loop.params,
            *inside,
            *(x for n in inside if isinstance(n, Block) for x in n.results),
        }
        self.checks: set[Value] = set()
        self.may_fail = Term(self._builder, Const(BOOL, False))
        start, limit = self._invariant(counted.start), self._invariant(counted.limit)
        if start is None or limit is None:
            return
        self._start = start
        self._passes = (limit.to(start.type).apply(ops.MAX, start) - start).to(UNSIGNED[start.type.bits])
        for node in walk(loop.body[loop.body.index(counted.test) + 1 :]):
            if isinstance(node, Instr) and node.attr is ops.CHECK and node.args[0].type in (I32, I64):
                self._consider(node)

    def _consider(self, check: Instr) -> None:
        if check.op is ops.LT and equals(check.args[1], 0):
            index, bound = check.args[0], self._invariant(Const(check.args[0].type, check.args[0].type.max))
        elif check.op is ops.LE:
            index, bound = check.args[1], self._invariant(check.args[0])
        else:
            return
        while made_by(index := unconverted(index), ops.SELECT) and index.args[0] in self.checks:
            index = index.args[2]
        fixed = self._invariant(index)
        first = fixed or self._rising(index)
        if bound is None or first is None or first.type not in (I32, I64):
            return
        bound = bound.apply(ops.MIN, min(first.type.max, bound.type.max)).apply(ops.MAX, 0).to(first.type)
        unsigned = UNSIGNED[first.type.bits]
        self.checks.add(check)
        self.may_fail |= first.to(unsigned) >= bound.to(unsigned)
        if fixed is None:
            wide = UNSIGNED[max(first.type.bits, self._passes.type.bits)]
            self.may_fail |= self._passes.to(wide) > (bound - first).to(wide)

    def _invariant(self, value: Value, depth: int = 6) -> Term | None:
        """As computed before the loop."""
        if value not in self._made_inside:
            return Term(self._builder, self._rewriter.all([value])[0])
        if not (depth and isinstance(value, Instr) and value.op.effect is ops.Effect.PURE):
            return None
        args = [term.value for arg in value.args if (term := self._invariant(arg, depth - 1))]
        if len(args) < len(value.args):
            return None
        return Term(self._builder, self._builder.emit(value.op, *args, type=value.type))

    def _rising(self, value: Value, depth: int = 4) -> Term | None:
        """Its value on the first pass, if it grows by one on each."""
        if unconverted(value) is self._counted.counter:
            return self._start.to(value.type)
        if not (depth and isinstance(value, Instr) and value.op in (ops.ADD, ops.SUB)):
            return None
        for rising, fixed in (value.args, value.args[::-1])[: 2 if value.op is ops.ADD else 1]:
            if (first := self._rising(rising, depth - 1)) and (term := self._invariant(fixed)):
                return first.apply(value.op, term)
        return None
