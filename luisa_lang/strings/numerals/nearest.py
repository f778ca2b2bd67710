"""The f64 that is nearest to a decimal number."""

from typing import Any, Literal

from luisa_lang.language import Array, clz, i32, u8, u64, where
from luisa_lang.strings.numerals.wide import digit, scale

KEPT = 770
"""No number that is halfway between two floats has more digits, so later ones only break a tie."""

Digits = Array[u8, Literal[2048]]  # scaling adds up to 678
INFINITY = u64(0x7FF << 52)


def nearest(digits: Any, low: Any, power: Any, has_more: Any) -> Any:
    """The bits for `0.DDD * 10 ** power`. The digits are `digits[low:KEPT]`, and the first is not zero."""
    power = i32(min(max(power, -330), 310))  # beyond these it is zero or infinite anyway
    shift = 60 - (power * 217706 >> 16)  # by log2(10), to give a whole part of 57 to 62 bits
    high, moved = scale(digits, low, i32(KEPT), shift)
    point, whole, index = KEPT - power + moved, u64(0), high - 1
    while index >= min(low, point):
        figure = digit(digits, low, high, index)
        whole = where(index >= point, whole * 10 + u64(figure), whole)
        has_more |= (index < point) & (figure != 0)
        index -= 1
    extra = max(64 - i32(clz(whole)) - 53, shift - 1074)  # a subnormal number keeps fewer bits
    dropped = u64(min(extra, 63))
    mantissa = (whole + (u64(1) << dropped - 1) - 1 + (whole >> dropped & 1 | has_more)) >> dropped
    # The mantissa's leading bit, and a carry from rounding, each add one to the exponent.
    return min((u64(extra - shift + 1074) << 52) + mantissa, INFINITY)
