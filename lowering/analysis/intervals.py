"""Interval arithmetic on integers: one rule for each operation that has one."""

from collections.abc import Callable

from lowering.ir import ops

Interval = tuple[int, int]
"""The lowest and highest value. A bool is 0 or 1."""

TRUE, FALSE, EITHER = (1, 1), (0, 0), (0, 1)


def union(a: Interval, b: Interval) -> Interval:
    return min(a[0], b[0]), max(a[1], b[1])


def _corners(function: Callable[[int, int], int], a: Interval, b: Interval) -> Interval:
    values = [function(x, y) for x in a for y in b]
    return min(values), max(values)


def _and(a: Interval, b: Interval) -> Interval | None:
    if a == b and a[0] == a[1]:
        return a
    highs = [high for low, high in (a, b) if low >= 0]
    return (0, min(highs)) if highs else None


def _or(a: Interval, b: Interval) -> Interval | None:
    if min(a[0], b[0]) < 0:
        return None
    return max(a[0], b[0]), (1 << max(a[1], b[1]).bit_length()) - 1


def _modulo(a: Interval, b: Interval) -> Interval | None:
    if b[0] < 0:
        return None
    return 0, max(0, min(a[1], b[1] - 1) if a[0] >= 0 else b[1] - 1)


def _floor_divide(a: Interval, b: Interval) -> Interval | None:
    if b[0] > 0:
        return _corners(int.__floordiv__, a, b)
    return union(a, FALSE) if b[0] == 0 else None


def _shift(function: Callable[[int, int], int]) -> Callable[[Interval, Interval], Interval | None]:
    return lambda a, b: _corners(function, a, b) if b[0] >= 0 and b[1] < 64 else None


def _power(a: Interval, b: Interval) -> Interval | None:
    if b[1] >= 64:
        return None
    most: int = max(-a[0], a[1], 1) ** max(b[1], 0)
    return (-most if a[0] < 0 else min(a[0], 1)), most


def _equal(a: Interval, b: Interval) -> Interval:
    return FALSE if a[1] < b[0] or b[1] < a[0] else TRUE if a[0] == a[1] == b[0] == b[1] else EITHER


def negation(a: Interval) -> Interval:
    return 1 - a[1], 1 - a[0]


RULES: dict[ops.Op, Callable[..., Interval | None]] = {
    ops.ADD: lambda a, b: (a[0] + b[0], a[1] + b[1]),
    ops.SUB: lambda a, b: (a[0] - b[1], a[1] - b[0]),
    ops.MUL: lambda a, b: _corners(int.__mul__, a, b),
    ops.NEG: lambda a: (-a[1], -a[0]),
    ops.ABS: lambda a: (max(0, a[0], -a[1]), max(-a[0], a[1])),
    ops.MIN: lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    ops.MAX: lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    ops.FLOORDIV: _floor_divide,
    ops.MOD: _modulo,
    ops.AND: _and,
    ops.OR: _or,
    ops.XOR: lambda a, b: (either := _or(a, b)) and (0, either[1]),
    ops.NOT: negation,  # of bools only
    ops.SHL: _shift(int.__lshift__),
    ops.IPOW: _power,
    ops.SHR: _shift(int.__rshift__),
    ops.EQ: _equal,
    ops.NE: lambda a, b: negation(_equal(a, b)),
    ops.LT: lambda a, b: TRUE if a[1] < b[0] else FALSE if a[0] >= b[1] else EITHER,
    ops.LE: lambda a, b: TRUE if a[1] <= b[0] else FALSE if a[0] > b[1] else EITHER,
    ops.SELECT: lambda c, a, b: a if c == TRUE else b if c == FALSE else union(a, b),
    **dict.fromkeys((ops.CONVERT, ops.CAST, ops.EXACT, ops.INEXACT_IF), lambda a, *_: a),
    ops.ITERATION: lambda a, count: (0, max(min(a[1], count[1] - 1), 0)),
    ops.COORDINATE: lambda _, count: (0, max(count[1] - 1, 0)),
    ops.VALID: lambda a, length: (max(a[0], 0), max(a[1], 0)),
}
"""Each gives the mathematical result, or None. The caller accounts for wrapping."""
