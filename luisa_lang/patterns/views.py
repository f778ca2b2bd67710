"""The patterns themselves. Each is a length, and a way to compute the element at an index.

They are ordinary code of the language. Nothing is stored: composing them composes index arithmetic.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from luisa_lang import language as lc
from luisa_lang.extend import Strided, checked_index, noun, register_tree
from luisa_lang.language import Array, Vector, comptime, i32
from luisa_lang.patterns import borders, elements, sizes
from luisa_lang.patterns.sizes import MAX_LENGTH, refuse_if

ARRAYS = (Strided, np.ndarray)
_SEQUENCES = (list, tuple, range, Array, Vector)


class Pattern:
    """An array that is computed where it is read. In a kernel it has `len`, indexing and `for`."""

    def __init_subclass__(cls) -> None:
        register_tree(cls)

    def length(self) -> Any:
        """The number of elements. This also checks that the sizes which it is made from match."""
        raise NotImplementedError

    def at(self, index: Any) -> Any:
        """The element at an index, which must be in range."""
        raise NotImplementedError

    def row_length(self) -> Any:
        """The length of its elements, which are patterns."""
        return pattern(self.at(0)).length() if self.length() > 0 else 0

    # Going through it in order may be cheaper than indexing it, by carrying a state.

    def is_sequential(self) -> bool:
        return False

    def begin(self) -> Any:
        return ()

    def step(self, state: Any, index: Any) -> tuple[Any, Any]:
        """The next state, and the element."""
        return state, self.at(index)

    def __len__(self) -> Any:
        return self.length()

    def __getitem__(self, index: Any) -> Any:
        return self.at(checked_index(index, self.length()))

    def __iter__(self) -> Iterator[Any]:
        count, state = self.length(), self.begin()
        for index in comptime(range(count)) if sizes.is_unrolled(count) else range(count):
            state, item = self.step(state, index if sizes.is_unrolled(count) else i32(index))
            yield item


def is_rows(value: Any) -> bool:
    """Whether an element is itself a dimension of the result."""
    return isinstance(value, (Pattern, list, *ARRAYS))


def pattern(value: Any) -> Pattern:
    if isinstance(value, Pattern):
        return value
    if isinstance(value, _SEQUENCES):
        return Literal(value)
    if isinstance(value, ARRAYS) or hasattr(type(value), "__cuda_array_interface__"):
        return Source(value)
    raise TypeError(f"expected a pattern, a buffer, an array or a list, not {noun(value)}")


class Source(Pattern):
    def __init__(self, array: Any) -> None:
        self.array = array

    def length(self) -> Any:
        return sizes.known(len(self.array))

    def row_length(self) -> Any:
        return sizes.known(self.array.shape[1]) if self.array.ndim > 1 else super().row_length()

    def at(self, index: Any) -> Any:
        return self.array[index]


class Literal(Pattern):
    def __init__(self, values: Any) -> None:
        self.values = values

    def length(self) -> Any:
        return len(self.values)

    def at(self, index: Any) -> Any:
        return self.values[index] if len(self.values) else 0.0


class Generate(Pattern):
    def __init__(self, count: Any, function: Callable[[int], Any]) -> None:
        self.count, self.function = count, function

    def length(self) -> Any:
        count = sizes.known(self.count)
        refuse_if((count < 0) | (count > MAX_LENGTH), "cannot generate {} elements", count)
        return count

    def at(self, index: Any) -> Any:
        return self.function(int(index))


class Map(Pattern):
    def __init__(self, function: Callable[[Any], Any], source: Pattern) -> None:
        self.function, self.source = function, source

    def length(self) -> Any:
        return self.source.length()

    def at(self, index: Any) -> Any:
        return self.function(self.source.at(index))

    def is_sequential(self) -> bool:
        return self.source.is_sequential()

    def begin(self) -> Any:
        return self.source.begin()

    def step(self, state: Any, index: Any) -> tuple[Any, Any]:
        state, item = self.source.step(state, index)
        return state, self.function(item)


class Zip(Pattern):
    def __init__(self, sources: tuple[Pattern, ...]) -> None:
        self.sources = sources

    def length(self) -> Any:
        first, *others = [source.length() for source in self.sources]
        for other in others:
            refuse_if(other != first, "zip needs equal lengths, not {} and {}", first, other)
        return first

    def at(self, index: Any) -> Any:
        return tuple([source.at(index) for source in self.sources])

    def is_sequential(self) -> bool:
        return any(source.is_sequential() for source in self.sources)

    def begin(self) -> Any:
        return tuple([source.begin() for source in self.sources])

    def step(self, state: Any, index: Any) -> tuple[Any, Any]:
        steps = [source.step(own, index) for source, own in zip(self.sources, state, strict=True)]
        return tuple([own for own, _ in steps]), tuple([item for _, item in steps])


class Scan(Pattern):
    def __init__(self, function: Callable[[Any, Any], Any], initial: Any, source: Pattern) -> None:
        self.function, self.initial, self.source = function, initial, source

    def length(self) -> Any:
        return self.source.length()

    def at(self, index: Any) -> Any:
        state = self.begin()
        for position in range(index + 1):
            state, _ = self.step(state, i32(position))
        return state[1]

    def is_sequential(self) -> bool:
        return True

    def begin(self) -> Any:
        return self.source.begin(), self.initial

    def step(self, state: Any, index: Any) -> tuple[Any, Any]:
        inner, item = self.source.step(state[0], index)
        total = self.function(state[1], item)
        return (inner, total), total


class Window(Pattern):
    def __init__(self, source: Pattern, first: Any, count: Any) -> None:
        self.source, self.first, self.count = source, first, count

    def length(self) -> Any:
        return self.count

    def row_length(self) -> Any:
        return self.source.row_length()

    def at(self, index: Any) -> Any:
        return self.source.at(self.first + index)


class Slide(Pattern):
    def __init__(self, size: Any, stride: Any, source: Pattern) -> None:
        self.size, self.stride, self.source = size, stride, source

    def length(self) -> Any:
        size, stride, total = self.row_length(), sizes.specialised(self.stride), self.source.length()
        is_wrong = (size < 1) | (stride < 1)
        refuse_if(is_wrong, "a size and a step must be at least 1, not {} and {}", size, stride)
        count, rest = divmod(total - size + stride, stride)
        text = "a length of {} does not divide into pieces of {} that are {} apart"
        refuse_if((count < 0) | (rest != 0), text, total, size, stride)
        return count

    def row_length(self) -> Any:
        return sizes.specialised(self.size)

    def at(self, index: Any) -> Any:
        return Window(self.source, index * sizes.specialised(self.stride), self.row_length())


class Join(Pattern):
    def __init__(self, source: Pattern) -> None:
        self.source = source

    def length(self) -> Any:
        rows, columns = self.source.length(), self.source.row_length()
        refuse_if(rows * columns > MAX_LENGTH, "cannot join {} rows of {}: that is too long", rows, columns)
        return rows * columns

    def at(self, index: Any) -> Any:
        row, column = divmod(index, lc.max(self.source.row_length(), 1))
        return _row(self.source, row).at(column)


def _row(source: Pattern, index: Any) -> Pattern:
    row = pattern(source.at(index))
    mine, usual = row.length(), source.row_length()
    refuse_if((mine != usual) & (source.length() > 0), "the rows differ in length: {} and {}", usual, mine)
    return row


class Transpose(Pattern):
    def __init__(self, source: Pattern) -> None:
        self.source = source

    def length(self) -> Any:
        return self.source.row_length()

    def row_length(self) -> Any:
        return self.source.length()

    def at(self, index: Any) -> Any:
        return Column(self.source, index)


class Column(Pattern):
    def __init__(self, source: Pattern, index: Any) -> None:
        self.source, self.index = source, index

    def length(self) -> Any:
        return self.source.length()

    def at(self, index: Any) -> Any:
        return _row(self.source, index).at(self.index)


class Pad(Pattern):
    def __init__(self, left: Any, right: Any, source: Pattern, mode: str) -> None:
        self.left, self.right, self.source, self.mode = left, right, source, mode

    def length(self) -> Any:
        left, right, count = sizes.specialised(self.left), sizes.specialised(self.right), self.source.length()
        is_wrong = (left < 0) | (right < 0) | ((count == 0) & (left + right > 0))
        is_wrong |= left + count + right > MAX_LENGTH
        refuse_if(is_wrong, "cannot pad a length of {} by {} and {}", count, left, right)
        return left + count + right

    def row_length(self) -> Any:
        return self.source.row_length()

    def at(self, index: Any) -> Any:
        index -= sizes.specialised(self.left)
        inside = borders.within(index, self.source.length(), self.mode)
        item = self.source.at(inside)
        return _zero_unless(inside == index, item) if self.mode == "zero" else item


def _zero_unless(condition: Any, item: Any) -> Any:
    if isinstance(item, tuple):
        return tuple([_zero_unless(condition, part) for part in item])
    if is_rows(item):
        return Map(lambda part: _zero_unless(condition, part), pattern(item))
    return elements.zero_unless(condition, item)


def as_pattern(arrays: Any) -> Pattern:
    """The pattern that gave this result."""
    return Zip(tuple(map(as_pattern, arrays))) if isinstance(arrays, tuple) else Source(arrays)
