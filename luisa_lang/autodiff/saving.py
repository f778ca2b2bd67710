"""Copies of memory that is about to be overwritten, and whether they are needed."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from bytecode_frontend.values.kinds import u8
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.device import Device
from luisa_lang.runtime.spans import Spans
from luisa_lang.runtime.staging import ALIGNMENT
from luisa_lang.runtime.stream import Stream

_GROWTH = 4  # a new chunk is this fraction of all before it


class Saved(NamedTuple):
    span: range
    copy: int


class Arena:
    def __init__(self, device: Device) -> None:
        self._device, self.nbytes = device, 0
        self._chunks: list[Buffer[Any]] = []
        self.reuse()

    def reuse(self) -> None:
        """Forget all copies, and allocate from the first chunk again."""
        self._unused, self._free = self._chunks[::-1], range(0)

    def save(self, stream: Stream, span: range) -> Saved:
        size = -(-len(span) // ALIGNMENT) * ALIGNMENT
        while len(self._free) < size:
            if not self._unused:
                chunk = self._device.create_unfilled(u8, (size * (1 + self.nbytes // _GROWTH // size),))
                self._chunks.append(chunk)
                self._unused.append(chunk)
                self.nbytes += chunk.nbytes
            self._free = self._unused.pop().span
        copy, self._free = self._free.start, self._free[size:]
        stream.copy_memory(copy, span.start, len(span))
        return Saved(span, copy)


def restore(stream: Stream, saves: Iterable[Saved]) -> None:
    for span, copy in saves:
        stream.copy_memory(span.start, copy, len(span))


class Journal:
    """Saves memory before a write, if it has been read since it was last saved."""

    def __init__(self, arena: Arena) -> None:
        self.arena, self._read = arena, Spans()

    def step(self, stream: Stream, reads: Iterable[range], writes: Iterable[range]) -> list[Saved]:
        for span in reads:
            self._read.add(span)
        saves = []
        for span in writes:
            if span and self._read.touches(span):
                saves.append(self.arena.save(stream, span))
                self._read.remove(span)
        return saves
