"""The forward sweep of reverse mode: a routine as it was, which also fills the recorder's stack.

Each value that the way back needs is *kept* in a variable. Before a loop overwrites that, it pushes the old
value, and a routine pushes all its variables as it ends. Where paths join, it pushes the number of the jump.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from lowering.analysis.loops import constant_steps, counted_loop, is_innermost
from lowering.host.derivatives.program import Shadowed
from lowering.host.derivatives.shadows import END, TOP, ZERO, memory_at
from lowering.ir import ops
from lowering.ir.nodes import Block, Call, Const, Function, If, Instr, Jump, Loop, Node, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import LocalCell, Term
from lowering.ir.traversal import phis, walk
from lowering.ir.types import I64

SLOT = 8  # bytes on the stack, for any value
ENTERED = -1  # in the place of a jump's number, for the first pass of a loop
_MOST_PASSES = 1 << 40


class Counter(NamedTuple):
    """A loop's parameter that moves evenly. It is counted back, and tells which pass was the first."""

    param: Value
    start: Value
    step: int


class Outline:
    """What both sweeps need to know of a function's control flow."""

    def __init__(self, program: Shadowed, function: Function) -> None:
        self._program, self.function = program, function
        self.numbers = {x: n for n, x in enumerate(x for x in walk(function.body) if isinstance(x, Jump))}
        self.incoming: dict[Node, list[Jump]] = {}
        for jump in self.numbers:
            self.incoming.setdefault(jump.target, []).append(jump)
        self.exits: dict[Node, list[Jump]] = {}  # the jumps that leave it
        self.busy: set[Node] = set()  # there is something to reverse in it
        self.repeated: set[Value] = set()  # defined in a loop
        self._survey(function.body, is_repeated=False)

    def _survey(self, body: Sequence[Node], is_repeated: bool) -> None:
        program = self._program
        for node in body:
            inner = getattr(node, "body", ())
            self._survey(inner, is_repeated or isinstance(node, Loop))
            exits = (jump for x in inner for jump in self.exits[x] if jump.target is not node)
            self.exits[node] = [node] if isinstance(node, Jump) else [*exits]
            target = node.target if isinstance(node, Jump) else node
            has_phis = isinstance(target, Block | Loop) and not program.varied.isdisjoint(phis(target))
            invokes = isinstance(node, Instr) and node.op is ops.INVOKE and node.attr in program.active
            if has_phis or invokes or program.has_derivative(node) or not self.busy.isdisjoint(inner):
                self.busy.add(node)
            self.repeated.update(defined_by(node) if is_repeated or isinstance(node, Loop) else ())

    def counter(self, loop: Loop) -> Counter | None:
        latch = loop.body[-1]
        for param, step in constant_steps(loop).items():
            at = loop.params.index(param)
            if param.type is I64 and step and isinstance(latch, Jump) and _adds_to(latch.args[at], param):
                return Counter(param, loop.args[at], step)
        return None

    def only_test(self, loop: Loop) -> If | None:
        """The one branch through which a loop that repeats is left, if there is such a one."""
        leaving = [x for x in loop.body[:-1] if self.exits[x]]
        is_simple = len(self.exits[loop]) == len(leaving) == 1 and loop in self.incoming
        return leaving[0] if is_simple and isinstance(leaving[0], If) else None

    def pushes_number(self, target: Block | Loop) -> bool:
        if isinstance(target, Loop):
            return target in self.busy and target in self.incoming and not self.counter(target)
        return target in self.busy and len(self.incoming.get(target, ())) > 1


def _adds_to(moved: Value, param: Value) -> bool:
    return isinstance(moved, Instr) and moved.op is ops.ADD and moved.args[0] is param


def defined_by(node: Node) -> Sequence[Value]:
    if isinstance(node, Block | Loop):
        return phis(node)
    return node.results if isinstance(node, Call) else [node] if isinstance(node, Instr) else ()


