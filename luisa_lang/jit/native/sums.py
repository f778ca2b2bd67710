"""Lets each worker add to its own copy of an array, and adds the copies up. See `runtime.private_sums`."""

from typing import Any

from bytecode_frontend.values.kinds import f32, f64, i32, i64
from luisa_lang.jit.native.layouts import CpuPlan, Sum
from luisa_lang.jit.native.machine import Native, Words, call_c

KINDS = (f32, f64, i32, i64)
_PIECE = 1024


@Native
def run_privately(address: Any, job: Any, at: Any) -> None:
    """The copies hold zeros before and after. The launch's words are pointed to the first worker's."""
    plan, words = CpuPlan(address), Words(at)
    for entry in range(plan.sums, plan.sums + plan.sum_count * Sum.BYTES, Sum.BYTES):
        each = Sum(entry)
        each.target = words[each.array] + words[each.span]
        words[each.array] = each.copy - words[each.span]
    call_c(plan.scheduler, None, job, at)
    for entry in range(plan.sums, plan.sums + plan.sum_count * Sum.BYTES, Sum.BYTES):
        each = Sum(entry)
        for number, kind in enumerate(KINDS):
            if each.kind == number:
                _add_up(plan, each, kind, words[each.span + 1] >> 2 + number % 2)


def _add_up(plan: CpuPlan, each: Sum, kind: Any, count: Any) -> None:
    """A piece at a time, since most of a sparse field's pool stays zero."""
    for worker in range(plan.workers):
        for first in range(0, count, _PIECE):
            part, end, is_used = (
                Words(each.copy + worker * plan.sum_stride, kind),
                min(first + _PIECE, count),
                False,
            )
            for index in range(first, end):
                is_used |= part[index] != 0
            for index in range(first, end if is_used else first):
                if part[index] != 0:  # the rest includes the gaps of a strided array
                    Words(each.target, kind)[index] += part[index]
                    part[index] = 0
