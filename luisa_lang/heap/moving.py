"""Loops over a heap's memory. They are functions, so that each is compiled once."""

from typing import Any

from luisa_lang.extend import Element
from luisa_lang.heap.memory import WORD, load, store
from luisa_lang.language import func, u8, u16, u32, u64

_UNITS: dict[int, Element] = {1: u8, 2: u16, 4: u32, WORD: u64}


@func
def clear(at: Any, size: Any) -> None:
    """Store zeros in these bytes, rounded up to whole words."""
    for offset in range(0, size, WORD):
        store(at + offset, 0)


@func
def move(to: Any, at: Any, count: Any, size: int) -> None:
    """Copy `count` items of this size. The two ranges may overlap."""
    unit = min(size, WORD)
    first, step = (0, unit) if to < at else (count * size - unit, -unit)
    for position in range(count * (size // unit)):
        offset = first + position * step
        store(to + offset, load(at + offset, _UNITS[unit]), _UNITS[unit])
