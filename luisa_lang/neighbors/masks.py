"""Two ways to go through the set bits of many masks in one loop.

A loop for each mask would end unpredictably: a core would guess wrong, and a GPU's threads would wait for
one another.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from luisa_lang import language as lc
from luisa_lang.extend import scratch_array, unchecked_item
from luisa_lang.language import i32, i64, u32
from luisa_lang.neighbors.table import GROUP

_LISTED = 128  # slots, before they are given out
_CHAINED = 15  # masks, likewise


class Group(NamedTuple):
    start: Any  # the slot that the lowest bit stands for
    mask: Any
    is_last: Any


def _set_bits() -> Any:
    """For each byte, the positions of its set bits, and then those of the others."""
    rows = [sorted(range(8), key=lambda bit: ~byte >> bit & 1) for byte in range(256)]
    vectors: Any = lc.Vector
    return lc.Device("cpu").from_numpy(np.array(rows, np.int32), vectors[i32, 8])


def by_listing(groups: Iterator[Group]) -> Iterator[Any]:
    """For a core. Each byte of a mask adds a register of slots to a list, of which the set ones stay."""
    slots, count, positions = scratch_array(i32, _LISTED + GROUP), i32(0), lc.comptime(_set_bits())
    for start, mask, is_last in groups:
        for first in lc.comptime(range(0, GROUP, 8)):
            byte = mask >> first & 255
            slots.store_from(count, unchecked_item(positions, byte) + first + start)
            count += i32(lc.popcount(byte))
        if is_last | (count > _LISTED):
            for at in range(count):
                yield slots[at]
            count = i32(0)


def by_chaining(groups: Iterator[Group]) -> Iterator[Any]:
    """For a GPU's thread. It keeps the masks that are not empty, each below its start in one word."""
    entries, kept, count = scratch_array(i64, _CHAINED), i32(0), i32(0)
    for start, mask, is_last in groups:
        entries[kept] = i64(start) << 32 | i64(mask)
        kept, count = kept + i32(mask != 0), count + i32(lc.popcount(mask))
        if is_last | (kept == _CHAINED):
            entry, following = i64(0), i32(0)
            for _ in range(count):
                if u32(entry) == 0:
                    entry, following = entries[following], following + 1
                yield i32(entry >> 32) + i32(lc.ctz(u32(entry)))
                entry &= entry - 1
            kept, count = i32(0), i32(0)
