"""What the other formulas leave to the C library, for a machine that has none: extreme arguments."""

import functools
import math

from lowering.backends.math import softfloat, trig
from lowering.backends.math.exponential import exp
from lowering.backends.math.floats import max_exponent
from lowering.backends.math.logarithm import log
from lowering.ir import ops
from lowering.ir.nodes import Access, Region, Space
from lowering.ir.terms import Term
from lowering.ir.types import I64, SIGNED, U64

_WORDS, _LEADING_ZEROS = 22, 128  # of the table of 2/π, which is enough for the largest f64


def hypot(x: Term, y: Term) -> Term:
    """For a sum of squares that overflows or underflows."""
    step = 2.0 ** (max_exponent(x) * 3 // 4)
    is_large = (abs(x) > 1) | (abs(y) > 1)
    scale = x.like(step).unless(is_large, 1 / step)
    root = (x * scale).muladd(x * scale, (y * scale) * (y * scale)).apply(ops.SQRT)
    result = root * x.like(1 / step).unless(is_large, step)
    return result.unless(abs(x).equals(math.inf) | abs(y).equals(math.inf), math.inf)


def cosh(x: Term) -> Term:
    """Where exp overflows."""
    root = exp(abs(x) * 0.5)
    return root * 0.5 * root


def sinh(x: Term) -> Term:
    return cosh(x).apply(ops.COPYSIGN, x)


def acosh(x: Term) -> Term:
    """Where the square overflows."""
    return log(x) + math.log(2)


def asinh(x: Term) -> Term:
    return acosh(abs(x)).apply(ops.COPYSIGN, x)


def sin(x: Term) -> Term:
    return _shifted_sin(x, 0) * x.like(1).apply(ops.COPYSIGN, x)


def cos(x: Term) -> Term:
    return _shifted_sin(x, 1)


def tan(x: Term) -> Term:
    return sin(x) / cos(x)


def _shifted_sin(x: Term, quarter_turns: int) -> Term:
    """Payne and Hanek's reduction of |x|: only 192 bits of 2/π bear on the quadrant and the remainder."""
    _, exponent, significand = softfloat.unpack(x)
    first = exponent + (_LEADING_ZEROS - 2)
    offset, shift = (first >> 6 << 3).value, (first & 63).to(U64)
    table = [Term(x.builder, x.builder.load(U64, offset, Access(_two_over_pi(), 8 * n))) for n in range(4)]
    a, b, c = ((table[n] << shift) | (table[n + 1] >> (64 - shift)) for n in range(3))
    carry, middle = softfloat.wide_product(significand, b)
    low = middle + softfloat.wide_product(significand, c)[0]
    high = significand * a + carry + (low < middle).to(U64)
    fraction = (low << 2).to(x.type).muladd(2.0**-64, ((high << 2) | (low >> 62)).to(I64).to(x.type))
    quadrant = ((high + (1 << 61)) >> 62) + quarter_turns
    result = trig.reduced_sin(fraction * (math.pi / 2 * 2.0**-64), quadrant.to(SIGNED[x.type.bits]))
    return result.unless(abs(x).equals(math.inf), math.nan)


@functools.cache
def _two_over_pi() -> Region:
    one = 1 << 64 * (_WORDS + 1)

    def arctan_of_reciprocal(n: int) -> int:
        return sum((-1) ** k * one // (n ** (2 * k + 1) * (2 * k + 1)) for k in range(one.bit_length() // 4))

    pi = 16 * arctan_of_reciprocal(5) - 4 * arctan_of_reciprocal(239)  # Machin's formula
    digits = (2 * one << 64 * _WORDS - _LEADING_ZEROS) // pi
    data = b"".join(U64.codec.pack(digits >> 64 * n & U64.max) for n in reversed(range(_WORDS)))
    return Region(Space.CONSTANT, "2/π", len(data), data=data)
