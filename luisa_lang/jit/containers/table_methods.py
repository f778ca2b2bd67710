"""The methods of dicts and sets."""

from collections.abc import Iterator
from typing import Any, Self

from bytecode_frontend.evaluation.prelude import MISSING
from luisa_lang.jit.containers.tables import Table, hash_of, is_table

_REMOVED = -1


class _Keys(Table):
    def __len__(self) -> Any:
        return self._slots[0]

    def __contains__(self, key: Any) -> Any:
        return self._find(key) >= 0

    def __iter__(self) -> Iterator[Any]:
        self._require_order_()
        yield from self._members_()

    def _members_(self) -> Iterator[Any]:
        for entry in self._entries():
            yield self._keys[entry]

    def _entries(self) -> Iterator[Any]:
        count = len(self)
        for entry in range(len(self._hashes)):
            if self._hashes[entry] != _REMOVED:
                yield entry
                if len(self) != count:
                    raise RuntimeError("a dict or set has changed its size during iteration")

    def _slot(self, key: Any, code: Any) -> Any:
        """The one that has this key, or else the empty one where the search ends."""
        mask = len(self._slots) - 2
        slot = code & mask
        while (entry := self._slots[slot + 1] - 1) >= 0:
            if self._hashes[entry] == code and self._keys[entry] == key:
                break
            slot = (slot + 1) & mask
        return slot + 1

    def _find(self, key: Any) -> Any:
        key = self._keys._as_item_(key)
        return self._slots[self._slot(key, hash_of(key))] - 1 if len(self) else -1

    def _enter(self, key: Any) -> Any:
        """The key's entry. A new one has no value yet."""
        key = self._keys._admit_(key)
        code = self._hashes._admit_(hash_of(key))
        if 2 * len(self._hashes) >= len(self._slots) - 1:
            self._rebuild()
        slot = self._slot(key, code)
        if not self._slots[slot]:
            self._keys.append(key)
            self._hashes.append(code)
            self._slots[slot] = len(self._keys)
            self._slots[0] += 1
        return self._slots[slot] - 1

    def _rebuild(self) -> None:
        count, size, kept = len(self), 8, 0
        while size < 3 * count:
            size *= 2
        self._slots._resize_(1)
        for _ in range(size):
            self._slots.append(0)
        for entry in range(len(self._hashes)):
            if (slot := self._hashes[entry]) != _REMOVED:
                while self._slots[(slot & (size - 1)) + 1]:
                    slot += 1
                for column in self._columns():
                    column._move_(kept, entry)
                self._slots[(slot & (size - 1)) + 1] = kept = kept + 1
        for column in self._columns():
            column._resize_(kept)

    def _columns(self) -> tuple[Any, ...]:
        return self._keys, self._hashes

    def _remove(self, entry: Any) -> None:
        self._hashes._require_own_()
        self._hashes[entry] = _REMOVED
        self._slots[0] -= 1

    def _last(self) -> Any:
        if not len(self):
            raise KeyError("it is empty")
        entry = len(self._hashes) - 1
        while self._hashes[entry] == _REMOVED:
            entry -= 1
        return entry

    def clear(self) -> None:
        for column in self._columns():
            column._resize_(0)
        self._slots._resize_(1)
        self._slots[0] = 0

    def copy(self) -> Self:
        return self._rebuild_(tuple(part.copy() for part in self._parts))


class Dict(_Keys):
    host_type = dict

    def _columns(self) -> tuple[Any, ...]:
        return self._keys, self._hashes, self._values

    def __getitem__(self, key: Any) -> Any:
        if (entry := self._find(key)) < 0:
            raise KeyError(key)
        return self._values[entry]

    def __setitem__(self, key: Any, value: Any) -> None:
        value = self._values._admit_(value)
        if (entry := self._enter(key)) < len(self._values):
            self._values[entry] = value
        else:
            self._values.append(value)

    def __delitem__(self, key: Any) -> None:
        self.pop(key)

    def get(self, key: Any, default: Any = None, /) -> Any:
        return default if (entry := self._find(key)) < 0 else self._values[entry]

    def setdefault(self, key: Any, default: Any, /) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key: Any, default: Any = MISSING, /) -> Any:
        if (entry := self._find(key)) >= 0:
            self._remove(entry)
            return self._values[entry]
        if default is MISSING:
            raise KeyError(key)
        return default

    def popitem(self) -> tuple[Any, Any]:
        self._remove(entry := self._last())
        return self._keys[entry], self._values[entry]

    def keys(self) -> Iterator[Any]:
        yield from self

    def values(self) -> Iterator[Any]:
        for entry in self._entries():
            yield self._values[entry]

    def items(self) -> Iterator[tuple[Any, Any]]:
        for entry in self._entries():
            yield self._keys[entry], self._values[entry]

    def update(self, other: Any, /) -> None:
        for key, value in other.items() if isinstance(other, dict) else other:
            self[key] = value


class Set(_Keys):
    host_type = set

    def add(self, key: Any, /) -> None:
        self._enter(key)

    def update(self, keys: Any, /) -> None:
        for key in members(keys):
            self._enter(key)

    def discard(self, key: Any, /) -> None:
        if (entry := self._find(key)) >= 0:
            self._remove(entry)

    def remove(self, key: Any, /) -> None:
        if key not in self:
            raise KeyError(key)
        self.discard(key)

    def pop(self) -> Any:
        self._require_order_()
        self._remove(entry := self._last())
        return self._keys[entry]

    def union(self, other: Any, /) -> Any:
        result = self.copy()
        result.update(other)
        return result

    def intersection(self, other: Any, /) -> Any:
        return new_set(key for key in self._members_() if key in other)

    def difference(self, other: Any, /) -> Any:
        return new_set(key for key in self._members_() if key not in other)

    def symmetric_difference(self, other: Any, /) -> Any:
        return (self - other) | (other - self)

    def isdisjoint(self, other: Any, /) -> Any:
        return not any(key in other for key in self._members_())

    def issubset(self, other: Any, /) -> Any:
        return all(key in other for key in self._members_())

    def issuperset(self, other: Any, /) -> Any:
        return other <= self

    def __eq__(self, other: Any) -> Any:  # type: ignore[override]
        return len(self) == len(other) and self <= other

    def __ne__(self, other: Any) -> Any:  # type: ignore[override]
        return not self == other

    def __ior__(self, other: Any) -> Self:
        self.update(other)
        return self

    def __isub__(self, other: Any) -> Self:
        for key in members(other.copy()):
            self.discard(key)
        return self

    def __iand__(self, other: Any) -> Self:
        return self.__isub__(self - other)

    def __ixor__(self, other: Any) -> Self:
        both = self & other
        return self.__ior__(other).__isub__(both)

    __or__, __and__, __sub__, __xor__ = union, intersection, difference, symmetric_difference
    __le__, __ge__ = issubset, issuperset


def members(items: Any) -> Any:
    """For a use to which their order does not matter."""
    return items._members_() if isinstance(items, set) and is_table(items) else items  # type: ignore[attr-defined]


def new_set(keys: Any = (), /) -> Set:
    result = Set()
    result.update(keys)
    return result


def new_dict(items: Any = (), /) -> Dict:
    result = Dict()
    result.update(items)
    return result
