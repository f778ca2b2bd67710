"""Reads the exception table: which handler protects each instruction."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from bytecode import Bytecode, ControlFlowGraph, Instr, Label
from bytecode.instr import TryBegin, TryEnd


@dataclass(eq=False)
class Handler:
    """It starts with the stack cut to `depth`, then perhaps an instruction's offset, and the exception."""

    kind: str  # "try", "with", or "cleanup" for one that only tidies up and raises again
    depth: int
    takes_offset: bool
    start: Any  # an instruction's number, then its `Instruction`, and at last its `BasicBlock`
    outer: Handler | None = None  # of its own first instruction


def handlers_of(code: Bytecode) -> list[Handler | None]:
    """One for each instruction. If the function catches nothing, its clean-ups can be left out too."""
    instrs, numbers, entries = list[Instr](), dict[Label, int](), list[TryBegin | None]()
    entry = None
    for item in code:
        if isinstance(item, Instr):
            instrs.append(item)
            entries.append(entry)
        elif isinstance(item, Label):
            numbers[item] = len(instrs)
        elif isinstance(item, TryBegin | TryEnd):
            entry = item if isinstance(item, TryBegin) else None
    made: dict[int, Handler] = {}

    def handler(entry: Any) -> Handler | None:
        if entry is None or _ends_generator(instrs[start := numbers[entry.target]]):
            return None
        names = [instr.name for instr in instrs[start : start + 2]]
        kind = "with" if "WITH_EXCEPT_START" in names else "try" if "PUSH_EXC_INFO" in names else "cleanup"
        return made.setdefault(start, Handler(kind, entry.stack_depth, entry.push_lasti, start))

    found = [*map(handler, entries)]
    for start, each in made.items():
        each.outer = found[start]
    return found if any(each.kind != "cleanup" for each in made.values()) else [None] * len(found)


def _ends_generator(first: Instr) -> bool:
    """Such a handler turns a `StopIteration` into a `RuntimeError`, as the evaluator does by itself."""
    return first.name == "CALL_INTRINSIC_1"


def stack_depths(graph: ControlFlowGraph, starts: dict[int, int]) -> dict[int, int]:
    """The depth before each instruction, by its id. `starts` has it for some blocks, by their numbers."""
    depths, seen = {}, set()
    pending = [(graph[number], depth) for number, depth in sorted(starts.items(), reverse=True)]
    while pending:
        block, depth = pending.pop()
        if id(block) in seen:
            continue
        seen.add(id(block))
        for instr in (item for item in block if isinstance(item, Instr)):
            depths[id(instr)] = depth
            if instr.has_jump():
                pending.append((instr.arg, depth + instr.stack_effect(jump=True)))  # type: ignore[arg-type]
            depth += instr.stack_effect(jump=False)
        pending += [(block.next_block, depth)] if block.next_block else []
    return depths
