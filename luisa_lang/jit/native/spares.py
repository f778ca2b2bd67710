"""Keeps a few large blocks that have been freed, since fresh pages can cost more than a whole array program.

A request that none of them fits frees as much as it takes. So they never raise the arrays' peak.
"""

import ctypes
import functools
from typing import Any

from bytecode_frontend.markers import comptime
from lowering.backends.cpu import numba_adapter
from luisa_lang.jit.native.layouts import Block
from luisa_lang.jit.native.machine import call_c
from luisa_lang.runtime import disk_cache

_SLOTS, _LEAST, _MOST = 8, 1 << 17, 1 << 25

_EXCHANGE = f"""
@slots = internal global [{_SLOTS} x i64] zeroinitializer

define i64 @entry(i64 %slot, i64 %block) {{
  %at = getelementptr i64, ptr @slots, i64 %slot
  %old = atomicrmw xchg ptr %at, i64 %block acq_rel
  ret i64 %old
}}
"""


@functools.cache
def _symbol() -> str:
    code = numba_adapter.load(_EXCHANGE, disk_cache.fetch)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))  # arrays may still be freed as Python exits
    numba_adapter.define_symbol(name := "luisa_exchange_spare", code.address)
    return name


def _exchange(slot: Any, block: Any) -> Any:
    """Whoever has taken a block out of its slot is its only owner, so threads need no lock."""
    return call_c(comptime(_symbol()), int, slot, block)


def capacity(size: Any) -> Any:
    """Large sizes are rounded up by at most an eighth, so that arrays of nearly one size share blocks."""
    step = _LEAST >> 3
    while step * 16 < size <= _MOST:
        step *= 2
    return (size + step - 1) & -step if size >= _LEAST else size


def give(block: Any) -> None:
    """It takes the place of the one that has waited longest."""
    for slot in range(_SLOTS if _LEAST <= Block(block).size <= _MOST else 0):
        if not (block := _exchange(slot, block)):
            return
    call_c("free", None, block)


def take(size: Any) -> Any:
    """A block for this size, or 0."""
    slots = _SLOTS if size >= _LEAST else 0
    for slot in range(slots):
        if block := _exchange(slot, 0):
            if capacity(Block(block).size) == capacity(size):
                return block
            call_c("free", None, _exchange(slot, block))
    for slot in range(slots):
        if size > 0 and (block := _exchange(slots - 1 - slot, 0)):
            size -= Block(block).size
            call_c("free", None, block)
    return 0
