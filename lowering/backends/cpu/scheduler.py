"""Spreads a kernel's gangs over the cores, without the GIL."""

import _signal  # type: ignore[import-not-found]  # `signal.getsignal` alone would double a launch's cost
import ctypes
import functools
import os
import signal
import struct
import sys
import threading
from collections.abc import Callable

from lowering.backends.cpu import numba_adapter, pool
from lowering.backends.cpu.background import Attend, Launcher, Task, on_new_thread, supervise
from lowering.backends.cpu.kernel import CpuKernel
from lowering.backends.interface import Fetch
from lowering.backends.llvm.target import INTERRUPTED
from lowering.ir.module import Triple

_MIN_PARALLEL_COST = 40_000
"""Gangs times operations. Below this, waking other cores takes longer than the work."""
_MIN_LONG_COST = 20_000_000
"""Below this, a launch that does not poll ends before anyone would miss a signal handler."""

_CHUNKS_PER_THREAD = 64
_MAX_CHUNK = 4096  # gangs between two looks at the status
_COUNTER_SPACING = 16  # in words, so that no two lie in one cache line, or in a pair that is fetched together

# Each worker has a share of the gangs, the same in every launch, so that its cache stays useful. It claims
# chunks from that share's counter, and then from the others'. Given `PyOS_setsig`, the launch takes over
# Ctrl-C for its duration, as Python's own handler cannot run until the launch returns.
_SCHEDULER = f"""
%Job = type {{ptr, i64, i64, i64, i64, i64, ptr, ptr, ptr}}  ; see `_JOB`
%Team = type {{ptr, ptr, ptr, i64, i64, i64}}  ; job, words, counters, threads, share, chunk

@watched = internal global ptr null
declare i64 @llvm.umin.i64(i64, i64)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

define internal void @on_interrupt(i32 %signal) {{
  %status = load volatile ptr, ptr @watched
  store volatile i32 {INTERRUPTED}, ptr %status
  ret void
}}

define internal void @work(ptr %shared, i64 %own) {{
start:
  %team = load %Team, ptr %shared
  %job_at = extractvalue %Team %team, 0
  %words = extractvalue %Team %team, 1
  %counters = extractvalue %Team %team, 2
  %threads = extractvalue %Team %team, 3
  %share = extractvalue %Team %team, 4
  %chunk = extractvalue %Team %team, 5
  %job = load %Job, ptr %job_at, align 1
  %kernel = extractvalue %Job %job, 0
  %origin = extractvalue %Job %job, 1
  %end = extractvalue %Job %job, 2
  %private_stride = extractvalue %Job %job, 4
  %private_origin = extractvalue %Job %job, 5
  %private_shift = mul i64 %own, %private_stride
  %private = add i64 %private_origin, %private_shift
  %status = load ptr, ptr %words
  %is_needed = icmp ult i64 %own, %threads
  br i1 %is_needed, label %next_share, label %done
next_share:
  %turn = phi i64 [0, %start], [%next_turn, %share_done]
  %unwrapped = add i64 %own, %turn
  %owner = urem i64 %unwrapped, %threads
  %counter = getelementptr [{_COUNTER_SPACING} x i64], ptr %counters, i64 %owner
  %skipped = mul i64 %owner, %share
  %share_start = add i64 %origin, %skipped
  %share_beyond = add i64 %share_start, %share
  %share_end = call i64 @llvm.umin.i64(i64 %share_beyond, i64 %end)
  br label %claim
claim:
  %claimed = atomicrmw add ptr %counter, i64 %chunk monotonic
  %first = add i64 %share_start, %claimed
  %state = load volatile i32, ptr %status
  %is_well = icmp eq i32 %state, 0
  %has_work = icmp ult i64 %first, %share_end
  %go = and i1 %is_well, %has_work
  br i1 %go, label %run, label %share_done
run:
  %beyond = add i64 %first, %chunk
  %last = call i64 @llvm.umin.i64(i64 %beyond, i64 %share_end)
  call void %kernel(ptr %words, i64 %first, i64 %last, i64 %private)
  br label %claim
share_done:
  %next_turn = add i64 %turn, 1
  %has_more = icmp ult i64 %next_turn, %threads
  br i1 %has_more, label %next_share, label %done
done:
  ret void
}}

define internal void @spread(ptr %job_at, ptr %words) {{
start:
  %shared = alloca %Team
  %job = load %Job, ptr %job_at, align 1
  %first = extractvalue %Job %job, 1
  %end = extractvalue %Job %job, 2
  %most_threads = extractvalue %Job %job, 3
  %pool = extractvalue %Job %job, 7
  %thread_count = extractvalue %Job %job, 8
  %is_serial = icmp eq ptr %thread_count, null
  br i1 %is_serial, label %divide, label %count
count:
  %counted = call i32 %thread_count()
  br label %divide
divide:
  %available = phi i32 [1, %start], [%counted, %count]
  %available64 = zext i32 %available to i64
  %threads = call i64 @llvm.umin.i64(i64 %available64, i64 %most_threads)
  %counters = alloca [{_COUNTER_SPACING} x i64], i64 %threads, align 128
  %counter_bytes = mul i64 %threads, {8 * _COUNTER_SPACING}
  call void @llvm.memset.p0.i64(ptr %counters, i8 0, i64 %counter_bytes, i1 false)
  %gangs = sub i64 %end, %first
  %padded = add i64 %gangs, %threads
  %rounded_up = sub i64 %padded, 1
  %share = udiv i64 %rounded_up, %threads
  %part = udiv i64 %share, {_CHUNKS_PER_THREAD}
  %at_least_one = add i64 %part, 1
  %chunk = call i64 @llvm.umin.i64(i64 %at_least_one, i64 {_MAX_CHUNK})
  %team0 = insertvalue %Team poison, ptr %job_at, 0
  %team1 = insertvalue %Team %team0, ptr %words, 1
  %team2 = insertvalue %Team %team1, ptr %counters, 2
  %team3 = insertvalue %Team %team2, i64 %threads, 3
  %team4 = insertvalue %Team %team3, i64 %share, 4
  %team = insertvalue %Team %team4, i64 %chunk, 5
  store %Team %team, ptr %shared
  %is_alone = icmp eq i64 %threads, 1
  br i1 %is_alone, label %alone, label %together
alone:
  call void @work(ptr %shared, i64 0)
  ret void
together:
  call void @together(ptr %pool, ptr %shared, i64 %threads)
  ret void
}}

define void @entry(ptr %job_at, ptr %words) {{
  %job = load %Job, ptr %job_at, align 1
  %set_handler = extractvalue %Job %job, 6
  %is_deaf = icmp eq ptr %set_handler, null
  br i1 %is_deaf, label %deaf, label %listening
deaf:
  call void @spread(ptr %job_at, ptr %words)
  ret void
listening:
  %status = load ptr, ptr %words
  store volatile ptr %status, ptr @watched
  %handler = call ptr %set_handler(i32 {signal.SIGINT:d}, ptr @on_interrupt)
  call void @spread(ptr %job_at, ptr %words)
  call ptr %set_handler(i32 {signal.SIGINT:d}, ptr %handler)
  ret void
}}
"""

