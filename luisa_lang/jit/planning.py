"""Decides how a parallel loop runs for the numbers of a launch, and compiles its kernel."""

from __future__ import annotations

import ctypes
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any

import numpy as np

from bytecode_frontend.errors import CompileError, KernelWarning
from bytecode_frontend.instantiate import Instance, compiling
from bytecode_frontend.values.deferred import Formulas
from lowering.analysis.facts import NO_FACTS, most_lanes
from lowering.backends.cpu import numba_adapter, scheduler
from lowering.backends.cpu.backend import BACKEND
from lowering.backends.cpu.widths import few_threads
from lowering.backends.llvm.target import HEADER
from lowering.host.outlining import ParallelLoop
from lowering.ir.module import Module, Options
from lowering.ir.nodes import Input, Region
from lowering.ir.rewriter import Rewriter
from lowering.ir.types import I32, I64
from luisa_lang.runtime import conflicts, disk_cache
from luisa_lang.runtime.compiled import Compiled

_MAX_EXACT_PLANS = 12
"""For further sizes nothing is proved, so that a loop whose bounds keep changing stays out of Python."""
_RUN, _IS_DISJOINT = 1, 2  # among a kernel's inputs
_NARROW = (0, I32.max)

_busy = ctypes.c_int64()
"""One loop has the cores at a time. Any other that starts meanwhile runs serially."""


def _after_fork() -> None:
    _busy.value = numba_adapter.has_started_openmp()  # its threads are gone, and it would abort


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

Test = tuple[int, int, int]
"""The position of an input, and the least and the most that it may be."""


class Planner:
    def __init__(self, function: FunctionType, loop: ParallelLoop, options: Options) -> None:
        self.loop, self._function = loop, function
        self._options = replace(options, is_parallel_loop=True, has_long_loops=True, is_interruptible=False)
        self._variants: dict[tuple[int, ...], Compiled] = {}
        self._plans: list[Any] = []
        self.record = np.array([0, id(self), ctypes.addressof(_busy), 0], np.int64)
        """A `Launcher`."""
        self._outcome = "is a parallel loop"  # as the latest plan has it

    def describe(self) -> str:
        return f"runs serially, because {self.loop.obstacle}" if self.loop.obstacle else self._outcome

    def __call__(self, address: int) -> int:
        """Gives the address of a new `Plan` that fits the launch's words."""
        inputs = self.loop.inputs
        words = [*(ctypes.c_int64 * len(inputs)).from_address(address + 8 * len(HEADER))]
        integers = (at for at, x in enumerate(inputs) if isinstance(x, Input) and x.type is I64)
        narrow = tuple(at for at in integers if _NARROW[0] <= words[at] <= _NARROW[1])
        with compiling():
            tests, code = (
                self._plan(self._variant(narrow), words) if 0 in narrow else ([(0, I32.max, I64.max)], ())
            )
        tests += [
            (_IS_DISJOINT, words[_IS_DISJOINT], words[_IS_DISJOINT]),
            *((at, *_NARROW) for at in narrow if at != _RUN),
        ]
        flat = [word for at, low, high in tests for word in (len(HEADER) + at, low, high)]
        self._plans.append(np.array([self.record[0], len(tests), *(code or [0] * 5), *flat], np.int64))
        self.record[0], self.record[3] = self._plans[-1].ctypes.data, scheduler.entry(disk_cache.fetch)
        return int(self.record[0])

    def _variant(self, narrow: tuple[int, ...]) -> Compiled:
        """The kernel in which these inputs have 32 bits."""
        if narrow not in self._variants:
            assert self.loop.kernel is not None
            rewriter, inputs = Rewriter(self.loop.kernel), list(self.loop.inputs)
            for at in narrow:
                old, inputs[at] = inputs[at], Input(I32, "", _NARROW)
                rewriter.values[old] = rewriter.builder.convert(inputs[at], I64)  # type: ignore[index, arg-type]
            instance = Instance(Module(rewriter.run(), inputs, self._options), [], Formulas(), [], None)
            self._variants[narrow] = Compiled(self._function, instance, may_race=True)
        return self._variants[narrow]

    def _plan(self, compiled: Compiled, words: list[int]) -> tuple[list[Test], Sequence[int]]:
        count, is_exact = words[0], len(self._plans) < _MAX_EXACT_PLANS
        numbers = [_number(x, word) for x, word in zip(compiled.program.inputs, words, strict=True)]
        size = (64, 128, 1) if self.loop.reduces else (count, 1, 1)  # at least as large as it will be
        numbers[_RUN] = count + size[0]
        sharing, inputs = compiled.program.sharing, compiled.program.inputs
        deciding = [inputs.index(x) for x in sharing.inputs(size, frozenset())]
        tests = [(0, count, count)] if is_exact else [(0, *_sizes_like(count))]
        try:
            verdict = sharing.judge(size, frozenset(), {inputs[at]: numbers[at] for at in deciding})  # type: ignore[misc]
            if verdict.conflict and verdict.conflict.is_certain and verdict.conflict.meeting:
                raise conflicts.refusal(verdict.conflict, is_loop=True)
            compiled = compiled.with_atomics(verdict.atomic) if is_exact else compiled.for_any_launch()
        except CompileError as error:
            self._warn(error)
            return tests + [(at, words[at], words[at]) for at in deciding if is_exact and at != _RUN], ()
        facts = compiled.program.prove(size, numbers) if is_exact else NO_FACTS
        if is_exact:
            tests += [
                (at, words[at], words[at]) for at in {*deciding, *compiled.program.deciding_inputs} - {_RUN}
            ]
        kernel = compiled.code(
            BACKEND,
            facts._replace(
                is_disjoint=bool(words[_IS_DISJOINT]),
                most_lanes=1 if count < few_threads() else most_lanes((count, 1, 1)),
            ),
        )
        self._outcome = (
            "runs in parallel " + kernel.describe() + ", with atomic updates" * bool(compiled.made_atomic)
        )
        _, parallel_for, thread_count = numba_adapter.start_threads()
        width = -kernel.width if self.loop.reduces else kernel.width
        return tests, (kernel.code.address, width, compiled.number, parallel_for, thread_count)

    def _warn(self, error: CompileError) -> None:
        self._outcome = f"runs serially, because {error.cause}"
        file, _, line, *_ = self.loop.site.position if self.loop.site else ("", "", 0)
        warnings.warn_explicit(f"this parallel loop {self._outcome}", KernelWarning, file, line)


def _sizes_like(count: int) -> tuple[int, int]:
    return (0, few_threads() - 1) if count < few_threads() else (few_threads(), I32.max)


def _number(input: Input | Region, word: int) -> Any:
    return word if isinstance(input, Region) else input.type.codec.unpack_from(I64.codec.pack(word))[0]
