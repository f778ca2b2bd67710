"""`lc.malloc` and `lc.heap_scope`."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from luisa_lang import extend
from luisa_lang import language as lc
from luisa_lang.extend import KINDS, Lifetime, call, cast, host_thread, is_compiling, run_time, runs_natively
from luisa_lang.heap import memory, moving
from luisa_lang.language import CompileError, Device, sizeof

runs_natively(__name__)

_NEGATIVE = "an array's length cannot be negative"


class _BytesTaken(Counter[tuple[int, int, int]]):
    """On the "python" device, the bytes that each thread has from `malloc`."""


def malloc(type: object, shape: Any) -> Any:
    """A new array of zeros in this thread's heap. Its lengths may be run-time numbers."""
    element, given = extend.element_type(type), shape if isinstance(shape, tuple | list) else [shape]
    if not given or any(KINDS[extend.number_kind(length)].is_float for length in given):
        raise TypeError("lc.malloc takes a length or a tuple of lengths, which are integers")
    lengths = tuple(cast(length, int) for length in given)
    if not is_compiling():
        if min(lengths) < 0:
            raise ValueError(_NEGATIVE)
        _take(math.prod(lengths) * sizeof(element))
        return Device("cpu").create_buffer(element, lengths)
    count, beyond = 1, memory.heap().heap_size + 1
    for length in lengths:
        memory.fail_if(length < 0, lambda: ValueError(_NEGATIVE))
        count = lc.min(count * lc.min(length, beyond), beyond)
    at = memory.allocate(count, sizeof(element))
    call(moving.clear, at, run_time(count * sizeof(element)))
    return extend.array_at(element, memory.place(at), lengths)


def _take(size: int) -> None:
    if thread := host_thread():
        taken = thread.of_launch(_BytesTaken)
        taken[thread.position] = memory.aligned(taken[thread.position]) + size
        if taken[thread.position] > thread.heap_size:
            raise memory.exhausted(thread.heap_size)


def heap_scope() -> AbstractContextManager[None]:
    """What a thread takes from its heap inside the `with` block is given back at the end."""
    return _Scope() if is_compiling() else _host_scope()


@contextmanager
def _host_scope() -> Iterator[None]:
    thread = host_thread()
    before = thread.of_launch(_BytesTaken)[thread.position] if thread else 0
    yield
    if thread:
        thread.of_launch(_BytesTaken)[thread.position] = before


class _Scope(extend.Symbolic):
    _lifetime: Lifetime | None = None

    def describe(self) -> str:
        return "a heap scope"

    def __enter__(self) -> None:
        if self._lifetime:
            raise CompileError("a scope can be entered only once", "Write `with lc.heap_scope():`.")
        self._top, self._pinned, self._line = memory.top(), memory.pinned(), str(extend.CallSite())
        self._lifetime = Lifetime(memory.Heap.holds)
        memory.set_pinned(0)

    def __exit__(self, *exception: object) -> None:
        assert self._lifetime
        is_pinned = (pinned := memory.pinned()) > memory.end() - self._top
        memory.set_top(lc.where(is_pinned, memory.top(), self._top))
        memory.set_pinned(lc.max(pinned, self._pinned))
        where = f"the lc.heap_scope() at {self._line}" if self._line else "an lc.heap_scope()"
        fix = "Make it before the scope, or append it to an lc.List that was made before."
        self._lifetime.end(lambda name: CompileError(f"{name} was made in {where}, which has ended", fix))
