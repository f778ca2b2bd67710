"""The order of the passes, from the frontend's module to what a back end receives."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

from lowering.analysis.accumulators import Accumulator, accumulators
from lowering.analysis.cooperation import Cooperation, uses_any
from lowering.analysis.effects import effects
from lowering.analysis.facts import Facts
from lowering.analysis.proofs import Prover
from lowering.analysis.sharing.verdicts import Sharing
from lowering.ir import ops
from lowering.ir.nodes import (
    GROUP,
    MEMBER,
    Access,
    Call,
    Function,
    Input,
    Instr,
    Loop,
    Message,
    Module,
    Region,
    Space,
    functions,
    instructions,
    walk,
)
from lowering.ir.rewriter import Rewriter, rewrite
from lowering.ir.types import Scalar
from lowering.ir.verifier import verify
from lowering.passes.blocks import ExpandBlocks, confine
from lowering.passes.converge import Converge
from lowering.passes.dead_code import Prune
from lowering.passes.derivatives import SettleDerivatives, has_derivatives
from lowering.passes.expand import PYTHON_ARITHMETIC, Expand, ExpandPrints, Expansions, LocateFaults
from lowering.passes.float16 import Halves, has_halves
from lowering.passes.fuse import Fuse
from lowering.passes.hoist import HoistLoads
from lowering.passes.index_checks import CheapenChecks
from lowering.passes.inline import Inline
from lowering.passes.loop_versioning import VersionLoops
from lowering.passes.narrow import Narrow
from lowering.passes.register_promotion import HoldElements
from lowering.passes.scalar_replacement import Promote

Pass = Callable[[Function], Rewriter]

MAX_STACK_BYTES = 256 * 1024
"""For local memory: half of the smallest stack that a platform gives a thread, or a GPU allows."""

MAX_INLINED_NODES = 600
"""A larger function with several calls stays a function, which keeps the code linear in the source."""

_MAX_REMEMBERED_LAUNCHES = 256


def run(entry: Function, *passes: Pass) -> Function:
    for step in passes:
        entry = rewrite(entry, step)
    verify(entry)
    return entry


def size(function: Function) -> int:
    return sum(1 for _ in walk(function.body))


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


def inlined(entry: Function, keeps_derivatives: bool = False) -> Function:
    """With the calls of small or single-use functions replaced, unless those bring a derivative to keep."""
    written = functions(entry)
    if len(written) == 1:
        return entry
    calls = Counter(node.function for f in written for node in walk(f.body) if isinstance(node, Call))

    def is_wanted(old: Function, new: Function) -> bool:
        return not (keeps_derivatives and old.pullback) and (
            calls[old] == 1 or size(new) <= MAX_INLINED_NODES
        )

    done: dict[Function, Function] = {}
    for function in written:
        inline = Inline(function, is_wanted)
        inline.callees = done
        done[function] = Prune(Promote(inline.run()).run()).run()
    return run(done[entry])


class Program:
    def __init__(self, module: Module) -> None:
        self.inputs, self.options = module.inputs, module.options
        self._source = entry = run(module.entry, Promote, Prune)
        entry = run(entry, SettleDerivatives, Prune) if has_derivatives(entry) else entry
        self.module = replace(module, entry=run(entry, Halves) if has_halves(entry) else entry)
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
    def _inlined(self) -> Function:
        return inlined(self.module.entry)

    @cached_property
    def sharing(self) -> Sharing:
        """It looks at code that can still be differentiated."""
        is_plain = self.module.entry is self._source and not any(f.pullback for f in functions(self._source))
        return Sharing(
            self._inlined if is_plain else inlined(self._source, keeps_derivatives=True), self.options
        )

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
        prover = Prover(self._inlined, self.options.block)
        inputs = enumerate(self.inputs)
        return prover, [(i, item) for i, item in inputs if isinstance(item, Input) and item in prover.inputs]

    @cached_property
    def local_bytes(self) -> int:
        """At most this much of a thread's own memory stays memory."""
        return local_bytes(self._inlined)

    @cached_property
    def accumulators(self) -> dict[Region, Accumulator]:
        return accumulators(self._inlined)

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

    def _in_loops(self) -> Iterator[Instr]:
        loops = (n for f in functions(self._inlined) for n in walk(f.body) if isinstance(n, Loop))
        return (node for loop in loops for node in walk(loop.body) if isinstance(node, Instr))

    @cached_property
    def _may_fail_in_loops(self) -> bool:
        return any(node.attr is ops.CHECK for node in self._in_loops())

    @cached_property
    def _stores_in_loops(self) -> bool:
        return any(node.op is ops.STORE and node.attr.region in self.written for node in self._in_loops())

    def _simplifications(self, facts: Facts, is_hopeful: bool = False) -> list[Pass]:
        narrow = partial(Narrow, proven=facts.checks, block=self.options.block)
        # Threads that cooperate must stay in one copy of a loop.
        versions: list[Pass] = (
            []
            if self.cooperation or self.pauses or not self._may_fail_in_loops
            else [partial(VersionLoops, is_hopeful=is_hopeful)]
        )
        held: list[Pass] = [HoldElements, Promote] if facts.is_disjoint and self._stores_in_loops else []
        return [narrow, HoistLoads, *versions, *held, CheapenChecks, partial(Fuse, options=self.options)]

    def simplify(self, facts: Facts) -> Function:
        """As far as `lower` goes with operations that are all the user's own."""
        blocks: list[Pass] = [] if self.cooperation else [partial(ExpandBlocks, block=self.options.block)]
        return run(self._inlined, *self._simplifications(facts), *blocks, Prune)

    def lower(
        self, facts: Facts, expansions: Expansions | None = None, lanes: int = 1, is_hopeful: bool = False
    ) -> Function:
        """The kernel for a machine, which may bring formulas for the operations that it lacks.

        If threads cooperate, it is given whole blocks, rounded up to a multiple of `lanes`.
        `is_hopeful` is for `VersionLoops`.
        """
        block = self.options.block
        used = {node.op for node in instructions(self._inlined)}
        passes = self._simplifications(facts, is_hopeful)
        if ops.FAIL in used:
            passes.append(LocateFaults)
        for table in (PYTHON_ARITHMETIC, expansions or {}):
            if not used.isdisjoint({*table, *PYTHON_ARITHMETIC}):
                passes.append(partial(Expand, table=table))
        if ops.PRINT in used:
            passes.append(partial(ExpandPrints, numbers=self.numbers))
        if self.cooperation is None:
            if uses_any(self._inlined, {*GROUP, *MEMBER}):
                passes.append(partial(ExpandBlocks, block=block))
            return run(self._inlined, *passes, Prune)
        axes = () if self.cooperation.has_barriers else range(3)  # with barriers, other launches are refused
        ragged = [axis for axis in axes if block[axis] > 1 and not facts.whole_blocks[axis]]
        entry = confine(run(self._inlined, *passes, Prune), block, ragged, math.prod(block) % lanes != 0)
        return run(Converge(entry, block).run(), Promote, Prune)
