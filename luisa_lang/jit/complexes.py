"""Complex numbers whose parts may be run-time values."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import cast, logical_not, run_time, select
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.kinds import Kind
from bytecode_frontend.values.numbers import Number, from_numpy, kind_of, raw_of
from bytecode_frontend.values.numpy_functions import UFUNCS
from bytecode_frontend.values.piecewise import unit_sign, with_derivative_of
from bytecode_frontend.values.scalar_math import is_nan

runs_natively(__name__)

_MAX_MULTIPLIED_POWER = 100  # as in CPython and NumPy
_MAX_DERIVATIVE = 4  # of a run-time power of zero

_cos, _sin, _cosh, _sinh = (UFUNCS[f] for f in (np.cos, np.sin, np.cosh, np.sinh))
_exp, _log, _sqrt, _hypot = (UFUNCS[f] for f in (np.exp, np.log, np.sqrt, np.hypot))


class Complex(Symbolic):
    """Both parts have one kind: Python's `float`, f32 or f64."""

    type_name = "complex"

    def __init__(self, real: Any, imag: Any) -> None:
        self.real, self.imag = real, imag
        pytrees.adopt(self)

    def describe(self) -> str:
        return "a complex number"

    def __repr__(self) -> str:
        self._refuse()

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)


pytrees.register(Complex)


def is_complex(value: object) -> bool:
    return isinstance(value, Complex | complex | np.complexfloating)


def parts(value: Any) -> tuple[Any, Any]:
    """Of any number."""
    return (from_numpy(value.real), from_numpy(value.imag)) if is_complex(value) else (value, 0)


def to_complex(value: Any, kind: Kind) -> Complex:
    return Complex(*(cast(part, kind) for part in parts(value)))


def construct(kind: Kind, real: Any = 0, imag: Any = 0) -> Complex:
    if is_complex(real) or is_complex(imag):
        return _add(to_complex(real, kind), _times_i(to_complex(imag, kind)))
    return Complex(cast(real, kind), cast(imag, kind))


def _times_i(z: Complex) -> Complex:
    return Complex(-z.imag, z.real)


def _add(a: Complex, b: Complex) -> Complex:
    return Complex(a.real + b.real, a.imag + b.imag)


def _multiply(a: Complex, b: Complex) -> Complex:
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _divide(a: Complex, b: Complex) -> Complex:
    """Smith's method, which avoids overflow."""
    is_wide = abs(b.real) >= abs(b.imag)
    large, small = select(is_wide, b.real, b.imag), select(is_wide, b.imag, b.real)
    ratio = small / large
    scale = large + small * ratio
    real = select(is_wide, a.real + a.imag * ratio, a.real * ratio + a.imag)
    return Complex(real / scale, select(is_wide, a.imag - a.real * ratio, a.imag * ratio - a.real) / scale)


def _power(base: Complex, exponent: Complex) -> Complex:
    kind = kind_of(base.real) or float
    if not (isinstance(exponent.real, Number) or isinstance(exponent.imag, Number)):
        count = raw_of(exponent.real)
        if exponent.imag == 0 and abs(count) <= _MAX_MULTIPLIED_POWER and count == int(count):
            product = _whole_power(base, abs(int(count))) if count else to_complex(1, kind)
            return product if count >= 0 else _divide(to_complex(1, kind), product)
    general, is_zero = (
        _exponential(_multiply(exponent, _logarithm(base))),
        (base.real == 0) & (base.imag == 0),
    )
    at_zero = _power_of_zero(base, exponent, kind)
    return Complex(select(is_zero, at_zero.real, general.real), select(is_zero, at_zero.imag, general.imag))


def _power_of_zero(zero: Complex, exponent: Complex, kind: Kind) -> Complex:
    """1 or 0. A whole power that is low enough has derivatives there that are not 0."""
    is_real, source = exponent.imag == 0, to_complex(0, kind)
    for count in range(1, _MAX_DERIVATIVE + 1):
        pairs = zip(parts(_whole_power(zero, count)), parts(source), strict=True)
        source = Complex(*(select(is_real & (exponent.real == count), *pair) for pair in pairs))
    value = to_complex(is_real & (exponent.real == 0), kind)
    return Complex(
        *(with_derivative_of(run_time(a), b) for a, b in zip(parts(value), parts(source), strict=True))
    )


def _whole_power(base: Complex, count: int) -> Complex:
    if count == 1:
        return base
    rest = _whole_power(_multiply(base, base), count // 2)
    return _multiply(base, rest) if count % 2 else rest


def _size(z: Complex) -> Any:
    return _hypot(z.real, z.imag)


def _phase(z: Complex) -> Any:
    return UFUNCS[np.arctan2](z.imag, z.real)


def _from_polar(size: Any, angle: Any) -> Complex:
    return Complex(size * _cos(angle), size * _sin(angle))


def _exponential(z: Complex) -> Complex:
    return _from_polar(_exp(z.real), z.imag)


def _logarithm(z: Complex) -> Complex:
    return Complex(_log(_size(z)), _phase(z))


def _root(z: Complex) -> Complex:
    is_right, side = z.real >= 0, unit_sign(z.imag)
    large = _sqrt(select(is_right, z.real, -z.real) / 2 + _size(z) / 2)
    small = select(large == 0, 0, z.imag * side / (2 * large))
    return Complex(select(is_right, large, small), select(is_right, small, large) * side)


def _equals(a: Complex, b: Complex) -> Any:
    return (a.real == b.real) & (a.imag == b.imag)


COMPLEX_UFUNCS: dict[Any, Callable[..., Any]] = {
    np.add: _add,
    np.subtract: lambda a, b: Complex(a.real - b.real, a.imag - b.imag),
    np.multiply: _multiply,
    np.divide: _divide,
    np.power: _power,
    np.square: lambda z: _multiply(z, z),
    np.negative: lambda z: Complex(-z.real, -z.imag),
    np.positive: lambda z: z,
    np.conjugate: Complex.conjugate,
    np.absolute: _size,
    np.equal: _equals,
    np.not_equal: lambda a, b: logical_not(_equals(a, b)),
    np.exp: _exponential,
    np.log: _logarithm,
    np.sqrt: _root,
    np.sin: lambda z: Complex(_sin(z.real) * _cosh(z.imag), _cos(z.real) * _sinh(z.imag)),
    np.cos: lambda z: Complex(_cos(z.real) * _cosh(z.imag), -_sin(z.real) * _sinh(z.imag)),
    np.isnan: lambda z: is_nan(z.real) | is_nan(z.imag),
    np.isfinite: lambda z: (abs(z.real) < math.inf) & (abs(z.imag) < math.inf),
    np.isinf: lambda z: (abs(z.real) == math.inf) | (abs(z.imag) == math.inf),
}
"""Each takes complex numbers of one kind."""


def _of_python(function: Callable[[Complex], Any]) -> Callable[[Any], Any]:
    return lambda z: function(to_complex(z, float))


CMATH: dict[Any, Callable[..., Any]] = {
    **{
        getattr(cmath, name): _of_python(COMPLEX_UFUNCS[getattr(np, name)])
        for name in ("exp", "log", "sqrt", "sin", "cos", "isnan", "isinf")
    },
    cmath.phase: _of_python(_phase),
    cmath.polar: _of_python(lambda z: (_size(z), _phase(z))),
    cmath.rect: lambda size, angle: _from_polar(cast(size, float), cast(angle, float)),
}
