"""The methods in which a list in allocated memory differs from one in a thread's own."""

from typing import Any

from bytecode_frontend.evaluation.list_methods import ListMethods
from luisa_lang.jit.containers.lists import HeapList


class List(ListMethods, HeapList):
    def append(self, item: Any, /) -> None:
        self._append_(item)

    def extend(self, items: Any, /) -> None:
        is_allocated = hasattr(items, "_items_")  # then it may be this very list
        for item in (items[n] for n in range(len(items))) if is_allocated else items:
            self.append(item)

    def copy(self) -> Any:
        result = self._empty_()
        result.extend(self)
        return result

    def _sliced(self, index: slice) -> Any:
        result = self._empty_()
        for position in self._span(index):
            result.append(self._get_(position))
        return result

    def sort(self, *, key: Any = None, reverse: Any = False) -> None:
        """A merge sort of the positions, so that it is stable and calls `key` once for each item."""
        keys, order = self.copy() if key is None else [key(item) for item in self], list(range(len(self)))
        merged, width, count = order.copy(), 1, len(self)
        while width < count:
            for start in range(0, count, 2 * width):
                middle, end = min(start + width, count), min(start + 2 * width, count)
                left, right = start, middle
                for target in range(start, end):
                    takes_right = right < end
                    if takes_right and left < middle:
                        a, b = keys[order[left]], keys[order[right]]
                        takes_right = a < b if reverse else b < a
                    merged[target] = order[right if takes_right else left]
                    left, right = left + (not takes_right), right + takes_right
            order, merged, width = merged, order, 2 * width
        items = self.copy()
        for position in range(count):
            self._set_(position, items._get_(order[position]))


HeapList.with_methods = List


def new_list(items: Any = (), /) -> Any:
    result = HeapList.of()
    result.extend(items)
    return result


def repeated(items: Any, times: Any) -> Any:
    result = HeapList.of()
    for _ in range(times):
        result.extend(items)
    return result


def sorted_list(items: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    result = new_list(items)
    result.sort(key=key, reverse=reverse)
    return result
