"""Functions that read strings."""

from typing import Any

from luisa_lang.language import comptime, func
from luisa_lang.strings import tables


@func
def matches(text: Any, first: Any, part: Any) -> Any:
    """Whether `part` occurs at `first`. The text must be long enough to hold it there."""
    return all(text._code_(first + position) == part._code_(position) for position in range(len(part)))


@func
def order(one: Any, other: Any) -> Any:
    """Compare two strings. The result is negative, zero or positive."""
    for position in range(min(len(one), len(other))):
        if difference := one._code_(position) - other._code_(position):
            return difference
    return len(one) - len(other)


@func
def find(text: Any, part: Any, start: Any, end: Any, step: int) -> Any:
    """Where `part` first occurs between `start` and `end`, or last with a step of -1. If nowhere, -1."""
    last = end - len(part)
    for first in range(start, last + 1) if step > 0 else range(last, start - 1, -1):
        if matches(text, first, part):
            return first
    return -1


@func
def has_code(text: Any, code: Any) -> Any:
    return any(text._code_(position) == code for position in range(len(text)))


def count_up_to(ascending: Any, code: Any) -> Any:
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ascending[middle] <= code else (low, middle)
    return low


@func
def passes(code: Any, cls: type, test: str) -> Any:
    return count_up_to(comptime(tables.edges(cls, test)), code) & 1 == 1


def is_cased(code: Any, cls: type) -> Any:
    return passes(code, cls, "islower") or passes(code, cls, "istitle")


@func
def count_passing(text: Any, test: str) -> Any:
    return sum(passes(text._code_(position), text.host_type, test) for position in range(len(text)))


def is_among(text: Any, position: Any, characters: Any) -> Any:
    """Whether the character at this position is one of these. None stands for white space."""
    code = text._code_(position)
    return passes(code, text.host_type, "isspace") if characters is None else has_code(characters, code)


@func
def skip(text: Any, position: Any, step: int, characters: Any, is_wanted: bool) -> Any:
    """Move past the characters that are among these, or that are not. A position lies between two."""
    while (position < len(text) if step > 0 else position > 0) and (
        is_among(text, position - (step < 0), characters) == is_wanted
    ):
        position += step
    return position
