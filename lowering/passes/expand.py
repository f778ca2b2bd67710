"""Spells out the operations that no machine has: Python's division, powers, overflow tests and printing."""

import functools
from collections.abc import Callable, Mapping

from lowering.ir import ops
from lowering.ir.builder import Builder
from lowering.ir.module import LOG, LOG_CAPACITY, THREAD, TOKEN
from lowering.ir.nodes import Access, Atomic, Const, Function, Instr, Message, Value
from lowering.ir.rewriter import Rewriter, rewrite
from lowering.ir.terms import Term
from lowering.ir.traversal import instructions
from lowering.ir.types import F64, I64, Type
from lowering.passes import overflow_tests

Expansions = Mapping[ops.Op, Callable[..., Term]]

_MAX_INLINED_FORMULAS = 128


class Expand(Rewriter):
    """Replaces each operation in the table by its formula."""

    def __init__(self, function: Function, table: Expansions) -> None:
        super().__init__(function)
        self._table = table

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if node.op not in self._table or all(isinstance(arg, Const) for arg in args):
            return super().instr(node, args)
        return self._table[node.op](*(Term(self.builder, arg) for arg in args)).value


def share_formulas(entry: Function, table: Expansions) -> Function:
    """If there are very many math functions, they become calls, so that each formula is there just once.

    LLVM's time grows as the square of the branches in a function, and most formulas have one.
    """
    shared = ops.LIBM & table.keys()
    if sum(node.op in shared for node in instructions(entry)) <= _MAX_INLINED_FORMULAS:
        return entry

    @functools.cache
    def function_for(op: ops.Op, type: Type) -> Function:
        builder, params = Builder(), [Value(type) for _ in range(op.arity or 0)]
        result = builder.emit(op, *params)
        return Function(op.name, params=params, body=builder.body, results=[result])

    def call(op: ops.Op, first: Term, *others: Term) -> Term:
        builder, args = first.builder, [term.value for term in (first, *others)]
        return Term(
            builder, builder.once(op, args, lambda: builder.call(function_for(op, first.type), [], args))[0]
        )

    calls = {op: functools.partial(call, op) for op in shared}
    return rewrite(entry, lambda function: Expand(function, calls))


def _integer_divmod(a: Term, b: Term) -> tuple[Term, Term]:
    if isinstance(b.value, Const) and b.value.value > 0 and b.value.value.bit_count() == 1:
        return a >> (b.value.value.bit_length() - 1), a & (b.value.value - 1)
    # The machine traps on a divisor of 0, and on -1 when the quotient overflows.
    is_special = b.equals(0) | b.equals(-1) if a.type.is_signed else b.equals(0)
    divisor = b.unless(is_special, 1)
    quotient = a.apply(ops.QUOT, divisor)
    remainder = a - quotient * divisor
    if a.type.is_signed:
        rounded_up = remainder.differs(0) & ((remainder ^ divisor) < 0)
        quotient = quotient - rounded_up.to(a.type)
        remainder = remainder.unless(rounded_up, remainder + divisor)
    return quotient.unless(is_special, a * b), remainder


def _float_remainder(a: Term, b: Term) -> tuple[Term, Term]:
    """C's remainder, and whether Python's differs from it by `b`."""
    remainder = a.apply(ops.FMOD, b)
    return remainder, remainder.differs(0) & ((remainder < 0) ^ (b < 0))


def _modulo(a: Term, b: Term) -> Term:
    if a.type.is_integer and isinstance(b.value, Const):
        return _integer_divmod(a, b)[1]
    if a.type.is_integer:  # an index that wraps around an edge is nearly always its own remainder
        return a.unless_rarely((a < 0) | (b <= a), lambda: _integer_divmod(a, b)[1])
    remainder, is_off = _float_remainder(a, b)
    return remainder.unless(is_off, remainder + b).apply(ops.COPYSIGN, b)


def _floor_divide(a: Term, b: Term) -> Term:
    if a.type.is_integer:
        return _integer_divmod(a, b)[0]
    remainder, is_off = _float_remainder(a, b)
    wide_a, wide_b = a.to(F64), b.to(F64)
    nearly = (wide_a - remainder.to(F64)) / wide_b - is_off.to(F64)
    below = nearly.apply(ops.FLOOR)
    quotient = below.unless(nearly - below > 0.5, below + 1)
    ratio = wide_a / wide_b
    return quotient.apply(ops.COPYSIGN, ratio).unless(wide_b.equals(0), ratio).to(a.type)


def _integer_power(base: Term, exponent: Term) -> Term:
    builder = base.builder
    done = builder.label()
    with builder.loop([Const(base.type, 1), base.value, exponent.value]) as loop:
        result, square, rest = (Term(builder, param) for param in loop.params)
        with builder.when((rest <= 0).value):
            builder.jump(done, [result.value])
        result = result.unless((rest & 1).differs(0), result * square)
        builder.repeat(loop, [result.value, (square * square).value, (rest >> 1).value])
    return Term(builder, builder.land(done)[0])


FORMULAS: Expansions = {
    **overflow_tests.FORMULAS,
}
"""The operations that no back end sees."""

MACHINE_FORMULAS = {**FORMULAS, ops.FLOORDIV: _floor_divide, ops.MOD: _modulo, ops.IPOW: _integer_power}
"""Those that no machine has. Exported C++ calls functions for the others, which is easier to read."""


class LocateFaults(Rewriter):
    """Puts the thread's position before a fault's fields, where later passes treat it as any operand."""

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        return super().instr(node, [*THREAD, *args] if node.op is ops.FAIL else args)


class ExpandPrints(Rewriter):
    """Appends a record to the log, an array of 8-byte words whose first counts the words asked for.

    A record is the launch's token, the message's number, the thread's x, y and z, and the fields.
    One that does not fit is dropped, and the first such leaves a token of 0 to mark the end.
    """

    def __init__(self, function: Function, numbers: Mapping[Message, int]) -> None:
        super().__init__(function)
        self._numbers = numbers

    def instr(self, node: Instr, args: list[Value]) -> Value | None:
        if node.op is not ops.PRINT:
            return super().instr(node, args)
        builder = self.builder
        words = [TOKEN, Const(I64, self._numbers[node.attr]), *THREAD, *args]
        count = Const(I64, len(words))
        start = Term(
            builder, builder.emit(ops.ATOMIC, Const(I64, 0), count, attr=Access(LOG, 0, Atomic("add")))
        )
        capacity = Term(builder, LOG_CAPACITY)
        done = builder.label()
        for fits, record in ((start + len(words) <= capacity, words), (start < capacity, [Const(I64, 0)])):
            with builder.when(fits.value):
                for index, word in enumerate(record, start=1):
                    builder.store((start * 8).value, word, Access(LOG, 8 * index))
                builder.jump(done)
        builder.jump(done)
        builder.land(done)
        return None
