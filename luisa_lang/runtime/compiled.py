"""An instantiation, what its launches show, and the machine code made for them."""

from __future__ import annotations

import itertools
import math
import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any, TypeVar

from bytecode_frontend.errors import CompileError, site_of
from bytecode_frontend.instantiate import Instance, compiling
from bytecode_frontend.markers import is_library
from bytecode_frontend.settings import settings
from lowering.analysis.facts import NO_FACTS, Facts
from lowering.analysis.sharing.updates import Update
from lowering.analysis.sharing.verdicts import Conflict, Verdict
from lowering.backends.interface import Backend, Code
from lowering.backends.llvm.target import launch_codec
from lowering.ir.module import WARP_SIZE, Triple
from lowering.ir.nodes import Site
from lowering.program import MAX_STACK_BYTES, Program
from lowering.visits import Visiting
from luisa_lang.runtime import disk_cache, profiling
from luisa_lang.runtime.conflicts import made_atomic, overlaps_among
from luisa_lang.runtime.launch_facts import Placed, launch_facts

MAX_SHARED_BYTES = 48 * 1024  # what every CUDA GPU gives a block

_MAX_PLANS = 256

T = TypeVar("T")

programs: weakref.WeakValueDictionary[int, Program] = weakref.WeakValueDictionary()
"""By the number that their faults and printed lines carry."""
_numbers = itertools.count(1)


class LaunchPlan:
    """What is the same in all launches of one size, over the same memory."""

    __slots__ = ("conflict", "facts", "prepared", "variant")

    def __init__(self, facts: Facts, variant: Compiled | None, conflict: Conflict | None) -> None:
        self.facts, self.conflict = facts, conflict
        self.variant = variant  # to be launched instead, as some updates must be atomic
        self.prepared: dict[Hashable, Any] = {}  # by the streams


class Compiled:
    def __init__(
        self,
        function: FunctionType,
        instance: Instance,
        program: Program | None = None,
        may_race: bool = False,
    ) -> None:
        """Shared updates and conflicts are looked for only if `may_race` is true."""
        self.function, self.instance, self.may_race = function, instance, may_race
        self.made_atomic: list[Update] = []
        self.program = program = program or instance.program
        written = (at for at, item in enumerate(program.inputs) if item in program.written)
        self.maintained = [at for at in written if getattr(program.inputs[at], "is_maintained", False)]
        """The positions of the arrays that need their upkeep after each launch."""
        self.needs_all_threads = any(resource.needs_all_threads for resource in program.resources)
        _require_within_limits(program, site_of(function))
        self.is_users = not is_library(function.__module__)
        self.number = next(_numbers)
        programs[self.number] = program
        self.codec = launch_codec(program.inputs)
        self._built: dict[Hashable, Any] = {}
        self._plans: dict[Hashable, LaunchPlan] = {}
        self._deciding: set[int] = set()  # the positions of the words that tell plans apart
        self._deciding_words: Callable[[Sequence[Any]], Hashable] | None = None

    def plan(self, size: Triple, words: Sequence[Any], arrays: Sequence[Placed]) -> LaunchPlan:
        if self._deciding_words is None:
            lengths = [at + n for at, array in arrays for n in range(len(array.words))]
            self._decide_by([*lengths, *self.program.deciding_inputs])
        assert self._deciding_words is not None
        plan = self._plans.get((size, self._deciding_words(words)))
        if plan is None:
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            atomic, conflict = self._verdict(size, words, arrays)
            variant = self.with_atomics(atomic) if atomic else None
            facts = NO_FACTS if variant else launch_facts(self.program, size, words, arrays)
            plan = self._plans[size, self._deciding_words(words)] = LaunchPlan(facts, variant, conflict)
        return plan

    def _decide_by(self, positions: Sequence[int]) -> None:
        if self._deciding_words is None or not self._deciding.issuperset(positions):
            self._deciding.update(positions)
            self._deciding_words = operator.itemgetter(*self._deciding) if self._deciding else len
            self._plans = {}

    def _verdict(self, size: Triple, words: Sequence[Any], arrays: Sequence[Placed]) -> Verdict:
        if not self.may_race or math.prod(size) <= 1:
            return Verdict()
        with compiling():
            sharing, inputs = self.program.sharing, self.program.inputs
            overlaps = overlaps_among(inputs, arrays)
            positions = {item: inputs.index(item) for item in sharing.inputs(size, overlaps)}
            self._decide_by(list(positions.values()))
            return sharing.judge(size, overlaps, {item: words[at] for item, at in positions.items()})

    def for_any_launch(self) -> Compiled:
        """The variant with every atomic update that a dispatch of some size may need."""
        with compiling():
            return self.with_atomics(self.program.sharing.atomic_in_any_launch()) if self.may_race else self

    def with_atomics(self, numbers: frozenset[int]) -> Compiled:
        """The variant in which these items of `program.sharing.updates` are atomic."""
        return self.build(numbers, lambda: self._variant(numbers)) if numbers else self

    def _variant(self, numbers: frozenset[int]) -> Compiled:
        sharing = self.program.sharing
        updates = [sharing.updates[number] for number in numbers]
        module = replace(self.instance.module, entry=made_atomic(sharing.entry, updates))
        variant = Compiled(self.function, replace(self.instance, module=module))
        variant.made_atomic = updates
        return variant

    def build(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._built:
            with compiling(), profiling.compilation(self.function):
                if key not in self._built:
                    self._built[key] = make()
        built: T = self._built[key]
        return built

    def visiting(self, walk: Compiled, extent: Triple) -> Compiled:
        """This kernel, inlined into a `walk` that chooses its positions within `extent`."""
        if self.program.cooperation or self.program.resources:
            resources = self.program.resources
            uses = resources[0].purpose if resources else "barriers, warps or shared memory"
            raise ValueError(f"threads that use {uses} need a dispatch of a plain size")
        modules = self.instance.module, walk.instance.module
        return self.build(
            (walk, extent), lambda: Compiled(self.function, self.instance, Visiting(*modules, extent))
        )

    def code(self, backend: Backend[Code], facts: Facts) -> Code:
        width = self.program.options.simd_width or settings.simd_width
        return self.build(
            (backend, facts, width), lambda: backend.compile(self.program, facts, width, disk_cache.fetch)
        )


def _require_within_limits(program: Program, site: Site) -> None:
    cooperation, threads = program.cooperation, math.prod(program.options.block)
    most = MAX_STACK_BYTES // (WARP_SIZE if cooperation else 1)  # a warp cannot be narrowed to make it fit
    if program.local_bytes > most:
        cause = f"a thread's local arrays can take at most {most:,} bytes in all, not {program.local_bytes:,}"
        fix = "Keep some in a buffer. For lists and recursion, lower max_list_length or max_call_depth."
        raise CompileError(cause, fix, site)
    if cooperation and (size := sum(region.size for region in cooperation.shared)) > MAX_SHARED_BYTES:
        cause = f"a block's shared arrays can take at most {MAX_SHARED_BYTES:,} bytes in all, not {size:,}"
        raise CompileError(cause, "Use smaller tiles, or make one array and pass it to the helpers.", site)
    if cooperation and cooperation.has_warps and program.pauses:
        cause = "a kernel with I/O or lc.sync_grid() cannot use warp operations, as its lanes wait apart"
        raise CompileError(cause, "Use lc.shared(...) and lc.sync_block(), or two kernels.", site)
    if cooperation and cooperation.has_warps and threads % WARP_SIZE:
        cause = f"with warp operations a block must be whole warps of {WARP_SIZE} threads, not {threads}"
        raise CompileError(cause, "Change block_size=.", site)
