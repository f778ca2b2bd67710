"""Powers whose whole exponent is known only at run time."""

import math
from typing import Any

_MOST_MULTIPLIED = 1 << 16  # as in Numba


def whole_power(base: Any, exponent: Any, one: Any) -> Any:
    if isinstance(one, float) and abs(exponent) > _MOST_MULTIPLIED:
        return math.pow(base, float(exponent))
    result, left = one, abs(int(exponent))
    while left:
        result = result * base if left & 1 else result
        base, left = base * base, left >> 1
    if exponent >= 0:
        return result
    if type(one)(0.5):
        return type(one)(math.copysign(math.inf, result) if result == 0 else one / result)
    if result == 0:
        raise ZeroDivisionError("0 cannot be raised to a negative power")
    return result if abs(result) == 1 else type(one)(0)
