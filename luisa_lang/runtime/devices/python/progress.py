"""How far a thread has come through its kernel, so that lanes can meet as compiled ones do.

Compiled lanes reconverge by the program's structure: they meet at an operation if they are at the same
place in the same pass of every loop around it. A trace function counts those passes.
"""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import Any

from bytecode_frontend.decoding.decoder import Operation
from bytecode_frontend.decoding.structure import Branch, LabelledScope, Node, SourceLoop, structure
from bytecode_frontend.markers import is_native_module

Stamp = tuple[tuple[int, int], ...]
"""Orders the points of a kernel's run. Each pair is a line, and a pass or an offset."""


def _lines(nodes: Sequence[Node], loops: list[tuple[int, frozenset[int]]]) -> Iterator[int]:
    for node in nodes:
        if isinstance(node, Operation) and node.name != "return_none":
            yield node.position.line
        elif isinstance(node, LabelledScope | Branch):
            yield from [node.position.line] if isinstance(node, Branch) else []
            yield from _lines(node.body if isinstance(node, LabelledScope) else node.arm, loops)
        elif isinstance(node, SourceLoop):
            inside = frozenset([node.position.line, *_lines(node.body, loops)])
            loops.append((node.position.line, inside))
            yield from inside


@functools.lru_cache(maxsize=1024)
def _loops(code: CodeType) -> list[tuple[int, frozenset[int]]]:
    """The line at which each pass starts, and all lines of the loop. Outer loops come first."""
    loops: list[tuple[int, frozenset[int]]] = []
    list(_lines(structure(code, True).body, loops))
    return loops[::-1]


@functools.lru_cache(maxsize=1024)
def _expression_starts(code: CodeType) -> list[int]:
    """Each code unit's expression start, as `f_lasti` moves within a call when CPython specialises it."""
    starts: list[int] = []
    for _, units in itertools.groupby(code.co_positions()):
        starts += [len(starts)] * len(list(units))
    return starts


def _is_kernel_code(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    return not (
        is_native_module(module) or module.startswith(("luisa_lang.runtime", "threading", "contextlib"))
    )


class Progress:
    def __init__(self, root: FrameType) -> None:
        self._root = root
        self._passes: dict[FrameType, dict[int, int]] = {}

    def trace(self, frame: FrameType, event: str, arg: Any) -> Any:
        """The trace function for `sys.settrace`."""
        return self._on_line if _is_kernel_code(frame) and _loops(frame.f_code) else None

    def _on_line(self, frame: FrameType, event: str, arg: Any) -> Any:
        if event == "line":
            passes = self._passes.setdefault(frame, {})
            for index, (first, inside) in enumerate(_loops(frame.f_code)):
                if frame.f_lineno == first:
                    passes[index] = passes.get(index, 0) + 1
                    for inner, (_, lines) in enumerate(_loops(frame.f_code)):
                        if inner > index and lines < inside:
                            passes.pop(inner, None)
        elif event == "return" and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            self._passes.pop(frame, None)
        return self._on_line

    def stamp(self, frame: FrameType | None) -> Stamp:
        """How far the thread has come whose innermost frame this is."""
        stamp: Stamp = ()
        while frame is not None and frame is not self._root:
            if _is_kernel_code(frame):
                passes, loops = self._passes.get(frame, {}), enumerate(_loops(frame.f_code))
                around = [
                    (first, passes.get(n, 0)) for n, (first, inside) in loops if frame.f_lineno in inside
                ]
                offset = _expression_starts(frame.f_code)[frame.f_lasti // 2]
                stamp = (*around, (frame.f_lineno, offset), *stamp)
            frame = frame.f_back
        return stamp
