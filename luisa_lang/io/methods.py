"""What can be asked of a host. The same text runs in CPython and is compiled."""

from collections.abc import Sequence
from typing import Any, SupportsFloat, SupportsIndex

import numpy as np

from luisa_lang.extend import KINDS, element_type
from luisa_lang.io.loans import ArrayUse
from luisa_lang.io.operations import Completed, Stat
from luisa_lang.io.operations.values import Name
from luisa_lang.io.requests import Request
from luisa_lang.language import comptime


class HostMethods:
    """Each returns a request at once. A path is a string or a `Path`, and data is a string or an array."""

    def _request(self, name: str, result: Any, *args: Any, use: ArrayUse = ArrayUse.READ) -> Request[Any]:
        """`use` is what the operation does to the arrays among `args`."""
        raise NotImplementedError

    def _limit(self) -> int:
        """The size in bytes of the longest result that the caller could receive."""
        raise NotImplementedError

    # Files

    def read(self, path: Name, offset: SupportsIndex = 0, size: SupportsIndex = -1) -> Request[bytes]:
        """Read up to `size` bytes from `offset` on, or by default all."""
        return self._request("read", bytes, path, offset, size, self._limit())

    def read_text(self, path: Name) -> Request[str]:
        """A whole file of UTF-8, with its line ends as they are."""
        return self._request("read_text", str, path, self._limit())

    def read_into(self, path: Name, array: object, offset: SupportsIndex = 0) -> Request[int]:
        """Fill a buffer, or a slice of one. Gives the count of bytes, which is short only at the end."""
        return self._request("read_into", int, path, array, offset, use=ArrayUse.FILL)

    def write(self, path: Name, data: object, offset: SupportsIndex | None = None) -> Request[None]:
        """Replace the file, or with an offset only that part of it."""
        return self._request("write", None, path, data, offset)

    def append(self, path: Name, data: object) -> Request[None]:
        return self._request("append", None, path, data)

    def list(self, path: Name) -> Request[Sequence[str]]:
        """The names in a folder, sorted."""
        return self._request("list", list, path, self._limit())

    def stat(self, path: Name) -> Request[Stat]:
        return self._request("stat", Stat, path)

    def remove(self, path: Name) -> Request[None]:
        """Remove a file, a link or an empty folder."""
        return self._request("remove", None, path)

    def make_folder(self, path: Name) -> Request[None]:
        return self._request("make_folder", None, path)

    # Standard streams

    def write_output(self, data: object) -> Request[None]:
        """Write to standard output. Unlike `print`, this happens while the kernel runs."""
        return self._request("write_output", None, data)

    def write_error(self, data: object) -> Request[None]:
        return self._request("write_error", None, data)

    def input(self, prompt: object = "") -> Request[str]:
        """A line without its end, as Python's `input` gives it."""
        return self._request("input", str, prompt, self._limit())

    def read_input(self, size: SupportsIndex = -1) -> Request[bytes]:
        """`size` bytes, or fewer at the end. By default, all."""
        return self._request("read_input", bytes, size, self._limit())

    # Processes and time

    def run(self, arguments: Sequence[Name], input: object = b"") -> Request[Completed]:
        """Run a program with its arguments, without a shell."""
        return self._request("run", Completed, arguments, input, self._limit())

    def time(self) -> Request[float]:
        """As `time.time()`."""
        return self._request("time", float)

    def sleep(self, seconds: SupportsFloat) -> Request[None]:
        return self._request("sleep", None, seconds)

    # TCP sockets. A socket is an int.

    def listen(self, address: str | bytes, port: SupportsIndex) -> Request[int]:
        """Open a listening socket. Port 0 is any free one."""
        return self._request("listen", int, address, port)

    def port(self, socket: SupportsIndex) -> Request[int]:
        return self._request("port", int, socket)

    def accept(self, socket: SupportsIndex) -> Request[int]:
        """Many threads may wait on one socket. Each client goes to one of them."""
        return self._request("accept", int, socket)

    def connect(self, address: str | bytes, port: SupportsIndex) -> Request[int]:
        return self._request("connect", int, address, port)

    def send(self, socket: SupportsIndex, data: object) -> Request[None]:
        """Send all of the data."""
        return self._request("send", None, socket, data)

    def receive(self, socket: SupportsIndex, size: SupportsIndex = 1024) -> Request[bytes]:
        """Up to `size` bytes, as soon as there are some. It is empty once the peer has closed."""
        return self._request("receive", bytes, socket, size, self._limit())

    def close(self, handle: SupportsIndex) -> Request[None]:
        """Close a socket or a library."""
        return self._request("close", None, handle)

    # The host's memory. A block is an int.

    def allocate(self, size: SupportsIndex) -> Request[int]:
        """Allocate a block of `size` bytes, filled with zeros."""
        return self._request("allocate", int, size)

    def write_memory(self, block: SupportsIndex, data: object, offset: SupportsIndex = 0) -> Request[None]:
        return self._request("write_memory", None, block, offset, data)

    def read_memory(
        self, block: SupportsIndex, offset: SupportsIndex = 0, size: SupportsIndex = -1
    ) -> Request[bytes]:
        return self._request("read_memory", bytes, block, offset, size, self._limit())

    def read_memory_into(
        self, block: SupportsIndex, array: object, offset: SupportsIndex = 0
    ) -> Request[int]:
        return self._request("read_memory_into", int, block, offset, array, use=ArrayUse.FILL)

    def free(self, block: SupportsIndex) -> Request[None]:
        return self._request("free", None, block)

    # C libraries

    def load(self, name: Name) -> Request[int]:
        return self._request("load", int, name)

    def call(
        self, library: SupportsIndex, name: Name, *arguments: object, returns: object = None
    ) -> Request[Any]:
        """Numbers are passed as their types, and strings, arrays and `io.Block(block)` as pointers."""
        result, dtype = comptime(_returned(returns))
        return self._request("call", result, library, name, dtype, arguments, use=ArrayUse.CHANGE)


def _returned(given: Any) -> tuple[Any, Any]:
    if given is None:
        return None, None
    if given is int or given is float:
        raise TypeError(
            f"`{given.__name__}` does not say what the C function returns: "
            "a double is lc.f64, a float lc.f32, an int lc.i32 and a long lc.i64"
        )
    if (element := element_type(given)) not in KINDS:
        raise TypeError(f"a C function can return a number or nothing, not a {element.__name__}")
    return element, np.dtype(element)
