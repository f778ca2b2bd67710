"""Floats as text."""

from typing import Any

from bytecode_frontend.values.numbers import f16
from luisa_lang.functions import func
from luisa_lang.library.elementwise import bitcast, where
from luisa_lang.strings.numerals.padding import frame, is_separator
from luisa_lang.strings.numerals.rounding import MOST_DIGITS, rounded, shortest
from luisa_lang.strings.numerals.specs import Spec
from luisa_lang.strings.numerals.wide import digit
from luisa_lang.types.array import array_type
from luisa_lang.types.named import f32, f64, i32, u8, u16, u32, u64

_FORMATS = {f16: (u16, 5, 10), f32: (u32, 8, 23), f64: (u64, 11, 52)}
"""The integer of its size, and the bits of its exponent and of its fraction."""

_Digits = array_type(u8, MOST_DIGITS)


@func
def write_float(out: Any, value: Any, spec: Spec) -> Any:
    # Only the bits are looked at, which `fast_math` leaves alone.
    unsigned, exponent_bits, fraction_bits = _FORMATS[type(value)]
    bits, highest = u64(bitcast(unsigned, value)), (1 << exponent_bits) - 1
    biased, fraction = i32(bits >> fraction_bits) & highest, bits & (1 << fraction_bits) - 1
    mantissa = where(biased > 0, fraction | 1 << fraction_bits, fraction)
    is_finite = biased != highest
    is_nan = (biased == highest) & (fraction != 0)
    exponent = max(biased, 1) - (highest // 2 + fraction_bits)

    digits, low, high, point = _Digits(), i32(0), i32(0), i32(0)
    if is_finite & (mantissa != 0):
        if spec.style == "r":
            low, high, point = shortest(digits, mantissa, exponent, (fraction == 0) & (biased > 1))
        else:
            count = i32(spec.precision + (spec.style == "e"))
            low, high, point = rounded(digits, mantissa, exponent, count, spec.style == "f")
    is_negative = (bits >> exponent_bits + fraction_bits != 0) & (not is_nan)
    if spec.drops_sign_of_zero:
        is_negative &= (low < high) | (not is_finite)

    power = where(low < high, high - 1 - point, 0)
    is_scientific = _is_scientific(spec, power)
    point = where(is_scientific, point + power, point)
    whole = where(is_finite, max(high - point, 1), 0)
    decimals = _decimals(spec, point - low, whole, power, is_scientific)
    after = where(is_finite, decimals + (True if spec.is_alternate else decimals > 0), 0)
    tail, tail_length = _tail(spec, is_finite, is_nan, is_scientific, power)

    start, room, length = frame(out, spec, is_negative, whole, after + tail_length)
    place = room - 1  # the units are at 0, and the point at -1
    while place >= -after - tail_length:
        skipped = place // (spec.group + 1) if spec.separator else 0
        code = ord("0") + digit(digits, low, high, point + place - where(place < 0, -1, skipped))
        if place < -after:
            code = i32(tail & 0xFF)
            tail >>= 8
        elif place == -1:
            code = i32(ord("."))
        elif is_separator(spec, place) and place > 0:
            code = i32(ord(spec.separator))
        out[start + room - 1 - place] = code
        place -= 1
    return length


def _is_scientific(spec: Spec, power: Any) -> Any:
    if spec.style in ("e", "f"):
        return spec.style == "e"
    return (power < -4) | (power >= (16 if spec.style == "r" else spec.precision - spec.has_no_type))


def _decimals(spec: Spec, needed: Any, whole: Any, power: Any, is_scientific: Any) -> Any:
    """How many digits follow the point."""
    if spec.style in ("e", "f"):
        return i32(spec.precision)
    if spec.style == "g" and spec.is_alternate:
        needed = spec.precision - 1 - where(is_scientific, 0, power)
    return max(needed, i32(spec.has_no_type and not is_scientific))


def _tail(spec: Spec, is_finite: Any, is_nan: Any, is_scientific: Any, power: Any) -> tuple[Any, Any]:
    """What follows the digits, with its first character in the lowest byte, and its length."""
    if not is_finite:
        return where(is_nan, _packed(spec, "nan"), _packed(spec, "inf")), i32(3 + len(spec.suffix))
    if not is_scientific:
        return _packed(spec, ""), i32(len(spec.suffix))
    size = u32(abs(power))
    figures = u64(size // 100 | size // 10 % 10 << 8 | size % 10 << 16) | _packed(spec, "000")
    sign = where(power < 0, _packed(spec, "e-"), _packed(spec, "e+"))
    return sign | where(size < 100, figures >> 8, figures) << 16, i32(4) + (size >= 100)


def _packed(spec: Spec, text: str) -> Any:
    return u64(int.from_bytes(((text.upper() if spec.is_upper else text) + spec.suffix).encode(), "little"))
