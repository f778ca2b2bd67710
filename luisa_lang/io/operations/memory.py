"""Blocks of host memory. They are NumPy arrays, which copy without the GIL and outlive a racing `free`."""

import numpy as np
from numpy.typing import NDArray

from .resources import HostResource, Resources
from .values import Data, Sink, as_bytes, check_fits, fill, integer


class MemoryBlock(HostResource):
    description = "a block of memory"

    def __init__(self, size: int) -> None:
        self.array = np.zeros(size, np.uint8)
        self.nbytes = size


def allocate(resources: Resources, size: int) -> int:
    size = integer("the size", size)
    resources.check_room(size)
    return resources.add(MemoryBlock(size))


def write(resources: Resources, handle: int, offset: int, data: Data) -> int:
    view = as_bytes(data)
    _part(resources, handle, offset, len(view))[:] = np.frombuffer(view, np.uint8)
    return len(view)


def read(resources: Resources, handle: int, offset: int, size: int, limit: int) -> bytes:
    part = _part(resources, handle, offset, size)
    check_fits(len(part), limit)
    return part.tobytes()


def read_into(resources: Resources, handle: int, offset: int, target: Sink) -> int:
    """Stops at the end of the block or of the target."""
    part = _part(resources, handle, offset, -1)

    def read_piece(view: memoryview, position: int) -> int:
        piece = part[position : position + len(view)]
        np.frombuffer(view, np.uint8)[: len(piece)] = piece
        return len(piece)

    return fill(target, read_piece)


def free(resources: Resources, handle: int) -> None:
    resources.release(handle, MemoryBlock)


def _part(resources: Resources, handle: int, offset: int, size: int) -> NDArray[np.uint8]:
    """A size of -1 means the rest of the block."""
    array = resources.get(handle, MemoryBlock).array
    rest = array[integer(f"the offset in a block of {len(array)} bytes", offset, most=len(array)) :]
    if integer("the size", size, least=-1) > len(rest):
        raise ValueError(f"{size} bytes at offset {offset} pass the end of a block of {len(array)} bytes")
    return rest if size == -1 else rest[:size]
