"""Reads and writes quantized numbers in a word that other threads may be writing too."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from luisa_lang.extend import AtomicOperation, Place, cast, runs_natively
from luisa_lang.fields.cells import UNSIGNED
from luisa_lang.fields.codecs import low_bits, unsigned_for
from luisa_lang.fields.control import compare_and_swap, when
from luisa_lang.fields.layouts import Packed

runs_natively(__name__)

_RELAXED = AtomicOperation("exchange")


class Word:
    """A word that holds quantized numbers. In a quant_array, `slot` says which of its cells is meant."""

    def __init__(self, place: Place, packed: Packed, slot: Any = None) -> None:
        self._place, self._cell_bits, self._has_one_cell = place, packed.cell_bits, slot is None
        self._stored, self._kind = UNSIGNED[packed.word_bits // 8], unsigned_for(packed.word_bits)
        self._shift = cast(0 if slot is None else slot * packed.cell_bits, self._kind)

    def load(self, wanted: Iterable[Packed]) -> list[Any]:
        return _members(cast(self._place.load(self._stored), self._kind) >> self._shift, wanted)

    def store(self, values: Mapping[Packed, Any]) -> None:
        groups, change = {packed._replace(member=0) for packed in values}, partial(self._replaced, values)
        is_whole = sum(len(group.codec.types) for group in groups) == len(values)  # none shares an exponent
        if is_whole and self._has_one_cell and sum(group.codec.bits for group in groups) == self._cell_bits:
            with _RELAXED.uninterrupted():  # the "python" device cannot tell an update from a store
                self._place.store(self._stored, change(cast(0, self._kind)))
        elif is_whole and self._place.home and all(group.codec.bits == 1 for group in groups):
            self._flip(change)
        else:
            self._change(change, _RELAXED)

    def update(self, changes: Mapping[Packed, Any]) -> None:
        """Change numbers atomically. Each change is a new value, or a function of the old one."""

        def changed(cell: Any) -> Any:
            pairs = zip(changes.items(), _members(cell, changes), strict=True)
            return self._replaced({at: new(old) if callable(new) else new for (at, new), old in pairs}, cell)

        self._change(changed, _RELAXED)

    def atomically(self, atomic: AtomicOperation, operands: Mapping[Packed, list[Any]]) -> list[Any]:
        def changed(cell: Any) -> Any:
            olds = zip(operands, _members(cell, operands), strict=True)
            return self._replaced({at: atomic.result(old, *operands[at]) for at, old in olds}, cell)

        return _members(self._change(None if atomic.kind == "load" else changed, atomic), operands)

    def _replaced(self, values: Mapping[Packed, Any], cell: Any) -> Any:
        for group in dict.fromkeys(packed._replace(member=0) for packed in values):
            members = [group._replace(member=n) for n in range(len(group.codec.types))]
            olds = members if values.keys() >= {*members} else _decoded(cell, group)
            code = group.codec.encode([values.get(*pair) for pair in zip(members, olds, strict=True)])
            mask = cast((1 << group.codec.bits) - 1 << group.shift, self._kind)
            cell = cell & ~mask | cast(code, self._kind) << group.shift
        return cell

    def _flip(self, change: Callable[[Any], Any]) -> None:
        """Set and clear bits. This never retries, but racing stores could mix a wider number's bits."""
        place, shift = self._for_atomics()
        old = place.load(self._kind) >> shift
        new = change(old)
        cleared, raised = (old & ~new) << shift, (new & ~old) << shift
        when(cleared != 0, lambda: AtomicOperation("and").apply(place, self._kind, ~cleared))
        when(raised != 0, lambda: AtomicOperation("or").apply(place, self._kind, raised))

    def _change(self, change: Callable[[Any], Any] | None, atomic: AtomicOperation) -> Any:
        """Change the cell atomically, and give it as it was."""

        def changed(word: Any, shift: Any) -> Any:
            assert change is not None
            return word ^ (word >> shift ^ change(word >> shift)) << shift

        if not self._place.home:
            with atomic.uninterrupted():
                old = cast(self._place.load(self._stored), self._kind)
                if change:
                    self._place.store(self._stored, changed(old, self._shift))
            return old >> self._shift
        (place, shift), swap = self._for_atomics(), atomic._replace(kind="compare_exchange")
        if change is None:
            return atomic.apply(place, self._kind) >> shift
        first = place.load(self._kind)
        return compare_and_swap(first, lambda x: swap.apply(place, self._kind, x, changed(x, shift))) >> shift

    def _for_atomics(self) -> tuple[Place, Any]:
        """The place and shift for atomics. They need 32 bits, so a narrower word is part of a wider one."""
        place = self._place
        if self._stored is self._kind:
            return place, self._shift
        moving, constant = place.split_offset()
        past = moving + constant % 4 & 3
        return place.indexed(-past, 4), self._shift + cast(past * 8, self._kind)


def _members(cell: Any, wanted: Iterable[Packed]) -> list[Any]:
    return [_decoded(cell, packed)[packed.member] for packed in wanted]


def _decoded(cell: Any, packed: Packed) -> list[Any]:
    bits = packed.codec.bits
    return packed.codec.decode(cast(low_bits(cell >> packed.shift, bits), unsigned_for(bits)))
