"""Serial loops, and the code around them, give what the undecorated function gives."""

import cmath
import itertools
import math
import random
import sys

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.jit_cases import (
    BYTES,
    GRID,
    INTS,
    POINTS,
    RNG,
    X,
    Y,
    Z,
    agrees,
    agrees_compiled_whole,
    assert_same,
    cases,
)

pytestmark = pytest.mark.every_python

SERIAL, PARTLY = [], []


@cases(SERIAL, X, 0.9)
def early_returns(x, limit):
    for i in range(len(x)):
        for j in range(i):
            if x[i] + x[j] > 2 * limit:
                return i, j, x[i], "found"
    return None


@cases(SERIAL, INTS)
def breaks_and_else(a):
    found = None
    for wanted in (7, 1000):
        for i, value in enumerate(a):
            if value == wanted or value > wanted:
                found = i
                break
        else:
            found = (found, -1)
    k = 0
    while 0 <= k < 10:
        k += 3
    return found, i, value, k


@cases(SERIAL, X, INTS)
def iterators(x, a):
    total = 0.0
    for i, (p, q) in enumerate(zip(x, reversed(a)), 5):
        total += i * p * q
    for i in reversed(range(2, 50, 7)):
        total = total / 2 + i
    for i, j in np.ndindex(3, 4):
        total = total / 2 + i * 10 + j
    for i, j in itertools.product(range(2), range(1, 9, 3)):
        total = total / 2 + i * 10 + j
        for p, q in np.ndindex((2, 2)):
            total += p - 2 * q
    return total


@cases(SERIAL, np.zeros(0))
def loops_that_never_run(x):
    total, last = 0, "none"
    for i in range(len(x)):
        total += x[i] / len(x)
        last = i
    for value in x:
        last = value
    return total, last


@cases(SERIAL, X)
def closures_and_comprehensions(x):
    scale, count = 2.0, 0

    def scaled(value):
        return value * scale

    offsets = [k * scale for k in range(3)]
    for value in x:
        count += scaled(value) > offsets[0] + 1
        x[0] += sum(value * k for k in offsets)
    return count, {k: v for k, v in enumerate(offsets)}[2], f"{scale:.2f}"


@cases(SERIAL, GRID)
def views_come_back(grid):
    for i in range(len(grid)):
        row = grid[i, 1::2]
        if row[0] > 0.8:
            break
    row[:] = -1
    return row


@cases(SERIAL, X, Y)
def swapped_arrays(old, new):
    for _ in range(5):
        for i in range(1, len(old)):
            new[i] = old[i - 1] + 1
        old, new = new, old
    old[0] = 5
    return old


@cases(SERIAL, POINTS)
def rows_as_wholes(p):
    best, nearest = np.inf, np.zeros(3)
    for i in range(1, len(p)):
        d = p[i] - p[i - 1]
        p[i] += 0.5 * d / np.linalg.norm(d)
        p[i - 1, :2] = p[i - 1, 1:]
        if (size := np.dot(d, d) + d.max() - np.abs(d).mean() + d.std()) < best:
            best, nearest = size, np.cross(d, p[i]) + (p[:3] @ d)
    return best, nearest


@cases(SERIAL, GRID)
def long_rows(g):
    out = np.zeros((len(g), 6))
    for i, row in enumerate(g):
        shifted = row - row.min()
        g[i] = g[i - 1] * 2
        out[i] = (
            shifted.argmax(),
            np.median(shifted),
            np.sort(row)[3],
            (row > 0.5).sum(),
            np.any(row > 1.9),
            row.var(),
        )
        out[i, 0] += np.where(shifted > 0.3, shifted, 0).sum() + np.searchsorted(np.sort(shifted), 0.4)
    return out


@cases(SERIAL, RNG.random(5000))
def numpy_in_a_time_loop(u):
    history = []
    for _ in range(3):
        u[1:-1] = 0.5 * (u[2:] + u[:-2])
        u = np.roll(u, 1)
    for _ in range(3):
        total = 0.0
        for value in u:
            total += value
        history.append(total)
    return u, history


@cases(SERIAL, X)
def arrays_made_in_a_time_loop(x):
    for step in range(3):
        longer = np.zeros(len(x) + 1)
        for i in range(len(x)):
            longer[i + 1] = x[i] + step
        x = longer
    return x


@cases(SERIAL, Z, 0.3 - 0.2j)
def complex_numbers(z, c):
    total, out = 0, np.zeros((len(z), 4), np.complex64)
    for i in range(len(z)):
        w = complex(i, 1) * c
        total += z[i] ** 2 / (z[i].conjugate() + w) + abs(z[i]) + cmath.exp(1j * i)
        out[i, 0], out[i, 1], out[i, 2] = np.sqrt(z[i]), np.angle(z[i]) * np.log(z[i]), -(z[i] ** c)
        out[i, 3] *= z[i].imag
    return total, w, out


@cases(SERIAL, BYTES, INTS.astype("i4"), X.astype("f4"))
def limits_that_the_data_cannot_hold(small, ints, singles):
    least, most, best = 1000, -sys.maxsize, 1e300
    for i in range(len(small)):
        least, most = min(least, small[i]), max(most, ints[i])
        if singles[i] < best:
            best = singles[i]
    return int(least), int(most), float(best)


@cases(SERIAL, np.zeros(5, np.dtype([("mass", "f8"), ("count", "i4")], align=True)))
def records(table):
    for i in range(len(table)):
        table[i]["mass"] = i / 2
        table["count"][i] = table[i]["mass"] * 4


