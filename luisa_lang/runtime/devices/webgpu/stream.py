"""Commands run after `submit` has returned. A GPU's streams share its queue, but not their faults."""

import ctypes
from collections.abc import Sequence
from typing import Any

from bytecode_frontend.settings import settings
from lowering.backends.llvm.target import HEADER, WORD
from luisa_lang.runtime import profiling, reports
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.devices.webgpu.bindings import Control, LoadedKernel, load
from luisa_lang.runtime.devices.webgpu.memory import WebGpuSpace
from luisa_lang.runtime.ordering import Backlog, Footprint, host_turns
from luisa_lang.runtime.resources import LaunchContext
from luisa_lang.runtime.staging import Staging
from luisa_lang.runtime.stream import Stream

_MAX_PENDING = 1024
"""After this many commands the stream waits, so that it can let go of their arrays."""


class WebGpuStream(Stream):
    space: WebGpuSpace

    def __init__(self, space: WebGpuSpace) -> None:
        super().__init__()
        self.space, self._scoreboard, self._backlog = space, space.scoreboard, Backlog(self)
        self._control, self._log = Control(space), space.nothing
        self._capacity, self._has_printed = 0, False

    def _launch(self, command: Command) -> None:
        if all(array.memory.space is self.space or not array.span for _, array in command.bound.arrays):
            self._start(command, None)
        else:
            host_turns.run(self, self._launch_staged, command)

    _launch_in_order = _launch  # the queue sees to the order

    def _launch_staged(self, command: Command) -> None:
        self._start(command, staging := Staging(self.space, command))
        staging.copy_back()

    def _start(self, command: Command, staging: Staging | None) -> None:
        prepared, space = command.plan().prepared, self.space
        if space not in prepared:
            prepared[space] = load(space, command.bound.compiled, command.facts(space.gpu.backend))
        if len(self._pending) >= _MAX_PENDING and not any(
            x.may_have_faulted() for x in (self, *self.upstream)
        ):
            self.upstream.clear()
            self._finish()
        if command.bound.compiled.program.resources:
            with self._supplying(LaunchContext(command, space, staging)) as launch:
                self._enqueue(command, prepared[space], launch.words)
        else:
            self._enqueue(command, prepared[space], staging.words if staging else command.bound.words)

    def _enqueue(self, command: Command, loaded: LoadedKernel, words: Sequence[Any]) -> None:
        compiled, token = command.bound.compiled, command.bound.compiled.number
        if compiled.program.prints:
            self._open_log()
            token = reports.token(compiled.number, len(self._pending))
        packed = compiled.codec.pack(0, 0, self._log.address, self._capacity, token, *command.size, *words)
        spans = {}
        for at, array in command.bound.arrays:
            shift = words[at] - array.words[0]  # to its copy, if it is the host's
            spans[len(HEADER) + at] = range(array.span.start + shift, array.span.stop + shift)
        loaded.launch(self._control, packed, spans, command.size)
        self._note(command.footprint())
        self._hold_arrays(command)

    def _note(self, footprint: Footprint) -> None:
        """So that a stream which uses what another has written raises that one's faults too."""
        board = self._scoreboard
        with board.lock:
            if len(board.busy) > (self._backlog in board.busy):
                self._follow(footprint)
            board.add(self._backlog, footprint)

    def copy_memory(self, destination: int, source: int, size: int) -> None:
        self._pending.append(None)
        self.space.transfer(destination, source, size)
        self._note(Footprint([range(source, source + size)], [range(destination, destination + size)]))

    def _launch_timed(self, command: Command) -> profiling.Timer:
        self._control.fault()
        start = profiling.clock()
        self._launch(command)
        self._control.fault()
        seconds = profiling.clock() - start
        return lambda: seconds

    def _open_log(self) -> None:
        capacity = settings.print_buffer_bytes // WORD
        if not self._has_printed and (self._log is self.space.nothing or self._capacity != capacity):
            self._log, self._capacity = self.space.allocate(WORD * (capacity + 1)), capacity
        self._has_printed = True

    def may_have_faulted(self) -> bool:
        return bool(self._pending and self._control.fault())

    def _finish(self) -> None:
        space, fault = self.space, self._control.take_fault()
        with self._releasing():
            if self._has_printed:
                self._has_printed = False
                wanted = ctypes.c_int64.from_buffer_copy(space.read(self._log.address, WORD)).value
                kept = min(wanted, self._capacity)
                space.clear(self._log.address, WORD)
                reports.show_log(bytes(space.read(self._log.address + WORD, kept * WORD)))
                if not fault:
                    reports.require_whole_log(wanted, kept)
            if fault:
                raise reports.fault(fault)
