"""IEEE arithmetic from integer operations alone, for a machine that lacks a type or rounds it otherwise.

A finite float is taken apart as `significand * 2**exponent`, with the significand's top bit at 62. Where bits
are shifted out, the lowest one that remains is set if any was (it is *sticky*), so that one rounding is
enough.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from lowering.backends.math.floats import fraction_bits, magnitude_bits, max_exponent
from lowering.ir import ops
from lowering.ir.nodes import Const
from lowering.ir.terms import Term
from lowering.ir.types import I32, I64, U32, U64, UNSIGNED, Type

_EXPONENT_OF_ZERO = -10_000  # below that of any product


class Parts(NamedTuple):
    is_negative: Term
    exponent: Term
    significand: Term


def _bits(x: Term) -> Term:
    return x.bitcast(UNSIGNED[x.type.bits]).to(U64)


def _magnitude(x: Term) -> Term:
    return _bits(x) & (1 << x.type.bits - 1) - 1


def _infinity(x: Term) -> int:
    return x.type.pattern(math.inf)


def is_nan(x: Term) -> Term:
    return magnitude_bits(x) > _infinity(x)


def _is_infinite(x: Term) -> Term:
    return _magnitude(x).equals(_infinity(x))


def _is_zero(x: Term) -> Term:
    return _magnitude(x).equals(0)


def _is_negative(x: Term) -> Term:
    return _bits(x).differs(_magnitude(x))


def _signed(magnitude: Term, is_negative: Term, type: Type) -> Term:
    return (magnitude | (is_negative.to(U64) << type.bits - 1)).to(UNSIGNED[type.bits]).bitcast(type)


def _special(result: Term, is_infinite: Term, is_negative: Term, gives_nan: Term) -> Term:
    infinity = _signed(_bits(result).like(_infinity(result)), is_negative, result.type)
    return result.unless(is_infinite, infinity).unless(gives_nan, math.nan)


def unpack(x: Term) -> Parts:
    digits, stored = fraction_bits(x), _magnitude(x) >> fraction_bits(x)
    significand = (_magnitude(x) & (1 << digits) - 1) | (stored.differs(0).to(U64) << digits)
    shift = significand.apply(ops.CLZ) - 1
    exponent = stored.to(I32).apply(ops.MAX, 1) - (max_exponent(x) + digits) - shift.to(I32)
    return Parts(_is_negative(x), exponent.unless(_is_zero(x), _EXPONENT_OF_ZERO), significand << shift)


def pack(is_negative: Term, exponent: Term, significand: Term, type: Type) -> Term:
    """The nearest float. The significand may have its top bit anywhere."""
    like = Term(exponent.builder, Const(type, 0))
    shift = significand.apply(ops.CLZ)
    full, stored = significand << shift, exponent - shift.to(I32) + (63 + max_exponent(like))
    dropped = ((1 - stored).apply(ops.MAX, 0) + (63 - fraction_bits(like))).to(U64)
    kept, rest = full >> dropped, full << (64 - dropped)
    rounds_up = (rest | (kept & 1)) > 1 << 63
    # The leading 1 adds one to the exponent, and so does a carry out of the rounding.
    bits = ((stored - 1).apply(ops.MAX, 0).to(U64) << fraction_bits(like)) + kept + rounds_up.to(U64)
    bits = bits.unless(stored > 2 * max_exponent(like), _infinity(like)).unless(significand.equals(0), 0)
    return _signed(bits, is_negative, type)


def _sticky(value: Term, lost: Term) -> Term:
    return value | lost.differs(0).to(U64)


def wide_product(a: Term, b: Term) -> tuple[Term, Term]:
    """The high and the low word."""
    (a1, a0), (b1, b0) = ((x >> 32, x & U32.max) for x in (a, b))
    middle = a1 * b0 + (a0 * b0 >> 32)
    return a1 * b1 + (middle >> 32) + ((a0 * b1 + (middle & U32.max)) >> 32), a * b


def repeat(count: Term, step: Callable[..., tuple[Term, ...]], *state: Term) -> list[Term]:
    builder, done = count.builder, count.builder.label()
    with builder.loop([count.value, *(x.value for x in state)]) as loop:
        left, *now = (Term(builder, param) for param in loop.params)
        with builder.when((left <= 0).value):
            builder.jump(done, loop.params[1:])
        builder.repeat(loop, [x.value for x in (left - 1, *step(*now))])
    return [Term(builder, value) for value in builder.land(done)]


def add(a: Term, b: Term) -> Term:
    is_swapped = _magnitude(a) < _magnitude(b)
    larger, smaller = a.unless(is_swapped, b), b.unless(is_swapped, a)
    x, y = unpack(larger), unpack(smaller)
    distance, is_difference = (x.exponent - y.exponent).to(U64), x.is_negative ^ y.is_negative
    aligned = y.significand >> distance
    aligned = _sticky(aligned, (aligned << distance) ^ y.significand)
    total = x.significand + aligned.unless(is_difference, -aligned)
    result = pack(x.is_negative & ~(is_difference & total.equals(0)), x.exponent, total, a.type)
    gives_nan = is_nan(larger) | (_is_infinite(smaller) & is_difference)
    return _special(result, _is_infinite(larger), x.is_negative, gives_nan)


def multiply(a: Term, b: Term) -> Term:
    x, y = unpack(a), unpack(b)
    is_negative, product = x.is_negative ^ y.is_negative, wide_product(x.significand, y.significand)
    result = pack(is_negative, x.exponent + y.exponent + 64, _sticky(*product), a.type)
    return _special(result, _is_infinite(a) | _is_infinite(b), is_negative, _has_no_product(a, b))


def _has_no_product(a: Term, b: Term) -> Term:
    return is_nan(a) | is_nan(b) | (_is_infinite(a) & _is_zero(b)) | (_is_zero(a) & _is_infinite(b))


def fused_multiply_add(a: Term, b: Term, c: Term) -> Term:
    """The sum has two words. Bits are lost only from a term that is too small to cancel the other."""
    x, y, z = unpack(a), unpack(b), unpack(c)
    is_negative, exponent = x.is_negative ^ y.is_negative, x.exponent + y.exponent
    top = exponent.apply(ops.MAX, z.exponent - 64)
    p1, p0 = _shifted(*wide_product(x.significand, y.significand), top - exponent)
    c1, c0 = _shifted(z.significand, p0.like(0), top - (z.exponent - 64))
    is_difference = is_negative ^ z.is_negative
    c1, c0 = _negated_if(is_difference, c1, c0)
    low = p0 + c0
    high = p1 + c1 + (low < p0).to(U64)
    is_flipped = is_difference & (high.to(I64) < 0)
    high, low = _negated_if(is_flipped, high, low)
    shift = high.apply(ops.CLZ)
    total = _sticky((high << shift) | (low >> (64 - shift)), low << shift)
    sign = (is_negative ^ is_flipped) & ~(is_difference & total.equals(0))
    result = pack(sign, top + 64 - shift.to(I32), total, a.type).unless(_is_infinite(c), c)
    is_infinite = _is_infinite(a) | _is_infinite(b)
    gives_nan = _has_no_product(a, b) | is_nan(c) | (is_infinite & _is_infinite(c) & is_difference)
    return _special(result, is_infinite, is_negative, gives_nan)


def _shifted(high: Term, low: Term, distance: Term) -> tuple[Term, Term]:
    is_far, count = distance >= 64, distance.apply(ops.MIN, 127).to(U64) & 63
    high, low = high.unless(is_far, 0), low.unless(is_far, _sticky(high, low))
    return high >> count, _sticky((high << (64 - count)) | (low >> count), low << (64 - count))


def _negated_if(condition: Term, high: Term, low: Term) -> tuple[Term, Term]:
    return high.unless(condition, ~high + low.equals(0).to(U64)), low.unless(condition, -low)


def divide(a: Term, b: Term) -> Term:
    x, y, digits = unpack(a), unpack(b), fraction_bits(a) + 4

    def step(quotient: Term, rest: Term) -> tuple[Term, Term]:
        fits = rest >= y.significand
        return (quotient << 1) | fits.to(U64), rest.unless(fits, rest - y.significand) << 1

    quotient = _sticky(*repeat(x.exponent.like(digits), step, x.significand.like(0), x.significand))
    is_negative = x.is_negative ^ y.is_negative
    result = pack(
        is_negative, x.exponent - y.exponent - (digits - 1), quotient.unless(_is_infinite(b), 0), a.type
    )
    gives_nan = is_nan(a) | is_nan(b) | (_is_infinite(a) & _is_infinite(b)) | (_is_zero(a) & _is_zero(b))
    return _special(result, _is_infinite(a) | _is_zero(b), is_negative, gives_nan)


def square_root(a: Term) -> Term:
    x, digits = unpack(a), fraction_bits(a) + 3

    def step(root: Term, rest: Term, pending: Term) -> tuple[Term, Term, Term]:
        rest, trial = (rest << 2) | (pending >> 62), (root << 2) | 1
        fits = rest >= trial
        return (root << 1) | fits.to(U64), rest.unless(fits, rest - trial), pending << 2

    zero, even = x.significand.like(0), x.significand << (x.exponent & 1).to(U64)
    root, rest, _ = repeat(x.exponent.like(digits), step, zero, zero, even)
    result = pack(x.is_negative, (x.exponent >> 1) + (32 - digits), _sticky(root, rest), a.type)
    return _special(result, _is_infinite(a), x.is_negative, is_nan(a) | (x.is_negative & ~_is_zero(a)))


def remainder(a: Term, b: Term) -> Term:
    """As C's `fmod`."""
    x, y = unpack(a), unpack(b)

    def reduced(rest: Term) -> Term:
        return rest.unless(rest >= y.significand, rest - y.significand)

    steps = (x.exponent - y.exponent).unless(_is_zero(b), 0)
    (rest,) = repeat(steps, lambda rest: (reduced(rest << 1),), reduced(x.significand))
    result = pack(x.is_negative, y.exponent, rest, a.type).unless(_magnitude(a) < _magnitude(b), a)
    return result.unless(is_nan(a) | is_nan(b) | _is_infinite(a) | _is_zero(b), math.nan)


