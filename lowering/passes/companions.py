"""For passes that give values a companion, such as a flag, which follows them through joins and calls."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from lowering.ir.nodes import Block, Call, Const, Function, Loop, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.traversal import phis
from lowering.ir.types import Type


class Companions(Rewriter):
    """A subclass says what the companions of operations are. These values get one, of `type`."""

    type: Type

    def __init__(
        self, function: Function, accompanied: Collection[Value], returned: dict[Function, list[int]]
    ) -> None:
        super().__init__(function)
        self.accompanied, self._returned = accompanied, returned
        self.companions: dict[Value, Value] = {}

    def companion(self, value: Value) -> Value:
        """Of an old value."""
        return self.companions[value]

    def _chosen(self, takers: Sequence[Value], givers: Sequence[Value]) -> list[Value]:
        return [giver for taker, giver in zip(takers, givers, strict=True) if taker in self.accompanied]

    def run(self) -> Function:
        function = self.function
        params = {param: Value(self.type) for param in function.params if param in self.accompanied}
        self.companions.update(params)
        rewritten = super().run()
        results = [
            self.companion(function.results[at]) if self.builder.reachable else Const(self.type, 0)
            for at in self._returned.get(function, ())
        ]
        return replace(
            rewritten, params=[*function.params, *params.values()], results=[*rewritten.results, *results]
        )

    def send(self, target: Block | Loop, args: Sequence[Value]) -> list[Value]:
        return [*super().send(target, args), *map(self.companion, self._chosen(phis(target), args))]

    def receive(self, target: Block | Loop, values: Sequence[Value]) -> None:
        takers = phis(target)
        super().receive(target, values[: len(takers)])
        self.companions.update(zip(self._chosen(takers, takers), values[len(takers) :], strict=True))

    def call(self, node: Call) -> None:
        extra = map(self.companion, self._chosen(node.function.params, node.args))
        args, count = [*self.all(node.args), *extra], len(node.results)
        results = self.builder.call(self.callees.get(node.function, node.function), node.regions, args)
        self.values.update(zip(node.results, results[:count], strict=True))
        takers = [node.results[at] for at in self._returned[node.function]]
        self.companions.update(zip(takers, results[count:], strict=True))
