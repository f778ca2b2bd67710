"""What differs between running a program's parallel loops on the CPU and on a device."""

from __future__ import annotations

import ctypes
import math
import os
from collections.abc import Sequence
from typing import NamedTuple

from lowering.analysis.facts import Facts, most_lanes
from lowering.backends.cpu import numba_adapter, scheduler
from lowering.backends.cpu.backend import BACKEND
from lowering.backends.cpu.widths import few_threads, suits_one_thread
from lowering.backends.llvm.target import HEADER
from lowering.host.kernels import LoopBody
from lowering.ir import ops
from lowering.ir.module import Triple
from lowering.ir.traversal import instructions_in
from luisa_lang.jit.native.launching import launch, launch_on_device
from luisa_lang.jit.staging import RESULT_BYTES, Offload
from luisa_lang.runtime import disk_cache
from luisa_lang.runtime.compiled import Compiled

SHARED_WORK = 20_000
"""Below so many operations, waking other cores takes longer than the loop."""
_VECTORISED_WORK = 2_000  # from which one core's lanes pay for a launch, if the loop calls the math library
_DEVICE_WORK = 1 << 18  # from which a statement of serial code goes to the device

_busy = ctypes.c_int64()
"""One loop has the cores at a time. Any other that starts meanwhile runs serially."""


def _after_fork() -> None:
    _busy.value = numba_adapter.has_started_openmp()  # its threads are gone, and it would abort


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Launch(NamedTuple):
    body: LoopBody
    counts: Sequence[int]  # of the levels that become threads
    work: int


class Cpu:
    launcher, context, needs_exact_counts = launch, ctypes.addressof(_busy), False

    def least_work(self, body: LoopBody, is_among_serial: bool) -> int:
        has_math = any(node.op in ops.LIBM for node in instructions_in(body.nodes))
        return _VECTORISED_WORK if has_math else SHARED_WORK

    def keeps_rows(self, compiled: Compiled, facts: Facts, counts: Sequence[int]) -> bool:
        """Whether the inner loop is better left to each thread."""
        program = compiled.program
        return counts[0] >= few_threads() and suits_one_thread(program.simplify(facts), program.options)

    def size_of(self, launch: Launch) -> tuple[Triple, int]:
        """A dispatch that is at least as large as it will be, and likewise the iterations of each row."""
        if launch.body.combined:
            return (64, 128, 1), launch.counts[0] + 64
        return _dispatch(launch.counts), 0

    def load(self, compiled: Compiled, facts: Facts, launch: Launch) -> tuple[Sequence[int], str]:
        """The words of a `CpuPlan`, and how it runs."""
        has_few = len(launch.counts) == 1 and launch.counts[0] < few_threads()
        lanes = 1 if has_few else most_lanes(_dispatch(launch.counts))
        kernel = compiled.code(BACKEND, facts._replace(most_lanes=lanes))
        threads = numba_adapter.start_threads()[1:] if launch.work >= SHARED_WORK else (0, 0)
        listener = id(scheduler.setter_of_handlers) * kernel.polls
        shape = kernel.width, len(launch.counts), bool(launch.body.combined)
        words = (
            kernel.code.address,
            compiled.number,
            *shape,
            scheduler.entry(disk_cache.fetch),
            *threads,
            listener,
        )
        return words, kernel.describe()


class OnDevice:
    launcher, needs_exact_counts = launch_on_device, True

    def __init__(self, offload: Offload) -> None:
        self._offload, self.context = offload, offload.record.ctypes.data

    def least_work(self, body: LoopBody, is_among_serial: bool) -> int:
        """Arrays should stay where the code around a statement uses them."""
        return _DEVICE_WORK if is_among_serial else 1

    def keeps_rows(self, compiled: Compiled, facts: Facts, counts: Sequence[int]) -> bool:
        return False

    def size_of(self, launch: Launch) -> tuple[Triple, int]:
        counts, reductions = launch.counts, len(launch.body.combined)
        if not reductions:
            return _dispatch(counts), 0
        columns = min(128, 1 << (counts[-1] - 1).bit_length())
        unit, rows = columns if len(counts) == 1 else 1, min(512, RESULT_BYTES // (8 * reductions * columns))
        run = -(-counts[0] // (unit * rows)) * unit
        return (columns, -(-counts[0] // run), 1), run

    def load(self, compiled: Compiled, facts: Facts, launch: Launch) -> tuple[Sequence[int], str]:
        """The words of a `DevicePlan`, and how it runs."""
        (size, run), count = self.size_of(launch), len(HEADER) + len(launch.body.inputs)
        loaded, description = self._offload.queue.load(compiled, facts, size)
        if not loaded:
            return (), description
        arrays = count - sum(x not in launch.body.mark.attr.resident for x in launch.body.regions), count
        return (loaded[0], compiled.number, run, *arrays, *size, *loaded[1:]), description


def _dispatch(counts: Sequence[int]) -> Triple:
    x, y, z, *_ = *counts[::-1], 1, 1
    return x, y, z


def is_too_long(counts: Sequence[int]) -> bool:
    return max(counts) >= 1 << 31 or math.prod(counts) >= 1 << 62
