"""The CPU. A command runs on all cores while it is being submitted."""

import ctypes
from collections.abc import Callable
from functools import partial

import numpy as np

from bytecode_frontend.settings import settings
from lowering.backends.cpu import numba_adapter, scheduler
from lowering.backends.cpu.backend import BACKEND
from lowering.backends.cpu.system import native_lanes
from lowering.backends.llvm.target import INTERRUPTED, WORD
from luisa_lang.runtime import disk_cache, dlpack, profiling, reports
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.driver import Driver
from luisa_lang.runtime.memory import HOST, AddressSpace
from luisa_lang.runtime.private_sums import SPACING, PrivateSums
from luisa_lang.runtime.reports import FAULT_BYTES
from luisa_lang.runtime.resources import LaunchContext
from luisa_lang.runtime.stream import Stream, require_at_most, require_host_arrays

_MAX_WAITING_THREADS = 1 << 20
_ROWS_PER_CORE = 32
_NO_SCRATCH = np.zeros(0, np.uint8)

Prepared = tuple[Callable[..., object], PrivateSums | None]


class CpuDriver(Driver):
    preference = 1

    @classmethod
    def find_space(cls, device: tuple[int, int], address: int | None) -> AddressSpace | None:
        return HOST if device[0] in (dlpack.CPU, dlpack.PINNED) else None

    def describe(self) -> str:
        return (
            f"{numba_adapter.processor()}, {numba_adapter.thread_count()} threads, {native_lanes()} f32 lanes"
        )

    def create_stream(self) -> Stream:
        return CpuStream()

    def rows_to_fill(self, width: int) -> int:
        return _ROWS_PER_CORE * numba_adapter.thread_count()


DRIVER = CpuDriver


class CpuStream(Stream):
    def __init__(self) -> None:
        super().__init__()
        self._status = ctypes.c_int32()
        self._fault = ctypes.create_string_buffer(FAULT_BYTES)
        self._open_log(0)
        self._scratch = _NO_SCRATCH  # all zeros between launches

    def _open_log(self, capacity: int) -> None:
        self._log = (ctypes.c_int64 * (capacity + 1))()
        self._header = *map(ctypes.addressof, (self._status, self._fault, self._log)), capacity

    def _prepare(self, command: Command) -> Prepared:
        compiled, plan, sums = command.bound.compiled, command.plan(), None
        facts = command.facts(BACKEND)
        if compiled.program.accumulators and not compiled.program.resources:
            sums = PrivateSums(command, facts.is_disjoint, numba_adapter.thread_count())
            facts, sums = facts._replace(private=frozenset(sums.regions)), sums if sums.regions else None
        if compiled.program.pauses:
            require_at_most(command, _MAX_WAITING_THREADS, "on the CPU")
            return partial(scheduler.run_waiting, compiled.code(BACKEND, facts), command.size), None
        job = partial(scheduler.prepare, compiled.code(BACKEND, facts), command.size, disk_cache.fetch)
        with profiling.compilation(compiled.function):  # the first one starts the scheduler
            run = job(sums.workers, sums.stride) if sums else job()
        prepared = plan.prepared[settings.simd_width] = run, sums
        return prepared

    def _launch(self, command: Command) -> None:
        bound = command.bound
        for _, array in bound.arrays:
            if array.memory.space is not self.space:
                require_host_arrays(command)
        if self._status.value or self._host_error:  # it is skipped, so reading its arrays must raise that
            self._hold(command)
            return
        compiled, token = bound.compiled, bound.compiled.number
        run, sums = command.plan().prepared.get(settings.simd_width) or self._prepare(command)
        if sums and sums.workers != numba_adapter.thread_count():
            run, sums = self._prepare(command)
        if compiled.program.prints:
            if not self._log[0] and len(self._log) != settings.print_buffer_bytes // WORD + 1:
                self._open_log(settings.print_buffer_bytes // WORD)
            token, printed = reports.token(compiled.number, len(self._pending)), self._log[0]
        try:
            if compiled.program.resources:
                self._run_supplied(command, run, token)
            elif sums is None:
                run(compiled.codec.pack(*self._header, token, *command.size, *bound.words))
            else:
                self._run_with_private_sums(command, run, sums, token)
        finally:
            if self._status.value or (compiled.program.prints and self._log[0] != printed):
                self._hold(command)
        if self._pending and self._status.value == INTERRUPTED:
            self._finish()

    def _run_supplied(self, command: Command, run: Callable[..., object], token: int) -> None:
        compiled = command.bound.compiled
        with self._supplying(LaunchContext(command, self.space, None)) as launch:
            words = compiled.codec.pack(*self._header, token, *command.size, *launch.words)
            if compiled.program.pauses:
                launch.has_faulted = lambda: bool(self._status.value)
                run(words, launch.attend)
            else:
                run(words)

    def _run_with_private_sums(
        self, command: Command, run: Callable[[bytes], object], sums: PrivateSums, token: int
    ) -> None:
        size = sums.workers * sums.stride + SPACING
        scratch = self._scratch if len(self._scratch) >= size else np.zeros(size, np.uint8)
        self._scratch = _NO_SCRATCH
        address = (ctypes.addressof(ctypes.c_char.from_buffer(scratch.data)) + SPACING - 1) & -SPACING
        words = sums.redirect(command.bound.words, address)
        run(command.bound.compiled.codec.pack(*self._header, token, *command.size, *words))
        for merge in sums.merges(address):
            self._launch(merge)
        if not self._status.value:  # otherwise it may not have been cleared
            self._scratch = scratch

    def _finish(self) -> None:
        status, self._status.value = self._status.value, 0
        wanted, self._log[0] = self._log[0], 0
        kept = min(wanted, len(self._log) - 1)
        with self._releasing():
            if wanted:
                reports.show_log(ctypes.string_at(ctypes.addressof(self._log) + WORD, kept * WORD))
            if status:
                raise KeyboardInterrupt if status == INTERRUPTED else reports.fault(self._fault.raw)
            reports.require_whole_log(wanted, kept)
