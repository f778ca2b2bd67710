"""Builtins that branch or call back, written as Python for the evaluator to step through."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from bytecode_frontend.errors import catchable
from bytecode_frontend.evaluation.shapes import share_a_kind
from bytecode_frontend.markers import comptime
from bytecode_frontend.values.arithmetic import is_one_object
from bytecode_frontend.values.scalar_math import exact_product, python_extremum

MISSING: Any = type("Missing", (), {})()
_MAX_PARTIALS = 64


def total(items: Iterable[Any], /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def product(items: Iterable[Any], /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


def is_any(items: Iterable[Any], /) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def is_all(items: Iterable[Any], /) -> bool:
    return not is_any(not item for item in items)


def _matches(a: Any, b: Any) -> Any:
    """As containers compare their items, so that a NaN is found in a tuple that holds it."""
    return is_one_object(a, b) or a == b


def contains(items: Iterable[Any], wanted: Any) -> bool:
    return is_any(_matches(item, wanted) for item in items)


def reduce(function: Callable[[Any, Any], Any], items: Iterable[Any], initial: Any = MISSING, /) -> Any:
    if initial is not MISSING:
        for item in items:
            initial = function(initial, item)
        return initial
    result = MISSING
    for item in items:
        result = item if result is MISSING else function(result, item)
    if result is MISSING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return result


def extremum(is_max: bool, /, *args: Any, key: Any = None, default: Any = MISSING) -> Any:
    best = MISSING  # or the item and its key
    for item in args if len(args) > 1 else args[0]:
        item_key = item if key is None else key(item)
        if best is MISSING:
            best = item, item_key
        elif key is None and share_a_kind(best[0], item):
            best = (python_extremum(best[0], item, is_max),) * 2
        elif item_key > best[1] if is_max else item_key < best[1]:
            best = item, item_key
    if best is not MISSING:
        return best[0]
    if default is MISSING:
        raise ValueError(f"{'max' if is_max else 'min'}() iterable argument is empty")
    return default


def listed(*iterables: Iterable[Any]) -> list[Any]:
    result = []
    for items in iterables:
        for item in items:
            result.append(item)
    return result


def repeated(items: Iterable[Any], times: Any) -> list[Any]:
    return listed(item for _ in range(times) for item in items)


def first(items: Iterable[Any], default: Any = MISSING, /) -> Any:
    for item in items:
        return item
    if default is MISSING:
        raise StopIteration
    return default


def each(items: Iterable[Any], /) -> Iterator[Any]:
    for item in items:  # noqa: UP028
        yield item


def numbered(items: Iterable[Any], start: Any) -> Iterator[tuple[Any, Any]]:
    for item in items:
        yield start, item
        start += 1


def mapped(function: Callable[..., Any], rows: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
    for row in rows:
        yield function(*row)


def filtered(keep: Callable[[Any], Any] | None, items: Iterable[Any], /) -> Iterator[Any]:
    for item in items:
        if item if keep is None else keep(item):
            yield item


def zipped(leader: int, columns: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """The leader is a generator. The other columns take an index."""
    before, after = columns[:leader], columns[leader + 1 :]
    if is_any(len(column) == 0 for column in before):
        return
    for index, item in enumerate(columns[leader]):
        if is_any(index >= len(column) for column in after):
            return
        yield tuple(
            [item if position == leader else column[index] for position, column in enumerate(columns)]
        )
        if is_any(index + 1 >= len(column) for column in before):  # the leader is not asked again
            return


def compare_sequences(compare: Callable[[Any, Any], Any], a: Sequence[Any], b: Sequence[Any]) -> Any:
    for x, y in comptime(zip(a, b, strict=False)):
        if not _matches(x, y):
            return compare(x, y)
    return compare(len(a), len(b))


def are_equal_dicts(a: dict[Any, Any], b: dict[Any, Any]) -> bool:
    return set(a) == set(b) and is_all(_matches(value, b[key]) for key, value in a.items())


def position_of(items: Sequence[Any], wanted: Any) -> int:
    for position, item in enumerate(items):
        if _matches(item, wanted):
            return position
    raise ValueError(f"{wanted} is not in the sequence")


def count_of(items: Sequence[Any], wanted: Any) -> Any:
    return total(1 for item in items if _matches(item, wanted))


def sum_of_products(p: Iterable[Any], q: Iterable[Any], /) -> Any:
    """As in CPython, products of Python's floats are added with twice their precision."""
    result: Any = 0
    lost = 0.0
    for a, b in zip(p, q, strict=True):
        if type(a * b) is not float or type(result) not in (int, float):
            result = result + a * b
            continue
        term, error = exact_product(a, b)
        result, more = _two_sum(result, term)
        lost += error + more
    return result + lost if lost and math.isfinite(lost) else result


