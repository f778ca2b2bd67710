"""A GPU's streams. Commands run after `submit` has returned."""

from __future__ import annotations

import ctypes
import math
from typing import Any

from bytecode_frontend.errors import warn
from bytecode_frontend.settings import settings
from lowering.cuda.kernel import USUAL_BLOCK, fixed_block, plan
from lowering.cuda.numba_adapter import Gpu
from lowering.program import Proven
from luisa_lang.runtime import reports
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.command import Command, Compiled
from luisa_lang.runtime.memory import Memory
from luisa_lang.runtime.reports import FAULT_BYTES, WORD
from luisa_lang.runtime.stream import Stream

_MAX_PENDING = 4096
"""After this many different commands the stream waits, so that it can let go of their arrays."""

_ALIGNMENT = 256  # of the GPU's allocations


class CudaStream(Stream):
    def __init__(self, gpu: Gpu) -> None:
        super().__init__()
        self._gpu = gpu
        self._stream, self._handle = gpu.create_stream()
        self._status = Memory(*gpu.allocate(WORD), gpu=gpu)
        self._fault, self._fault_address = gpu.allocate_mapped(FAULT_BYTES)  # the host reads it for free
        self._log, self._capacity = self._status, 0
        self._pending: list[Command] = []
        self._has_printed = False

    def _launch(self, command: Command) -> None:
        bound, gpu = command.bound, self._gpu
        compiled, program = bound.compiled, bound.compiled.program
        proven = command.proven
        kernel = compiled.build((gpu, proven), lambda: _load(gpu, compiled, proven))
        if len(self._pending) >= _MAX_PENDING:
            self._drain()
        if program.prints and not self._has_printed:
            self._open_log()
        staging = (
            None if all(array.memory.gpu is gpu for _, array in bound.arrays) else _Staging(gpu, command)
        )
        if staging:
            gpu.synchronize(self._handle)
        if program.prints or command not in self._pending[-1:]:
            self._pending.append(command)
            self._hold(command)
        header = (
            self._status.address,
            self._fault_address,
            self._log.address,
            self._capacity,
            len(self._pending),
        )
        words = compiled.codec.pack(*header, *command.size, *(staging.words if staging else bound.words))
        block, grids = plan(command.size, fixed_block(program))
        for grid, y, z in grids:
            gpu.launch(kernel, grid, block, self._handle, words, y, z)
        if staging:
            gpu.synchronize(self._handle)
            staging.copy_back()

    def _open_log(self) -> None:
        self._has_printed = True
        if self._capacity != settings.print_buffer_bytes // WORD:
            self._capacity = settings.print_buffer_bytes // WORD
            self._log = Memory(*self._gpu.allocate(WORD * (self._capacity + 1)), gpu=self._gpu)

    def _drain(self) -> None:
        """Synchronise, unless a fault is waiting: that is for the user's own call to raise."""
        self._gpu.synchronize(self._handle)
        if not any(self._fault[:WORD]):
            self._finish()

    def _finish(self) -> None:
        if not self._pending:
            return
        self._gpu.synchronize(self._handle)
        commands, self._pending = self._pending, []
        for command in commands:
            self._release(command)
        programs = [command.bound.compiled.program for command in commands]
        fault = bytes(self._fault) if any(self._fault[:WORD]) else None
        if fault:
            self._fault[:WORD] = self._status[0:WORD] = bytes(WORD)
        if self._has_printed:
            self._has_printed = False
            wanted, self._log[0:WORD] = ctypes.c_int64.from_buffer_copy(self._log[0:WORD]).value, bytes(WORD)
            kept = min(wanted, self._capacity)
            reports.show_log(self._log[WORD : WORD + kept * WORD], wanted > kept, programs)
        if fault:
            raise reports.fault(fault, programs)


def _load(gpu: Gpu, compiled: Compiled, proven: Proven) -> Any:
    """Left to itself the assembler spares registers, so that large blocks can share a multiprocessor."""
    options = compiled.program.options
    if (threads := math.prod(options.block)) > USUAL_BLOCK:
        kernel = gpu.load(compiled.for_cuda(proven, is_bounded=False), options.fast_math)
        if gpu.most_threads(kernel) >= threads:
            return kernel
    return gpu.load(compiled.for_cuda(proven), options.fast_math)


class _Staging:
    """Copies of a command's host arrays on the GPU. Arrays that overlap share one."""

    def __init__(self, gpu: Gpu, command: Command) -> None:
        self._gpu, self.words = gpu, list(command.bound.words)
        program = command.bound.compiled.program
        self._kept: list[object] = []
        self._written: list[tuple[range, int]] = []  # each with the distance to its copy
        on_host = [
            (at, array) for at, array in command.bound.arrays if array.memory.gpu is not gpu and array.span
        ]
        for at, array in on_host:
            if array.memory.gpu is not None:
                raise TypeError(f"`{program.inputs[at].name}` is on another GPU than this stream")
        if on_host:
            names = ", ".join(f"`{program.inputs[at].name}`" for at, _ in on_host)
            text = f"{names} must be copied to the GPU for each launch; use device.from_numpy(...)"
            warn(text)
        for span, members in _overlapping(on_host):
            owner, address = gpu.allocate(len(span) + _ALIGNMENT)
            shift = address + span.start % _ALIGNMENT - span.start
            gpu.copy(span.start + shift, span.start, len(span))
            self._kept.append(owner)
            for at, array in members:
                self.words[at] += shift
                if program.inputs[at] in program.written:
                    self._written.append((array.span, shift))

    def copy_back(self) -> None:
        for span, shift in self._written:
            self._gpu.copy(span.start, span.start + shift, len(span))


Placed = tuple[int, Buffer[Any]]


def _overlapping(arrays: list[Placed]) -> list[tuple[range, list[Placed]]]:
    groups: list[tuple[range, list[Placed]]] = []
    for placed in sorted(arrays, key=lambda placed: placed[1].span.start):
        span, members = placed[1].span, [placed]
        if groups and span.start < groups[-1][0].stop:
            earlier, others = groups.pop()
            span, members = range(earlier.start, max(earlier.stop, span.stop)), others + members
        groups.append((span, members))
    return groups
