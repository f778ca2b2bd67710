"""The decimal digits of `mantissa * 2 ** exponent`: the shortest that identify it, or so many of them.

Each function fills `digits`, and gives `low`, `high` and `point`. The number is then `digits[low:high]`,
which has no zero at either end, and its units are at `point`. Zero has no digits.
"""

from typing import Any, Literal

from luisa_lang.language import Array, i32, u8, u64, where
from luisa_lang.strings.numerals.wide import get, multiply, put, scale

Digits = Array[u8, Literal[1024]]  # an f64 has at most 767


def rounded(digits: Any, mantissa: Any, exponent: Any, count: Any, is_fixed: Any) -> tuple[Any, Any, Any]:
    """Round to `count` digits, after the point if `is_fixed` and otherwise in all. A tie goes to even."""
    high, point = scale(digits, i32(0), multiply(digits, i32(0), i32(0), 0, mantissa), exponent)
    low = max(where(is_fixed, point, high) - count, 0)
    if low > high:
        return high, high, point
    # What is dropped, in halves of its leading digit: only the lowest bit tells of the other digits.
    index, dropped = i32(0), i32(0)
    while index < low:
        dropped = 2 * i32(get(digits, index)) + (dropped != 0)
        index += 1
    is_up = dropped + (get(digits, low) & 1) > 10
    while (low < high) & (get(digits, low) == where(is_up, 9, 0)):
        low += 1
    put(digits, low, get(digits, low) + is_up)
    return low, max(high, low + is_up), point


def shortest(digits: Any, mantissa: Any, exponent: Any, is_lopsided: Any) -> tuple[Any, Any, Any]:
    """`is_lopsided` says that the float below is only half as far as the one above."""
    # A quarter of the gap between floats, with at least two digits.
    digits[1] = 1
    high, point = scale(digits, i32(0), i32(2), exponent - 2)
    # The number, and the two that are halfway to its neighbours, in units of that second digit.
    factors = [4 * mantissa - 2 + is_lopsided, 4 * mantissa, 4 * mantissa + 2]
    (lower, is_lower_cut), (middle, is_cut), (upper, is_upper_cut) = _times(digits, high, factors)
    # A halfway number is read as the float whose mantissa is even.
    is_odd = mantissa & 1 != 0
    lower += is_lower_cut | is_odd
    upper -= is_odd & (not is_upper_cut)
    point, dropped = point + 3 - high, u64(is_cut)
    while (lower + 9) // 10 <= upper // 10:
        dropped = 2 * (middle % 10) + (dropped != 0)
        lower, middle, upper = (lower + 9) // 10, middle // 10, upper // 10
        point -= 1
    nearest = min(max(middle + (dropped + (middle & 1) > 10), lower), upper)
    index = i32(0)
    while nearest:
        put(digits, index, nearest % 10)
        nearest //= 10
        index += 1
    return i32(0), index, point


def _times(digits: Any, high: Any, factors: list[Any]) -> list[tuple[Any, Any]]:
    """Each product, with the point after the second digit: its whole part, and whether there is more."""
    carries, fractions, index = (u64(0),) * 3, (False,) * 3, i32(0)
    while index < high - 2:
        sums = [carry + get(digits, index) * factor for carry, factor in zip(carries, factors, strict=True)]
        fractions = tuple(seen | (total % 10 != 0) for seen, total in zip(fractions, sums, strict=True))
        carries = tuple(total // 10 for total in sums)
        index += 1
    leading = get(digits, index) + 10 * get(digits, index + 1)
    return [(carries[k] + leading * factors[k], fractions[k]) for k in range(3)]
