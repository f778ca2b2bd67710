"""What kernels hold on the host, by integer handles."""

import asyncio
import errno
import itertools
import threading
from typing import ClassVar, TypeVar

from .grants import Grants
from .values import integer

# Each has three pipes, and macOS starts a process with a limit of 256 descriptors.
MOST_PROCESSES = 48


class HostResource:
    description: ClassVar[str]
    nbytes = 0  # what it counts against memory_limit

    def close(self) -> None:
        """Called once, from any thread, and perhaps while operations are using it."""


class Closable(HostResource):
    description = "a socket or a library"

    async def closed(self) -> None:
        """Waits for `close` to take effect."""


R = TypeVar("R", bound=HostResource)


class Resources:
    def __init__(self, grants: Grants, memory_limit: int) -> None:
        self.grants = grants
        self.memory_limit = integer("memory_limit", memory_limit)
        self.stdin_turn = asyncio.Lock()
        self.process_turn = asyncio.Semaphore(MOST_PROCESSES)
        self._lock = threading.Lock()
        self._handles = itertools.count(1)  # so that zeroed memory holds no handle
        self._table: dict[int, HostResource] = {}
        self._used = 0
        self._is_closed = False

    def check_room(self, size: int) -> None:
        if self._used + size > self.memory_limit:
            raise MemoryError(
                f"{size} bytes of host memory, with {self._used} in use, "
                f"would exceed memory_limit={self.memory_limit}"
            )

    def add(self, resource: HostResource) -> int:
        with self._lock:
            if self._is_closed:
                resource.close()
                raise OSError(errno.EBADF, "the host is closed")
            self.check_room(resource.nbytes)
            self._used += resource.nbytes
            handle = next(self._handles)
            self._table[handle] = resource
        return handle

    def get(self, handle: int, kind: type[R]) -> R:
        resource = self._table.get(integer("a handle", handle, least=-(2**63)))
        if resource is None:
            raise OSError(errno.EBADF, f"handle {handle} is closed, or was never opened")
        if not isinstance(resource, kind):
            raise OSError(errno.EBADF, f"handle {handle} is {resource.description}, not {kind.description}")
        return resource

    def release(self, handle: int, kind: type[R]) -> R:
        with self._lock:
            resource = self.get(handle, kind)
            del self._table[handle]
            self._used -= resource.nbytes
        resource.close()
        return resource

    def close(self) -> None:
        """Frees everything, for good."""
        with self._lock:
            held, self._table, self._used, self._is_closed = self._table, {}, 0, True
        for resource in held.values():
            resource.close()
