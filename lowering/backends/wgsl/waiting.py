"""Keeps a thread that leaves a waiting loop from being held up by those that stay in it.

A driver moves the arm that leaves a loop behind it, where a warp goes on only when all its threads are out.
If that arm releases a lock, the others spin for ever. So every arm first goes to the end of the pass, and
there the threads part by a number that the driver cannot know.
"""

from collections.abc import Sequence

from lowering.analysis.effects import is_write, may_be_waiting
from lowering.backends.wgsl.memory import ZERO
from lowering.ir.builder import Label
from lowering.ir.nodes import Block, Const, Function, Jump, Loop, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import LocalCell, Term
from lowering.ir.traversal import instructions_in, phis, walk
from lowering.ir.types import U32


class _Pass:
    """Where one pass of a loop ends, and what it leaves for each target: the loop, and then its exits."""

    def __init__(self, rewriter: Rewriter, loop: Loop) -> None:
        inside = set(walk(loop.body))
        exits = (x.target for x in walk(loop.body) if isinstance(x, Jump) and x.target not in inside)
        self.values = {
            target: [LocalCell(rewriter.builder, phi.type) for phi in phis(target)]
            for target in (loop, *exits)
        }
        self.choice = LocalCell(rewriter.builder, U32)
        self.end: Label = rewriter.builder.label()


class LeaveAfterPass(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._passes: list[_Pass] = []

    def loop(self, node: Loop) -> None:
        if not holds_up_others(node):
            return super().loop(node)
        builder = self.builder
        with builder.loop(self.all(node.args)) as loop:
            self.receive(node, loop.params)
            self._passes.append(current := _Pass(self, node))
            self.body(node.body)
            builder.land(self._passes.pop().end)
            if not builder.reachable:
                return None
            choice = current.choice.get() + Term(builder, ZERO)
            for number, (target, cells) in [*enumerate(current.values.items())][1:]:
                with builder.when(choice.equals(number).value):
                    self._go(target, [cell.get().value for cell in cells])
            builder.repeat(loop, [cell.get().value for cell in current.values[node]])
        return None

    def jump(self, node: Jump) -> None:
        self._go(node.target, self.all(node.args))

    def _go(self, target: Block | Loop, args: Sequence[Value]) -> None:
        if self._passes and target in (current := self._passes[-1]).values:
            for cell, arg in zip(current.values[target], args, strict=True):
                cell.set(arg)
            current.choice.set(Const(U32, [*current.values].index(target)))
            self.builder.jump(current.end)
        else:
            super().jump(Jump(target, [*args]))


def holds_up_others(loop: Loop) -> bool:
    return may_be_waiting(loop) and any(map(is_write, instructions_in(loop.body)))
