"""Turns local memory into SSA values, and passes values out of blocks as results.

Both are one job: a *variable* is a cell of a local region, or a value. A block or loop carries the
variables that are set inside it and also mentioned outside it.
"""

from collections.abc import Hashable, Sequence

from lowering.ir import ops
from lowering.ir.nodes import (
    Access,
    Block,
    Call,
    Const,
    Function,
    If,
    Instr,
    Loop,
    Node,
    Region,
    Space,
    Value,
)
from lowering.ir.rewriter import Rewriter
from lowering.ir.traversal import accessed_value, is_access, operands, walk
from lowering.ir.types import Type

MAX_SELECTED_CELLS = 16
"""Up to this size, a region that is indexed at run time is still promoted, and indexed by selection."""

Variable = Value | tuple[Region, int, Type]


class PromoteLocals(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._promoted = _promotable(function)
        self._cells: dict[Variable, Value] = {}
        self._carried = _Carried(function, self._promoted).by_node

    def _get(self, variable: Variable) -> Value:
        if isinstance(variable, Value):
            return self.values.get(variable) or Const(variable.type, 0)
        return self._cells.get(variable) or self.unset(variable[2])

    def unset(self, type: Type) -> Value:
        """What a cell holds on a path that has not set it. Only differentiation reads such a one."""
        return Const(type, 0)

    def _set(self, variable: Variable, value: Value) -> None:
        if isinstance(variable, Value):
            self.values[variable] = value
        else:
            self._cells[variable] = value

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if not (isinstance(node.attr, Access) and node.attr.region in self._promoted):
            return super().instr(node, args)
        cells = _cells(node)
        if node.op is ops.STORE:
            for cell in cells:
                chosen = len(cells) == 1
                self._set(
                    cell, args[1] if chosen else self._select(node, args[0], cell, args[1], self._get(cell))
                )
            return None
        value = self._get(cells[0])
        for cell in cells[1:]:
            value = self._select(node, args[0], cell, self._get(cell), value)
        return value

    def _select(
        self, node: Instr, offset: Value, cell: tuple[Region, int, Type], a: Value, b: Value
    ) -> Value:
        addressed = self.builder.emit(ops.EQ, offset, Const(offset.type, cell[1] - node.attr.displacement))
        return self.builder.emit(ops.SELECT, addressed, a, b)

    def arm(self, node: If) -> None:
        before = {variable: self._get(variable) for variable in self._carried[node]}
        super().arm(node)
        for variable, value in before.items():
            self._set(variable, value)

    def send(self, target: Block | Loop, args: Sequence[Value]) -> list[Value]:
        return [*map(self._get, self._passed(target)), *super().send(target, args)]

    def receive(self, target: Block | Loop, values: Sequence[Value]) -> None:
        variables = self._passed(target)
        for variable, value in zip(variables, values, strict=False):
            self._set(variable, value)
        super().receive(target, values[len(variables) :])

    def _passed(self, target: Block | Loop) -> list[Variable]:
        if isinstance(target, Block):
            return self._carried[target]
        return [variable for variable in self._carried[target] if not isinstance(variable, Value)]


def _promotable(function: Function) -> set[Region]:
    local: set[Region] = set()
    needs_memory = set(function.regions)
    for node in walk(function.body):
        if isinstance(node, Call):
            needs_memory.update(node.regions)
        elif is_access(node):
            region = node.attr.region
            if region.space is Space.LOCAL:
                local.add(region)
                is_indexed = not isinstance(node.args[0], Const) and (
                    region.stays_in_memory or not 0 < len(region.cells) <= MAX_SELECTED_CELLS
                )
                if is_indexed or node.op is ops.ADDRESS:
                    needs_memory.add(region)
    return local - needs_memory


def _cells(node: Instr) -> list[tuple[Region, int, Type]]:
    """The cells that a load or store may touch."""
    region, offset, type = node.attr.region, node.args[0], accessed_value(node).type
    if isinstance(offset, Const):
        return [(region, offset.value + node.attr.displacement, type)]
    return [(region, at, type) for at, held in region.cells if held is type and at >= node.attr.displacement]


class _Carried:
    """For each nested body, the variables that it sets and that are mentioned outside it."""

    def __init__(self, function: Function, promoted: set[Region]) -> None:
        self._promoted = promoted
        self._first: dict[Hashable, int] = {}
        self._last: dict[Hashable, int] = {}
        self._clock = 0
        self.by_node: dict[Node, list[Variable]] = {}
        self._spans: dict[Node, tuple[int, int]] = {}
        self._measure(function.body)
        self._last.update(dict.fromkeys(function.results, self._clock + 1))
        self._collect(function.body)

    def _measure(self, body: Sequence[Node]) -> None:
        for node in body:
            self._clock = start = self._clock + 1
            for value in operands(node):
                self._last[value] = start
            if isinstance(node, Instr):
                if isinstance(node.attr, Access):
                    self._first.setdefault(node.attr.region, start)
                    self._last[node.attr.region] = start
            elif isinstance(node, Block | Loop | If):
                self._measure(node.body)
                self._spans[node] = (start, self._clock)

    def _collect(self, body: Sequence[Node]) -> dict[Variable, None]:
        assigned: dict[Variable, None] = {}
        for node in body:
            if isinstance(node, Instr):
                if node.op is not ops.STORE:
                    assigned[node] = None
                elif node.attr.region in self._promoted:
                    assigned.update(dict.fromkeys(_cells(node)))
            elif isinstance(node, Block | Loop | If):
                inside = [*self._collect(node.body), *(node.params if isinstance(node, Loop) else ())]
                self.by_node[node] = [v for v in inside if self._outlives(v, *self._spans[node])]
                assigned.update(dict.fromkeys(self.by_node[node]))
            if isinstance(node, Block | Call):
                assigned.update(dict.fromkeys(node.results))
        return assigned

    def _outlives(self, variable: Variable, start: int, end: int) -> bool:
        if isinstance(variable, Value):
            return self._last.get(variable, 0) > end
        return self._first[variable[0]] < start or self._last[variable[0]] > end
