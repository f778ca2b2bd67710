"""Works out before a loop whether the index checks in it can fail."""

from lowering.analysis.loops import CountedLoop, strip_widening
from lowering.ir import ops
from lowering.ir.folding import equals, made_by
from lowering.ir.nodes import Block, Const, If, Instr, Loop, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import Term
from lowering.ir.traversal import walk
from lowering.ir.types import BOOL, I32, I64, UNSIGNED
from lowering.passes.index_checks import wrapped_index

_HARMLESS = (ops.Effect.PURE, ops.Effect.PINNED, ops.Effect.READ, ops.Effect.FAULT)

PutOff = dict[Instr, tuple[If, Value]]
"""For a valid position, the check before it, and the index as it was given."""


class Forecast:
    """`checks` are false on every pass unless `may_fail` holds, which is computed before the loop."""

    def __init__(self, rewriter: Rewriter, loop: Loop, counted: CountedLoop) -> None:
        self._rewriter, self._builder, self._counter = rewriter, rewriter.builder, counted.counter
        inside = list(walk(loop.body))
        results = (value for node in inside if isinstance(node, Block) for value in node.results)
        self._made_inside = {*loop.params, *inside, *results}
        self._only_reads = all(node.op.effect in _HARMLESS for node in inside if isinstance(node, Instr))
        self.checks: set[Value] = set()
        self.may_fail = Term(self._builder, Const(BOOL, False))
        self._start = start = Term(self._builder, rewriter.all([counted.start])[0])
        limit = self._invariant(counted.limit)
        self._body = loop.body[loop.body.index(counted.test) + 1 :] if limit else []
        self._passes = ((limit or start).to(start.type).apply(ops.MAX, start) - start).to(
            UNSIGNED[start.type.bits]
        )
        for node in walk(self._body):
            if isinstance(node, Instr) and node.attr is ops.CHECK and node.args[0].type in (I32, I64):
                self._consider(node)

    def put_off(self) -> PutOff:
        """The other index checks, if the loop can be run again, and an array's length bounds its passes."""
        found: PutOff = {}
        test, is_bounded = None, False
        for node in self._body if self._only_reads else ():
            if isinstance(node, Instr) and node.op is ops.VALID:
                position, length = node.args
                if made_by(position, ops.CONVERT) and position.args[0].type is I64:
                    position = position.args[0]
                index = self._index_checked_by(test, position) if test else None
                if test and index and (limit := self._invariant(length)):
                    found[node] = test, index
                    self.may_fail |= limit.equals(0)
                elif not index:
                    is_bounded |= self._rising(self._as_given(position)) is not None
            test = node if isinstance(node, If) else test
        return found if is_bounded else {}

    def _index_checked_by(self, test: If, position: Value) -> Value | None:
        """If that is the check of this position, and is still needed."""
        condition = test.condition
        if made_by(condition, ops.OR) and (wrapped := wrapped_index(condition)):
            return (
                wrapped[1] if wrapped[0] is position and not self.checks.issuperset(condition.args) else None
            )
        is_upper = (
            made_by(condition, ops.LE) and condition.attr is ops.CHECK and condition.args[1] is position
        )
        return position if is_upper and condition not in self.checks else None

    def _consider(self, check: Instr) -> None:
        if check.op is ops.LT and equals(check.args[1], 0):
            index, bound = check.args[0], self._invariant(Const(check.args[0].type, check.args[0].type.max))
        elif check.op is ops.LE:
            index, bound = check.args[1], self._invariant(check.args[0])
        else:
            return
        fixed = self._invariant(index := self._as_given(index))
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

    def _as_given(self, index: Value) -> Value:
        """Without the wrapping of a negative index, where that is ruled out."""
        while made_by(index := strip_widening(index), ops.SELECT) and index.args[0] in self.checks:
            index = index.args[2]
        return index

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
        if strip_widening(value) is self._counter:
            return self._start.to(value.type)
        if not (depth and isinstance(value, Instr) and value.op in (ops.ADD, ops.SUB)):
            return None
        for rising, fixed in (value.args, value.args[::-1])[: 2 if value.op is ops.ADD else 1]:
            if (first := self._rising(rising, depth - 1)) and (term := self._invariant(fixed)):
                return first.apply(value.op, term)
        return None
