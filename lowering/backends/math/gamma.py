"""Γ(n + t) is Γ(2 + t), a polynomial, times or over the factors between them. Both functions work in f64."""

import math
from decimal import Decimal
from fractions import Fraction

from lowering.backends.math import trig
from lowering.backends.math.logarithm import log
from lowering.backends.math.reals import LN2, SQRT_PI, polynomial
from lowering.backends.math.softfloat import repeat
from lowering.ir import ops
from lowering.ir.terms import Term
from lowering.ir.types import F64, I32

_MAX_FACTORS = 200  # with so many, the result is infinite or 0
_LEAST_FOR_STIRLING = 30
_STIRLING = [Fraction(1, 12), Fraction(-1, 360), Fraction(1, 1260), Fraction(-1, 1680), Fraction(1, 1188)]


def gamma(given: Term) -> Term:
    x = given.to(F64)
    whole = x.apply(ops.ROUND)
    t, is_rising = x - whole, whole >= 2

    def step(result: Term, k: Term) -> tuple[Term, Term]:
        return (result / (t + k)).unless(is_rising, result * (t + k)), (k - 1).unless(is_rising, k + 1)

    count = abs(whole - 2).apply(ops.MIN, _MAX_FACTORS).to(I32)
    start = t.muladd(polynomial(t, _beyond_one, -0.5, 0.5, 20), 1)
    result, _ = repeat(count, step, start, x.like(1).unless(is_rising, 2))
    is_odd = (whole * 0.5).apply(ops.TRUNC).differs(whole * 0.5)
    result = result.unless(x < -_MAX_FACTORS + 2, x.like(0).apply(ops.COPYSIGN, t.unless(is_odd, -t)))
    result = result.unless((x < 0) & x.equals(whole), math.nan).unless(x.equals(0), 1 / x)
    return result.unless(x > _MAX_FACTORS, math.inf).to(given.type)


def log_gamma(given: Term) -> Term:
    x = given.to(F64)
    size, series = abs(x), x.like(0)
    for coefficient in reversed(_STIRLING):
        series = series.muladd(1 / (x * x), float(coefficient))
    large = (size - 0.5).muladd(log(size) - 1, series / size + (math.log(2 * math.pi) - 1) / 2)
    sine = trig.shifted_sin(abs(x - x.apply(ops.ROUND)) * math.pi, 0)
    result = large.unless(x < 0, log(math.pi / (size * sine)) - large)
    result = result.unless_rarely(size < _LEAST_FOR_STIRLING, lambda: log(abs(gamma(x))))
    is_pole = ((x <= 0) & x.equals(x.apply(ops.ROUND))) | size.equals(math.inf)
    return result.unless(is_pole, math.inf).to(given.type)


def _beyond_one(t: Decimal) -> Decimal:
    """(Γ(2 + t) - 1) / t, by Stirling's series far to the right."""
    shift = 400
    x = t + 2 + shift
    logarithm = (
        (x - Decimal("0.5")) * x.ln() - x + Decimal(LN2.numerator) / LN2.denominator / 2 + SQRT_PI.ln()
    )
    logarithm += sum(Decimal(c.numerator) / c.denominator / x ** (2 * k + 1) for k, c in enumerate(_STIRLING))
    return (logarithm.exp() / math.prod(t + 2 + k for k in range(shift)) - 1) / t
