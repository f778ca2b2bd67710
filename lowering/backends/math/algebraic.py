"""Remainders and roots."""

import math

from lowering.backends.math.exponential import exp2
from lowering.backends.math.floats import fraction_bits, smallest_normal
from lowering.backends.math.logarithm import log
from lowering.ir import ops
from lowering.ir.terms import Term


def fmod(x: Term, y: Term) -> Term:
    quotient = (abs(x) / abs(y)).apply(ops.TRUNC)
    remainder = quotient.apply(ops.FMA, -abs(y), abs(x))
    remainder = remainder.unless(remainder < 0, remainder + abs(y))  # the division had rounded up
    is_exact = (quotient < 2.0 ** (fraction_bits(x) + 1)) & (abs(y) < math.inf)
    return remainder.apply(ops.COPYSIGN, x).unless_rarely(~is_exact, lambda: x.apply(ops.FMOD, y))


def hypot(x: Term, y: Term) -> Term:
    square = x.muladd(x, y * y)
    underflows = (square < smallest_normal(x)) & (x.differs(0) | y.differs(0))
    return square.apply(ops.SQRT).unless_rarely(
        underflows | ~(square < math.inf), lambda: x.apply(ops.HYPOT, y)
    )


def cbrt(x: Term) -> Term:
    guess = exp2(log(abs(x), base=2) * (1 / 3)).apply(ops.COPYSIGN, x)
    refined = (x / (guess * guess) - guess).muladd(1 / 3, guess)  # Newton's step
    return refined.unless(guess.equals(x), x)  # which is NaN for 0 and infinity
