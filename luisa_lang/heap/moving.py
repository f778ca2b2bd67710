"""Loops over a heap's memory. They are functions, so that each is compiled once."""

from typing import Any

from luisa_lang.extend import KINDS
from luisa_lang.heap import items
from luisa_lang.heap.memory import WORD, load, store
from luisa_lang.language import f64, func, u64


@func
def clear(at: Any, size: Any) -> None:
    """Store zeros in these bytes, rounded up to whole words."""
    for offset in range(0, size, WORD):
        store(at + offset, 0.0, f64)  # as floats, which ends the derivatives of those that lay here


@func
def move(to: Any, at: Any, count: Any, item: items.Item) -> None:
    """Copy `count` items. The two ranges may overlap. Floats move as such, to keep their derivatives."""
    size = items.size(item)
    unit, kind = min(size, WORD), item if item in KINDS else u64
    first, step = (0, unit) if to < at else (count * size - unit, -unit)
    for position in range(count * (size // unit)):
        offset = first + position * step
        store(to + offset, load(at + offset, kind), kind)
