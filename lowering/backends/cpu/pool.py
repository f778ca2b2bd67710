"""The threads that share a launch. They are ours, as OpenMP's spin for milliseconds and starve BLAS's.

A worker spins briefly after a job, and then sleeps on a lock. The launching thread waits only for the workers
that have joined its job, so one that is asleep or has lost its core delays nothing.
"""

import ctypes
import functools
import os

from lowering.backends.cpu import numba_adapter, system

_SPINS = 4000  # about 0.1 ms
_LINE = 16  # words, so that no two lie in one cache line, or in a pair that is fetched together
_BUSY, _GATE, _ROUND = 0, _LINE, 2 * _LINE
_JOB, _WANTED, _STARTED = range(_ROUND + 1, _ROUND + 4)
_FUNCTIONS, _SEATS = 3 * _LINE, 4 * _LINE
_NAMES = ("allocate_lock", "acquire_lock", "release_lock", "start_new_thread")
_ALLOCATE, _ACQUIRE, _RELEASE, _START = range(_FUNCTIONS, _FUNCTIONS + len(_NAMES))
_OPEN = 1 << 32  # in the gate, which also counts the workers inside


@functools.cache
def _words() -> ctypes.Array[ctypes.c_size_t]:
    words = (ctypes.c_size_t * (_SEATS + _LINE * numba_adapter.most_threads()))()
    functions = (getattr(ctypes.pythonapi, f"PyThread_{name}") for name in _NAMES)
    words[_FUNCTIONS : _FUNCTIONS + len(_NAMES)] = [ctypes.c_size_t.from_buffer(x) for x in functions]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(words))  # workers may still read it as Python exits
    return words


def address() -> int:
    return ctypes.addressof(_words())


