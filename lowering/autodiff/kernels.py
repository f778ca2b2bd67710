"""What a tape needs to know of a kernel, and the kernel that takes adjoints back through it."""

import itertools
from collections.abc import Collection, Mapping
from functools import cached_property

from lowering.analysis.effects import effects, is_write
from lowering.analysis.proofs import Prover
from lowering.autodiff import store_forwarding
from lowering.autodiff.activity import ActiveMemory, Flows, NotDifferentiable, contents_of, prepared
from lowering.autodiff.needed_values import needed
from lowering.autodiff.ownership import owned_axes
from lowering.autodiff.reverse import Reverse, finished
from lowering.autodiff.shadows import Shadow
from lowering.autodiff.store_forwarding import Aliases, Dependences, Log, may_meet
from lowering.autodiff.sweeps import Sweep
from lowering.ir import ops
from lowering.ir.module import LANE, Module
from lowering.ir.nodes import Access, Function, Input, Instr, Loop, Region, Site, Space, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.traversal import accessed_value, instructions, instructions_in, is_access, used_values, walk
from lowering.ir.types import F16, I64
from lowering.passes.dead_code import EliminateDeadCode
from lowering.passes.narrow import NarrowIntegers


class Differentiable:
    """A kernel, for launches whose arrays overlap in one way."""

    def __init__(self, module: Module, aliases: Aliases) -> None:
        self.module, self._aliases = module, aliases
        self._original = EliminateDeadCode(
            NarrowIntegers(prepared(module.entry), (), module.options.block).run()
        ).run()
        self.reads, self.writes = (
            {*side} & aliases.keys() for side in effects(self._original)[self._original]
        )
        self._dependences = Dependences(self._original, aliases)
        log = Log(Region(Space.GLOBAL, "starts"), Region(Space.GLOBAL, "entries"), Input(I64, "capacity"))
        self.log = log if self._dependences.logged else None
        self._entry = (
            store_forwarding.recalling(self._dependences, log)
            if self._dependences.earlier
            else self._original
        )
        self._flows = Flows(self._entry)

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
        if self.log or self._obstacle:
            return self.reads
        called = (
            effects(f)[f].reads for node in walk(self._entry.body) if (f := getattr(node, "function", None))
        )
        return self.reads & needed(
            self._entry.body, active | {*map(ActiveMemory, self._aliases)}, for_checks=True
        ).union(*called)

    @cached_property
    def unrepeatable(self) -> Instr | None:
        """An atomic whose result may be another in each run."""
        used = used_values(self._original)
        atomics = (node for node in instructions(self._original) if node.op is ops.ATOMIC and node in used)
        return next((node for node in atomics if node.attr.region in self.writes), None)

    @cached_property
    def _obstacle(self) -> tuple[str, str, Site | None] | None:
        if self.unrepeatable:
            what = "a kernel that uses the result of an atomic, or activates sparse cells,"
            if self.unrepeatable.attr.atomic.kind == "compare_exchange":
                what = (
                    "a kernel that activates sparse cells, or changes a shared element other than by adding,"
                )
            fix = (
                "If no two threads use one element, index lc.owned(array). Or do that before the tape begins."
            )
            return what, fix, self.unrepeatable.site
        for node in instructions(self._original):
            is_shared = isinstance(node.attr, Access) and node.attr.region.space is Space.SHARED
            if is_shared or node.op.effect is ops.Effect.CONVERGENT or LANE in node.args:
                what = "a kernel with shared memory, barriers or warp operations"
                return what, "To add up across threads, use lc.atomic_add.", node.site
        return None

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

    def require_differentiable(self) -> None:
        if obstacle := self._obstacle:
            raise NotDifferentiable(*obstacle)

    def backward(self, contents: Collection[ActiveMemory], shadows: Mapping[Region, Shadow]) -> Function:
        """It reads the arrays as they were before the kernel, and changes only the shadows of these."""
        active = self._flows.active(contents, contents)
        for node in walk(self._entry.body):
            if is_access(node) and contents_of(node) in contents:
                if node.attr.atomic and (kind := node.attr.atomic.kind) not in ("add", "load", "store"):
                    raise NotDifferentiable(
                        f"lc.atomic_{kind}", "Use lc.atomic_add, or a loop in one thread.", node.site
                    )
                if accessed_value(node).type is F16:
                    raise NotDifferentiable("an array of f16", "Keep it as f32.", node.site)
        reverse = Reverse(self._entry, {x for x in active if getattr(x, "are_floats", True)}, shadows)
        Sweep(reverse.trace, has_effects=False).body(self._entry.body)
        if reverse.builder.reachable:
            for shadow in shadows.values():
                shadow.begin(reverse.builder)
            reverse.run()
        return finished(Function(self._entry.name, body=reverse.builder.body))

    def recording(self) -> Function:
        assert self.log is not None
        return store_forwarding.recording(self._dependences, self.log)

    def silent(self) -> Function:
        return _Silent(self._original).run()


class _Silent(Rewriter):
    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        return None if node.op is ops.PRINT else super().instr(node, args)
