"""Where the functions of the `math` module raise."""

import functools
import math
import operator
from collections.abc import Callable

from bytecode_frontend.values.arithmetic import number_kind, primitive
from bytecode_frontend.values.kinds import AnyNumber, Numeric
from bytecode_frontend.values.python_rules import raise_if
from lowering.ir import ops

ErrorTest = Callable[..., AnyNumber]


def _is_infinite(x: Numeric) -> AnyNumber:
    return abs(x) == math.inf


def _is_pole(x: Numeric) -> AnyNumber:
    return (x <= 0) & (primitive(ops.FLOOR, number_kind(x), x) == x)


def _exceeds(limit: float, size: ErrorTest = lambda x: x) -> ErrorTest:
    return lambda result, x: (size(x) > limit) & (size(x) < math.inf)


def _all(conditions: AnyNumber) -> AnyNumber:
    return functools.reduce(operator.and_, conditions)


def _became_nan(result: Numeric, *args: Numeric) -> AnyNumber:
    return (result != result) & _all(arg == arg for arg in args)


def _became_infinite(result: Numeric, *args: Numeric) -> AnyNumber:
    return _is_infinite(result) & _all(abs(arg) < math.inf for arg in args)


def _power_is_undefined(result: Numeric, base: Numeric, exponent: Numeric) -> AnyNumber:
    is_fraction = primitive(ops.FLOOR, number_kind(exponent), exponent) != exponent
    is_undefined = ((base == 0) & (exponent < 0)) | ((base < 0) & (base > -math.inf) & is_fraction)
    return is_undefined & (abs(exponent) < math.inf)


# Each takes the result and the arguments. Testing an argument does not wait for the result.
_OUTSIDE_DOMAIN: dict[object, ErrorTest] = {
    math.sqrt: lambda result, x: x < 0,
    **dict.fromkeys((math.log, math.log2, math.log10), lambda result, x: x <= 0),
    math.log1p: lambda result, x: x <= -1,
    **dict.fromkeys((math.sin, math.cos, math.tan), lambda result, x: _is_infinite(x)),
    **dict.fromkeys((math.asin, math.acos), lambda result, x: abs(x) > 1),
    math.acosh: lambda result, x: x < 1,
    math.atanh: lambda result, x: abs(x) >= 1,
    math.gamma: lambda result, x: _is_pole(x),
    math.lgamma: lambda result, x: _is_pole(x) & (x > -math.inf),
    math.pow: _power_is_undefined,
    **dict.fromkeys((math.fmod, math.remainder, getattr(math, "fma", None)), _became_nan),
}
_OUTSIDE_RANGE: dict[object, ErrorTest] = {
    **dict.fromkeys((math.exp, math.expm1), _exceeds(709.782712893384)),
    math.exp2: _exceeds(math.nextafter(1024, 0)),
    **dict.fromkeys((math.sinh, math.cosh), _exceeds(710.4758600739439, abs)),
    **dict.fromkeys(
        (math.pow, math.gamma, math.lgamma, math.ldexp, getattr(math, "fma", None)), _became_infinite
    ),
}


def check(function: Callable[..., AnyNumber], result: Numeric, *args: Numeric) -> None:
    if condition := _OUTSIDE_DOMAIN.get(function):
        raise_if(condition(result, *args), ValueError, f"math domain error in {function.__name__}")
    if condition := _OUTSIDE_RANGE.get(function):
        raise_if(condition(result, *args), OverflowError, f"math range error in {function.__name__}")
