"""Standard input and output, through whatever `sys` has at the time."""

import asyncio
import io
import os
import select
import sys
import threading
import weakref
from typing import Any

from .resources import Resources
from .values import Data, as_bytes, check_fits, size_or_all
from .waiting import until_ready

_PIECE = 2**20
_output_lock, _error_lock = threading.Lock(), threading.Lock()
# What has been taken from each stream for requests that were then cancelled, or refused as too long.
_pending: weakref.WeakKeyDictionary[Any, bytearray] = weakref.WeakKeyDictionary()


def write_output(resources: Resources, data: Data) -> int:
    with _output_lock:
        return _write(sys.stdout, as_bytes(data))


def write_error(resources: Resources, data: Data) -> int:
    with _error_lock:
        return _write(sys.stderr, as_bytes(data))


async def read_line(resources: Resources, prompt: Data, limit: int) -> str:
    resources.grants.check_stdin()
    async with resources.stdin_turn:
        if prompt:
            await asyncio.to_thread(write_output, resources, prompt)
        pending = await _gather(sys.stdin, limit + 1, is_line=True)
        if not pending:
            raise EOFError("EOF when reading a line")
        line = pending.partition(b"\n")[0]
        check_fits(len(line), limit)
        del pending[: len(line) + 1]
        return line.decode("utf-8", "surrogateescape")


async def read_input(resources: Resources, size: int, limit: int) -> bytes:
    """Like `sys.stdin.buffer.read`, it gives fewer than `size` bytes only at the end."""
    resources.grants.check_stdin()
    size = size_or_all(size)
    async with resources.stdin_turn:
        pending = await _gather(sys.stdin, min(size, limit + 1), is_line=False)
        check_fits(min(size, len(pending)), limit)
        data = bytes(pending[:size])
        del pending[:size]
        return data


def _write(stream: Any, data: memoryview) -> int:
    if hasattr(stream, "buffer"):
        stream.flush()  # What Python has printed comes first.
        done = 0
        while done < len(data):  # Under `python -u` the buffer is a raw file, which may take only a part.
            done += stream.buffer.write(data[done:].tobytes())
    else:
        stream.write(str(data, "utf-8", "replace"))
    stream.flush()
    return len(data)


async def _gather(stream: Any, size: int, is_line: bool) -> bytearray:
    """The stream's pending bytes, once they reach `size`, the end, or a newline if a line is wanted."""
    pending = _pending.setdefault(stream, bytearray())
    while len(pending) < size and not (is_line and b"\n" in pending):
        piece = _take_without_blocking(stream, min(size - len(pending), _PIECE), is_line)
        if piece is None:
            copy = os.dup(stream.fileno())  # Another host may be waiting for the original.
            try:
                await until_ready([copy])
            finally:
                os.close(copy)
        elif not piece:
            break
        else:
            pending += piece
            if len(piece) >= _PIECE:  # An endless source must not starve the loop.
                await asyncio.sleep(0)
    return pending


def _take_without_blocking(stream: Any, size: int, is_line: bool) -> bytes | None:
    """None if there is nothing yet. A thread that blocked instead could not be cancelled."""
    try:
        descriptor = stream.fileno()
    except io.UnsupportedOperation:
        return _take(stream, size, is_line)
    # The stream may have read ahead, so it is asked even if its descriptor has nothing.
    is_ready = bool(select.select([descriptor], [], [], 0)[0])
    was_blocking = os.get_blocking(descriptor)
    os.set_blocking(descriptor, False)
    try:
        return _take(stream, size, is_line) or (b"" if is_ready else None)
    finally:
        os.set_blocking(descriptor, was_blocking)


def _take(stream: Any, size: int, is_line: bool) -> bytes:
    if _has_untouched_bytes(stream):
        return bytes(stream.buffer.readline(size) if is_line else stream.buffer.read1(size))
    text: str = stream.readline(size) if is_line else stream.read(size)
    return text.encode(stream.encoding or "utf-8", "surrogateescape")


def _has_untouched_bytes(stream: Any) -> bool:
    """Once Python has read text from a stream, what comes next is in its decoder and not in its buffer."""
    if not isinstance(stream, io.TextIOWrapper):
        return False
    try:
        stream.reconfigure(encoding=stream.encoding, errors=stream.errors)  # refused after the first read
    except io.UnsupportedOperation:
        return False
    return True