class Record(Rewriter):
    def __init__(self, program: Shadowed, outline: Outline, kept: Collection[Value]) -> None:
        super().__init__(outline.function)
        self._program, self._outline, builder = program, outline, self.builder
        self._cells = {value: LocalCell(builder, value.type) for value in kept}
        self._top, self._end = LocalCell(builder, I64), LocalCell(builder, I64)
        self._room = Const(I64, SLOT * (2 * len(kept) + 2 * len(outline.numbers)))  # for each push once

    def run(self) -> Function:
        self._take_stack()
        self._keep(self.function.params)
        function = super().run()
        if self.builder.reachable:
            for cell in self._cells.values():
                self._push(cell.get().value)
            self._give_stack()
        return function

    # The stack's pointer is in a register, except during a call.

    def _take_stack(self) -> None:
        for cell, position in ((self._top, TOP), (self._end, END)):
            cell.set(self.builder.load(I64, *self._program.recorder.word(self.builder, position)))
        self._reserve(self._room)

    def _give_stack(self) -> None:
        offset, access = self._program.recorder.word(self.builder, TOP)
        self.builder.store(offset, self._top.get().value, access)

    def _reserve(self, size: Value) -> None:
        builder, recorder = self.builder, self._program.recorder
        with builder.unless(builder.emit(ops.LT, size, (self._end.get() - self._top.get()).value)):
            self._top.set(recorder.call(builder, recorder.grow, self._top.get().value, size))
            self._end.set(builder.load(I64, *recorder.word(builder, END)))

    def _push(self, value: Value) -> None:
        top = self._top.get()
        offset, access = memory_at(self.builder, top.value, ZERO)
        self.builder.store(offset, value, access)
        self._top.set((top + SLOT).value)

    def _keep(self, values: Sequence[Value], is_saved: bool = True) -> None:
        for value in filter(self._cells.__contains__, values):
            if is_saved and value in self._outline.repeated:
                self._push(self._cells[value].get().value)
            self._cells[value].set(*self.all([value]))

    # Nodes

    def body(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            invokes = isinstance(node, Instr) and node.op is ops.INVOKE and node in self._outline.busy
            if invokes and self.builder.reachable:
                self._give_stack()
            super().body([node])
            if invokes and self.builder.reachable:
                self._take_stack()
            if self.builder.reachable:
                self._keep(defined_by(node))

    def jump(self, node: Jump) -> None:
        if self._outline.pushes_number(node.target):
            self._push(Const(I64, self._outline.numbers[node]))
        super().jump(node)

    def loop(self, node: Loop) -> None:
        counter = self._outline.counter(node)
        if node not in self._outline.busy or (counter and counter.param not in self._cells):  # or it faults
            super().loop(node)
            return
        has_room = self._reserve_for_all_passes(node)
        if counter:
            self._push(self._cells[counter.param].get().value)
        elif self._outline.pushes_number(node):
            self._push(Const(I64, ENTERED))
        with self.builder.loop(self.all(node.args)) as self._loops[node]:
            self.receive(node, self._loops[node].params)
            if not has_room:
                self._reserve(self._room)
            for param in node.params:
                self._keep([param], is_saved=not (counter and param is counter.param))
            self.body(node.body)

    def _reserve_for_all_passes(self, node: Loop) -> bool:
        """So that a plain inner loop has no call in it, and can be vectorised."""
        counted, inner = counted_loop(node), [*walk([node])]
        is_plain = is_innermost(node) and not any(getattr(x, "op", None) is ops.INVOKE for x in inner)
        defined = {value for x in inner for value in defined_by(x)}
        if not (counted and is_plain and self._outline.only_test(node)) or counted.limit in defined:
            return False
        start, limit = (Term(self.builder, x).to(I64) for x in self.all([counted.start, counted.limit]))
        pushes = len(defined & self._cells.keys()) + sum(isinstance(x, Jump) for x in inner)
        passes = (limit.apply(ops.MAX, start) - start).apply(ops.MIN, _MOST_PASSES)
        self._reserve((passes * (SLOT * pushes) + self._room.value).value)
        return True
