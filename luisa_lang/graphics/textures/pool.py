"""Allocates texels from a few large chunks.

A kernel can choose among only a few buffers. With a chunk and an offset for each texture, it can choose
among any number of textures. Chunks never move, and one is freed with the last of its textures.
"""

from __future__ import annotations

import bisect
import functools
import threading
import weakref
from collections import deque
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from luisa_lang import extend
from luisa_lang import language as lc

_MIN_CHUNK_BYTES, _MAX_CHUNK_BYTES = 4 << 20, 512 << 20
_GROWTH = 3  # a new chunk over all before it; each chunk is one more case in a kernel


class Allocation(NamedTuple):
    texels: lc.Buffer[Any]  # they are in use for as long as this or a view of it lives
    chunk: TextureChunk
    start: int


class TextureChunk(extend.Composite):
    """A first-fit allocator. A kernel sees only its buffer."""

    _needs_launch_ = True  # the caller of exported code could not fill it

    def __init__(self, buffer: lc.Buffer[Any]) -> None:
        self.buffer = buffer
        self._free = [(0, len(buffer))]  # sorted, and never adjacent
        self._released: deque[tuple[int, int]] = deque()  # a finalizer may add one at any time

    def _flatten_(self) -> tuple[Hashable, Sequence[Any]]:
        return None, [self.buffer]

    def _rebuild_(self, parts: list[Any]) -> Any:
        return parts[0]

    def allocate(self, count: int) -> Allocation | None:
        while self._released:
            self._coalesce(*self._released.popleft())
        for at, (start, stop) in enumerate(self._free):
            if (end := start + count) <= stop:
                self._free[at : at + 1] = [(end, stop)] if end < stop else []
                release = functools.partial(self._release, start, end)
                return Allocation(extend.leased(self.buffer[start:end], release), self, start)
        return None

    def _release(self, start: int, stop: int) -> None:
        self._released.append((start, stop))

    def _coalesce(self, start: int, stop: int) -> None:
        free, at = self._free, bisect.bisect(self._free, (start, stop))
        if at < len(free) and free[at][0] == stop:
            stop = free.pop(at)[1]
        if at > 0 and free[at - 1][1] == start:
            at -= 1
            start = free.pop(at)[0]
        free.insert(at, (start, stop))


_chunks: dict[tuple[str, type], list[weakref.ref[TextureChunk]]] = {}  # by device and element
_lock = threading.Lock()


def allocate(device: lc.Device, element: type, count: int) -> Allocation:
    """Room for this many texels, with arbitrary contents."""
    key, size = (device.name, element), lc.sizeof(element)
    with _lock:
        chunks = [chunk for reference in _chunks.get(key, ()) if (chunk := reference())]
        for chunk in chunks:
            if allocation := chunk.allocate(count):
                return allocation
        grown = _GROWTH * sum(chunk.buffer.nbytes for chunk in chunks)
        capacity = max(count, min(max(grown, _MIN_CHUNK_BYTES), _MAX_CHUNK_BYTES) // size)
        chunks.append(TextureChunk(extend.resident_buffer(device, element, capacity)))
        _chunks[key] = [*map(weakref.ref, chunks)]
        allocation = chunks[-1].allocate(count)
    assert allocation
    return allocation
