"""`lc.SharedDict`: a hash map in a device's memory, which all threads use at once."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import ir_of
from bytecode_frontend.values.context import Symbolic, current
from bytecode_frontend.values.flattening import Composite
from bytecode_frontend.values.indexing import KernelArray
from bytecode_frontend.values.numbers import Number, i32, u8, u32
from bytecode_frontend.values.places import Place
from bytecode_frontend.values.references import Reference
from lowering.analysis.sharing.update_formulas import steps_between
from lowering.analysis.sharing.updates import is_synchronising
from lowering.ir.nodes import Instr, Node, walk
from lowering.passes.atomics import emit_formula
from luisa_lang.functions import evaluated
from luisa_lang.heap import items
from luisa_lang.heap.probing import MAX_KEY_LENGTH, READY, Probing
from luisa_lang.runtime.device import Device
from luisa_lang.types.layout import Element, element_type

runs_natively(__name__)

_MAX_CAPACITY = 1 << 29


class _Located(Probing):
    def _locate_(self, key: Any) -> tuple[Element, Place]:
        """For the atomics. A new key starts at zero."""
        found: tuple[Element, Place] = self._values._locate_(evaluated(Probing._claim)(self, key))
        return found


class SharedDict(_Located, Composite):
    """For up to `capacity` keys: integers, or `str` or `bytes` of up to `key_length` characters."""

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
        self._states, self._counts = device.create_buffer(i32, slots), device.create_buffer(i32, 2)
        self._keys = device.create_buffer(code or self._key, (slots, key_length) if code else slots)
        self._values = device.create_buffer(element_type(value), slots)
        self._counts[1] = self.capacity

    def _flatten_(self) -> tuple[Hashable, Sequence[Any]]:
        return (SharedDict, self._key, self._key_length), [
            self._states,
            self._counts,
            self._keys,
            self._values,
        ]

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
            rows = (
                row[:length] for row, length in zip(keys, (states[is_taken] - READY).tolist(), strict=True)
            )
            keys = [bytes(row) if self._key is bytes else "".join(map(chr, row)) for row in rows]
        return dict(sorted(zip(keys, values, strict=True), key=operator.itemgetter(0)))


class _Read(NamedTuple):
    key: Any
    default: Any
    value: Any
    body: list[Node]
    position: int  # in `body`

    def is_current(self) -> bool:
        """Whether it is in the same pass and arm, and no other thread's write has been waited for since."""
        since = (node for node in walk(self.body[self.position :]) if isinstance(node, Instr))
        return self.body is current().builder.body and not any(map(is_synchronising, since))


class _InKernel(_Located, Symbolic):
    """It finds `d[k] += v` and `d[k] = d.get(k, 0) + v`, whose load and store would each probe for a slot.

    They become an update of one slot, which is then made atomic as that of any array is.
    """

    type_name = "SharedDict"
    _read: _Read | None = None  # the latest, unless there has been a write since

    def __init__(self, key: type, key_length: int, arrays: list[KernelArray]) -> None:
        self._key, self._key_length = key, key_length
        self._states, self._counts, self._keys, self._values = arrays

    def describe(self) -> str:
        return "an lc.SharedDict"

    def get(self, key: Any, default: Any = None, /) -> Any:
        value = evaluated(Probing.get)(self, key, default)
        body = current().builder.body
        self._read = _Read(key, default, value, body, len(body))
        return value

    def _locate_(self, key: Any) -> tuple[Element, Place]:
        self._read = None
        return super()._locate_(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        read, self._read = self._read, None
        if read and read.is_current():
            if isinstance(value, Reference) and value is read.value and key is read.key:
                return  # it has been changed in place
            if change := self._change(read.value, value):
                evaluated(Probing._update)(self, key, value, read.key, read.default, change)
                return
        evaluated(Probing.__setitem__)(self, key, value)

    def _change(self, old: Any, new: Any) -> Callable[[Any], Any] | None:
        """The formula that leads from the one to the other, if there is one."""
        if not (isinstance(old, Number) and old.kind is self._values.element and isinstance(new, Number)):
            return None
        steps = steps_between(old.ir, new.ir)

        def change(now: Any) -> Number:
            return Number(emit_formula(current().builder, steps, {old.ir: ir_of(now)}), new.kind)

        return change if steps else None
