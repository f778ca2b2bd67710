"""The hyperbolic functions and their inverses, arranged so that nothing cancels near 0."""

import math

from lowering.backends.math.exponential import exp, expm1
from lowering.backends.math.floats import max_exponent
from lowering.backends.math.logarithm import log1p
from lowering.ir import ops
from lowering.ir.terms import Term


def sinh(x: Term) -> Term:
    grown = expm1(abs(x))
    result = ((grown + grown / (grown + 1)) * 0.5).apply(ops.COPYSIGN, x)
    return result.unless_rarely(grown.equals(math.inf), lambda: x.apply(ops.SINH))


def cosh(x: Term) -> Term:
    grown = exp(abs(x))
    return grown.muladd(0.5, 0.5 / grown).unless_rarely(grown.equals(math.inf), lambda: x.apply(ops.COSH))


def tanh(x: Term) -> Term:
    grown = expm1(abs(x).unless(abs(x) > 20, 20) * 2)  # tanh(20) rounds to 1
    return (grown / (grown + 2)).apply(ops.COPYSIGN, x)


def asinh(x: Term) -> Term:
    result = log1p(abs(x) + x * x / (x.muladd(x, 1).apply(ops.SQRT) + 1)).apply(ops.COPYSIGN, x)
    return result.unless_rarely(_square_overflows(x), lambda: x.apply(ops.ASINH))


def acosh(x: Term) -> Term:
    excess = x - 1
    result = log1p(excess + excess.muladd(excess, excess * 2).apply(ops.SQRT)).unless(x < 1, math.nan)
    return result.unless_rarely(_square_overflows(x), lambda: x.apply(ops.ACOSH))


def atanh(x: Term) -> Term:
    return (log1p(abs(x) / (1 - abs(x)) * 2) * 0.5).apply(ops.COPYSIGN, x)


def _square_overflows(x: Term) -> Term:
    return abs(x) > 2.0 ** (max_exponent(x) // 2)
