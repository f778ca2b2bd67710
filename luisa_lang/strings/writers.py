"""Functions that write strings at the top of the heap. Each takes an address, and gives the next one.

They raise nothing: see `memory.written_by`.
"""

from __future__ import annotations

from typing import Any

from bytecode_frontend.values.markers import comptime
from bytecode_frontend.values.numbers import u32
from luisa_lang.functions import func
from luisa_lang.heap import memory
from luisa_lang.strings import numerals, searching, tables
from luisa_lang.types.array import Array

_BACKSLASH = ord("\\")


@func
def put_all(at: Any, text: Any) -> Any:
    for position in range(len(text)):
        at = text._put(at, text._code(position))
    return at


@func
def reopen(text: Any) -> tuple[Any, Any]:
    """The start and end of this text, or of a copy, at the top of the heap."""
    beyond, at = text._at + len(text) * text._size, memory.aligned(memory.top())
    return (text._at, beyond) if beyond == memory.top() else (at, put_all(at, text))


@func
def put_code(at: Any, code: Any, like: Any) -> Any:
    return like._put(at, code)


@func
def put_number(at: Any, value: Any, spec: str, like: Any) -> Any:
    digits = Array[u32, numerals.longest(numerals.kind_of(value), spec)]()  # type: ignore[misc, operator]
    for position in range(numerals.write(digits, value, spec)):
        at = like._put(at, digits[position])
    return at


@func
def put_strided(at: Any, text: Any, first: Any, count: Any, step: Any) -> Any:
    for position in range(count):
        at = text._put(at, text._code(first + position * step))
    return at


@func
def put_padded(at: Any, text: Any, fill: Any, before: Any, after: Any) -> Any:
    for position in range(-before, len(text) + after):
        at = text._put(at, text._code(position) if 0 <= position < len(text) else fill)
    return at


@func
def put_replaced(at: Any, text: Any, old: Any, new: Any, most: Any) -> Any:
    done = searched = 0
    while most != 0 and (found := searching.find(text, old, searched, len(text))) >= 0:
        at = put_all(put_all(at, text._part(done, found)), new)
        done, searched, most = found + len(old), found + max(len(old), 1), most - 1
    return put_all(at, text._part(done, len(text)))


@func
def put_in_case(at: Any, text: Any, method: str) -> Any:
    sources, results = comptime(tables.mapping(text.host_type, method))
    for position in range(len(text)):
        code = text._code(position)
        row = searching.count_up_to(sources, code) - 1
        if row < 0 or sources[row] != code:
            at = text._put(at, code)
            continue
        for result in results[row]:
            at = text._put(at, result) if result else at
    return at


def _put_hex(at: Any, code: Any, digits: Any, like: Any) -> Any:
    for position in range(digits - 1, -1, -1):
        digit = code >> 4 * position & 15
        at = like._put(at, digit + (ord("0") if digit < 10 else ord("a") - 10))
    return at


@func
def put_hex(at: Any, data: Any, like: Any) -> Any:
    for position in range(len(data)):
        at = _put_hex(at, data._code(position), 2, like)
    return at


@func
def put_repr(at: Any, text: Any, like: Any, is_ascii: bool) -> Any:
    has_single, has_double = searching.has_code(text, ord("'")), searching.has_code(text, ord('"'))
    quote = ord('"') if has_single and not has_double else ord("'")
    at = like._put(like._put(at, ord("b")) if text.host_type is bytes else at, quote)
    for position in range(len(text)):
        code = text._code(position)
        letter = {9: ord("t"), 10: ord("n"), 13: ord("r"), _BACKSLASH: _BACKSLASH}.get(code, 0)
        if letter or code == quote:
            at = like._put(like._put(at, _BACKSLASH), letter or code)
        elif 32 <= code < 127 if is_ascii else searching.passes(code, str, "isprintable"):
            at = like._put(at, code)
        else:
            letter, digits = (
                (ord("x"), 2) if code < 1 << 8 else (ord("u"), 4) if code < 1 << 16 else (ord("U"), 8)
            )
            at = _put_hex(like._put(like._put(at, _BACKSLASH), letter), code, digits, like)
    return like._put(at, quote)
