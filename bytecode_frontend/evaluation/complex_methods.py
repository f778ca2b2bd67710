"""The operators of `complex` and the functions of `cmath`, as Python for the evaluator to step through."""

import cmath
import math
from collections.abc import Callable
from typing import Any

from bytecode_frontend.errors import CompileError, catchable
from bytecode_frontend.markers import comptime
from bytecode_frontend.values.complex_numbers import ComplexParts

_KEEPS_REALS = math.copysign(1, (1.0 + complex(0, -0.0)).imag) < 0
"""Whether a real operand gets no imaginary zero, as from Python 3.14 on."""
_MAX_MULTIPLIED_POWER = 100
_TINY, _HUGE = 2.0**-1000, 2.0**1000


def _operator(apply: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """The method and its reflection. `apply` may get a float in place of one operand."""

    def operand(other: Any) -> Any:
        if isinstance(other, complex):
            return other
        return float(other) if _KEEPS_REALS else Complex(other, 0)

    def forward(self: Any, other: Any) -> Any:
        return apply(self, operand(other)) if isinstance(other, (int, float, complex)) else NotImplemented

    def reflected(self: Any, other: Any) -> Any:
        return apply(operand(other), self) if isinstance(other, (int, float, complex)) else NotImplemented

    return forward, reflected


def _add(a: Any, b: Any) -> Any:
    if isinstance(a, float):
        return Complex(a + b.real, b.imag)
    return Complex(a.real + b, a.imag) if isinstance(b, float) else Complex(a.real + b.real, a.imag + b.imag)


def _subtract(a: Any, b: Any) -> Any:
    return _add(a, -b)


def _multiply(a: Any, b: Any) -> Any:
    if isinstance(a, float):
        return Complex(a * b.real, a * b.imag)
    if isinstance(b, float):
        return Complex(a.real * b, a.imag * b)
    return _recovered(Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real), a, b)


def _divide(a: Any, b: Any) -> Any:
    """Smith's method, which avoids overflow."""
    if isinstance(b, float):
        return Complex(a.real / b, a.imag / b)
    a = Complex(a, -0.0) if isinstance(a, float) else a
    if abs(b.real) >= abs(b.imag):
        ratio = b.imag / b.real
        scale = b.real + b.imag * ratio
        return _recovered(Complex((a.real + a.imag * ratio) / scale, (a.imag - a.real * ratio) / scale), a, b)
    ratio = b.real / b.imag if b.imag else math.nan
    scale = b.real * ratio + b.imag
    return _recovered(Complex((a.real * ratio + a.imag) / scale, (a.imag * ratio - a.real) / scale), a, b)


def _recovered(result: Any, a: Any, b: Any) -> Any:
    """Newer versions of CPython look for an infinity behind two NaNs, which compiled code does not."""
    if _KEEPS_REALS and math.isnan(result.real) and math.isnan(result.imag):
        _finite(a)
        _finite(b)
    return result


def _power(a: Any, b: Any) -> Any:
    a, b = _as_complex(a), _as_complex(b)
    if b.imag == 0 and abs(b.real) <= _MAX_MULTIPLIED_POWER and b.real == math.floor(b.real):
        result = _whole_power(a, abs(int(b.real)))
        result = result if b.real >= 0 else _divide(Complex(1, 0), result)
    elif not a:
        if b.imag or b.real < 0:
            raise ZeroDivisionError("zero to a negative or complex power")
        result = Complex(0, 0)
    else:
        size, angle = math.hypot(a.real, a.imag), _phase(a)
        length = size**b.real * math.exp(-angle * b.imag)
        result = _rect(length, angle * b.real + b.imag * math.log(size))
    if math.isinf(result.real) or math.isinf(result.imag):
        raise catchable(OverflowError("complex exponentiation"))
    return result


def _whole_power(base: Any, count: Any) -> Any:
    result = Complex(1, 0)
    for bit in comptime(range(_MAX_MULTIPLIED_POWER.bit_length())):
        result = _multiply(result, base) if count >> bit & 1 else result
        base = _multiply(base, base) if count >> bit > 1 else base
    return result


