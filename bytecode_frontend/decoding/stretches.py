"""Finds straight-line statements that compiled code can take over from CPython, and where it may stop."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import NamedTuple

from bytecode_frontend.decoding.decoder import Operation
from bytecode_frontend.decoding.graph import READS, BasicBlock
from bytecode_frontend.decoding.segments import STORES, Point
from bytecode_frontend.decoding.structure import structure

_ENDINGS = {*STORES, "store_item", "store_attribute", "pop"}
_COMPUTATIONS = {"binary", "in_place", "unary", "compare", "call"}


class Stop(NamedTuple):
    """A place between two of CPython's instructions."""

    position: int  # in the block
    offset: int
    depth: int


@dataclass(eq=False)
class Stretch:
    """Consecutive statements of one basic block. The last may be only a value to return or test."""

    block: BasicBlock
    starts: list[Stop]
    """Of the statements with which there is something to fuse."""
    exits: list[Stop]
    """After each statement, and after its value if that is all it has on the stack."""

    def operations(self, start: Stop, exit: Stop) -> list[Operation]:
        return self.block.operations[start.position : exit.position]

    def reads(self, start: Stop, exit: Stop) -> list[str]:
        names = {arg for name, arg, _ in self.operations(start, exit) if name in READS}
        return sorted(names & Point(self.block, start.position).live)

    def assigns(self, start: Stop, exit: Stop) -> list[str]:
        return sorted({arg for name, arg, _ in self.operations(start, exit) if name in STORES})


def can_fuse(operations: list[Operation]) -> bool:
    return sum(op.name in _COMPUTATIONS for op in operations) > 1


def stretches(code: CodeType, depths: dict[int, int]) -> Iterator[Stretch]:
    """`depths` has the stack's depth before each instruction."""
    for block in structure(code, True).blocks:
        if any(len(offsets) > 1 for offsets in block.offsets):  # CPython has several copies of it
            continue
        groups: list[list[list[Stop]]] = []
        for statement in reversed([*_statements(block, _stops(block, depths))]):
            if not (groups and groups[-1][-1][-1] == statement[0]):
                groups.append([])
            groups[-1].append(statement)
        yield from filter(lambda stretch: stretch.starts, (_stretch(block, group) for group in groups))


def _stops(block: BasicBlock, depths: dict[int, int]) -> list[Stop]:
    """Before each instruction, and after the last unless that leaves the block by itself."""
    found = [(position, offsets[0]) for position, offsets in enumerate(block.offsets) if offsets]
    if found and len(block.successors) == 1 and block.ending not in ("nothing", "break"):
        found.append((len(block.operations), found[-1][1] + 1))
    return [Stop(position, offset, depths[offset]) for position, offset in found if offset in depths]


def _statements(block: BasicBlock, stops: list[Stop]) -> Iterator[list[Stop]]:
    """The stops of each, from the last statement to the first."""
    end = len(stops) - 1
    while end > 0:
        is_statement = block.operations[stops[end].position - 1].name in _ENDINGS
        depth = stops[end].depth - (not is_statement)
        first = next((at for at in reversed(range(end)) if stops[at].depth <= depth), None)
        is_wanted = is_statement or end == len(stops) - 1
        if is_wanted and first is not None and _keeps_above(block, stops[first : end + 1], depth):
            yield stops[first : end + 1]
            end = first
        else:
            end -= 1


def _keeps_above(block: BasicBlock, stops: list[Stop], depth: int) -> bool:
    """Whether it leaves alone what lay on the stack before it."""
    steps = ((block.operations[stop.position], stop.depth - depth) for stop in stops[:-1])
    return stops[0].depth == depth and all(
        op.arg <= own if op.name in ("copy", "swap") else op.name != "grow" or sum(op.arg[1:]) <= own
        for op, own in steps
    )


def _stretch(block: BasicBlock, statements: list[list[Stop]]) -> Stretch:
    depth, end = statements[0][0].depth, statements[-1][-1].position
    values = ([stop for stop in stops if stop.depth == depth + 1][-1:] for stops in statements)
    exits = sorted({*itertools.chain(*values), *(stops[-1] for stops in statements)})
    starts = [
        first
        for first, *_, last in statements
        if any(op.name in _COMPUTATIONS for op in block.operations[first.position : last.position])
        and can_fuse(block.operations[first.position : end])
    ]
    return Stretch(block, starts, exits)
