"""erf and erfc: polynomials for what is smooth once the Gaussian is taken out."""

from collections.abc import Callable
from decimal import Decimal

from lowering.backends.math import exponential
from lowering.backends.math.floats import DoubleDouble, by_type
from lowering.backends.math.reals import SQRT_PI, polynomial, series
from lowering.ir import ops
from lowering.ir.terms import Term

_PIVOT = 3  # x / (x + 3) maps the positive axis to an interval in which erfc's factor is smooth
_MIDDLE = 2  # the polynomial for the tail of erf is centred here, where rounding matters


def erf(x: Term) -> Term:
    near = x.muladd(polynomial(x * x, _erf_ratio_minus_one, 0, 1, by_type(x, 7, 12)), x)
    end = by_type(x, 4, 6)  # from here on the result rounds to 1
    offset = abs(x).unless(abs(x) > end, end) - _MIDDLE
    log_erfc = polynomial(offset, _log_erfc, 1 - _MIDDLE, end - _MIDDLE, by_type(x, 9, 25))
    return near.unless(abs(x) > 1, (1 - exponential.exp(log_erfc)).apply(ops.COPYSIGN, x))


def erfc(x: Term, exp: Callable[..., Term] = exponential.exp) -> Term:
    end = by_type(x, 10.5, 27.5)  # from here on the result rounds to 0
    a = abs(x).unless(abs(x) > end, end)
    mapped = a / (a + _PIVOT)
    excess = mapped * polynomial(
        mapped - 0.5, _erfc_excess, -0.5, end / (end + _PIVOT) - 0.5, by_type(x, 10, 22)
    )
    gaussian = exp(*DoubleDouble.product(a, -a))
    tail = gaussian.muladd(excess, gaussian) / a.muladd(2, 1)
    return tail.unless(x < 0, 2 - tail)


def _erf_ratio_minus_one(square: Decimal) -> Decimal:
    """erf(x) / x - 1, given x²."""
    return series(lambda k: -square * (2 * k - 1) / (k * (2 * k + 1))) * 2 / SQRT_PI - 1


def _log_erfc(offset: Decimal) -> Decimal:
    x = offset + _MIDDLE
    return _scaled_erfc(x).ln() - x * x


def _erfc_excess(centred: Decimal) -> Decimal:
    """((1 + 2x) exp(x²) erfc(x) - 1) / mapped x. The numerator is below 0.3, so its errors count little."""
    mapped = centred + Decimal("0.5")
    x = _PIVOT * mapped / (1 - mapped)
    return ((1 + 2 * x) * _scaled_erfc(x) - 1) / mapped


def _scaled_erfc(x: Decimal) -> Decimal:
    """exp(x²) erfc(x)"""
    if x < 4:
        return (x * x).exp() * (1 - x * (1 + _erf_ratio_minus_one(x * x)))
    fraction = x
    for k in range(40, 0, -1):  # Laplace's continued fraction
        fraction = x + k / (2 * fraction)
    return 1 / (SQRT_PI * fraction)