_WAITING_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)

_SET_HANDLER = ctypes.cast(ctypes.pythonapi.PyOS_setsig, ctypes.c_void_p).value or 0
_JOB = struct.Struct("=9Q")
"""The kernel, the first and the end of its gangs, the most threads, the stride and the origin of their
private memory, `PyOS_setsig` or 0, and what `workers` gives or zeros."""


class _Scheduler:
    def __init__(self, fetch: Fetch) -> None:
        self.code = numba_adapter.load(_SCHEDULER + pool.text(), fetch)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.code))  # the workers stay in it
        # Without declared types, ctypes passes `bytes` as pointers in half the time.
        self.launch = ctypes.CFUNCTYPE(None)(self.code.address)

    def run(self, code: int, gangs: int, threads: int, stride: int, is_long: bool, words: bytes) -> None:
        """Python's default handler of Ctrl-C only raises, so the launch can stand in for it.

        Any other may return, and then the kernel must go on. Handlers run only on the main thread, and
        only in Python code, so a long launch moves to another thread.
        """
        is_main = threading.current_thread() is threading.main_thread()
        handler = _signal.getsignal(signal.SIGINT) if is_main else None
        if handler is signal.default_int_handler:
            self._spread(code, gangs, threads, stride, _SET_HANDLER, words)
        elif is_long and callable(handler) and not sys.is_finalizing():
            threads = threads if threads == 1 else min(threads, numba_adapter.thread_count())  # per thread
            task = Task(functools.partial(self._spread, code, gangs, threads, stride, 0, words))
            supervise([task], _launcher().start, words)
        else:
            self._spread(code, gangs, threads, stride, 0, words)

    def _spread(self, code: int, gangs: int, threads: int, stride: int, listen: int, words: bytes) -> None:
        if threads == 1:
            self.launch(_JOB.pack(code, 0, gangs, 1, 0, 0, listen, 0, 0), words)
            return
        job = _JOB.pack(code, 0, gangs, threads, stride, 0, listen, *workers())
        with _turn:
            self.launch(job, words)


