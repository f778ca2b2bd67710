"""Nests a function's blocks, following its dominator tree (Ramsey, "Beyond Relooper", 2022).

Unlike the paper, a loop holds only its own blocks, and the code after it is its sibling.
"""

from __future__ import annotations

import functools
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import CodeType

from bytecode_frontend.decoding import graph
from bytecode_frontend.decoding.arms import Arms
from bytecode_frontend.decoding.decoder import Operation, decode
from bytecode_frontend.decoding.graph import BasicBlock
from bytecode_frontend.decoding.hooks import unhooked
from bytecode_frontend.errors import CompileError
from lowering.ir.nodes import Position

Target = tuple[BasicBlock, str]
"""Where a `Goto` goes: the "start" of a block, or the "latch" of the loop that it heads."""


@dataclass(eq=False)
class LabelledScope:
    """`body` leaves it with `Goto(target)`, or leaves an enclosing scope."""

    target: Target
    body: list[Node]


@dataclass(eq=False)
class Goto:
    target: Target


@dataclass(eq=False)
class Branch:
    """Pops a condition. `arm` runs if its truth is `when`, and leaves; the other arm follows."""

    when: bool
    arm: list[Node]
    position: Position


@dataclass(eq=False)
class SourceLoop:
    latch: Target
    body: list[Node]
    operations: list[Operation]  # all that are inside it
    position: Position
    exhausted: list[Node] | None  # for a `for` loop, what runs when its items run out
    iterable_depth: int  # on the stack

    @functools.cached_property
    def assigned(self) -> list[Operation]:
        return [op for op in self.operations if op.name in ("store_local", "store_cell")]


Node = Operation | LabelledScope | Goto | Branch | SourceLoop


@dataclass(eq=False)
class Structure:
    body: list[Node]
    read: frozenset[str]  # the locals that anything reads
    loop_variables: frozenset[str]
    blocks: list[BasicBlock]


def loops_in(nodes: Iterable[Node]) -> Iterator[SourceLoop]:
    """The outermost ones."""
    for node in nodes:
        if isinstance(node, SourceLoop):
            yield node
        elif isinstance(node, LabelledScope | Branch):
            yield from loops_in(node.body if isinstance(node, LabelledScope) else node.arm)


def all_loops(nodes: Iterable[Node]) -> Iterator[SourceLoop]:
    """Each comes before those inside it."""
    for loop in loops_in(nodes):
        yield from (loop, *all_loops([*loop.body, *(loop.exhausted or ())]))


def starting_at(nodes: list[Node], start: Node) -> list[Node]:
    """What runs from `start` on, until it goes to the latch of a loop around it. Empty if it is not here."""
    for at, node in enumerate(nodes):
        if node is start:
            return nodes[at:]
        if isinstance(node, LabelledScope) and (rest := starting_at(node.body, start)):
            return [LabelledScope(node.target, rest), *nodes[at + 1 :]]
        inner = [node.arm] if isinstance(node, Branch) else []
        inner += [node.body, node.exhausted or []] if isinstance(node, SourceLoop) else []
        if rest := next(filter(None, (starting_at(body, start) for body in inner)), []):
            return rest
    return []


_structures: dict[tuple[int, bool], Structure] = {}


def structure(code: CodeType, keep_assertions: bool) -> Structure:
    """It is made once, and kept for as long as `code` lives."""
    code = unhooked(code)
    key = id(code), keep_assertions  # equal code objects may differ in file
    if key not in _structures:
        _structures.setdefault(key, _structure(code, keep_assertions))
        weakref.finalize(code, _structures.pop, key, None).atexit = False
    return _structures[key]


def _structure(code: CodeType, keep_assertions: bool) -> Structure:
    blocks = graph.build(decode(code), keep_assertions)
    read = frozenset(op.arg for block in blocks for op in block.operations if op.name == "load_local")
    variables = (
        name for block in blocks if block.ending == "iterate" for name in _targets(block.successors[0])
    )
    return Structure(_Nesting(blocks).tree(blocks[0]), read, frozenset(variables), blocks)


def _targets(body: BasicBlock) -> list[str]:
    names = []
    for operation in body.operations:
        if operation.name in ("store_local", "store_cell"):
            names.append(operation.arg)
        elif operation.name != "unpack":
            break
    return names


