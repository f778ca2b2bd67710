"""The algorithms of `np.random` and `random`, for the evaluator to step through under NumPy's rules.

Each takes a source: a function that gives 32 random bits, and two floats that keep a spare normal number.
"""

import math
from typing import Any

import numpy as np

Source = tuple[Any, Any]

TWISTER_WORDS = 624


def twister_word(state: Any) -> Any:
    """The Mersenne Twister (Matsumoto and Nishimura). The state's last word is the position in it."""
    at = int(state[TWISTER_WORDS])
    if at >= TWISTER_WORDS:
        for k in range(TWISTER_WORDS):
            mixed = (state[k] & 0x80000000) | (state[(k + 1) % TWISTER_WORDS] & 0x7FFFFFFF)
            state[k] = state[(k + 397) % TWISTER_WORDS] ^ (mixed >> 1) ^ ((mixed & 1) * 0x9908B0DF)
        at = 0
    word, state[TWISTER_WORDS] = state[at], at + 1
    word ^= word >> 11
    word ^= (word << 7) & 0x9D2C5680
    word ^= (word << 15) & 0xEFC60000
    return word ^ (word >> 18)


def fraction(source: Source) -> float:
    high = int(source[0]() >> 5)
    return (high * 2**26 + int(source[0]() >> 6)) / 2**53


def uniform(source: Source, low: Any = 0.0, high: Any = 1.0) -> float:
    return float(low) + (float(high) - float(low)) * fraction(source)


def exponential(source: Source, scale: Any = 1.0) -> float:
    return -math.log(1.0 - fraction(source)) * float(scale)


def _normal(source: Source, make_pair: Any) -> float:
    spare = source[1]
    if spare[0]:
        spare[0] = 0
        return float(spare[1])
    result, spare[1] = make_pair(source)
    spare[0] = 1
    return float(result)


def _polar_pair(source: Source) -> tuple[float, float]:
    while True:
        x, y = 2.0 * fraction(source) - 1.0, 2.0 * fraction(source) - 1.0
        if 0.0 < (square := x * x + y * y) < 1.0:
            scale = math.sqrt(-2.0 * math.log(square) / square)
            return scale * y, scale * x


def _box_muller_pair(source: Source) -> tuple[float, float]:
    angle, radius = fraction(source) * math.tau, math.sqrt(-2.0 * math.log(1.0 - fraction(source)))
    return math.cos(angle) * radius, math.sin(angle) * radius


def numpy_normal(source: Source, loc: Any = 0.0, scale: Any = 1.0) -> float:
    return float(loc) + float(scale) * _normal(source, _polar_pair)


def numpy_standard_normal(source: Source) -> float:
    return _normal(source, _polar_pair)


def python_normal(source: Source, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    return mu + _normal(source, _box_muller_pair) * sigma


def numpy_integer(source: Source, low: Any, high: Any = None) -> int:
    low, high = (0, int(low)) if high is None else (int(low), int(high))
    if low >= high:
        raise ValueError("low >= high")
    most = high - low - 1
    while most:
        bits = np.uint64(source[0]())
        if most >> 32:
            bits = (bits << 32) | source[0]()
        if (drawn := int(bits) & ((1 << most.bit_length()) - 1)) <= most:
            return int(low + drawn)
    return int(low)


def python_range(source: Source, start: Any, stop: Any = None) -> int:
    start, stop = (0, int(start)) if stop is None else (int(start), int(stop))
    if start >= stop:
        raise ValueError("empty range for randrange()")
    bits = (stop - start).bit_length()
    while True:
        drawn = int(source[0]())
        drawn = drawn >> (32 - bits) if bits <= 32 else drawn | (int(source[0]()) >> (64 - bits) << 32)
        if drawn < stop - start:
            return int(start + drawn)


def python_integer(source: Source, a: Any, b: Any) -> int:
    return python_range(source, a, int(b) + 1)
