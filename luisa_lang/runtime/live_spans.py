"""Parts of a device's memory that the host reads and writes while a kernel runs there."""

from __future__ import annotations

import ctypes
import functools
import os
import queue
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.memory import AddressSpace, Channel

_PIECE = 1 << 23
_LANES = min(12, os.cpu_count() or 1)
ReadPiece = Callable[[memoryview, int], int]


@functools.cache
def channels(space: AddressSpace) -> queue.LifoQueue[Channel]:
    """They must be made before the launch, since making one waits for all running kernels."""
    made: queue.LifoQueue[Channel] = queue.LifoQueue()
    for _ in range(_LANES):
        made.put(space.open_channel(_PIECE))
    return made


@contextmanager
def _channel(space: AddressSpace) -> Iterator[Channel]:
    channel = channels(space).get()
    try:
        with space.current():
            yield channel
    finally:
        channels(space).put(channel)


@functools.cache
def _helpers(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_LANES, "luisa-io")


@dataclass
class LiveSpan:
    """The bytes move in pieces, by several threads, on channels that do not wait for the kernel."""

    address: int
    nbytes: int
    space: AddressSpace
    owner: object  # keeps it alive

    @classmethod
    def of(cls, array: Buffer[Any]) -> LiveSpan:
        """The elements of a dense array, once the commands that use it have finished."""
        array.memory.wait()
        return cls(array.words[0], array.nbytes, array.memory.space, array)

    def _in_pieces(self, move: Callable[[Channel | None, int, int], int]) -> int:
        starts = range(0, self.nbytes, _PIECE)
        unclaimed = iter(starts)

        def lane() -> int:
            with nullcontext() if self.space.is_host else _channel(self.space) as channel:
                return sum(move(channel, at, min(_PIECE, self.nbytes - at)) for at in unclaimed)

        if len(starts) < 2:
            return lane()
        futures = [_helpers(os.getpid()).submit(lane) for _ in starts[:_LANES]]
        wait(futures)  # for all, even if one fails
        return sum(future.result() for future in futures)

    def _mapped(self) -> memoryview:
        return memoryview((ctypes.c_char * self.nbytes).from_address(self.address)).cast("B")

    def fill(self, read: ReadPiece) -> int:
        def move(channel: Channel | None, at: int, size: int) -> int:
            if channel is None:
                return read(self._mapped()[at : at + size], at)
            channel.upload(self.address + at, count := read(channel.memory[:size], at))
            return count

        return self._in_pieces(move)

    def contents(self) -> memoryview:
        if self.space.is_host and self.nbytes:
            return self._mapped()
        copy = memoryview(bytearray(self.nbytes))

        def move(channel: Channel | None, at: int, size: int) -> int:
            assert channel
            copy[at : at + size] = channel.download(self.address + at, size)
            return size

        self._in_pieces(move)
        return copy

    def restore(self, data: memoryview) -> None:
        def read(piece: memoryview, at: int) -> int:
            piece[:] = data[at : at + len(piece)]
            return len(piece)

        if not self.space.is_host:
            self.fill(read)