def _after_fork() -> None:
    """The child has no workers, and starts new ones when it needs them."""
    if _words.cache_info().currsize:
        ctypes.memset(address(), 0, 8 * _FUNCTIONS)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def text() -> str:
    """LLVM's, for `@together(pool, job, threads)`, which calls `@work(job, number)` on up to so many threads.

    A worker's seat has whether it sleeps, its lock, its number and the pool.
    """
    declaration, pause = system.spin_hint()
    return f"""
declare i32 @{system.yield_function()}()
{declaration}

define internal ptr @word(ptr %pool, i64 %position) alwaysinline {{
  %at = getelementptr i64, ptr %pool, i64 %position
  ret ptr %at
}}

define internal ptr @seat(ptr %pool, i64 %number) alwaysinline {{
  %at = getelementptr [{_LINE} x i64], ptr %pool, i64 %number, i64 {_SEATS}
  ret ptr %at
}}

define internal ptr @pointer(ptr %words, i64 %position) alwaysinline {{
  %at = call ptr @word(ptr %words, i64 %position)
  %found = load ptr, ptr %at
  ret ptr %found
}}

define internal i64 @latest(ptr %pool, i64 %position) alwaysinline {{
  %at = call ptr @word(ptr %pool, i64 %position)
  %found = load atomic i64, ptr %at seq_cst, align 8
  ret i64 %found
}}

; Whoever clears a sleeper's flag releases its lock.
define internal void @wake(ptr %pool, i64 %number) {{
  %wanted = call i64 @latest(ptr %pool, i64 {_WANTED})
  %is_wanted = icmp ult i64 %number, %wanted
  br i1 %is_wanted, label %look, label %done
look:
  %seat = call ptr @seat(ptr %pool, i64 %number)
  %flag = call i64 @latest(ptr %seat, i64 0)
  %sleeps = icmp ne i64 %flag, 0
  br i1 %sleeps, label %claim, label %done
claim:
  %old = atomicrmw xchg ptr %seat, i64 0 seq_cst
  %has_claimed = icmp ne i64 %old, 0
  br i1 %has_claimed, label %release, label %done
release:
  %unlock = call ptr @pointer(ptr %pool, i64 {_RELEASE})
  %lock = call ptr @pointer(ptr %seat, i64 1)
  call void %unlock(ptr %lock)
  br label %done
done:
  ret void
}}

; Each thread wakes two more, as in a binary heap.
define internal void @wake_next(ptr %pool, i64 %number) {{
  %double = shl i64 %number, 1
  %left = add i64 %double, 1
  %right = add i64 %double, 2
  call void @wake(ptr %pool, i64 %left)
  call void @wake(ptr %pool, i64 %right)
  ret void
}}

define internal i64 @next_round(ptr %pool, ptr %seat, i64 %seen) {{
start:
  br label %spin
spin:
  %spins = phi i64 [0, %start], [%more, %again], [0, %sleep]
  %round = call i64 @latest(ptr %pool, i64 {_ROUND})
  %is_new = icmp ne i64 %round, %seen
  br i1 %is_new, label %done, label %again
again:
  {pause}
  %more = add i64 %spins, 1
  %is_patient = icmp ult i64 %more, {_SPINS}
  br i1 %is_patient, label %spin, label %announce
announce:
  store atomic i64 1, ptr %seat seq_cst, align 8
  %last = call i64 @latest(ptr %pool, i64 {_ROUND})
  %is_late = icmp ne i64 %last, %seen
  br i1 %is_late, label %retract, label %sleep
retract:
  %old = atomicrmw xchg ptr %seat, i64 0 seq_cst
  %is_unclaimed = icmp ne i64 %old, 0
  br i1 %is_unclaimed, label %done, label %sleep
sleep:
  %acquire = call ptr @pointer(ptr %pool, i64 {_ACQUIRE})
  %lock = call ptr @pointer(ptr %seat, i64 1)
  call i32 %acquire(ptr %lock, i32 1)
  br label %spin
done:
  %found = phi i64 [%round, %spin], [%last, %retract]
  ret i64 %found
}}

define internal void @serve(ptr %seat) {{
start:
  %number = call i64 @latest(ptr %seat, i64 2)
  %pool = call ptr @pointer(ptr %seat, i64 3)
  %gate = call ptr @word(ptr %pool, i64 {_GATE})
  br label %wait
wait:
  %seen = phi i64 [0, %start], [%round, %leave]
  %round = call i64 @next_round(ptr %pool, ptr %seat, i64 %seen)
  call void @wake_next(ptr %pool, i64 %number)
  %before = atomicrmw add ptr %gate, i64 1 seq_cst
  %is_open = icmp uge i64 %before, {_OPEN}
  br i1 %is_open, label %join, label %leave
join:
  %job = call ptr @pointer(ptr %pool, i64 {_JOB})
  call void @work(ptr %job, i64 %number)
  br label %leave
leave:
  atomicrmw sub ptr %gate, i64 1 seq_cst
  br label %wait
}}

define internal void @start_workers(ptr %pool, i64 %threads) {{
start:
  %started_at = call ptr @word(ptr %pool, i64 {_STARTED})
  br label %test
test:
  %started = load i64, ptr %started_at
  %number = add i64 %started, 1
  %is_missing = icmp ult i64 %number, %threads
  br i1 %is_missing, label %make_lock, label %done
make_lock:
  %allocate = call ptr @pointer(ptr %pool, i64 {_ALLOCATE})
  %lock = call ptr %allocate()
  %has_lock = icmp ne ptr %lock, null
  br i1 %has_lock, label %add, label %done
add:
  %acquire = call ptr @pointer(ptr %pool, i64 {_ACQUIRE})
  call i32 %acquire(ptr %lock, i32 1)
  %seat = call ptr @seat(ptr %pool, i64 %number)
  %with_lock = insertvalue {{i64, ptr, i64, ptr}} zeroinitializer, ptr %lock, 1
  %with_number = insertvalue {{i64, ptr, i64, ptr}} %with_lock, i64 %number, 2
  %whole = insertvalue {{i64, ptr, i64, ptr}} %with_number, ptr %pool, 3
  store {{i64, ptr, i64, ptr}} %whole, ptr %seat
  store i64 %number, ptr %started_at
  %new_thread = call ptr @pointer(ptr %pool, i64 {_START})
  call void %new_thread(ptr @serve, ptr %seat)  ; if that fails, the others do its share
  br label %test
done:
  ret void
}}

define internal void @together(ptr %pool, ptr %job, i64 %threads) {{
start:
  %busy = call ptr @word(ptr %pool, i64 {_BUSY})
  %was_busy = atomicrmw xchg ptr %busy, i64 1 seq_cst
  %is_taken = icmp ne i64 %was_busy, 0
  br i1 %is_taken, label %alone, label %open
alone:
  call void @work(ptr %job, i64 0)
  ret void
open:
  call void @start_workers(ptr %pool, i64 %threads)
  %job_at = call ptr @word(ptr %pool, i64 {_JOB})
  store ptr %job, ptr %job_at
  %wanted = call ptr @word(ptr %pool, i64 {_WANTED})
  store atomic i64 %threads, ptr %wanted release, align 8
  %gate = call ptr @word(ptr %pool, i64 {_GATE})
  atomicrmw add ptr %gate, i64 {_OPEN} seq_cst
  %round = call ptr @word(ptr %pool, i64 {_ROUND})
  atomicrmw add ptr %round, i64 1 seq_cst
  call void @wake_next(ptr %pool, i64 0)
  call void @work(ptr %job, i64 0)
  atomicrmw sub ptr %gate, i64 {_OPEN} seq_cst
  br label %wait
wait:
  %spins = phi i64 [0, %open], [%more, %again], [%more, %give_way]
  %inside = call i64 @latest(ptr %pool, i64 {_GATE})
  %is_empty = icmp eq i64 %inside, 0
  br i1 %is_empty, label %done, label %again
again:
  {pause}
  %more = add i64 %spins, 1
  %is_patient = icmp ult i64 %more, {_SPINS // 8}
  br i1 %is_patient, label %wait, label %give_way
give_way:
  call i32 @{system.yield_function()}()
  br label %wait
done:
  store atomic i64 0, ptr %busy release, align 8
  ret void
}}
"""
