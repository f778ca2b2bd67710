"""A stand-in for a GPU under `@lc.jit`. Its kernels run on the CPU, and only once the host waits for them.

So host code that fails to wait sees stale numbers. With the cuda extra, each kernel is also compiled to PTX.
"""

import ctypes
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

import luisa_lang as lc
from lowering.backends.cpu import scheduler
from lowering.backends.cpu.kernel import CpuKernel
from lowering.backends.cuda import numba_adapter
from lowering.backends.cuda.backend import BACKEND as CUDA
from lowering.backends.interface import uncached
from lowering.backends.llvm.target import HEADER
from lowering.host.scratch import PlaceInSlots, allocations
from lowering.program import Program
from luisa_lang.runtime import reports
from luisa_lang.runtime.launch_queue import LaunchQueue, QueueWords

WORD, INT = ctypes.c_size_t, ctypes.c_int


class DeferredQueue(LaunchQueue):
    def __init__(self):
        self.sizes, self.copied_bytes, self.waits = [], 0, 0
        self._kernels, self._pending, self._blocks = [None], [], []
        self._status, self._fault = np.zeros(1, np.int64), np.zeros(reports.FAULT_BYTES, np.uint8)
        self._functions = [
            ctypes.CFUNCTYPE(INT, WORD, *[INT] * 7, WORD, WORD, WORD)(self._launch),
            ctypes.CFUNCTYPE(INT, WORD)(self._synchronize),
            ctypes.CFUNCTYPE(INT, WORD, INT, WORD)(self._ask),
            ctypes.CFUNCTYPE(INT, WORD, WORD, WORD, WORD)(lambda *args: self.copy(*args[:3]) or 0),
        ]
        addresses = (ctypes.cast(function, ctypes.c_void_p).value for function in self._functions)
        self.words = QueueWords(*addresses, 0, 0, self._status.ctypes.data, self._fault.ctypes.data)

    def _launch(self, handle, *rest):
        kernel, size, count = self._kernels[handle]
        self._pending.append(
            (kernel, size, ctypes.string_at(WORD.from_address(rest[-2] + 8).value, 8 * count))
        )
        self.sizes.append(size)
        return 0

    def _synchronize(self, _=None):
        self.waits += bool(self._pending)
        while self._pending:
            kernel, size, words = self._pending.pop(0)
            scheduler.prepare(kernel, size, uncached, most_threads=1)(words)
        return 0

    def _ask(self, answer, _, address):
        INT.from_address(answer).value = self.is_shared(address)
        return 0

    def current(self):
        return nullcontext()

    def load(self, compiled, facts, size):
        if numba_adapter.can_compile():
            compiled.build("ptx", lambda: compiled.code(CUDA, facts).assembly())

        def build():
            program = compiled.program
            if allocations(program.inlined):
                slots = PlaceInSlots(program.inlined).run()
                return CpuKernel(
                    Program(replace(program.module, entry=slots)), facts._replace(checks=frozenset())
                )
            return CpuKernel(program, facts)

        self._kernels.append((compiled.build(facts, build), size, len(HEADER) + len(compiled.program.inputs)))
        return (len(self._kernels) - 1, *[1] * 6), "on a stand-in"

    def finish(self):
        self._synchronize()
        if self._status[0]:
            fault, self._fault[:], self._status[0] = self._fault.tobytes(), 0, 0
            raise reports.program_fault(reports.read(fault))

    def allocate(self, size):
        self._blocks.append(block := np.full(size + 1, 0x55, np.uint8))
        return block, block.ctypes.data

    allocate_results = allocate

    def is_shared(self, address):
        return any(0 <= address - block.ctypes.data < len(block) for block in self._blocks)

    def copy(self, destination, source, size):
        self._synchronize()
        self.copied_bytes += size
        ctypes.memmove(destination, source, size)


def deferred_device():
    device, queue = lc.Device("cpu"), DeferredQueue()
    device.driver.launch_queue = lambda: queue
    return device
