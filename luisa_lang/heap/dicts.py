"""A map's methods, as a kernel runs them. Like Python's, it keeps the order of insertion."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self

from luisa_lang.heap import items, memory
from luisa_lang.heap.hashing import default_for, hash_of
from luisa_lang.heap.headers import DictHeader, ViewHeader
from luisa_lang.heap.items import MISSING
from luisa_lang.heap.moving import move
from luisa_lang.language import func, i32

_LEAST_CAPACITY = 8  # so that each of its arrays is whole words
_LINK = 4
_END, _DELETED = -1, -2


class KernelDict(DictHeader):
    def _key_at(self, entry: Any) -> Any:
        return self._data + entry * items.size(self._key_)

    def _value_at(self, entry: Any) -> Any:
        return self._key_at(self._capacity) + entry * items.size(self._value_)

    def _link_at(self, entry: Any) -> Any:
        return self._value_at(self._capacity) + entry * _LINK

    def _head_at(self, key: Any) -> Any:
        return self._link_at(self._capacity + (hash_of(key) & (self._capacity - 1)))

    def _add(self, key: Any, value: Any) -> Any:
        key = items.as_new_key(self._key_, key)
        if self._used == self._capacity:
            data, capacity = self._data, self._capacity
            if 2 * self._count >= capacity:  # otherwise dropping the deleted entries makes enough room
                capacity = max(2 * capacity, _LEAST_CAPACITY)
                data = self._allocated(capacity)
                memory.pin(self._at)
            self._rebuild(data, capacity)
        entry = self._used
        items.store(self._key_, self._key_at(entry), key, self._at)
        items.store(self._value_, self._value_at(entry), value, self._at)
        self._append()
        self._count += 1
        self._additions += 1
        return entry

    def _entries(self) -> Iterator[Any]:
        count, additions, entry = self._count, self._additions, 0
        while entry < self._used:
            if memory.load(self._link_at(entry), i32) != _DELETED:
                yield entry
                if self._count != count:
                    raise RuntimeError("dictionary changed size during iteration")
                if self._additions != additions:
                    raise RuntimeError("dictionary keys changed during iteration")
            entry += 1

    def _pairs_(self) -> Iterator[tuple[Any, Any]]:
        for entry in self._entries():
            yield items.load(self._key_, self._key_at(entry)), items.load(self._value_, self._value_at(entry))

    @func
    def _find(self, key: Any) -> Any:
        if self._capacity == 0:
            return _END
        entry = int(memory.load(self._head_at(key), i32))
        while entry != _END and items.load(self._key_, self._key_at(entry)) != key:
            entry = int(memory.load(self._link_at(entry), i32))
        return entry

    @func
    def _append(self) -> None:
        """Put the first unused entry at the head of its chain."""
        entry = self._used
        head = self._head_at(items.load(self._key_, self._key_at(entry)))
        memory.store(self._link_at(entry), memory.load(head, i32), i32)
        memory.store(head, entry, i32)
        self._used += 1

    @func
    def _unlink(self, entry: Any) -> None:
        link = self._head_at(items.load(self._key_, self._key_at(entry)))
        while (following := int(memory.load(link, i32))) != entry:
            link = self._link_at(following)
        memory.store(link, memory.load(self._link_at(entry), i32), i32)
        memory.store(self._link_at(entry), _DELETED, i32)
        self._count -= 1

    @func
    def _rebuild(self, data: Any, capacity: Any) -> None:
        """Move the live entries to `data`, which may be where they are."""
        keys, values, links, used = self._key_at(0), self._value_at(0), self._link_at(0), self._used
        key_size, value_size = items.size(self._key_), items.size(self._value_)
        self._data, self._capacity, self._used = data, capacity, 0
        for chain in range(capacity):
            memory.store(self._link_at(capacity + chain), _END, i32)
        for entry in range(used):
            if memory.load(links + entry * _LINK, i32) != _DELETED:
                move(self._key_at(self._used), keys + entry * key_size, 1, self._key_)
                move(self._value_at(self._used), values + entry * value_size, 1, self._value_)
                self._append()

    def _shown(self) -> Any:
        return f"{{{items.comma().join(f'{key!r}: {value!r}' for key, value in self.items())}}}"

    def _copied(self) -> Self:
        return KernelDict._take_entries(self._empty_(), self._data, self._capacity, self._used, self._count)

    def _take_entries(self, data: Any, capacity: Any, used: Any, count: Any) -> Self:
        self._data, self._capacity, self._used, self._count = data, capacity, used, count
        self._rebuild(self._allocated(capacity), capacity)
        return self

    def _allocated(self, capacity: Any) -> Any:
        return memory.allocate(capacity, items.size(self._key_) + items.size(self._value_) + 2 * _LINK)

    def __len__(self) -> Any:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        for entry in self._entries():
            yield items.load(self._key_, self._key_at(entry))

    def __eq__(self, other: Any) -> Any:  # type: ignore[override]
        if not isinstance(other, dict) or len(self) != len(other):
            return False
        return all(key in self and self[key] == value for key, value in other.items())

    def __ne__(self, other: Any) -> Any:  # type: ignore[override]
        return not self == other

    def __contains__(self, key: Any) -> Any:
        return self._find(items.as_key(self._key_, key)) >= 0

    def __getitem__(self, key: Any) -> Any:
        return self.get(key, MISSING)

    def __setitem__(self, key: Any, value: Any) -> None:
        key = items.as_key(self._key_, key)
        if (entry := self._find(key)) < 0:
            self._add(key, value)
        else:
            items.store(self._value_, self._value_at(entry), value, self._at)

    def __delitem__(self, key: Any) -> None:
        self.pop(key)

    def get(self, key: Any, default: Any = None, /) -> Any:
        key = items.as_key(self._key_, key)
        if (entry := self._find(key)) >= 0:
            return items.load(self._value_, self._value_at(entry))
        return default_for(key, default)

    def setdefault(self, key: Any, default: Any, /) -> Any:
        key = items.as_key(self._key_, key)
        if (entry := self._find(key)) < 0:
            entry = self._add(key, default)
        return items.load(self._value_, self._value_at(entry))

    def pop(self, key: Any, default: Any = MISSING, /) -> Any:
        key = items.as_key(self._key_, key)
        if (entry := self._find(key)) >= 0:
            self._unlink(entry)
            return items.load(self._value_, self._value_at(entry))
        return default_for(key, default)

    def popitem(self) -> tuple[Any, Any]:
        if self._count == 0:
            raise KeyError("popitem(): dictionary is empty")
        entry = self._used - 1
        while memory.load(self._link_at(entry), i32) == _DELETED:
            entry -= 1
        self._unlink(entry)
        self._used = entry
        return items.load(self._key_, self._key_at(entry)), items.load(self._value_, self._value_at(entry))

    def update(self, pairs: Any, /) -> None:
        for key, value in pairs.items() if isinstance(pairs, dict) else pairs:
            self[key] = value

    def clear(self) -> None:
        self._used = self._count = 0
        self._rebuild(self._data, self._capacity)

    def keys(self) -> DictView:
        return DictView(self, "keys")

    def values(self) -> DictView:
        return DictView(self, "values")

    def items(self) -> DictView:
        return DictView(self, "items")


class DictView(ViewHeader):
    def __len__(self) -> Any:
        return len(self._table)

    def __iter__(self) -> Iterator[Any]:
        for key, value in self._table._pairs_():
            yield key if self._part == "keys" else value if self._part == "values" else (key, value)

    def __contains__(self, item: Any) -> Any:
        return item in self._table if self._part == "keys" else any(one == item for one in self)

    def _shown(self) -> Any:
        return f"{self.type_name}([{items.comma().join(repr(item) for item in self)}])"
