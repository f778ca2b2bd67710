"""Hashes of integers, for scrambling and noise. They need only 32-bit lanes."""

from typing import Any

from luisa_lang.extend import runs_natively
from luisa_lang.graphics.tools.operands import integer
from luisa_lang.language import u32, u64

runs_natively(__name__)


def mix(x: u32) -> u32:
    """A bijection in which each bit affects all others, with the constants of MurmurHash3's finaliser."""
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)


def combine(key: u32, x: u32) -> u32:
    return mix(key + x * 0x9E3779B9)


def key_of(name: str, seed: Any) -> u32:
    """The hash of a seed of up to 64 bits. It depends on the value, and not on the type."""
    wide = u64(integer(name, seed))
    return combine(mix(u32(wide >> 32) + 1), u32(wide))
