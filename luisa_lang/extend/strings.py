"""The compiler's half of run-time strings: making them of constants and f-strings, and printing them."""

from collections.abc import Iterator
from typing import Any, Self

from bytecode_frontend.errors import compile_error_like
from bytecode_frontend.evaluation.leaf_shapes import chosen, options_of
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.markers import runs_natively, skip_arithmetic_checks
from bytecode_frontend.values.arithmetic import run_time
from bytecode_frontend.values.indexing import Indexable
from bytecode_frontend.values.kinds import TYPED
from bytecode_frontend.values.numbers import Number
from bytecode_frontend.values.text import PACKED, PACKED_BITS, String, Text, noun, placeholder, write
from lowering.ir.nodes import MessageField
from lowering.ir.types import BOOL, I64
from luisa_lang.extend.calls import call
from luisa_lang.functions import func

runs_natively(__name__)
skip_arithmetic_checks(__package__)

# Printed lines and faults carry only numbers, so a string travels in records of these.
_WORDS, _IN_A_WORD = 8, 3
_IN_A_RECORD = _WORDS * _IN_A_WORD


class StringHandle(String, Indexable):
    """The subclass whose `host_type` is `str` or `bytes` becomes what kernels have for that type."""

    def __init_subclass__(cls) -> None:
        if "host_type" in vars(cls):
            String.classes[cls.host_type] = cls

    @classmethod
    def _constant_(cls, value: Any) -> Self:
        """A string with the contents of a Python one."""
        raise NotImplementedError

    def _code_(self, position: Any) -> Any:
        """The character or byte at a position, as an int. The position is not checked."""
        raise NotImplementedError

    def _extended_(self, pieces: list[Any]) -> Self:
        """This string and then the pieces. Each is what `_from_` takes, or a number and its format."""
        raise NotImplementedError

    @classmethod
    def _admits_(cls, value: object) -> bool:
        classes = (cls, cls.host_type, *([Text] if cls.host_type is str else []))
        return all(isinstance(option, classes) for option in options_of(value))

    @classmethod
    def _from_(cls, value: Any) -> Self:
        if not cls._admits_(value):
            raise compile_error_like(TypeError)(f"expected {cls.host_type.__name__}, not {noun(value)}")
        if isinstance(value, cls):
            return value
        if isinstance(value, Choice):
            columns = zip(*(cls._from_(option)._words_ for option in value.options), strict=True)
            return cls(*(chosen(value, list(column)) for column in columns), born=0)
        if not isinstance(value, Text):
            return cls._constant_(value)
        first, *rest = pieces_of(value)
        is_one_string = not rest and type(first) is not tuple
        return cls._from_(first) if is_one_string else cls._from_("")._extended_([first, *rest])

    def _plus_(self, other: object) -> Self:
        """`self + other`. An f-string is written straight after this string."""
        return self._extended_([*pieces_of(other)] if isinstance(other, Text) else [other])

    def _print_(self) -> None:
        call(print_records, self)

    def _abridged_(self) -> str:
        is_cut = self._length_() > 2 * _IN_A_RECORD
        dots = placeholder(MessageField(BOOL, "", ("", "...")), lambda: is_cut.ir)
        return _record(self, 0) + _record(self, _IN_A_RECORD) + dots


def pieces_of(text: Text) -> Iterator[Any]:
    """The parts of an f-string: strings, choices among constants, and numbers paired with their formats."""
    for piece in text.pieces():
        if isinstance(piece, tuple):
            field, number = piece[0], Number(piece[1], TYPED.get(piece[0].type, bool))
            yield Choice(number, list(field.choices)) if field.choices else (number, field.spec)
        elif not isinstance(piece, str) or piece:
            yield piece


def _record(text: StringHandle, first: Any) -> str:
    words = call(words_from, text, run_time(first))
    return "".join(placeholder(MessageField(I64, PACKED), lambda word=word: word.ir) for word in words)  # type: ignore[misc]


@func
def words_from(text: Any, first: Any) -> tuple[Any, ...]:
    words = [0] * _WORDS
    for offset in range(min(_IN_A_RECORD, len(text) - first)):
        words[offset // _IN_A_WORD] |= (text._code_(first + offset) + 1) << offset % _IN_A_WORD * PACKED_BITS
    return tuple(words)


@func
def print_records(text: Any) -> None:
    for first in range(0, len(text), _IN_A_RECORD):
        write(_record(text, first))
