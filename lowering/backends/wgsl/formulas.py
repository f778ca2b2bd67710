"""What the passes on floats share."""

from collections.abc import Callable, Hashable

from lowering.ir.builder import Builder
from lowering.ir.nodes import Function, Value
from lowering.ir.terms import Term
from lowering.ir.types import UNSIGNED, Type

Formula = Callable[..., Term]


def with_bits(x: Term, change: Callable[[Term, int], Term]) -> Term:
    return change(x.bitcast(UNSIGNED[x.type.bits]), 1 << x.type.bits - 1).bitcast(x.type)


def copy_sign(x: Term, y: Term) -> Term:
    return with_bits(x, lambda bits, sign: (bits & sign - 1) | (y.bitcast(bits.type) & sign))


class SharedFormulas:
    """They become functions, so that each long one is there just once."""

    def __init__(self) -> None:
        self._functions: dict[tuple[Hashable, Type], Function] = {}

    def call(self, name: Hashable, formula: Formula, *operands: Term) -> Term:
        if (key := (name, operands[0].type)) not in self._functions:
            builder, params = Builder(), [Value(x.type) for x in operands]
            result = formula(*(Term(builder, param) for param in params)).value
            self._functions[key] = Function("formula", params=params, body=builder.body, results=[result])
        builder = operands[0].builder
        return Term(builder, builder.call(self._functions[key], [], [x.value for x in operands])[0])
