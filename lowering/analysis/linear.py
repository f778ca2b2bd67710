"""Integers as sums of multiples, which shows how two indices or offsets differ."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from lowering.analysis.loops import strip_widening
from lowering.ir import ops
from lowering.ir.nodes import Const, Instr, Value

_MAX_DEPTH = 12


class Linear(NamedTuple):
    terms: dict[Value, int]
    constant: int


def linear(*weighted: tuple[Value, int], atoms: Collection[Value] = ()) -> Linear:
    """The sum of these values, each times its factor. `atoms` are not taken apart."""
    terms: Counter[Value] = Counter()
    constant, pending = 0, [(value, factor, _MAX_DEPTH) for value, factor in weighted]
    while pending:
        value, factor, depth = pending.pop()
        value = value if value in atoms else strip_widening(value)
        op, args = (value.op, value.args) if isinstance(value, Instr) else (None, ())
        if isinstance(value, Const):
            constant += factor * value.value
        elif value in atoms or not depth:
            terms[value] += factor
        elif op is ops.VALID:
            pending.append((args[0], factor, depth - 1))
        elif op in (ops.ADD, ops.SUB):
            pending += [
                (args[0], factor, depth - 1),
                (args[1], factor if op is ops.ADD else -factor, depth - 1),
            ]
        elif op is ops.MUL and (scale := next((arg for arg in args if isinstance(arg, Const)), None)):
            pending.append((args[args[0] is scale], factor * scale.value, depth - 1))
        else:
            terms[value] += factor
    return Linear({value: factor for value, factor in terms.items() if factor}, constant)
