"""log(x) = n ln 2 + log(1 + f), and log(1 + f) = 2 atanh(s) for s = f / (2 + f)."""

import math
from decimal import Decimal
from fractions import Fraction

from lowering.backends.math.floats import DoubleDouble, by_type, split
from lowering.backends.math.reals import LN2, LN10, pieces, polynomial, series
from lowering.ir import ops
from lowering.ir.terms import Term

LN_OF_BASE = {math.e: Fraction(1), 2: LN2, 10: LN10}

_MAX_SQUARE = 0.0295  # of s


def log(x: Term, base: float = math.e) -> Term:
    return with_special_cases(x, _finite_log(x, LN_OF_BASE[base]))


def log1p(x: Term) -> Term:
    rounded = x + 1
    lost = x - (rounded - 1)
    result = _finite_log(rounded, Fraction(1)) + lost / rounded
    return with_special_cases(rounded, result.apply(ops.COPYSIGN, x))


def with_special_cases(x: Term, result: Term) -> Term:
    """The logarithm of any x, given `result` for those that are positive and finite."""
    return result.unless(~(x < math.inf), x).unless(x <= 0, -math.inf).unless(x < 0, math.nan)


def _finite_log(x: Term, ln_of_base: Fraction) -> Term:
    f, n = split(x)
    s = f / (f + 2)
    square = s * s
    # 2s = f - sf, so the rounding of s touches only the smaller part.
    beyond_f = s * square.muladd(polynomial(square, _beyond_linear, 0, _MAX_SQUARE, by_type(x, 3, 7)), -f)
    high, low = _log_of_two(x, ln_of_base)
    unit = float(1 / ln_of_base)
    return n.muladd(high, f.muladd(unit, n.muladd(low, beyond_f * unit)))


def extended_log(x: Term) -> DoubleDouble:
    """log(x) with ten more bits, for a positive and finite x."""
    f, n = split(x)
    reciprocal = 1 / (f + 2)
    s = f * reciprocal
    square = DoubleDouble.product(s, s)
    z = square.high
    error_of_s = (-s).apply(ops.FMA, f, s.muladd(-2, f)) * reciprocal
    slope = z.muladd(z.muladd(2, 2), 2)  # of 2 atanh(s)
    two_thirds = DoubleDouble(*map(x.like, pieces(Fraction(2, 3), x.type, 2)))
    rest = z * polynomial(z, _beyond_cubic, 0, _MAX_SQUARE, by_type(x, 3, 8))
    cubic = square.scaled(s).times(two_thirds.plus_smaller(DoubleDouble(rest, x.like(-0.0))))
    high, low = _log_of_two(x, Fraction(1))
    return (
        DoubleDouble(n * high, n * low)
        .plus_smaller(DoubleDouble(s * 2, error_of_s * slope))
        .plus_smaller(cubic)
    )


def _log_of_two(x: Term, ln_of_base: Fraction) -> tuple[float, ...]:
    return pieces(LN2 / ln_of_base, x.type, 2, spare_bits=by_type(x, 8, 11))


def _beyond_linear(z: Decimal) -> Decimal:
    """(2 atanh(s) - 2s) / s³, given s²."""
    return series(lambda k: z * (2 * k + 1) / (2 * k + 3)) * 2 / 3


def _beyond_cubic(z: Decimal) -> Decimal:
    return (_beyond_linear(z) - Decimal(2) / 3) / z
