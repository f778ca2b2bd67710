"""Turns accesses by byte offset into accesses to arrays of words, which is all that WGSL has.

Regions that may overlap lie in one array. A number that is narrower than a word is a part of one, and one
that is wider takes two.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lowering.analysis.alignment import base_alignment
from lowering.analysis.effects import is_write
from lowering.analysis.facts import ALIGNMENT
from lowering.backends.wgsl.capabilities import Capabilities
from lowering.ir import ops
from lowering.ir.nodes import Access, Atomic, Const, Function, Input, Instr, Region, Space, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import Term
from lowering.ir.traversal import accessed_value
from lowering.ir.types import BOOL, F32, I32, I64, U32, U64, UNSIGNED, Type

ZERO = Input(U32, "zero")
"""A driver's compiler cannot know its value, and so cannot rearrange what depends on it."""

_OPERATIONS = {op.name: op for op in (ops.ADD, ops.MIN, ops.MAX, ops.AND, ops.OR, ops.XOR)}


@dataclass(eq=False)
class Words(Region):
    """An array of WGSL's. The offset of an access to it counts words."""

    word: Type = U32
    is_atomic: bool = False
    is_written: bool = True
    parts: int = 1  # the bindings that it is cut into
    part_bytes: int = 0
    width: int = 1  # if it is more, the array holds vectors of so many words


IN_VECTOR = object()
"""The remark of an access whose offset counts vectors. Its displacement is the component."""


FIRST_LOCK, LOCKS = 256, 4096
CONTROL = Words(Space.GLOBAL, "control", 4 * (FIRST_LOCK + LOCKS), is_atomic=True)
"""Whether a fault has been recorded, whether one has happened, the record, and the locks for wide atomics."""
SCRATCH = Words(Space.GLOBAL, "scratch")
"""The threads' large arrays. Within a block their words are interleaved."""
_ORDER = Words(Space.LOCAL, "order", 8)  # see `LowerAccesses._fence`


class Place(NamedTuple):
    """Where a region begins, in bytes."""

    words: Words
    start: Value = Const(I32, 0)
    displacement: int = 0
    step: int = 1  # in words, from one of its own to the next. If it is more, `start` counts words too


def orders_memory(nodes: Sequence[Instr], capabilities: Capabilities) -> bool:
    """Whether threads may rely on the order of one another's accesses."""
    atomics = [node for node in nodes if node.op is ops.ATOMIC]
    takes_locks = not capabilities.has_wide_atomics and any(node.type.bits == 64 for node in atomics)
    is_ordered = any(node.attr.atomic.order != "relaxed" for node in atomics)
    return takes_locks or is_ordered or any(node.op is ops.FENCE for node in nodes)


def words_for(
    region: Region, accesses: Sequence[Instr], capabilities: Capabilities, is_ordered: bool
) -> Words:
    """The array that suits all these accesses. It lies in the same space as `region`."""
    types = {accessed_value(node).type for node in accesses}
    atomics = {(node.type, node.attr.atomic.kind) for node in accesses if node.op is ops.ATOMIC}
    is_written, space = any(map(is_write, accesses)), region.space
    word = U32
    if any(type.bits == 64 for type, _ in atomics):
        word = U64 if capabilities.has_wide_atomics else U32
    elif types == {F32} and atomics == {(F32, "add")}:
        word = F32 if capabilities.has_float_atomics and space is Space.GLOBAL else U32
    elif all(type.bits == 64 for type in types) and (capabilities.has_wide_atomics or not is_ordered):
        word = U64
    shares_words = any(is_write(node) and accessed_value(node).type.size < word.size for node in accesses)
    is_atomic = space in (Space.GLOBAL, Space.SHARED) and bool(
        atomics or shares_words or (is_ordered and is_written)
    )
    return Words(
        space,
        region.name,
        region.size,
        data=region.data,
        word=word,
        is_atomic=is_atomic,
        is_written=is_written or is_atomic,
    )


def vector_width(
    words: Words, accesses: Sequence[Instr], capabilities: Capabilities, aligned: Collection[object]
) -> int:
    """A driver checks the bounds of each access, and so does not merge neighbouring ones by itself."""
    if words.is_atomic or words.parts > 1 or (words.is_written and not capabilities.stores_components):
        return 1
    varying = (node for node in accesses if not isinstance(node.args[0], Const))
    gains = any(base_alignment(node, aligned) == ALIGNMENT for node in varying)
    return ALIGNMENT // words.word.size if gains else 1


