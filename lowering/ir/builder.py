"""Builds bodies, folding and numbering values on the way."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lowering.ir import ops
from lowering.ir.folding import fold, made_by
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
    Message,
    Node,
    Region,
    Site,
    Value,
    serials,
)
from lowering.ir.traversal import walk
from lowering.ir.types import BOOL, Scalar, Type


class Mark(NamedTuple):
    """A point in an open body: how many nodes, known values and values of any kind precede it."""

    nodes: int
    known: int
    serial: int


@dataclass(eq=False)
class Label:
    """A place further on. It becomes a block around just the nodes that can jump to it."""

    depth: int
    block: Block = field(default_factory=Block)
    jumps: list[Jump] = field(default_factory=list)
    start: Mark | None = None


def identity_of(value: Value) -> Hashable:
    return (value.type, repr(value.value)) if isinstance(value, Const) else value


class Builder:
    def __init__(self) -> None:
        self.body: list[Node] = []
        self.site: Site | None = None
        self.reachable = True
        self.writes: list[Instr | Call] = []  # all that it has built which may change memory
        self.open_loops: list[int] = []  # the serial at which each began
        self._enclosing: list[Mark] = []  # where each open `If` or `Loop` stands in the body around it
        self._labels: list[Label] = []
        self._known: dict[Hashable, Any] = {}  # pure operations and conditions that dominate this point
        self._homes: dict[Jump, list[Node]] = {}

    # Operations

    def emit(self, op: ops.Op, *args: Value, type: Type | None = None, attr: object = None) -> Value:
        """Append an operation. `type` is needed only where the operands do not imply it."""
        if type is None:
            type = BOOL if op in ops.PREDICATES or not args else args[-1].type
        if op.effect not in (ops.Effect.PURE, ops.Effect.PINNED):
            return self._append(op, type, args, attr)
        key = (op, type, attr, *map(identity_of, args))
        value: Value | None = self._known.get(key) or fold(self, op, type, args, attr)
        if value is None:
            value = self._known[key] = self._append(op, type, args, attr)
        return value

    def _append(self, op: ops.Op, type: Type, args: Sequence[Value], attr: object) -> Instr:
        instr = Instr(op, type, args, attr, self.site)
        self.body.append(instr)
        self.reachable = op is not ops.FAIL
        if op.effect in (ops.Effect.WRITE, ops.Effect.ATOMIC):
            self.writes.append(instr)
        return instr

    def once(self, name: Hashable, args: Sequence[Value], build: Callable[[], Any]) -> Any:
        """What `build` has given for this name and these values, if that dominates this point."""
        if (key := (name, *map(identity_of, args))) not in self._known:
            self._known[key] = build()
        return self._known[key]

    def convert(self, value: Value, type: Type) -> Value:
        return value if value.type is type else self.emit(ops.CONVERT, value, type=type)

    def load(self, type: Type, offset: Value, access: Access) -> Value:
        return self.emit(ops.LOAD, offset, type=type, attr=access)

    def store(self, offset: Value, value: Value, access: Access) -> None:
        self.emit(ops.STORE, offset, value, type=BOOL, attr=access)

    def fail(self, message: Message, fields: Sequence[Value]) -> None:
        self.emit(ops.FAIL, *fields, type=BOOL, attr=message)

    def call(self, function: Function, regions: list[Region], args: list[Value]) -> list[Value]:
        results = [Value(result.type) for result in function.results]
        self.body.append(node := Call(function, regions, args, results, self.site))
        self.writes.append(node)
        return results

    # Control

    def decided(self, condition: Value) -> bool | None:
        """The value that `condition` must have here, if that is known."""
        if made_by(condition, ops.NOT):
            inner = self.decided(condition.args[0])
            return None if inner is None else not inner
        known = self._known.get(condition, condition)
        return bool(known.value) if isinstance(known, Const) else None

    def assume(self, condition: Value, truth: Scalar) -> None:
        if made_by(condition, ops.NOT):
            self.assume(condition.args[0], not truth)
        else:
            self._known.setdefault(condition, Const(BOOL, truth))

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """What is built inside runs if `condition` holds, and must leave."""
        node = If(condition, site=self.site)
        with self._inside(node):
            self.assume(condition, True)
            yield
        self.assume(condition, False)
        self.reachable = True

    @contextmanager
    def unless(self, condition: Value) -> Iterator[Label]:
        """What is built inside is skipped if `condition` holds. Both paths go on at the given label."""
        after = self.label()
        with self.when(condition):
            self.jump(after)
        yield after
        if self.reachable:
            self.jump(after)
        self.land(after)

    @contextmanager
    def loop(self, args: Sequence[Value]) -> Iterator[Loop]:
        """What is built inside must leave, or end with `repeat`."""
        node = Loop([], list(args))
        self.open_loops.append(next(serials))
        try:
            with self._inside(node):
                node.params = [Value(arg.type) for arg in args]
                yield node
        finally:
            self.open_loops.pop()

    @contextmanager
    def _inside(self, node: If | Loop) -> Iterator[None]:
        outer, mark = self.body, self.mark()
        outer.append(node)
        self._enclosing.append(mark)
        self.body = node.body
        try:
            yield
            assert not self.reachable, "a nested body must leave"
        finally:
            self.body = outer
            self._enclosing.pop()
            self._forget(mark)

    def repeat(self, loop: Loop, args: Sequence[Value]) -> None:
        self.body.append(Jump(loop, list(args)))
        self.reachable = False

    def label(self) -> Label:
        """Open a label. Labels are landed in the body that opened them, innermost first."""
        self._labels.append(Label(len(self._enclosing)))
        return self._labels[-1]

    def jump(self, label: Label, args: Sequence[Value] = ()) -> Jump:
        if label.start is None:
            label.start = self._enclosing[label.depth] if label.depth < len(self._enclosing) else self.mark()
        jump = Jump(label.block, list(args))
        label.jumps.append(jump)
        self.body.append(jump)
        self._homes[jump] = self.body
        self.reachable = False
        return jump

    def land(self, label: Label) -> list[Value]:
        """Go on at `label`, with the values that the jumps to it bring."""
        assert self._labels.pop() is label and not self.reachable
        if label.start is None:
            return []
        self.reachable = True
        if len(label.jumps) == 1 and self.body[-1] is label.jumps[0]:
            self.body.pop()
            return label.jumps[0].args
        self._enclose(label.block, label.start)
        return self._results(label, label.start)

    def _enclose(self, block: Block, start: Mark) -> None:
        block.body = self.body[start.nodes :]
        self.body[start.nodes :] = [block]
        if isinstance(block.body[-1], Jump):
            self._homes[block.body[-1]] = block.body
        self._forget(start)
        for outer in self._labels:
            if outer.depth == len(self._enclosing) and outer.start is not None:
                outer.start = min(outer.start, start)

    @staticmethod
    def _results(label: Label, start: Mark) -> list[Value]:
        """Give the block one result for each distinct column of arguments that needs one."""
        values: list[Value] = []
        results: dict[Hashable, Value] = {}
        columns = []
        for column in zip(*(jump.args for jump in label.jumps), strict=True):
            key = tuple(map(identity_of, column))
            if column[0].serial < start.serial and len(set(key)) == 1:
                values.append(column[0])
                continue
            if key not in results:
                results[key] = Value(column[0].type)
                columns.append(column)
            values.append(results[key])
        label.block.results = list(results.values())
        for index, jump in enumerate(label.jumps):
            jump.args = [column[index] for column in columns]
        return values

    # Going back

    @contextmanager
    def before(self, jump: Jump) -> Iterator[None]:
        """Build just ahead of a jump whose label has not landed yet."""
        saved = self.body, self._known, self.reachable, self._labels
        self.body, self._known, self.reachable, self._labels = self._homes[jump], {}, True, []
        self.body.pop()
        try:
            yield
        finally:
            self.body.append(jump)
            self.body, self._known, self.reachable, self._labels = saved

    def rewind(self, mark: Mark) -> None:
        """Take back all that was built in this body since `mark`, and its jumps to open labels."""
        discarded = set(walk(self.body[mark.nodes :]))
        del self.body[mark.nodes :]
        self._forget(mark)
        self.reachable = True
        for label in self._labels:
            while label.jumps and label.jumps[-1] in discarded:
                label.jumps.pop()
            if not label.jumps:
                label.start = None

    def mark(self) -> Mark:
        return Mark(len(self.body), len(self._known), next(serials))

    def _forget(self, mark: Mark) -> None:
        while len(self._known) > mark.known:
            self._known.popitem()
