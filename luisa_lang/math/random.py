"""Random numbers: xoshiro128++ (Blackman and Vigna), which needs only 32-bit lanes."""

import math

from luisa_lang.extend import KINDS, number_kind, runs_natively
from luisa_lang.language import cos, f32, i32, log, sqrt, struct, u32, u64, uint4

runs_natively(__name__)


def _mix(x: u64) -> u64:
    """One step of SplitMix64, a bijection."""
    x += 0x9E3779B97F4A7C15
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def _rotate(x: u32, count: int) -> u32:
    return (x << count) | (x >> (32 - count))


@struct
class Random:
    """A generator. Each pair of integers `(seed, stream)` has its own sequence, the same on every device."""

    state: uint4

    def __init__(self, seed: int = 0, stream: int = 0) -> None:
        if KINDS[number_kind(seed)].is_float or KINDS[number_kind(stream)].is_float:
            raise TypeError("the seed and the stream of lc.Random must be integers")
        mixed = _mix(u64(seed))
        high = _mix(mixed + u64(stream))
        low = _mix(mixed + high)
        self.state = uint4(low, low >> 32, high, high >> 32)

    def uint(self) -> u32:
        """The next 32 bits."""
        state = self.state
        a, b, c, d = state
        mixed_c, mixed_d = c ^ a, d ^ b
        state.xyzw = (a ^ mixed_d, b ^ mixed_c, mixed_c ^ (b << 9), _rotate(mixed_d, 11))
        return _rotate(a + d, 7) + a

    def uniform(self) -> f32:
        """An f32 from 0 up to, but not including, 1."""
        return f32(i32(self.uint() >> 8)) * 2.0**-24

    def normal(self) -> f32:
        """An f32 with mean 0 and variance 1. It takes two numbers of the sequence."""
        return sqrt(-2 * log(1 - self.uniform())) * cos(2 * math.pi * self.uniform())
