"""Constants and polynomials, derived in 50-digit arithmetic while compiling."""

import itertools
import math
from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from functools import cache

from lowering.ir.terms import Term
from lowering.ir.types import Type

RealFunction = Callable[[Decimal], Decimal]

_PRECISE = Context(prec=50)


def series(ratio: Callable[[int], Decimal]) -> Decimal:
    """The sum whose term 0 is 1, and whose term k is `ratio(k)` times the one before."""
    total = term = Decimal(1)
    for k in itertools.count(1):
        term *= ratio(k)
        if total + term == total:
            break
        total += term
    return total


def sinc(square: Decimal) -> Decimal:
    """sin(x) / x, given x²."""
    return series(lambda k: -square / (2 * k * (2 * k + 1)))


with localcontext(_PRECISE):
    _rough_pi = Decimal.from_float(math.pi)
    PI = Fraction(_rough_pi + _rough_pi * sinc(_rough_pi**2))  # x + sin(x) triples the correct digits
    LN2, LN10 = Fraction(Decimal(2).ln()), Fraction(Decimal(10).ln())
    SQRT_PI = (Decimal(PI.numerator) / PI.denominator).sqrt()


@cache
def pieces(constant: Fraction, type: Type, count: int, spare_bits: int = 0) -> tuple[float, ...]:
    """Ever smaller floats that add up to `constant`.

    The first one's product with an integer of `spare_bits` bits is exact.
    """
    if count == 0:
        return ()
    rounded = type.convert(float(constant))
    if spare_bits:
        larger = type.convert(rounded * (2**spare_bits + 1))
        rounded = larger - type.convert(larger - rounded)  # Veltkamp's splitting
    return rounded, *pieces(constant - Fraction(rounded), type, count - 1)


@cache
def fit(function: RealFunction, low: float, high: float, terms: int) -> tuple[float, ...]:
    """The coefficients, highest first, of the polynomial that meets `function` at Chebyshev's nodes."""
    angles = (math.pi * (k + 0.5) / terms for k in range(terms))
    with localcontext(_PRECISE):
        nodes = [Decimal.from_float((high + low + (high - low) * math.cos(angle)) / 2) for angle in angles]
        table = [function(node) for node in nodes]
        for order in range(1, terms):  # Newton's divided differences
            for k in reversed(range(order, terms)):
                table[k] = (table[k] - table[k - 1]) / (nodes[k] - nodes[k - order])
        for order in reversed(range(terms - 1)):  # multiplied out
            for k in range(order, terms - 1):
                table[k] -= nodes[order] * table[k + 1]
    return tuple(map(float, reversed(table)))


def polynomial(
    x: Term, function: RealFunction, low: float, high: float, terms: int, scale: float = 1
) -> Term:
    """Approximately `scale * function(x)`, for x from `low` to `high`."""
    first, *rest = fit(function, low, high, terms)
    result = x.like(first * scale)
    for coefficient in rest:
        result = result.muladd(x, coefficient * scale)
    return result
