"""Containers, closures, classes and builtins, compared with CPython."""

import copy
import dataclasses
import enum
import functools
import itertools
import math
import operator
from typing import NamedTuple

import numpy as np

import luisa_lang as lc
from tests.support.oracle import agrees

PRIMES = (2, 3, 5, 7, 11)
OFFSETS = [(0, 1), (1, 0), (0, -1), (-1, 0)]
CORNERS = (lc.int2(1, 2), lc.int2(3, 4), lc.int2(5, 6))
CONFIG = {"scale": 3, "names": ["a", "bc"]}


@agrees
def test_unpacking(n):
    a, (b, c), *rest, z = n, (n + 1, 2), 3, n * 4, 5
    x, y = lc.int2(n, 9)
    return a, b, c, rest, z, [*rest, *(x, y)]


@agrees
def test_lists_and_dicts(n):
    items = [n, 2]
    items.append(n * 3)
    items += [7]
    items.insert(0, items.pop())
    items[1:2] = [n, n]
    del items[-1]
    table = {"a": n, "b": 2}
    table["c"] = table.get("a") + table.get("z", 5)
    return items[::-1], list(table.values()), len(items + items), "c" in table, CONFIG["scale"] * n


@agrees
def test_comprehensions(n):
    squares = [k * n for k in range(4) if k != 2]
    grid = [a * b + n for a in range(2) for b in (3, 4)]
    nested = [[n + a * b for a in range(2)] for b in range(2)]
    named = {name: len(name) * n for name in CONFIG["names"]}
    return squares, grid, nested, named["bc"], len({k % 2 for k in range(5)}), tuple(n - k for k in PRIMES)


@agrees
def test_a_comprehension_keeps_its_variable_to_itself(n):
    k = n
    doubled = [k * 2 for k in (1, 2)]
    for j in range(n):
        k += sum([j + k % 3 for k in (j, 5)])
    return k, doubled


@agrees
def test_reductions(n):
    values = (n, 3, -n, 5)
    return (
        (sum(values), sum(values, 100), sum(v for v in values if v > 2), sum(k * k for k in range(n))),
        (min(values), max(values), min(n, 2), max(n, 2, 4), max(values, key=abs), min((), default=n)),
        (any(v > 6 for v in values), all(v != 3 * n for v in values), any([n == 2]), all(())),
        (
            max((k * 7 % 5 for k in range(n)), default=-1),
            math.prod(values),
            functools.reduce(operator.sub, values),
        ),
    )


