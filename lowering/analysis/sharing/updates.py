"""Recognises the stores that update an element from its own value, as `a[k] += v` does."""

import enum
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from lowering.analysis.effects import effects, is_write, may_wait
from lowering.analysis.linear import linear
from lowering.analysis.sharing.access_graph import Path
from lowering.analysis.sharing.update_formulas import steps_between, update_formula
from lowering.ir import ops
from lowering.ir.folding import made_by
from lowering.ir.nodes import (
    Access,
    Block,
    Call,
    Const,
    Function,
    If,
    Instr,
    Jump,
    Loop,
    Node,
    Region,
    Space,
    Value,
)
from lowering.ir.traversal import instructions, is_fault

_NEARBY_LOADS = 64  # as many as a large compound has scalars


class Obstacle(enum.Enum):
    """Why an update cannot be made atomic."""

    WAITS = enum.auto()  # for other threads, between its load and its store
    MIXES = enum.auto()  # the element's components, as a complex product does


class Update(NamedTuple):
    load: Instr
    old: Value  # the load, or what it has become at a join
    store: Instr
    steps: Sequence[Instr]  # from the old value to the stored one; none if it is only put back
    op: ops.Op | None  # updates with the same one commute, up to rounding
    crossed: Collection[Region]  # the other arrays that are written between the two
    overwrites: Sequence[Instr]  # stores between the two, which may turn out to be to the same element
    obstacle: Obstacle | None


def is_synchronising(node: Instr) -> bool:
    """Whether other threads' accesses may be ordered by it."""
    return _is_waiting(node) or may_wait(node)


def _is_waiting(node: Instr) -> bool:
    if node.op is ops.ATOMIC:
        return bool(node.attr.atomic.order != "relaxed")
    return node.op in (ops.FENCE, ops.PAUSE) or node.op.effect is ops.Effect.CONVERGENT


def updates(function: Function) -> list[Update]:
    return list(_Finder(function).body(function.body, (), []))


def _is_sparse(access: Instr) -> bool:
    """Such an element is activated between its load and its store, by atomics that leave its value alone."""
    offset = access.args[0]
    while made_by(offset, ops.ADD) or made_by(offset, ops.CONVERT):
        offset = offset.args[0]
    return made_by(offset, ops.ELEMENT)


def _start(node: Instr) -> object:
    """An augmented assignment's operator has the position of the whole statement."""
    return node.site and node.site.position._replace(end_column=None)


@dataclass(eq=False)
class _Current:
    """A loaded value, and what has happened since."""

    load: Instr
    value: Value
    path: Path = ()  # on which that is so, if it has come through a join
    crossed: set[Region] = field(default_factory=set)
    overwrites: list[Instr] = field(default_factory=list)
    is_interrupted: bool = False


