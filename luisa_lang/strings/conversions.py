"""The builtins that take or give strings, as a kernel runs them."""

import operator
from typing import Any

from luisa_lang.extend import catchable, run_time
from luisa_lang.heap import items, memory
from luisa_lang.language import comptime
from luisa_lang.strings import numerals, writers
from luisa_lang.strings.methods import Bytes, Str

_NOT_ASCII = "a kernel reads only ASCII digits and spaces"
_HEX_DIGITS = "0123456789abcdef0123456789ABCDEF"


def to_code(text: Any, /) -> Any:
    memory.fail_if(len(text) != 1, lambda: TypeError(f"ord() expected a character, not {len(text)}"))
    return text._code_(0)


def to_character(code: Any, /) -> Any:
    code = operator.index(code)
    memory.fail_if(not 0 <= code < 0x110000, lambda: ValueError("chr() arg not in range(0x110000)"))
    return Str._written_(writers.put_code, run_time(code), Str._from_(""))


def to_int(text: Any, /, base: int = 10) -> Any:
    status, value = numerals.parse_int(text._codes_(), comptime(base))
    if status == numerals.OVERFLOW:
        raise OverflowError("this number does not fit the 64 bits of a run-time int")
    if status == numerals.NOT_ASCII and isinstance(text, str):
        raise catchable(ValueError(_NOT_ASCII), False)
    if status != numerals.OK:
        raise ValueError(f"invalid literal for int() with base {base}: {text._quoted_()}")
    return value


def to_float(text: Any, /) -> Any:
    status, value = numerals.parse_float(text._codes_())
    if status == numerals.NOT_ASCII and isinstance(text, str):
        raise catchable(ValueError(_NOT_ASCII), False)
    if status != numerals.OK:
        raise ValueError(f"could not convert string to float: {text._quoted_()}")
    return float(value)


def to_ascii(value: Any, /) -> Any:
    return Str._written_(writers.put_ascii, Str._from_(repr(value)))


def from_hex(string: Any, /) -> Any:
    text, position = Str._from_(string), 0
    result = Bytes._allocated_(len(text) // 2)._part_(0, 0)
    while position < len(text):
        if text[position] in " \t\n\r\v\f":
            position += 1
            continue
        byte = 0
        for at in range(position, position + 2):
            if (digit := _HEX_DIGITS.find(text[at]) if at < len(text) else -1) < 0:
                raise ValueError(f"non-hexadecimal number found in fromhex() arg at position {at}")
            byte = byte << 4 | digit & 15
        Bytes._put_(result._address_ + len(result), byte)
        result, position = result._part_(0, len(result) + 1), position + 2
    return result


def to_bytes(source: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(source, str) and (args or kwargs):
        return Str._from_(source).encode(*args, **kwargs)
    if isinstance(source, str):
        raise TypeError("string argument without an encoding")
    if isinstance(source, bytes):
        return source
    if items.is_number_in([source]):
        memory.fail_if(source < 0, lambda: ValueError("negative count"))
        return Bytes._from_(b"\0") * source
    result = Bytes._allocated_(0)
    for value in source:
        memory.fail_if(not 0 <= operator.index(value) < 256, _beyond_a_byte)
        at, cursor = writers.reopen(result)
        memory.claim(Bytes._put_(cursor, value))
        result = Bytes(at, len(result) + 1)
    return result


def _beyond_a_byte() -> ValueError:
    return ValueError("bytes must be in range(0, 256)")


def _is_little(byteorder: str) -> bool:
    if byteorder not in ("little", "big"):
        raise ValueError("byteorder must be either 'little' or 'big'")
    return byteorder == "little"


def from_bytes(bytes: Any, byteorder: str = "big", *, signed: bool = False) -> Any:
    value, last = 0, len(bytes) - 1
    for position in range(len(bytes)):
        byte = int(bytes[last - position if _is_little(byteorder) else position])
        if not (0 <= byte < 256 and -(1 << 55) <= value < 1 << 55):
            raise OverflowError("these are not the bytes of a number that fits the 64 bits of a run-time int")
        value = (-1 if signed and position == 0 and byte >= 128 else value) << 8 | byte
    return value


def int_to_bytes(value: Any, /, length: Any = 1, byteorder: str = "big", *, signed: bool = False) -> Any:
    memory.fail_if(length < 0, lambda: ValueError("length argument must be non-negative"))
    rest, result, is_negative = operator.index(value), Bytes._allocated_(length), False
    for position in range(length):
        Bytes._put_(result._address_ + (position if _is_little(byteorder) else length - 1 - position), rest)
        rest, is_negative = rest >> 8, signed and rest & 128 != 0
    memory.fail_if(rest != -is_negative, lambda: OverflowError("int too big to convert"))
    return result
