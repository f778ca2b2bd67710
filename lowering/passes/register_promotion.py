"""Keeps an element that a loop updates, as in `out[i] += ...`, in a register until the loop ends.

It is loaded on first use, and stored only if it was written, so no other memory is touched than before.
No array that the kernel writes may overlap another. `PromoteLocals` must follow.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lowering.analysis.linear import linear
from lowering.ir import ops
from lowering.ir.nodes import (
    Access,
    Block,
    Call,
    Const,
    Function,
    Instr,
    Jump,
    Loop,
    Node,
    Region,
    Space,
    Value,
)
from lowering.ir.rewriter import Rewriter
from lowering.ir.traversal import accessed_value, is_access, phis, walk
from lowering.ir.types import BOOL, I32, Type

_MAX_ELEMENTS = 16  # of one array
_SHARES_MEMORY = (ops.Effect.ATOMIC, ops.Effect.CONVERGENT)
_VALUE, _OFFSET, _IS_HELD, _IS_CHANGED = range(0, 32, 8)


class _Element(NamedTuple):
    store: Instr  # one of the loop's
    cells: Region


class PromoteElements(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._held: dict[Instr, _Element] = {}
        self._open: list[tuple[set[Node], list[_Element]]] = []  # what is inside each loop, and its elements

    def loop(self, node: Loop) -> None:
        inside, elements = list(walk(node.body)), []
        for accesses in self._updated(node, inside):
            store = next(access for access in accesses if access.op is ops.STORE)
            types = {
                _VALUE: store.args[1].type,
                _OFFSET: store.args[0].type,
                _IS_HELD: BOOL,
                _IS_CHANGED: BOOL,
            }
            elements.append(element := _Element(store, Region(Space.LOCAL, size=32, cells=[*types.items()])))
            self._held.update(dict.fromkeys(accesses, element))
            for at, type in types.items():
                self._set(element, at, Const(type, 0))
        self._open.append(({node, *inside}, elements))
        super().loop(node)
        self._open.pop()

    def _updated(self, loop: Loop, inside: Sequence[Node]) -> list[list[Instr]]:
        """The accesses to each such element."""
        by_region = defaultdict(list)
        for node in inside:
            if isinstance(node, Call) or (isinstance(node, Instr) and node.op.effect in _SHARES_MEMORY):
                return []
            if is_access(node) and node not in self._held:
                by_region[node.attr.region].append(node)
        # A function's parameters may be one array.
        if not {*by_region}.isdisjoint(self.function.regions):
            return []
        moving = {*loop.params, *(x for n in inside if isinstance(n, Block | Loop) for x in phis(n))}
        for node in inside:
            if isinstance(node, Instr) and (node.op is ops.LOAD or not moving.isdisjoint(node.args)):
                moving.add(node)
        return [
            accesses
            for region, found in by_region.items()
            if region.space is Space.GLOBAL and moving.isdisjoint(node.args[0] for node in found)
            for accesses in _by_element(found)
            if {ops.LOAD, ops.STORE} == {node.op for node in accesses}
        ]

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if (element := self._held.get(node)) is None:
            return super().instr(node, args)
        builder = self.builder
        if node.op is ops.STORE:
            shift = Const(args[0].type, node.attr.displacement - element.store.attr.displacement)
            self._set(element, _OFFSET, builder.emit(ops.ADD, args[0], shift))
            self._set(element, _IS_CHANGED, Const(BOOL, True))
            self._set(element, _VALUE, args[1])
        else:
            done = builder.label()
            with builder.when(builder.emit(ops.NOT, self._get(element, _IS_HELD, BOOL))):
                self._set(element, _VALUE, builder.load(node.type, args[0], node.attr))
                builder.jump(done)
            builder.jump(done)
            builder.land(done)
        self._set(element, _IS_HELD, Const(BOOL, True))
        return self._get(element, _VALUE, node.type) if node.op is ops.LOAD else None

    def jump(self, node: Jump) -> None:
        builder = self.builder
        for element in (x for inside, elements in self._open if node.target not in inside for x in elements):
            (offset, value), done = element.store.args, builder.label()
            builder.site = element.store.site
            with builder.when(self._get(element, _IS_CHANGED, BOOL)):
                at, latest = self._get(element, _OFFSET, offset.type), self._get(element, _VALUE, value.type)
                builder.store(at, latest, element.store.attr)
                builder.jump(done)
            builder.jump(done)
            builder.land(done)
        super().jump(node)

    def _get(self, element: _Element, at: int, type: Type) -> Value:
        return self.builder.load(type, Const(I32, 0), Access(element.cells, at))

    def _set(self, element: _Element, at: int, value: Value) -> None:
        self.builder.store(Const(I32, 0), value, Access(element.cells, at))


def _by_element(accesses: Sequence[Instr]) -> list[list[Instr]]:
    """Nothing, unless each two are known to be the same element or different ones."""
    first, found = accesses[0], defaultdict(list)
    types = accessed_value(first).type, first.args[0].type
    for node in accesses:
        terms, distance = linear((node.args[0], 1), (first.args[0], -1))
        if terms or (accessed_value(node).type, node.args[0].type) != types:
            return []
        found[distance + node.attr.displacement].append(node)
    return [*found.values()] if len(found) <= _MAX_ELEMENTS else []
