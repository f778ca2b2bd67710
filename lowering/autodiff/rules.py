"""The partial derivatives of each operation on floats. Both modes read this one table."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lowering.ir import ops
from lowering.ir.terms import Term


class Gate(NamedTuple):
    """1 where this holds, and 0 elsewhere."""

    is_open: Term


Partial = Term | Gate | float | None

Rule = Callable[..., Sequence[Partial]]
"""Takes the result and the operands."""

STEPS = frozenset({ops.FLOOR, ops.CEIL, ops.TRUNC, ops.ROUND, ops.FLOORDIV})
"""Their derivative is 0, also at a jump."""


def times(weight: Term, partial: Partial, is_symmetric: bool = False) -> Term:
    """A weight of zero gives zero, whatever the partial is: a value that goes unused may well be NaN.

    If it is symmetric, so does a partial of zero. That is how forward mode learns that a value goes unused.
    """
    assert partial is not None
    if isinstance(partial, Gate):
        return weight.like(0).unless(partial.is_open, weight)
    if not isinstance(partial, Term):
        return -weight if partial == -1 else weight * partial
    attr = ops.EITHER if is_symmetric else None
    return Term(weight.builder, weight.builder.emit(ops.TIMES, weight.value, partial.value, attr=attr))


def _sign(x: Term) -> Term:
    return x.like(0).unless(x > 0, 1).unless(x < 0, -1)


def _over(a: Term | float, b: Term) -> Term:
    """`a / b`, or 0 at a cusp, where `b` is 0."""
    return (a / b).unless(b.equals(0), 0)


def _choice(result: Term, a: Term, b: Term) -> Sequence[Partial]:
    return Gate(result.equals(a)), Gate(result.differs(a))


def _power(result: Term, base: Term, exponent: Term) -> Sequence[Partial]:
    logarithm = base.unless(result.equals(0), 1).apply(ops.LOG)  # an infinite one spoils second derivatives
    return times(exponent, base.apply(ops.POW, exponent - 1)), times(result, logarithm)


def _angle(_: Term, y: Term, x: Term) -> Sequence[Partial]:
    scale = _over(1, y.apply(ops.HYPOT, x))
    return x * scale * scale, -y * scale * scale


def _remainder(result: Term, a: Term, b: Term) -> Sequence[Partial]:
    return 1, ((result - a) / b).apply(ops.ROUND)


def _bell(x: Term) -> Term:
    return (-x * x).apply(ops.EXP) * (2 / math.sqrt(math.pi))


def _digamma(x: Term) -> Term:
    """Reflected to positive numbers, raised by its recurrence, and then from the asymptotic series."""
    positive, shift = x.unless(x < 0, 1 - x), 10
    square = 1 / ((far := positive + shift) * far)
    total = far.like(0)
    for coefficient in (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        total = (total + coefficient) * square
    total = far.apply(ops.LOG) - 0.5 / far - total
    for step in range(shift):
        total -= 1 / (positive + step)
    return total.unless(x < 0, total - math.pi / (x * math.pi).apply(ops.TAN))


RULES: dict[ops.Op, Rule] = {
    ops.ADD: lambda r, a, b: (1, 1),
    ops.SUB: lambda r, a, b: (1, -1),
    ops.MUL: lambda r, a, b: (b, a),
    ops.TIMES: lambda r, a, b: (b, a),
    ops.DIV: lambda r, a, b: (1 / b, -r * (1 / b)),
    ops.NEG: lambda r, a: (-1,),
    ops.ABS: lambda r, a: (_sign(a),),
    ops.MIN: _choice,
    ops.MAX: _choice,
    ops.MOD: _remainder,
    ops.FMOD: _remainder,
    ops.FMA: lambda r, a, b, c: (b, a, 1),
    ops.MULADD: lambda r, a, b, c: (b, a, 1),
    ops.COPYSIGN: lambda r, a, b: (_sign(a) * a.like(1).apply(ops.COPYSIGN, b), None),
    ops.SQRT: lambda r, a: (_over(0.5, r),),
    ops.RSQRT: lambda r, a: (r * r * r * -0.5,),
    ops.CBRT: lambda r, a: (_over(1 / 3, r * r),),
    ops.HYPOT: lambda r, a, b: (_over(a, r), _over(b, r)),
    ops.POW: _power,
    ops.EXP: lambda r, a: (r,),
    ops.EXP2: lambda r, a: (r * math.log(2),),
    ops.EXPM1: lambda r, a: (a.apply(ops.EXP),),
    ops.LOG: lambda r, a: (1 / a,),
    ops.LOG2: lambda r, a: (1 / a * (1 / math.log(2)),),
    ops.LOG10: lambda r, a: (1 / a * (1 / math.log(10)),),
    ops.LOG1P: lambda r, a: (1 / (1 + a),),
    ops.SIN: lambda r, a: (a.apply(ops.COS),),
    ops.COS: lambda r, a: (-a.apply(ops.SIN),),
    ops.TAN: lambda r, a: (1 + r * r,),
    ops.ASIN: lambda r, a: (((1 - a) * (1 + a)).apply(ops.RSQRT),),
    ops.ACOS: lambda r, a: (-((1 - a) * (1 + a)).apply(ops.RSQRT),),
    ops.ATAN: lambda r, a: (1 / (1 + a * a),),
    ops.ATAN2: _angle,
    ops.SINH: lambda r, a: (a.apply(ops.COSH),),
    ops.COSH: lambda r, a: (a.apply(ops.SINH),),
    ops.TANH: lambda r, a: ((1 - r) * (1 + r),),
    ops.ASINH: lambda r, a: (1 / a.apply(ops.HYPOT, 1),),
    ops.ACOSH: lambda r, a: ((a - 1).apply(ops.RSQRT) * (a + 1).apply(ops.RSQRT),),
    ops.ATANH: lambda r, a: (1 / ((1 - a) * (1 + a)),),
    ops.ERF: lambda r, a: (_bell(a),),
    ops.ERFC: lambda r, a: (-_bell(a),),
    ops.TGAMMA: lambda r, a: (r * _digamma(a),),
    ops.LGAMMA: lambda r, a: (_digamma(a),),
    ops.SELECT: lambda r, condition, a, b: (None, Gate(condition), Gate(~condition)),
    ops.CONVERT: lambda r, a: (1,),
    ops.CAST: lambda r, a: (1,),
    ops.EXACT: lambda r, a: (1,),
    ops.INEXACT_IF: lambda r, a, condition: (1, None),
    ops.STAND_IN: lambda r, value, source: (None, 1),
}
