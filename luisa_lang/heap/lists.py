"""A list's methods, as a kernel runs them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, Self

from luisa_lang.heap import items, memory, sorting
from luisa_lang.heap.headers import ListHeader, holds_container, list_of
from luisa_lang.heap.moving import move
from luisa_lang.heap.scopes import heap_scope
from luisa_lang.language import CompileError, i32

_LEAST_CAPACITY = 4


def _comparison(holds: Callable[[Any, Any], Any]) -> Any:
    def compare(self: KernelList, other: Any) -> Any:
        if not isinstance(other, list):
            return NotImplemented
        if (count := self._agreeing(other)) < min(len(self), len(other)):
            return holds(self._get_(count), other[count])
        return holds(len(self), len(other))

    return compare


class KernelList(ListHeader):
    def __len__(self) -> Any:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        position = 0
        while position < self._count:  # the loop may append
            yield self._get_(position)
            position += 1

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, slice):
            raise CompileError("a kernel cannot assign to a slice of an lc.List", "Use `del` and `insert`.")
        self._set(self._position(index), value)

    def __delitem__(self, index: Any) -> None:
        if not isinstance(index, slice):
            self.pop(index)
        elif index.step is None:
            self._drop(*self._span(index)[:2])
        else:
            raise CompileError("a kernel cannot delete a slice with a step", "Delete the items one by one.")

    def __eq__(self, other: Any) -> Any:  # type: ignore[override]
        return isinstance(other, list) and len(self) == len(other) and self._agreeing(other) == len(self)

    def __ne__(self, other: Any) -> Any:  # type: ignore[override]
        return not self == other

    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def _agreeing(self, other: Any) -> Any:
        """How many items at the start are equal."""
        count = 0
        for item in other:
            if count == len(self) or self._get_(count) != item:
                break
            count += 1
        return count

    def __add__(self, other: Any) -> Self:
        return self.copy().__iadd__(other) if isinstance(other, list) else NotImplemented

    def __radd__(self, other: Any) -> Self:
        return self._empty_().__iadd__(other).__iadd__(self) if isinstance(other, list) else NotImplemented

    def __iadd__(self, other: Any) -> Self:
        self.extend(other)
        return self

    def __mul__(self, times: Any) -> Self:
        return self.copy().__imul__(times)

    __rmul__ = __mul__

    def __imul__(self, times: Any) -> Self:
        count, size = self._count, items.size(self._item_)
        total = count * min(max(operator.index(times), 0), memory.heap().heap_size + 1)
        data = memory.allocate(total, size)
        for first in range(0, total, max(count, 1)):
            move(data + first * size, self._data, count, self._item_)
        self._data, self._count, self._capacity = data, total, total
        memory.pin(self._at)
        return self

    def _shown(self) -> Any:
        return f"[{items.comma().join(repr(item) for item in self)}]"

    def _copied(self) -> Self:
        return self._sliced(0, self._count, 1)

    def _sliced(self, first: Any, count: Any, step: Any) -> Self:
        return KernelList._take_items(self._empty_(), self, first, count, step)

    def _take_items(self, source: Self, first: Any, count: Any, step: Any) -> Self:
        self._data, self._count, self._capacity = (
            memory.allocate(count, items.size(self._item_)),
            count,
            count,
        )
        for position in range(count):
            move(self._address_(position), source._address_(first + position * step), 1, self._item_)
        return self

    def _make_room(self) -> None:
        """Make room for one more item. The last allocation in the heap grows where it is."""
        count, size = self._count, items.size(self._item_)
        if count == self._capacity:
            if count > 0 and self._address_(count) == memory.top():
                memory.claim(self._address_(count + 1))
                self._capacity = count + 1
            else:
                self._capacity = max(2 * count, _LEAST_CAPACITY)
                data = memory.allocate(self._capacity, size)
                move(data, self._data, count, self._item_)
                self._data = data
            memory.pin(self._at)

    def append(self, value: Any, /) -> None:
        value = items.converted(self._item_, value)
        self._make_room()
        self._set(self._count, value)
        self._count += 1

    def extend(self, values: Any, /) -> None:
        is_in_heap = isinstance(values, list) and holds_container(values)
        for value in (values[n] for n in range(len(values))) if is_in_heap else values:  # it may be this list
            self.append(value)

    def insert(self, index: Any, value: Any, /) -> None:
        value, index, count = items.converted(self._item_, value), operator.index(index), self._count
        position = min(max(index + count if index < 0 else index, 0), count)
        self._make_room()
        move(self._address_(position + 1), self._address_(position), count - position, self._item_)
        self._set(position, value)
        self._count += 1

    def pop(self, index: Any = -1, /) -> Any:
        if self._count == 0:
            raise IndexError("pop from empty list")
        position = self._position(index)
        value = self._get_(position)
        self._drop(position, 1)
        return value

    def _drop(self, first: Any, count: Any) -> None:
        self._count -= count
        move(self._address_(first), self._address_(first + count), self._count - first, self._item_)

    def remove(self, value: Any, /) -> None:
        self.pop(self.index(value))

    def clear(self) -> None:
        self._count = 0

    def index(self, value: Any, start: Any = 0, stop: Any = None, /) -> Any:
        first, count, _ = self._span(slice(start, stop))
        for position in range(first, first + count):
            if self._get_(position) == value:
                return position
        raise ValueError("this value is not in the list")

    def count(self, value: Any, /) -> Any:
        return sum(1 for item in self if item == value)

    def reverse(self) -> None:
        for position in range(self._count // 2):
            items.swap(self._item_, self._address_(position), self._address_(self._count - 1 - position))

    def sort(self, *, key: Any = None, reverse: Any = False) -> None:
        if self._count == 0:
            return
        with heap_scope():
            keys = (self,) if key is None else self._keys(key)
            ranks = None
            if key is not None or not sorting.are_ties_alike(self._item_):
                ranks = list_of(KernelList, i32)._empty_()
                ranks.extend(-position if reverse else position for position in range(self._count))
            sorting.sort(keys, ranks, None if key is None else self)
        if reverse:
            self.reverse()

    def _keys(self, key: Callable[[Any], Any]) -> Any:
        """The items' keys, as one list for each part of a key."""
        count, first = self._count, key(self._get_(0))
        is_tuple = isinstance(first, tuple)
        kinds = [items.item_of(part) for part in (first if is_tuple else [first])]
        columns = tuple([list_of(KernelList, kind)._empty_() for kind in kinds])
        for position in range(count):
            parts = key(self[position]) if position else first
            for column, part in zip(columns, parts if is_tuple else [parts], strict=True):
                column.append(part)
        if self._count != count:
            raise ValueError("list modified during sort")
        return columns
