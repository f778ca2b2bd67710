"""Forward mode: beside each value its *tangent*, the derivative along one direction of the inputs."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Hashable, Sequence

from lowering.autodiff import memory
from lowering.autodiff.activity import Flows, contents_of, is_own, prepared
from lowering.autodiff.linearity import require_linear
from lowering.autodiff.reverse import with_pullback
from lowering.autodiff.rules import RULES, times
from lowering.ir import ops
from lowering.ir.nodes import Access, Block, Call, Const, Function, Instr, Loop, Region, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import Term
from lowering.ir.traversal import phis


def with_tangents(function: Function, inputs: Sequence[Value]) -> Function:
    """Also takes a tangent for each input, and also gives that of each result that is a float."""
    outputs = [result for result in function.results if result.type.is_float]
    forward = Forward(function, Flows(function).active(inputs, outputs))
    tangents = [Value(value.type) for value in inputs]
    forward.tangents.update(zip(inputs, tangents, strict=True))
    copy = forward.run()
    derived = [forward.tangent(x).value if forward.builder.reachable else Const(x.type, 0) for x in outputs]
    return Function(copy.name, copy.regions, [*copy.params, *tangents], copy.body, [*copy.results, *derived])


class Forward(Rewriter):
    def __init__(self, function: Function, active: Collection[Hashable]) -> None:
        super().__init__(function)
        self._active = {*active}
        self._shadows: dict[Region, Region] = {}
        self.tangents: dict[Value, Value] = {}

    def tangent(self, value: Value) -> Term:
        return Term(self.builder, self.tangents.get(value) or Const(value.type, 0))

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        result, builder = super().instr(node, args), self.builder
        if isinstance(node.attr, Access):
            self.access(node, args)
        elif node in self._active:
            assert result is not None
            partials = RULES[node.op](*(Term(builder, value) for value in (result, *args)))
            terms = (
                times(self.tangent(arg).to(node.type), partial, is_symmetric=True)
                for arg, partial in zip(node.args, partials, strict=True)
                if arg in self._active and partial is not None
            )
            self.tangents[node] = functools.reduce(operator.add, terms).value
        return result

    def access(self, node: Instr, args: list[Value]) -> None:
        if contents_of(node) in self._active and is_own(region := node.attr.region, self.function):
            shadow = Access(self._shadows.setdefault(region, memory.like(region)), node.attr.displacement)
            if node.op is ops.STORE:
                self.builder.store(args[0], self.tangent(node.args[1]).value, shadow)
            else:
                self.tangents[node] = self.builder.load(node.type, args[0], shadow)

    def send(self, target: Block | Loop, args: Sequence[Value]) -> list[Value]:
        pairs = zip(args, phis(target), strict=True)
        return [
            *(self.tangent(arg).value for arg, to in pairs if to in self._active),
            *super().send(target, args),
        ]

    def receive(self, target: Block | Loop, values: Sequence[Value]) -> None:
        active = [value for value in phis(target) if value in self._active]
        self.tangents.update(zip(active, values, strict=False))
        super().receive(target, values[len(active) :])

    def call(self, node: Call) -> None:
        """A pullback is linear in its cotangents, so its own pullback takes tangents forward."""
        super().call(node)
        if not self._active.isdisjoint(node.results):
            assert node.function.pullback is not None
            pullback = prepared(node.function.pullback)
            cotangents = pullback.params[len(node.args) :]
            require_linear(pullback, cotangents)
            tangents = [self.tangent(arg).value for arg in node.args if arg.type.is_float]
            args = [*self.all(node.args), *(Const(value.type, 0) for value in cotangents), *tangents]
            results = self.builder.call(with_pullback(pullback, cotangents), node.regions, args)
            floats = [result for result in node.results if result.type.is_float]
            self.tangents.update(zip(floats, results[len(pullback.results) :], strict=True))
