"""Sobol points, with the hash-based Owen scrambling and shuffling of Burley (2020)."""

from typing import Any

from luisa_lang import language as lc
from luisa_lang.extend import is_compiling, require_range, run_time, runs_natively
from luisa_lang.graphics.tools.hashing import combine, key_of
from luisa_lang.graphics.tools.operands import call, integer
from luisa_lang.graphics.tools.sobol_directions import DIMENSIONS
from luisa_lang.graphics.tools.sobol_table import reversed_coordinate
from luisa_lang.language import f32, i32, u32

runs_natively(__name__)


def sobol(index: Any, dimension: Any, seed: Any = None) -> f32:
    """One coordinate of a Sobol point, from 0 up to but not including 1. A seed Owen-scrambles the points.

    Each further group of 128 dimensions repeats the first 128, shuffled and scrambled in its own way.
    """
    index, dimension = _unsigned("index", index), _unsigned("dimension", dimension)
    key = key_of("the seed of lc.sobol()", 0 if seed is None else seed)
    group = dimension // DIMENSIONS
    shuffled = _reverse(_scramble(_reverse(index), combine(~key, group)))
    index = lc.where(group == 0, index, shuffled)
    args: Any = index ^ (index >> 1), dimension % DIMENSIONS  # Gray code gives the usual order of the points
    digits = u32(call(reversed_coordinate, *(map(run_time, args) if is_compiling() else args)))
    scrambled = _scramble(digits, combine(key, dimension))
    digits = lc.where(group == 0, digits, scrambled) if seed is None else scrambled
    return f32(i32(_reverse(digits) >> 8)) * 2.0**-24


def _unsigned(name: str, value: Any) -> u32:
    integer(f"the {name} of lc.sobol()", value)
    message = f"the {name} of lc.sobol() must be from 0 to 2**32 - 1; lc.u32({name}) wraps it around"
    require_range(value, 0, 2**32 - 1, lambda: ValueError(message))
    return u32(value)


def _reverse(x: u32) -> u32:
    for shift, mask in ((1, 0x55555555), (2, 0x33333333), (4, 0x0F0F0F0F), (8, 0x00FF00FF)):
        x = (x >> shift & mask) | (x & mask) << shift
    return x >> 16 | x << 16


def _scramble(x: u32, key: u32) -> u32:
    """Flip each bit by a hash of the bits below it. This is Vegdahl's variant of Laine and Karras's hash."""
    x ^= x * 0x3D20ADEA
    x = (x + key) * (key >> 16 | 1)
    x ^= x * 0x05526C56
    return x ^ x * 0x53A22864
