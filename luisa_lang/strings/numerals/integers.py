"""Integers, characters and bools as text."""

from typing import Any

from luisa_lang.extend import KINDS
from luisa_lang.language import func, i32, u32, u64, where
from luisa_lang.strings.numerals.padding import frame, is_separator
from luisa_lang.strings.numerals.specs import Spec

_TRUE, _FALSE = (u64(int.from_bytes(word, "little")) for word in (b"True", b"False"))


@func
def write_integer(out: Any, value: Any, spec: Spec) -> Any:
    unsigned = u64 if KINDS[type(value)].bits == 64 else u32
    size = where(value < 0, -unsigned(value), unsigned(value))
    count, higher = i32(1), size
    while higher >= spec.base:
        higher //= spec.base
        count += 1
    start, room, length = frame(out, spec, value < 0, count, 0)
    place = i32(0)
    while place < room:
        if is_separator(spec, place):
            code = i32(spec.separator)
        else:
            code = ord("0") + i32(size % spec.base)
            size //= spec.base
            if spec.base > 10 and code > ord("9"):
                code += ord("A" if spec.is_upper else "a") - ord("9") - 1
        place += 1
        out[u32(start + room - place)] = code
    return length


def write_character(out: Any, value: Any, spec: Spec) -> Any:
    start, _, length = frame(out, spec, False, 0, i32(1))
    out[start] = value
    return length


def write_bool(out: Any, value: Any) -> Any:
    word, length = where(value, _TRUE, _FALSE), i32(0)
    while word:
        out[length] = word & 0xFF
        word >>= 8
        length += 1
    return length
