"""The order of the passes, from the frontend's module to what a back end receives."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from lowering.analysis.cooperation import Cooperation, uses_any
from lowering.analysis.facts import Facts
from lowering.ir import ops
from lowering.ir.module import GROUP, MEMBER, Options
from lowering.ir.nodes import Call, Function, Instr, Message, Region
from lowering.ir.rewriter import Rewriter, rewrite
from lowering.ir.traversal import all_loops, count_nodes, functions, instructions, walk
from lowering.ir.verifier import verify
from lowering.passes.blocks import ExpandBlocks, skip_surplus_threads
from lowering.passes.converge import converge
from lowering.passes.dead_code import EliminateDeadCode
from lowering.passes.derivatives import ExpandDerivatives, has_derivatives
from lowering.passes.expand import (
    MACHINE_FORMULAS,
    Expand,
    ExpandPrints,
    Expansions,
    LocateFaults,
    share_formulas,
)
from lowering.passes.float16 import WidenHalves, has_halves
from lowering.passes.fuse import FuseArithmetic
from lowering.passes.hoist import HoistLoads
from lowering.passes.index_checks import CombineIndexChecks
from lowering.passes.inline import Inline
from lowering.passes.interchange import InterchangeAxes
from lowering.passes.jump_threading import ThreadJumps, has_tags
from lowering.passes.loop_versioning import VersionLoops
from lowering.passes.narrow import NarrowIntegers
from lowering.passes.register_promotion import PromoteElements
from lowering.passes.scalar_replacement import PromoteLocals

MAX_INLINED_NODES = 600
"""A larger function with several calls stays a function, which keeps the code linear in the source."""


class Step(NamedTuple):
    """A pass with its settings."""

    name: str
    apply: Callable[[Function], Function]
    is_wanted: bool


def step(kind: type[Rewriter] | Callable[..., Function], when: object = True, **settings: object) -> Step:
    """A `Rewriter` class is applied to every function. A plain function is given the kernel's entry."""
    if isinstance(kind, type):
        return Step(kind.__name__, partial(rewrite, rewriter=partial(kind, **settings)), bool(when))
    return Step(kind.__name__, partial(kind, **settings), bool(when))


def run(entry: Function, *steps: Step | type[Rewriter]) -> Function:
    """Apply the wanted steps in order, and verify the result."""
    for each in steps:
        _, apply, is_wanted = each if isinstance(each, Step) else step(each)
        entry = apply(entry) if is_wanted else entry
    verify(entry)
    return entry


def to_ssa() -> list[Step]:
    """Analyses and differentiation start from the result of these."""
    return [step(PromoteLocals), step(EliminateDeadCode)]


def legalization(entry: Function) -> list[Step]:
    """These remove what only differentiation needs, and f16 arithmetic. Export starts from the result."""
    is_derived = has_derivatives(entry)
    return [
        step(ExpandDerivatives, when=is_derived),
        step(EliminateDeadCode, when=is_derived),
        step(WidenHalves, when=has_halves(entry)),
    ]


def inline_calls(entry: Function, keeps_derivatives: bool = False) -> Function:
    """With the calls of small or single-use functions replaced, unless those bring a derivative to keep."""
    written = functions(entry)
    if len(written) == 1:
        return entry
    calls = Counter(node.function for f in written for node in walk(f.body) if isinstance(node, Call))

    def is_wanted(old: Function, new: Function) -> bool:
        return not (keeps_derivatives and old.pullback) and (
            calls[old] == 1 or count_nodes(new) <= MAX_INLINED_NODES
        )

    done: dict[Function, Function] = {}
    for function in written:
        inline = Inline(function, is_wanted)
        inline.callees = done
        done[function] = EliminateDeadCode(PromoteLocals(inline.run()).run()).run()
    return run(done[entry])


class MachineNeeds(NamedTuple):
    """What a back end asks of the passes."""

    expansions: Expansions | None = None
    """Formulas for the operations that the machine lacks."""
    lanes: int = 1
    """If threads cooperate, the kernel is given whole blocks, rounded up to a multiple of this."""
    defers_checks: bool = False
    """Whether a loop that only reads may put off its index checks until it ends."""
    converges_blocks: bool = False
    """Whether all the threads of a block must reach each barrier and warp operation together."""


class Pipeline:
    """The passes that follow inlining. They depend on a launch's facts and on the machine."""

    def __init__(
        self, entry: Function, options: Options, cooperation: Cooperation | None, written: set[Region]
    ) -> None:
        self._entry, self._options, self._cooperation = entry, options, cooperation
        self._used = {node.op for node in instructions(entry)}
        in_loops = [node for loop in all_loops(entry) for node in walk(loop.body) if isinstance(node, Instr)]
        self._checks_in_loops = any(node.attr is ops.CHECK for node in in_loops)
        self._stores_in_loops = any(node.op is ops.STORE and node.attr.region in written for node in in_loops)

    def optimization(self, facts: Facts, machine: MachineNeeds) -> list[Step]:
        """After these, the operations are still the user's own, so `explain()` can describe them."""
        # Threads that cooperate or wait for one another must stay in one copy of a loop.
        versions_loops = self._checks_in_loops and not (self._cooperation or ops.PAUSE in self._used)
        threads_jumps = not self._cooperation and has_tags(self._entry)  # it moves where lanes meet again
        promotes_elements = facts.is_disjoint and self._stores_in_loops
        return [
            step(NarrowIntegers, proven=facts.checks, block=self._options.block),
            step(ThreadJumps, when=threads_jumps),
            step(HoistLoads),
            step(VersionLoops, when=versions_loops, defers_checks=machine.defers_checks),
            step(PromoteElements, when=promotes_elements),
            step(PromoteLocals, when=promotes_elements),
            step(CombineIndexChecks),
            step(FuseArithmetic, options=self._options),
        ]

    def lowering(self, facts: Facts, machine: MachineNeeds, messages: Mapping[Message, int]) -> list[Step]:
        """These spell out the operations that the machine lacks. `messages` numbers what can be printed."""
        used, block, cooperation = self._used, self._options.block, self._cooperation
        table = machine.expansions or {}
        asks_for_block = not cooperation and uses_any(self._entry, {*GROUP, *MEMBER})
        # With barriers, a dispatch that is not whole blocks is refused.
        axes = range(3) if cooperation and not cooperation.has_barriers else ()
        ragged = [axis for axis in axes if block[axis] > 1 and not facts.whole_blocks[axis]]
        is_padded = math.prod(block) % machine.lanes != 0
        return [
            step(LocateFaults, when=ops.FAIL in used),
            step(Expand, when=used & {*MACHINE_FORMULAS}, table=MACHINE_FORMULAS),
            step(share_formulas, when=used & ops.LIBM & table.keys(), table=table),
            step(Expand, when=used & {*MACHINE_FORMULAS, *table}, table=table),
            step(ExpandPrints, when=ops.PRINT in used, numbers=messages),
            step(ExpandBlocks, when=asks_for_block, block=block),
            step(InterchangeAxes, when=facts.lane_axis, axis=facts.lane_axis),
            step(EliminateDeadCode),
            step(skip_surplus_threads, when=cooperation, block=block, ragged=ragged, is_padded=is_padded),
            step(converge, when=cooperation, block=block, whole_blocks=machine.converges_blocks),
            step(PromoteLocals, when=cooperation),
            step(EliminateDeadCode, when=cooperation),
        ]
