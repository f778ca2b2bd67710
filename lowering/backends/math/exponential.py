"""exp(x) = 2ⁿ exp(r), where n is the integer nearest to x / ln 2 and r is what remains."""

from decimal import Decimal

from lowering.backends.math.floats import (
    by_type,
    clamp,
    fraction_bits,
    from_exponent,
    max_exponent,
    nearest_integer,
)
from lowering.backends.math.reals import LN2, pieces, polynomial, series
from lowering.ir.terms import Term

MAX_REMAINDER = 0.347  # ln 2 / 2, and room for rounding


def exp(x: Term, low: Term | None = None) -> Term:
    """exp(x + low), where `low` holds digits that do not fit in x."""
    limit = _saturating_exponent(x) * float(LN2)
    r, n = _reduce(clamp(x, -limit, limit))
    if low is not None:
        r = r.unless(abs(x) < limit, r + low)  # beyond, `low` may be huge or NaN
    return _scale(_small_exp(r), n)


def exp2(x: Term) -> Term:
    x = clamp(x, -_saturating_exponent(x), _saturating_exponent(x))
    whole, n = nearest_integer(x)
    return _scale(_small_exp((x - whole) * float(LN2)), n)


def expm1(x: Term) -> Term:
    r, n = _reduce(clamp(x, -64, (max_exponent(x) + 1.25) * float(LN2)))
    half = from_exponent(n + (max_exponent(x) - 1), x)  # 2ⁿ itself can overflow when the result does not
    result = half.muladd((r * r).muladd(_beyond_linear(r), r), half - 0.5) * 2
    return result.unless(abs(x) < 2.0 ** -(fraction_bits(x) + 1), x)


def _saturating_exponent(x: Term) -> int:
    """2 to this power is infinite, and its reciprocal rounds to 0."""
    return max_exponent(x) + fraction_bits(x) + 2


def _reduce(x: Term) -> tuple[Term, Term]:
    whole, n = nearest_integer(x, float(1 / LN2))
    for piece in pieces(LN2, x.type, 2, spare_bits=by_type(x, 8, 11)):
        x = whole.muladd(-piece, x)
    return x, n


def _small_exp(r: Term) -> Term:
    return _beyond_linear(r).muladd(r, 1).muladd(r, 1)


def _beyond_linear(r: Term) -> Term:
    return polynomial(r, _exp_tail, -MAX_REMAINDER, MAX_REMAINDER, by_type(r, 5, 11))


def _exp_tail(r: Decimal) -> Decimal:
    """(exp(r) - 1 - r) / r²"""
    return series(lambda k: r / (k + 2)) / 2


def _scale(x: Term, n: Term) -> Term:
    """x 2ⁿ, in two steps, as 2ⁿ may be out of range. Only the low bits of n count."""
    both = n + 2 * max_exponent(x)
    first = both >> 1
    return x * from_exponent(first, x) * from_exponent(both - first, x)
