"""For passes that give values a companion, such as a flag, which follows them through joins and calls."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from lowering.analysis.liveness import sources
from lowering.ir.nodes import Block, Call, Const, Function, Instr, Loop, Value, functions, walk
from lowering.ir.rewriter import Rewriter, received
from lowering.ir.types import Type


class DataFlow:
    """How values move between the operations of a kernel and of all that it calls."""

    def __init__(self, entry: Function) -> None:
        self.functions = functions(entry)
        self.instrs: list[Instr] = []
        self.calls: list[Call] = []
        self.sources: dict[Value, list[Value]] = defaultdict(list)
        """What each parameter or result can receive. A function with its own derivative passes nothing on."""
        self.users: dict[Value, list[Value]] = defaultdict(list)
        for function in self.functions:
            self.sources.update(sources(function))
            for node in walk(function.body):
                if isinstance(node, Instr):
                    self.instrs.append(node)
                elif isinstance(node, Call):
                    self.calls.append(node)
        for call in self.calls:
            if (callee := call.function).pullback is None:
                for taker, giver in zip([*callee.params, *call.results], [*call.args, *callee.results]):  # noqa: B905
                    self.sources[taker].append(giver)
        for value, operands in [*self.sources.items(), *((node, node.args) for node in self.instrs)]:
            for operand in operands:
                self.users[operand].append(value)

    def returned(self, values: Collection[Value]) -> dict[Function, list[int]]:
        """For each function, the positions of the results that some call receives as one of these."""
        found: dict[Function, set[int]] = defaultdict(set)
        for call in self.calls:
            found[call.function].update(at for at, result in enumerate(call.results) if result in values)
        return {function: sorted(positions) for function, positions in found.items()}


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
        return [*super().send(target, args), *map(self.companion, self._chosen(received(target), args))]

    def receive(self, target: Block | Loop, values: Sequence[Value]) -> None:
        takers = received(target)
        super().receive(target, values[: len(takers)])
        self.companions.update(zip(self._chosen(takers, takers), values[len(takers) :], strict=True))

    def call(self, node: Call) -> None:
        extra = map(self.companion, self._chosen(node.function.params, node.args))
        args, count = [*self.all(node.args), *extra], len(node.results)
        results = self.builder.call(self.callees.get(node.function, node.function), node.regions, args)
        self.values.update(zip(node.results, results[:count], strict=True))
        takers = [node.results[at] for at in self._returned[node.function]]
        self.companions.update(zip(takers, results[count:], strict=True))
