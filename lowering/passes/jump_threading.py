"""Jump threading. A jump that brings constants goes straight to where they would send it next.

Unions need this. A helper that returns None sets a tag, which its caller tests at once.
"""

import itertools
from collections.abc import Sequence

from lowering.ir import ops
from lowering.ir.nodes import Block, Const, Function, If, Instr, Jump, Loop, Node, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.traversal import operands, walk
from lowering.ir.types import I32

_MAX_SKIPPED = 40


def has_tags(entry: Function) -> bool:
    """Whether some block gives an i32 that is a constant on two paths."""
    jumps = (node for node in walk(entry.body) if isinstance(node, Jump) and isinstance(node.target, Block))
    tags = [
        (n.target, at) for n in jumps for at, x in enumerate(n.args) if type(x) is Const and x.type is I32
    ]
    return len({*tags}) < len(tags)


class ThreadJumps(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._next: dict[Node, Node] = {}
        self._end: dict[Node, int] = {}  # the position after all that it holds
        self._last_use: dict[Value, int] = {}
        end = self._number(function.body, 0)
        self._last_use |= dict.fromkeys(function.results, end + 1)

    def _number(self, nodes: Sequence[Node], position: int) -> int:
        self._next |= itertools.pairwise(nodes)
        for node in nodes:
            position += 1
            self._last_use |= dict.fromkeys(operands(node), position)
            if isinstance(node, Block | Loop | If):
                position = self._number(node.body, position)
            self._end[node] = position
        return position

    def body(self, nodes: Sequence[Node]) -> None:
        """The labels of all blocks are open from the start, so that a jump can skip to a later one."""
        blocks = [node for node in nodes if isinstance(node, Block)]
        for block in reversed(blocks):
            self.labels[block] = self.builder.label()
        for node in nodes:
            if not isinstance(node, Block):
                super().body([node])
                continue
            self.body(node.body if self.builder.reachable else ())
            values = self.builder.land(self.labels.pop(node))
            if self.builder.reachable:
                self.receive(node, values)

    def jump(self, node: Jump) -> None:
        super().jump(self._threaded(node))

    def _threaded(self, jump: Jump) -> Jump:
        """Follows what its arguments decide, as far as a label that needs nothing from the way there."""
        best, node = jump, jump
        known: dict[Value, Value | None] = {}  # None for what has been skipped, and is not a constant
        for _ in range(_MAX_SKIPPED):
            args = [known.get(arg, arg) for arg in operands(node)]
            if isinstance(node, Jump) and isinstance(target := node.target, Block):
                is_needed = any(self._last_use.get(value, 0) > self._end[target] for value in known)
                if target in self.labels and None not in args and not is_needed:
                    best = Jump(target, [*filter(None, args)])
                known |= zip(target.results, args, strict=True)
                following = self._next.get(target)
            elif isinstance(node, Instr) and node.op.effect is ops.Effect.PURE:
                known[node], following = _computed(node, args), self._next.get(node)
            elif isinstance(node, If) and isinstance(args[0], Const):
                following = node.body[0] if args[0].value else self._next.get(node)
            else:
                following = node.body[0] if isinstance(node, Block) else None
            if following is None:
                break
            node = following  # type: ignore[assignment]
        return best


def _computed(node: Instr, args: list[Value | None]) -> Value | None:
    if node.op is ops.SELECT and isinstance(args[0], Const):
        return args[1] if args[0].value else args[2]
    constants = [arg.value for arg in args if isinstance(arg, Const)]
    if node.op in (*ops.COMPARISONS, ops.NOT) and len(constants) == len(args):
        return Const(node.type, node.op.evaluate(node.args[0].type, *constants))
    return None
