"""A list's methods, as a kernel runs them."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any, Self

from bytecode_frontend.evaluation.strings import as_run_time
from bytecode_frontend.values.arithmetic import run_time
from luisa_lang.functions import func
from luisa_lang.heap import items, memory
from luisa_lang.heap.headers import ListHeader
from luisa_lang.heap.moving import move

_LEAST_CAPACITY = 4


class KernelList(ListHeader):
    def __len__(self) -> Any:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        position = 0
        while position < self._count:  # the loop may append
            yield self._get(position)
            position += 1

    def __setitem__(self, index: Any, value: Any) -> None:
        self._set(self._position(index), value)

    def __delitem__(self, index: Any) -> None:
        self.pop(index)

    def __eq__(self, other: Any) -> Any:  # type: ignore[override]
        if not isinstance(other, list) or len(self) != len(other):
            return False
        return all(self._get(position) == item for position, item in enumerate(other))

    def __ne__(self, other: Any) -> Any:  # type: ignore[override]
        return not self == other

    def __add__(self, other: Any) -> Self:
        return self.copy().__iadd__(other)

    def __iadd__(self, other: Any) -> Self:
        self.extend(other)
        return self

    def _shown(self) -> Any:
        return f"[{as_run_time(', ').join(repr(item) for item in self)}]"

    def _sliced(self, first: Any, count: Any, step: Any) -> Self:
        part, size = self._new(), items.size(self._item)
        part._data, part._count, part._capacity = memory.allocate(count, size), count, count
        for position in range(count):
            move(part._address(position), self._address(first + position * step), 1, size)
        return part

    def _make_room(self) -> None:
        """For one more. The last thing in the heap grows where it is."""
        count, size = self._count, items.size(self._item)
        if count == self._capacity:
            if count > 0 and self._address(count) == memory.top():
                memory.claim(self._address(count + 1))
                self._capacity = count + 1
            else:
                self._capacity = max(2 * count, _LEAST_CAPACITY)
                data = memory.allocate(self._capacity, size)
                move(data, self._data, count, size)
                self._data = data
            memory.pin(self._at)

    def append(self, value: Any, /) -> None:
        value = items.converted(self._item, value)
        self._make_room()
        self._set(self._count, value)
        self._count += 1

    def extend(self, values: Any, /) -> None:
        for value in items.as_it_is_now(values):  # it may be this very list
            self.append(value)

    def insert(self, index: Any, value: Any, /) -> None:
        value, index, count = items.converted(self._item, value), operator.index(index), self._count
        position = min(max(index + count if index < 0 else index, 0), count)
        self._make_room()
        move(self._address(position + 1), self._address(position), count - position, items.size(self._item))
        self._set(position, value)
        self._count += 1

    def pop(self, index: Any = -1, /) -> Any:
        if self._count == 0:
            raise IndexError("pop from empty list")
        position = self._position(index)
        value = self._get(position)
        self._count -= 1
        move(
            self._address(position),
            self._address(position + 1),
            self._count - position,
            items.size(self._item),
        )
        return value

    def remove(self, value: Any, /) -> None:
        self.pop(self.index(value))

    def clear(self) -> None:
        self._count = 0

    def copy(self) -> Self:
        return self._sliced(0, self._count, 1)

    def index(self, value: Any, /) -> Any:
        for position, item in enumerate(self):
            if item == value:
                return position
        raise ValueError("this value is not in the list")

    def count(self, value: Any, /) -> Any:
        return sum(1 for item in self if item == value)

    def reverse(self) -> None:
        for position in range(self._count // 2):
            _swap(self, position, self._count - 1 - position)

    def sort(self, *, reverse: Any = False) -> None:
        """A heap sort, which needs no memory."""
        for root in range(self._count // 2 - 1, -1, -1):
            _sift(self, root, self._count)
        for last in range(self._count - 1, 0, -1):
            _swap(self, run_time(0), last)
            _sift(self, run_time(0), last)
        if reverse:
            self.reverse()


@func
def _swap(values: KernelList, one: Any, other: Any) -> None:
    items.swap(values._item, values._address(one), values._address(other))


@func
def _sift(values: KernelList, root: Any, count: Any) -> None:
    while (child := 2 * root + 1) < count:
        if child + 1 < count and values._get(child) < values._get(child + 1):
            child += 1
        if not values._get(root) < values._get(child):
            return
        _swap(values, root, child)
        root = child
