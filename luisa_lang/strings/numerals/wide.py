"""Exact arithmetic on long decimal numbers.

A number is `digits[low:high]`, least significant first, with zeros above it. Halving is multiplying by
five and moving the point, so multiplication alone converts between binary and decimal, either way.
"""

from typing import Any

from luisa_lang.language import i32, u32, u64, where

_STEP = 26  # 5 ** 26 times a digit, with the carry, fits 64 bits


def get(digits: Any, index: Any) -> Any:
    """The length is a power of two. A mask proves the index, and a check would take long to compile."""
    return digits[u32(index) & len(digits) - 1]


def put(digits: Any, index: Any, figure: Any) -> None:
    digits[u32(index) & len(digits) - 1] = figure


def digit(digits: Any, low: Any, high: Any, index: Any) -> Any:
    """The digit at any index, which is 0 outside the number."""
    return where((low <= index) & (index < high), i32(get(digits, index)), 0)


def multiply(digits: Any, low: Any, high: Any, factor: Any, carry: Any) -> Any:
    """Multiply by `factor` and add `carry`. Gives the new `high`."""
    index = low
    while (index < high) | (carry != 0):
        carry += get(digits, index) * factor
        put(digits, index, carry % 10)
        carry //= 10
        index += 1
    return index


def scale(digits: Any, low: Any, high: Any, power: Any) -> tuple[Any, Any]:
    """Multiply by `2 ** power`. Gives the new `high`, and how many more digits lie after the point."""
    left = abs(power)
    while left > 0:
        factor = where(power < 0, u64(5), u64(2)) ** u32(min(left, _STEP))
        high = multiply(digits, low, high, factor, u64(0))
        left -= _STEP
    return high, max(-power, 0)
