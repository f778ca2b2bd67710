"""A GPU's memory. WebGPU has no addresses, so each allocation gets made-up ones of its own for ever."""

from __future__ import annotations

import bisect
import ctypes
import itertools
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from luisa_lang.runtime import dlpack
from luisa_lang.runtime.devices.webgpu import adapters
from luisa_lang.runtime.memory import AddressSpace, Memory
from luisa_lang.runtime.ordering import Scoreboard

FIRST_ADDRESS = 1 << 60  # beyond any of the host's
ALIGNMENT = 256
_COPY_UNIT = 4  # bytes. The queue copies only whole ones
_MAX_COPY = adapters.MAX_READ_BYTES - 2 * _COPY_UNIT  # a read is widened to whole units at both ends
_MAX_BYTES = 1 << 40
_MAX_QUEUED_BYTES = 1 << 28

_numbers = itertools.count()  # of the spaces, whose addresses must differ


class Allocation:
    """It is cut into parts, each of which fits one binding."""

    def __init__(self, gpu: adapters.Gpu, address: int, size: int) -> None:
        self.address, self.size, self.parts = address, size, list[Any]()
        # A cached group of bindings may still refer to the parts.
        weakref.finalize(self, _destroy, self.parts).atexit = False
        for start in range(0, size, gpu.part_bytes):
            self.parts.append(gpu.create_buffer(min(size - start, gpu.part_bytes)))


def _destroy(parts: list[Any]) -> None:
    for part in parts:
        part.destroy()


class WebGpuSpace(AddressSpace):
    is_host = can_map = False

    def __init__(self, name: str, gpu: adapters.Gpu) -> None:
        self.name, self.gpu, self.scoreboard = name, gpu, Scoreboard()
        self.dlpack_device = dlpack.WEBGPU, int(name.partition(":")[2])
        self._allocations = weakref.WeakValueDictionary[int, Allocation]()
        self._starts: list[int] = []
        self._end, self._queued_bytes = FIRST_ADDRESS + (next(_numbers) << 56), 0
        self.nothing = self.allocate(0)
        """Is bound in place of an empty array."""
        self._scratch = self.allocate(0)

    def scratch(self, size: int) -> Memory:
        """At least so many bytes, which all launches share, as they run one after another."""
        with self.gpu.lock:
            if self.holding(self._scratch.address).size < size:
                self._scratch = self.allocate(1 << (size - 1).bit_length())
            return self._scratch

    def allocate(self, size: int, is_cleared: bool = True) -> Memory:
        if size > _MAX_BYTES:
            raise MemoryError(f"{self.gpu.name} has no room for another {size:,} bytes")
        with self.gpu.lock:
            self._count(size)
            allocation = Allocation(self.gpu, self._end, -(-max(size, 1) // ALIGNMENT) * ALIGNMENT)
            if len(self._starts) > 2 * len(self._allocations):
                self._starts = [*self._allocations]
            self._allocations[self._end] = allocation
            self._starts.append(self._end)
            self._end += allocation.size + ALIGNMENT
        return Memory(allocation, allocation.address, space=self)

    def _count(self, size: int) -> None:
        """What has been dropped, or uploaded from, is freed only once the queue is known to be past it."""
        self._queued_bytes += size
        if self._queued_bytes > _MAX_QUEUED_BYTES:
            self._queued_bytes = 0
            self.gpu.queue.wait()

    def holding(self, address: int) -> Allocation:
        with self.gpu.lock:
            return self._allocations[self._starts[bisect.bisect(self._starts, address) - 1]]

    def _pieces(self, address: int, size: int) -> Iterator[tuple[Any, int, int, int]]:
        """For each: its buffer, its offset there, its offset from `address`, and its size."""
        done, allocation = 0, self.holding(address) if size else None
        while allocation and done < size:
            part, offset = divmod(address + done - allocation.address, self.gpu.part_bytes)
            count = min(size - done, self.gpu.part_bytes - offset, _MAX_COPY)
            yield allocation.parts[part], offset, done, count
            done += count

    def clear(self, address: int, size: int) -> None:
        if (address | size) % _COPY_UNIT:
            self.write(address, bytes(size))
            return
        with self.gpu.encoding() as encoder:
            for buffer, offset, _, count in self._pieces(address, size):
                encoder.clear_buffer(buffer, offset, count)

    def transfer(self, destination: int, source: int, size: int) -> None:
        if source < FIRST_ADDRESS:
            self.write(destination, _on_host(source, size))
        elif destination < FIRST_ADDRESS:
            self._read_into(_on_host(destination, size), source)
        elif (destination | source | size) % _COPY_UNIT or self.holding(destination) is self.holding(source):
            self.write(destination, self.read(source, size))  # a buffer cannot be copied to itself either
        else:
            with self.gpu.encoding() as encoder:
                for buffer, offset, done, count in self._pieces(source, size):
                    for target, at, further, length in self._pieces(destination + done, count):
                        encoder.copy_buffer_to_buffer(buffer, offset + further, target, at, length)

    def read(self, address: int, size: int) -> memoryview:
        self._read_into(data := memoryview(bytearray(size)), address)
        return data

    def _read_into(self, data: memoryview, address: int) -> None:
        for buffer, offset, done, count in self._pieces(address, len(data)):
            before, after = offset % _COPY_UNIT, -(offset + count) % _COPY_UNIT
            found = memoryview(self.gpu.read(buffer, offset - before, before + count + after))
            data[done : done + count] = found[before : before + count]

    def write(self, address: int, data: bytes | memoryview) -> None:
        before, after = address % _COPY_UNIT, -(address + len(data)) % _COPY_UNIT
        with self.gpu.lock:
            if data and (before or after):
                data = b"".join(
                    [self.read(address - before, before), data, self.read(address + len(data), after)]
                )
            for buffer, offset, done, count in self._pieces(address - before, len(data)):
                self.gpu.queue.write(buffer, offset, data[done : done + count])
                if count > adapters.MAX_WORD_BYTES:
                    self.gpu.device.queue.submit([])  # until then, it is not even begun
                    self._count(count)


def _on_host(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")


_spaces: dict[tuple[str, int], WebGpuSpace] = {}
_opening = threading.Lock()


def space_of(kind: str, index: int) -> WebGpuSpace:
    """Spaces are compared by identity, so there is one for each GPU."""
    with _opening:
        if (kind, index) not in _spaces:
            _spaces[kind, index] = WebGpuSpace(f"{kind}:{index}", adapters.Gpu(adapters.find(kind)[index]))
        return _spaces[kind, index]
