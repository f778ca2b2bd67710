"""What both radix sorts share. They are stable, and take eight bits to a pass, least significant first."""

from collections.abc import Callable
from typing import Any

from luisa_lang import language as lc
from luisa_lang import patterns
from luisa_lang.extend import KINDS
from luisa_lang.language import Buffer, i32, where

BITS = 8
DIGITS = 1 << BITS

_UNSIGNED = {8: lc.u8, 16: lc.u16, 32: lc.u32, 64: lc.u64}

Arrays = tuple[Buffer[Any], ...]
"""The keys, and perhaps values."""
Pass = Callable[[Arrays, Any, Arrays], None]
"""Submits the commands that move a source to a target, in the order of the digit at a shift."""


def digit_of(key: Any, shift: Any) -> Any:
    """A digit of an unsigned integer that is ordered as the keys are: zeros are equal, and NaN comes last."""
    form = KINDS[type(key)]
    unsigned, sign = _UNSIGNED[form.bits], 1 << (form.bits - 1)
    if form.is_float:
        bits = lc.bitcast(unsigned, key)
        bits = where(key != key, ~unsigned(0), where(bits > sign, ~bits, bits | sign))
    else:
        bits = unsigned(key) ^ (sign if form.is_signed else 0)
    return i32(bits >> unsigned(shift & (form.bits - 1))) & (DIGITS - 1)


def run_passes(device: lc.Device, arrays: Arrays, one_pass: Pass) -> None:
    source, target = arrays, tuple(device.create_unfilled(array.element, array.shape) for array in arrays)
    for shift in range(0, KINDS[arrays[0].element].bits, BITS):
        one_pass(source, i32(shift), target)
        source, target = target, source
    if source is not arrays:
        patterns.evaluate(patterns.zip(*source), device, out=arrays)
    device.synchronize()