class _Nesting:
    def __init__(self, blocks: list[BasicBlock]) -> None:
        self.order = {block: number for number, block in enumerate(blocks)}
        self.forward: dict[BasicBlock, list[BasicBlock]] = defaultdict(list)
        self.backward: dict[BasicBlock, list[BasicBlock]] = defaultdict(list)
        for block in blocks:
            for successor in block.edges:
                is_back = self.order[successor] <= self.order[block]
                (self.backward if is_back else self.forward)[successor].append(block)
        self.handlers = {block.handler.start for block in blocks if block.handler}
        self.dominator: dict[BasicBlock, BasicBlock] = {}
        for block in blocks[1:]:
            self.dominator[block] = functools.reduce(self._common_dominator, self.forward[block])
        self.weight = dict.fromkeys(blocks, 1)
        for block in reversed(blocks[1:]):
            self.weight[self.dominator[block]] += self.weight[block]
        self.arms = Arms(blocks)
        self.loops: dict[BasicBlock, set[BasicBlock]] = {}
        for block in reversed(blocks):  # inner loops first
            if self.backward[block] or block.ending == "iterate":
                self.loops[block] = self._members(block, blocks)
        self.after_block: dict[BasicBlock, list[BasicBlock]] = defaultdict(list)
        self.after_loop: dict[BasicBlock, list[BasicBlock]] = defaultdict(list)
        self.labelled: set[BasicBlock] = set()
        for block in blocks[1:]:
            self._place(block)

    def _common_dominator(self, a: BasicBlock, b: BasicBlock) -> BasicBlock:
        while a is not b:
            a, b = (self.dominator[a], b) if self.order[a] > self.order[b] else (a, self.dominator[b])
        return a

    def _members(self, header: BasicBlock, blocks: list[BasicBlock]) -> set[BasicBlock]:
        members, pending = {header}, list(self.backward[header])
        if header.ending == "iterate":
            # An arm that breaks belongs to the pass that took it, where an unrolled loop's item is known.
            inside = range(header.index, header.successors[1].index)
            pending += [b for b in blocks if b.index in inside and self._dominates(header.successors[0], b)]
        while pending:
            if (block := pending.pop()) not in members:
                if not self._dominates(header, block):
                    raise CompileError("this function's control flow has a loop with two entries")
                members.add(block)
                pending += [*self.forward[block], *self.loops.get(block, ())]
        if header.ending != "iterate":
            arms = set(self.arms.of(header, members))
            if all(source in members or source in arms for block in arms for source in self.forward[block]):
                members |= arms
        return members

    def _dominates(self, a: BasicBlock, b: BasicBlock) -> bool:
        return self._common_dominator(a, b) is a

    def _place(self, block: BasicBlock) -> None:
        parent = self.dominator[block]
        left = [
            header for header, members in self.loops.items() if parent in members and block not in members
        ]
        if left:
            self.after_loop[left[-1]].append(block)
        elif len(self.forward[block]) > 1 or block in self.handlers:
            self.after_block[parent].append(block)
        else:
            return
        self.labelled.add(block)

    def tree(self, block: BasicBlock | None, is_entered: bool = False) -> list[Node]:
        """`block` and what it dominates. `is_entered` says that its loop is already around it."""
        nodes: list[Node] = []
        while block is not None:
            inner: list[Node] = []
            if block in self.loops and not is_entered:
                inner, followers, following = [self._loop(block)], self.after_loop[block], None
            else:
                followers, following = self.after_block[block], self._code(block, inner)
            for follower in followers:
                inner = [LabelledScope((follower, "start"), inner + self.tree(following))]
                following = follower
            nodes += inner
            block, is_entered = following, False
        return nodes

    def _loop(self, header: BasicBlock) -> SourceLoop:
        members = sorted(self.loops[header], key=self.order.__getitem__)
        operations = [op for block in members for op in block.operations]
        first = header.operations[0]
        exhausted = self._edge(header, header.successors[1]) if header.ending == "iterate" else None
        depth = first.arg if exhausted else 0
        body = self.tree(header, is_entered=True)
        return SourceLoop((header, "latch"), body, operations, first.position, exhausted, depth)

    def _code(self, block: BasicBlock, nodes: list[Node]) -> BasicBlock | None:
        """Append the block's code. Gives the block that follows it directly, if one does."""
        if self.handlers:
            nodes.append(Operation("protect", block.handler, block.operations[0].position))
        nodes += [op for op in block.operations if op.name not in ("branch", "iterate", "nothing", "break")]
        if not block.successors:
            return None
        following = block.successors[0]
        if block.ending == "branch":
            weights = [0 if self._goto(block, target) else self.weight[target] for target in block.successors]
            when = weights[0] <= weights[1]
            nested, following = block.successors if when else reversed(block.successors)
            nodes.append(Branch(when, self._edge(block, nested), block.operations[-1].position))
        if goto := self._goto(block, following):
            nodes.append(goto)
            return None
        return following

    def _goto(self, source: BasicBlock, target: BasicBlock) -> Goto | None:
        if self.order[target] <= self.order[source]:
            return Goto((target, "latch"))
        return Goto((target, "start")) if target in self.labelled else None

    def _edge(self, source: BasicBlock, target: BasicBlock) -> list[Node]:
        goto = self._goto(source, target)
        return [goto] if goto else self.tree(target)
