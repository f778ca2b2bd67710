"""The driver of all passes: copy a function through a builder, changing what a subclass overrides."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from lowering.ir import ops
from lowering.ir.builder import Builder, Label
from lowering.ir.nodes import Block, Call, Const, Function, If, Instr, Jump, Loop, Node, Value
from lowering.ir.traversal import functions, phis, walk
from lowering.ir.types import Type


class Rewriter:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.builder = Builder()
        self.callees: dict[Function, Function] = {}
        self.values: dict[Value, Value] = {}
        self.labels: dict[Block, Label] = {}
        self._loops: dict[Loop, Loop] = {}

    def run(self) -> Function:
        self.body(self.function.body)
        results = self.all(self.function.results)
        if not self.builder.reachable:  # it turned out never to return, but callers expect these types
            results = [Const(result.type, 0) for result in results]
        return replace(self.function, body=self.builder.body, results=results)

    def all(self, values: Sequence[Value]) -> list[Value]:
        """The new values for these old ones."""
        return [self.values.get(value, value) for value in values]

    def body(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if not self.builder.reachable:
                self._drop([node])
            elif isinstance(node, Instr):
                self.builder.site = node.site
                if (value := self.instr(node, self.all(node.args))) is not None:
                    self.values[node] = value
            elif isinstance(node, If):
                self.builder.site = node.site
                self.branch(node)
            elif isinstance(node, Jump):
                self.jump(node)
            elif isinstance(node, Block):
                self.block(node)
            elif isinstance(node, Loop):
                self.loop(node)
            else:
                self.builder.site = node.site
                self.call(node)

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if node.op is ops.NOTE:
            return None
        return self.builder.emit(node.op, *args, type=node.type, attr=node.attr)

    def branch(self, node: If) -> None:
        (condition,) = self.all([node.condition])
        taken = self.builder.decided(condition)
        if taken is None:
            with self.builder.when(condition):
                self.arm(node)
        elif taken:
            self.arm(node)
        else:
            self._drop(node.body)

    def _drop(self, nodes: Sequence[Node]) -> None:
        """A handler may mention a value of a `raise` that has turned out never to run."""
        for node in walk(nodes):
            defined = [node] if isinstance(node, Instr) else getattr(node, "results", ())
            self.values.update((value, Const(value.type, 0)) for value in defined)

    def arm(self, node: If) -> None:
        self.body(node.body)

    def block(self, node: Block) -> None:
        label = self.labels[node] = self.builder.label()
        self.body(node.body)
        values = self.builder.land(label)
        if self.builder.reachable:
            self.receive(node, values)

    def loop(self, node: Loop) -> None:
        with self.builder.loop(self.send(node, node.args)) as self._loops[node]:
            self.receive(node, self._loops[node].params)
            self.body(node.body)

    def jump(self, node: Jump) -> None:
        args = self.send(node.target, node.args)
        if isinstance(node.target, Loop):
            self.builder.repeat(self._loops[node.target], args)
        else:
            self.builder.jump(self.labels[node.target], args)

    def call(self, node: Call) -> None:
        callee = self.callees.get(node.function, node.function)
        results = self.builder.call(callee, node.regions, self.all(node.args))
        self.values.update(zip(node.results, results, strict=True))

    def carrier(self, value: Value) -> Type | None:
        """The type in which a block's result or a loop's parameter travels; None drops it."""
        return value.type

    def send(self, target: Block | Loop, args: Sequence[Value]) -> list[Value]:
        """What a jump to `target` passes."""
        pairs = zip(self.all(args), map(self.carrier, phis(target)), strict=True)
        return [self.builder.convert(arg, type) for arg, type in pairs if type]

    def receive(self, target: Block | Loop, values: Sequence[Value]) -> None:
        """Take over what `send` passed."""
        for old, new in zip(filter(self.carrier, phis(target)), values, strict=True):
            self.values[old] = self.builder.convert(new, old.type)


def rewrite(entry: Function, rewriter: Callable[[Function], Rewriter]) -> Function:
    """Apply a pass to `entry` and to all that it calls."""
    done: dict[Function, Function] = {}
    for function in functions(entry):
        instance = rewriter(function)
        instance.callees = done
        done[function] = instance.run()
    return done[entry]