class _Finder:
    def __init__(self, function: Function) -> None:
        self._written = effects(function)[function].writes
        self._equal: dict[tuple[Value, Value], bool] = {}
        self._writes: Counter[Region] = Counter()  # so far
        self._versions: dict[Value, int] = {}  # for each load, those before it
        self._homes: dict[Instr, Sequence[Node]] = {}
        self._arriving: dict[Block | Loop, tuple[int, list[_Current]]] = {}

    def body(self, nodes: Sequence[Node], path: Path, known: list[_Current]) -> Iterator[Update]:
        for node in nodes:
            if isinstance(node, Instr):
                self._homes[node] = nodes
                yield from self._instr(node, path, known)
            elif isinstance(node, If):
                inner = list(known)
                yield from self.body(node.body, (*path, (node.condition, True)), inner)
                known[:] = [current for current in known if current in inner]
                path = path if is_fault(node) else (*path, (node.condition, False))
            elif isinstance(node, Block):
                self._arriving[node] = len(path), []
                yield from self.body(node.body, path, known)
                known += self._arriving.pop(node)[1]
            elif isinstance(node, Jump):
                self._jump(node, path, known)
            else:
                self._skip(node, known)
                yield from self.body(node.body, path, []) if isinstance(node, Loop) else ()

    def _jump(self, node: Jump, path: Path, known: list[_Current]) -> None:
        """A choice between arrays loads in one branch and stores in another, under the same conditions."""
        if isinstance(node.target, Block):
            depth, arriving = self._arriving[node.target]
            for result, arg in zip(node.target.results, node.args, strict=True):
                loads = (current for current in known if current.value is current.load is arg)
                arriving += (replace(current, value=result, path=path[depth:]) for current in loads)

    def _instr(self, node: Instr, path: Path, known: list[_Current]) -> Iterator[Update]:
        for current in known if _is_waiting(node) else ():
            current.is_interrupted |= node.op is ops.BARRIER or not _is_sparse(current.load)
        if not isinstance(node.attr, Access):
            return
        region = node.attr.region
        self._writes[region] += is_write(node)
        self._versions[node] = self._writes[region]
        if region.space not in (Space.GLOBAL, Space.SHARED):
            return
        if node.op is ops.LOAD and region in self._written and not region.is_owned:
            known[:] = [*known[-_NEARBY_LOADS:], _Current(node, node)]
        if node.op is ops.STORE:
            yield from islice(
                filter(None, (self._update(current, node, path, known) for current in known)), 1
            )
        for current in known if is_write(node) else ():
            current.crossed.add(region)
            current.overwrites = current.overwrites + [node] * (not self._is_apart(current.load, node))

    def _update(self, current: _Current, store: Instr, path: Path, known: list[_Current]) -> Update | None:
        load, old, value = current.load, current.value, store.args[1]
        if load.type is not value.type or self._distance(load, store) != 0:
            return None
        is_on_path = all(any(a is b and self._is_equal(x, y) for y, b in path) for x, a in current.path)
        if not (is_on_path and all(self._can_compare(other, store) for other in current.overwrites)):
            return None
        if (found := update_formula(old, value)) is None:
            return None
        steps, obstacle = found[0], Obstacle.WAITS if current.is_interrupted else None
        parts = [
            x.value for x in known if x is not current and self._distance(x.load, store) not in (None, 0)
        ]
        if found[1] is None and any(steps_between(part, value) for part in parts):
            obstacle = Obstacle.MIXES
        # Written otherwise than as `a[k] op= v`, it is just a read and a later write.
        if obstacle and not (steps and _start(steps[-1]) == _start(store)):
            return None
        return Update(load, old, store, *found, frozenset(current.crossed), current.overwrites, obstacle)

    def _can_compare(self, other: Instr, store: Instr) -> bool:
        """Whether the store can tell at run time if it goes to the same number as an earlier one."""
        is_like = other.op is ops.STORE and other.args[1].type is store.args[1].type and not _is_sparse(store)
        return is_like and self._homes[other] is self._homes[store] and self._distance(other, store) != 0

    def _skip(self, node: Loop | Call, known: list[_Current]) -> None:
        part = Function("", body=[node])
        written = effects(part)[part].writes
        self._writes.update(written)
        inside = list(instructions(part)) if known else []
        has_sparse_stores = any(is_write(x) and _is_sparse(x) for x in inside)
        known[:] = [
            current
            for current in known
            if not (has_sparse_stores if _is_sparse(current.load) else current.load.attr.region in written)
        ]
        for current in known:
            current.crossed |= written
            current.is_interrupted |= not _is_sparse(current.load) and any(map(_is_waiting, inside))

    def _distance(self, a: Instr, b: Instr) -> int | None:
        """In bytes, if they are parts of one element."""
        is_one = a.attr.region is b.attr.region and self._is_equal(a.args[0], b.args[0])
        return b.attr.displacement - a.attr.displacement if is_one else None

    def _is_apart(self, load: Instr, write: Instr) -> bool:
        if load.attr.region is not write.attr.region or (_is_sparse(load) and not _is_sparse(write)):
            return True
        distance = self._distance(load, write)
        if distance is None and not (gap := linear((write.args[0], 1), (load.args[0], -1))).terms:
            distance = gap.constant + write.attr.displacement - load.attr.displacement
        return distance is not None and not -write.args[-1].type.size < distance < load.type.size

    def _is_equal(self, a: Value, b: Value) -> bool:
        """Also when an index is loaded twice, as in `a[k[i]] = a[k[i]] + 1`."""
        if isinstance(a, Const) and isinstance(b, Const):
            return bool(a.value == b.value)
        if a is b or not (isinstance(a, Instr) and isinstance(b, Instr) and (a.op, a.type) == (b.op, b.type)):
            return a is b
        if a.op is ops.ELEMENT:
            return a.attr is b.attr and all(map(self._is_equal, a.args[1:], b.args[1:]))
        if (a, b) not in self._equal:
            if a.op is ops.LOAD:
                is_like = a.attr[:2] == b.attr[:2] and self._versions[a] == self._versions[b]
            else:
                is_like = a.op.effect in (ops.Effect.PURE, ops.Effect.PINNED)
            self._equal[a, b] = is_like and all(map(self._is_equal, a.args, b.args))
        return self._equal[a, b]
