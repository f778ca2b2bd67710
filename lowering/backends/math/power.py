"""pow(x, y) = exp(y log |x|), with the signs and special cases of C."""

import math

from lowering.backends.math.exponential import exp
from lowering.backends.math.floats import DoubleDouble
from lowering.backends.math.logarithm import extended_log, with_special_cases
from lowering.ir import ops
from lowering.ir.terms import Term


def pow(x: Term, y: Term) -> Term:
    # exp magnifies the logarithm's relative error by up to 745.
    high, low = extended_log(abs(x))
    return from_magnitude(x, y, exp(*DoubleDouble(with_special_cases(abs(x), high), low).scaled(y)))


def from_magnitude(x: Term, y: Term, magnitude: Term) -> Term:
    """pow(x, y), given exp(y log |x|)."""
    magnitude = magnitude.unless(y.equals(0) | abs(x).equals(1), 1)  # even for 0 times infinity or NaN
    is_odd = _is_integer(y) & ~_is_integer(y * 0.5)
    is_complex = ~_is_integer(y) & (x < 0) & (x > -math.inf)
    return magnitude.unless(is_odd, magnitude.apply(ops.COPYSIGN, x)).unless(is_complex, math.nan)


def _is_integer(y: Term) -> Term:
    return y.apply(ops.TRUNC).equals(y)
