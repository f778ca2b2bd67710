"""The methods of a list of run-time length, written as Python for the evaluator to step through."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, Self

from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import orderings, prelude
from bytecode_frontend.evaluation.local_lists import LocalList, RunTimeList


def _comparison(holds: Callable[[Any, Any], Any]) -> Any:
    def compare(self: Any, other: Any) -> Any:
        if not isinstance(other, list):
            return NotImplemented
        for position, item in enumerate(other):
            if position < len(self) and self._get_(position) != item:
                return holds(self._get_(position), item)
        return holds(len(self), len(other))

    return compare


def _bound(index: Any, length: Any, default: Any, low: int = 0) -> Any:
    """A slice's start or stop, counted from the front and kept within the list."""
    if index is None:
        return default
    index = operator.index(index)
    return min(max(index + length if index < 0 else index, low), length + low)


class ListMethods(RunTimeList):
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __len__(self) -> Any:
        return self._length_()

    def __bool__(self) -> Any:  # type: ignore[override]
        return self._length_() > 0

    def __iter__(self) -> Iterator[Any]:
        position = 0
        while position < len(self):  # the loop may append
            yield self._get_(position)
            position += 1

    def _span(self, index: slice) -> range:
        step, length = 1 if index.step is None else operator.index(index.step), len(self)
        if step == 0:
            raise ValueError("slice step cannot be zero")
        if step > 0:
            start, stop = _bound(index.start, length, 0), _bound(index.stop, length, length)
        else:
            start, stop = _bound(index.start, length, length - 1, -1), _bound(index.stop, length, -1, -1)
        return range(start, stop, step)

    def _sliced(self, index: slice) -> list[Any]:
        return prelude.listed(self._get_(position) for position in self._span(index))

    def __setitem__(self, index: Any, item: Any) -> None:
        if not isinstance(index, slice):
            self._set_(self._position_(index), item)
        elif index.start is None and index.stop is None and index.step is None:
            items = prelude.listed(item)
            self.clear()
            self.extend(items)
        else:
            raise CompileError(
                "a kernel can assign only to the slice `[:]` of this list", "Use `del` and `insert`."
            )

    def __delitem__(self, index: Any) -> None:
        if not isinstance(index, slice):
            self.pop(index)
            return
        dropped, kept = self._span(index), 0
        for position in range(len(self)):
            if position not in dropped:
                self._move_(kept, position)
                kept += 1
        self._resize_(kept)

    def __add__(self, other: Any) -> Any:
        return prelude.listed(self, other) if isinstance(other, list) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return prelude.listed(other, self) if isinstance(other, list) else NotImplemented

    def __iadd__(self, items: Any) -> Self:
        self.extend(items)
        return self

    def __mul__(self, times: Any) -> list[Any]:
        return prelude.repeated(self, times)

    __rmul__ = __mul__

    def __imul__(self, times: Any) -> Self:
        self[:] = self * times
        return self

    def append(self, item: Any, /) -> None:
        self._grow_()
        self._set_(len(self) - 1, item)

    def extend(self, items: Any, /) -> None:
        is_local = isinstance(items, LocalList)  # it may be this list, so its length is read once
        for item in (items._get_(n) for n in range(len(items))) if is_local else items:
            self.append(item)

    def insert(self, index: Any, item: Any, /) -> None:
        position = _bound(index, len(self), None)
        self._grow_()
        for target in range(len(self) - 1, position, -1):
            self._move_(target, target - 1)
        self._set_(position, item)

    def pop(self, *index: Any) -> Any:
        if not self:
            raise IndexError("pop from empty list")
        last = len(self) - 1
        position = self._position_(*index) if index else last
        item = self._get_(position)
        for target in range(position, last) if index else ():
            self._move_(target, target + 1)
        self._resize_(last)
        return item

    def remove(self, item: Any, /) -> None:
        self.pop(self.index(item))

    def clear(self) -> None:
        self._resize_(0)

    def index(self, item: Any, /) -> Any:
        return prelude.position_of(self, item)  # type: ignore[arg-type]

    def count(self, item: Any, /) -> Any:
        return prelude.count_of(self, item)  # type: ignore[arg-type]

    def reverse(self) -> None:
        for position in range(len(self) // 2):
            self._swap_(position, len(self) - 1 - position)

    def sort(self, *, key: Any = None, reverse: Any = False) -> None:
        keys = None if key is None else prelude.listed(key(item) for item in self)
        orderings.by_insertion(self, keys, reverse)


class ThreadList(ListMethods, LocalList):
    pass
