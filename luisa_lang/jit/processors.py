"""What differs between running a program's parallel loops on the CPU and on a device."""

from __future__ import annotations

import ctypes
import itertools
import math
import os
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.analysis.facts import Facts, most_lanes
from lowering.backends.cpu import numba_adapter, scheduler
from lowering.backends.cpu.backend import BACKEND
from lowering.backends.cpu.widths import few_threads, suits_one_thread
from lowering.backends.llvm.target import HEADER
from lowering.host.kernels import LoopBody
from lowering.ir import ops
from lowering.ir.module import Triple
from lowering.ir.nodes import Region
from lowering.ir.traversal import instructions_in
from lowering.ir.types import I64
from luisa_lang.jit.native.launching import WORK, launch, launch_on_device
from luisa_lang.jit.native.sums import run_privately
from luisa_lang.jit.native.undoing import run_undoably
from luisa_lang.jit.staging import RESULT_BYTES, Offload
from luisa_lang.jit.variants import MIN_LANES
from luisa_lang.runtime import disk_cache
from luisa_lang.runtime.compiled import Compiled
from luisa_lang.runtime.private_sums import MAX_PRIVATE_BYTES, SPACING

_SHARED_WORK = 20_000
"""Below so many operations, waking other cores takes longer than the loop."""
_SHARED_STATEMENT_WORK = 300_000  # likewise for an array statement, which one core does in SIMD lanes
_VECTORISED_WORK = 2_000  # from which one core's lanes pay for a launch, if the loop calls the math library

_WORK_FOR_A_SAVED_BYTE = 4
_POWERS = [1 << n for n in (*range(11), 14, 18, 31)]

_busy = ctypes.c_int64()
"""One loop has the cores at a time. Any other that starts meanwhile runs serially."""


def _after_fork() -> None:
    for copies in _copies.values() if _busy.value else ():  # another thread was in the midst of a launch
        copies[:] = 0
    _busy.value = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


Tests = dict[int, tuple[int, int]]
"""By the position of an input, the least and the most that it may be."""


class Launch(NamedTuple):
    body: LoopBody
    counts: Sequence[int]  # of the levels that become threads
    work: int
    words: Sequence[int]
    tests: Tests  # that its plan must have
    is_swapped: bool = False
    may_fault: bool = False  # and it is a plain loop, whose faults must come in their order

    @property
    def dispatch(self) -> Triple:
        x, y, z, *_ = *self.counts[::-1], 1, 1
        return (y, x, z) if self.is_swapped else (x, y, z)

    @property
    def layout(self) -> int:
        """Its depth, which is negative if the last two levels are swapped."""
        return -len(self.counts) if self.is_swapped else len(self.counts)


def shared_work(body: LoopBody) -> int:
    loop = body.mark.attr
    return _SHARED_STATEMENT_WORK if loop.is_trusted or loop.is_speculative else _SHARED_WORK


class Cpu:
    launcher, context, has_caches = launch, ctypes.addressof(_busy), True

    def range_of(self, body: LoopBody, count: int) -> tuple[int, int]:
        """The counts of a level that one plan can serve."""
        return range_of(count, sorted({1, MIN_LANES, few_threads(), 1 << 31}))

    def least_work(self, body: LoopBody) -> int:
        has_math = any(node.op in ops.LIBM for node in instructions_in(body.nodes))
        return (
            _VECTORISED_WORK
            if has_math and not (body.mark.attr.is_coarse or body.mark.attr.is_speculative)
            else shared_work(body)
        )

    def can_undo(self, launch: Launch) -> bool:
        """Whether it does so much more than copy what it writes."""
        positions = [launch.body.inputs.index(size) for _, size in launch.body.spans.values()]
        for at in (*positions, WORK - len(HEADER)):
            launch.tests[at] = range_of(
                launch.words[at] if at >= 0 else launch.work, [1 << n for n in range(0, 62, 2)]
            )
        return launch.work >= _WORK_FOR_A_SAVED_BYTE * sum(launch.words[at] for at in positions)

    def keeps_rows(self, compiled: Compiled, facts: Facts, counts: Sequence[int]) -> bool:
        """Whether the inner loop is better left to each thread."""
        program = compiled.program
        return counts[0] >= few_threads() and suits_one_thread(program.simplify(facts), program.options)

    def size_of(self, launch: Launch) -> tuple[Triple, int]:
        """A dispatch that is at least as large as it will be, and likewise the iterations of each row."""
        if launch.body.combined:
            return (64, 128, 1), launch.counts[0] + 64
        return launch.dispatch, 0

    def load(self, compiled: Compiled, facts: Facts, launch: Launch) -> tuple[Sequence[int], str]:
        """The words of a `CpuPlan`, and how it runs."""
        has_few = len(launch.counts) == 1 and launch.counts[0] < few_threads()
        lanes = 1 if has_few or launch.body.mark.attr.is_coarse else most_lanes(launch.dispatch)
        is_shared = launch.work >= shared_work(launch.body)
        threads = scheduler.workers() if is_shared else (0, 0)
        workers = numba_adapter.thread_count() if is_shared else 1
        sizes = _private_sizes(compiled, launch, workers) if facts.is_disjoint else {}
        kernel = compiled.code(BACKEND, facts._replace(most_lanes=lanes, private=frozenset(sizes)))
        listener = id(scheduler.setter_of_handlers) * kernel.polls
        shape = kernel.width, launch.layout, bool(launch.body.combined)
        words = (
            kernel.code.address,
            compiled.number,
            *shape,
            scheduler.entry(disk_cache.fetch),
            *threads,
            listener,
            *(_summing(compiled, launch.body, sizes, workers) if sizes else ()),
            *(_undoing(compiled, launch.body) if launch.may_fault else ()),
        )
        return words, kernel.describe()


