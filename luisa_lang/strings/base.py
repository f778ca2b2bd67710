"""A run-time string is an address in the heap, and a length. A `str` takes four bytes for each character."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Self

from bytecode_frontend.errors import compile_error_like
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.shapes import chosen, options_of
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast, run_time
from bytecode_frontend.values.indexing import Indexable, checked_index
from bytecode_frontend.values.numbers import TYPED, Kind, Number
from bytecode_frontend.values.text import String, Text, noun
from lowering.ir.nodes import MessageField, Value
from luisa_lang.heap import memory
from luisa_lang.strings import writers
from luisa_lang.types.strided import KernelView, span_of

runs_natively(__name__)


class Characters(String, Indexable):
    _kind: ClassVar[Kind]
    _size: ClassVar[int]
    advice = "See the manual's page on strings for what a kernel can do with one."

    @property
    def _at(self) -> Any:
        return self._words_[0]

    def _length_(self) -> Any:
        return run_time(self._words_[1])

    def _code(self, position: Any) -> Any:
        """Unchecked."""
        return cast(memory.load(self._at + position * self._size, self._kind), int)

    def _part(self, first: Any, beyond: Any) -> Self:
        return type(self)(self._at + first * self._size, beyond - first, born=self._born_)

    def _codes(self) -> KernelView:
        return memory.view(self._kind, self._at, (self._length_(),))

    @classmethod
    def _put(cls, at: Any, code: Any) -> Any:
        return memory.put(at, code, cls._kind)

    @classmethod
    def _written(cls, writer: Callable[..., Any], *args: Any) -> Self:
        at, size = memory.written_by(writer, *args)
        return cls(at, size // cls._size)

    @classmethod
    def _allocated(cls, count: Any) -> Self:
        return cls(memory.allocate(count, cls._size), count)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            position = cast(checked_index(index, self._length_()), int)
            return self._part(position, position + 1) if self.host_type is str else self._code(position)
        first, count, step = span_of(index, self._length_())
        if index.step is None:
            return self._part(first, first + count)
        return self._written(writers.put_strided, self, run_time(first), count, run_time(step))

    # From what the evaluator has

    @classmethod
    def _admits_(cls, value: Any) -> bool:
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
        if isinstance(value, Text):
            first, *rest = _pieces(value)
            return (
                cls._piece(first) if not rest and not _is_number(first) else cls._from_("")._extended(value)
            )
        data = value.encode("utf-32-le", "surrogatepass") if isinstance(value, str) else value
        return cls(memory.heap().constant(data), len(value), born=0)

    @classmethod
    def _piece(cls, piece: Any) -> Self:
        if not isinstance(piece, tuple):
            return cls._from_(piece)
        field, value = piece
        return cls._from_(Choice(_number(field, value), list(field.choices)))

    def _extended(self, other: Any) -> Self:
        """`self + other`. The last string in the heap grows where it is, so that a loop of `+=` is linear."""
        call, pieces = evaluator().call, _pieces(other) if isinstance(other, Text) else [other]
        at, cursor = call(writers.reopen, self)
        for piece in pieces:
            if _is_number(piece):
                cursor = call(writers.put_number, cursor, _number(*piece), piece[0].spec, self)
            else:
                cursor = call(writers.put_all, cursor, self._piece(piece))
        memory.claim(cursor)
        return type(self)(at, (cursor - at) // self._size)


def _pieces(text: Text) -> list[Any]:
    return [piece for piece in text.pieces() if not isinstance(piece, str) or piece] or [""]


def _is_number(piece: Any) -> bool:
    return isinstance(piece, tuple) and not piece[0].choices


def _number(field: MessageField, value: Value) -> Number:
    return Number(value, TYPED.get(field.type, bool))
