"""Smooth functions that are computed piecewise.

A derivative follows the piece that is taken, and that of `abs` is 0 at 0. So where the function is smooth,
each piece must be the whole function up to its very edge, or else another formula must give the derivative.
"""

import functools
import math
from collections.abc import Sequence

from bytecode_frontend.values.arithmetic import cast, common_kind, number_kind, primitive, select
from bytecode_frontend.values.deferred import is_run_time
from bytecode_frontend.values.kinds import AnyNumber, Numeric, float_for
from lowering.ir import ops

_SINC_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(8)]
_SINC_SERIES_LIMIT = 0.5  # below it, the quotient's derivatives lose digits by cancellation


def with_derivative_of(value: Numeric, source: Numeric) -> AnyNumber:
    """Code that is not differentiated never computes `source`."""
    return primitive(ops.STAND_IN, number_kind(value), value, source) if is_run_time(value) else value


def unit_sign(x: Numeric) -> AnyNumber:
    """1 or -1. `x * unit_sign(x)` is `abs(x)`, with the slope of one side at 0."""
    return primitive(ops.COPYSIGN, number_kind(x), 1, x)


def log_add_exp(a: Numeric, b: Numeric) -> AnyNumber:
    kind = float_for(common_kind(a, b))
    a, b = cast(a, kind), cast(b, kind)
    larger, smaller = select(a > b, a, b), select(a > b, b, a)
    gap = select((a == b) & (abs(a) == math.inf), 0, smaller - larger)
    return larger + primitive(ops.LOG1P, kind, primitive(ops.EXP, kind, gap))


def sinc(angle: Numeric) -> AnyNumber:
    """`sin(angle) / angle`."""
    quotient = primitive(ops.SIN, number_kind(angle), angle) / angle
    series = functools.reduce(lambda total, term: total * angle * angle + term, reversed(_SINC_SERIES))
    return with_derivative_of(
        select(angle == 0, 1, quotient), select(abs(angle) < _SINC_SERIES_LIMIT, series, quotient)
    )


def largest_first(numbers: Sequence[Numeric]) -> list[AnyNumber]:
    """In this order, no inner one of nested `hypot`s is at its cusp unless the whole is."""
    largest, rest = numbers[0], []
    for number in numbers[1:]:
        is_larger = abs(number) > abs(largest)
        rest.append(select(is_larger, largest, number))
        largest = select(is_larger, number, largest)
    return [largest, *rest]
