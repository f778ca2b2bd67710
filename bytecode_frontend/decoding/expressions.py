"""Finds the expression that a running frame is evaluating, so that its operands can be looked up."""

import functools
import itertools
import math
from types import CodeType
from typing import Any, NamedTuple

from bytecode import Bytecode
from bytecode.instr import Instr

from bytecode_frontend.decoding.decoder import translate

_LOADS = {"load_local", "load_cell", "load_global"}


class Step(NamedTuple):
    """It replaces the top `takes` values of the stack with one."""

    name: str  # "variable", "const", "load_attribute", "load_item", "call" or "other"
    arg: Any
    takes: int


@functools.lru_cache(maxsize=1024)
def expression_at(code: CodeType, offset: int) -> list[Step]:
    """Both arms of a condition within it are included, one after the other."""
    start, end = _extent(*next(itertools.islice(code.co_positions(), offset // 2, None)))

    def is_inside(instr: Instr) -> bool:
        at = instr.location
        own = at and at.lineno and _extent(at.lineno, at.end_lineno, at.col_offset, at.end_col_offset)
        return bool(own and start <= own[0] and own[1] <= end)

    instrs = [instr for instr in Bytecode.from_code(code) if isinstance(instr, Instr)]
    inside = [number for number, instr in enumerate(instrs) if is_inside(instr)]
    steps = [step for number in inside for step in _steps(instrs[number])]
    if inside and sum(1 - step.takes for step in steps) < 1:
        # One instruction may load two variables, and has the position of the first.
        return _steps(instrs[inside[0] - 1])[-1:] + steps
    return steps


def _extent(line: Any, last: Any, column: Any, end: Any) -> tuple[tuple[int, float], tuple[int, float]]:
    return (line or 0, column or 0), (last or line or 0, math.inf if end is None else end)


def _steps(instr: Instr) -> list[Step]:
    operations = [("load_global", instr.arg)] if instr.name == "LOAD_NAME" else [*translate(instr)]
    known = [
        Step("variable" if name in _LOADS else name, arg, int(name == "load_attribute"))
        for name, arg in operations
        if name in _LOADS or name in ("const", "load_attribute")
    ]
    growth = instr.stack_effect(jump=False)
    if known or (growth == 0 and not operations):
        return known
    name = operations[0][0] if operations and operations[0][0] == "load_item" else "other"
    return [Step("call" if operations and operations[-1][0] == "call" else name, None, max(1 - growth, 0))]
