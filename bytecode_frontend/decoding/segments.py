"""Finds where compiled code can take a loop over from CPython, and where it can hand control back.

Both happen between statements, where the stack holds nothing that an expression has computed. So only
variables cross over.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import NamedTuple

from bytecode_frontend.decoding.decoder import Operation
from bytecode_frontend.decoding.graph import READS, BasicBlock, reverse_postorder
from bytecode_frontend.decoding.structure import Node, SourceLoop, all_loops, starting_at, structure
from lowering.ir.traversal import reachable

STORES = ("store_local", "store_cell")


class Point(NamedTuple):
    """Just before an operation."""

    block: BasicBlock
    position: int

    @property
    def operation(self) -> Operation:
        return self.block.operations[self.position]

    @property
    def offsets(self) -> list[int]:
        return self.block.offsets[self.position]

    @property
    def live(self) -> frozenset[str]:
        return self.block.live_before(self.position)


@dataclass(eq=False)
class Segment:
    """A loop, from its header or from the start of its `for` statement."""

    loop: SourceLoop
    start: Point
    depth: int  # of the stack at the start
    body: list[Node]
    reads: list[str]
    assigns: list[str]
    exits: dict[int, Point]
    """By their operations' ids: the points from which the loop is not reached again."""
    statements: dict[int, Point]
    """Likewise, those within a pass at which CPython can take over."""

    @property
    def has_iterator(self) -> bool:
        """Whether it goes on with the iterator that CPython has on its stack."""
        return self.start.operation.name == "iterate"

    @property
    def is_at_header(self) -> bool:
        return self.start.block is self.loop.latch[0]


def segments(code: CodeType, depths: dict[int, int]) -> Iterator[Segment]:
    """`depths` has the stack's depth before each instruction. Outer loops come first."""
    whole = structure(code, True)
    sources: dict[BasicBlock, list[BasicBlock]] = {block: [] for block in whole.blocks}
    for block in whole.blocks:
        for successor in block.edges:
            sources[successor].append(block)
    for loop in all_loops(whole.body):
        header = loop.latch[0]
        start = _first_instruction(header)
        if start is None:
            continue
        # In reverse postorder, only an edge that closes a loop comes from later on.
        entering = [x for x in sources[header] if whole.blocks.index(x) < whole.blocks.index(header)]
        closing = [x for x in sources[header] if x not in entering]
        inside = {header, *reachable(closing, lambda x, end=header: [] if x is end else sources[x])}  # type: ignore[misc]
        base = depths[start.offsets[0]] - loop.iterable_depth
        if _is_comprehension(inside, base, depths):
            continue
        if loop.exhausted is not None and (first := _statement_start(entering[0], base, depths, sources)):
            if body := starting_at(whole.body, first.operation):
                yield _segment(loop, first, body, inside, depths)
        yield _segment(loop, start, starting_at(whole.body, loop), inside, depths)


def _segment(
    loop: SourceLoop, start: Point, body: list[Node], inside: set[BasicBlock], depths: dict[int, int]
) -> Segment:
    header, depth = loop.latch[0], depths[start.offsets[0]]
    leading = reverse_postorder(start.block, lambda x: [] if x is header else x.successors)
    operations = [*(x for block in leading for x in block.operations), *loop.operations][start.position :]
    members = {*map(id, loop.operations)}
    sources = [*inside, *(x for x in reachable(inside, lambda x: x.edges) if id(x.operations[0]) in members)]
    beyond = (_first_instruction(x) for source in sources for x in source.successors if x not in inside)
    points = (Point(block, position) for block in inside for position in range(len(block.operations)))
    statements = [x for x in points if x.offsets and depths[min(x.offsets)] == depth and x != start]
    return Segment(
        loop,
        start,
        depth,
        body,
        sorted({arg for name, arg, _ in operations if name in READS} & start.live),
        sorted({arg for name, arg, _ in operations if name in STORES}),
        {id(x.operation): x for x in beyond if x},
        {id(x.operation): x for x in statements if start.block is header},
    )


def _first_instruction(block: BasicBlock) -> Point | None:
    """The decoder puts some operations of its own in front."""
    found = next((Point(block, at) for at, offsets in enumerate(block.offsets) if offsets), None)
    return found or (_first_instruction(block.successors[0]) if len(block.successors) == 1 else None)


def _statement_start(
    block: BasicBlock, depth: int, depths: dict[int, int], sources: dict[BasicBlock, list[BasicBlock]]
) -> Point | None:
    """The last point up to the end of this block at which the stack is no deeper."""
    for position, offsets in reversed([*enumerate(block.offsets)]):
        if block.operations[position].name == "iterate":
            return None
        if offsets and depths[offsets[0]] == depth and block.operations[position].name != "nothing":
            return Point(block, position)
    return _statement_start(sources[block][0], depth, depths, sources) if sources[block] else None


def _is_comprehension(inside: set[BasicBlock], base: int, depths: dict[int, int]) -> bool:
    """Some versions of Python make it a loop of the function itself. It fills what lies below it."""
    steps = (step for block in inside for step in zip(block.operations, block.offsets, strict=True))
    return any(op.name == "grow" and depths[at[0]] - sum(op.arg[1:]) < base for op, at in steps)
