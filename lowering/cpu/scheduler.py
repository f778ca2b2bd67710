"""Spreads a kernel's gangs over the cores, with Numba's threads and without the GIL."""

import _signal  # type: ignore[import-not-found]  # `signal.getsignal` alone would double a launch's cost
import ctypes
import functools
import itertools
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from lowering.cpu import numba_adapter
from lowering.cpu.kernel import CpuKernel
from lowering.llvm.target import INTERRUPTED

_MIN_PARALLEL_COST = 40_000
"""Gangs times operations. Below this, waking other cores takes longer than the work."""

_CHUNKS_PER_THREAD = 64
_MAX_CHUNK = 4096  # gangs between two looks at the status

# Workers claim chunks of gangs from a shared counter. Given `PyOS_setsig`, the launch takes over
# Ctrl-C for its duration, as Python's own handler cannot run until the launch returns.
_SCHEDULER = f"""
%Job = type {{ptr, ptr, i64, i64, i64}}  ; kernel, words, end, chunk, next gang

@watched = internal global ptr null
declare void @{numba_adapter.PARALLEL_FOR}(ptr, ptr, ptr, ptr, ptr, i64, i64, i32)
declare i32 @{numba_adapter.THREAD_COUNT}()
declare i64 @llvm.umin.i64(i64, i64)

define internal void @on_interrupt(i32 %signal) {{
  %status = load volatile ptr, ptr @watched
  store volatile i32 {INTERRUPTED}, ptr %status
  ret void
}}

define internal void @worker(ptr %args, ptr %dims, ptr %steps, ptr %shared) {{
start:
  %job = load %Job, ptr %shared
  %kernel = extractvalue %Job %job, 0
  %words = extractvalue %Job %job, 1
  %end = extractvalue %Job %job, 2
  %chunk = extractvalue %Job %job, 3
  %next = getelementptr %Job, ptr %shared, i32 0, i32 4
  %status = load ptr, ptr %words
  br label %claim
claim:
  %first = atomicrmw add ptr %next, i64 %chunk monotonic
  %state = load volatile i32, ptr %status
  %is_well = icmp eq i32 %state, 0
  %has_work = icmp ult i64 %first, %end
  %go = and i1 %is_well, %has_work
  br i1 %go, label %run, label %done
run:
  %beyond = add i64 %first, %chunk
  %last = call i64 @llvm.umin.i64(i64 %beyond, i64 %end)
  call void %kernel(ptr %words, i64 %first, i64 %last)
  br label %claim
done:
  ret void
}}

define internal void @spread(ptr %kernel, ptr %words, i64 %first, i64 %end, i64 %most_threads) {{
start:
  %shared = alloca %Job, align 128
  %dims = alloca i64
  %available = call i32 @{numba_adapter.THREAD_COUNT}()
  %available64 = zext i32 %available to i64
  %threads = call i64 @llvm.umin.i64(i64 %available64, i64 %most_threads)
  %gangs = sub i64 %end, %first
  %chunks = mul i64 %threads, {_CHUNKS_PER_THREAD}
  %share = udiv i64 %gangs, %chunks
  %at_least_one = add i64 %share, 1
  %chunk = call i64 @llvm.umin.i64(i64 %at_least_one, i64 {_MAX_CHUNK})
  %job0 = insertvalue %Job poison, ptr %kernel, 0
  %job1 = insertvalue %Job %job0, ptr %words, 1
  %job2 = insertvalue %Job %job1, i64 %end, 2
  %job3 = insertvalue %Job %job2, i64 %chunk, 3
  %job = insertvalue %Job %job3, i64 %first, 4
  store %Job %job, ptr %shared
  %is_alone = icmp eq i64 %threads, 1
  br i1 %is_alone, label %alone, label %together
alone:
  call void @worker(ptr null, ptr null, ptr null, ptr %shared)
  ret void
together:
  store i64 %threads, ptr %dims
  %count = trunc i64 %threads to i32
  call void @{numba_adapter.PARALLEL_FOR}(
    ptr @worker, ptr %dims, ptr %dims, ptr %dims, ptr %shared, i64 0, i64 0, i32 %count)
  ret void
}}

define void @entry(ptr %kernel, ptr %words, i64 %first, i64 %end, i64 %most_threads, ptr %set_handler) {{
  %is_deaf = icmp eq ptr %set_handler, null
  br i1 %is_deaf, label %deaf, label %listening
deaf:
  call void @spread(ptr %kernel, ptr %words, i64 %first, i64 %end, i64 %most_threads)
  ret void
listening:
  %status = load ptr, ptr %words
  store volatile ptr %status, ptr @watched
  %handler = call ptr %set_handler(i32 {signal.SIGINT:d}, ptr @on_interrupt)
  call void @spread(ptr %kernel, ptr %words, i64 %first, i64 %end, i64 %most_threads)
  call ptr %set_handler(i32 {signal.SIGINT:d}, ptr %handler)
  ret void
}}
"""


class _Scheduler:
    def __init__(self) -> None:
        layer = numba_adapter.start_threads()
        self._code = numba_adapter.MachineCode(_SCHEDULER)
        address, word = ctypes.c_void_p, ctypes.c_int64
        signature = ctypes.CFUNCTYPE(None, address, ctypes.c_char_p, word, word, word, address)
        self._launch: Callable[..., None] = signature(self._code.address)
        self._set_handler = ctypes.cast(ctypes.pythonapi.PyOS_setsig, address).value
        self._pool = threading.Lock()  # Numba's `workqueue` layer aborts on concurrent launches
        self._pool_survives_fork = layer != "omp"

    def run(self, kernel: CpuKernel, words: bytes, size: tuple[int, int, int]) -> None:
        (x, y, z), (width, height, depth) = size, kernel.job
        gangs = -(-x // width) * -(-y // height) * -(-z // depth)  # or blocks, if threads cooperate
        code = kernel.code.address
        if not kernel.has_loops and gangs * kernel.cost < _MIN_PARALLEL_COST:
            self._launch(code, words, 0, gangs, 1, None)
            return
        is_main = threading.current_thread() is threading.main_thread()
        listens = is_main and _signal.getsignal(signal.SIGINT) is signal.default_int_handler
        set_handler = self._set_handler if listens else None
        if gangs == 1:
            self._launch(code, words, 0, gangs, 1, set_handler)
        elif _is_forked and not self._pool_survives_fork:
            self._run_on_python_threads(code, words, gangs, set_handler)
        else:
            with self._pool:
                self._launch(code, words, 0, gangs, gangs, set_handler)

    def _run_on_python_threads(self, code: int, words: bytes, gangs: int, set_handler: int | None) -> None:
        count = numba_adapter.thread_count()
        bounds = [gangs * index // count for index in range(count + 1)]
        with ThreadPoolExecutor(count) as pool:
            for first, end in itertools.pairwise(bounds[1:]):
                pool.submit(self._launch, code, words, first, end, 1, None)
            self._launch(code, words, 0, bounds[1], 1, set_handler)


_scheduler = functools.cache(_Scheduler)
_is_forked = False


def _after_fork() -> None:
    global _is_forked
    _is_forked = True
    _scheduler.cache_clear()  # another thread may have held its lock


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def run(kernel: CpuKernel, words: bytes, size: tuple[int, int, int]) -> None:
    """Run a whole dispatch, and return when it has ended or its status says why not."""
    _scheduler().run(kernel, words, size)
