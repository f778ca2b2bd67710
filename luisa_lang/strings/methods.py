"""The operators and methods of run-time strings."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any, Self

from luisa_lang.extend import kind_of, run_time
from luisa_lang.heap import memory
from luisa_lang.heap.containers import List
from luisa_lang.language import u8, u32
from luisa_lang.strings import encodings, searching, splitting, writers
from luisa_lang.strings.base import Characters


def _comparison(holds: Callable[[Any, Any], Any]) -> Any:
    def compare(self: StringMethods, other: Any) -> Any:
        return holds(searching.order(self, self._from_(other)), 0) if self._admits_(other) else NotImplemented

    return compare


def _test(name: str) -> Any:
    return lambda self: searching.count_passing(self, name) == len(self) > 0


def _in_case(method: str) -> Any:
    return lambda self: self._written_(writers.put_in_case, self, method)


def _number(value: Any) -> Any:
    """An integer as a run-time one, so that its value does not select another copy of a function."""
    return run_time(operator.index(value))


class StringMethods(Characters):
    _space: Any
    _line_breaks: Any

    def __len__(self) -> Any:
        return self._length_()

    def __eq__(self, other: Any) -> Any:  # type: ignore[override]
        if not self._admits_(other):
            return False
        other = self._from_(other)
        return len(self) == len(other) and searching.matches(self, _number(0), other)

    def __ne__(self, other: Any) -> Any:  # type: ignore[override]
        return not self.__eq__(other)

    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __add__(self, other: Any) -> Self:
        return self._plus_(other)

    def __radd__(self, other: Any) -> Self:
        return self._from_(other)._plus_(self)

    def __mul__(self, times: Any) -> Self:
        times = min(max(_number(times), 0), memory.heap().heap_size + 1)
        result = self._allocated_(len(self) * times)
        for copy in range(times if self else 0):
            writers.put_all(result._address_ + copy * len(self) * self._width_, self)
        return result

    __rmul__ = __mul__

    def __contains__(self, part: Any) -> Any:
        return self.find(part) >= 0

    # Searching

    def _needle(self, part: Any) -> Self:
        return self._from_(part)

    def _bounds(self, start: Any, end: Any) -> tuple[Any, Any]:
        start, end = _number(0 if start is None else start), _number(len(self) if end is None else end)
        start, end = (max(bound + len(self), 0) if bound < 0 else bound for bound in (start, end))
        return min(start, len(self) + 1), min(end, len(self))

    def find(self, part: Any, start: Any = None, end: Any = None, /) -> Any:
        return searching.find(self, self._needle(part), *self._bounds(start, end), 1)

    def rfind(self, part: Any, start: Any = None, end: Any = None, /) -> Any:
        return searching.find(self, self._needle(part), *self._bounds(start, end), -1)

    def index(self, *args: Any) -> Any:
        return _found(self.find(*args))

    def rindex(self, *args: Any) -> Any:
        return _found(self.rfind(*args))

    def count(self, part: Any, start: Any = None, end: Any = None, /) -> Any:
        part, (start, end), count = self._needle(part), self._bounds(start, end), 0
        while (found := searching.find(self, part, start, end, 1)) >= 0:
            start, count = found + max(len(part), 1), count + 1
        return count

    def _has_at_edge(self, parts: Any, bounds: tuple[Any, Any], is_at_end: bool) -> Any:
        start, end = bounds
        for part in parts if isinstance(parts, tuple) else (parts,):
            wanted = self._from_(part)
            first = end - len(wanted) if is_at_end else start
            if end - start >= len(wanted) and searching.matches(self, first, wanted):
                return True
        return False

    def startswith(self, prefix: Any, start: Any = None, end: Any = None, /) -> Any:
        return self._has_at_edge(prefix, self._bounds(start, end), False)

    def endswith(self, suffix: Any, start: Any = None, end: Any = None, /) -> Any:
        return self._has_at_edge(suffix, self._bounds(start, end), True)

    # Parts, which take no room

    def lstrip(self, characters: Any = None, /) -> Self:
        among = None if characters is None else self._from_(characters)
        return self._part_(searching.skip(self, _number(0), 1, among, True), len(self))

    def rstrip(self, characters: Any = None, /) -> Self:
        among = None if characters is None else self._from_(characters)
        return self._part_(0, searching.skip(self, len(self), -1, among, True))

    def strip(self, characters: Any = None, /) -> Self:
        return self.lstrip(characters).rstrip(characters)

    def removeprefix(self, prefix: Any, /) -> Self:
        prefix = self._from_(prefix)
        return self._part_(len(prefix) if self.startswith(prefix) else 0, len(self))

    def removesuffix(self, suffix: Any, /) -> Self:
        suffix = self._from_(suffix)
        return self._part_(0, len(self) - (len(suffix) if self.endswith(suffix) else 0))

    def _separator(self, separator: Any) -> Self:
        found = self._from_(separator)
        memory.fail_if(len(found) == 0, lambda: ValueError("empty separator"))
        return found

    def _around(self, found: Any, length: Any, otherwise: Any) -> tuple[Self, Self, Self]:
        first, beyond = (found, found + length) if found >= 0 else (otherwise, otherwise)
        return self._part_(0, first), self._part_(first, beyond), self._part_(beyond, len(self))

    def partition(self, separator: Any, /) -> tuple[Self, Self, Self]:
        separator = self._separator(separator)
        return self._around(self.find(separator), len(separator), len(self))

    def rpartition(self, separator: Any, /) -> tuple[Self, Self, Self]:
        separator = self._separator(separator)
        return self._around(self.rfind(separator), len(separator), 0)

    # Lists

    def _listed(self, writer: Callable[..., Any], *args: Any) -> Any:
        parts: Any = List[self.host_type]()  # type: ignore[name-defined]
        return parts._adopt_(*memory.written_by(writer, self, *args))

    def _split(self, separator: Any, most: Any, step: int) -> Any:
        if separator is None:
            return self._listed(splitting.put_words, _number(most), step)
        return self._listed(splitting.put_separated, self._separator(separator), _number(most), step)

    def split(self, sep: Any = None, maxsplit: Any = -1) -> Any:
        return self._split(sep, maxsplit, 1)

    def rsplit(self, sep: Any = None, maxsplit: Any = -1) -> Any:
        parts = self._split(sep, maxsplit, -1)
        parts.reverse()
        return parts

    def splitlines(self, keepends: Any = False) -> Any:
        return self._listed(splitting.put_lines, self._from_(self._line_breaks), bool(keepends))

    def join(self, parts: Iterable[Any], /) -> Self:
        """The result's capacity doubles if the parts come from a generator that allocates in between."""
        result, room, is_first = self._allocated_(0), 0, True
        for given in parts:
            part = self._from_(given)
            separator, is_first = self._part_(0, 0 if is_first else len(self)), False
            count = len(result) + len(separator) + len(part)
            if count > room and result._address_ + room * self._width_ == memory.top():
                room = count
                memory.claim(result._address_ + room * self._width_)
            elif count > room:
                room = max(count, 2 * len(result))
                moved = self._allocated_(room)
                writers.put_all(moved._address_, result)
                result = moved._part_(0, len(result))
            writers.put_all(writers.put_all(result._address_ + len(result) * self._width_, separator), part)
            result = result._part_(0, count)
        return result

    # New strings

    def replace(self, old: Any, new: Any, count: Any = -1, /) -> Self:
        return self._written_(writers.put_replaced, self, self._from_(old), self._from_(new), _number(count))

    upper, lower, swapcase = _in_case("upper"), _in_case("lower"), _in_case("swapcase")
    capitalize, title = _in_case("capitalize"), _in_case("title")

    def _padded(self, before: Any, after: Any, fill: Any) -> Self:
        fill = self._from_(self._space if fill is None else fill)
        memory.fail_if(len(fill) != 1, lambda: TypeError("the fill must be exactly one character long"))
        result = self._allocated_(before + len(self) + after)
        writers.put_padded(result._address_, self, fill._code_(0), _number(before), _number(after))
        return result

    def _missing(self, width: Any) -> Any:
        return max(_number(width), len(self)) - len(self)

    def _aligned_(self, width: Any, fill: Any, align: str) -> Self:
        missing = self._missing(width)
        before = {"<": 0, ">": missing, "^": missing // 2}[align]
        return self._padded(before, missing - before, fill)

    def ljust(self, width: Any, fill: Any = None, /) -> Self:
        return self._aligned_(width, fill, "<")

    def rjust(self, width: Any, fill: Any = None, /) -> Self:
        return self._aligned_(width, fill, ">")

    def center(self, width: Any, fill: Any = None, /) -> Self:
        missing = self._missing(width)
        before = missing // 2 + (missing & _number(width) & 1)  # as CPython rounds
        return self._padded(before, missing - before, fill)

    def zfill(self, width: Any, /) -> Self:
        result = self.rjust(width, "0" if self.host_type is str else b"0")
        if len(result) > len(self) > 0 and self._code_(0) in (ord("+"), ord("-")):
            self._put_(result._address_, self._code_(0))
            self._put_(result._address_ + (len(result) - len(self)) * self._width_, ord("0"))
        return result

    # Tests

    isalnum, isalpha, isdigit, isspace = map(_test, ["isalnum", "isalpha", "isdigit", "isspace"])

    def isascii(self) -> Any:
        return all(self._code_(position) < 128 for position in range(len(self)))

    def islower(self) -> Any:
        return searching.count_passing(self, "islower") > 0 == searching.count_passing(self, "istitle")

    def isupper(self) -> Any:
        capitals = searching.count_passing(self, "isupper")
        titles = searching.count_passing(self, "istitle")
        return titles == capitals > 0 == searching.count_passing(self, "islower")

    def istitle(self) -> Any:
        has_word = is_in_word = False
        for position in range(len(self)):
            is_capital = searching.passes(self._code_(position), self.host_type, "istitle")
            is_small = searching.passes(self._code_(position), self.host_type, "islower")
            if is_capital if is_in_word else is_small:
                return False
            is_in_word, has_word = is_capital or is_small, has_word or is_capital
        return has_word


def _found(position: Any) -> Any:
    if position < 0:
        raise ValueError("substring not found")
    return position


class Str(StringMethods):
    host_type, _kind, _width_ = str, u32, 4
    _space, _line_breaks = " ", "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"

    isdecimal, isnumeric = _test("isdecimal"), _test("isnumeric")
    casefold = _in_case("casefold")

    def isprintable(self) -> Any:
        return searching.count_passing(self, "isprintable") == len(self)

    def encode(self, encoding: str = "utf-8", errors: str = "strict") -> Any:
        return encodings.encode(self, Bytes._from_(b""), encoding, errors)


class Bytes(StringMethods):
    host_type, _kind, _width_ = bytes, u8, 1
    _space, _line_breaks = b" ", b"\n\r"

    def _needle(self, part: Any) -> Self:
        if not kind_of(part):
            return self._from_(part)
        memory.fail_if(not 0 <= part < 256, lambda: ValueError("byte must be in range(0, 256)"))
        return self._from_(bytes(range(256)))._part_(_number(part), _number(part) + 1)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> Any:
        return encodings.decode(self, Str._from_(""), encoding, errors)

    def hex(self) -> Any:
        return Str._written_(writers.put_hex, self, Str._from_(""))
