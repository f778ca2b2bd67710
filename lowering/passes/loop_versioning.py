"""Tests before a loop whether its checks can fail, and if not, runs a copy of it without them.

This serves the indices that no launch can decide, such as `range(starts[row], starts[row + 1])`.
"""

from lowering.analysis.loops import counted_loop, is_innermost
from lowering.ir import ops
from lowering.ir.builder import Label
from lowering.ir.nodes import Const, Function, If, Instr, Jump, Loop, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import Term
from lowering.ir.traversal import walk
from lowering.ir.types import BOOL, UNSIGNED
from lowering.passes.check_prediction import Forecast, PutOff

_MAX_NODES = 300


class VersionLoops(Rewriter):
    """If it `defers_checks`, a loop that only reads also puts off its other index checks until it ends."""

    def __init__(self, function: Function, defers_checks: bool) -> None:
        super().__init__(function)
        self._defers_checks = defers_checks

    def loop(self, node: Loop) -> None:
        builder, counted = self.builder, counted_loop(node)
        if counted and is_innermost(node) and len(list(walk(node.body))) <= _MAX_NODES:
            forecast = Forecast(self, node, counted)
            put_off = forecast.put_off() if self._defers_checks else {}
            if forecast.checks or put_off:
                checked = builder.label()
                with builder.when(builder.emit(ops.ANY, forecast.may_fail.value, attr=ops.CHECK)):
                    if put_off:
                        builder.jump(checked)
                    else:
                        super().loop(node)
                _Unchecked(self, node, forecast.checks, put_off, checked).loop(node)
                builder.land(checked)
        if builder.reachable:
            super().loop(node)


class _Unchecked(Rewriter):
    """A check that is put off clamps its index. If one had to, the checked loop starts afresh at the end.

    With no exits in the way, a GPU can have the loads of several passes under way at once.
    """

    def __init__(
        self, outer: Rewriter, loop: Loop, ruled_out: set[Value], put_off: PutOff, checked: Label
    ) -> None:
        super().__init__(outer.function)
        self.builder, self.values, self.labels = outer.builder, outer.values, outer.labels
        self._ruled_out, self._put_off, self._checked = ruled_out, put_off, checked
        self._skipped, self._inside = {test for test, _ in put_off.values()}, set(walk(loop.body))
        self._has_clamped = Term(self.builder, Const(BOOL, False))

    def loop(self, node: Loop) -> None:
        with self.builder.loop([*self.all(node.args), self._has_clamped.value]) as self._loops[node]:
            *params, has_clamped = self._loops[node].params
            self.receive(node, params)
            if self._put_off:
                self._has_clamped = Term(self.builder, has_clamped)
            self.body(node.body)

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if node in self._ruled_out:
            return Const(BOOL, False)
        if node.op is ops.FAIL:
            self._start_afresh_if_clamped()
        elif node in self._put_off:
            index, length = (Term(self.builder, x) for x in (*self.all([self._put_off[node][1]]), args[1]))
            wide, narrow = UNSIGNED[index.type.bits], UNSIGNED[node.type.bits]
            self._has_clamped |= index.to(wide) >= length.to(wide)
            args[0] = index.to(narrow).apply(ops.MIN, (length - 1).to(narrow)).to(node.type).value
        return super().instr(node, args)

    def branch(self, node: If) -> None:
        if node not in self._skipped:
            super().branch(node)

    def jump(self, node: Jump) -> None:
        if isinstance(node.target, Loop):
            self.builder.repeat(self._loops[node.target], [*self.all(node.args), self._has_clamped.value])
            return
        if node.target not in self._inside:
            self._start_afresh_if_clamped()
        super().jump(node)

    def _start_afresh_if_clamped(self) -> None:
        if self._put_off:
            with self.builder.when(self._has_clamped.value):
                self.builder.jump(self._checked)
