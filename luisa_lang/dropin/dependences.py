"""Shows that the iterations of an inner loop are independent, so that they can become threads too."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from lowering.analysis.effects import effects
from lowering.analysis.linear import Linear, linear
from lowering.analysis.liveness import phi_inputs
from lowering.ir import ops
from lowering.ir.nodes import Access, Call, Function, Instr, Node, Region, Space, Value
from lowering.ir.traversal import walk
from luisa_lang.dropin.formulas import at_call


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
        self._nodes, self._sources = list(walk(kernel.body)), phi_inputs(kernel.body)
        self._counters = {level.counter for level in levels}
        self._written = effects(kernel)[kernel].writes - {ignored}
        self._accesses: dict[Region, list[Instr]] = defaultdict(list)
        for node in self._nodes:
            if (
                isinstance(node, Instr)
                and isinstance(node.attr, Access)
                and node.attr.region in self._written
            ):
                self._accesses[node.attr.region].append(node)

    def _made_from(self, value: Value) -> set[Value]:
        found, pending = set(), [value]
        while pending:
            if (value := pending.pop()) not in found:
                found.add(value)
                if value not in self._counters:
                    pending += value.args if isinstance(value, Instr) else self._inputs_of(value)
        return found

    def _inputs_of(self, value: Value) -> Sequence[Value]:
        calls = (node.args for node in self._nodes if isinstance(node, Call) and value in node.results)
        return self._sources.get(value) or next(calls, ())

    def _form(self, *weighted: tuple[Value, int]) -> Linear:
        return linear(*weighted, atoms=self._counters)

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