class Complex(ComplexParts):
    __add__, __radd__ = _operator(_add)
    __sub__, __rsub__ = _operator(_subtract)
    __mul__, __rmul__ = _operator(_multiply)
    __truediv__, __rtruediv__ = _operator(_divide)
    __pow__, __rpow__ = _operator(_power)

    def __eq__(self, other: Any) -> Any:  # type: ignore[override]
        if isinstance(other, complex):
            return self.real == other.real and self.imag == other.imag
        return self.real == other and self.imag == 0 if isinstance(other, (int, float)) else NotImplemented

    def __ne__(self, other: Any) -> Any:  # type: ignore[override]
        return not self == other

    def __bool__(self) -> Any:  # type: ignore[override]
        return self.real != 0 or self.imag != 0

    def __pos__(self) -> Any:
        return self

    def __neg__(self) -> Any:
        return Complex(-self.real, -self.imag)

    def __abs__(self) -> Any:
        size = math.hypot(self.real, self.imag)
        if math.isinf(size) and _is_finite(self):
            raise catchable(OverflowError("absolute value too large"))
        return size

    def conjugate(self) -> Any:
        return Complex(self.real, -self.imag)

    def __str__(self) -> Any:
        if self.real == 0 and math.copysign(1, self.real) > 0:
            return f"{_shortest(self.imag, '')}j"
        return f"({_shortest(self.real, '')}{_shortest(self.imag, '+')}j)"

    def __format__(self, spec: str) -> Any:  # type: ignore[override]
        if not spec:
            return str(self)
        if spec[0] != "." or spec[-1] not in "eEfFgG":
            raise CompileError("a complex number's format must be like `.3f`", "Format its parts.")
        return f"{self.real:{spec}}{self.imag:+{spec}}j"


def _shortest(part: Any, sign: str) -> Any:
    """A part has no point if it is whole."""
    return f"{part:{sign}.0f}" if abs(part) < 1e16 and part % 1 == 0 else f"{part:{sign}}"


def _as_complex(z: Any) -> Any:
    return Complex(z.real, z.imag) if isinstance(z, complex) else Complex(float(z), 0)


def _construct(real: Any = 0, imag: Any = None) -> Any:
    return _as_complex(real) if imag is None else Complex(float(real), float(imag))


def _is_finite(z: Any) -> Any:
    z = _as_complex(z)
    return math.isfinite(z.real) and math.isfinite(z.imag)


def _finite(z: Any) -> Any:
    if not _is_finite(z):
        cause = "a kernel cannot do this with a complex infinity or NaN. Test for one with cmath.isfinite"
        raise catchable(ValueError(cause), False)
    return _as_complex(z)


def _times_i(z: Any) -> Any:
    return Complex(-z.imag, z.real)


def _over_i(z: Any) -> Any:
    return Complex(z.imag, -z.real)


def _phase(z: Any) -> Any:
    z = _as_complex(z)
    return math.atan2(z.imag, z.real)


def _rect(size: Any, angle: Any) -> Any:
    both = _finite(_construct(size, angle))
    return Complex(both.real * math.cos(both.imag), both.real * math.sin(both.imag))


def _exponential(of_real: Any, of_imag: Any) -> Callable[[Any], Any]:
    """Two exponential functions of the real part, times the cosine and the sine of the imaginary one."""

    def function(z: Any) -> Any:
        z = _finite(z)
        is_large = z.real > 708 or (z.real < -708 and of_real is not math.exp)  # yet the product may fit
        x, factor = (z.real - math.copysign(1, z.real), math.e) if is_large else (z.real, 1.0)
        result = Complex(math.cos(z.imag) * of_real(x) * factor, math.sin(z.imag) * of_imag(x) * factor)
        if not _is_finite(result):
            raise catchable(OverflowError("math range error"))
        return result

    return function


_cosh, _sinh = _exponential(math.cosh, math.sinh), _exponential(math.sinh, math.cosh)


def _tanh(z: Any) -> Any:
    """Kahan's formula."""
    z = _finite(z)
    if abs(z.real) > 700:
        rest = 4 * math.sin(z.imag) * math.cos(z.imag) * math.exp(-2 * abs(z.real))
        return Complex(math.copysign(1, z.real), rest)
    x, y, secant = math.tanh(z.real), math.tan(z.imag), 1 / math.cosh(z.real)
    scale = 1 + x * y * (x * y)
    return Complex(x * (1 + y * y) / scale, y / scale * secant * secant)


def _in_range(z: Any) -> tuple[Any, Any, Any]:
    """The parts' sizes, times the square of a factor that keeps their hypotenuse a normal number."""
    largest = max(abs(z.real), abs(z.imag))
    factor = 2.0**60 if largest < _TINY else 0.25 if largest > _HUGE else 1.0
    return abs(z.real) * (factor * factor), abs(z.imag) * (factor * factor), factor


