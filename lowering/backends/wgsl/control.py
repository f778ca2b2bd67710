"""Writes the IR's blocks and loops with `if`, `loop` and `break`, as WGSL has no labels.

A block whose jumps all come last needs no statement of its own. Any other is a `switch` that is left by
`break`. A jump that leaves several of those sets a flag, which is tested after each.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from lowering.backends.interface import Unsupported
from lowering.ir.nodes import Block, Call, Function, If, Instr, Jump, Loop, Node, Value
from lowering.ir.traversal import phis, walk

_MAX_ARMS = 4  # each `else` nests deeper
_MAX_DEPTH = 120  # WGSL allows 127


@dataclass
class _Scope:
    """A statement that `break` leaves."""

    target: Block | None  # whose end that leads to
    passing: dict[Block, None] = field(default_factory=dict)  # the blocks further out that are jumped to


class ControlWriter(ABC):
    def __init__(self, function: Function) -> None:
        self.lines: list[str] = []
        self._depth = 1
        self._scopes: list[_Scope] = []
        self._jumps = Counter(node.target for node in walk(function.body) if isinstance(node, Jump))
        self._flags: dict[Block, str] = {}

    @abstractmethod
    def text(self, value: Value) -> str: ...

    @abstractmethod
    def declare(self, value: Value, suffix: str = "") -> str:
        """Write a variable for it, and give its name."""

    @abstractmethod
    def operation(self, node: Instr | Call) -> None: ...

    def write(self, line: str) -> None:
        self.lines.append("  " * self._depth + line)

    @contextmanager
    def _braces(self, head: str, depth: int = 1) -> Iterator[None]:
        self.write(head + " {")
        self._depth += depth
        if self._depth > _MAX_DEPTH:
            cause = "its branches and loops, with those of its helpers, are nested too deeply for WGSL"
            raise Unsupported(
                cause, "Choose by an index or in a loop, instead of by nested conditions.", None
            )
        yield
        self._depth -= depth
        self.write("}" * depth)

    def body(self, nodes: Sequence[Node], end: Block | None = None) -> None:
        """Running off its end leads to that of the block `end`."""
        for position, node in enumerate(nodes):
            if isinstance(node, If):
                falls = end is not None and _last_jumps(node.body, end)[0] > 0
                with self._braces(f"if {self.text(node.condition)}"):
                    self.body(node.body, end if falls else None)
                if falls:
                    with self._braces("else"):
                        self.body(nodes[position + 1 :], end)
                    return
            elif isinstance(node, Block):
                self._block(node)
            elif isinstance(node, Loop):
                self._loop(node, end)
            elif isinstance(node, Jump):
                self._jump(node, end)
            else:
                self.operation(node)

    def _block(self, node: Block) -> None:
        for result in node.results:
            self.declare(result)
        start, (jumps, arms) = len(self.lines), _last_jumps(node.body, node)
        if jumps == self._jumps[node] and arms <= _MAX_ARMS:
            self.body(node.body, node)
        else:
            with self._scope(node), self._braces("switch 0 { default", depth=2):
                self.body(node.body)
        if node in self._flags:
            self.lines.insert(start, "  " * self._depth + f"var {self._flags[node]} = false;")

    def _loop(self, node: Loop, end: Block | None) -> None:
        variables = [self.declare(param, "_next") for param in node.params]
        self._assign(node, node.args)
        with self._scope(end), self._braces("loop"):
            for param, variable in zip(node.params, variables, strict=True):
                self.write(f"let {self.text(param)} = {variable};")
            self.body(node.body)

    @contextmanager
    def _scope(self, target: Block | None) -> Iterator[None]:
        self._scopes.append(scope := _Scope(target))
        yield
        self._scopes.pop()
        if scope.passing:
            outer = self._scopes[-1]
            outer.passing |= {block: None for block in scope.passing if block is not outer.target}
            self.write(f"if {' | '.join(map(self._flags.__getitem__, scope.passing))} {{ break; }}")

    def _jump(self, node: Jump, end: Block | None) -> None:
        target = node.target
        self._assign(target, node.args)
        if isinstance(target, Loop) or target is end:
            return
        if target is not self._scopes[-1].target:
            self.write(f"{self._flags.setdefault(target, f'left{len(self._flags)}')} = true;")
            self._scopes[-1].passing[target] = None
        self.write("break;")

    def _assign(self, target: Block | Loop, args: Sequence[Value]) -> None:
        for phi, arg in zip(phis(target), args, strict=True):
            self.write(f"{self.text(phi)}{'_next' * isinstance(target, Loop)} = {self.text(arg)};")


def _last_jumps(body: Sequence[Node], block: Block) -> tuple[int, int]:
    """How many jumps to `block` need only run off the end, and how many arms lead to those."""
    last = body[-1]
    inside = walk(last.body) if isinstance(last, Loop) else [last]
    jumps, arms = sum(isinstance(node, Jump) and node.target is block for node in inside), 0
    for node in body:
        if isinstance(node, If) and (found := _last_jumps(node.body, block))[0]:
            jumps, arms = jumps + found[0], arms + found[1] + 1
    return jumps, arms
