"""What the arithmetic operations compute, in Python. Results are converted to their type afterwards."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from lowering.ir.types import Scalar, Type


def ieee(exact: Callable[..., Scalar], special: Callable[..., Scalar]) -> Callable[..., Scalar]:
    """`exact`, except that `special` supplies the infinity or NaN where Python raises."""

    def evaluate(*args: Scalar) -> Scalar:
        try:
            return exact(*args)
        except (ValueError, OverflowError, ZeroDivisionError):
            with np.errstate(all="ignore"):
                return float(special(*map(np.float64, args)))

    return evaluate


def floor_divide(a: Scalar, b: Scalar) -> Scalar:
    if b == 0:
        return 0 if isinstance(a, int) else divide(a, b)
    return a // b


def modulo(a: Scalar, b: Scalar) -> Scalar:
    if b == 0:
        return 0 if isinstance(a, int) else math.nan
    return a % b


def quotient(a: int, b: int) -> int:
    magnitude: int = floor_divide(abs(a), abs(b))
    return magnitude if (a < 0) == (b < 0) else -magnitude


def remainder(a: int, b: int) -> int:
    return a - quotient(a, b) * b


def minimum(a: Scalar, b: Scalar) -> Scalar:
    return b if b < a or a != a else a


def maximum(a: Scalar, b: Scalar) -> Scalar:
    return b if b > a or a != a else a


def shift_left(type: Type, a: int, count: int) -> int:
    return a << count if 0 <= count < type.bits else 0


def shift_right(type: Type, a: int, count: int) -> int:
    return a >> (count if 0 <= count < type.bits else type.bits)


def integer_power(type: Type, base: int, exponent: int) -> int:
    return pow(base, max(exponent, 0), 1 << type.bits)


def limited_power(base: int, exponent: int) -> int:
    """Exact within 64 bits, and otherwise some number beyond them."""
    power: int = base ** max(min(exponent, 66 + exponent % 2), 0)
    return power


def leading_zeros(type: Type, a: int) -> int:
    return type.bits - (a % (1 << type.bits)).bit_length()


def trailing_zeros(type: Type, a: int) -> int:
    return (a & -a).bit_length() - 1 if a else type.bits


def population(type: Type, a: int) -> int:
    return (a % (1 << type.bits)).bit_count()


def fused_multiply_add(type: Type, a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        rounded = float(exact) if exact else a * b + c
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
    if type.bits == 32 and rounded != exact and rounded / math.ulp(rounded) % 2 == 0:
        # An odd last bit stands for what was lost, so that rounding again to f32 sees no false tie.
        return math.nextafter(rounded, math.inf if exact > rounded else -math.inf)
    return rounded


def to_integral(rounding: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: math.copysign(rounding(x), x) if math.isfinite(x) else x


def gamma_special(x: float) -> float:
    return math.nan if x <= -1 else math.copysign(math.inf, x)


divide = ieee(lambda a, b: a / b, np.divide)
square_root = ieee(math.sqrt, np.sqrt)
