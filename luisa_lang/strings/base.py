"""A run-time string is an address in the heap, and a length. A `str` takes four bytes for each character."""

import re
from collections.abc import Callable
from typing import Any, ClassVar, Self

from luisa_lang import extend
from luisa_lang.extend import Element, Strided, array_at, call, cast, run_time, runs_natively, span_of
from luisa_lang.heap import memory
from luisa_lang.strings import writers

runs_natively(__name__)


_SPEC = re.compile(r"(?:(.)?([<>^]))?(0)?(\d*)(?:\.(\d+))?s?", re.DOTALL)


class Characters(extend.StringHandle):
    """Kernels see a string, so the names that this package uses on one are spelled `_like_this_`."""

    _kind: ClassVar[Element]
    _width_: ClassVar[int]
    advice = "See the manual's page on strings for what a kernel can do with one."

    @property
    def _address_(self) -> Any:
        return self._words_[0]

    def _length_(self) -> Any:
        return run_time(self._words_[1])

    def _code_(self, position: Any) -> Any:
        return cast(memory.load(self._address_ + position * self._width_, self._kind), int)

    def _part_(self, first: Any, beyond: Any) -> Self:
        return type(self)(self._address_ + first * self._width_, beyond - first, born=self._born_)

    def _codes_(self) -> Strided:
        return array_at(self._kind, memory.place(self._address_), (self._length_(),))

    @classmethod
    def _put_(cls, at: Any, code: Any) -> Any:
        return memory.put(at, code, cls._kind)

    @classmethod
    def _written_(cls, writer: Callable[..., Any], *args: Any) -> Self:
        at, size = memory.written_by(writer, *args)
        return cls(at, size // cls._width_)

    @classmethod
    def _allocated_(cls, count: Any) -> Self:
        return cls(memory.allocate(count, cls._width_), count)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            position = cast(extend.checked_index(index, self._length_()), int)
            return self._part_(position, position + 1) if self.host_type is str else self._code_(position)
        first, count, step = span_of(index, self._length_())
        if index.step is None:
            return self._part_(first, first + count)
        return self._written_(writers.put_strided, self, run_time(first), count, run_time(step))

    @classmethod
    def _constant_(cls, value: Any) -> Self:
        data = value.encode("utf-32-le", "surrogatepass") if isinstance(value, str) else value
        return cls(memory.heap().constant(data), len(value), born=0)

    def _extended_(self, pieces: list[Any]) -> Self:
        """The last string in the heap grows where it is, so that a loop of `+=` takes linear time."""
        at, cursor = call(writers.reopen, self)
        for piece in pieces:
            if isinstance(piece, tuple):
                cursor = call(writers.put_number, cursor, *piece, self)
            else:
                cursor = call(writers.put_all, cursor, self._from_(piece))
        memory.claim(cursor)
        return type(self)(at, (cursor - at) // self._width_)

    def _quoted_(self) -> str:
        """Nearly its `repr`, for a fault's message."""
        return f"{'b' * (self.host_type is bytes)}'{self._placeholder()}'"

    def __repr__(self) -> str:
        like: Any = self.classes[str]._from_("")
        return str(like._written_(writers.put_repr, self, like))

    def __str__(self) -> str:
        return self._placeholder() if self.host_type is str else repr(self)

    def __format__(self, spec: str) -> str:  # type: ignore[override]
        format(self.host_type(), spec)  # raises what Python would
        if not (spec and (found := _SPEC.fullmatch(spec))):
            return str(self)
        fill, align, zero, width, precision = found.groups("")
        text: Any = self[: int(precision)] if precision else self
        return str(call(text._aligned_, int(width or 0), fill or zero or " ", align or "<"))
