"""The CPU's streams. A command runs on all cores while it is being submitted."""

from __future__ import annotations

import ctypes

from bytecode_frontend.settings import settings
from lowering.cpu import scheduler
from lowering.llvm.target import INTERRUPTED
from luisa_lang.runtime import reports
from luisa_lang.runtime.command import Command
from luisa_lang.runtime.reports import FAULT_BYTES, WORD
from luisa_lang.runtime.stream import Stream, require_host_arrays


class CpuStream(Stream):
    def __init__(self) -> None:
        super().__init__()
        self._status = ctypes.c_int32()
        self._fault = ctypes.create_string_buffer(FAULT_BYTES)
        self._header = ctypes.addressof(self._status), ctypes.addressof(self._fault)
        self._log = (ctypes.c_int64 * 1)()
        self._reporting: list[Command] = []  # those that have left a fault or printed text

    def _launch(self, command: Command) -> None:
        require_host_arrays(command)
        if self._status.value:  # it is skipped, so reading its arrays must raise that fault
            self._reporting.append(command)
            self._hold(command)
            return
        bound = command.bound
        compiled = bound.compiled
        if (
            compiled.program.prints
            and not self._log[0]
            and len(self._log) != settings.print_buffer_bytes // WORD + 1
        ):
            self._log = (ctypes.c_int64 * (settings.print_buffer_bytes // WORD + 1))()
        log, token, printed = self._log, len(self._reporting) + 1, self._log[0]
        words = compiled.codec.pack(
            *self._header, ctypes.addressof(log), len(log) - 1, token, *command.size, *bound.words
        )
        try:
            scheduler.run(compiled.for_cpu(command.proven), words, command.size)
        finally:
            if self._status.value or log[0] != printed:
                self._reporting.append(command)
                self._hold(command)
        if self._status.value == INTERRUPTED:
            self._finish()

    def _finish(self) -> None:
        if not self._reporting:
            return
        commands, self._reporting = self._reporting, []
        status, self._status.value = self._status.value, 0
        wanted, self._log[0] = self._log[0], 0
        programs = [command.bound.compiled.program for command in commands]
        for command in commands:
            self._release(command)
        if wanted:
            kept = min(wanted, len(self._log) - 1)
            reports.show_log(
                ctypes.string_at(ctypes.addressof(self._log) + WORD, kept * WORD), wanted > kept, programs
            )
        if status:
            raise KeyboardInterrupt if status == INTERRUPTED else reports.fault(self._fault.raw, programs)
