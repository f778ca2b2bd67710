"""Says in the user's terms what becomes of a function."""

from __future__ import annotations

import copy
import linecache
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any, Protocol

from bytecode_frontend.decoding.decoder import Operation
from bytecode_frontend.decoding.segments import Segment
from bytecode_frontend.decoding.structure import all_loops, structure
from bytecode_frontend.errors import CompileError, file_and_line
from bytecode_frontend.values import pytrees
from lowering.ir.nodes import Site

_WORDS = {"a kernel": "compiled code", "the kernel": "compiled code", "kernels": "compiled loops"}
_WORDS |= {"a buffer": "an array"}
"""The compiler's, and those for someone who has written no kernel."""

COMPILED, PARALLEL, CPYTHON = "compiled", "parallel", "CPython"


def reworded(error: Exception) -> Exception:
    if isinstance(error, CompileError):
        for old, new in _WORDS.items():
            error.cause, error.fix = error.cause.replace(old, new), error.fix.replace(old, new)
    return error


def cause_of(error: Exception) -> str:
    return str(getattr(reworded(error), "cause", None) or f"{type(error).__name__}: {error}")


def remark_lines(remarks: Mapping[Site, str]) -> list[str]:
    ordered = sorted((site.position.line, file_and_line(site), text) for site, text in remarks.items())
    return [*dict.fromkeys(f"{place} {text}" for _, place, text in ordered)]


class LoopReport(Protocol):
    segment: Segment
    crossings: dict[int, str]
    reason: str

    def remarks(self) -> list[dict[Site, str]]:
        """Of each program that it has."""


class StatementsReport(Protocol):
    operations: list[Operation]

    def remarks(self) -> list[dict[Site, str]]: ...


def of_whole(function: FunctionType, remarks: Mapping[Site, str]) -> str:
    return _listing(
        f"{function.__name__} is compiled whole", function, _tagged(function, COMPILED), {}, remarks
    )


def of_parts(
    function: FunctionType,
    reason: Exception,
    loops: Sequence[LoopReport],
    statements: Sequence[StatementsReport],
) -> str:
    """Outer loops come first, so that what an inner one says of its own lines stands."""
    tags, notes = _tagged(function, CPYTHON), dict[int, str]()
    for loop in loops:
        node, is_used = loop.segment.loop, bool(loop.remarks()) and not loop.reason
        tags |= {op.position.line: COMPILED for op in node.operations if is_used}
        if loop.crossings:
            tags, notes = tags | dict.fromkeys(loop.crossings, CPYTHON), notes | loop.crossings
        elif loop.reason and loop.segment.is_at_header:
            notes[node.position.line] = loop.reason
        elif is_used:
            notes.pop(node.position.line, None)
    tags |= {op.position.line: COMPILED for each in statements if each.remarks() for op in each.operations}
    found = [
        *(x for part in statements for x in part.remarks()),
        *(x for loop in loops for x in loop.remarks()),
    ]
    remarks = {site: text for each in found for site, text in each.items()}
    head = f"{function.__name__} is run by CPython, since {cause_of(reason)}"
    return _listing(head, function, tags, notes, remarks)


def _tagged(function: FunctionType, tag: str) -> dict[int, str]:
    operations = (op for block in structure(function.__code__, True).blocks for op in block.operations)
    return {op.position.line: tag for op in operations if op.position.line > function.__code__.co_firstlineno}


def _listing(
    head: str,
    function: FunctionType,
    tags: dict[int, str],
    notes: dict[int, str],
    remarks: Mapping[Site, str],
) -> str:
    own = {site.position.line: text for site, text in remarks.items() if site.caller is None}
    for node in all_loops(structure(function.__code__, True).body):
        if own.get(node.position.line, "").startswith("runs in parallel"):
            tags |= {op.position.line: PARALLEL for op in node.operations}
    lines, notes = [head], notes | own
    for line, tag in sorted(tags.items()):
        text = linecache.getline(function.__code__.co_filename, line, function.__globals__).rstrip()
        lines.append(f"{line:4} {tag:8} {text}".rstrip())
        lines += [f"{'':13} {' ' * (len(text) - len(text.lstrip()))}^ {notes[line]}"] if line in notes else []
    return "\n".join([*lines, *remark_lines({site: text for site, text in remarks.items() if site.caller})])


def copied(arguments: Any) -> Any:
    """What cannot be copied, such as a file, is kept."""
    pending, seen, memo = [arguments], set[int](), dict[int, Any]()
    while pending:
        if id(value := pending.pop()) not in seen:
            seen.add(id(value))
            if parts := pytrees.split(value) or pytrees.split_object(value):
                pending += parts[1]
                continue
            try:
                copy.deepcopy(value, memo)
            except TypeError:
                memo[id(value)] = value
    return copy.deepcopy(arguments, memo)
