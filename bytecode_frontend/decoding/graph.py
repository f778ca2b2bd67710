"""Basic blocks, after undoing the copies that CPython's optimiser makes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from bytecode_frontend.decoding import assertions
from bytecode_frontend.decoding.decoder import Instruction, Operation
from bytecode_frontend.decoding.handlers import Handler

T = TypeVar("T")

READS = {"load_local", "save_local", "make_cell", "load_cell", "store_cell", "delete_cell", "delete_local"}


@dataclass(eq=False)
class BasicBlock:
    operations: list[Operation]
    index: int  # in the layout of the code
    successors: list[BasicBlock] = field(default_factory=list)
    handler: Handler | None = None
    live: frozenset[str] = frozenset()  # the locals that may be read before they are assigned
    offsets: list[list[int]] = field(default_factory=list)  # of each operation: see `Instruction`

    @property
    def edges(self) -> list[BasicBlock]:
        """Any of its operations may go to its handler."""
        return [*self.successors, self.handler.start] if self.handler else self.successors

    @property
    def ending(self) -> str:
        return self.operations[-1].name

    def live_before(self, position: int) -> frozenset[str]:
        live = set().union(*(successor.live for successor in self.successors))
        for name, arg, _ in reversed(self.operations[position:]):
            if name == "store_local":
                live.discard(arg)
            elif name in READS:
                live.add(arg)
        return frozenset(live.union(self.handler.start.live if self.handler else ()))


def reads_contents(start: BasicBlock, cell: str) -> bool:
    """Whether the code from here on may read a cell's value, or close over it, before it assigns another."""

    def first_use(block: BasicBlock) -> str | None:
        return next((name for name, arg, _ in block.operations if name in READS and arg == cell), None)

    def onward(block: BasicBlock) -> list[BasicBlock]:
        return block.edges[len(block.successors) :] if first_use(block) else block.edges

    return any(first_use(block) not in (None, "store_cell") for block in reverse_postorder(start, onward))


def build(entry: Instruction, keep_assertions: bool) -> list[BasicBlock]:
    """The blocks, in reverse postorder."""
    _redirect(entry, _past_nothing)
    assertions.restore(_steps(entry))
    if not keep_assertions:
        assertions.drop(_steps(entry))
    _merge_copies(entry)
    blocks = _group(entry)
    _find_live(blocks)
    return blocks


def reverse_postorder(entry: T, successors: Callable[[T], Sequence[T]]) -> list[T]:
    order, seen, pending = [], {entry}, [(entry, reversed(successors(entry)))]
    while pending:
        for successor in pending[-1][1]:
            if successor not in seen:
                seen.add(successor)
                pending.append((successor, reversed(successors(successor))))
                break
        else:
            order.append(pending.pop()[0])
    return order[::-1]


def _steps(entry: Instruction) -> list[Instruction]:
    return reverse_postorder(entry, lambda step: step.edges)


def _redirect(entry: Instruction, target: Callable[[Instruction], Instruction]) -> None:
    for step in _steps(entry):
        step.successors = [target(successor) for successor in step.successors]


def _past_nothing(step: Instruction) -> Instruction:
    seen = set()
    while step.operation.name == "nothing" and step not in seen:  # `while True: pass` is all nothing
        seen.add(step)
        step = step.successors[0]
    return step


def _merge_copies(entry: Instruction) -> None:
    """Merge steps that have one source position and, however far one follows them, do the same.

    Some versions copy a `while` test to the end of its loop, or a short exit to the end of each
    arm. Left alone, these would change where paths join, and so what is accepted.
    """
    steps = _steps(entry)
    for step in steps:
        if _returns_none(step):  # the copies of an implicit `return None` differ in position
            step.operation = Operation("return_none", None, entry.operation.position)
            step.successors, step.handler, step.depth = [], None, 0
    classes = _number(steps, lambda s: (s.operation._replace(arg=repr(s.operation.arg)), s.handler, s.depth))
    sizes = Counter(classes.values())
    suspects = [step for step in steps if sizes[classes[step]] > 1]

    def behaviour(step: Instruction) -> Hashable:
        return classes[step], *(classes[successor] for successor in step.successors)

    count = 0
    while count != (count := len({classes[step] for step in suspects})):
        classes |= {step: -1 - number for step, number in _number(suspects, behaviour).items()}
    last = {classes[step]: step for step in sorted(steps, key=lambda step: step.index)}
    for step in steps:
        if (kept := last[classes[step]]) is not step:
            kept.offsets += step.offsets
    _redirect(entry, lambda step: last[classes[step]])


def _number(steps: Iterable[Instruction], key: Callable[[Instruction], Hashable]) -> dict[Instruction, int]:
    numbers: dict[Hashable, int] = {}
    return {step: numbers.setdefault(key(step), len(numbers)) for step in steps}


def _returns_none(step: Instruction) -> bool:
    name, arg, _ = step.operation
    return name == "const" and arg is None and step.successors[0].operation.name == "return"


def _group(entry: Instruction) -> list[BasicBlock]:
    steps = _steps(entry)
    predecessors = defaultdict(list)
    for step in steps:
        for successor in step.successors:
            predecessors[successor].append(step)
    blocks: dict[Instruction, BasicBlock] = {}
    tests = {step.operation.position.line for step in steps if step.operation.name == "branch"}
    # What follows a `for` loop's only `break` is no part of the loop.
    bodies = [
        range(step.index, step.successors[1].index) for step in steps if step.operation.name == "iterate"
    ]
    for step in steps:
        sources = predecessors[step]
        follows_one = len(sources) == 1 and len(sources[0].successors) == 1
        follows_one = follows_one and not any(
            sources[0].index in body and step.index >= body.stop for body in bodies
        )
        follows_one = follows_one and sources[0].handler is step.handler
        if follows_one and step.operation.name != "iterate" and not _may_end_arm(sources[0], step, tests):
            blocks[step] = blocks[sources[0]]
            blocks[step].operations.append(step.operation)
        else:
            blocks[step] = BasicBlock([step.operation], step.index, handler=step.handler)
        blocks[step].offsets.append(step.offsets)
    for step in steps:  # a block's last step comes last
        blocks[step].successors = [blocks[successor] for successor in step.successors]
    for handler in {step.handler for step in steps if step.handler}:
        handler.start = blocks[handler.start]
    return list(dict.fromkeys(blocks.values()))


def _may_end_arm(step: Instruction, following: Instruction, tests: set[int]) -> bool:
    """See `arms`. `tests` has the lines with a branch."""
    line = step.operation.position.line
    return step.operation.name == "break" or (line in tests and following.operation.position.line != line)


def _find_live(blocks: list[BasicBlock]) -> None:
    changed = True
    while changed:
        changed = False
        for block in reversed(blocks):
            live = block.live_before(0)
            changed |= live != block.live
            block.live = live
