"""Looks at how the iterations of a loop use the elements of arrays."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from bytecode_frontend.errors import CompileError, brief
from lowering.ir import ops
from lowering.ir.nodes import Access, Call, Function, If, Instr, Loop, Node, Region, Space, Value, walk
from lowering.passes.effects import effects
from lowering.passes.linear import Linear, linear
from lowering.passes.loops import steps
from lowering.passes.prune import sources
from luisa_lang.dropin.formulas import at_call, value_at_call

_MAX_PAIRS = 100_000


class Level(NamedTuple):
    """A loop whose iterations are threads."""

    counter: Value
    count: Any
    step: Any
    serials: range  # of the values that its body makes


def _indices(access: Instr) -> tuple[Value, ...] | None:
    return getattr(access.attr.remark, "indices", None)


class Dependences:
    def __init__(self, kernel: Function, ignored: Region, levels: Sequence[Level]) -> None:
        self._nodes, self._sources = list(walk(kernel.body)), sources(kernel)
        self._counters = {level.counter for level in levels}
        loops = (node for node in self._nodes if isinstance(node, Loop) and node.params)
        inner = [loop for loop in loops if loop.params[0].serial in levels[0].serials]
        self._inner_counters = {param for loop in inner for param in loop.params}
        self._unit_counters = {param for loop in inner for param, step in steps(loop).items() if step == 1}
        self._unit_counters |= {level.counter for level in levels if level.step == 1}
        self._written = effects(kernel)[kernel].writes - {ignored}
        self._accesses: dict[Region, list[Instr]] = defaultdict(list)
        for node in self._nodes:
            if (
                isinstance(node, Instr)
                and isinstance(node.attr, Access)
                and node.attr.region in self._written
            ):
                self._accesses[node.attr.region].append(node)
        self._ancestors: dict[Value, set[Value]] = {}

    def _made_from(self, value: Value, stops: Any = lambda node: False) -> set[Value]:
        found, pending = set(), [value]
        while pending:
            if (value := pending.pop()) not in found:
                found.add(value)
                if value not in self._counters and not stops(value):
                    pending += value.args if isinstance(value, Instr) else self._inputs_of(value)
        return found

    def _inputs_of(self, value: Value) -> Sequence[Value]:
        calls = (node.args for node in self._nodes if isinstance(node, Call) and value in node.results)
        return self._sources.get(value) or next(calls, ())

    def _depends(self, value: Value, level: Level) -> bool:
        if value not in self._ancestors:
            self._ancestors[value] = self._made_from(value)
        return level.counter in self._ancestors[value]

    def _form(self, *weighted: tuple[Value, int]) -> Linear:
        return linear(*weighted, atoms=self._counters)

    # What the user has declared parallel is trusted, unless it is plainly wrong.

    def refuse_carried(self, level: Level) -> None:
        for region, accesses in self._accesses.items():
            known = [node for node in accesses if region.space is Space.GLOBAL and _indices(node) is not None]
            stores = [node for node in known if node.op is ops.STORE]
            loads = [node for node in known if node.op is ops.LOAD]
            for store, load in itertools.islice(itertools.product(stores, loads), _MAX_PAIRS):
                if store.attr.displacement == load.attr.displacement:
                    self._refuse_pair(level, region.name, store, load)

    def _refuse_pair(self, level: Level, name: str, store: Instr, load: Instr) -> None:
        written, read = _indices(store) or (), _indices(load) or ()
        gaps = [self._form((a, 1), (b, -1)) for a, b in zip(written, read, strict=True)]
        detail = f"It is read at {brief(load.site)}." if load.site else ""
        if not (self._is_split(written, level) or any(self._is_own(index, level) for index in written)):
            is_same = not any(gap.terms or gap.constant for gap in gaps)
            is_fixed = not any(self._depends(index, level) for index in (*written, *read))
            if is_same or (is_fixed and not any(gap.constant and not gap.terms for gap in gaps)):
                cause = f"several iterations of this parallel loop may read and write one element of `{name}`"
                fix = (
                    f"Use `range`, or lc.atomic_add({name}, index, value), or make the array inside the loop."
                )
                raise CompileError(cause, fix, store.site, detail)
        elif not any(gap.terms for gap in gaps) and self._is_neighbours(level, written, gaps):
            cause = f"an iteration of this parallel loop reads an element of `{name}` that another writes"
            raise CompileError(cause, "Use `range`, or write to a second array.", store.site, detail)

    def _is_own(self, index: Value, level: Level) -> bool:
        """Whether it may well differ in each iteration, as `i * width + j` or `starts[i] + k` does."""

        def hides_the_counter(value: Value) -> bool:
            if not isinstance(value, Instr):
                return False
            if value.op in (ops.MOD, ops.FLOORDIV) and (divisor := value_at_call(value.args[1])) is not None:
                repeats = divisor < level.count if value.op is ops.MOD else divisor > abs(level.step)
                return self._form((value.args[0], 1)).terms.get(level.counter) == 1 and bool(repeats)
            return value.op is ops.LOAD and value.attr.region.space is not Space.LOCAL

        direct = self._made_from(index, hides_the_counter)
        is_slot = any(isinstance(value, Instr) and value.op is ops.ATOMIC for value in direct)
        return (
            is_slot
            or level.counter in direct
            or (bool(direct & self._inner_counters) and self._depends(index, level))
        )

    def _is_split(self, indices: Sequence[Value], level: Level) -> bool:
        """As in `a[k // width, k % width]`."""
        made = [x for index in indices for x in self._made_from(index) if isinstance(x, Instr)]
        quotients, rests = ({x.args[0] for x in made if x.op is op} for op in (ops.FLOORDIV, ops.MOD))
        return any(self._is_own(whole, level) for whole in quotients & rests)

    def _is_neighbours(self, level: Level, written: Sequence[Value], gaps: Sequence[Linear]) -> bool:
        moving = [axis for axis, index in enumerate(written) if self._depends(index, level)]
        shifted = {axis for axis, gap in enumerate(gaps) if gap.constant}
        if (
            len(moving) != 1
            or moving[0] not in shifted
            or not all(self._sweeps(written[x]) for x in shifted - {*moving})
        ):
            return False
        terms, gap = dict(self._form((written[moving[0]], 1)).terms), gaps[moving[0]].constant
        stride = terms.pop(level.counter, 0) * level.step
        if not stride or any(self._depends(term, level) for term in terms) or self._tests_parity(level):
            return False
        return bool(gap % stride == 0 and abs(gap // stride) < level.count)

    def _sweeps(self, index: Value) -> bool:
        terms = self._form((index, 1)).terms
        return [*terms.values()] == [1] and terms.keys() <= self._unit_counters

    def _tests_parity(self, level: Level) -> bool:
        """As a red-black sweep does, whose threads leave each other's elements alone."""
        conditions = (node.condition for node in self._nodes if isinstance(node, If))
        made = (x for condition in conditions for x in self._made_from(condition) if isinstance(x, Instr))
        parities = (
            x for x in made if (x.op, getattr(x.args[-1], "value", None)) in ((ops.MOD, 2), (ops.AND, 1))
        )
        return any(self._depends(parity, level) for parity in parities)

    # An inner loop's iterations become threads only if that is shown to be right.

    def are_independent(self, level: Level) -> bool:
        if not all(self._can_repeat(node, level) for node in self._nodes):
            return False
        for region, accesses in self._accesses.items():
            inside = [node.serial in level.serials for node in accesses]
            stores = [node.serial in level.serials for node in accesses if node.op is not ops.LOAD]
            if region.space is Space.LOCAL:
                if any(stores) and not all(inside):
                    return False
            elif not (all(inside) and self._are_apart(accesses, level)):
                return False
        return True

    def _can_repeat(self, node: Node, level: Level) -> bool:
        """What lies around the inner loop is done again by each of its threads."""
        if isinstance(node, Call):
            return not any(region in self._written for region in node.regions) and not any(
                isinstance(n, Instr) and n.op is ops.PRINT for n in walk(node.function.body)
            )
        return not (isinstance(node, Instr) and node.op in (ops.PRINT, ops.ATOMIC))

    def _are_apart(self, accesses: Sequence[Instr], level: Level) -> bool:
        rows = [_indices(node) for node in accesses]
        if None in rows:
            return False
        columns = zip(*filter(None, rows), strict=True)
        for length, (first, *others) in zip(accesses[0].attr.region.shape, columns, strict=False):
            terms = dict(self._form((first, 1)).terms)
            is_shared = all(self._form((first, 1), (other, -1)) == ({}, 0) for other in others)
            if (
                (factor := terms.pop(level.counter, 0))
                and is_shared
                and all(self._is_invariant(x, level) for x in terms)
            ):
                # Any further, and a negative index could name the same element as a later one.
                if abs(factor * level.step) * (level.count - 1) < at_call(length):
                    return True
        return False

    def _is_invariant(self, value: Value, level: Level) -> bool:
        made = self._made_from(value)
        return level.counter not in made and all(
            x.serial not in level.serials or (isinstance(x, Instr) and x.op.effect is ops.Effect.PURE)
            for x in made
        )
