"""Fuses array statements, by leaving an expression uncomputed even though a variable holds it.

That is a speculation. If the array turns out to need memory, the function is evaluated again, and the array
is then stored where it gets its name. One attempt finds all such arrays.
"""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from bytecode_frontend.evaluation.evaluator import Restart, evaluator
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import ir_of
from bytecode_frontend.values.numbers import Number
from lowering.host.roots import ARENA
from lowering.ir import ops
from lowering.ir.builder import identity_of
from lowering.ir.nodes import Call, Instr, Space, Value, serials
from lowering.ir.types import I64
from luisa_lang.jit.arrays.overlaps import regions_may_overlap
from luisa_lang.jit.arrays.statements import Cost, cost_of, reading
from luisa_lang.jit.arrays.values import Array, ArrayValue, Lazy, Lengths, Source, View, empty
from luisa_lang.jit.unit import has_learned, rules, unit

runs_natively(__name__)

_MAX_NODES = 400  # of an element, which keeps the code linear in the source
_MAX_REPEATED = 40
"""Computing an element again may cost so many operations. More take longer than a trip through memory."""


class Deferred(Lazy):
    """It is right only while nothing has changed its sources. `keys` name the places to store it at."""

    is_temporary = False

    def __init__(self, sources: Sequence[Source], keys: frozenset[Hashable]) -> None:
        self.sources, self.keys, self.needs_memory = sources, keys, False
        self._builder = evaluator().builder
        self._born, self._writes = next(serials), len(self._builder.writes)
        deferred = unit().deferred
        assert deferred is not None
        deferred.append(self)

    def check(self) -> None:
        """Before a read. A loop that began later might change a source further on."""
        with reading() as now:
            loops, writes = (
                self._builder.open_loops[: now.loops],
                self._builder.writes[self._writes : now.writes],
            )
        is_in_reach = self._builder is evaluator().builder and max(loops, default=0) < self._born
        self.needs_memory |= not is_in_reach or any(map(self._is_changed_by, writes))
        self._writes += len(writes)

    def _is_changed_by(self, node: Instr | Call) -> bool:
        if isinstance(node, Call) or node.op is ops.INVOKE:
            return True
        if node.op is ops.EXTERN:  # one without a name is NumPy's or Numba's
            return node.attr.name is None
        region = getattr(node.attr, "region", ARENA)
        is_array = region is not ARENA and region.space is not Space.LOCAL
        return is_array and any(regions_may_overlap(region, x.array.place.region) for x in self.sources)

    def stored(self) -> Array:
        """This attempt will be discarded, so only the type matters."""
        self.needs_memory = True
        return empty(self.shape, self.dtype, self.is_fortran)


class Named(Deferred):
    def __init__(self, value: Lazy, key: Hashable) -> None:
        super().__init__(value.sources, frozenset([key]))
        self._value, self.key, self.dtype, self.shape = value, key, value.dtype, value.shape
        self.stretches, self.is_fortran, self.is_linear = value.stretches, value.is_fortran, value.is_linear
        self.readers: set[tuple[Hashable, int]] = set()
        """Statements and other named arrays, each with a number for the index. Its own index has 0."""
        self.cost = Cost(0, 0, False, True)

    def at(self, index: Lengths) -> Any:
        words = [*map(ir_of, index)]
        with reading() as now:
            if not now.is_nested:
                self.check()
            if not now.is_nested and now.reader is not None:
                key = tuple(map(identity_of, words))
                self.readers.add((now.reader, now.indices.setdefault(key, len(now.indices))))
            with reading(is_nested=True):
                return evaluator().builder.once((id(self), now), words, lambda: self._value.at(index))


class Selection(Deferred):
    """`values[mask]`, for two arrays of one shape. It is not compacted if only its elements matter."""

    is_temporary, is_fortran, ndim = True, False, 1

    def __init__(self, values: ArrayValue, mask: ArrayValue, keys: frozenset[Hashable]) -> None:
        super().__init__([*values.sources, *mask.sources], keys)
        self._parts, self.dtype, self._length = (values, mask), values.dtype, Number(Value(I64), int)

    def parts(self) -> tuple[ArrayValue, ArrayValue]:
        self.check()
        return self._parts

    @property
    def shape(self) -> Lengths:  # type: ignore[override]
        self.needs_memory = True
        return (self._length,)

    def at(self, index: Lengths) -> Any:
        self.needs_memory = True
        return self._parts[0].at((0,) * self._parts[0].ndim)


def key_for_deferring() -> Hashable | None:
    """None if the array that is about to be made must be stored."""
    program = unit()
    if program.deferred is None or program.reading or evaluator().handler or not rules().follows_python:
        return None
    key = evaluator().occurrence(Deferred)
    return None if has_learned(key) else key


def named(value: Lazy) -> ArrayValue:
    """`value`, as a variable takes it."""
    if isinstance(value, Deferred):
        value.is_temporary = False
        return value
    if isinstance(value, View):
        base = named(value.base) if isinstance(value.base, Lazy) else value.base
        if isinstance(base, Array):
            return value.again(base)
        if base is not value.base:
            value = copy.copy(value)
            value.base, value.is_temporary = base, False
        return value
    if (key := key_for_deferring()) is None:
        return value.stored()
    made = Named(value, key)
    made.cost = cost_of(value, reader=key)
    if made.cost.is_pure and made.cost.nodes <= _MAX_NODES:
        return made
    evaluator().restart_state.learned[key] = True
    return value.stored()


@contextmanager
def speculating() -> Iterator[None]:
    """A whole attempt is evaluated inside. An error may be due to a wrong guess too."""
    deferred = unit().deferred = list[Deferred]()
    state = evaluator()
    try:
        yield
    finally:
        if wrong := [key for each in _to_store(deferred) for key in each.keys]:
            state.restart_state.learned |= dict.fromkeys(wrong, True)
            raise Restart


def _to_store(deferred: Sequence[Deferred]) -> list[Deferred]:
    """Readers come first, since one that is stored reads its operands only once."""
    uses: dict[Hashable, set[tuple[Hashable, ...]]] = {}  # each a statement, and the steps to an index
    chosen: list[tuple[Named, set[tuple[Hashable, ...]]]] = []  # to save time, with their uses
    saved = Counter[Hashable]()  # the operations in an element that stored operands turn into loads
    for each in reversed(deferred):
        if isinstance(each, Named):
            found = {
                (*use, *[step] * bool(step)) for by, step in each.readers for use in uses.get(by, [(by,)])
            }
            is_stored = each.needs_memory or _is_cheaper_stored(each, found, each.cost.operations)
            chosen += [(each, found)] * (is_stored and not each.needs_memory)
            for reader, *_ in found if is_stored else ():
                saved[reader] += each.cost.operations - 1
            uses[each.key] = {(each.key,)} if is_stored else found
    # One that was costly only through such an operand can stay an expression.
    kept = [x for x, found in chosen if _is_cheaper_stored(x, found, x.cost.operations - saved[x.key])]
    return [each for each in deferred if each.needs_memory] + kept


def _is_cheaper_stored(array: Named, uses: set[tuple[Hashable, ...]], operations: int) -> bool:
    streams = len({x.array.place.region for x in array.sources if not x.is_repeated})
    statements = len({use[0] for use in uses})
    is_traffic_less = streams + 1 + statements < streams * statements
    return is_traffic_less or (len(uses) - 1) * operations > _MAX_REPEATED - 20 * array.cost.has_math
