"""The heaps as compiled code sees them. An address is an offset into one region, which all threads share.

Constants lie below offset 0. Then comes a header for each thread, and then the threads' heaps.
"""

from collections.abc import Callable
from typing import Any

from luisa_lang import extend
from luisa_lang import language as lc
from luisa_lang.extend import KINDS, Element, LaunchContext, Place, call, cast, fault_if, runs_natively
from luisa_lang.language import settings

runs_natively(__name__)

WORD = 8
_HEADER = 2 * WORD
_USED, _PINNED = 0, WORD  # both start as 0; see `pin` for the second
_MARGIN = 64  # around it all, since a load may be moved ahead of its test


class Heap(extend.LaunchResource):
    purpose = "the heap (run-time strings, lists, maps and lc.malloc)"
    region_names = ("heap",)

    def __init__(self) -> None:
        super().__init__()
        self.stride = aligned(self.heap_size) + WORD  # the last word takes what does not fit: see `put`
        self._constants: dict[bytes, int] = {}
        self._lowest = 0

    def constant(self, data: bytes) -> int:
        if data not in self._constants:
            self._constants[data] = self._lowest = self._lowest - aligned(len(data))
        return self._constants[data]

    def constants(self) -> bytes:
        """All that lies below offset 0."""
        padded = (data.ljust(aligned(len(data)), b"\0") for data in reversed(self._constants))
        return bytes(_MARGIN) + b"".join(padded)

    def bytes_for(self, threads: Any) -> Any:
        """From offset 0."""
        return threads * (_HEADER + self.stride) + _MARGIN

    def offsets(self, threads: int) -> range:
        return range(self._lowest - _MARGIN, self.bytes_for(threads))

    def open(self, launch: LaunchContext) -> list[int]:
        if launch.threads * self.heap_size > settings.max_heap_bytes:
            raise MemoryError(too_large(f"{launch.threads:,} threads", self.heap_size))
        start = self.constants()
        size = len(start) + self.bytes_for(launch.threads)
        return [launch.allocate(size, start, launch.threads * _HEADER) + len(start)]


heap = Heap.current


def thread_index() -> Any:
    return heap().thread_index()


def too_large(threads: str, heap_size: int) -> str:
    return (
        f"{threads} with heap_size={heap_size} need too much memory. Lower one of them, "
        f"or raise lc.settings.max_heap_bytes, which is {settings.max_heap_bytes:,}"
    )


def aligned(address: Any) -> Any:
    return (address + WORD - 1) & -WORD


def place(at: Any) -> Place:
    return heap().place(at)


def load(at: Any, kind: Element = int) -> Any:
    return place(at).load(kind)


def store(at: Any, value: Any, kind: Element = int) -> None:
    """Store the library's own data, to which no reference of the user's can lead."""
    place(at).initialize(kind, value)


def _start() -> Any:
    return heap().thread_count() * _HEADER + thread_index() * heap().stride


def end() -> Any:
    return _start() + heap().heap_size


def top() -> Any:
    """The address at which the free part of this thread's heap begins."""
    return _start() + load(thread_index() * _HEADER + _USED)


def set_top(address: Any) -> None:
    store(thread_index() * _HEADER + _USED, address - _start())


def empty_heap() -> None:
    for word in (_USED, _PINNED):
        store(thread_index() * _HEADER + word, 0)


def exhausted(size: int) -> MemoryError:
    return MemoryError(
        f"this thread's heap is full. Raise heap_size={size} in the decorator, "
        "or give memory back with `with lc.heap_scope():`"
    )


def fail_if(condition: Any, error: Callable[[], Exception]) -> None:
    fault_if(condition, error, always=True)


def claim(address: Any) -> None:
    """Move the top of the heap to this address, or fault if it lies beyond the end."""
    fail_if(address > end(), lambda: exhausted(heap().heap_size))
    set_top(address)


def allocate(count: Any, size: int = 1) -> Any:
    """Room for `count` things of this size. It is not cleared."""
    at = aligned(top())
    claim(at + lc.min(cast(count, int), heap().heap_size + 1) * size)
    return at


def put(at: Any, value: Any, kind: Element) -> Any:
    """Write ahead of `claim`, which will notice if there was no room. Gives the next address."""
    store(lc.min(at, _start() + aligned(heap().heap_size)), value, kind)
    return at + KINDS[kind].size


def written_by(writer: Callable[..., Any], *args: Any) -> tuple[Any, Any]:
    """The address and size of what an `@lc.func` has `put`. It takes the address, and gives the end.

    A fault inside a shared function would show the line of its first use, so the test is made here.
    """
    at = aligned(top())
    claim(beyond := call(writer, at, *args))
    return at, beyond - at


def pinned() -> Any:
    """The distance from the end of the heap to the oldest container that `pin` has been given."""
    return load(thread_index() * _HEADER + _PINNED)


def set_pinned(distance: Any) -> None:
    store(thread_index() * _HEADER + _PINNED, distance)


def pin(container: Any) -> None:
    """The container at this address now refers to new memory, which a scope inside its life must not free."""
    set_pinned(lc.max(pinned(), end() - container))
