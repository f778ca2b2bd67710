"""Printed lines and faults carry only numbers, so a string travels as numbers of three characters each."""

from typing import Any

from bytecode_frontend.values.text import PACKED_BITS, write
from luisa_lang.functions import func

_WORDS, _IN_A_WORD = 8, 3
CHARACTERS = _WORDS * _IN_A_WORD


@func
def words_from(text: Any, first: Any) -> tuple[Any, ...]:
    words = [0] * _WORDS
    for offset in range(min(CHARACTERS, len(text) - first)):
        words[offset // _IN_A_WORD] |= (text._code(first + offset) + 1) << offset % _IN_A_WORD * PACKED_BITS
    return tuple(words)


@func
def print_records(text: Any) -> None:
    for first in range(0, len(text), CHARACTERS):
        write(text._record(first))
