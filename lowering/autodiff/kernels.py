"""What a tape needs to know of a kernel, and the kernel that takes adjoints back through it."""

import itertools
from collections.abc import Collection, Hashable, Mapping
from functools import cached_property

from lowering.analysis.effects import effects, is_write
from lowering.analysis.proofs import Prover
from lowering.autodiff.activity import ActiveMemory, Flows, NotDifferentiable, contents_of, prepared
from lowering.autodiff.dependences import Aliases, Dependences, is_scratch, may_meet
from lowering.autodiff.extrema import Winners
from lowering.autodiff.links import DropGuards, FinalLinks
from lowering.autodiff.logs import Log, Recall, Record
from lowering.autodiff.needed_values import needed
from lowering.autodiff.ownership import owned_axes
from lowering.autodiff.reverse import Reverse, finished
from lowering.autodiff.shadows import Shadow
from lowering.autodiff.sweeps import Sweep
from lowering.ir import ops
from lowering.ir.module import Module
from lowering.ir.nodes import Access, Function, Instr, Loop, Region, Space, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.traversal import accessed_value, instructions, instructions_in, is_access, walk
from lowering.ir.types import F16
from lowering.passes.dead_code import EliminateDeadCode
from lowering.passes.narrow import NarrowIntegers


class Differentiable:
    """A kernel, for launches whose arrays overlap in one way."""

    def __init__(self, module: Module, aliases: Aliases, is_sparse: bool) -> None:
        """`is_sparse` if it runs only at chosen positions of its dispatch."""
        self.module, self._aliases = module, aliases
        entry = prepared(module.entry)
        self._original = self._simplified(entry)
        self.reads, self.writes = (
            {*side} & aliases.keys() for side in effects(self._original)[self._original]
        )
        links = FinalLinks(entry := DropGuards(entry).run(), aliases)
        settled = links.result()
        self.finals = dict(links.copies) if settled else {}
        """The arrays that derived kernels also need as the launch has left them, each with its region."""
        dependences = self._analysed(settled or entry)
        winners = Winners(dependences.function, aliases, self.finals)
        if dependences.is_repeatable and winners.replaced:
            dependences = self._analysed(winners.run())
        self._dependences = dependences
        self.unrepeatable = self._unrepeatable(links.dropped if settled else [])
        """The arrays to which another run might write something else. Given those, it does the same."""
        log = Log(dependences.function, dependences.logged, is_sparse)
        self._entry = (
            Recall(dependences, log).run() if log.places or dependences.earlier else dependences.function
        )
        self._flows = Flows(self._entry)
        writes = (x for x in instructions_in(self._entry.body) if is_write(x) and x.attr.region in aliases)
        self.written_contents = {*map(contents_of, writes)}
        self.log = log if log.places and any(x.are_floats for x in self.written_contents) else None
        self.logs_at_once = bool(self.log) and not dependences.is_repeatable
        """Whether the launch itself must fill the log. Otherwise another run does, on the way back."""

    def _simplified(self, entry: Function) -> Function:
        return EliminateDeadCode(NarrowIntegers(entry, (), self.module.options.block).run()).run()

    def _analysed(self, entry: Function) -> Dependences:
        return Dependences(self._simplified(entry), {**self._aliases, **{x: x for x in self.finals.values()}})

    def _unrepeatable(self, allocating: Collection[Instr]) -> set[Region]:
        function, groups = self._dependences.function, {self._aliases[x.attr.region] for x in allocating}
        is_apart = groups.isdisjoint(map(self._aliases.get, effects(function)[function].writes))
        if self._dependences.is_repeatable and is_apart:
            return {region for region in self.writes if self._aliases[region] in groups}
        return self.writes

    @cached_property
    def flows(self) -> list[tuple[ActiveMemory, ActiveMemory]]:
        """Pairs of arrays' contents, the second of which changes with the first."""
        every = [ActiveMemory(region, are_floats) for region in self._aliases for are_floats in (True, False)]
        varied = {start: self._flows.varied([start]) for start in every}
        return [(start, end) for start in every for end in every if end != start and end in varied[start]]

    @cached_property
    def needed(self) -> set[Region]:
        """The arrays that the backward kernel may read."""
        floats = self._flows.varied(map(ActiveMemory, self._aliases))
        active = {x for x in floats if (x.are_floats if isinstance(x, ActiveMemory) else x.type.is_float)}  # type: ignore[attr-defined]
        if self.log and not self.logs_at_once:
            return self.reads
        called = (
            effects(f)[f].reads for node in walk(self._entry.body) if (f := getattr(node, "function", None))
        )
        return self.reads & needed(
            self._entry.body, active | {*map(ActiveMemory, self._aliases)}, for_checks=True
        ).union(*called)

    @cached_property
    def stores(self) -> tuple[Prover, list[Instr]]:
        """With what can bound their offsets at a launch."""
        nodes = (node for node in instructions_in(self._original.body) if is_write(node))
        stores = [node for node in nodes if node.attr.region in self.writes]
        return Prover(self._original, self.module.options.block, [node.args[0] for node in stores]), stores

    @cached_property
    def _owned_axes(self) -> dict[Region, set[int]]:
        return owned_axes(self._entry)

    def is_private(self, region: Region, axes: Collection[int]) -> bool:
        """In a dispatch that extends along these axes."""
        is_alone = sum(first is self._aliases[region] for first in self._aliases.values()) == 1
        return not axes or (is_alone and self._owned_axes.get(region, set()).issuperset(axes))

    @cached_property
    def only_filled(self) -> set[Region]:
        """The arrays of which a thread stores each scalar at most once, and reads none."""
        loops = (node for node in walk(self._entry.body) if isinstance(node, Loop))
        repeated = {node for loop in loops for node in walk(loop.body)}
        accesses = [node for node in instructions(self._entry) if isinstance(node.attr, Access)]

        def is_filled(region: Region) -> bool:
            stores = [node for node in accesses if node.attr.region is region]
            is_plain = all(node.op is ops.STORE and node not in repeated for node in stores)
            return is_plain and not any(may_meet(a, b) for a, b in itertools.combinations(stores, 2))

        return set(filter(is_filled, self.writes - self.reads))

    def always_stored(self, region: Region) -> int:
        """The bytes that each thread stores to this array, outside any branch or loop."""
        nodes = (node for node in self._entry.body if isinstance(node, Instr) and node.op is ops.STORE)
        return sum(accessed_value(node).type.size for node in nodes if node.attr.region is region)

    def backward(self, contents: Collection[ActiveMemory], shadows: Mapping[Region, Shadow]) -> Function:
        """It reads the arrays as they were before the kernel, and changes only the shadows.

        Those are given for the arrays with these contents, and for the regions of the kernel's resources.
        """
        self._require_differentiable(contents)
        active = {x for x in self._flows.active(contents, contents) if getattr(x, "are_floats", True)}
        self._require_own_values(active)
        barriers = (node for node in instructions_in(self._entry.body) if node.op is ops.BARRIER)
        shared = {
            x.region: Shadow(Region(Space.SHARED, size=x.region.size), is_private=False)
            for x in active
            if isinstance(x, ActiveMemory) and x.region.space is Space.SHARED
        }
        reverse = Reverse(self._entry, {*active, *barriers}, {**shadows, **shared})
        Sweep(reverse.trace, has_effects=False).body(self._entry.body)
        if reverse.builder.reachable:
            for shadow in shadows.values():
                shadow.begin(reverse.builder)
            reverse.run()
        return finished(Function(self._entry.name, body=reverse.builder.body))

    def _require_differentiable(self, contents: Collection[ActiveMemory]) -> None:
        between = self._flows.between(contents, contents)
        for node in instructions_in(self._entry.body):
            if (
                not is_access(node)
                or contents_of(node) not in between
                or node.attr.region.space is Space.LOCAL
            ):
                continue
            kind = node.attr.atomic.kind if node.attr.atomic and contents_of(node).are_floats else "add"
            if kind == "compare_exchange":
                what = "a change to a shared element, other than by adding,"
                fix = "If no two threads use one element, index lc.owned(array). Or loop in one thread."
                raise NotDifferentiable(what, fix, node.site)
            if kind not in ("add", "load", "store"):
                fix = "Use lc.atomic_add, or a loop in one thread."
                if kind in ("min", "max"):
                    fix = "Use its array for nothing else in this kernel, and use no atomic's result."
                raise NotDifferentiable(f"lc.atomic_{kind}", fix, node.site)
            if accessed_value(node).type is F16:
                raise NotDifferentiable("an array of f16", "Keep it as f32.", node.site)

    def _require_own_values(self, active: Collection[Hashable]) -> None:
        """Backward, threads are in order only at barriers, so no float may pass between them elsewhere."""
        dependences = self._dependences
        for node in instructions_in(self._entry.body):
            if not (
                is_access(node) and node in active and node.type.is_float and dependences.may_change(node)
            ):
                continue
            region = node.attr.region
            is_own = self._owned_axes.get(region) or (region.is_owned and is_scratch(region, self._aliases))
            if node.op is ops.ATOMIC or (dependences.synchronises and not is_own):
                what = "a float that passes between threads through an atomic or a lock"
                raise NotDifferentiable(
                    what, "Read it in another kernel, or after lc.sync_block().", node.site
                )

    def recording(self, prints: bool) -> Function:
        """The kernel that fills the log. On the way back, it makes only the writes that a load may see."""
        assert self.log is not None
        dependences, nodes = self._dependences, [*instructions_in(self._dependences.function.body)]
        dropped = {node for node in nodes if node.op is ops.PRINT and not prints}
        if not self.logs_at_once:
            seen = {self._aliases.get(node.attr.region) for node in dependences.logged if is_access(node)}
            writes = (node for node in nodes if is_write(node) and node.attr.region in self._aliases)
            dropped |= {node for node in writes if self._aliases[node.attr.region] not in seen}
        return Record(dependences.function, self.log, dropped).run()

    def silent(self) -> Function:
        return _Silent(self._original).run()


class _Silent(Rewriter):
    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        return None if node.op is ops.PRINT else super().instr(node, args)