def exact_total(items: Iterable[Any], /) -> float:
    """Shewchuk's sum, which is rounded once. The partial sums share no bits, and the smallest comes first."""
    partials, count, not_finite = [0.0] * _MAX_PARTIALS, 0, 0.0
    for item in items:
        number, kept = float(item), 0
        if not math.isfinite(number):
            if not_finite == -number:
                raise ValueError("-inf + inf in fsum")
            not_finite += number
            continue
        for position in range(count):
            number, lost = _two_sum(number, partials[position])
            if lost:
                partials[kept], kept = lost, kept + 1
        if math.isinf(number):
            raise OverflowError("intermediate overflow in fsum")
        partials[kept], count = number, kept + 1
    result = lost = 0.0
    while count and not lost:
        count -= 1
        result, lost = _two_sum(result, partials[count])
    if count and (lost < 0) == (partials[count - 1] < 0) and (result + 2 * lost) - result == 2 * lost:
        result += 2 * lost  # it seemed a tie, but the rest lies on this side
    return not_finite or result


def _two_sum(a: float, b: float) -> tuple[float, float]:
    """The rounded sum, and what the rounding lost."""
    result = a + b
    kept = result - a
    return result, (a - (result - kept)) + (b - kept)


def common_divisor(*integers: Any) -> int:
    a = 0
    for integer in integers:
        b = abs(operator.index(integer))
        while b:
            a, b = b, a % b
    return a


def common_multiple(*integers: Any) -> int:
    result = 1
    for integer in integers:
        result = result // (common_divisor(result, integer) or 1) * abs(operator.index(integer))
    return result


def permutations(n: Any, k: Any = None, /) -> int:
    n, k = operator.index(n), operator.index(n if k is None else k)
    if n < 0 or k < 0:
        raise ValueError("the arguments must not be negative")
    return 0 if k > n else int(product(range(n - k + 1, n + 1)))


def combinations(n: Any, k: Any, /) -> int:
    n, k, result = operator.index(n), operator.index(k), 1
    if n < 0 or k < 0:
        raise ValueError("the arguments must not be negative")
    for step in range(1, min(k, n - k) + 1):
        shared = common_divisor(result, step)  # dividing first keeps it within 64 bits
        result = result // shared * ((n - step + 1) // (step // shared))
    return 0 if k > n else result


def modular_power(base: Any, exponent: Any, modulus: Any) -> int:
    exponent, modulus = operator.index(exponent), operator.index(modulus)
    if exponent < 0 or not 0 < abs(modulus) < 1 << 62:
        cause = "in a kernel, pow() takes an exponent of 0 or more, and a modulus below 2^62 but not 0"
        raise catchable(ValueError(cause), False)
    result, square = 1 % modulus, operator.index(base) % modulus
    while exponent:
        if exponent & 1:
            result = _modular_product(result, square, modulus)
        square, exponent = _modular_product(square, square, modulus), exponent >> 1
    return int(result)


def _modular_product(a: int, b: int, modulus: int) -> int:
    if abs(modulus) < 1 << 31:
        return a * b % modulus
    result, b = 0, b % abs(modulus)
    while b:
        result, a, b = (result + a * (b & 1)) % modulus, 2 * a % modulus, b >> 1
    return result


def look_up(table: dict[Any, Any], key: Any, default: Any = MISSING, /) -> Any:
    """With a run-time key."""
    for known, value in table.items():
        if key == known:
            return value
    if default is MISSING:
        raise KeyError(key)
    return default
