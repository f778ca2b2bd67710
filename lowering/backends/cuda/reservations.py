"""Addresses on a GPU that are given memory only as far as it is needed."""

import os
import weakref
from typing import Any

from lowering.backends.cuda.gpu import Gpu

FIRST_PIECE = 16 << 20  # a multiple of what every GPU maps at once. Each further piece doubles the whole


class Reservation:
    def __init__(self, gpu: Gpu, size: int) -> None:
        self._gpu, self._size = gpu, -(-size // FIRST_PIECE) * FIRST_PIECE
        self.address = int(gpu.call(gpu.driver.cuMemAddressReserve, self._size, 0, 0, 0))
        self._pieces: list[range] = []
        weakref.finalize(self, _free, gpu, self.address, self._size, self._pieces).atexit = False

    @property
    def mapped(self) -> int:
        return sum(map(len, self._pieces))

    def resize(self, size: int) -> None:
        """Have memory for at least so many bytes, in as few pieces as that takes. New ones are zeros."""
        gpu, size = self._gpu, min(size, self._size)
        while self.mapped < size:
            start, stop = self.mapped, min(max(2 * self.mapped, FIRST_PIECE), self._size)
            self._map(range(self.address + start, self.address + stop))
        while self._pieces and self.mapped - len(self._pieces[-1]) >= size:
            gpu.synchronize(0)  # it may still be being cleared
            _unmap(gpu, self._pieces.pop())

    def _map(self, piece: range) -> None:
        gpu, driver = self._gpu, self._gpu.driver
        properties, access = driver.CUmemAllocationProp(), driver.CUmemAccessDesc()
        properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        for each in properties, access:
            each.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
            each.location.id = gpu.index
        memory: Any = gpu.call(driver.cuMemCreate, len(piece), properties, 0)
        try:
            gpu.call(driver.cuMemMap, piece.start, len(piece), 0, memory, 0)
        finally:
            gpu.call(driver.cuMemRelease, memory)  # it lasts until it is unmapped
        self._pieces.append(piece)
        gpu.call(driver.cuMemSetAccess, piece.start, len(piece), [access], 1)
        gpu.call(driver.cuMemsetD8Async, piece.start, 0, len(piece), 0)


def _unmap(gpu: Gpu, piece: range) -> None:
    gpu.call(gpu.driver.cuMemUnmap, piece.start, len(piece))


def _free(gpu: Gpu, address: int, size: int, pieces: list[range]) -> None:
    if os.getpid() == gpu.process:
        for piece in pieces:
            _unmap(gpu, piece)
        gpu.call(gpu.driver.cuMemAddressFree, address, size)
