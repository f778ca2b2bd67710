"""A kernel that runs at positions which other code chooses, instead of all over its dispatch."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from lowering.analysis.facts import Facts
from lowering.ir.nodes import SIZE, THREAD, Call, Const, Function, Module, Triple, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.types import I32, Scalar
from lowering.passes.dead_code import Prune
from lowering.passes.expand import PYTHON_ARITHMETIC, Expand, Expansions
from lowering.passes.inline import Inline
from lowering.passes.scalar_replacement import Promote
from lowering.program import Program, run

VISIT = Function("visit", params=[Value(I32) for _ in THREAD])
"""Stands for the kernel, at a position."""


class Visiting(Program):
    """The launch's threads run `walk`, which calls `VISIT` and nothing else, and never faults or prints.

    The kernel takes its dispatch to be `extent`, so its checks are proved for that.
    """

    def __init__(self, kernel: Module, walk: Module, extent: Triple) -> None:
        super().__init__(replace(kernel, inputs=[*kernel.inputs, *walk.inputs]))
        self._walk, self._extent = Promote(walk.entry).run(), extent

    def prove(self, extent: Triple, arguments: Sequence[Scalar]) -> Facts:
        return super().prove(self._extent, arguments)

    def lower(
        self, facts: Facts, expansions: Expansions | None = None, lanes: int = 1, is_hopeful: bool = False
    ) -> Function:
        kernel = super().lower(facts, expansions, lanes, is_hopeful)
        joined = Inline(Expand(self._walk, PYTHON_ARITHMETIC).run(), lambda *_: True)
        joined.callees = {VISIT: run(kernel, partial(_PassPosition, extent=self._extent))}
        return run(joined.run(), Prune)


class _PassPosition(Rewriter):
    def __init__(self, function: Function, extent: Triple) -> None:
        super().__init__(function)
        self.values.update((axis, Value(I32)) for axis in THREAD)
        self.values.update((axis, Const(I32, n)) for axis, n in zip(SIZE, extent, strict=True))

    def run(self) -> Function:
        return replace(super().run(), params=[*self.function.params, *self.all(THREAD)])

    def call(self, node: Call) -> None:
        super().call(replace(node, args=[*node.args, *THREAD]))
