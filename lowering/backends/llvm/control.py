"""Turns structured control into branches where a gang agrees, and into masks where it does not.

Lanes that jump to a divergent block's end are noted there and switched off. When no lane is left,
the gang goes to the nearest *resume point*, where some may be waiting: the end of a divergent
block, or the code after a varying `if`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile

from lowering.analysis.loops import walks_an_array
from lowering.backends.llvm import memory
from lowering.backends.llvm.gang import Gang
from lowering.backends.llvm.target import STATUS
from lowering.backends.llvm.text import Operand, constant
from lowering.ir import ops
from lowering.ir.nodes import Block, Call, If, Instr, Jump, Loop, Node, Space, Value
from lowering.ir.traversal import is_access, phis, walk
from lowering.ir.types import BOOL, I32
from lowering.passes.index_checks import is_slow_path

_MAX_SPECULATED = 8
"""This many pure operations cost less than finding out whether any lane needs them."""
_MAX_COPIED_NODES = 300  # in all the arms that have a copy without masks


@dataclass
class _JumpTarget:
    name: str
    variables: list[Operand]
    mask: Operand | None  # a variable for the lanes that arrive, unless they are those that entered
    loop_depth: int
    has_arrivals: bool = False  # some lanes may be waiting there already


class Control:
    def __init__(self, gang: Gang, operation: Callable[[Instr | Call], None], give_up: str) -> None:
        self.gang, self.out, self.lanes = gang, gang.out, gang.lanes
        self._operation, self._give_up = operation, give_up
        self._labels: dict[Block | Loop, _JumpTarget] = {}
        self._resume_points: list[str] = []
        self._loop_depth = 0
        self._may_be_empty, self._spare_nodes = False, _MAX_COPIED_NODES
        self._before_branch: dict[Operand, Operand] = {}  # by the mask of the innermost varying `if`

    def body(self, nodes: Sequence[Node]) -> None:
        for index, node in enumerate(nodes):
            if self._may_be_empty and self._needs_lanes(nodes, index):
                self.out.proceed_if(self.out.any(self.gang.mask), self._resume_points[-1])
                self._may_be_empty = False
            match node:
                case If():
                    self._unmasked_arms(node, nodes, index)
                    self._branch(node)
                case Jump():
                    self._jump(node)
                case Block():
                    self._block(node)
                case Loop():
                    self._loop(node)
                case _:
                    self._operation(node)

    def _needs_lanes(self, nodes: Sequence[Node], index: int) -> bool:
        node = nodes[index]
        if isinstance(node, Jump):
            return node.target not in self.lanes.divergent
        if isinstance(node, If):
            return self.lanes.stride(node.condition) == 0
        if not _is_cheap(node):
            return not isinstance(node, Block)
        ahead = islice(
            takewhile(_is_cheap, map(nodes.__getitem__, range(index, len(nodes)))), _MAX_SPECULATED + 1
        )
        return len(list(ahead)) > _MAX_SPECULATED

    def _unmasked_arms(self, node: If, nodes: Sequence[Node], index: int) -> None:
        """A gang that takes one short arm together, as inside an image, runs a copy without masks."""
        gang, out = self.gang, self.out
        if (
            gang.mask is not gang.full
            or node not in self.lanes.thinned
            or self.lanes.stride(node.condition) == 0
        ):
            return
        for arm in node.body, nodes[index + 1 : index + 2 + self._spare_nodes]:
            inside = [*islice(walk(arm), self._spare_nodes + 1)]
            if len(inside) <= self._spare_nodes and any(map(self._is_contiguous, inside)):
                self._spare_nodes -= len(inside)
                mixed, condition = out.fresh("mixed"), gang.vector(node.condition)
                takers = condition if arm is node.body else out.binary("xor", condition, gang.full)
                out.proceed_if(out.all(takers), mixed)
                self.body(arm)
                out.start(mixed)
                gang.mask, self._may_be_empty = gang.full, False

    def _is_contiguous(self, node: Node) -> bool:
        guesses = self.gang.guesses
        if not (guesses and is_access(node) and node.attr.region.space is Space.GLOBAL):
            return False
        return bool(guesses.stride(node.args[0]))

    def _branch(self, node: If) -> None:
        gang, out = self.gang, self.out
        after, mask, may_be_empty = out.fresh("else"), gang.mask, self._may_be_empty
        if self.lanes.stride(node.condition) == 0:
            out.proceed_if(gang.held(node.condition), after, is_slow_path(node))
            self.body(node.body)
        else:
            condition = gang.vector(node.condition)
            gang.mask, self._may_be_empty = gang.restrict(condition), True
            if is_slow_path(node):
                out.proceed_if(out.any(gang.mask), after, is_rare=True)
                self._may_be_empty = False
            self._resume_points.append(after)
            outer, self._before_branch = self._before_branch, {gang.mask: mask}
            self.body(node.body)
            self._before_branch = outer
            self._resume_points.pop()
        out.start(after)
        gang.mask, self._may_be_empty = mask, may_be_empty
        if node in self.lanes.thinned and self.lanes.stride(node.condition) != 0:
            gang.mask, self._may_be_empty = gang.restrict(out.binary("xor", condition, gang.full)), True

    def _open(self, node: Block | Loop) -> _JumpTarget:
        variables = [self.out.variable(value.type, self.gang.width_of(value)) for value in phis(node)]
        mask = self.out.variable(BOOL, self.gang.width) if node in self.lanes.thinned else None
        label = self._labels[node] = _JumpTarget(
            self.out.fresh(type(node).__name__.lower()), variables, mask, self._loop_depth
        )
        return label

    def _arrive(self, node: Block | Loop) -> None:
        label = self._labels[node]
        self.out.start(label.name)
        self.gang.values.update(zip(phis(node), map(self.out.get, label.variables), strict=True))
        if label.mask is not None:
            self.gang.mask = self.out.get(label.mask)

    def _block(self, node: Block) -> None:
        label, mask, may_be_empty = self._open(node), self.gang.mask, self._may_be_empty
        is_divergent = node in self.lanes.divergent
        if is_divergent:
            for variable in filter(None, [*label.variables, label.mask]):
                self.out.set(variable, variable.like(0))
            self._resume_points.append(label.name)
        self.body(node.body)
        if is_divergent:
            self._resume_points.pop()
        self.gang.mask = mask
        self._may_be_empty = is_divergent and (may_be_empty or label.mask is not None)
        self._arrive(node)

    def _loop(self, node: Loop) -> None:
        polls = self.gang.target.polls(node)
        # Beside the work of one lane a poll is costly. In a gang it keeps LLVM from unrolling, which spills.
        if polls_once := polls and self.gang.width == 1 and walks_an_array(node):
            self._poll()
        self._go(self._open(node), node.args)
        self._arrive(node)
        if polls and not polls_once:
            self._poll()
        self._loop_depth += 1
        self.body(node.body)
        self._loop_depth -= 1

    def _poll(self) -> None:
        status = memory.scalar_pointer(self.gang, STATUS, I32, constant(I32, 0), 0)
        word = self.out.value(f"load volatile i32, {status}", I32)
        self.out.proceed_if(self.out.compare("eq", word, word.like(0)), self._give_up)

    def _jump(self, node: Jump) -> None:
        gang, out, label = self.gang, self.out, self._labels[node.target]
        if node.target not in self.lanes.divergent:
            self._go(label, node.args, gang.target.hint(out, node.target))
            return
        # Lanes that come later overwrite what they are given now, so a lone `if` needs no mask of its own.
        mask = self._before_branch.get(gang.mask, gang.mask)
        is_first, label.has_arrivals = not label.has_arrivals and label.loop_depth == self._loop_depth, True
        for variable, arg in zip(label.variables, node.args, strict=True):
            value = gang.operand(arg, variable.lanes)
            out.set(
                variable,
                value if is_first or value.lanes == 1 else out.select(mask, value, out.get(variable)),
            )
        if label.mask is not None:
            out.set(label.mask, out.binary("or", out.get(label.mask), gang.mask))
        out.goto(self._resume_points[-1])

    def _go(self, label: _JumpTarget, args: Sequence[Value], hint: str = "") -> None:
        """All active lanes go together."""
        for variable, arg in zip(label.variables, args, strict=True):
            self.out.set(variable, self.gang.operand(arg, variable.lanes))
        if label.mask is not None:
            self.out.set(label.mask, self.gang.mask)
        self.out.goto(label.name, hint)


def _is_cheap(node: Node) -> bool:
    if not isinstance(node, Instr):
        return False
    return (
        node.op.effect is ops.Effect.PURE and node.op not in ops.LIBM and node.op not in (ops.DIV, ops.SQRT)
    )
