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
from lowering.ir.module import SIZE
from lowering.program import Program
from luisa_lang.runtime import reports
from luisa_lang.runtime.launch_queue import LaunchQueue, QueueWords

WORD, INT = ctypes.c_size_t, ctypes.c_int


class DeferredQueue(LaunchQueue):
    def __init__(self):
        self.sizes, self.copied_bytes, self.waits, self.library_calls = [], 0, 0, 0
        self._own = []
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
        kernel, count = self._kernels[handle]
        words = ctypes.string_at(WORD.from_address(rest[-2] + 8).value, 8 * count)
        size = tuple(np.frombuffer(words, np.int64)[[*map(HEADER.index, SIZE)]].tolist())
        self._pending.append((kernel, size, words))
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

        self._kernels.append((compiled.build(facts, build), len(HEADER) + len(compiled.program.inputs)))
        return (len(self._kernels) - 1, *[1 << 31] * 3, *[1] * 3), "on a stand-in"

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

    def own(self, array):
        """A copy that stands for an array in the device's own memory."""
        self._own.append(array.copy())
        return self._own[-1]

    def can_reach(self, address):
        return self.is_shared(address) or any(0 <= address - x.ctypes.data < x.nbytes for x in self._own)

    def counterpart(self, function):
        return function

    def run_library(self, run, wanted):
        self._synchronize()
        self.library_calls += 1
        results = []
        for found, (dtype, order) in zip(run(lambda array: array), wanted):
            found = np.asarray(found, dtype, order)
            results.append(np.ndarray(found.shape, dtype, self.allocate(found.nbytes)[0], order=order))
            results[-1][...] = found
        return results

    def copy(self, destination, source, size):
        self._synchronize()
        self.copied_bytes += size
        ctypes.memmove(destination, source, size)


def deferred_device():
    device, queue = lc.Device("cpu"), DeferredQueue()
    device.driver.launch_queue = lambda: queue
    return device
