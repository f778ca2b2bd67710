"""A kernel between the frontend and a back end: what is known of it, and its code for a launch's facts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from lowering.analysis.accumulators import Accumulator, accumulators
from lowering.analysis.cooperation import Cooperation, uses_any
from lowering.analysis.effects import effects
from lowering.analysis.facts import Facts
from lowering.analysis.lane_axis import best_lane_axis
from lowering.analysis.proofs import Prover
from lowering.analysis.sharing.verdicts import Sharing
from lowering.ir import ops
from lowering.ir.module import GROUP, LANE, MEMBER, SIZE, THREAD, Module, SideEffect, Triple
from lowering.ir.nodes import Access, Call, Function, Input, Instr, Message, Region, Site, Space
from lowering.ir.traversal import functions, instructions, walk
from lowering.ir.types import Scalar
from lowering.passes.blocks import ExpandBlocks
from lowering.passes.dead_code import EliminateDeadCode
from lowering.passes.interchange import InterchangeAxes
from lowering.passes.pipeline import (
    MachineNeeds,
    Pipeline,
    Step,
    inline_calls,
    legalization,
    run,
    step,
    to_ssa,
)

MAX_STACK_BYTES = 256 * 1024
"""For local memory: half of the smallest stack that a platform gives a thread, or a GPU allows."""


_MAX_REMEMBERED_LAUNCHES = 256
_LEAST_INTERCHANGED = 16  # threads along an axis; fewer would leave lanes idle
_PLAIN = MachineNeeds()


def local_bytes(entry: Function) -> int:
    total = 0
    for function in functions(entry):
        used: set[Region] = set()
        for node in walk(function.body):
            if isinstance(node, Call):
                used.update(node.regions)
            elif isinstance(node, Instr) and isinstance(node.attr, Access):
                used.add(node.attr.region)
        total += sum(region.size for region in used - set(function.regions) if region.space is Space.LOCAL)
    return total


class Program:
    def __init__(self, module: Module) -> None:
        self.inputs, self.options, self.resources = module.inputs, module.options, module.resources
        self.source = replace(module, entry=run(module.entry, *to_ssa()))
        """The kernel in SSA form. It can still be differentiated."""
        self.module = replace(module, entry=run(self.source.entry, *legalization(self.source.entry)))
        """The kernel as it was written, each function still a function."""
        attrs = (node.attr for node in instructions(self.module.entry))
        self.messages = list(dict.fromkeys(attr for attr in attrs if isinstance(attr, Message)))
        self.numbers = {message: number for number, message in enumerate(self.messages)}
        self.prints = any(message.error is None for message in self.messages)
        self.cooperation = Cooperation.of(self.module.entry)
        self.pauses = any(node.op is ops.PAUSE for node in instructions(self.module.entry))
        """Whether a thread may wait for the host, or for the whole dispatch."""
        self._proven: dict[tuple[object, ...], Facts] = {}

    @cached_property
    def inlined(self) -> Function:
        return inline_calls(self.module.entry)

    @cached_property
    def sharing(self) -> Sharing:
        """The dependence analysis. It looks at code that can still be differentiated."""
        entry = self.source.entry
        is_plain = self.module.entry is entry and not any(f.pullback for f in functions(entry))
        return Sharing(
            self.inlined if is_plain else inline_calls(entry, keeps_derivatives=True), self.options
        )

    @cached_property
    def effects(self) -> dict[SideEffect, Site | None]:
        """What it does besides computing and using its arrays, each with a place where it does so."""
        entry, found = self.module.entry, dict[SideEffect, Site | None]()
        if self.cooperation:
            found[SideEffect.COOPERATES] = None
        if uses_any(entry, {*THREAD, *SIZE, *GROUP, *MEMBER, LANE}):
            found[SideEffect.READS_POSITION] = None
        if self.prints:
            found[SideEffect.PRINTS] = next(message.site for message in self.messages if not message.error)
        return found

    @cached_property
    def written(self) -> set[Region]:
        """The arrays that the kernel may change."""
        stored = effects(self.module.entry)[self.module.entry].writes
        lent = {item for item in self.inputs if isinstance(item, Region) and item.is_lent}
        return lent | {region for region in stored if region.space is Space.GLOBAL}

    @cached_property
    def unwritten(self) -> frozenset[Region]:
        """The other arrays, unless the kernel may be waiting to read what another has written there."""
        atomics = (
            n.attr if n.op is ops.FENCE else n.attr.atomic
            for n in instructions(self.module.entry)
            if n.op in (ops.ATOMIC, ops.FENCE)
        )
        if any(atomic.order != "relaxed" or atomic.kind == "fence" for atomic in atomics):
            return frozenset()
        return frozenset(item for item in self.inputs if isinstance(item, Region)) - self.written

    @cached_property
    def adds_floats(self) -> bool:
        """Atomically."""
        atomics = (node for node in instructions(self.module.entry) if node.op is ops.ATOMIC)
        return any(node.type.is_float and node.attr.atomic.kind == "add" for node in atomics)

    @cached_property
    def _prover(self) -> tuple[Prover, list[tuple[int, Input]]]:
        prover = Prover(self.inlined, self.options.block)
        inputs = enumerate(self.inputs)
        return prover, [(i, item) for i, item in inputs if isinstance(item, Input) and item in prover.inputs]

    @cached_property
    def local_bytes(self) -> int:
        """An upper bound on the bytes of a thread's own memory that do not become registers."""
        return local_bytes(self.inlined)

    @cached_property
    def accumulators(self) -> dict[Region, Accumulator]:
        return accumulators(self.inlined)

    def lane_axis(self, size: Triple) -> int:
        """Threads that cooperate or print keep their order, and a parallel loop has chosen its own."""
        options = self.options
        is_fixed = self.cooperation or self.resources or self.prints or options.block_size
        if is_fixed or options.is_parallel_loop or max(size[1:]) < _LEAST_INTERCHANGED:
            return 0
        return self._best_lane_axis if size[self._best_lane_axis] >= _LEAST_INTERCHANGED else 0

    @cached_property
    def _best_lane_axis(self) -> int:
        return best_lane_axis(self.inlined)

    @property
    def deciding_inputs(self) -> list[int]:
        """The positions of the arguments that `prove` looks at."""
        return [position for position, _ in self._prover[1]]

    def prove(self, extent: tuple[int, int, int], arguments: Sequence[Scalar]) -> Facts:
        """What follows from a launch's size and its integers. There is an argument for each input."""
        prover, inputs = self._prover
        key = (extent, *[arguments[index] for index, _ in inputs])
        proven = self._proven.get(key)
        if proven is None:
            if len(self._proven) >= _MAX_REMEMBERED_LAUNCHES:
                self._proven.clear()
            proven = Facts(prover.prove(extent, {item: arguments[i] for i, item in inputs}))
            if self.cooperation:
                whole = (length % side == 0 for length, side in zip(extent, self.options.block, strict=True))
                proven = proven._replace(whole_blocks=tuple(whole))
            self._proven[key] = proven
        return proven

    @cached_property
    def _pipeline(self) -> Pipeline:
        return Pipeline(self.inlined, self.options, self.cooperation, self.written)

    def simplify(self, facts: Facts) -> Function:
        """The optimised kernel, whose operations are all still the user's own."""
        blocks = step(ExpandBlocks, when=not self.cooperation, block=self.options.block)
        axes = step(InterchangeAxes, when=facts.lane_axis, axis=facts.lane_axis)
        return run(self.inlined, *self._pipeline.optimization(facts, _PLAIN), blocks, axes, EliminateDeadCode)

    def steps(self, facts: Facts, machine: MachineNeeds = _PLAIN) -> list[Step]:
        """The passes that `lower` applies to the inlined kernel."""
        pipeline = self._pipeline
        return [*pipeline.optimization(facts, machine), *pipeline.lowering(facts, machine, self.numbers)]

    def lower(self, facts: Facts, machine: MachineNeeds = _PLAIN) -> Function:
        """The kernel as a back end receives it."""
        return run(self.inlined, *self.steps(facts, machine))
