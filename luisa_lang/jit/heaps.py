"""Gives each iteration of a parallel loop a heap, as a launch gives one to each thread of a kernel."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation.evaluator import Restart, evaluator
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.settings import settings
from bytecode_frontend.values.places import KernelPlace, Place
from lowering.ir.nodes import Site
from luisa_lang.heap.memory import Heap, empty_heap, too_large
from luisa_lang.jit.arrays.values import memory_for
from luisa_lang.jit.native import machine
from luisa_lang.jit.unit import host_address, raise_if, unit

runs_natively(__name__)


class LoopHeap(Heap):
    """An earlier attempt has found the `constants`, which must be in place before the loop."""

    def __init__(self, count: Any, constants: bytes) -> None:
        super().__init__()
        evaluator().inputs.watch(lambda: settings.max_heap_bytes, "lc.settings.max_heap_bytes")
        most = settings.max_heap_bytes // max(self.heap_size, 1)
        raise_if(count > most, MemoryError, too_large(f"{count} iterations", self.heap_size))
        owner, address = memory_for(len(constants) + self.bytes_for(count))
        kept = np.frombuffer(constants, np.uint8)
        machine.call_c("memcpy", int, address, host_address(kept.ctypes.data, kept), len(constants))
        self._start: KernelPlace = machine.bind(address + len(constants), owner, "heap")
        self._start.region.is_owned = True
        unit().extents[self._start.region] = [0, 0]  # it overlaps nothing
        self.regions = self._memory = (self._start.region,)
        self._count = count
        self.iteration: Any = 0

    def thread_index(self) -> Any:
        return self.iteration

    def thread_count(self) -> Any:
        return self._count

    def place(self, offset: Any, region: int = 0) -> Place:
        evaluator().require_inlining()  # only the loop's own code knows the iteration
        return self._start.indexed(offset, None)


def prepared(site: Site | None, count: Any) -> LoopHeap | None:
    """Before a loop. None unless an earlier attempt has found that it needs one."""
    constants = evaluator().restart_state.learned.get((Heap, site))
    return None if constants is None else LoopHeap(count, constants)


@contextmanager
def entered(heap: LoopHeap | None, site: Site | None) -> Iterator[None]:
    """The loop is evaluated inside."""
    state = evaluator()
    resources: dict[Any, Any] = {Heap: heap} if heap else {}
    state.resources = resources
    try:
        yield
    finally:
        state.resources = None
    used, learned = resources.pop(Heap, None), state.restart_state.learned
    for other in resources:
        raise CompileError(f"{other.purpose} can be used only where an @lc.kernel is launched", site=site)
    if used and used.constants() != learned.get((Heap, site)):
        learned[Heap, site] = used.constants()
        raise Restart


def begin_iteration() -> None:
    """What the previous one has taken is free again."""
    if isinstance((evaluator().resources or {}).get(Heap), LoopHeap) and unit().parallel_loop:
        empty_heap()
