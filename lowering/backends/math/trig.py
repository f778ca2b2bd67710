"""The circular functions and their inverses. Each is reduced to a polynomial near 0."""

import math
from decimal import Decimal
from functools import cache

from lowering.backends.math.floats import bits, by_type, flip_sign, nearest_integer
from lowering.backends.math.reals import PI, RealFunction, pieces, polynomial, series, sinc
from lowering.ir import ops
from lowering.ir.terms import Term

_MAX_REMAINDER = 0.8  # π/4, and room for rounding


def sin(x: Term) -> Term:
    # By way of |x|, to keep the sign of a zero.
    return _unless_huge(x, ops.SIN, flip_sign(shifted_sin(abs(x), quarter_turns=0), bits(x)))


def cos(x: Term) -> Term:
    return _unless_huge(x, ops.COS, shifted_sin(abs(x), quarter_turns=1))


def tan(x: Term) -> Term:
    r, n = _reduce(abs(x))
    result = _odd(r, _tan_ratio, _MAX_REMAINDER, by_type(x, 7, 15))
    return _unless_huge(x, ops.TAN, flip_sign(result.unless((n & 1).differs(0), -1 / result), bits(x)))


def shifted_sin(x: Term, quarter_turns: int, pieces_of_pi: int = 3) -> Term:
    """sin(x + quarter_turns π/2). The sine and the cosine of one angle share all but the last steps."""
    r, n = _reduce(x, pieces_of_pi)
    return reduced_sin(r, n + quarter_turns)


def reduced_sin(r: Term, n: Term) -> Term:
    """sin(r + n π/2), for r near 0."""
    sine = _odd(r, sinc, _MAX_REMAINDER, by_type(r, 3, 6))
    cosine = polynomial(r * r, _beyond_one(_cosine), 0, _MAX_REMAINDER**2, by_type(r, 4, 7)).muladd(r * r, 1)
    return flip_sign(sine.unless((n & 1).differs(0), cosine), n << (r.type.bits - 2))


def _reduce(x: Term, pieces_of_pi: int = 3) -> tuple[Term, Term]:
    """r and the low bits of n, with x = r + n π/2."""
    whole, n = nearest_integer(x, 2 / math.pi)
    for piece in pieces(PI / 2, x.type, pieces_of_pi):
        x = whole.apply(ops.FMA, -piece, x)
    return x, n


def _unless_huge(x: Term, op: ops.Op, result: Term) -> Term:
    """Three pieces of π are too few for a huge argument."""
    return result.unless_rarely(abs(x) > by_type(x, 2.0**17, 2.0**40), lambda: x.apply(op))


def atan(x: Term) -> Term:
    is_steep = abs(x) > 1
    return _first_quadrant(abs(x).unless(is_steep, 1 / abs(x)), is_steep).apply(ops.COPYSIGN, x)


def atan2(y: Term, x: Term) -> Term:
    is_steep = abs(y) > abs(x)
    short, long = abs(y).unless(is_steep, abs(x)), abs(x).unless(is_steep, abs(y))
    ratio = (short / long).unless(short.equals(long), 1).unless(long.equals(0), short)
    angle = _first_quadrant(ratio, is_steep)
    return angle.unless(bits(x) < 0, math.pi - angle).apply(ops.COPYSIGN, y)


def _first_quadrant(ratio: Term, is_steep: Term) -> Term:
    angle = _odd(ratio, _atan_ratio, 1, by_type(ratio, 9, 21))
    return angle.unless(is_steep, math.pi / 2 - angle)


def asin(x: Term) -> Term:
    angle, is_halved = _small_arc(x)
    return angle.unless(is_halved, angle.muladd(-2, math.pi / 2)).apply(ops.COPYSIGN, x)


def acos(x: Term) -> Term:
    angle, is_halved = _small_arc(x)
    doubled = (angle * 2).unless(x < 0, angle.muladd(-2, math.pi))
    return (math.pi / 2 - angle.apply(ops.COPYSIGN, x)).unless(is_halved, doubled)


def _small_arc(x: Term) -> tuple[Term, Term]:
    """asin |x|, or acos |x| / 2 where that is smaller, and whether it is."""
    is_halved = abs(x) > 0.5
    sine = abs(x).unless(is_halved, abs(x).muladd(-0.5, 0.5).apply(ops.SQRT))
    return _odd(sine, _asin_ratio, 0.5, by_type(x, 5, 13)), is_halved


def _odd(x: Term, ratio: RealFunction, limit: float, terms: int) -> Term:
    """x ratio(x²) for |x| up to `limit`, where ratio(0) is 1. The leading term is not rounded."""
    square = x * x
    return (x * square).muladd(polynomial(square, _beyond_one(ratio), 0, limit**2, terms), x)


@cache  # so that `fit` sees the same function again
def _beyond_one(ratio: RealFunction) -> RealFunction:
    return lambda square: (ratio(square) - 1) / square


def _cosine(square: Decimal) -> Decimal:
    return series(lambda k: -square / (2 * k * (2 * k - 1)))


def _tan_ratio(square: Decimal) -> Decimal:
    return sinc(square) / _cosine(square)


def _asin_ratio(square: Decimal) -> Decimal:
    return series(lambda k: square * (2 * k - 1) ** 2 / (2 * k * (2 * k + 1)))


def _atan_ratio(square: Decimal) -> Decimal:
    return _asin_ratio(square / (1 + square)) / (1 + square).sqrt()
