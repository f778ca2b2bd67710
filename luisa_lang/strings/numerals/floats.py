"""Floats as text.

One function serves every type and format, so a kernel has it once. If it is called once, it is inlined,
and what that format does not need folds away.
"""

from typing import Any, NamedTuple

from luisa_lang.language import bitcast, f16, f32, f64, func, i32, u16, u32, u64, where
from luisa_lang.strings.numerals import specs
from luisa_lang.strings.numerals.padding import frame, is_separator
from luisa_lang.strings.numerals.rounding import Digits, rounded, shortest
from luisa_lang.strings.numerals.specs import FIXED, GENERAL, SCIENTIFIC, SHORTEST, Spec
from luisa_lang.strings.numerals.wide import digit

_FORMATS = {f16: (u16, 5, 10), f32: (u32, 8, 23), f64: (u64, 11, 52)}
"""The integer of its size, and the bits of its exponent and of its fraction."""

_INF, _NAN, _ZEROS = (u64(int.from_bytes(word, "little")) for word in (b"inf", b"nan", b"000"))
_LOWER = u64(0x202020)  # the bits that make three letters small


class _FloatParts(NamedTuple):
    mantissa: Any
    exponent: Any
    is_lopsided: Any
    is_negative: Any
    is_finite: Any
    is_nan: Any


def write_float(out: Any, value: Any, spec: Spec) -> Any:
    return _write(specs.of_any_length(out), _take_apart(value), specs.at_run_time(spec))


def _take_apart(value: Any) -> _FloatParts:
    """Read a float's parts from its bits, which `fast_math` leaves alone."""
    unsigned, exponent_bits, fraction_bits = _FORMATS[type(value)]
    bits, highest = u64(bitcast(unsigned, value)), (1 << exponent_bits) - 1
    biased, fraction = i32(bits >> fraction_bits) & highest, bits & (1 << fraction_bits) - 1
    is_nan = (biased == highest) & (fraction != 0)
    return _FloatParts(
        mantissa=where(biased > 0, fraction | 1 << fraction_bits, fraction),
        exponent=max(biased, 1) - (highest // 2 + fraction_bits),
        is_lopsided=(fraction == 0) & (biased > 1),
        is_negative=(bits >> exponent_bits + fraction_bits != 0) & (not is_nan),
        is_finite=biased != highest,
        is_nan=is_nan,
    )


@func
def _write(out: Any, number: _FloatParts, spec: Spec) -> Any:
    mantissa, exponent, is_lopsided, is_negative, is_finite, _ = number
    digits, low, high, point = Digits(), i32(0), i32(0), i32(0)
    if is_finite & (mantissa != 0):
        if spec.style == SHORTEST:
            low, high, point = shortest(digits, mantissa, exponent, is_lopsided)
        else:
            count = spec.precision + (spec.style == SCIENTIFIC)
            low, high, point = rounded(digits, mantissa, exponent, count, spec.style == FIXED)
    if spec.drops_sign_of_zero & is_finite & (low == high):
        is_negative = False

    power = where(low < high, high - 1 - point, 0)
    is_scientific, decimals = _notation(spec, power, point - low)
    point = where(is_scientific, point + power, point)
    whole = where(is_finite, max(high - point, 1), 0)
    after = where(is_finite, decimals + (spec.is_alternate | (decimals > 0)), 0)
    tail, tail_length = _tail(spec, number, is_scientific, power)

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
        elif is_separator(spec, place) & (place > 0):
            code = i32(spec.separator)
        out[u32(start + room - 1 - place)] = code
        place -= 1
    return length


def _notation(spec: Spec, power: Any, needed: Any) -> tuple[Any, Any]:
    """Whether it is scientific, and how many digits follow the point. `needed` is for one that is not."""
    if (spec.style == SCIENTIFIC) | (spec.style == FIXED):
        return spec.style == SCIENTIFIC, spec.precision
    limit = where(spec.style == SHORTEST, 16, spec.precision - spec.has_no_type)
    if (spec.style == GENERAL) & spec.is_alternate:
        needed = spec.precision - 1 - power
    if (power < -4) | (power >= limit):
        return True, needed + power
    return False, max(needed, i32(spec.has_no_type))


def _tail(spec: Spec, number: _FloatParts, is_scientific: Any, power: Any) -> tuple[Any, Any]:
    """What follows the digits, with its first character in the lowest byte, and its length."""
    tail, length, case = u64(0), u32(0), where(spec.is_upper, _LOWER, 0)
    if not number.is_finite:
        tail, length = where(number.is_nan, _NAN, _INF) ^ case, u32(3)
    elif is_scientific:
        size = u32(abs(power))
        figures = u64(size // 100 | size // 10 % 10 << 8 | size % 10 << 16) | _ZEROS
        tail = ord("e") ^ case & 0xFF | where(power < 0, u64(ord("-")), ord("+")) << 8
        tail |= where(size < 100, figures >> 8, figures) << 16
        length = u32(4) + (size >= 100)
    if spec.is_percentage:
        return tail | u64(ord("%")) << 8 * length, i32(length) + 1
    return tail, i32(length)
