"""The layout of floats, and exact operations that rest on it."""

from __future__ import annotations

import math
from typing import NamedTuple, TypeVar

from lowering.ir import ops
from lowering.ir.terms import Term
from lowering.ir.types import F32, SIGNED, UNSIGNED

T = TypeVar("T")


def by_type(x: Term, f32: T, f64: T) -> T:
    return f32 if x.type is F32 else f64


def fraction_bits(x: Term) -> int:
    return by_type(x, 23, 52)


def max_exponent(x: Term) -> int:
    """The largest exponent, which is also the bias of the stored one."""
    return by_type(x, 127, 1023)


def magnitude_bits(x: Term) -> Term:
    """Without the sign. They are ordered as the sizes are, with NaN above infinity."""
    return x.bitcast(UNSIGNED[x.type.bits]) & (1 << x.type.bits - 1) - 1


def smallest_normal(x: Term) -> float:
    return 2.0 ** (1 - max_exponent(x))


def bits(x: Term) -> Term:
    return x.bitcast(SIGNED[x.type.bits])


def clamp(x: Term, low: float, high: float) -> Term:
    """Unlike `MIN` and `MAX`, this keeps NaN."""
    x = x.unless(x < low, low)
    return x.unless(x > high, high)


def flip_sign(x: Term, flips: Term) -> Term:
    """-x where the top bit of the integer `flips` is set."""
    return (bits(x) ^ (flips & flips.type.min)).bitcast(x.type)


def nearest_integer(x: Term, factor: float = 1, offset: int = 0) -> tuple[Term, Term]:
    """The integer n nearest to `x * factor`, as a float, and an integer whose low bits are `n + offset`."""
    shifter = 1.5 * 2 ** fraction_bits(x) + offset  # floats of this size are 1 apart
    shifted = x.muladd(factor, shifter)
    return shifted - shifter, bits(shifted)


def from_exponent(stored: Term, like: Term) -> Term:
    """The power of two whose biased exponent is the low bits of `stored`."""
    return (stored << fraction_bits(like)).bitcast(like.type)


def split_normal(x: Term) -> tuple[Term, Term]:
    """f and n, with x = (1 + f) 2ⁿ and 1 + f from √½ to √2, for a positive normal x."""
    exponent = (bits(x) - bits(x.like(math.sqrt(0.5)))) >> fraction_bits(x)
    significand = (bits(x) - (exponent << fraction_bits(x))).bitcast(x.type)
    return significand - 1, exponent.to(SIGNED[32]).to(x.type)  # only AVX-512 converts 64-bit integers


def split(x: Term) -> tuple[Term, Term]:
    """Do as `split_normal` does, and handle subnormal numbers too."""
    is_subnormal = x < smallest_normal(x)
    f, n = split_normal(x.unless(is_subnormal, x * 2.0 ** fraction_bits(x)))
    return f, n.unless(is_subnormal, n - fraction_bits(x))


class DoubleDouble(NamedTuple):
    """The unevaluated sum of a float and a much smaller one, which doubles the precision."""

    high: Term
    low: Term

    @staticmethod
    def product(a: Term, b: Term) -> DoubleDouble:
        high = a * b
        return DoubleDouble(high, a.apply(ops.FMA, b, -high))

    def scaled(self, factor: Term) -> DoubleDouble:
        high, low = DoubleDouble.product(self.high, factor)
        return DoubleDouble(high, self.low.muladd(factor, low))

    def times(self, other: DoubleDouble) -> DoubleDouble:
        high, low = self.scaled(other.high)
        return DoubleDouble(high, self.high.muladd(other.low, low))

    def plus_smaller(self, other: DoubleDouble) -> DoubleDouble:
        """`other` is the smaller in magnitude, unless this is 0."""
        high = self.high + other.high
        return DoubleDouble(high, (self.high - high + other.high) + (self.low + other.low))
