"""A GPU's streams. Commands run after `submit` has returned."""

import ctypes
import gc
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from bytecode_frontend.settings import settings
from lowering.analysis.facts import Facts
from lowering.backends.cuda.backend import BACKEND, CudaBackend
from lowering.backends.cuda.gpu import Gpu, LoadedKernel
from lowering.backends.cuda.kernel import CudaKernel
from lowering.backends.cuda.launching import GpuStream, Graph, LaunchGrid
from lowering.backends.llvm.target import WORD
from lowering.backends.simt.mapping import USUAL_BLOCK
from luisa_lang.runtime import disk_cache, profiling, reports
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.compiled import Compiled
from luisa_lang.runtime.devices.cuda.graphs import Graphs, Recorded
from luisa_lang.runtime.devices.cuda.memory import space_of
from luisa_lang.runtime.ordering import Backlog, Footprint, combined, host_turns
from luisa_lang.runtime.reports import FAULT_BYTES
from luisa_lang.runtime.resources import LaunchContext
from luisa_lang.runtime.staging import Staging
from luisa_lang.runtime.stream import Stream, require_at_most, runnable

_MAX_PENDING = 4096
"""After this many commands the stream waits, so that it can let go of their arrays."""

_MIN_GRAPH = 4  # commands; fewer launch as quickly one by one
_NO_FAULT = bytes(WORD)
_attended: list[None] = []  # an item for each launch that a thread is serving


class _Prepared(NamedTuple):
    grids: list[LaunchGrid]
    footprint: Footprint


