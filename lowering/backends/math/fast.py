"""Shorter formulas for f32 under `fast_math`: six digits, no subnormal numbers and no slow paths."""

import math
from decimal import Decimal

from lowering.backends.math import logarithm, power, trig
from lowering.backends.math.exponential import MAX_REMAINDER
from lowering.backends.math.floats import clamp, from_exponent, nearest_integer, split_normal
from lowering.backends.math.reals import polynomial, series
from lowering.ir.terms import Term

_LN2 = math.log(2)

# exp forms 2ⁿ⁻¹, as 2ⁿ can overflow when the result does not. At these limits of n it is 0 and infinity.
_LOWEST, _HIGHEST = -126, 129

# erf(x) / x is fitted in 10 / (x² + 10) - ¾, in which it is smooth. At the end the fit is a little beyond 1.
_ERF_PIVOT, _ERF_CENTRE, _ERF_END = 10, 0.75, 4


def exp(x: Term, low: Term | None = None) -> Term:
    x = clamp(x, _LOWEST * _LN2, _HIGHEST * _LN2)
    whole, stored = nearest_integer(x, 1 / _LN2, offset=-_LOWEST)
    r = whole.muladd(-_LN2, x)
    return _twice_exp(r if low is None else r + low) * from_exponent(stored, x)


def exp2(x: Term) -> Term:
    x = clamp(x, _LOWEST, _HIGHEST)
    whole, stored = nearest_integer(x, offset=-_LOWEST)
    return _twice_exp((x - whole) * _LN2) * from_exponent(stored, x)


def log(x: Term, base: float = math.e) -> Term:
    f, n = split_normal(x)
    unit = 1 / math.log(base)
    ratio = polynomial(f, _log1p_ratio, math.sqrt(0.5) - 1, math.sqrt(2) - 1, 8, scale=unit)
    return logarithm.with_special_cases(x, f.muladd(ratio, n * (_LN2 * unit)))


def pow(x: Term, y: Term) -> Term:
    return power.from_magnitude(x, y, exp2(y * log(abs(x), base=2)))


def sin(x: Term) -> Term:
    return trig.shifted_sin(x, quarter_turns=0, pieces_of_pi=2)


def cos(x: Term) -> Term:
    return trig.shifted_sin(x, quarter_turns=1, pieces_of_pi=2)


def erf(x: Term) -> Term:
    x = clamp(x, -_ERF_END, _ERF_END)
    mapped = _ERF_PIVOT / x.muladd(x, _ERF_PIVOT) - _ERF_CENTRE
    lowest = _ERF_PIVOT / (_ERF_END**2 + _ERF_PIVOT) - _ERF_CENTRE
    return clamp(x * polynomial(mapped, _erf_ratio, lowest, 1 - _ERF_CENTRE, 10), -1, 1)


def _twice_exp(r: Term) -> Term:
    return polynomial(r, _expm1_ratio, -MAX_REMAINDER, MAX_REMAINDER, 5, scale=2).muladd(r, 2)


def _expm1_ratio(r: Decimal) -> Decimal:
    return series(lambda k: r / (k + 1))


def _log1p_ratio(f: Decimal) -> Decimal:
    return (1 + f).ln() / f


def _erf_ratio(mapped: Decimal) -> Decimal:
    x = math.sqrt(_ERF_PIVOT / (float(mapped) + _ERF_CENTRE) - _ERF_PIVOT)
    return Decimal(math.erf(x) / x)
