"""Multiplies an index by a dimension's generator matrix, four bits at a time."""

import functools
from typing import Any

import numpy as np

from luisa_lang.extend import as_array, is_compiling, runs_natively
from luisa_lang.graphics.tools.sobol_directions import DIMENSIONS, direction_numbers
from luisa_lang.language import comptime, func, i32, u32

runs_natively(__name__)


@functools.cache
def _table() -> Any:
    """By dimension, position and value, what a hexadecimal digit of the index contributes."""
    directions = np.array(direction_numbers(), np.uint32).reshape(DIMENSIONS, 8, 1, 4)
    bits = np.arange(16)[:, None] >> np.arange(4) & 1
    table = np.bitwise_xor.reduce(directions * bits, axis=-1).astype(np.uint32).ravel()
    table.flags.writeable = False
    return table


def _table_here() -> Any:
    """While compiling it becomes part of the code, in the same form whatever rules the caller follows."""
    buffer = as_array(_table()) if is_compiling() else None
    return _table() if buffer is None else buffer.embed()


@func
def reversed_coordinate(index: u32, dimension: u32) -> u32:
    """Its first binary digit is the lowest bit. As a `func`, it has one table however often it is called."""
    table, digits = _table_here(), u32(0)
    for position in comptime(range(8)):
        digits ^= u32(table[i32(dimension * 128 + position * 16 + (index >> 4 * position & 15))])
    return digits
