"""Serves the compiled host code of `@lc.jit`. Arrays are in managed memory, whose pages the driver moves."""

from __future__ import annotations

import functools
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from bytecode_frontend.settings import settings
from lowering.analysis.facts import Facts
from lowering.backends.cuda import launching
from lowering.backends.cuda.backend import BACKEND, CudaBackend
from lowering.backends.llvm.target import WORD
from lowering.ir.module import Triple
from luisa_lang.runtime import disk_cache, reports
from luisa_lang.runtime.compiled import Compiled
from luisa_lang.runtime.devices.cuda import cupy_calls
from luisa_lang.runtime.devices.cuda.memory import CudaSpace
from luisa_lang.runtime.launch_queue import LaunchQueue, QueueWords, Result

_SHARE_KEPT = 8  # of the GPU's memory, for freed arrays, since the driver takes long to allocate
_LEAST_BYTES, _LEAST_PREFETCHED = 1 << 12, 1 << 20


class _Lease:
    pass


class CudaQueue(LaunchQueue):
    def __init__(self, space: CudaSpace) -> None:
        gpu = self._gpu = space.gpu
        self._stream, self._status = launching.create_stream(gpu), space.allocate(WORD)
        self._fault, fault = gpu.allocate_mapped(reports.FAULT_BYTES)
        self._free: dict[int, list[tuple[object, int]]] = defaultdict(list)
        self._kept_bytes = 0
        self._here: set[int] = set()  # the addresses of the blocks that are known to lie on the GPU
        names = "cuLaunchKernel", "cuStreamSynchronize", "cuPointerGetAttribute", "cuMemcpyAsync"
        functions = map(gpu.address_of, names)
        is_managed = int(gpu.driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_IS_MANAGED)
        self.words = QueueWords(*functions, is_managed, self._stream.handle, self._status.address, fault)  # type: ignore[call-arg]

    def current(self) -> AbstractContextManager[object]:
        return self._gpu.current()

    def load(self, compiled: Compiled, facts: Facts, size: Triple) -> tuple[Sequence[int], str]:
        gpu, facts = self._gpu, BACKEND.specialize(compiled.program, facts, size, {})
        kernel = compiled.code(CudaBackend(gpu.capability), facts)
        fast_math, heap = compiled.program.options.fast_math, settings.gpu_scratch_bytes
        function = compiled.build(
            (gpu, facts), lambda: gpu.load(kernel.text, fast_math, disk_cache.fetch, heap)
        )
        block, (across, down) = kernel.block_for(size), kernel.form.threads
        return (int(function.handle), block[0] * across, block[1] * down, block[2], *block), kernel.describe()

    def finish(self) -> None:
        self._stream.synchronize()
        if any(self._fault[:WORD]):
            fault = bytes(self._fault)
            self._fault[:WORD] = self._status[0:WORD] = bytes(WORD)
            raise reports.program_fault(reports.read(fault))

    def allocate(self, size: int) -> tuple[object, int]:
        """A block may be used again at once: kernels run in order, and the host waits for them."""
        step = max(_LEAST_BYTES, 1 << max(size.bit_length() - 4, 0))
        size = max(-(-size // step), 1) * step
        if self._free[size]:
            block, self._kept_bytes = self._free[size].pop(), self._kept_bytes - size
        else:
            block = self._gpu.allocate_managed(size)
            self._here.discard(block[1])
        if (
            size >= _LEAST_PREFETCHED and block[1] not in self._here
        ):  # it is quicker than a fault for each page
            self._gpu.prefetch(block[1], size, self._stream.handle)
            self._here.add(block[1])
        weakref.finalize(lease := _Lease(), self._keep, size, block).atexit = False
        return lease, block[1]

    def note_host_use(self) -> None:
        self._here.clear()

    def _keep(self, size: int, block: tuple[object, int]) -> None:
        if self._kept_bytes + size > self._gpu.memory_bytes // _SHARE_KEPT:
            self._free.clear()
            self._kept_bytes = 0
        self._free[size].append(block)
        self._kept_bytes += size

    def allocate_results(self, size: int) -> tuple[object, int]:
        return self._gpu.allocate_mapped(size)

    def is_shared(self, address: int) -> bool:
        outcome, is_managed = self._gpu.driver.cuPointerGetAttribute(
            self._gpu.driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_IS_MANAGED, address
        )
        return not outcome and bool(is_managed)

    def can_reach(self, address: int) -> bool:
        driver = self._gpu.driver
        outcome, index = driver.cuPointerGetAttribute(
            driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address
        )
        if outcome or index != self._gpu.index:
            return False
        sort = driver.cuPointerGetAttribute(
            driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address
        )[1]
        return bool(sort == driver.CUmemorytype.CU_MEMORYTYPE_DEVICE) or self.is_shared(address)

    def counterpart(self, function: Any) -> Any:
        return cupy_calls.counterpart(function) if self._has_cupy else None

    def run_library(
        self, run: Callable[[Callable[[Any], Any]], Sequence[Any]], wanted: Sequence[Result]
    ) -> list[Any]:
        return self._library(run, wanted)

    @functools.cached_property
    def _has_cupy(self) -> bool:
        return cupy_calls.is_installed()

    @functools.cached_property
    def _library(self) -> cupy_calls.CupyCalls:
        return cupy_calls.CupyCalls(self, self._gpu.index)

    def copy(self, destination: int, source: int, size: int) -> None:
        self._gpu.copy(destination, source, size)


queue_for = functools.cache(CudaQueue)