class CudaStream(Stream):
    def __init__(self, stream: GpuStream) -> None:
        super().__init__()
        gpu = self._gpu = stream.gpu
        self.queue, space = stream, space_of(gpu)
        self.space, self._status = space, space.allocate(WORD)
        self._fault, fault_address = gpu.allocate_mapped(FAULT_BYTES)  # the host reads it for free
        self._log, self._has_printed = self._status, False
        self._header = self._status.address, fault_address, 0, 0
        self._graphs = Graphs()
        self._scoreboard, self._backlog = space.scoreboard, Backlog(self, stream)

    def __cuda_stream__(self) -> tuple[int, int]:
        """The protocol's version, and the driver's handle."""
        return 0, self.queue.handle

    def _prepare(self, command: Command) -> _Prepared:
        compiled, plan, gpu = command.bound.compiled, command.plan(), self._gpu
        facts = command.facts(BACKEND)
        kernel, function = compiled.build((gpu, facts), lambda: self._load(compiled, facts))
        grids = [LaunchGrid(function, *shape) for shape in kernel.grids(command.size)]
        if compiled.needs_all_threads:
            _require_resident(gpu, command, grids)
        prepared = plan.prepared[gpu] = _Prepared(grids, command.footprint(function))
        return prepared

    def _load(self, compiled: Compiled, facts: Facts) -> tuple[CudaKernel, LoadedKernel]:
        """Compile and load. A large block is tried unbounded, as the assembler then spares registers."""
        gpu, options = self._gpu, compiled.program.options
        self._unload_dropped()
        if (threads := math.prod(options.block)) > USUAL_BLOCK:
            kernel = compiled.code(CudaBackend(gpu.capability, is_bounded=False), facts)
            function = gpu.load(kernel.text, options.fast_math, disk_cache.fetch, settings.gpu_scratch_bytes)
            if gpu.most_threads(function) >= threads:
                return kernel, function
        kernel = compiled.code(CudaBackend(gpu.capability), facts)
        return kernel, gpu.load(kernel.text, options.fast_math, disk_cache.fetch, settings.gpu_scratch_bytes)

    def _unload_dropped(self) -> None:
        """Unload dropped kernels, unless one is waiting for the host: the driver would then deadlock."""
        if self._gpu.dropped_modules:
            with self._scoreboard.lock:
                if not _attended:
                    self._gpu.unload_dropped()

    def _enqueue(self, footprint: Footprint, put: Any, *args: Any) -> None:
        """Call `put`, once this stream waits for the other streams' work that conflicts."""
        board, backlog = self._scoreboard, self._backlog
        with board.lock:
            if len(board.busy) > (backlog in board.busy):
                self._wait_for_hazards(footprint)
            board.add(backlog, footprint)
            put(*args)

    def _wait_for_hazards(self, footprint: Footprint) -> None:
        for earlier in self._follow(footprint):
            assert earlier.queue
            self._gpu.order(earlier.queue.handle, self.queue.handle)

    def _launch(self, command: Command) -> None:
        space = self.space
        for _, array in command.bound.arrays:
            if array.memory.space is not space and array.span:
                host_turns.run(self, self._launch_staged, command)
                return
        self._start(command, None)

    _launch_in_order = _launch  # `_enqueue` sees to the order

    def _launch_staged(self, command: Command) -> None:
        staging = Staging(self.space, command)
        self._start(command, staging)
        if not staging.is_lasting:
            self.queue.synchronize()
            staging.copy_back()

    def _start(self, command: Command, staging: Staging | None) -> None:
        compiled, token = command.bound.compiled, command.bound.compiled.number
        prepared = command.plan().prepared.get(self._gpu) or self._prepare(command)
        if len(self._pending) >= _MAX_PENDING:
            self._drain()
        if compiled.program.prints:
            self._open_log()
            token = reports.token(compiled.number, len(self._pending))
        self._hold_arrays(command)
        if compiled.program.resources:
            self._run_supplied(LaunchContext(command, self.space, staging), prepared, token)
        else:
            words = staging.words if staging else command.bound.words
            packed = compiled.codec.pack(*self._header, token, *command.size, *words)
            self._enqueue(prepared.footprint, self.queue.launch, prepared.grids, packed)

    def _run_supplied(self, launch: LaunchContext, prepared: _Prepared, token: int) -> None:
        command, compiled, stream = launch.command, launch.command.bound.compiled, self.queue
        with self._scoreboard.lock:
            self._wait_for_hazards(prepared.footprint)
        stream.synchronize()
        launch.has_faulted = self._has_faulted
        if self._has_error_waiting():  # after a fault, a kernel must not act on the host
            return
        with self._supplying(launch), _old_objects_kept():
            packed = compiled.codec.pack(*self._header, token, *command.size, *launch.words)
            if compiled.needs_all_threads:
                self._enqueue(prepared.footprint, stream.launch_cooperative, *prepared.grids, packed)
            else:
                self._enqueue(prepared.footprint, stream.launch, prepared.grids, packed)
            try:
                launch.attend(stream.has_ended)
            finally:
                stream.synchronize()

    def copy_memory(self, destination: int, source: int, size: int) -> None:
        read, written = (range(start, start + size) for start in (source, destination))
        self._pending.append(None)
        self._enqueue(Footprint([read], [written]), self.queue.copy, destination, source, size)

    def _launch_all(self, commands: list[Any]) -> None:
        """From its second submission on, a list is one CUDA graph."""
        recorded = self._graphs.find(commands) or self._record(commands)
        if recorded is None:
            super()._launch_all(commands)
            return
        if len(self._pending) >= max(_MAX_PENDING, 2 * len(commands)):
            self._drain()
        try:
            self._enqueue(recorded.footprint, self.queue.replay, recorded.graph)
        finally:  # while the GPU works
            for command in commands:
                self._hold_arrays(command)

    def _record(self, commands: list[Any]) -> Recorded | None:
        launched = runnable(commands)
        if (
            len(launched) < _MIN_GRAPH
            or not self._graphs.is_repeat(commands)
            or not all(map(self._is_self_contained, launched))
        ):
            return None
        grids, footprints = zip(*map(self._prepare, launched), strict=True)
        graph = Graph(self._gpu, [*zip(grids, map(self._packed, launched), strict=True)])
        return self._graphs.add(commands, Recorded(graph, combined([*footprints])))

    def _is_self_contained(self, command: Command) -> bool:
        """The host has no part in its launch."""
        is_on_gpu = all(array.memory.space is self.space for _, array in command.bound.arrays)
        return is_on_gpu and not (
            command.bound.compiled.program.prints or command.bound.compiled.program.resources
        )

    def _packed(self, command: Command) -> bytes:
        compiled = command.bound.compiled
        return compiled.codec.pack(*self._header, compiled.number, *command.size, *command.bound.words)

    def _launch_timed(self, command: Command) -> profiling.Timer:
        self._prepare(command)
        start = self.queue.record()
        self._launch(command)
        end = self.queue.record()
        return lambda: end.seconds_since(start)

    def _open_log(self) -> None:
        capacity = settings.print_buffer_bytes // WORD
        if not self._has_printed and (self._log is self._status or self._header[3] != capacity):
            self._log = self.space.allocate(WORD * (capacity + 1))
            self._header = *self._header[:2], self._log.address, capacity
        self._has_printed = True

    def _drain(self) -> None:
        """Synchronise, unless a fault is waiting: that is for the user's own call to raise."""
        self.queue.synchronize()
        if not self._has_error_waiting():
            self.upstream.clear()
            self._finish()

    def _has_faulted(self) -> bool:
        return self._fault[:WORD] != _NO_FAULT

    def may_have_faulted(self) -> bool:
        return self._has_faulted() or self._host_error is not None

    def _has_error_waiting(self) -> bool:
        return any(stream.may_have_faulted() for stream in (self, *self.upstream))

    def _finish(self) -> None:
        self.queue.synchronize()
        with self._releasing():
            self._unload_dropped()
            fault = bytes(self._fault) if self._has_faulted() else None
            if fault:
                self._fault[:WORD] = self._status[0:WORD] = _NO_FAULT
            if self._has_printed:
                self._has_printed = False
                wanted = ctypes.c_int64.from_buffer_copy(self._log[0:WORD]).value
                kept, self._log[0:WORD] = min(wanted, self._header[3]), bytes(WORD)
                reports.show_log(self._log[WORD : WORD + kept * WORD])
                if not fault:
                    reports.require_whole_log(wanted, kept)
            if fault:
                raise reports.fault(fault)


@contextmanager
def _old_objects_kept() -> Iterator[None]:
    """Freeing some of CUDA's objects waits for the kernel, which may be waiting for this very thread."""
    _attended.append(None)
    gc.freeze()
    try:
        yield
    finally:
        _attended.pop()
        if not _attended:
            gc.unfreeze()


def _require_resident(gpu: Gpu, command: Command, grids: list[LaunchGrid]) -> None:
    if not gpu.attribute("COOPERATIVE_LAUNCH"):
        cause = f"{gpu.name} has no cooperative launches, which lc.sync_grid() needs"
        raise ValueError(f"{cause}; end the kernel there, and do the rest in a second one")
    block = grids[0].sizes[3:]
    most = gpu.resident_blocks(grids[0].function, math.prod(block))
    require_at_most(command, most * math.prod(block), f"on {gpu.name}")
    if len(grids) > 1 or math.prod(grids[0].sizes[:3]) > most:
        cause = f"all threads of this kernel must run at once, so the largest dispatch on {gpu.name}"
        raise ValueError(f"{cause} has {most:,} blocks of {block}, which {command.size} exceeds")
