"""Turns a function that calls itself into a loop with an explicit stack.

Each pass of the loop starts the body, and runs it to its first call or to its return. A call saves the values
that are live across it. After a return, an inner loop *resumes* the callers, in a second copy of the body
that skips to the call and reloads those values. So control stays structured, and all threads start their next
call together, whatever their depths.
"""

from collections.abc import Callable, Iterator, Sequence

from lowering.ir import ops
from lowering.ir.builder import Builder
from lowering.ir.nodes import (
    Access,
    Block,
    Call,
    Const,
    Function,
    If,
    Instr,
    Jump,
    Loop,
    Message,
    Node,
    Region,
    Space,
    Value,
)
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import Term
from lowering.ir.traversal import operands, regions_of, walk
from lowering.ir.types import I32, Type

MAX_STACK_BYTES = 1 << 17
"""Half of what a thread has for its local arrays. Large frames lower the depth."""

Live = set[Value | Region]


class LowerRecursion(Rewriter):
    """Builds into `builder`. The function is in SSA form, and lists the outer regions that it uses."""

    def __init__(
        self, function: Function, builder: Builder, is_recursive: Callable[[Call], bool], limit: int
    ) -> None:
        super().__init__(function)
        self.builder = builder
        nodes = list(walk(function.body))
        calls = [node for node in nodes if isinstance(node, Call) and is_recursive(node)]
        self._numbers = {call: number for number, call in enumerate(calls, start=1)}
        self._saved = _live_across(function, nodes, calls)
        kept = dict.fromkeys(item for call in calls for item in self._saved[call])
        frame = I32.size + sum(item.type.size if isinstance(item, Value) else item.size for item in kept)
        self.limit = limit = max(min(limit, MAX_STACK_BYTES // frame), 1)
        self._stacks = {item: _stacked(item, limit) for item in kept}
        self._is_resuming = False  # which copy of the body is being built
        self._has_passed_a_call = False  # so a thread may have stopped skipping before it gets here
        self._returned: list[Value] = []
        self._sites, self._resumed = _column(I32, limit), _column(I32, 1)

    def emit(self, args: Sequence[Value], error: tuple[str, type[Exception]]) -> list[Value]:
        """The outermost call. Gives its results."""
        builder, function, self._error = self.builder, self.function, error
        # Memory that is first used inside a loop is taken not to outlast a pass.
        for stack in (*self._stacks.values(), self._sites):
            at, type = stack.cells[0]
            builder.store(Const(I32, at), Const(type, 0), Access(stack))
        self._done = builder.label()
        with builder.loop([Const(I32, 0), *args]) as calls:
            self._next_call, self._is_resuming = builder.label(), False
            self._depth = Term(builder, calls.params[0])
            self.values.update(zip(function.params, calls.params[1:], strict=True))
            self.body(function.body)
            if builder.reachable:
                self._return_to_callers()
            carried = builder.land(self._next_call)
            if builder.reachable:
                builder.repeat(calls, carried)
        return builder.land(self._done)

    def _return_to_callers(self) -> None:
        builder, function = self.builder, self.function
        with builder.loop([self._depth.value, *self.all(function.results)]) as returns:
            depth, *self._returned = returns.params
            with builder.when(Term(builder, depth).equals(0).value):
                builder.jump(self._done, self._returned)
            self._depth, self._is_resuming, self._has_passed_a_call = Term(builder, depth) - 1, True, False
            self._resume(self._load(self._sites, I32) if len(self._numbers) > 1 else Const(I32, 1))
            self.values = {param: self._reloaded(param) for param in function.params}
            self.body(function.body)
            if builder.reachable:
                builder.repeat(returns, [self._depth.value, *self.all(function.results)])

    def body(self, nodes: Sequence[Node]) -> None:
        """A thread that is still skipping has come here only for a call among these nodes."""
        start = 0
        for position, node in enumerate(nodes if self._is_resuming else ()):
            if numbers := self._calls_in(node):
                self._skip_above(0, nodes[start:position])
                if isinstance(node, Block | Call) and any(map(self._calls_in, nodes[position + 1 :])):
                    self._skip_above(numbers[-1], [node])
                else:
                    super().body([node])
                start = position + 1
        super().body(nodes[start:])

    def _calls_in(self, node: Node) -> list[int]:
        return [self._numbers[inner] for inner in walk([node]) if inner in self._numbers]

    def _skip_above(self, number: int, nodes: Sequence[Node]) -> None:
        """Run these nodes, unless the thread is skipping to a later call than the one with that number."""
        builder, defined = self.builder, [*_defined(nodes)]
        if not (nodes and builder.reachable):
            return
        if not (number or self._has_passed_a_call):
            self.values.update((value, self._reloaded(value)) for value in defined)
            return
        after = builder.label()
        with builder.when((self._target() > number).value):
            builder.jump(after, [*map(self._reloaded, defined)])
        super().body(nodes)
        if builder.reachable:
            builder.jump(after, [self.values.get(value) or Const(value.type, 0) for value in defined])
        self.values.update(zip(defined, builder.land(after), strict=True))

    def branch(self, node: If) -> None:
        if not (numbers := self._is_resuming and self._calls_in(node)):
            super().branch(node)
            return
        target, (condition,) = self._target(), self.all([node.condition])
        is_taken = Term(self.builder, condition).unless(target > 0, target <= numbers[-1])
        before = self._has_passed_a_call
        with self.builder.when(is_taken.value):
            self.arm(node)
        self._has_passed_a_call = before

    def block(self, node: Block) -> None:
        super().block(node)
        self._has_passed_a_call |= bool(self._calls_in(node))

    def loop(self, node: Loop) -> None:
        if self._is_resuming and self._calls_in(node):
            self._has_passed_a_call = True
            builder, after = self.builder, self.builder.label()
            with builder.when((self._target() > 0).value):
                builder.jump(after, [*map(self._reloaded, node.params)])
            builder.jump(after, self.all(node.args))
            node.args = builder.land(after)
        super().loop(node)

    def call(self, node: Call) -> None:
        if node not in self._numbers:
            super().call(node)
            return
        if not self._is_resuming:
            self._push(node)
            return
        if self._has_passed_a_call:
            with self.builder.when(self._target().equals(0).value):
                self._push(node)
        self._resume(Const(I32, 0))
        self._has_passed_a_call = True
        self.values.update(zip(node.results, self._returned, strict=True))

    def _push(self, node: Call) -> None:
        builder = self.builder
        with builder.when((self._depth >= self.limit - 1).value):
            builder.fail(Message((self._error[0],), node.site, self._error[1]), [])
        for value in self._saved[node]:
            if isinstance(value, Value):
                self._store(self._stacks[value], *self.all([value]))
        if len(self._numbers) > 1:
            self._store(self._sites, Const(I32, self._numbers[node]))
        builder.jump(self._next_call, [(self._depth + 1).value, *self.all(node.args)])

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if not (isinstance(node.attr, Access) and node.attr.region in self._stacks):
            return super().instr(node, args)
        offset = Term(self.builder, args[0]) + (self._depth * node.attr.region.size).to(args[0].type)
        access = node.attr._replace(region=self._stacks[node.attr.region], remark=None)
        return self.builder.emit(node.op, offset.value, *args[1:], type=node.type, attr=access)

    def _target(self) -> Term:
        """The number of the call that the thread is skipping to, or 0 once it runs."""
        return Term(self.builder, self.builder.load(I32, Const(I32, 0), Access(self._resumed)))

    def _resume(self, number: Value) -> None:
        self.builder.store(Const(I32, 0), number, Access(self._resumed))

    def _reloaded(self, value: Value) -> Value:
        return self._load(self._stacks[value], value.type) if value in self._stacks else Const(value.type, 0)

    def _load(self, stack: Region, type: Type) -> Value:
        return self.builder.load(type, (self._depth * type.size).value, Access(stack))

    def _store(self, stack: Region, value: Value) -> None:
        self.builder.store((self._depth * value.type.size).value, value, Access(stack))


def _column(type: Type, count: int) -> Region:
    return Region(Space.LOCAL, "stack", count * type.size, [(n * type.size, type) for n in range(count)])


def _stacked(item: Value | Region, count: int) -> Region:
    """Room for it at each depth."""
    if isinstance(item, Value):
        return _column(item.type, count)
    cells = [(depth * item.size + at, type) for depth in range(count) for at, type in item.cells]
    return Region(Space.LOCAL, "stack", count * item.size, cells)


def _defined(nodes: Sequence[Node]) -> Iterator[Value]:
    """The values that the nodes after these can see."""
    for node in nodes:
        if isinstance(node, Block | Call):
            yield from node.results
        elif isinstance(node, Instr) and node.op.effect is not ops.Effect.WRITE:
            yield node


def _live_across(
    function: Function, nodes: list[Node], calls: list[Call]
) -> dict[Call, list[Value | Region]]:
    """For each call, the function's own values and local arrays that are needed after it."""
    own: dict[Value | Region, int] = dict.fromkeys(function.params, -1)
    for position, node in enumerate(nodes):
        local = (r for r in regions_of(node) if r.space is Space.LOCAL and r not in function.regions)
        new: list[Value | Region] = [*_defined([node]), *local, *getattr(node, "params", ())]
        own |= {item: position for item in new if item not in own}
    at_target: dict[Block | Loop, Live] = {}
    after: dict[Node, Live] = {}

    def before(body: Sequence[Node], live: Live) -> Live:
        for node in reversed(body):
            live -= {*_defined([node])}
            if isinstance(node, Jump):
                live = set(at_target.get(node.target, ()))
            elif isinstance(node, Call):
                after[node] = set(live)
            elif isinstance(node, If):
                live |= before(node.body, set())
            elif isinstance(node, Block):
                at_target[node] = live
                live = before(node.body, set())
            elif isinstance(node, Loop):
                while (live := before(node.body, set()) - {*node.params}) != at_target.get(node):
                    at_target[node] = live
                live = set(live)
            live |= {*operands(node), *regions_of(node)}
        return live

    before(function.body, {*function.results})
    start = {node: position for position, node in enumerate(nodes)}
    return {call: [x for x, at in own.items() if x in after[call] and at < start[call]] for call in calls}
