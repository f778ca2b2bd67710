"""Functions that write strings at the top of the heap. Each takes an address, and gives the next one.

They raise nothing: see `memory.written_by`.
"""

from typing import Any

from luisa_lang.extend import number_kind
from luisa_lang.heap import memory
from luisa_lang.language import Array, comptime, func, u32
from luisa_lang.strings import numerals, searching, tables

_BACKSLASH = ord("\\")
_CAPITAL_SIGMA, _FINAL_SIGMA = 0x3A3, 0x3C2  # the usual small one follows the final one


@func
def put_all(at: Any, text: Any) -> Any:
    for position in range(len(text)):
        at = text._put_(at, text._code_(position))
    return at


@func
def reopen(text: Any) -> tuple[Any, Any]:
    """The start and end of this text, or of a copy, at the top of the heap."""
    beyond, at = text._address_ + len(text) * text._width_, memory.aligned(memory.top())
    return (text._address_, beyond) if beyond == memory.top() else (at, put_all(at, text))


@func
def put_code(at: Any, code: Any, like: Any) -> Any:
    return like._put_(at, code)


@func
def put_number(at: Any, value: Any, spec: str, like: Any) -> Any:
    digits = Array[u32, numerals.longest(number_kind(value), spec)]()  # type: ignore[misc, operator]
    for position in range(numerals.write(digits, value, spec)):
        at = like._put_(at, digits[position])
    return at


@func
def put_strided(at: Any, text: Any, first: Any, count: Any, step: Any) -> Any:
    for position in range(count):
        at = text._put_(at, text._code_(first + position * step))
    return at


@func
def put_padded(at: Any, text: Any, fill: Any, before: Any, after: Any) -> Any:
    for position in range(-before, len(text) + after):
        at = text._put_(at, text._code_(position) if 0 <= position < len(text) else fill)
    return at


@func
def put_replaced(at: Any, text: Any, old: Any, new: Any, most: Any) -> Any:
    done = searched = 0
    while most != 0 and (found := searching.find(text, old, searched, len(text), 1)) >= 0:
        at = put_all(put_all(at, text._part_(done, found)), new)
        done, searched, most = found + len(old), found + max(len(old), 1), most - 1
    return put_all(at, text._part_(done, len(text)))


def _put_mapped(at: Any, text: Any, code: Any, method: str) -> Any:
    sources, results = comptime(tables.mapping(text.host_type, method))
    row = searching.count_up_to(sources, code) - 1
    if row < 0 or sources[row] != code:
        return text._put_(at, code)
    for result in results[row]:
        at = text._put_(at, result) if result else at
    return at


def _has_letter_beside(text: Any, position: Any, step: int) -> Any:
    """Whether a letter is next in this direction. As CPython does, it skips apostrophes and accents."""
    while 0 <= (position := position + step) < len(text):
        kind = searching.count_up_to(comptime(tables.word_parts()), text._code_(position) << 2 | 3)
        if (part := comptime(tables.word_parts())[kind - 1] & 3) != tables.SKIPPED:
            return part == tables.LETTER
    return False


@func
def put_in_case(at: Any, text: Any, method: str) -> Any:
    is_in_word = False
    for position in range(len(text)):
        code = text._code_(position)
        if method in ("title", "capitalize"):
            begins = not is_in_word
            is_in_word = method == "capitalize" or searching.is_cased(code, text.host_type)
            if begins:
                at = _put_mapped(at, text, code, "title")
                continue
        if text.host_type is str and method not in ("upper", "casefold") and code == _CAPITAL_SIGMA:
            is_last = _has_letter_beside(text, position, -1) and not _has_letter_beside(text, position, 1)
            at = text._put_(at, _FINAL_SIGMA + (not is_last))
        else:
            at = _put_mapped(at, text, code, "lower" if method in ("title", "capitalize") else method)
    return at


def _put_hex(at: Any, code: Any, digits: Any, like: Any) -> Any:
    for position in range(digits - 1, -1, -1):
        digit = code >> 4 * position & 15
        at = like._put_(at, digit + (ord("0") if digit < 10 else ord("a") - 10))
    return at


@func
def put_hex(at: Any, data: Any, like: Any) -> Any:
    for position in range(len(data)):
        at = _put_hex(at, data._code_(position), 2, like)
    return at


def _put_escape(at: Any, code: Any, like: Any) -> Any:
    letter, digits = (ord("x"), 2) if code < 1 << 8 else (ord("u"), 4) if code < 1 << 16 else (ord("U"), 8)
    return _put_hex(like._put_(like._put_(at, _BACKSLASH), letter), code, digits, like)


@func
def put_ascii(at: Any, text: Any) -> Any:
    for position in range(len(text)):
        code = text._code_(position)
        at = text._put_(at, code) if code < 128 else _put_escape(at, code, text)
    return at


@func
def put_repr(at: Any, text: Any, like: Any) -> Any:
    has_single, has_double = searching.has_code(text, ord("'")), searching.has_code(text, ord('"'))
    quote = ord('"') if has_single and not has_double else ord("'")
    at = like._put_(like._put_(at, ord("b")) if text.host_type is bytes else at, quote)
    for position in range(len(text)):
        code = text._code_(position)
        letter = {9: ord("t"), 10: ord("n"), 13: ord("r"), _BACKSLASH: _BACKSLASH}.get(code, 0)
        if letter or code == quote:
            at = like._put_(like._put_(at, _BACKSLASH), letter or code)
        elif 32 <= code < 127 if text.host_type is bytes else searching.passes(code, str, "isprintable"):
            at = like._put_(at, code)
        else:
            at = _put_escape(at, code, like)
    return like._put_(at, quote)
