"""Memory that arrays lie in: the host's, or a device's own."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, NamedTuple, NoReturn, Protocol

import numpy as np

from luisa_lang.intrinsics.threads import running
from luisa_lang.runtime import dlpack, observers
from luisa_lang.runtime.recycling import unfilled

_CACHE_LINE = 64


class Work(Protocol):
    def synchronize(self) -> object: ...


class Channel(Protocol):
    """Copies to and from a device while a kernel runs there, through `memory`."""

    memory: memoryview

    def upload(self, destination: int, size: int) -> None: ...

    def download(self, source: int, size: int) -> memoryview: ...


class Reservation(Protocol):
    """Addresses, of which only the first `mapped` have memory."""

    address: int

    @property
    def mapped(self) -> int: ...

    def resize(self, size: int) -> None: ...


class AddressSpace:
    """Where memory lies. This is the host's. A device that has memory of its own has a subclass.

    The streams named here are other libraries' handles, as DLPack passes them.
    """

    name = "cpu"
    """The device that works on this memory unless another is chosen."""
    is_host = True
    """Whether Python can read and write these addresses directly."""
    can_map = True
    """Whether it has `allocate_mapped`."""
    dlpack_device = dlpack.CPU, 0

    def allocate(self, size: int, is_cleared: bool = True) -> Memory:
        storage = np.zeros(size + _CACHE_LINE, np.uint8) if is_cleared else unfilled(size + _CACHE_LINE)
        address = storage.__array_interface__["data"][0]
        return Memory(storage, address + -address % _CACHE_LINE)

    def reserve(self, size: int) -> Reservation | None:
        """None if `allocate` must serve. On the host it gives only addresses until they are touched."""
        return None

    def allocate_mapped(self, size: int) -> tuple[memoryview, int]:
        """Zeros in the host's memory that running kernels can reach, and their address for those."""
        storage = np.zeros(size, np.uint8)
        return storage.data, storage.ctypes.data

    def clear(self, address: int, size: int) -> None:
        ctypes.memset(address, 0, size)

    def transfer(self, destination: int, source: int, size: int) -> None:
        """Copy to or from the host, after the commands that use those addresses, and wait for the copy."""
        ctypes.memmove(destination, source, size)

    def open_channel(self, size: int) -> Channel:
        """A way to copy while a kernel runs, which the host's space has no need of. Use it in `current()`."""
        raise NotImplementedError

    def current(self) -> AbstractContextManager[None]:
        return nullcontext()

    def lend(self, memory: Memory, span: range, stream: int | None) -> None:
        """Have that stream wait for our work on these addresses. Without one, the host waits."""
        memory.wait()

    def borrow(self, stream: int) -> None:
        """Have all our later work wait for what is now on that stream."""


HOST = AddressSpace()


class Usage(NamedTuple):
    """Of a pool, most of which may never be used."""

    size: int
    spans: Callable[[], Iterable[range]]  # the offsets in use; the rest holds zeros, or does not matter


class Memory:
    """Bytes, counted from an address. Reading or writing them first waits for the streams that use them."""

    __slots__ = (
        "__weakref__", "address", "derivation", "device", "growing", "has_moved", "is_lent", "is_mapped",
        "is_resident", "is_writable", "lender", "on_write", "owner", "space", "usage", "users",
    )  # fmt: skip
    as_bytes: ClassVar[Callable[[Memory, slice], Any]]  # a buffer of this part

    def __init__(
        self, owner: object, address: int, is_writable: bool = True, space: AddressSpace = HOST
    ) -> None:
        self.owner, self.address, self.is_writable, self.space = owner, address, is_writable, space
        self.device: Any = None  # the `Device` that allocated it, if one did
        self.is_mapped = False  # it is the host's, though its device can reach it
        self.is_resident = False  # it is a library's own, which `jit` must use where it lies
        self.is_lent = False  # to another library, which may write to it at any time
        self.lender: Callable[[], object] | None = None  # a weak reference to the other library's allocation
        self.has_moved: Callable[[], bool] | None = None  # if that library can free it; see `loans`
        self.on_write: Callable[[], object] | None = None  # tells that library of each write of ours
        self.derivation: Callable[[], Any] | None = None  # gives the commands that compute it, for a tape
        self.growing: Any = None  # the `GrowingPool` from which a kernel that writes this may take memory
        self.usage: Usage | None = None
        self.users: set[Work] = set()

    def __reduce__(self) -> NoReturn:
        raise TypeError("an address cannot be copied or pickled")

    @property
    def allocation(self) -> object:
        """The object that stands for these addresses. Many views of it may come and go."""
        return self.lender() if self.lender else self

    def spans_in_use(self) -> list[range]:
        """The addresses of a pool that hold anything. It waits for the kernels that may have taken more."""
        assert self.usage is not None
        size, offsets = self.usage
        with observers.muted():
            return [range(self.address + x.start, self.address + min(x.stop, size)) for x in offsets()]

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

    def transfer(self, destination: int, source: int, size: int) -> None:
        """Copy between addresses, one of which is in this memory."""
        self.wait()
        (HOST if self.is_mapped else self.space).transfer(destination, source, size)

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
