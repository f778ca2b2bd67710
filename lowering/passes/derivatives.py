"""Spells out the two operations that only differentiation tells from others.

A guarded product differs from a plain one only where the plain one is NaN. So a loop with many of them
multiplies plainly, tests the outcome once, and computes it again with guards only if it finds a NaN.
"""

import functools
import operator
from collections import Counter
from collections.abc import Iterator, Sequence

from lowering.ir import ops
from lowering.ir.folding import made_by
from lowering.ir.nodes import Function, Instr, Loop, Node, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import Term
from lowering.ir.traversal import instructions, operands, walk
from lowering.ir.types import F64

_KEEP_NAN = (ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.TIMES)
_MAX_STRETCH = 256  # a longer one would keep too many values alive for its second attempt
_COST_OF_A_TEST = 3  # in guards


def has_derivatives(entry: Function) -> bool:
    return any(node.op in (ops.TIMES, ops.STAND_IN) for node in instructions(entry))


def _stretches(nodes: Sequence[Node]) -> Iterator[tuple[list[Node], list[Instr]]]:
    """Runs of nodes, each with the arithmetic in it that follows from its guarded products."""
    stretch: list[Node] = []
    following: dict[Value, Instr] = {}
    for node in nodes:
        follows = any(value in following for value in operands(node))
        effect = node.op.effect if isinstance(node, Instr) else None
        may_wait = effect in (ops.Effect.PINNED, ops.Effect.READ) and not follows
        if not (effect is ops.Effect.PURE or may_wait) or len(stretch) == _MAX_STRETCH:
            yield stretch, list(following.values())
            yield [node], []
            stretch, following = [], {}
            continue
        stretch.append(node)
        if isinstance(node, Instr) and (follows or node.op is ops.TIMES):
            following[node] = node
    yield stretch, list(following.values())


class ExpandDerivatives(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._uses = Counter(value for node in walk(function.body) for value in operands(node))
        self._uses.update(function.results)
        self._loop_depth, self._guards = 0, True

    def loop(self, node: Loop) -> None:
        self._loop_depth += 1
        super().loop(node)
        self._loop_depth -= 1

    def body(self, nodes: Sequence[Node]) -> None:
        for stretch, following in _stretches(nodes) if self._loop_depth else [(nodes, [])]:
            witnesses = self._witnesses(following)
            products = sum(node.op is ops.TIMES for node in following)
            if self.builder.reachable and products > len(witnesses) + _COST_OF_A_TEST:
                self._hope(stretch, following, witnesses)
            else:
                super().body(stretch)

    def _witnesses(self, following: list[Instr]) -> list[Instr]:
        """If any product is NaN, one of these is."""
        spoilt: dict[Value, Instr] = {}
        for node in following:
            if node.op is ops.TIMES or (node.op in _KEEP_NAN and any(arg in spoilt for arg in node.args)):
                spoilt[node] = node
        passed_on = {arg for node in spoilt.values() for arg in node.args}
        return [node for node in spoilt.values() if node not in passed_on]

    def _hope(self, stretch: Sequence[Node], following: list[Instr], witnesses: list[Instr]) -> None:
        builder, inside = self.builder, Counter(arg for node in following for arg in node.args)
        wanted = [node for node in following if self._uses[node] > inside[node]]
        self._guards = False
        super().body(stretch)
        self._guards = True
        terms = [Term(builder, value) for value in self.all(witnesses)]
        is_mixed = len({term.type for term in terms}) > 1
        total = functools.reduce(operator.add, [term.to(F64) for term in terms] if is_mixed else terms)
        hoped, done = self.all(wanted), builder.label()
        with builder.when(total.differs(total).apply(ops.ANY).value):
            super().body(following)
            builder.jump(done, self.all(wanted))
        builder.jump(done, hoped)
        self.values.update(zip(wanted, builder.land(done), strict=True))

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if node.op is ops.STAND_IN:
            return args[0]
        if node.op is ops.TIMES:
            product, is_zero = self._product(node)
            return (product.unless(is_zero, 0) if self._guards else product).value
        if node.op is ops.ADD and made_by(node.args[1], ops.TIMES) and self._is_fresh(node.args[1]):
            total, (product, is_zero) = Term(self.builder, args[0]), self._product(node.args[1])
            return (total + product).unless(is_zero, total).value  # as one masked multiply-add
        return super().instr(node, args)

    def _is_fresh(self, product: Instr) -> bool:
        """Whether it was just given a guard, so that its operands are at hand."""
        return self._guards and made_by(self.values[product], ops.SELECT)

    def _product(self, node: Instr) -> tuple[Term, Term]:
        weight, partial = (Term(self.builder, value) for value in self.all(node.args))
        is_zero = weight.equals(0) | partial.equals(0) if node.attr is ops.EITHER else weight.equals(0)
        return weight * partial, is_zero
