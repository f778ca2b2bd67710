"""The parts of arrays that a kernel lends to the host. Their bytes never pass through the mailbox."""

from __future__ import annotations

import ctypes
import enum
import functools
import os
import queue
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from bytecode_frontend.values import pytrees
from bytecode_frontend.values.numbers import Scalar
from luisa_lang.runtime.arrays import as_array
from luisa_lang.runtime.memory import AddressSpace, Channel
from luisa_lang.types.layout import size_of
from luisa_lang.types.strided import dense_strides

_PIECE = 1 << 23
_LANES = min(12, os.cpu_count() or 1)

NOT_DENSE = "the host can use an array only if its elements lie side by side, in order"

Read = Callable[[memoryview, int], int]


class Use(enum.Enum):
    READ = enum.auto()
    FILL = enum.auto()
    CHANGE = enum.auto()  # by a C function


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
class Span:
    """See `operations.Target`."""

    address: int
    nbytes: int
    use: Use
    space: AddressSpace
    owner: object  # keeps it alive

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

    def fill(self, read: Read) -> int:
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


def lent(value: Any, use: Use) -> Any:
    """An argument that CPython has. One that is no array is left alone."""
    if (array := as_array(value)) is None:
        return value
    axes = zip(array.shape, array.strides, dense_strides(array.shape, size_of(array.element)), strict=True)
    if any(length > 1 and stride != dense for length, stride, dense in axes):
        raise ValueError(NOT_DENSE)
    array.memory.wait()
    if use is Use.FILL:
        array.memory.require_writable()
    return Span(
        array.words[0], array.nbytes, use_of(use, array.memory.is_writable), array.memory.space, array
    )


def any_in(args: Any) -> bool:
    return any(isinstance(leaf, Span) for leaf in pytrees.leaves(args))


def use_of(use: Use, is_writable: bool) -> Use:
    return use if is_writable else Use.READ


@contextmanager
def opened(args: Any, is_for_c: bool = False) -> Iterator[Any]:
    """The arguments as operations take them."""

    def plain(value: Any) -> Any:
        if isinstance(value, Scalar):
            return value.dtype.type(value.raw)
        if is_for_c and isinstance(value, int | float):
            return np.float64(value) if isinstance(value, float) else np.int64(value)
        if not isinstance(value, Span) or value.use is Use.FILL:
            return value
        data = value.contents()
        if value.use is Use.CHANGE:
            changed.append((value, data))
        return bytes(data) if is_for_c and value.use is Use.READ else data

    changed: list[tuple[Span, memoryview]] = []
    yield pytrees.map_leaves(plain, args)
    for span, data in changed:
        span.restore(data)
