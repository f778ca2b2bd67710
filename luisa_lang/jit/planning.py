"""Decides how a parallel loop runs for the numbers of a launch, and compiles its kernel."""

from __future__ import annotations

import ctypes
import math
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bytecode_frontend.errors import CompileError, KernelWarning
from bytecode_frontend.instantiate import compiling
from lowering.analysis.facts import NO_FACTS, Facts
from lowering.analysis.sharing.verdicts import Conflict, Verdict
from lowering.backends.cpu.widths import few_threads, gathers_in
from lowering.backends.llvm.target import HEADER
from lowering.host.kernels import OVERLAPS, PARTIALS, RUN, LoopBody
from lowering.host.outlining import ParallelLoop
from lowering.host.roots import ARENA
from lowering.ir import ops
from lowering.ir.module import Options, Triple
from lowering.ir.nodes import Input, Region, Site
from lowering.ir.traversal import instructions
from lowering.ir.types import I64
from luisa_lang.jit import processors
from luisa_lang.jit.native.launching import DECLINED, PLAN_WORDS, WORK
from luisa_lang.jit.processors import Cpu, Launch, OnDevice, Tests
from luisa_lang.jit.subjects import Subject
from luisa_lang.jit.variants import MIN_LANES, NARROW, Key, Variants
from luisa_lang.runtime import conflicts
from luisa_lang.runtime.compiled import Compiled
from luisa_lang.runtime.launch_queue import OnlyForHost

ENDED = "`break` and `return` cannot end a parallel loop", "Use `range`, or `continue`."

_MAX_EXACT_PLANS = 12
"""For further sizes nothing is proved, so that a loop whose bounds keep changing stays out of Python."""
_MAX_PLANS = 256
_LEAST_WORK, _PLANS = 0, 1  # in a `Launcher`
_OUT_OF_MEMORY = 2


