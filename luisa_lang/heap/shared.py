"""`lc.SharedDict`: a hash map in a device's memory, which all threads use at once."""

import operator
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from luisa_lang import extend
from luisa_lang.extend import Element, KernelArray, Place, RecentLoad, Symbolic, evaluated, runs_natively
from luisa_lang.heap import items
from luisa_lang.heap.probing import MAX_KEY_LENGTH, READY, Probing
from luisa_lang.language import Device, i32, u8, u32

runs_natively(__name__)

_MAX_CAPACITY = 1 << 29


class _Located(Probing):
    def _locate_(self, key: Any) -> tuple[Element, Place]:
        """The place of a key's value, for the atomics. A new key starts at zero."""
        found: tuple[Element, Place] = self._values._locate_(evaluated(Probing._claim_)(self, key))
        return found


class SharedDict(_Located, extend.Composite):
    """A map of up to `capacity` keys: integers, or `str` or `bytes` of up to `key_length` characters."""

    _needs_launch_ = True

    def __init__(self, device: Device, key: Any, value: Any, capacity: int, *, key_length: int = 32) -> None:
        self._key, self.capacity = items.key_type(key), operator.index(capacity)
        self._key_length = operator.index(key_length)
        if not (0 < self.capacity <= _MAX_CAPACITY and 0 < self._key_length <= MAX_KEY_LENGTH):
            raise ValueError(
                f"the capacity must be from 1 to {_MAX_CAPACITY:,}, and key_length to {MAX_KEY_LENGTH:,}"
            )
        slots = 1 << (2 * self.capacity - 1).bit_length()  # at most half are taken, so that probes are short
        code = u32 if self._key is str else u8 if self._key is bytes else None
        self._states, self._counts = (
            extend.resident_buffer(device, i32, slots),
            extend.resident_buffer(device, i32, 2),
        )
        self._keys = extend.resident_buffer(device, code or self._key, (slots, key_length) if code else slots)
        self._values = extend.resident_buffer(device, extend.element_type(value), slots)
        self._counts[1] = self.capacity

    def _flatten_(self) -> tuple[Hashable, Sequence[Any]]:
        return (self._key, self._key_length), [self._states, self._counts, self._keys, self._values]

    def _rebuild_(self, arrays: list[KernelArray]) -> Symbolic:
        return _InKernel(self._key, self._key_length, arrays)

    def __repr__(self) -> str:
        return f"<lc.SharedDict of {self._key.__name__} to {self._values.element.__name__}>"

    def __delitem__(self, key: Any) -> None:
        raise TypeError("the elements of an lc.SharedDict cannot be deleted; call its `clear()`")

    def clear(self) -> None:
        self._states.fill(0)
        self._values.copy_from(np.zeros_like(self._values.numpy()))
        self._counts[0] = 0

    def to_dict(self) -> dict[Any, Any]:
        """A copy, sorted by key. Values are as `Buffer.numpy()` gives them."""
        states = self._states.numpy()
        is_taken = states >= READY
        keys, values = self._keys.numpy()[is_taken].tolist(), self._values.numpy()[is_taken]
        if self._key in (str, bytes):
            rows = (row[: state - READY] for row, state in zip(keys, states[is_taken].tolist(), strict=True))
            keys = [bytes(row) if self._key is bytes else "".join(map(chr, row)) for row in rows]
        return dict(sorted(zip(keys, values, strict=True), key=operator.itemgetter(0)))


class _InKernel(_Located, Symbolic):
    """It finds `d[k] += v` and `d[k] = d.get(k, 0) + v`, whose load and store would each probe for a slot.

    They become an update of one slot, which is then made atomic as that of any array is.
    """

    type_name = "SharedDict"
    _read: tuple[RecentLoad, Any, Any] | None = None  # the latest since any write, its key and its default

    def __init__(self, key: type, key_length: int, arrays: list[KernelArray]) -> None:
        self._key, self._key_length = key, key_length
        self._states, self._counts, self._keys, self._values = arrays

    def describe(self) -> str:
        return "an lc.SharedDict"

    def get(self, key: Any, default: Any = None, /) -> Any:
        value = evaluated(Probing.get)(self, key, default)
        self._read = RecentLoad(value), key, default
        return value

    def _locate_(self, key: Any) -> tuple[Element, Place]:
        self._read = None
        return super()._locate_(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        read, self._read = self._read, None
        if read and read[0].is_current():
            load, read_key, default = read
            if isinstance(value, extend.Compound) and value is load.value and key is read_key:
                return  # it has been changed in place
            if extend.kind_of(load.value) is self._values.element and (change := load.change_to(value)):
                evaluated(Probing._update_)(self, key, value, read_key, default, change)
                return
        evaluated(Probing.__setitem__)(self, key, value)
