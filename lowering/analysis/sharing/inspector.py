"""Runs just the index arithmetic of a kernel, for many threads at once, to see where they meet."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from lowering.analysis.sharing.access_graph import AccessGraph, MemoryAccess, Vertex
from lowering.analysis.sharing.dependence import Pair
from lowering.analysis.sharing.vectorized import compute
from lowering.ir import ops
from lowering.ir.module import GROUP, MEMBER, SIZE, THREAD, Triple
from lowering.ir.nodes import Block, Const, If, Input, Instr, Jump, Loop, Node, Space, Value
from lowering.ir.traversal import is_fault, phis
from lowering.ir.types import Scalar

_STEPS_AN_ACCESS = 64
_COST_OF_A_STEP = 1000  # as if it were for so many more threads


class Collision(NamedTuple):
    threads: tuple[Triple, Triple]


class _AccessTrace(NamedTuple):
    """Each time that one access runs."""

    offsets: Any
    threads: Any
    phases: Any  # how many barriers the thread has passed
    values: Any  # that it stores, if they are known


class _OverBudget(Exception):
    pass


def inspected(survey: AccessGraph, uses: Sequence[MemoryAccess]) -> set[Vertex]:
    """All that must be computed for these."""
    starts: list[Vertex] = [
        vertex for use in (*uses, *survey.barriers) for vertex in (*use.node.args, *use.around)
    ]
    return survey.dependencies(x for x in starts if not (isinstance(x, Value) and x in survey.data))


class Inspector:
    """It follows at most `budget` threads, and as many accesses. A branch on data goes both ways."""

    def __init__(
        self,
        survey: AccessGraph,
        uses: Sequence[MemoryAccess],
        launch: tuple[Triple, Triple, Mapping[Input, Scalar]],
        budget: int,
    ) -> None:
        size, block, inputs = launch
        self._survey, self._needed = survey, inspected(survey, uses)
        self._watched = {use.node for use in uses}
        self._accesses = budget
        self._steps = budget * _STEPS_AN_ACCESS
        self._positions = _sample(size, budget)
        self._values: dict[Value, Any] = {item: np.asarray(n, item.type.code) for item, n in inputs.items()}
        for axis, positions in enumerate(self._positions):
            self._values[THREAD[axis]], self._values[SIZE[axis]] = positions, np.asarray(size[axis], np.int32)
            self._values[GROUP[axis]], self._values[MEMBER[axis]] = np.divmod(positions, block[axis])
        groups = [self._values[group].astype(np.int64) for group in GROUP]
        self._blocks = np.unique(
            groups[0] + size[0] * (groups[1] + size[1] * groups[2]), return_inverse=True
        )[1]
        self._phases = np.zeros_like(self._blocks)
        self._arrived: dict[Block | Loop, Any] = {}
        self._parts: dict[Instr, list[_AccessTrace]] = defaultdict(list)
        self.is_complete = False
        """Whether it has seen every access of every thread."""
        with suppress(_OverBudget), np.errstate(all="ignore"):
            self._body(survey.function.body, np.ones(len(self._positions[0]), bool))
            self.is_complete = len(self._positions[0]) == math.prod(size)

    def meeting(self, pair: Pair) -> Collision | None:
        """Two threads that reach the same bytes, unless all that they do there is to store one value."""
        first, second, distance = pair
        if not (self._parts[first.node] and self._parts[second.node]):
            return None
        a, b = (_joined(self._parts[use.node]) for use in (first, second))
        a = a._replace(offsets=a.offsets + first.bytes.start)
        b = b._replace(offsets=b.offsets + (distance or 0) + second.bytes.start)
        sizes, is_global = (len(first.bytes), len(second.bytes)), first.region.space is Space.GLOBAL
        if is_global and not self._survey.barriers:
            return self._meeting(a, b, sizes, np.arange(len(self._blocks)))
        across_blocks = self._meeting(a, b, sizes, self._blocks) if is_global else None
        a, b = self._by_phase(a, b)
        return across_blocks or self._meeting(a, b, sizes, np.arange(len(self._blocks)))

    def _by_phase(self, *traces: _AccessTrace) -> list[_AccessTrace]:
        """As if each block had other memory between each two barriers."""
        span = 2 * max(np.abs(trace.offsets).max(initial=0) for trace in traces) + 16
        rounds = [trace.phases * len(self._blocks) + self._blocks[trace.threads] for trace in traces]
        return [
            trace._replace(offsets=trace.offsets + span * n) for trace, n in zip(traces, rounds, strict=True)
        ]

    def _meeting(
        self, a: _AccessTrace, b: _AccessTrace, sizes: tuple[int, int], parties: Any
    ) -> Collision | None:
        """Between threads of different `parties`."""
        order = np.argsort(a.offsets)
        starts, threads = a.offsets[order], a.threads[order]
        low = np.searchsorted(starts, b.offsets - sizes[0], "right")
        high = np.searchsorted(starts, b.offsets + sizes[1], "left")
        is_met = _differs_within(parties[threads], parties[b.threads], low, high)
        if a.values is not None and b.values is not None and a.values.dtype == b.values.dtype:
            is_met &= _differs_within(a.values[order], b.values, low, high)
        if not is_met.any():
            return None
        at = int(np.argmax(is_met))
        rivals, other = threads[low[at] : high[at]], b.threads[at]
        return Collision(
            (self._position(rivals[parties[rivals] != parties[other]][0]), self._position(other))
        )

    def _position(self, thread: int) -> Triple:
        x, y, z = (int(positions[thread]) for positions in self._positions)
        return x, y, z

    def _is_known(self, vertex: Vertex) -> bool:
        return vertex in self._needed and vertex not in self._survey.data

    def _of(self, value: Value) -> Any:
        return np.asarray(value.value, value.type.code) if isinstance(value, Const) else self._values[value]

    def _body(self, nodes: Sequence[Node], active: Any) -> None:
        for node in nodes:
            if isinstance(node, Instr):
                active = self._instr(node, active)
            elif isinstance(node, Jump):
                self._pass(node.target, node.args, active)
            elif isinstance(node, If) and not is_fault(node):
                is_known = self._is_known(node.condition)
                if (taken := active & self._of(node.condition) if is_known else active).any():
                    self._body(node.body, taken)
                if is_known and not (active := active & ~taken).any():
                    return
            elif isinstance(node, Block) and node in self._needed:
                self._body(node.body, active)
                if (active := self._arrived.pop(node, None)) is None:
                    return
            elif isinstance(node, Loop):
                self._loop(node, active)

    def _loop(self, node: Loop, active: Any) -> None:
        """If data decides how often it runs, only its first pass is followed."""
        self._pass(node, node.args, active)
        while (active := self._arrived.pop(node, None)) is not None:
            self._spend(len(active))
            self._body(node.body, active)
            if not self._is_known(node):
                self._arrived.pop(node, None)

    def _pass(self, target: Block | Loop, args: Sequence[Value], active: Any) -> None:
        earlier = self._arrived.get(target)
        passed = {x: self._of(arg) for x, arg in zip(phis(target), args, strict=True) if self._is_known(x)}
        for taker, new in passed.items():
            self._values[taker] = new if earlier is None else np.where(active, new, self._values[taker])
        self._arrived[target] = active if earlier is None else earlier | active

    def _instr(self, node: Instr, active: Any) -> Any:
        if node in self._watched:
            self._record(node, active)
        elif node.op is ops.BARRIER:
            self._phases += active
        elif self._is_known(node):
            args = [self._of(arg) for arg in node.args]
            self._values[node] = compute(node, args)
            self._spend(self._values[node].size)
            if node.op is ops.VALID:  # the others have faulted
                return active & (args[0] >= 0) & (args[0] < args[1])
        return active

    def _record(self, node: Instr, active: Any) -> None:
        threads = np.flatnonzero(active)
        offsets, *stored = (
            np.broadcast_to(self._of(arg), active.shape)[threads] if self._is_known(arg) else None
            for arg in node.args
        )
        assert offsets is not None
        values = stored[0] if node.op is ops.STORE else None
        self._parts[node].append(
            _AccessTrace(offsets.astype(np.int64), threads, self._phases[threads], values)
        )
        self._accesses -= len(threads) // len(self._watched)
        self._spend(len(active))

    def _spend(self, count: int) -> None:
        self._steps -= count + _COST_OF_A_STEP
        if min(self._steps, self._accesses) < 0:
            raise _OverBudget


def _sample(size: Triple, most: int) -> list[Any]:
    """The coordinates of all threads, or else of those at both ends and in the middle of each axis."""
    counts = list(size)
    while math.prod(counts) > most:
        counts[counts.index(max(counts))] //= 2
    axes = []
    for length, count in zip(size, counts, strict=True):
        run = np.arange(length if count == length else max(count // 3, 1))
        starts = [0] if count == length else [0, length // 2, length - len(run)]
        axes.append(np.unique(np.concatenate([run + start for start in starts])).astype(np.int32))
    return [grid.ravel() for grid in np.meshgrid(*axes[::-1], indexing="ij")[::-1]]


def _joined(parts: Sequence[_AccessTrace]) -> _AccessTrace:
    columns = zip(*parts, strict=True)
    return _AccessTrace(*(None if column[0] is None else np.concatenate(column) for column in columns))


def _differs_within(items: Any, wanted: Any, low: Any, high: Any) -> Any:
    """For each range of `items`, whether it holds anything but the corresponding one of `wanted`."""
    if not len(items):
        return np.zeros(len(wanted), bool)
    changes = np.concatenate([[0], np.cumsum(items[1:] != items[:-1])])
    first, last = np.minimum(low, len(items) - 1), np.maximum(high - 1, 0)
    return (low < high) & ((items[first] != wanted) | (changes[first] != changes[last]))