def compare(op: ops.Op, a: Term, b: Term) -> Term:
    x, y = (_magnitude(v).to(I64).unless(_is_negative(v), -_magnitude(v).to(I64)) for v in (a, b))
    is_unordered = is_nan(a) | is_nan(b)
    return x.apply(op, y) | is_unordered if op is ops.NE else x.apply(op, y) & ~is_unordered


def whole(op: ops.Op, a: Term) -> Term:
    """TRUNC, FLOOR, CEIL or ROUND. A carry out of the fraction moves on to the next whole number."""
    size, is_negative = _magnitude(a), _is_negative(a)
    whole_digits = (size >> fraction_bits(a)).to(I32) - max_exponent(a)
    fraction = size.like((1 << fraction_bits(a)) - 1) >> whole_digits.to(U64)
    if op is ops.ROUND:
        is_odd = (size & fraction + 1).differs(0)
        step, becomes_one = (fraction >> 1) + is_odd.to(U64) & fraction, size > a.type.pattern(0.5)
    else:
        grows = (
            is_negative if op is ops.FLOOR else ~is_negative if op is ops.CEIL else is_negative.like(False)
        )
        step, becomes_one = size.like(0).unless(grows, fraction), grows & size.differs(0)
    below_one = size.like(0).unless(becomes_one, a.type.pattern(1.0))
    return _signed((size + step & ~fraction).unless(whole_digits < 0, below_one), is_negative, a.type)


def convert(a: Term, type: Type) -> Term:
    """As `Type.convert`, to or from a float."""
    if not a.type.is_float:
        is_negative = a < 0 if a.type.is_signed else a.differs(a)
        return pack(
            is_negative, Term(a.builder, Const(I32, 0)), a.to(U64).unless(is_negative, -a.to(U64)), type
        )
    x = unpack(a)
    if type.is_float:
        return _special(pack(*x, type), _is_infinite(a), x.is_negative, is_nan(a))
    whole = (x.significand >> (-x.exponent).to(U64)).unless(x.exponent.equals(1), x.significand << 1)
    whole = whole.unless(x.exponent > 1, U64.max).unless(is_nan(a), 0)
    return whole.apply(ops.MIN, type.max).unless(x.is_negative, -whole.apply(ops.MIN, -type.min)).to(type)
