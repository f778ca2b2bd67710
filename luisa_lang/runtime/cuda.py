"""A GPU's streams. Commands run after `submit` has returned."""

from __future__ import annotations

import ctypes
import gc
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from bytecode_frontend.settings import settings
from lowering.cuda.gpu import Gpu
from lowering.cuda.kernel import USUAL_BLOCK, CudaKernel
from lowering.cuda.launching import GpuStream, Graph, Grid
from lowering.facts import Facts
from luisa_lang.runtime import disk_cache, profiling, reports
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.compiled import Compiled
from luisa_lang.runtime.facilities import Supplies
from luisa_lang.runtime.graphs import Graphs
from luisa_lang.runtime.memory import Memory
from luisa_lang.runtime.reports import FAULT_BYTES, WORD
from luisa_lang.runtime.staging import Staging
from luisa_lang.runtime.stream import Stream, checked, require_at_most

_MAX_PENDING = 4096
"""After this many commands the stream waits, so that it can let go of their arrays."""

_MIN_GRAPH = 4  # commands; fewer launch as quickly one by one
_NO_FAULT = bytes(WORD)
_all_resident = threading.Lock()  # two such kernels might each hold a part of the GPU, and wait for the rest
_attended: list[None] = []  # an item for each launch that a thread is serving


class CudaStream(Stream):
    def __init__(self, stream: GpuStream) -> None:
        super().__init__()
        gpu = self._gpu = stream.gpu
        self._stream = stream
        self._status = Memory(*gpu.allocate(WORD), gpu=gpu)
        self._fault, fault_address = gpu.allocate_mapped(FAULT_BYTES)  # the host reads it for free
        self._log, self._has_printed = self._status, False
        self._header = self._status.address, fault_address, 0, 0
        self._graphs = Graphs()

    def __cuda_stream__(self) -> tuple[int, int]:
        """The protocol's version, and the driver's handle."""
        return 0, self._stream.handle

    def _prepare(self, command: Command) -> list[Grid]:
        compiled, plan, gpu = command.bound.compiled, command.plan(), self._gpu
        kernel, function = compiled.build((gpu, plan.facts), lambda: _load(gpu, compiled, plan.facts))
        grids = [Grid(function, *shape) for shape in kernel.grids(command.size)]
        if compiled.needs_all_threads:
            _require_resident(gpu, command, grids)
        plan.prepared[gpu] = grids
        return grids

    def _launch(self, command: Command) -> None:
        bound, gpu, staging = command.bound, self._gpu, None
        compiled, token = bound.compiled, bound.compiled.number
        grids = command.plan().prepared.get(gpu) or self._prepare(command)
        if len(self._pending) >= _MAX_PENDING:
            self._drain()
        if compiled.program.prints:
            self._open_log()
            token = reports.token(compiled.number, len(self._pending))
        for _, array in bound.arrays:
            if array.memory.gpu is not gpu and array.span and staging is None:
                staging = Staging(gpu, command)
        self._hold(command)
        words = staging.words if staging else bound.words
        if compiled.supplies:
            self._run_supplied(Supplies(command, gpu, staging), grids, token)
        else:
            self._stream.launch(grids, compiled.codec.pack(*self._header, token, *command.size, *words))
        if staging:
            self._stream.synchronize()
            staging.copy_back()

    def _run_supplied(self, launch: Supplies, grids: list[Grid], token: int) -> None:
        command, compiled = launch.command, launch.command.bound.compiled
        self._stream.synchronize()
        launch.has_faulted = self._has_faulted
        if self._has_faulted() or self._host_error:  # after a fault, a kernel must not act on the host
            return
        alone = _all_resident if compiled.needs_all_threads else nullcontext()
        with alone, self._supplying(launch), _old_objects_kept():
            self._stream.launch(
                grids, compiled.codec.pack(*self._header, token, *command.size, *launch.words)
            )
            try:
                launch.attend(self._stream.has_ended)
            finally:
                self._stream.synchronize()

    def _copy(self, destination: int, source: int, size: int) -> None:
        self._stream.copy(destination, source, size)
        self._pending.append(None)

    def _launch_all(self, commands: list[Any]) -> None:
        """From its second submission on, a list is one CUDA graph."""
        graph = self._graphs.find(commands) or self._record(commands)
        if graph is None:
            super()._launch_all(commands)
            return
        if len(self._pending) >= max(_MAX_PENDING, 2 * len(commands)):
            self._drain()
        try:
            self._stream.replay(graph)
        finally:  # while the GPU works
            for command in commands:
                self._hold(command)

    def _record(self, commands: list[Any]) -> Graph | None:
        launched = checked(commands)
        if (
            len(launched) < _MIN_GRAPH
            or not self._graphs.is_repeat(commands)
            or not all(map(self._is_self_contained, launched))
        ):
            return None
        return self._graphs.add(commands, Graph(self._gpu, [self._recorded(command) for command in launched]))

    def _is_self_contained(self, command: Command) -> bool:
        """The host has no part in its launch."""
        is_on_gpu = all(array.memory.gpu is self._gpu for _, array in command.bound.arrays)
        return is_on_gpu and not (command.bound.compiled.program.prints or command.bound.compiled.supplies)

    def _recorded(self, command: Command) -> tuple[list[Grid], bytes]:
        compiled, words = command.bound.compiled, command.bound.words
        return self._prepare(command), compiled.codec.pack(
            *self._header, compiled.number, *command.size, *words
        )

    def _launch_timed(self, command: Command) -> profiling.Timer:
        self._prepare(command)
        start = self._stream.record()
        self._launch(command)
        end = self._stream.record()
        return lambda: end.seconds_since(start)

    def _open_log(self) -> None:
        capacity = settings.print_buffer_bytes // WORD
        if not self._has_printed and (self._log is self._status or self._header[3] != capacity):
            self._log = Memory(*self._gpu.allocate(WORD * (capacity + 1)), gpu=self._gpu)
            self._header = *self._header[:2], self._log.address, capacity
        self._has_printed = True

    def _drain(self) -> None:
        """Synchronise, unless a fault is waiting: that is for the user's own call to raise."""
        self._stream.synchronize()
        if not (self._has_faulted() or self._host_error):
            self._finish()

    def _has_faulted(self) -> bool:
        return self._fault[:WORD] != _NO_FAULT

    def _finish(self) -> None:
        self._stream.synchronize()
        with self._releasing():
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


def _require_resident(gpu: Gpu, command: Command, grids: list[Grid]) -> None:
    block = grids[0].sizes[3:]
    most = gpu.resident_blocks(grids[0].function, math.prod(block))
    require_at_most(command, most * math.prod(block), f"on {gpu.name}")
    if len(grids) > 1 or math.prod(grids[0].sizes[:3]) > most:
        cause = f"all threads of this kernel must run at once, so the largest dispatch on {gpu.name}"
        raise ValueError(f"{cause} has {most:,} blocks of {block}, which {command.size} exceeds")


def _load(gpu: Gpu, compiled: Compiled, facts: Facts) -> tuple[CudaKernel, Any]:
    """Left to itself the assembler spares registers, so that large blocks can share a multiprocessor."""
    options = compiled.program.options
    if (threads := math.prod(options.block)) > USUAL_BLOCK:
        kernel = compiled.for_cuda(facts, gpu.capability, is_bounded=False)
        function = gpu.load(kernel.text, options.fast_math, disk_cache.fetch)
        if gpu.most_threads(function) >= threads:
            return kernel, function
    kernel = compiled.for_cuda(facts, gpu.capability)
    return kernel, gpu.load(kernel.text, options.fast_math, disk_cache.fetch)
