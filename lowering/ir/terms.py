"""IR values with Python's operators, so that a pass can spell an expansion as a formula."""

from __future__ import annotations

from collections.abc import Callable

from lowering.ir import ops
from lowering.ir.builder import Builder
from lowering.ir.nodes import Access, Const, Region, Space, Value
from lowering.ir.types import I32, Type


def _operator(op: ops.Op) -> Callable[[Term, Term | float], Term]:
    return lambda self, other: self.apply(op, other)


def _reflected(op: ops.Op) -> Callable[[Term, Term | float], Term]:
    return lambda self, other: self.like(other).apply(op, self)


class Term:
    """Nothing is promoted: operands have one type, which Python numbers take."""

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder, self.value, self.type = builder, value, value.type

    def like(self, other: Term | float) -> Term:
        return other if isinstance(other, Term) else Term(self.builder, Const(self.type, other))

    def apply(self, op: ops.Op, *others: Term | float) -> Term:
        return Term(self.builder, self.builder.emit(op, self.value, *(self.like(x).value for x in others)))

    def muladd(self, factor: Term | float, addend: Term | float) -> Term:
        return self.apply(ops.MULADD, factor, addend)

    def to(self, type: Type) -> Term:
        return Term(self.builder, self.builder.convert(self.value, type))

    def bitcast(self, type: Type) -> Term:
        return Term(self.builder, self.builder.emit(ops.BITCAST, self.value, type=type))

    def unless(self, condition: Term, other: Term | float) -> Term:
        """This value, but `other` where `condition` holds."""
        selected = self.builder.emit(ops.SELECT, condition.value, self.like(other).value, self.value)
        return Term(self.builder, selected)

    def unless_rarely(self, condition: Term, other: Callable[[], Term]) -> Term:
        """As `unless`, with `other` computed only when it is needed."""
        done = self.builder.label()
        with self.builder.when(condition.value):
            self.builder.jump(done, [other().value])
        self.builder.jump(done, [self.value])
        return Term(self.builder, self.builder.land(done)[0])

    def __neg__(self) -> Term:
        return self.apply(ops.NEG)

    def __abs__(self) -> Term:
        return self.apply(ops.ABS)

    def __invert__(self) -> Term:
        return self.apply(ops.NOT)

    __add__, __radd__ = _operator(ops.ADD), _reflected(ops.ADD)
    __sub__, __rsub__ = _operator(ops.SUB), _reflected(ops.SUB)
    __mul__, __rmul__ = _operator(ops.MUL), _reflected(ops.MUL)
    __truediv__, __rtruediv__ = _operator(ops.DIV), _reflected(ops.DIV)
    __and__, __or__, __xor__ = _operator(ops.AND), _operator(ops.OR), _operator(ops.XOR)
    __lshift__, __rshift__ = _operator(ops.SHL), _operator(ops.SHR)
    __lt__, __gt__ = _operator(ops.LT), _reflected(ops.LT)
    __le__, __ge__ = _operator(ops.LE), _reflected(ops.LE)
    equals, differs = _operator(ops.EQ), _operator(ops.NE)


class LocalCell:
    """A mutable variable in local memory, which `PromoteLocals` later turns into SSA values."""

    def __init__(self, builder: Builder, type: Type) -> None:
        self._builder, self.type = builder, type
        self._access = Access(Region(Space.LOCAL, size=type.size, cells=[(0, type)]))

    @classmethod
    def holding(cls, builder: Builder, initial: Value) -> LocalCell:
        cell = cls(builder, initial.type)
        cell.set(initial)
        return cell

    def get(self) -> Term:
        """It reads zero on a path that has not set it, and in each new pass of a loop that alone uses it."""
        return Term(self._builder, self._builder.load(self.type, Const(I32, 0), self._access))

    def set(self, value: Value) -> None:
        self._builder.store(Const(I32, 0), value, self._access)
