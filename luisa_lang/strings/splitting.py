"""Functions that write the items of a list of strings, as `writers` write characters."""

from typing import Any

from luisa_lang.heap import memory
from luisa_lang.language import func
from luisa_lang.strings.searching import find, has_code, skip

_RETURN, _NEWLINE = 13, 10


def _put_part(at: Any, text: Any, one: Any, other: Any) -> Any:
    part = text._part_(min(one, other), max(one, other))
    return memory.put(memory.put(at, part._address_, int), len(part), int)


@func
def put_separated(at: Any, text: Any, separator: Any, most: Any, step: int) -> Any:
    """Split at a separator: from the start, or with a step of -1 from the end."""
    position, last = (0, len(text)) if step > 0 else (len(text), 0)
    while most != 0:
        start, end = (position, last)[::step]
        if (found := find(text, separator, start, end, step)) < 0:
            break
        near, far = (found, found + len(separator))[::step]
        at, position, most = _put_part(at, text, position, near), far, most - (most > 0)
    return _put_part(at, text, position, last)


@func
def put_words(at: Any, text: Any, most: Any, step: int) -> Any:
    position, last = (0, len(text)) if step > 0 else (len(text), 0)
    while (position := skip(text, position, step, None, True)) != last:
        beyond = skip(text, position, step, None, False) if most != 0 else last
        at, position, most = _put_part(at, text, position, beyond), beyond, most - (most > 0)
    return at


@func
def put_lines(at: Any, text: Any, breaks: Any, keeps_ends: Any) -> Any:
    first = position = 0
    while position < len(text):
        code, end, position = text._code_(position), position, position + 1
        if has_code(breaks, code):
            position += code == _RETURN and position < len(text) and text._code_(position) == _NEWLINE
            at, first = _put_part(at, text, first, position if keeps_ends else end), position
    return _put_part(at, text, first, position) if first < position else at
