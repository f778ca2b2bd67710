"""Runs a plain loop's kernel. If that faults, its stores are undone, and the loop then runs in order."""

from typing import Any

from bytecode_frontend.values.kinds import i32
from lowering.backends.llvm.target import FAULTED
from luisa_lang.jit.native.layouts import CpuPlan, Sum
from luisa_lang.jit.native.machine import Native, Words, call_c


@Native
def run_undoably(address: Any, job: Any, at: Any) -> Any:
    """Not 0 if the launch has had no effect. The plan lists the written arrays as it would its sums."""
    plan, words, total = CpuPlan(address), Words(at), 0
    for entry in range(plan.sums, plan.sums + plan.sum_count * Sum.BYTES, Sum.BYTES):
        total += words[Sum(entry).span + 1]
    if not (saved := call_c("malloc", int, total + 1)):
        return 1
    _copy(plan, words, saved, is_restoring=False)
    call_c(plan.scheduler, None, job, at)
    status = Words(words[0], i32)
    if has_faulted := status[0] == FAULTED:
        _copy(plan, words, saved, is_restoring=True)
        status[0] = 0
    call_c("free", None, saved)
    return int(has_faulted)


def _copy(plan: CpuPlan, words: Words, saved: Any, is_restoring: bool) -> None:
    for entry in range(plan.sums, plan.sums + plan.sum_count * Sum.BYTES, Sum.BYTES):
        each = Sum(entry)
        start, size = words[each.array] + words[each.span], words[each.span + 1]
        call_c("memcpy", int, *((start, saved) if is_restoring else (saved, start)), size)
        saved += size
