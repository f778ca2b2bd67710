"""A kernel that runs at positions which other code chooses, instead of all over its dispatch."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from lowering.analysis.accumulators import Accumulator
from lowering.analysis.facts import Facts
from lowering.ir.module import SIZE, THREAD, Module, Triple
from lowering.ir.nodes import Call, Const, Function, Region, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.traversal import functions
from lowering.ir.types import I32, Scalar
from lowering.passes.dead_code import EliminateDeadCode
from lowering.passes.expand import MACHINE_FORMULAS, Expand
from lowering.passes.inline import Inline
from lowering.passes.pipeline import MachineNeeds, run, step
from lowering.passes.scalar_replacement import PromoteLocals
from lowering.program import Program

_SUPPOSED_VISITS = 64  # by each thread

VISIT = Function("visit", params=[Value(I32) for _ in THREAD])
"""Stands for the kernel, at a position."""


class Visiting(Program):
    """The launch's threads run `walk`, which calls `VISIT` and nothing else, and never faults or prints.

    The kernel takes its dispatch to be `extent`, so its checks are proved for that.
    """

    def __init__(self, kernel: Module, walk: Module, extent: Triple) -> None:
        super().__init__(replace(kernel, inputs=[*kernel.inputs, *walk.inputs]))
        self._walk, self._extent = PromoteLocals(walk.entry).run(), extent

    @cached_property
    def accumulators(self) -> dict[Region, Accumulator]:
        own = super().accumulators.items()
        return {region: x._replace(additions=x.additions * _SUPPOSED_VISITS) for region, x in own}

    def lane_axis(self, size: Triple) -> int:
        return 0  # the walk chooses the order

    def prove(self, extent: Triple, arguments: Sequence[Scalar]) -> Facts:
        return super().prove(self._extent, arguments)

    def lower(self, facts: Facts, machine: MachineNeeds = MachineNeeds()) -> Function:  # noqa: B008
        kernel = super().lower(facts, machine)
        joined = Inline(Expand(self._walk, MACHINE_FORMULAS).run(), lambda *_: True)
        visit = run(kernel, step(_PassPosition, extent=self._extent))
        joined.callees = dict.fromkeys(functions(self._walk)[:-1], visit)  # a pass may have copied `VISIT`
        return run(joined.run(), EliminateDeadCode)


class _PassPosition(Rewriter):
    def __init__(self, function: Function, extent: Triple) -> None:
        super().__init__(function)
        self.values.update((axis, Value(I32)) for axis in THREAD)
        self.values.update((axis, Const(I32, n)) for axis, n in zip(SIZE, extent, strict=True))

    def run(self) -> Function:
        return replace(super().run(), params=[*self.function.params, *self.all(THREAD)])

    def call(self, node: Call) -> None:
        super().call(replace(node, args=[*node.args, *THREAD]))
