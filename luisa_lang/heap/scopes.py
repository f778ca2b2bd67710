"""`lc.malloc` and `lc.heap_scope`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from bytecode_frontend.errors import CompileError, file_and_line
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.lifetimes import expire
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast, number_kind, run_time, select
from bytecode_frontend.values.context import Symbolic, active, current
from bytecode_frontend.values.handles import Handle
from bytecode_frontend.values.numbers import IR_TYPES
from bytecode_frontend.values.places import KernelPlace
from bytecode_frontend.values.scalar_math import python_extremum
from lowering.ir.nodes import Triple, serials
from luisa_lang.heap import memory, moving
from luisa_lang.intrinsics.threads import HostThread, running
from luisa_lang.runtime.arrays import view
from luisa_lang.types.layout import dtype_of, element_type, size_of

runs_natively(__name__)

_NEGATIVE = "an array's length cannot be negative"


class _Taken(Counter[Triple]):
    """On the "python" device, the bytes that each thread has from `malloc`."""


def malloc(type: Any, shape: Any) -> Any:
    """A new array of zeros in this thread's heap. Its lengths may be run-time numbers."""
    element, given = element_type(type), shape if isinstance(shape, tuple | list) else [shape]
    if not given or any(IR_TYPES[number_kind(length)].is_float for length in given):
        raise TypeError("lc.malloc takes a length or a tuple of lengths, which are integers")
    lengths = tuple(cast(length, int) for length in given)
    if not active():
        if min(lengths) < 0:
            raise ValueError(_NEGATIVE)
        if thread := running.get():
            _take(thread, math.prod(lengths) * size_of(element))
        return view(np.zeros(lengths, dtype_of(element)), element)
    count, beyond = 1, memory.heap().size + 1
    for length in lengths:
        memory.fail_if(length < 0, lambda: ValueError(_NEGATIVE))
        count = python_extremum(count * python_extremum(length, beyond, False), beyond, False)
    at = memory.allocate(count, size_of(element))
    evaluator().call(moving.clear, at, run_time(count * size_of(element)))
    return memory.view(element, at, lengths)


def _take(thread: HostThread, size: int) -> None:
    taken = thread.of_launch(_Taken)
    taken[thread.position] = memory.aligned(taken[thread.position]) + size
    if taken[thread.position] > thread.heap_size:
        raise memory.exhausted(thread.heap_size)


def heap_scope() -> AbstractContextManager[None]:
    """What a thread takes from its heap inside the `with` block is given back at the end."""
    if active():
        return _Scope()
    return _host_scope(thread) if (thread := running.get()) else nullcontext()


@contextmanager
def _host_scope(thread: HostThread) -> Iterator[None]:
    taken = thread.of_launch(_Taken)
    before = taken[thread.position]
    yield
    taken[thread.position] = before


class _Scope(Symbolic):
    _began = -1

    def describe(self) -> str:
        return "a heap scope"

    def __enter__(self) -> None:
        if self._began >= 0:
            raise CompileError("a scope can be entered only once", "Write `with lc.heap_scope():`.")
        self._top, self._reach, self._site = memory.top(), memory.reach(), current().builder.site
        self._began = next(serials)
        memory.set_reach(0)

    def __exit__(self, *exception: object) -> None:
        is_pinned = (reach := memory.reach()) > memory.end() - self._top
        memory.set_top(select(is_pinned, memory.top(), self._top))
        memory.set_reach(python_extremum(reach, self._reach, True))
        where = f"the lc.heap_scope() at {file_and_line(self._site)}" if self._site else "an lc.heap_scope()"
        fix = "Make it before the scope, or append it to an lc.List that was made before."
        expire(
            self._is_inside, lambda name: CompileError(f"{name} was made in {where}, which has ended", fix)
        )

    def _is_inside(self, value: Any) -> bool:
        if isinstance(value, KernelPlace):
            return memory.is_heap(value.region) and value.offset.serial > self._began
        return isinstance(value, Handle) and value._born_ > self._began