def _root(z: Any) -> Any:
    z = _finite(z)
    x, y, factor = _in_range(z)
    large = math.sqrt((x + math.hypot(x, y)) / 2) / factor
    small = abs(z.imag) / (2 * large) if large else 0.0
    real, imag = (large, small) if z.real >= 0 else (small, large)
    return Complex(real, math.copysign(imag, z.imag))


def _logarithm(z: Any, *base: Any) -> Any:
    z = _finite(z)
    x, y, factor = _in_range(z)
    size, large, small = math.hypot(x, y), max(x, y), min(x, y)
    if 0.71 <= size <= 1.73:  # its logarithm would lose digits
        result = Complex(math.log1p((large - 1) * (large + 1) + small * small) / 2, _phase(z))
    else:
        result = Complex(math.log(size) - 2 * math.log(factor), _phase(z))
    if not base:
        return result
    if not (divisor := _logarithm(*base)):
        raise ValueError("math domain error")
    return result / divisor


def _log10(z: Any) -> Any:
    natural = _logarithm(z)
    return Complex(natural.real / math.log(10), natural.imag / math.log(10))


def _asinh_of(sinh: Any, z: Any) -> Any:
    """For the inverse functions, in which `sinh` overflows only where it is about as large as `z`."""
    if max(abs(z.real), abs(z.imag)) < _HUGE:
        return math.asinh(sinh)
    return math.copysign(_logarithm(z).real + math.log(2), sinh)


def _acos(z: Any) -> Any:
    """This and the next two are Kahan's, which keep the side of a cut by the sign of a zero."""
    z = _finite(z)
    a, b = _root(Complex(1 - z.real, -z.imag)), _root(Complex(1 + z.real, z.imag))
    return Complex(2 * math.atan2(a.real, b.real), _asinh_of(b.real * a.imag - b.imag * a.real, z))


def _acosh(z: Any) -> Any:
    z = _finite(z)
    a, b = _root(Complex(z.real - 1, z.imag)), _root(Complex(z.real + 1, z.imag))
    return Complex(_asinh_of(a.real * b.real + a.imag * b.imag, z), 2 * math.atan2(a.imag, b.real))


def _asinh(z: Any) -> Any:
    z = _finite(z)
    a, b = _root(Complex(1 + z.imag, -z.real)), _root(Complex(1 - z.imag, z.real))
    angle = math.atan2(z.imag, a.real * b.real - a.imag * b.imag)
    return Complex(_asinh_of(a.real * b.imag - b.real * a.imag, z), angle)


def _atanh(z: Any) -> Any:
    z = _finite(z)
    x, y = abs(z.real), abs(z.imag)
    if max(x, y) > 1e150:  # their squares would overflow
        half = math.hypot(x / 2, y / 2)
        real, imag = x / 4 / half / half, math.pi / 2
    elif x == 1 and y < 1e-150:  # or vanish
        real, imag = (math.log(2) - math.log(y)) / 2, math.pi / 4
    else:
        real = math.log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 4
        imag = math.atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2
    return Complex(math.copysign(real, z.real), math.copysign(imag, z.imag))


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    complex: _construct,
    cmath.phase: _phase,
    cmath.polar: lambda z: (abs(_as_complex(z)), _phase(z)),
    cmath.rect: _rect,
    cmath.sqrt: _root,
    cmath.exp: _exponential(math.exp, math.exp),
    cmath.log: _logarithm,
    cmath.log10: _log10,
    cmath.cosh: _cosh,
    cmath.sinh: _sinh,
    cmath.tanh: _tanh,
    cmath.cos: lambda z: _cosh(_times_i(_as_complex(z))),
    cmath.sin: lambda z: _over_i(_sinh(_times_i(_as_complex(z)))),
    cmath.tan: lambda z: _over_i(_tanh(_times_i(_as_complex(z)))),
    cmath.acos: _acos,
    cmath.acosh: _acosh,
    cmath.asinh: _asinh,
    cmath.atanh: _atanh,
    cmath.asin: lambda z: _over_i(_asinh(_times_i(_as_complex(z)))),
    cmath.atan: lambda z: _over_i(_atanh(_times_i(_as_complex(z)))),
    cmath.isfinite: _is_finite,
    cmath.isinf: lambda z: math.isinf(_as_complex(z).real) or math.isinf(_as_complex(z).imag),
    cmath.isnan: lambda z: math.isnan(_as_complex(z).real) or math.isnan(_as_complex(z).imag),
}
