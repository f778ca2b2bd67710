"""How threads find and add the keys of a shared map. The same text runs on the host."""

from typing import Any, NoReturn

from luisa_lang.extend import catchable, compile_error_like, is_compiling
from luisa_lang.heap import items
from luisa_lang.heap.hashing import code_of, default_for, hash_of
from luisa_lang.heap.items import MISSING
from luisa_lang.language import atomic_add, atomic_compare_exchange, atomic_load, atomic_store, comptime

_EMPTY, _BUSY, READY = 0, 1, 2
"""A slot's state. The length of a string key is added to the last."""

MAX_KEY_LENGTH = 1024
"""A loop this short always runs to its end, even after another thread has faulted: see `is_brief`."""


class Probing:
    """Open addressing with linear probing. `shared` calls `_claim_` and `_update_` from native code."""

    _key: type
    _key_length: int
    _states: Any
    _counts: Any  # the keys that it has, and the most that it takes
    _keys: Any
    _values: Any

    def _is_string(self) -> bool:
        return self._key is str or self._key is bytes

    def _holds(self, slot: Any, state: Any, key: Any) -> Any:
        if not self._is_string():
            return self._keys[slot] == key
        length = len(key)
        return state == READY + length and all(self._keys[slot, n] == code_of(key, n) for n in range(length))

    def _find(self, key: Any) -> Any:
        """The key's slot, or -1. A key that is still being added counts as absent."""
        slot = hash_of(key)
        for _ in range(len(self._states)):
            slot = (slot + 1) & (len(self._states) - 1)
            if (state := atomic_load(self._states, slot, order="acquire")) == _EMPTY:
                break
            if state != _BUSY and self._holds(slot, state, key):
                return slot
        return -1

    def _claim_(self, key: Any, value: Any = MISSING) -> Any:
        """Find or insert the key, and give its slot. Other threads see a new key only with its value."""
        value = value if value is MISSING else items.converted(self._values.element, value)
        key = items.as_new_key(self._key, items.as_key(self._key, key))
        if self._is_string() and len(key) > self._key_length:
            unit = "characters" if self._key is str else "bytes"
            raise catchable(
                ValueError(f"a key of {len(key)} {unit} is longer than key_length={self._key_length}"), False
            )
        slot, tried = (hash_of(key) + 1) & (len(self._states) - 1), 0
        while tried < len(self._states):
            state = atomic_load(self._states, slot, order="acquire")
            if state == _EMPTY:
                state = _BUSY  # whoever wins fills it within this pass, so no lane waits for its own gang
                if atomic_compare_exchange(self._states, slot, _EMPTY, _BUSY, order="acquire") == _EMPTY:
                    self._fill(slot, key, value)
            if state != _BUSY:
                if self._holds(slot, state, key):
                    return slot
                slot, tried = (slot + 1) & (len(self._states) - 1), tried + 1
        raise self._full()

    def _fill(self, slot: Any, key: Any, value: Any) -> None:
        """Nothing may fail while the slot is busy: it would stay so, and later launches would wait for it."""
        has_room, state = atomic_add(self._counts, 0, 1) < self._counts[1], _EMPTY
        if has_room:
            state = READY + self._put_key(slot, key)
            if value is not MISSING:
                self._values[slot] = value
        else:
            atomic_add(self._counts, 0, -1)
        atomic_store(self._states, slot, state, order="release")
        if not has_room:  # last, since a fault stops the other lanes of its gang too
            raise self._full()

    def _put_key(self, slot: Any, key: Any) -> Any:
        """Store the key. Gives the length of a string, or else 0."""
        if not self._is_string():
            self._keys[slot] = key
            return 0
        for position in range(self._key_length):
            if position < len(key):
                self._keys[slot, position] = code_of(key, position)
        return len(key)

    def _full(self) -> MemoryError:
        return MemoryError(f"this lc.SharedDict is full; raise its capacity={self._counts[1]}")

    def __len__(self) -> Any:
        return int(atomic_load(self._counts, 0))

    def __iter__(self) -> NoReturn:
        cause = "an lc.SharedDict has no order to go through; on the host, call its `to_dict()`"
        raise comptime(compile_error_like(TypeError))(cause) if is_compiling() else TypeError(cause)

    def __contains__(self, key: Any) -> Any:
        return self._find(items.as_key(self._key, key)) >= 0

    def __getitem__(self, key: Any) -> Any:
        return self.get(key, MISSING)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._values[self._claim_(key, value)] = value

    def _update_(self, key: Any, value: Any, read_key: Any, default: Any, change: Any) -> None:
        """Store `value`, which is `change(self.get(read_key, default))`."""
        is_update = items.as_key(self._key, key) == items.as_key(self._key, read_key)
        slot = self._claim_(key, value if default is MISSING or not is_update else default)
        if is_update:
            self._values[slot] = change(self._values[slot])
        else:
            self._values[slot] = value

    def get(self, key: Any, default: Any = None, /) -> Any:
        key = items.as_key(self._key, key)
        if (slot := self._find(key)) >= 0:
            return self._values[slot]
        return default_for(key, default)

    def setdefault(self, key: Any, default: Any, /) -> Any:
        """All threads get the value of the one that came first."""
        return self._values[self._claim_(key, default)]
