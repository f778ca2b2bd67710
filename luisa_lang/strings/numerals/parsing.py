"""Python's `int()` and `float()` of ASCII text. Each gives a status, and a value that is 0 unless OK."""

from typing import Any

from luisa_lang.extend import is_compiling
from luisa_lang.language import bitcast, f64, func, i32, i64, u32, u64, where
from luisa_lang.strings.numerals.nearest import INFINITY, KEPT, Digits, nearest
from luisa_lang.strings.numerals.wide import put

OK, INVALID, OVERFLOW, NOT_ASCII = range(4)

_LOWER = 0x20  # the bit that makes a letter small
_NAN = u64(0xFFF << 51)
_WORDS = [u64(int.from_bytes(word)) for word in (b"inf", b"infinity", b"nan")]
_HUGE_EXPONENT = 1 << 56  # no text has enough digits to make up for it


def _code(text: Any, index: Any, end: Any) -> Any:
    return u32(text[index]) if index < end else u32(0)


def _trim(text: Any) -> tuple[Any, Any, Any, Any]:
    """Where the text starts and ends without its spaces and sign, whether that is a minus, and `is_ascii`."""
    start, end, is_negative, all_bits = 0, 0, False, u32(0)
    for index in range(len(text)):
        code = u32(text[index])
        all_bits |= code
        if (code != ord(" ")) & (code - ord("\t") > ord("\r") - ord("\t")):
            if end == 0:
                is_negative = code == ord("-")
                start = index + (is_negative | (code == ord("+")))
            end = index + 1
    return start, end, is_negative, all_bits < 0x80


def _status(is_ascii: Any, is_valid: Any, otherwise: Any) -> Any:
    return where(is_ascii, where(is_valid, otherwise, INVALID), NOT_ASCII)


@func
def parse_int(text: Any, base: int = 10) -> tuple[Any, Any]:
    """The status is OVERFLOW for a number that an i64 cannot hold."""
    if base != 0 and not 2 <= base <= 36:
        raise ValueError("int() base must be >= 2 and <= 36, or 0")
    start, end, is_negative, is_ascii = _trim(text)
    radix, has_prefix, must_be_zero = u32(base or 10), False, False
    if base in (0, 2, 8, 16) and _code(text, start, end) == ord("0"):
        letter = _code(text, start + 1, end) | _LOWER
        named = where(letter == ord("x"), 16, where(letter == ord("o"), 8, where(letter == ord("b"), 2, -1)))
        has_prefix = named == base if base else named > 0
        if not base:
            radix, must_be_zero = where(has_prefix, u32(named), radix), not has_prefix
    size, is_large, is_valid, follows_digit = u64(0), False, True, has_prefix
    limit = (u64(1) << 63) // radix
    start += 2 * has_prefix
    for index in range(start, end):
        code = u32(text[index])
        if code == ord("_"):
            is_valid &= follows_digit
        else:
            figure = where(code <= ord("9"), code - ord("0"), min((code | _LOWER) - ord("a"), 26) + 10)
            is_valid &= (figure < radix) & ((figure == 0) | (not must_be_zero))
            is_large |= size > limit
            size = size * radix + figure
        follows_digit = code != ord("_")
    is_large |= size > (u64(1) << 63) - (not is_negative)
    status = _status(is_ascii, is_valid & follows_digit & (start < end), where(is_large, OVERFLOW, OK))
    return status, where(status == OK, int(i64(where(is_negative, -size, size))), 0)


@func
def parse_float(text: Any) -> tuple[Any, Any]:
    """Correctly rounded. As in Python, a number that is too large is infinite."""
    if not is_compiling():
        return _parse_on_host(text)
    start, end, is_negative, is_ascii = _trim(text)
    digits, low, power, has_more = Digits(), i32(KEPT), 0, False
    exponent, exponent_sign, word, previous = 0, 1, u64(0), u32(0)
    is_valid, has_digits, has_point, has_exponent = True, False, False, False
    for index in range(start, end):
        code = u32(text[index])
        figure, follows_digit = code - ord("0"), previous - ord("0") < 10
        is_valid &= (figure < 10) | (previous != ord("_"))
        if figure < 10:
            has_digits = True
            if has_exponent:
                exponent = min(exponent * 10 + int(figure), _HUGE_EXPONENT)
            elif (figure == 0) & (low == KEPT):
                power -= has_point
            else:
                power += not has_point
                has_more |= (low == 0) & (figure != 0)
                if low > 0:
                    low -= 1
                    put(digits, low, figure)
        elif code == ord("."):
            is_valid &= not (has_point | has_exponent)
            has_point = True
        elif code | _LOWER == ord("e"):
            is_valid &= has_digits & (not has_exponent)
            has_exponent, has_digits = True, False
        elif (code == ord("+")) | (code == ord("-")):
            is_valid &= previous | _LOWER == ord("e")
            exponent_sign = where(code == ord("-"), -1, 1)
        else:
            is_valid &= (code == ord("_")) & follows_digit
        word, previous = word << 8 | code | _LOWER, code
    is_valid &= has_digits & (previous != ord("_"))
    bits = u64(0)
    if (end - start <= 8) & ((word == _WORDS[0]) | (word == _WORDS[1]) | (word == _WORDS[2])):
        bits, is_valid = where(word == _WORDS[2], _NAN, INFINITY), True
    elif is_valid & (low < KEPT):
        bits = nearest(digits, low, power + exponent_sign * exponent, has_more)
    status = _status(is_ascii, is_valid, OK)
    return status, float(bitcast(f64, where(status == OK, bits | u64(is_negative) << 63, 0)))


def _parse_on_host(text: Any) -> tuple[int, float]:
    codes = [int(text[index]) for index in range(len(text))]
    if any(code >= 0x80 for code in codes):
        return NOT_ASCII, 0.0
    try:
        return OK, float(bytes(codes))
    except ValueError:
        return INVALID, 0.0