@agrees
def test_any_stops_at_the_first(n):
    return any(v == 0 or 10 // v > 2 for v in (n, n)), next((k for k in range(20) if k * k > n), -1)


@agrees
def test_iteration_builtins(n):
    total = 0
    for index, (a, b) in enumerate(zip(range(n), reversed(range(9))), start=2):
        total += index * a - b
    for a, b in zip((n, 2, 3), range(n)):
        total += a * b
    for a, b in itertools.product((n, 1), repeat=2):
        total += a * b
    for v in map(lambda x, y: x + y, filter(lambda x: x > 1, (n, 1, 4)), (10, 20, 30)):
        total += v
    it = iter((n, 8, 9))
    return total, next(it), list(it), list(reversed([n, 1])), sorted((3, 1, 2), key=lambda x: -x)


def _countdown(n):
    while n > 0:
        yield n
        n -= 2
    yield -1


@agrees
def test_generator_functions(n):
    total = 0
    for index, k in enumerate(_countdown(n)):
        if k == 9:
            break
        total += k * index
    else:
        total += 1000
    return total, sum(_countdown(n))


@agrees
def test_run_time_indices_into_sequences(n):
    dx, dy = OFFSETS[n % 4]
    mixed = (n, 2 * n, 7)
    vectors = [lc.int2(n, 1), lc.int2(2, n)]
    return PRIMES[n % 5], PRIMES[-1 - n % 2], dx, dy, mixed[n % 3], CORNERS[n % 3], vectors[n & 1].y


@agrees
def test_a_list_as_a_stack(n):
    stack, top, visited = [0] * 32, 1, 0
    stack[0] = abs(n)
    while top:
        top -= 1
        node = stack[top]
        visited += node
        if node > 2:
            stack[top], stack[top + 1] = node // 2, node // 3
            top += 2
    return visited, stack[:3], len(stack)


@agrees
def test_a_list_of_accumulators_widens(n):
    bins = [0 for _ in range(3)]
    for k in range(n):
        bins[k % 3] += lc.f32(k) * 0.25
    flags = [0, 0]
    if n > 2:
        pass
    else:
        flags[1] = 4
    return list(bins), sum(bins), [*flags]


@agrees
def test_a_container_made_inside_a_branch_or_loop_can_change(n):
    total = 0
    for k in range(n):
        parts = [k]
        parts.append(n)
        total += sum(parts)
    if n < 0:
        return 0
    late = []
    late.append(total)
    return late[0]


@agrees
def test_tuples_join_and_compare(n):
    pair = (0, (1, 2))
    for k in range(n):
        pair = (pair[1][1], (k, pair[0] + 1))
    return (
        pair,
        (n, 1) == (2, 1),
        (n, 1) < (3, 2),
        n in (1, 5),
        n not in [2],
        PRIMES.count(n),
        n in range(2, 9, 3),
    )


def _flexible(a, b=10, *rest, scale=2, **named):
    return (a + b + sum(rest)) * scale + named.get("extra", 0)


@agrees
def test_arguments(n):
    options = {"scale": n}
    return _flexible(n), _flexible(1, n, 2, 3), _flexible(b=n, a=1, extra=n), _flexible(*(n, 2), **options)


@agrees
def test_closures(n):
    def counter():
        count = 0

        def step(by=1):
            nonlocal count
            count += by
            return count

        return step

    step, total = counter(), 0
    for k in range(n):
        if k % 2:
            total += step(k)
    adders = [lambda x, k=k: x + k for k in range(3)]
    return total, step(), [add(n) for add in adders], functools.partial(_flexible, n, scale=3)(1)


@agrees
def test_a_function_chosen_at_run_time(n):
    operation = (lambda x: x + 1) if n > 2 else abs
    return operation(n), (min, max, operator.add)[n % 3](n, 4)


def _power(x, exponent):
    return 1 if exponent == 0 else x * _power(x, exponent - 1)


@agrees
def test_recursion_that_ends_at_compile_time(n):
    return _power(n, 4), _power(n % 3 - 1, 150)


class Interval(NamedTuple):
    low: int
    high: int = 9

    @property
    def width(self):
        return self.high - self.low


@dataclasses.dataclass(frozen=True)
class Money:
    cents: int

    def __add__(self, other):
        return Money(self.cents + other.cents)

    def __rmul__(self, factor):
        return Money(self.cents * factor)

    def __neg__(self):
        return Money(-self.cents)

    def __lt__(self, other):
        return self.cents < other.cents

    def __bool__(self):
        return self.cents != 0


@agrees
def test_named_tuples_and_dataclasses(n):
    span = Interval(n) if n < 5 else Interval(high=n, low=0)
    money = Money(1)
    for k in range(n):
        money += k * Money(2)
    return (
        span.width,
        span._replace(low=1),
        money.cents,
        (-money).cents,
        money > Money(5),
        money == Money(1),
        bool(Money(n)),
    )


class Shape:
    sides = 0

    def __init__(self, size):
        self._size = size

    @property
    def size(self):
        return self._size

    @size.setter
    def size(self, value):
        self._size = abs(value)

    def perimeter(self):
        return self.sides * self.size

    @staticmethod
    def twice(x):
        return 2 * x

    @classmethod
    def unit(cls):
        return cls(1)


class Square(Shape):
    sides = 4

    def __init__(self, size):
        super().__init__(size + 1)

    def perimeter(self):
        return super().perimeter() + super(Square, self).size  # noqa: UP008

    def __call__(self, x):
        return x + self.size

    def __getitem__(self, index):
        return index * self.size

    def __len__(self):
        return 2

    def __iter__(self):
        yield self.size
        yield self.sides


HOST_SQUARE = Square(4)


@agrees
def test_classes(n):
    square = Square(n)
    square.size = n - 3
    return (
        square.perimeter(),
        square.twice(n),
        Square.unit()(n),
        square[n],
        len(square),
        [*square],
        HOST_SQUARE(n),
    )


@agrees
def test_introspection(n):
    v = lc.float2(n)
    return (
        (
            isinstance(n, lc.i32),
            isinstance(n, float),
            isinstance(int(n), int),
            isinstance(v, lc.float2 | tuple),
        ),
        (
            type(n)(2.7),
            type(v) is lc.float2,
            getattr(v, "y"),
            getattr(v, "nothing", 3),
            hasattr(v, "z"),
            n is None,
        ),
        lc.comptime(isinstance(n, lc.i32) and len(v) == 2),
    )


@agrees
def test_number_builtins(n):
    x = lc.f64(n) / 2
    return (
        abs(n),
        round(x),
        int(x),
        float(n),
        bool(n),
        pow(n, 2),
        divmod(n, 4),
        math.floor(x),
        np.float32(n),
        np.clip(n, 0, 4),
    )


class Mode(enum.IntFlag):
    READ = 1
    WRITE = 2


@agrees
def test_integer_enums_are_numbers(n):
    mode = Mode.READ | Mode.WRITE if n > 3 else Mode.READ
    for _ in range(n):
        mode = mode if n > 5 else 0
    return n & Mode.WRITE, mode + 1, Mode.WRITE.value, len(Mode.READ.name)


@agrees
def test_any_python_inside_comptime(n):
    scale = 3

    def risky():
        try:
            return 1 // 0
        except ZeroDivisionError:
            return scale

    table = lc.comptime(np.arange(5) ** 2)
    return (
        lc.comptime(risky()) * n,
        table[n % 5],
        lc.comptime([int(s) for s in "1 2".split()]),
        lc.comptime(sum(risky() for _ in range(2))),
    )


@agrees
def test_imports_and_del(n):
    import math as m
    from math import gcd

    spare = n
    del spare
    return m.floor(2.5) + gcd(4, 6) + n


@agrees
def test_a_local_array(n):
    values = lc.Array[lc.i32, 40]()
    for k in range(len(values)):
        values[k] = (k * n * 7) % 11
    for end in range(39, 0, -1):
        for k in range(end):
            if values[k] > values[k + 1]:
                values[k], values[k + 1] = values[k + 1], values[k]
    return values[5], values[-9], sum(values), max(values), 3 in values


@agrees
def test_integer_math(n):
    k, big = abs(n), 2**61 - 1
    return (
        (math.gcd(n, 12), math.gcd(n, 0, 18), math.lcm(n, 4), math.factorial(k % 9), math.perm(k, 3)),
        (math.comb(k + 30, k) % 1009, math.comb(4, k), pow(int(n), 77, 1009), pow(3, int(k), -7)),
        (pow(int(n) + 9, 10**9, big) % 1009, math.fsum([1e20, n, -1e20]), math.ulp(n), math.nextafter(n, 2)),
    )


@agrees
def test_tables_and_copies(n):
    slots, v = [0] * 3, lc.int2(n)
    slots[n % 3] = 5
    shallow, deep = copy.copy(v), copy.deepcopy([v])
    v.x = 1
    return {1: 10, -7: 30}.get(n, -1), {0: 4, 1: 9}[n % 2], slots == [5, 0, 0], 5 in slots, shallow, deep
