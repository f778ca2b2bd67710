"""Lets a loop of any length be gone through backward, in a fixed amount of a thread's own memory.

Count the passes in some base. The state before a pass is kept in the slot of that number's lowest digit
which is not zero. So the slots always hold the states at the prefixes of the latest number, and the passes
before it can be run again from there: each pass once for each digit but the first. Past the last digit
one starts again from the beginning, which is slower, and still right.
"""

from collections.abc import Collection, Hashable, Sequence

from lowering.analysis.loops import CountedLoop, counted_loop, defined_in, invariant_steps
from lowering.autodiff import memory
from lowering.autodiff.memory import ZERO
from lowering.autodiff.needed_values import needed
from lowering.ir import ops
from lowering.ir.builder import Builder
from lowering.ir.nodes import Access, Const, Instr, Jump, Loop, Region, Space, Value
from lowering.ir.terms import Term
from lowering.ir.traversal import instructions_in, is_access, regions_of, walk
from lowering.ir.types import I32, I64

HISTORY = "history"
"""The name of the regions that hold the slots."""

BYTES_IN_ALL = 48 << 10
BYTES_IF_COOPERATING = 4 << 10  # half of what such a thread may have

_BYTES_WITHOUT_ARRAYS = 4 << 10
_ENOUGH_BITS = 24
_MAX_DIGIT_BITS = 7


class Checkpoints:
    def __init__(
        self, loop: Loop, active: Collection[Hashable], changing: Collection[Region], share: int
    ) -> None:
        """`changing` are the local regions that are written from its start on. `share` is in bytes."""
        self.needed = needed([loop], active)
        self.steps = invariant_steps(loop)
        """What each pass adds to a counter, which therefore need not be kept."""
        self.params = [param for param in loop.params if param in self.needed and param not in self.steps]
        written = {node.attr.region for node in instructions_in(loop.body) if node.op is ops.STORE}
        accesses_first = sorted(walk(loop.body), key=lambda node: not is_access(node))
        used = dict.fromkeys(region for node in accesses_first for region in regions_of(node))
        arrays = [region for region in used if region in self.needed and region in changing]
        self._arrays = [region for region in arrays if region in written]
        self.fixed = {region: memory.like(region) for region in arrays if region not in written}
        """Arrays that the loop only reads and later code overwrites, with their copies."""
        self.counted = _only_counts(loop, defined_in(loop))
        self._lay_out(share)

    def _lay_out(self, share: int) -> None:
        self._offsets, cells, size = [], [], 0
        parts = [(x.type.size, x.type.size, [(0, x.type)]) for x in self.params]
        parts += [(8, region.size, [*region.cells]) for region in self._arrays]
        for alignment, length, scalars in parts:
            start = -(-size // alignment) * alignment
            self._offsets.append(start)
            cells += [(start + at, type) for at, type in scalars]
            size = start + length
        self._size = -(-size // 8) * 8
        most = (share if self._arrays else min(share, _BYTES_WITHOUT_ARRAYS)) // max(self._size, 1)
        first, last = (self.counted.start, self.counted.limit) if self.counted else (None, None)
        bound = (
            max(last.value - first.value, 0) if isinstance(first, Const) and isinstance(last, Const) else None
        )
        self.keeps_all = not size or (bound is not None and bound < most)
        self._bits, self._digits = _base(most, _ENOUGH_BITS if bound is None else bound.bit_length())
        slots = (bound or 0) + 1 if self.keeps_all else self._digits * ((1 << self._bits) - 1) + 2
        every = [(slot * self._size + at, type) for slot in range(slots * bool(size)) for at, type in cells]
        self._slots = Region(Space.LOCAL, HISTORY, size=slots * self._size, cells=every)

    def _level(self, number: Term) -> Term:
        """How many of its low digits are zero."""
        return number.apply(ops.CTZ).to(I32).apply(ops.QUOT, self._bits)

    def _slot(self, number: Term) -> Value:
        if self.keeps_all:
            return (number.to(I32) * self._size).value
        level, largest = self._level(number), (1 << self._bits) - 1
        digit = (number >> (level * self._bits).to(I64)).to(I32) & largest
        slot = (
            (level * largest + digit).apply(ops.MIN, self._digits * largest + 1).unless(number.equals(0), 0)
        )
        return (slot * self._size).value

    def has_predecessor(self, number: Term) -> Term:
        """Whether the state before pass `number - 1` is in its slot, given that this pass's is."""
        return number.differs(0) if self.keeps_all else (number & (1 << self._bits) - 1).differs(0)

    def restart(self, number: Term) -> Term:
        """Otherwise, the latest pass whose state is."""
        level = self._level(number)
        return (number - (number.like(1) << (level * self._bits).to(I64))).unless(level >= self._digits, 0)

    def keep(self, builder: Builder, number: Term, values: Sequence[Value]) -> None:
        slot = self._slot(number)
        for at, value in zip(self._offsets, values, strict=False):
            builder.store(slot, value, Access(self._slots, at))
        for at, region in zip(self._offsets[len(values) :], self._arrays, strict=True):
            memory.copy(builder, region, (Access(region), ZERO), (Access(self._slots, at), slot))

    def recall(self, builder: Builder, number: Term) -> list[Value]:
        """Puts the arrays back, and gives the values."""
        slot = self._slot(number)
        for at, region in zip(self._offsets[len(self.params) :], self._arrays, strict=True):
            memory.copy(builder, region, (Access(self._slots, at), slot), (Access(region), ZERO))
        return [
            builder.load(x.type, slot, Access(self._slots, at))
            for at, x in zip(self._offsets, self.params, strict=False)
        ]


def _base(slots: int, wanted_bits: int) -> tuple[int, int]:
    """The bits of a digit and the number of digits: as few as cover the wanted count in so many slots."""
    for bits in range(_MAX_DIGIT_BITS, 0, -1):
        if (digits := max(-(-wanted_bits // bits), 1)) * ((1 << bits) - 1) + 2 <= slots:
            return bits, digits
    return 1, max(slots - 2, 1)


def _only_counts(loop: Loop, inside: Collection[object]) -> CountedLoop | None:
    """If a pass begins with the test of a counter, and nothing else ends the loop."""
    counted = counted_loop(loop)
    if counted is None or counted.limit in inside or not counted.counter.type.is_signed:
        return None
    *leaving, last = counted.test.body
    before = [*loop.body[: loop.body.index(counted.test)], *leaving]
    is_plain = all(isinstance(node, Instr) and node.op.effect is ops.Effect.PURE for node in before)
    exits = [node for node in walk(loop.body) if isinstance(node, Jump) and node.target not in inside]
    return counted if is_plain and exits == [last] else None