@functools.cache
def workers() -> tuple[int, int]:
    """The addresses of the pool, and of a C function that says how many threads to use."""
    return pool.address(), numba_adapter.thread_counter()


def _shares(jobs: int, most_threads: int) -> list[range]:
    count = min(most_threads, numba_adapter.thread_count())
    return [range(jobs * n // count, jobs * (n + 1) // count) for n in range(count)]


_scheduler = functools.cache(_Scheduler)
_launcher = functools.cache(Launcher)
_turn = threading.Lock()  # or a second launch would be left with one core


def _after_fork() -> None:
    global _turn
    _turn = threading.Lock()  # another thread may have held it
    _launcher.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def entry(fetch: Fetch) -> int:
    """The address of the C function that takes a `_JOB` and a launch's words."""
    return _scheduler(fetch).code.address


def setter_of_handlers(_: object = None) -> int:
    """For a `_JOB`: the address of `PyOS_setsig` if a launch from here can stand in for Ctrl-C's handler."""
    is_default = _signal.getsignal(signal.SIGINT) is signal.default_int_handler
    return _SET_HANDLER if is_default and threading.current_thread() is threading.main_thread() else 0


def _jobs(kernel: CpuKernel, size: Triple) -> int:
    """How many gangs there are, or blocks if threads cooperate."""
    (x, y, z), (width, height, depth) = size, kernel.job
    return -(-x // width) * -(-y // height) * -(-z // depth)


def prepare(
    kernel: CpuKernel, size: Triple, fetch: Fetch, most_threads: int | None = None, private_stride: int = 0
) -> Callable[[bytes], object]:
    """A function of the launch's words. It returns when the dispatch has ended or its status says why not.

    The caller must keep `kernel` alive for as long as it uses the function.
    """
    gangs, address, scheduler = _jobs(kernel, size), kernel.code.address, _scheduler(fetch)
    if not kernel.has_loops and gangs * kernel.cost < _MIN_PARALLEL_COST:
        return functools.partial(scheduler.launch, _JOB.pack(address, 0, gangs, 1, 0, 0, 0, 0, 0))
    threads = min(gangs, most_threads or gangs)
    if threads > 1:
        workers()  # here, so that a profile does not count it as run time
    is_long = kernel.polls or gangs * kernel.cost >= _MIN_LONG_COST
    return functools.partial(scheduler.run, address, gangs, threads, private_stride, is_long)


def run_waiting(kernel: CpuKernel, size: Triple, words: bytes, attend: Attend) -> None:
    """Run a kernel that pauses. It gets threads of its own, as it could hold Numba's for a long time."""
    jobs, entry = _jobs(kernel, size), _WAITING_ENTRY(kernel.code.address)
    records = ctypes.create_string_buffer(jobs * kernel.record_bytes)
    tasks = [Task(functools.partial(entry, words, s.start, s.stop, records)) for s in _shares(jobs, jobs)]
    supervise(tasks, on_new_thread, words, attend)
