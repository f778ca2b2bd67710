"""Makes an index check that no launch could decide one comparison, with negative indices on its slow path."""

from collections.abc import Sequence

from lowering.ir import ops
from lowering.ir.folding import equals, is_check, made_by
from lowering.ir.nodes import Function, If, Node, Value
from lowering.ir.rewriter import Rewriter
from lowering.ir.terms import Term
from lowering.ir.traversal import is_fault
from lowering.ir.types import I32, UNSIGNED


class CombineIndexChecks(Rewriter):
    """It looks for what the frontend's `checked_index` has left: a wrapped position, and a test of it."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._replaced: list[tuple[Value, Value]] = []

    def body(self, nodes: Sequence[Node]) -> None:
        """A position may have been computed outside the body in which it is checked."""
        depth = len(self._replaced)
        super().body(nodes)
        while len(self._replaced) > depth:
            position, before = self._replaced.pop()
            self.values[position] = before

    def branch(self, node: If) -> None:
        found = wrapped_index(node.condition)
        if found is None:
            super().branch(node)
            return
        position, index, length = found
        narrow = [value.args[0] if made_by(value, ops.CONVERT) else value for value in (index, length)]
        is_narrow = narrow[0].type is I32 and narrow[1].type is I32
        at, limit = (
            Term(self.builder, value) for value in self.all(narrow if is_narrow else [index, length])
        )
        unsigned = UNSIGNED[at.type.bits]

        def from_the_end() -> Term:
            with self.builder.when(((at + limit).to(unsigned) >= limit.to(unsigned)).value):
                self.arm(node)
            return at + limit

        test = self.builder.emit(ops.LE, limit.to(unsigned).value, at.to(unsigned).value, attr=ops.CHECK)
        self._replaced.append((position, self.values[position]))
        self.values[position] = (
            at.unless_rarely(Term(self.builder, test), from_the_end).to(position.type).value
        )


def is_slow_path(node: If) -> bool:
    """Whether it is a fault, or what a check does about a negative index."""
    return is_fault(node) or is_check(node.condition)


def wrapped_index(test: Value) -> tuple[Value, Value, Value] | None:
    """From `position < 0 or length <= position`, where the position has a negative index wrapped."""
    if not (made_by(test, ops.OR) and all(map(is_check, test.args))):
        return None
    below, beyond = test.args
    if not (made_by(below, ops.LT) and equals(below.args[1], 0) and made_by(beyond, ops.LE)):
        return None
    length, position = beyond.args
    if not (made_by(position, ops.SELECT) and below.args[0] is position):
        return None
    is_negative, _, index = position.args
    return (position, index, length) if is_check(is_negative) else None
