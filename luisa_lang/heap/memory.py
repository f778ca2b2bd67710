"""The heaps as compiled code sees them. An address is an offset into one region, which all threads share.

Constants lie below offset 0. Then comes a header for each thread, and then the threads' heaps.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.settings import settings
from bytecode_frontend.values.arithmetic import cast, ir_of, run_time
from bytecode_frontend.values.context import active, current
from bytecode_frontend.values.numbers import IR_TYPES, Kind, i32, i64
from bytecode_frontend.values.places import KernelPlace, Storage
from bytecode_frontend.values.scalar_math import python_extremum
from bytecode_frontend.values.text import emit_fault
from lowering.ir.nodes import Space
from luisa_lang.intrinsics.threads import thread_count, thread_index
from luisa_lang.runtime.resources import LaunchContext, LaunchResource
from luisa_lang.types.layout import Element, size_of
from luisa_lang.types.strided import ArrayType, KernelView

runs_natively(__name__)

WORD = 8
_HEADER = 2 * WORD
_USED, _REACH = 0, WORD  # both start as 0; see `pin` for the second
_MARGIN = 64  # around it all, since a load may be moved ahead of its test


class Heap(LaunchResource):
    purpose = "the heap (run-time strings, lists, maps and lc.malloc)"

    def __init__(self) -> None:
        self.regions: tuple[Storage] = (Storage(Space.GLOBAL, "heap", is_owned=True),)
        self.size = current().options.heap_size
        self.stride = aligned(self.size) + WORD  # the last word takes what does not fit: see `put`
        self._constants: dict[bytes, int] = {}
        self._lowest = 0

    def constant(self, data: bytes) -> int:
        if data not in self._constants:
            self._constants[data] = self._lowest = self._lowest - aligned(len(data))
        return self._constants[data]

    def open(self, launch: LaunchContext) -> list[int]:
        if (total := launch.threads * self.size) > settings.max_heap_bytes:
            raise MemoryError(
                f"{launch.threads:,} threads with heap_size={self.size} need {total:,} bytes. Lower one of "
                f"them, or raise lc.settings.max_heap_bytes, which is {settings.max_heap_bytes:,}"
            )
        constants = b"".join(data.ljust(aligned(len(data)), b"\0") for data in reversed(self._constants))
        start = bytes(_MARGIN) + constants
        size = len(start) + launch.threads * (_HEADER + self.stride) + _MARGIN
        return [launch.allocate(size, start, launch.threads * _HEADER) + len(start)]


def heap() -> Heap:
    return current().facility(Heap)


def is_heap(region: object) -> bool:
    found = (current().facilities or {}).get(Heap)
    return found is not None and region in found.regions


def aligned(address: Any) -> Any:
    return (address + WORD - 1) & -WORD


def place(at: Any) -> KernelPlace:
    return KernelPlace(heap().regions[0], ir_of(at))


def load(at: Any, kind: Kind = int) -> Any:
    return place(at).load(kind)


def store(at: Any, value: Any, kind: Kind = int) -> None:
    """Of the library's own data, to which no reference of the user's can lead."""
    place(at).store(kind, value, is_initial=True)


def view(element: Element, at: Any, shape: tuple[Any, ...]) -> KernelView:
    strides, size = list[Any](), size_of(element)
    for length in reversed(shape):
        strides.insert(0, size)
        size = size * length
    form = ArrayType(element, (*[None] * (len(shape) - 1), strides[-1]), True, i64, i32)
    return KernelView(form, place(at), shape, tuple(strides))


def _start() -> Any:
    return thread_count() * _HEADER + thread_index() * heap().stride


def end() -> Any:
    return _start() + heap().size


def top() -> Any:
    """Where the free part begins."""
    return _start() + load(thread_index() * _HEADER + _USED)


def set_top(address: Any) -> None:
    store(thread_index() * _HEADER + _USED, address - _start())


def exhausted(size: int) -> MemoryError:
    return MemoryError(
        f"this thread's heap is full. Raise heap_size={size} in @lc.kernel(...), "
        "or give memory back with `with lc.heap_scope():`"
    )


def fail_if(condition: Any, error: Callable[[], Exception]) -> None:
    """Unlike `fault_if`, in unchecked kernels too."""
    if not active():
        if condition:
            raise error()
        return
    builder = current().builder
    if builder.decided(run_time(condition).ir) is not False:
        with builder.when(run_time(condition).ir):
            emit_fault(error())


def claim(address: Any) -> None:
    """Take all up to here."""
    fail_if(address > end(), lambda: exhausted(heap().size))
    set_top(address)


def allocate(count: Any, size: int = 1) -> Any:
    """Room for `count` things of this size. It is not cleared."""
    at = aligned(top())
    claim(at + python_extremum(cast(count, int), heap().size + 1, False) * size)
    return at


def put(at: Any, value: Any, kind: Kind) -> Any:
    """Write ahead of `claim`, which will notice if there was no room. Gives the next address."""
    store(python_extremum(at, _start() + aligned(heap().size), False), value, kind)
    return at + IR_TYPES[kind].size


def written_by(writer: Callable[..., Any], *args: Any) -> tuple[Any, Any]:
    """The address and size of what an `@lc.func` has `put`. It takes the address, and gives the end.

    A fault inside a shared function would show the line of its first use, so the test is made here.
    """
    at = aligned(top())
    claim(beyond := evaluator().call(writer, at, *args))
    return at, beyond - at


def reach() -> Any:
    return load(thread_index() * _HEADER + _REACH)


def set_reach(distance: Any) -> None:
    store(thread_index() * _HEADER + _REACH, distance)


def pin(container: Any) -> None:
    """The container at this address now refers to new memory, which a scope inside its life must not free."""
    set_reach(python_extremum(reach(), end() - container, True))