@cases(SERIAL, X)
def overlapping_views(x):
    front, back = x[:-1], x[1:]
    for _ in range(2):
        back[:10] = front[:10] + 1


@cases(PARTLY, X)
def python_around_the_loops(x):
    class_of = {True: "long"}.get(len(x) > 3)
    first, *middle, last = sorted({round(value, 1) for value in x}, key=lambda value, sign=-1: sign * value)
    match x.shape, first:
        case (count,), float(top) if count in range(200):
            label = f"{class_of!r:>8} {top}"
    del first
    assert middle and last is not None
    return (
        label,
        sum(value * 2 for value in x),
        any(value > 2 for value in x),
        [*lc.prange(3)],
        next(np.ndindex(2, 2)),
    )


@cases(PARTLY, X[:8])
def iterators_that_have_begun(x):
    total, rest, pairs = 0.0, iter(x), iter(x)
    next(rest)
    for i, value in enumerate(rest):
        total += i * value
    for a, b in zip(pairs, pairs):
        total += a / b
    return total


@cases(SERIAL, POINTS)
def arrays_keep_their_identity(p):
    y = p[0]
    while y.sum() > 100:
        y = y / 2
    y[0] = -1
    for i in range(len(p)):
        one = other = p[i] * 2
        one += 1
        p[i], real = other, np.real(p[i])
        real[1] = np.searchsorted(np.sort(p[i]), p[0] + 1).sum()
    one[0] = 7
    best = p[0]
    for i in range(len(p)):
        if p[i, 2] > best[2]:
            best = p[i]
    best[0] = 9
    return other


@cases(SERIAL, X[:20], X)
def small_time_loops(short, longer):
    for _ in range(5):
        short = short * 0.5 + short[::-1]
    for _ in range(5):
        new = longer.copy()
        for i in range(1, len(new)):
            new[i] += longer[i - 1]
        longer = new
    return short, longer


@cases(SERIAL, np.ones(200, bool), np.array(2.0), np.full(400, 200, "f2"))
def steps_and_odd_arrays(is_prime, total, halves):
    for i in range(2, 15):
        is_prime[i * i :: i] = False
        total += halves.mean() * total / 1000
    return total


@pytest.mark.parametrize(("function", "args"), SERIAL)
def test_serial(function, args):
    agrees_compiled_whole(function, *args)


@pytest.mark.parametrize(("function", "args"), PARTLY)
def test_with_parts_for_cpython(function, args):
    agrees(function, *args)


@pytest.mark.parametrize("module", [np.random, random], ids=["numpy", "random"])
def test_a_serial_loop_draws_the_generators_own_numbers(module):
    normal = np.random.normal if module is np.random else random.gauss

    def walk(out):
        module.seed(5)
        first = normal(0, 1)
        for i in range(len(out)):
            out[i] = (
                module.random(),
                module.uniform(2, 3),
                normal(1, 2),
                module.randint(-5, i),
                module.randint(0, 10**12),
            )
        return first, module.random(), normal(0, 1)

    explanation = agrees(walk, np.zeros((300, 5))).explain(np.zeros((300, 5)))
    assert explanation.count("compiled  ") >= 6, explanation


def copy_between_slices(a, to, source):
    a[to[0] :: to[1]][:6] = a[source[0] :: source[1]][:6]
    return a


def test_overlapping_slices_are_copied_in_numpys_order():
    compiled, rng = lc.jit(copy_between_slices), np.random.default_rng(0)
    for _ in range(2000):
        slices = [(int(rng.integers(18, 24)), int(rng.choice([-3, -2, -1, 1, 2, 3]))) for _ in range(2)]
        assert_same(compiled(np.arange(42), *slices), copy_between_slices(np.arange(42), *slices))
    assert "is compiled whole" in compiled.explain(np.arange(42), *slices)


@pytest.mark.parametrize(
    "statement", ["a[::2] = a[:4]", "a[:4] = a[::2]", "a[::2] = a[None, 1:5]", "a[::2] = a[2:3]"]
)
def test_overlapping_slices_with_constant_steps(statement):
    exec(f"def copy(a):\n    {statement}\n    return a + 1", scope := {})
    agrees_compiled_whole(scope["copy"], np.arange(8))


@pytest.mark.skipif(not hasattr(math, "sumprod"), reason="it came with Python 3.12")
def test_sumprod_keeps_its_extra_precision():
    def products(x, y):
        cancelling = math.sumprod([1e100, float(x[0]), -1e100], [1.0, 2, 1.0])
        tenth = float(x[1])
        lost = math.sumprod((tenth, -(tenth * tenth)), (tenth, 1.0)) * 1e20
        return cancelling, lost, math.sumprod(x, y), math.sumprod(y, y), math.sumprod([int(y[0]), 2], [3, 4])

    agrees_compiled_whole(products, np.array([1.5, 0.1]), np.array([2, 3]))


def test_fsum_is_exact():
    compiled, rng = lc.jit(lambda x: math.fsum(x) + x.sum() * 0), np.random.default_rng(0)
    for _ in range(500):
        x = rng.integers(-3, 4, 9) * 2.0 ** rng.choice([-300, -107, -106, -53, 0, 1, 300], 9)
        assert compiled(x) == math.fsum(x)
    assert "is compiled whole" in compiled.explain(x)
