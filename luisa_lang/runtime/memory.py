"""Memory that arrays lie in: the host's, or a GPU's."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any, ClassVar, NoReturn, Protocol, TypeVar

from lowering.backends.cuda.gpu import DEFAULT_STREAM, Gpu
from luisa_lang.intrinsics.threads import running
from luisa_lang.runtime import observers
from luisa_lang.runtime.ordering import Footprint, precede_default_stream

T = TypeVar("T")


class Work(Protocol):
    def synchronize(self) -> object: ...


def intersect(a: range, b: range) -> bool:
    return max(a.start, b.start) < min(a.stop, b.stop)


def overlaps(items: Iterable[T], span_of: Callable[[T], range]) -> list[tuple[range, list[T]]]:
    """Groups of them, by address. Those that only touch stay apart, as they may be different allocations."""
    groups: list[tuple[range, list[T]]] = []
    for item in sorted(items, key=lambda item: span_of(item).start):
        span, members = span_of(item), [item]
        if groups and span.start < groups[-1][0].stop:
            earlier, others = groups.pop()
            span, members = range(earlier.start, max(earlier.stop, span.stop)), others + members
        groups.append((span, members))
    return groups


def united(spans: Iterable[range]) -> list[range]:
    return [span for span, _ in overlaps(set(spans), lambda span: span)]


class Memory:
    """Bytes, counted from an address. Reading or writing them first waits for the streams that use them."""

    __slots__ = (
        "__weakref__",
        "address",
        "device",
        "gpu",
        "has_moved",
        "is_lent",
        "is_mapped",
        "is_writable",
        "lender",
        "on_write",
        "owner",
        "users",
    )
    as_bytes: ClassVar[Callable[[Memory, slice], Any]]  # a buffer of this part

    def __init__(self, owner: object, address: int, is_writable: bool = True, gpu: Gpu | None = None) -> None:
        self.owner, self.address, self.is_writable, self.gpu = owner, address, is_writable, gpu
        self.device: Any = None  # the `Device` that allocated it, if one did
        self.is_mapped = False  # it is the host's, though a GPU can reach it
        self.is_lent = False  # to another library, which may write to it at any time
        self.lender: Callable[[], object] | None = None  # a weak reference to the other library's allocation
        self.has_moved: Callable[[], bool] | None = None  # if that library can free it; see `loans`
        self.on_write: Callable[[], object] | None = None  # tells that library of each write of ours
        self.users: set[Work] = set()

    def __reduce__(self) -> NoReturn:
        raise TypeError("an address cannot be copied or pickled")

    @property
    def allocation(self) -> object:
        """The object that stands for these addresses. Many views of it may come and go."""
        return self.lender() if self.lender else self

    def require_in_place(self) -> None:
        if self.has_moved and self.has_moved():
            raise RuntimeError(
                "an array has been resized or given other memory since this command, view or tape took it; "
                "call the kernel or lc.view again with the array as it is now"
            )

    def wait(self) -> None:
        self.require_in_place()
        while self.users:
            self.users.pop().synchronize()

    def precede(self, stream: int, span: range) -> None:
        """Have a CUDA stream wait for the work on this part of a GPU's memory, while the host goes on."""
        assert self.gpu
        self.require_in_place()
        precede_default_stream(self.gpu, Footprint((), [span]))  # it may be used through another array
        users: list[Any] = list(self.users)
        for earlier in (DEFAULT_STREAM, *(user.__cuda_stream__()[1] for user in users)):
            self.gpu.order(earlier, stream)

    def transfer(self, destination: int, source: int, size: int) -> None:
        """Copy between addresses, one of which is in this memory."""
        self.wait()
        if self.gpu is None or self.is_mapped:
            ctypes.memmove(destination, source, size)
        else:
            read, written = (range(start, start + size) for start in (source, destination))
            precede_default_stream(self.gpu, Footprint([read], [written]))
            self.gpu.copy(destination, source, size)

    def __getitem__(self, span: slice) -> bytes:
        if thread := running.get():
            thread.touch(self.address + span.start, span.stop - span.start, None)
        elif observers.registered:
            observers.reading(range(self.address + span.start, self.address + span.stop), self)
        data = ctypes.create_string_buffer(span.stop - span.start)
        self.transfer(ctypes.addressof(data), self.address + span.start, len(data))
        return data.raw

    def __setitem__(self, span: slice, data: bytes) -> None:
        self.require_writable()
        if thread := running.get():
            thread.touch(self.address + span.start, len(data), data)
        source = ctypes.create_string_buffer(data, len(data))
        is_observed = observers.registered and not thread
        with observers.overwriting(Memory.as_bytes(self, span)) if is_observed else nullcontext():
            self.transfer(self.address + span.start, ctypes.addressof(source), len(data))

    def require_writable(self) -> None:
        """Called before each write by the host."""
        if not self.is_writable:
            raise ValueError("this array is read-only")
        if self.on_write:
            self.on_write()

    def mapped(self, span: range) -> memoryview:
        """These addresses of the host's memory, for as long as this object lives."""
        return memoryview((ctypes.c_char * len(span)).from_address(span.start))
