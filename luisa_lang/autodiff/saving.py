"""Copies of memory that is about to be overwritten."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from luisa_lang.runtime.buffer import Buffer
from luisa_lang.runtime.device import Device
from luisa_lang.runtime.memory import Memory
from luisa_lang.runtime.spans import Spans
from luisa_lang.runtime.staging import ALIGNMENT
from luisa_lang.runtime.stream import Stream

_GROWTH = 4  # a new chunk is this fraction of all before it


class Saved(NamedTuple):
    span: range
    copy: int | None  # its address, unless the span held zeros


class Arena:
    """Owns copies. One that `grows` takes room for several at a time."""

    def __init__(self, device: Device, grows: bool = False) -> None:
        self._device, self._grows, self.nbytes = device, grows, 0
        self._chunks: list[Memory] = []
        self._free = range(0)

    def save(self, stream: Stream, spans: Iterable[range]) -> list[Saved]:
        return [self._save(stream, span) for span in spans if span]

    def _save(self, stream: Stream, span: range) -> Saved:
        size = -(-len(span) // ALIGNMENT) * ALIGNMENT
        if len(self._free) < size:
            count = 1 + self._grows * self.nbytes // _GROWTH // size
            self._chunks.append(chunk := self._device.space.allocate(count * size, is_cleared=False))
            self._free = range(chunk.address, chunk.address + count * size)
            self.nbytes += count * size
        copy, self._free = self._free.start, self._free[size:]
        stream.copy_memory(copy, span.start, len(span))
        return Saved(span, copy)


def restore(stream: Stream, saves: Iterable[Saved]) -> None:
    """Go back to the time of the first."""
    for span, copy in [*saves][::-1]:
        if copy is None:
            stream.synchronize().space.clear(span.start, len(span))
        else:
            stream.copy_memory(span.start, copy, len(span))


class Pools:
    """Follows how much of each pool has ever been used, so that the rest, which is zeros, is never copied."""

    def __init__(self) -> None:
        self.spans: dict[Memory, range] = {}
        self._unused = Spans()

    def add(self, array: Buffer[Any]) -> list[range]:
        """If it lies in a pool that is new to this, gives the parts of that which are in use."""
        if (memory := array.memory).usage is None or memory in self.spans:
            return []
        self.spans[memory] = range(memory.address, memory.address + memory.usage.size)
        self._unused.add(self.spans[memory])
        return [saved.span for saved in self.growth([memory])]

    def growth(self, pools: Iterable[Memory]) -> list[Saved]:
        """The parts of these that have come into use since they were last looked at."""
        grown = [
            part for memory in pools for span in memory.spans_in_use() for part in self._unused.inside(span)
        ]
        for span in grown:
            self._unused.remove(span)
        return [Saved(span, None) for span in grown]

    def used(self, spans: Iterable[range]) -> list[range]:
        return [part for span in spans for part in self._unused.outside(span)]