def to_bits(value: Term, word: Type) -> Term:
    """With zeros above them."""
    if value.type is word or value.type is BOOL:
        return value.to(word)
    return value.bitcast(UNSIGNED[value.type.bits]).to(word)


def from_bits(bits: Term, type: Type) -> Term:
    if bits.type is type:
        return bits
    return (bits & 0xFF).to(BOOL) if type is BOOL else bits.to(UNSIGNED[type.bits]).bitcast(type)


class _Cell(NamedTuple):
    """The word in which a number begins."""

    words: Words
    position: Term
    shift: Term  # in bits
    step: int = 1
    component: int | None = None  # if it is known, `position` counts vectors

    @property
    def following(self) -> _Cell:
        if self.component is not None:
            return self._replace(component=self.component + 1)
        return self._replace(position=self.position + self.step)

    def part(self, word: Term, type: Type) -> Term:
        return from_bits(word if type.size == word.type.size else word >> self.shift, type)

    def with_part(self, word: Term, value: Term) -> Term:
        bits = to_bits(value, word.type)
        if value.type.size == word.type.size:
            return bits
        return (word & ~(word.like((1 << 8 * value.type.size) - 1) << self.shift)) | (bits << self.shift)


class LowerAccesses(Rewriter):
    def __init__(
        self,
        function: Function,
        places: Mapping[Region, Place],
        is_ordered: bool,
        aligned: Collection[object],
    ) -> None:
        super().__init__(function)
        self._places, self._is_ordered, self._aligned = places, is_ordered, aligned

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if node.op is ops.FENCE:
            self._fence()
            return None
        if not isinstance(node.attr, Access) or isinstance(node.attr.region, Words):
            return super().instr(node, args)
        (offset, *operands), type = (Term(self.builder, arg) for arg in args), accessed_value(node).type
        is_in_vector = (
            self._places[node.attr.region].words.width > 1
            and base_alignment(node, self._aligned) == ALIGNMENT
        )
        cell = self._in_vector(node.attr, offset) if is_in_vector else self._cell(node.attr, offset, type)
        if node.op is ops.LOAD:
            return self._load(cell, type).value
        if node.op is ops.STORE:
            self._store(cell, *operands)
            return None
        atomic = node.attr.atomic
        assert atomic
        is_fenced = atomic.order != "relaxed"
        if is_fenced:
            self._fence()
        old = self._atomic(cell, atomic.kind, type, operands)
        if is_fenced:
            self._fence()
        return old.value

    def _cell(self, access: Access, offset: Term, type: Type) -> _Cell:
        words, start, displacement, step = self._places[access.region]
        wide, size = I64 if words.parts > 1 else I32, words.word.size
        whole, rest = divmod(int(access.displacement) + displacement, size)
        first = Term(self.builder, start).to(wide)
        address = offset.to(wide) + rest + (first if step == 1 else 0)
        shift = (address & size - 1) << 3 if type.size < size else address.like(0)
        position = ((address >> size.bit_length() - 1) + whole) * step + (0 if step == 1 else first)
        return _Cell(words, position, shift.to(UNSIGNED[8 * size]), step)

    def _in_vector(self, access: Access, offset: Term) -> _Cell:
        words, start, displacement, _ = self._places[access.region]
        whole, rest = divmod(int(access.displacement) + displacement, ALIGNMENT)
        component, byte = divmod(rest, words.word.size)
        position = (offset.to(I32) + Term(self.builder, start) >> ALIGNMENT.bit_length() - 1) + whole
        return _Cell(words, position, Term(self.builder, Const(words.word, 8 * byte)), component=component)

    # Whole words

    def _word(self, cell: _Cell, kind: str, *operands: Term) -> Term:
        """One access, which gives what the word has held unless it is a plain store."""
        words, position = cell.words, cell.position
        is_ordered = self._is_ordered and words.is_atomic
        if is_ordered:
            position += self._order(1).to(position.type)
            kind = "exchange" if kind == "store" else kind
        op = ops.ATOMIC if words.is_atomic else ops.LOAD if kind == "load" else ops.STORE
        access = Access(words, atomic=Atomic(kind) if words.is_atomic else None)
        if cell.component is not None:
            access = Access(words, cell.component, remark=IN_VECTOR)
        args = (x.value for x in (position, *operands))
        result = Term(self.builder, self.builder.emit(op, *args, type=words.word, attr=access))
        if is_ordered:
            self._set_order(0, self._order(0) ^ to_bits(result, U32))
        return result

    def _order(self, position: int) -> Term:
        return Term(self.builder, self.builder.load(U32, Const(I32, position), Access(_ORDER)))

    def _set_order(self, position: int, value: Term) -> None:
        self.builder.store(Const(I32, position), value.value, Access(_ORDER))

    def _fence(self) -> None:
        """WGSL has none. So the address of each later access depends on the results of all earlier ones."""
        self._set_order(1, self._order(0) & Term(self.builder, ZERO))

    # Numbers

    def _load(self, cell: _Cell, type: Type) -> Term:
        low = self._word(cell, "load")
        if type.size > low.type.size:
            return from_bits(low.to(U64) | (self._word(cell.following, "load").to(U64) << 32), type)
        return cell.part(low, type)

    def _store(self, cell: _Cell, value: Term) -> None:
        word = cell.words.word
        if value.type.size > word.size:
            self._word(cell, "store", to_bits(value, U64).to(U32))
            self._word(cell.following, "store", (to_bits(value, U64) >> 32).to(U32))
        elif value.type.size == word.size:
            self._word(cell, "store", to_bits(value, word))
        elif cell.words.is_atomic:
            self._by_swapping(cell, value.type, lambda _: value)
        else:
            self._word(cell, "store", cell.with_part(self._word(cell, "load"), value))

    def _atomic(self, cell: _Cell, kind: str, type: Type, operands: Sequence[Term]) -> Term:
        def changed(old: Term) -> Term:
            if kind == "compare_exchange":
                return old.unless(to_bits(old, U64).equals(to_bits(operands[0], U64)), operands[1])
            return old.apply(_OPERATIONS[kind], *operands) if kind in _OPERATIONS else (old, *operands)[-1]

        word = cell.words.word
        if type.size > word.size:
            return self._under_a_lock(cell, type, changed)
        compares = kind in ("min", "max")
        is_native = type is word or not ((type.is_float and kind == "add") or compares)
        if kind == "load" or (type.size == word.size and is_native):
            return cell.part(self._word(cell, kind, *(to_bits(x, word) for x in operands)), type)
        return self._by_swapping(cell, type, changed)

    def _by_swapping(self, cell: _Cell, type: Type, changed: Callable[[Term], Term]) -> Term:
        builder, done = self.builder, self.builder.label()
        with builder.loop([self._word(cell, "load").value]) as loop:
            old = Term(builder, loop.params[0])
            new = cell.with_part(old, changed(cell.part(old, type)))
            found = old.unless_rarely(
                new.differs(old), lambda: self._word(cell, "compare_exchange", old, new)
            )
            with builder.when(found.equals(old).value):
                builder.jump(done, [old.value])
            builder.repeat(loop, [found.value])
        return cell.part(Term(builder, builder.land(done)[0]), type)

    def _under_a_lock(self, cell: _Cell, type: Type, changed: Callable[[Term], Term]) -> Term:
        """A lock is released in the pass that takes it, since lanes in lockstep would wait for ever."""
        builder, done, zero = self.builder, self.builder.label(), Term(self.builder, ZERO)
        lock = _Cell(CONTROL, (cell.position.to(I32) >> 1 & LOCKS - 1) + FIRST_LOCK, zero)

        def update() -> Term:
            self._fence()
            old = self._load(cell, type)
            self._store(cell, changed(old))
            self._fence()
            self._word(lock, "store", zero)
            return old

        with builder.loop([]) as loop:
            was_held = self._word(lock, "exchange", zero.like(1))
            old = Term(builder, Const(type, 0)).unless_rarely(was_held.equals(0), update)
            with builder.when(was_held.equals(zero).value):  # or the update could be moved behind the loop
                builder.jump(done, [old.value])
            builder.repeat(loop, [])
        return Term(builder, builder.land(done)[0])
