"""Copies of the original code: the first sweep through it, and the passes of a loop that are run again."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from lowering.analysis.effects import is_cooperative, is_write
from lowering.autodiff import memory
from lowering.autodiff.activity import is_own
from lowering.autodiff.checkpoints import Checkpoints
from lowering.autodiff.memory import ZERO
from lowering.autodiff.needed_values import always_fails
from lowering.ir import ops
from lowering.ir.builder import Builder, Label
from lowering.ir.nodes import Access, Block, Const, Function, If, Instr, Jump, Loop, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import LocalCell, Term
from lowering.ir.traversal import walk
from lowering.ir.types import BOOL, I64


@dataclass
class Trace:
    """What the latest copy of each node has left for the reverse sweep. `PromoteLocals` carries it there."""

    function: Function
    histories: Mapping[Loop, Checkpoints]
    builder: Builder = field(default_factory=Builder)
    values: dict[Value, Value] = field(default_factory=dict)
    passed: dict[Block, LocalCell] = field(default_factory=dict)  # whether control came to its end
    passes: dict[Loop, Value] = field(default_factory=dict)  # how many were completed


def may_be_bypassed(block: Block) -> bool:
    inside = set(walk([block]))
    return any(isinstance(node, Jump) and node.target not in inside for node in inside)


class Sweep(Rewriter):
    """Only one that `has_effects` prints, or writes what outlives the function."""

    def __init__(self, trace: Trace, has_effects: bool, is_traced: bool = True) -> None:
        super().__init__(trace.function)
        self.builder, self.values, self._trace = trace.builder, trace.values, trace
        self._has_effects, self._is_traced = has_effects, is_traced
        self._counting: dict[Loop, Term] = {}

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        is_effect = is_write(node) or node.op in (ops.PRINT, ops.FENCE) or is_cooperative(node)
        is_local = isinstance(node.attr, Access) and is_own(node.attr.region, self.function)
        if is_effect and not (is_local or self._has_effects):
            return Const(node.type, 0)  # if it has a result, a logged value stands in for that
        return super().instr(node, args)

    def block(self, node: Block) -> None:
        super().block(node)
        if self._is_traced and may_be_bypassed(node):
            flag = self._trace.passed[node] = LocalCell(self.builder, BOOL)
            if self.builder.reachable:
                flag.set(Const(BOOL, True))

    def loop(self, node: Loop) -> None:
        builder, was_traced, self._is_traced = self.builder, self._is_traced, False
        if was_traced and (history := self._trace.histories.get(node)):
            for region, copy in history.fixed.items():
                memory.copy(builder, region, (Access(region), ZERO), (Access(copy), ZERO))
            with builder.loop([*self.all(node.args), Const(I64, 0)]) as self._loops[node]:
                *params, self._trace.passes[node] = self._loops[node].params
                self.receive(node, params)
                self._counting[node] = Term(builder, self._trace.passes[node])
                start = node.body.index(history.counted.test) + 1 if history.counted else 0
                self.body(node.body[:start])
                if builder.reachable:
                    history.keep(builder, self._counting[node], self.all(history.params))
                self.body(node.body[start:])
        else:
            super().loop(node)
        self._is_traced = was_traced

    def send(self, target: Block | Loop, args: Sequence[Value]) -> list[Value]:
        counter = self._counting.get(target) if isinstance(target, Loop) else None
        return [*super().send(target, args), *([(counter + 1).value] if counter else [])]


class Again(Sweep):
    """One pass of a loop, without the checks that it has passed. Unless traced, it is known to repeat."""

    def __init__(self, trace: Trace, loop: Loop, is_traced: bool) -> None:
        super().__init__(trace, has_effects=False, is_traced=is_traced)
        self._loop, self._history, self._may_leave = loop, trace.histories[loop], is_traced
        self._needed: Collection[Hashable] = self._history.needed
        self._inside = set(walk([loop]))
        self._end: Label

    def run_pass(self, number: Term, state: Sequence[Value]) -> list[Value]:
        """Gives the next state."""
        loop, history, builder = self._loop, self._history, self.builder
        self.values.update((param, Const(param.type, 0)) for param in loop.params)
        self.values.update(zip(history.params, state, strict=True))
        for param, step in history.steps.items():
            first, stride = (
                Term(builder, x).to(param.type) for x in self.all([loop.args[loop.params.index(param)], step])
            )
            self.values[param] = (first + number.to(param.type) * stride).value
        self._end = builder.label()
        self.body(loop.body)
        return builder.land(self._end)

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        is_unneeded = node.op is ops.STORE and node.attr.region not in self._needed
        return None if is_unneeded else super().instr(node, args)

    def branch(self, node: If) -> None:
        stays = any(isinstance(inner, Jump) and inner.target in self._inside for inner in walk(node.body))
        if self._history.counted and node is self._history.counted.test:
            return
        if stays or (self._may_leave and not always_fails(node.body)):
            super().branch(node)

    def jump(self, node: Jump) -> None:
        if node.target is self._loop:
            following = dict(zip(self._loop.params, node.args, strict=True))
            self.builder.jump(self._end, self.all([following[param] for param in self._history.params]))
        elif node.target in self._inside:
            super().jump(node)
        else:
            self.builder.jump(self._end, self.all(self._history.params))
