"""Collects a kernel's accesses with the conditions that lead to them, and what each value depends on."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from lowering.analysis.sharing.vectorized import can_compute
from lowering.ir import ops
from lowering.ir.module import GROUP, LANE, MEMBER, THREAD
from lowering.ir.nodes import Access, Block, Call, Function, If, Instr, Jump, Loop, Node, Region, Space, Value
from lowering.ir.traversal import is_fault, operands, reachable

Path = tuple[tuple[Value, bool], ...]
"""Conditions, and whether each holds."""

Vertex = Value | Block | Loop
"""A block stands for the way that control takes through it, and a loop for its number of passes."""


class MemoryAccess(NamedTuple):
    """A load, a store or an atomic."""

    node: Instr
    path: Path
    around: tuple[Block | Loop, ...]

    @property
    def region(self) -> Region:
        region: Region = self.node.attr.region
        return region

    @property
    def offset(self) -> Value:
        return self.node.args[0]

    @property
    def bytes(self) -> range:
        """From the offset."""
        moved = self.node.args[1] if self.node.op is ops.STORE else self.node
        return range(self.node.attr.displacement, self.node.attr.displacement + moved.type.size)


class AccessGraph:
    def __init__(self, function: Function, written: Collection[Region]) -> None:
        self.function, self._written = function, written
        self.uses: dict[Region, list[MemoryAccess]] = defaultdict(list)
        self.arrivals: dict[Value, list[tuple[Path, Value]]] = defaultdict(list)
        """For a block's result, each value that it can take, with the conditions inside the block."""
        self.barriers: list[MemoryAccess] = []
        self.loops: dict[Value, Loop] = {}  # by their parameters
        self.agents: dict[int, Value] = dict(enumerate(THREAD))
        """For each axis, what tells one thread from another, or one iteration of a parallel loop."""
        self._inputs: dict[Vertex, list[Vertex]] = defaultdict(list)
        self._depths: dict[Block | Loop, int] = {}  # of the path at their starts
        self._unknown: list[Vertex] = []
        self.particular: set[Vertex] = {*THREAD, *GROUP, *MEMBER, LANE}
        """What sets one thread apart from another that has read the same memory."""
        self._changing: list[Vertex] = []
        self._iterations: dict[int, Value] = {}
        self.coordinates: dict[int, Value] = {}
        """They differ between any two iterations, but a launch does not say which values they take."""
        self._paths: dict[Node, Path] = {}
        self._body(function.body, (), ())
        self._sink_loads()
        self.agents = self.coordinates or self._iterations or self.agents
        self._users: dict[Vertex, list[Vertex]] = defaultdict(list)
        for vertex, inputs in self._inputs.items():
            for source in inputs:
                self._users[source].append(vertex)
        self.data = self.dependents([*self._unknown, LANE])
        """What a launch's size and numbers do not determine."""
        self.varying = self.dependents([*self.particular, *self._changing])
        """What may differ between two threads, or two passes of a loop."""

    def dependents(self, starts: Iterable[Vertex]) -> set[Vertex]:
        return reachable(starts, self._users.get)

    def dependencies(self, starts: Iterable[Vertex], stops: Collection[Vertex] = ()) -> set[Vertex]:
        return reachable(starts, lambda vertex: None if vertex in stops else self._inputs.get(vertex)) - {
            *stops
        }

    def is_certain(self, use: MemoryAccess) -> bool:
        """Whether data has no say in which threads come to it."""
        return self.data.isdisjoint(use.around)

    def _body(self, body: Sequence[Node], path: Path, around: tuple[Block | Loop, ...]) -> None:
        for node in body:
            self._paths[node] = path
            if isinstance(node, Instr):
                self._instr(node, path, around)
            elif isinstance(node, Call):
                self._unknown += node.results
                self.particular.update(node.results)
            elif isinstance(node, Jump):
                self._jump(node, path, around)
            elif isinstance(node, If):
                self._body(node.body, (*path, (node.condition, True)), around)
                path = path if is_fault(node) else (*path, (node.condition, False))
            else:
                self._depths[node] = len(path)
                if isinstance(node, Loop):
                    self._loop(node)
                self._body(node.body, path, (*around, node))

    def _sink_loads(self) -> None:
        """A load counts only where it is used, as a sweep may compute everywhere and store by parity."""
        needed: dict[Value, Path] = {}
        for node, path in reversed(self._paths.items()):
            if isinstance(node, Instr) and node.op.effect is ops.Effect.PURE:
                path = needed.get(node, path)
            for operand in operands(node):
                needed[operand] = _common_start(path, needed.get(operand, path))
        for uses in self.uses.values():
            uses[:] = [
                use._replace(path=needed.get(use.node, use.path)) if use.node.op is ops.LOAD else use
                for use in uses
            ]

    def _instr(self, node: Instr, path: Path, around: tuple[Block | Loop, ...]) -> None:
        if node.op is ops.COORDINATE:
            self.coordinates[node.attr] = node
            self.particular.add(node)
            return
        self._inputs[node] += node.args
        if not can_compute(node):
            self._unknown.append(node)
        if node.op is ops.ITERATION:
            self._iterations[node.attr] = node
        if node.op is ops.BARRIER:
            self.barriers.append(MemoryAccess(node, path, around))
        if isinstance(node.attr, Access) and node.op is not ops.ADDRESS:
            region = node.attr.region
            self.uses[region].append(MemoryAccess(node, path, around))
            self._changing += [node] if region in self._written else []
        is_plain = node.op.effect in (ops.Effect.PURE, ops.Effect.PINNED)
        if not (is_plain or (node.op is ops.LOAD and node.attr.region.space is not Space.LOCAL)):
            self.particular.add(node)

    def _loop(self, node: Loop) -> None:
        """Its first test is taken to be the one that bounds it."""
        tests = (x.condition for x in node.body if isinstance(x, If) and not is_fault(x))
        if (test := next(tests, None)) is None:
            self._unknown.append(node)
        else:
            self._inputs[node].append(test)
        self._changing += node.params
        for param, start in zip(node.params, node.args, strict=True):
            self._inputs[param].append(start)
            self.loops[param] = node

    def _jump(self, node: Jump, path: Path, around: tuple[Block | Loop, ...]) -> None:
        target = node.target
        if isinstance(target, Loop):
            for param, arg in zip(target.params, node.args, strict=True):
                self._inputs[param].append(arg)
            return
        inside = path[self._depths[target] :]
        self._inputs[target] += [*(condition for condition, _ in inside), *around[around.index(target) + 1 :]]
        for result, arg in zip(target.results, node.args, strict=True):
            self._inputs[result] += [arg, target]
            self.arrivals[result].append((inside, arg))


def _common_start(a: Path, b: Path) -> Path:
    return (
        a if a is b else a[: next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), len(b))]
    )
