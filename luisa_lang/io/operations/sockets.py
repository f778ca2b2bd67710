"""TCP."""

import asyncio
import errno
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar

from .resources import Closable, Resources
from .values import Data, as_bytes, check_fits, integer
from .waiting import until_ready, wake

T = TypeVar("T")

_BACKLOG = 2**16 - 1  # The system lowers it to its own limit.
_MOST_RECEIVED = 2**22  # `recv` allocates all that it is asked for.
_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)


class Socket(Closable):
    description = "a socket"

    def __init__(self, raw: socket.socket) -> None:
        raw.setblocking(False)
        with suppress(OSError):  # macOS refuses if the peer has already gone.
            raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.raw = raw
        self.port: int = raw.getsockname()[1]
        # Requests queue here, first come first served, so only one in each direction waits for the socket.
        self.reading, self.writing = asyncio.Lock(), asyncio.Lock()
        self._lock = threading.Lock()
        self._users: set[asyncio.Future[None]] = set()
        self._is_closed = False

    async def when_ready(self, attempt: Callable[[], T], is_write: bool = False) -> T:
        """Nothing is awaited after `attempt` succeeds, so a cancellation cannot lose its result."""
        while True:
            with self._kept_open() as signal:
                with suppress(BlockingIOError):
                    return attempt()
                own = [self.raw.fileno()]
                await until_ready([] if is_write else own, own if is_write else [], signal)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if not self._users:
                self.raw.close()
            for signal in self._users:
                signal.get_loop().call_soon_threadsafe(wake, signal)

    async def closed(self) -> None:
        async with self.reading, self.writing:
            pass

    @contextmanager
    def _kept_open(self) -> Iterator[asyncio.Future[None]]:
        """The last user closes the descriptor, or its number could be reused while the loop watches it."""
        signal: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        with self._lock:
            if self._is_closed:
                raise OSError(errno.EBADF, "the socket was closed")
            self._users.add(signal)
        try:
            yield signal
        finally:
            with self._lock:
                self._users.remove(signal)
                if self._is_closed and not self._users:
                    self.raw.close()


class Listener(Socket):
    description = "a listening socket"


class Connection(Socket):
    description = "a connection"


def listen(resources: Resources, host: str | bytes, port: int) -> int:
    endpoints = resources.grants.endpoints("listen", host, port)
    family, address = next((end for end in endpoints if end.family == socket.AF_INET), endpoints[0])
    return resources.add(Listener(socket.create_server(address, family=family, backlog=_BACKLOG)))


def port_of(resources: Resources, handle: int) -> int:
    return resources.get(handle, Socket).port


async def accept(resources: Resources, handle: int) -> int:
    listener = resources.get(handle, Listener)
    async with listener.reading:
        while True:
            with suppress(ConnectionAbortedError):  # The client gave up while it was in the queue.
                raw, _ = await listener.when_ready(listener.raw.accept)
                return resources.add(Connection(raw))


async def connect(resources: Resources, host: str | bytes, port: int) -> int:
    loop = asyncio.get_running_loop()
    failures = []
    for family, address in await asyncio.to_thread(resources.grants.endpoints, "connect", host, port):
        try:
            with ExitStack() as unless_connected:
                raw = unless_connected.enter_context(socket.socket(family))
                raw.setblocking(False)
                await loop.sock_connect(raw, address)
                unless_connected.pop_all()
        except OSError as error:  # A name may have other addresses.
            failures.append(error)
        else:
            return resources.add(Connection(raw))
    raise failures[-1]


async def send(resources: Resources, handle: int, data: Data) -> int:
    connection, view, done = resources.get(handle, Connection), as_bytes(data), 0

    def send_some() -> int:
        return connection.raw.send(view[done : done + 2**30], _NO_SIGNAL)

    async with connection.writing:
        while done < len(view):
            done += await connection.when_ready(send_some, is_write=True)
    return done


async def receive(resources: Resources, handle: int, size: int, limit: int) -> bytes:
    connection = resources.get(handle, Connection)
    size = min(integer("the size", size), _MOST_RECEIVED)

    def receive_some() -> bytes:
        if size > limit:  # Data that is refused stays in the socket.
            check_fits(len(connection.raw.recv(limit + 1, socket.MSG_PEEK)), limit)
        return connection.raw.recv(min(size, limit))

    async with connection.reading:
        return await connection.when_ready(receive_some)


async def close(resources: Resources, handle: int) -> None:
    await resources.release(handle, Closable).closed()
