"""Copies one number of each of many items to the host and back, as bits, so that nothing is rounded.

The items are an object whose `place(number, activates)` says where each lies.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from luisa_lang.fields.cells import UNSIGNED, moved
from luisa_lang.language import Command, Device, dispatch_id, i64, kernel

_BATCH = 1 << 24  # items, which bounds the memory that the device needs


@kernel(checked=False)
def read_bits(items: Any, first: Any, offset: Any, out: Any) -> None:
    n = dispatch_id().x
    out[n] = moved(items.place(first + n, False), offset, 1).load(out.element)


@kernel(checked=False)
def write_bits(items: Any, first: Any, offset: Any, bits: Any) -> None:
    """New memory holds zeros, and a list's cells that were never written must not take any."""
    n = dispatch_id().x
    if bits[n] != 0:
        moved(items.place(first + n, True), offset, 1).store(bits.element, bits[n])


class Column(NamedTuple):
    """The numbers of `width` bytes that lie at `offset` in `count` items."""

    device: Device
    run: Callable[[list[Command]], None]
    items: Any
    count: int  # type: ignore[assignment]
    offset: int
    width: int

    def read(self) -> list[NDArray[Any]]:
        """Its bytes, in pieces."""
        pieces = []
        for first in range(0, self.count, _BATCH):
            out = self.device.create_buffer(UNSIGNED[self.width], min(self.count - first, _BATCH))
            self.run([read_bits(self.items, i64(first), i64(self.offset), out).dispatch(len(out))])
            pieces.append(out.numpy().view(np.uint8))
        return pieces

    def write(self, data: memoryview) -> None:
        for command in self.writes(data):
            self.run([command])

    def writes(self, data: memoryview) -> Iterator[Command]:
        numbers = np.frombuffer(data, f"u{self.width}")
        for first in range(0, self.count, _BATCH):
            bits = self.device.from_numpy(numbers[first : first + _BATCH].copy())  # the data may be unaligned
            yield write_bits(self.items, i64(first), i64(self.offset), bits).dispatch(len(bits))