def _private_sizes(compiled: Compiled, launch: Launch, workers: int) -> dict[Region, int]:
    """The arrays for which copies pay, each with a bound on its size. One core adds the copies up."""
    body, accumulators, sizes = launch.body, compiled.program.accumulators, dict[Region, int]()
    for region in (x for x in body.spans if x in accumulators and workers > 1):
        at, (type, additions) = body.inputs.index(body.spans[region][1]), accumulators[region]
        size = max(1 << (launch.words[at] - 1).bit_length(), SPACING)
        cost = launch.words[at] // type.size * max(workers, workers**2 // 8)
        pays = math.prod(launch.counts) * additions >= cost
        if pays and type.size >= 4 and workers * (sum(sizes.values()) + size) <= MAX_PRIVATE_BYTES:
            sizes[region], launch.tests[at] = size, (0, size)
    return sizes


_copies: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
"""By their size. One loop runs at a time, so all can share them."""


def _summing(compiled: Compiled, body: LoopBody, sizes: dict[Region, int], workers: int) -> Sequence[int]:
    stride = sum(sizes.values()) + 9 * SPACING  # copies a power of two apart would share the cache's sets

    def make() -> tuple[Any, Any]:
        copies = _copies.setdefault(workers * stride, np.zeros(workers * stride, np.uint8))
        rows = []
        for region, offset in zip(sizes, itertools.accumulate(sizes.values(), initial=0), strict=False):
            positions = (len(HEADER) + body.inputs.index(x) for x in (region, body.spans[region][0]))
            type = compiled.program.accumulators[region].type
            kind = 2 * type.is_integer + (type.size == 8)  # among `sums.KINDS`
            rows.append([*positions, kind, copies.ctypes.data + offset, 0])
        return np.array(rows, np.int64), copies

    table, _ = compiled.build((run_privately, *sizes.items()), make)
    assert run_privately.symbol
    return run_privately.address, table.ctypes.data, len(sizes), stride, workers


def _undoing(compiled: Compiled, body: LoopBody) -> Sequence[int]:
    def make() -> Any:
        positions = (
            [len(HEADER) + body.inputs.index(x) for x in (region, span[0])]
            for region, span in body.spans.items()
        )
        return np.array([[*pair, 0, 0, 0] for pair in positions], np.int64)

    assert run_undoably.symbol
    return run_undoably.address, compiled.build(run_undoably, make).ctypes.data, len(body.spans)


class OnDevice:
    launcher, has_caches = launch_on_device, False

    def __init__(self, offload: Offload) -> None:
        self._offload, self.context = offload, offload.record.ctypes.data

    def least_work(self, body: LoopBody) -> int:
        """For an array statement, the queue has the last word. See `placement`."""
        return 1

    def range_of(self, body: LoopBody, count: int) -> tuple[int, int]:
        """The shape of a block depends on the powers of two."""
        return (count, count) if body.combined else range_of(count, _POWERS)

    def can_undo(self, launch: Launch) -> bool:
        return False

    def keeps_rows(self, compiled: Compiled, facts: Facts, counts: Sequence[int]) -> bool:
        return False

    def size_of(self, launch: Launch) -> tuple[Triple, int]:
        counts, reductions = launch.counts, len(launch.body.combined)
        if not reductions:
            return launch.dispatch, 0
        columns = min(128, 1 << (counts[-1] - 1).bit_length())
        unit, rows = columns if len(counts) == 1 else 1, min(512, RESULT_BYTES // (8 * reductions * columns))
        run = -(-counts[0] // (unit * rows)) * unit
        return (columns, -(-counts[0] // run), 1), run

    def load(self, compiled: Compiled, facts: Facts, launch: Launch) -> tuple[Sequence[int], str]:
        """The words of a `DevicePlan`, and how it runs."""
        (size, run), count = self.size_of(launch), len(HEADER) + len(launch.body.inputs)
        loaded, description = self._offload.queue.load(compiled, facts, size)
        arrays = count - sum(x not in launch.body.mark.attr.resident for x in launch.body.regions), count
        return (
            loaded[0],
            compiled.number,
            *arrays,
            launch.layout,
            run,
            *size[:2],
            *loaded[1:],
        ), description


def range_of(number: int, steps: Sequence[int]) -> tuple[int, int]:
    """The numbers that lie between the same two steps."""
    low = max((step for step in steps if step <= number), default=I64.min)
    return low, min((step - 1 for step in steps if step > number), default=I64.max)


def is_too_long(counts: Sequence[int]) -> bool:
    return max(counts) >= 1 << 31 or math.prod(counts) >= 1 << 62