class Planner:
    """A *strict* loop must give the serial result. Numba's rules trust it unless a conflict is certain."""

    def __init__(
        self, subject: Subject, loop: ParallelLoop, options: Options, processor: Cpu | OnDevice
    ) -> None:
        self.loop, self._function, self._processor = loop, subject.function, processor
        self._options = replace(
            options,
            is_parallel_loop=True,
            is_interruptible=loop.is_strict,
            is_speculative=loop.is_speculative,
        )
        self.viewed: Collection[Region] = ()  # that it uses through several variables
        self.assignments: dict[str, Site] = {}  # of its variables
        self._variants: dict[Key, Variants] = {}
        self._plans: list[Any] = []
        self._count = 0  # of the plans that have been made
        self._warned: dict[Any, Any] = {}
        self.record = np.array([1, 0, id(self), processor.context], np.int64)
        """A `Launcher`."""
        self._outcome = "" if loop.is_speculative else "is a parallel loop"  # as the latest plan has it
        self._is_hopeless = False  # it is a plain loop, and no more plans are made for it

    @property
    def _least_work(self) -> int:
        assert self.loop.body is not None
        return I64.max if self._is_hopeless else self._processor.least_work(self.loop.body)

    def review(self) -> None:
        """After outlining. A strict loop is planned at first even if it is short, so that it is checked."""
        loop = self.loop
        if not loop.is_strict or loop.is_speculative:
            self.record[_LEAST_WORK] = self._least_work if loop.body else 1
        elif loop.culprit:
            name, site = loop.culprit
            site = self.assignments.get(name, loop.site) if site in (None, loop.site) else site
            raise CompileError(*(_carried(name) if name else ENDED), site)
        elif loop.obstacle:
            self._warn(f"this parallel loop {self.describe()}")

    def describe(self) -> str:
        is_told = self.loop.obstacle and not self.loop.is_speculative
        return f"runs serially, because {self.loop.obstacle}" if is_told else self._outcome

    def __call__(self, address: int) -> int:
        """Gives the address of a new `Plan` that fits the launch's words."""
        body = self.loop.body
        assert body is not None
        header = [*(ctypes.c_int64 * (len(HEADER) + len(body.inputs))).from_address(address)]
        if header[DECLINED]:
            return self._after_refusal(header[DECLINED])
        words, tests = header[len(HEADER) :], Tests()
        with compiling():
            code = () if self._is_hopeless else self._plan(body, words, header[WORK], tests)
        if self.loop.is_speculative and self._count >= _MAX_EXACT_PLANS and not code:
            self._is_hopeless, tests = True, {}
        flat = [word for at, bounds in tests.items() if at != RUN for word in (len(HEADER) + at, *bounds)]
        if self._count % _MAX_PLANS == 0:  # or the search would grow slow
            self._plans, self.record[_PLANS] = self._plans[-_MAX_PLANS:], 0
        head = [self.record[_PLANS], len(flat) // 3, *code]
        self._plans.append(
            np.array([*head, *[0] * (PLAN_WORDS - len(head)), *flat, *[0] * (2 * len(header))], np.int64)
        )
        self.record[_PLANS], self.record[_LEAST_WORK] = self._plans[-1].ctypes.data, self._least_work
        self._count += 1
        return int(self.record[_PLANS])

    def _after_refusal(self, outcome: int) -> int:
        if outcome < 0:
            error = MemoryError if outcome == -_OUT_OF_MEMORY else RuntimeError
            raise error(f"the GPU's driver has refused to launch a parallel loop, with the error {-outcome}")
        self._outcome = "runs on the CPU, because it uses a list, or an array that serial code has made"
        if not (self.loop.is_trusted or self.loop.is_speculative):
            self._warn(f"this parallel loop {self._outcome}")
        return 1

    def _plan(self, body: LoopBody, words: list[int], work: int, tests: Tests) -> Sequence[int]:
        """The plan's own words, or none if the loop is to be serial. It adds to the tests."""
        counts = words[: len(body.levels) + 1]
        integers = (at for at, x in enumerate(body.inputs) if isinstance(x, Input) and x.type is I64)
        narrow = tuple(at for at in integers if NARROW[0] <= words[at] <= NARROW[1] and at != OVERLAPS)
        tests |= dict.fromkeys(narrow, NARROW) | {OVERLAPS: (words[OVERLAPS],) * 2}
        tests[WORK - len(HEADER)] = processors.range_of(
            work, sorted({self._least_work, processors.shared_work(body)})
        )
        tests |= {at: self._processor.range_of(body, count) for at, count in enumerate(counts)}
        overlaps = self.loop.overlaps(words[OVERLAPS]) if self.loop.is_strict else []
        if overlaps is None or processors.is_too_long(counts):
            reason = "it writes an array that may overlap another" if overlaps is None else "it is too long"
            self._outcome = f"runs serially, because {reason}"
            return ()
        shared = frozenset((a, b, 0) for a, b in overlaps)

        def candidate(depth: int, is_swapped: bool = False) -> _Candidate:
            launch = Launch(body, counts[:depth], work, words, tests, is_swapped)
            return self._candidate(Key(depth, not words[OVERLAPS], narrow, is_swapped), launch, shared)

        try:
            chosen = candidate(len(counts) if body.has_coordinates or self.loop.is_coarse else 1)
            if not (
                self._is_independent(chosen)
                if self.loop.is_speculative
                else self._allows(chosen.verdict.conflict)
            ):
                return ()
            if work < self._least_work:
                self._outcome = "runs serially for now, because it does too little to pay for a launch"
                return ()
            is_disjoint = not (words[OVERLAPS] or body.private)
            chosen = self._deepest(chosen, candidate, counts, is_disjoint)
            compiled, facts = self._prepare(chosen, is_disjoint)
            launch = (
                self._if_worthwhile(chosen.launch, compiled, facts)
                if self.loop.is_speculative
                else chosen.launch
            )
            return self._load(launch, compiled, facts) if launch else ()
        except CompileError as error:
            if self.loop.is_speculative:
                self._is_hopeless = True
                return ()
            if self.loop.is_strict and not isinstance(error, OnlyForHost):
                raise
            self._outcome = f"runs serially, because {error.cause}"
            self._warn(f"this parallel loop {self._outcome}")
            return ()

    def _deepest(
        self,
        outermost: _Candidate,
        candidate: Callable[..., _Candidate],
        counts: Sequence[int],
        is_disjoint: bool,
    ) -> _Candidate:
        """As many levels as are safe become threads. Neighbouring threads should use neighbouring memory."""

        def gathers(each: _Candidate) -> int:
            compiled, facts = self._prepare(each, is_disjoint)
            return gathers_in(compiled.program.simplify(facts))

        least = len(outermost.launch.counts)
        if len(counts) == 2 > least and self._processor.keeps_rows(
            *self._prepare(outermost, is_disjoint), counts
        ):
            return outermost
        for depth in range(len(counts), least, -1):
            is_short = counts[depth - 1] < MIN_LANES
            if is_short or min(counts) <= 0 or not (deeper := candidate(depth)).is_as_safe_as(outermost):
                continue
            has_its_order = self.loop.is_trusted or outermost.launch.body.combined
            if has_its_order or counts[depth - 2] < MIN_LANES or not (count := gathers(deeper)):
                return deeper
            swapped = candidate(depth, is_swapped=True)
            if gathers(swapped) < count:
                return swapped
            # With the inner level left a loop, lanes take a strip, and use all of each line that they touch.
            is_transposing = gathers(swapped) == count and counts[depth - 2] >= MIN_LANES * few_threads()
            return outermost if is_transposing and depth == 2 and self._processor.has_caches else deeper
        return outermost

    def _is_independent(self, chosen: _Candidate) -> bool:
        """Of a plain loop, whose sizes may keep changing. Only so many are looked at."""
        is_proved = chosen.is_as_safe_as(chosen) and not (
            chosen.verdict.atomic or (chosen.is_exact and not self.proves)
        )
        if not is_proved:
            self._outcome = "runs serially, because its iterations are not provably independent"
            self._is_hopeless = bool(self._count)
        return is_proved

    def _if_worthwhile(self, launch: Launch, compiled: Compiled, facts: Facts) -> Launch | None:
        """Likewise."""
        may_fault = any(node.op is ops.FAIL for node in instructions(compiled.program.simplify(facts)))
        if compiled.made_atomic or math.prod(launch.counts) < few_threads():
            self._outcome = "runs serially, because it has few iterations"
        elif may_fault and not self._processor.can_undo(launch):
            self._outcome = (
                "runs serially, because an iteration may raise, and later ones must not have run by then"
            )
        else:
            return launch._replace(may_fault=may_fault)
        return None

    def _prepare(self, chosen: _Candidate, is_disjoint: bool) -> tuple[Compiled, Facts]:
        compiled, atomic = chosen.compiled, chosen.verdict.atomic
        if not self.loop.is_trusted:
            compiled = compiled.with_atomics(atomic) if chosen.is_exact else compiled.for_any_launch()
        program, facts = compiled.program, NO_FACTS
        if self.proves:
            facts = program.prove(chosen.size, chosen.numbers)
            chosen.launch.tests.update((at, (chosen.launch.words[at],) * 2) for at in program.deciding_inputs)
        unchanging = program.unwritten if is_disjoint else frozenset()
        return compiled, facts._replace(is_disjoint=is_disjoint, unchanging=unchanging)

    def _load(self, launch: Launch, compiled: Compiled, facts: Facts) -> Sequence[int]:
        code, description = self._processor.load(compiled, facts, launch)
        updates = ", with atomic updates" * bool(compiled.made_atomic)
        self._outcome = f"runs in parallel {description}{updates}"
        return code

    @property
    def proves(self) -> bool:
        return self._count < _MAX_EXACT_PLANS and not self.loop.is_trusted

    def _allows(self, conflict: Conflict | None) -> bool:
        if conflict is None:
            return True
        # It may be the caller's arrays that make iterations meet, or views that were taken before the loop.
        has_views = self.loop.is_strict and conflict.pair.first.region in self.viewed
        if conflict.pair.distance is not None or has_views:
            self._outcome = "runs serially, because it writes an array that overlaps another"
            return False
        if conflict.is_certain and conflict.meeting:
            raise conflicts.refusal(conflict, is_loop=True)
        if is_serial := self.loop.is_strict or bool(conflict.habit):
            self._outcome = conflicts.doubt(conflict).removeprefix("this parallel loop ")
            self._warn(conflicts.doubt(conflict), conflict.pair.first.node.site)
        return not is_serial

    def _warn(self, text: str, site: Site | None = None) -> None:
        site = site or self.loop.site
        file, _, line, *_ = site.position if site else ("", "", 0)
        warnings.warn_explicit(text, KernelWarning, file, line, registry=self._warned)

    def _candidate(self, key: Key, launch: Launch, shared: Any) -> _Candidate:
        words, tests = launch.words, launch.tests
        if key not in self._variants:
            self._variants[key] = Variants(self._function, launch.body, key, self._options)
        variants, (size, run) = self._variants[key], self._processor.size_of(launch)
        numbers = [_number(x, word) for x, word in zip(variants.inputs, words, strict=True)]
        numbers[RUN], numbers[PARTIALS] = run, 0
        compiled = variants.compiled(size, numbers, self.proves)
        if self.loop.is_trusted:
            return _Candidate(compiled, Verdict(), launch, size, numbers, is_exact=False, is_trusted=True)
        sharing = compiled.program.sharing
        deciding = [variants.inputs.index(x) for x in sharing.inputs(size, shared)]
        is_exact = self.proves or (
            (self.loop.is_strict or key.depth > 1) and not sharing.is_settled(size, shared)
        )
        if is_exact:
            fixed = (*range(len(launch.body.levels) + 1), *deciding, *variants.deciding_inputs)
            tests |= {at: (words[at], words[at]) for at in fixed}
        verdict = sharing.judge(size, shared, {variants.inputs[at]: numbers[at] for at in deciding})  # type: ignore[misc]
        return _Candidate(compiled, verdict, launch, size, numbers, is_exact)


class _Candidate(NamedTuple):
    compiled: Compiled
    verdict: Verdict
    launch: Launch
    size: Triple
    numbers: list[Any]
    is_exact: bool  # the verdict is for these very numbers
    is_trusted: bool = False

    def is_as_safe_as(self, outermost: _Candidate) -> bool:
        """Nobody has said that the inner levels are independent, so that must be proved."""
        if self.is_trusted:
            return True
        sharing, body = self.compiled.program.sharing, self.launch.body
        has_more_atomics = len(self.verdict.atomic) > len(outermost.verdict.atomic)
        private = [*body.private, body.inputs[PARTIALS], ARENA]
        return not (self.verdict.conflict or has_more_atomics) and sharing.sees_all(private)  # type: ignore[arg-type]


def _carried(name: str) -> tuple[str, str]:
    shown, name = (f"`{name}`", name) if name.isidentifier() else (name, "s")
    return (
        f"{shown} carries a value from one iteration of this parallel loop to the next",
        f"Use `range`, or only reduce it, as in {name} += x or {name} = max({name}, x).",
    )


def _number(input: Input | Region, word: int) -> Any:
    return word if isinstance(input, Region) else input.type.codec.unpack_from(I64.codec.pack(word))[0]
