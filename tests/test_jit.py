"""An `@lc.jit` function gives what the undecorated one gives."""

import cmath
import copy
import itertools
import math
import random
import sys

import numba
import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang.dropin.mirrors import Mirrors
from luisa_lang.runtime.cpu import CpuStream

RNG = np.random.default_rng(0)
X, Y, GRID = RNG.random(100), RNG.random(100), RNG.random((20, 70))
INTS, BYTES = RNG.integers(-50, 50, 100), RNG.integers(0, 256, 100, np.uint8)
POINTS, Z = RNG.random((40, 3)), RNG.normal(size=50) + 1j * RNG.normal(size=50)


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, tuple | list):
        assert len(found) == len(expected)
        for pair in zip(found, expected):
            assert_same(*pair)
    elif (dtype := np.asarray(expected).dtype).kind in "fc":
        tolerance = 100 * np.finfo(dtype).eps
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, strict=True)
    else:
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.fixture(params=["cpu", "mirrored", "cuda"])
def agrees(request):
    """Calls both on copies. "mirrored" keeps arrays as for a GPU, but in other memory of the host."""
    name = request.param
    device = request.getfixturevalue("gpu") if name == "cuda" else lc.Device("cpu")

    def check(function, *args, **options):
        compiled, ours, theirs = (
            lc.jit(function, device=device, **options),
            copy.deepcopy(args),
            copy.deepcopy(args),
        )
        if name == "mirrored":
            found = compiled.run(mirrors := Mirrors(device), ours, {})
            mirrors.finish()
        else:
            found = compiled(*ours)
        with np.errstate(all="ignore"):
            assert_same((found, ours), (function(*theirs), theirs))

    return check


def on_the_cpu(function, *args):
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    found = lc.jit(function)(*ours)
    with np.errstate(all="ignore"):
        assert_same((found, ours), (function(*theirs), theirs))


def cases(*rows):
    """Decorates a function with the arguments to try it on."""

    def register(function):
        rows[0].append(pytest.param(function, rows[1:], id=function.__name__))
        return function

    return register


SERIAL, PARALLEL = [], []


@pytest.fixture
def launches(monkeypatch):
    """The size of each dispatch on the CPU."""
    sizes, launch = [], CpuStream._launch
    monkeypatch.setattr(
        CpuStream, "_launch", lambda stream, command: (sizes.append(command.size), launch(stream, command))
    )
    return sizes


# Serial loops, and the host around them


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


@pytest.mark.parametrize(("function", "args"), SERIAL)
def test_serial(function, args):
    on_the_cpu(function, *args)


def test_serial_loops_are_one_launch(launches):
    lc.jit(swapped_arrays)(X.copy(), Y.copy())
    assert launches == [(1, 1, 1)]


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

    on_the_cpu(walk, np.zeros((300, 5)))


# Parallel loops


@cases(PARALLEL, X, INTS)
def reductions(x, a):
    total, product, least, most, count, bits, wave = 1.5, 2, math.inf, 0, 0, 0, 0j
    for i in lc.prange(len(x)):
        total = x[i] + total - 1
        product *= 1 + x[i] / 50
        least, most = min(least, x[i]), max(a[i], most)
        if a[i] > 0:
            count += 1
        for k in range(i % 3):
            bits ^= a[k]
        wave += np.exp(1j * x[i])
    return total, product, least, most, count, bits, wave


@cases(PARALLEL, GRID)
def time_loop(u):
    v, steps = np.zeros_like(u), 0
    while steps < 4:
        change = 0.0
        for i in numba.prange(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                v[i, j] = (u[i - 1][j] + u[i + 1][j] + u[i, j - 1] + u[i, j + 1]) / 4
                change += abs(v[i, j] - u[i, j])
        v[0] = 1
        v[:, -1] = v[:, -2]
        kept = v.copy()
        for i in lc.prange(len(u)):
            v[i, 0] = kept[i].sum()
        u, v = v, u
        u[1, 1] += u.max()
        steps += 1
    return u, change


@cases(PARALLEL, np.zeros((5, 40, 3)))
def grids(out):
    total = 0
    for i, j, c in lc.ndrange(5, (1, 40, 2), 3):
        out[i, j, c] = i * 1000 + j * 10 + c
    for i, j in lc.ndrange(300, 41):
        total += i * j
    for i in lc.prange(39, 0, -3):
        out[0, i, 0] = -i
    return total


@cases(PARALLEL, GRID)
def inner_loops_that_depend(g):
    sums, total = np.zeros(len(g)), 0.0
    for i in lc.prange(len(g)):
        for j in range(1, g.shape[1]):
            g[i, j] += g[i, j - 1]
    for i in lc.prange(len(g)):
        for j in range(g.shape[1]):
            sums[i] += g[i, j]
    for i in lc.prange(len(g)):
        previous = 0.0
        for j in range(g.shape[1]):
            g[i, j], previous = previous, g[i, j]
    for i in lc.prange(len(g)):
        for j in range(g.shape[1]):
            if g[i, j] > 9:
                break
            g[i, j] = 0
    for i in lc.prange(len(g)):
        total += 1
        for j in range(g.shape[1]):
            total += g[i, j]
    for i in lc.prange(len(g)):
        seen = np.zeros(2)
        for j in range(g.shape[1]):
            seen[0] += 1
            g[i, j] += seen[0]
    return sums, total


@cases(PARALLEL, GRID)
def windows_and_scratch(g):
    out = np.zeros_like(g)
    for i in lc.prange(1, len(g) - 1):
        for j in range(1, g.shape[1] - 1):
            window = g[i - 1 : i + 2, j - 1 : j + 2] * np.array([1, 2, 1])
            counts = np.zeros(4, dtype=np.int32)
            counts[int(g[i, j] * 4)] += 1
            out[i, j] = np.median(window) + counts.argmax()
    return out


@cases(PARALLEL, X)
def one_array_by_two_names(x):
    same, shifted = x, x[1:]
    for i in lc.prange(len(x)):
        x[i] = same[i] * 2
    for i in lc.prange(len(shifted)):
        shifted[i] = x[i] + 1


@cases(PARALLEL, GRID, np.array([0, 3, 3, 10, 70]))
def updates_that_do_not_collide(g, starts):
    flat = g.reshape(-1)
    for k in lc.prange(len(starts) - 1):
        for at in range(starts[k], starts[k + 1]):
            flat[at] *= k
    for k in lc.prange(g.size):
        g[k // 70, k % 70] += 1
    for i in lc.prange(1, 19):
        for j in range(1, 69):
            if (i + j) % 2:
                g[i, j] = g[i - 1, j] + g[i, j + 1]
    for k in lc.prange(10):
        flat[k + 10] = flat[k]
    counts = np.zeros(4, np.int64)
    for k in lc.prange(g.size):
        lc.atomic_add(counts, k % 4, 1)
    return counts


@lc.jit
def _halved(x):
    out = np.empty_like(x)
    for i in lc.prange(len(x)):
        out[i] = x[i] / 2
    return out


@lc.jit
def _steps(n):
    count = 0
    while n > 1:
        n, count = 3 * n + 1 if n % 2 else n // 2, count + 1
    return count


WEIGHTS = np.arange(100.0)


@cases(PARALLEL, X)
def helpers_and_globals(x):
    for _ in range(3):
        x = _halved(x)
    for chunk in lc.prange(4):
        for i in range(chunk * 25, chunk * 25 + 25):
            x[i] += _steps(i) * WEIGHTS[i]
    return x


@pytest.mark.parametrize(("function", "args"), PARALLEL)
def test_parallel(agrees, function, args):
    agrees(function, *args)


def test_an_independent_inner_loop_joins_the_dispatch(launches):
    @lc.jit
    def fill(out):
        for i in lc.prange(out.shape[0]):
            plane = out[i]
            for j in range(1, out.shape[1]):
                for k in range(out.shape[2]):
                    plane[j][k] += i + j + k

    for shape in (2, 20, 3), (2, 20, 30):
        fill(out := np.zeros(shape))
        assert (out[:, 1:] == np.indices(shape).sum(0)[:, 1:]).all() and not out[:, 0].any()
    assert launches == [(19, 2, 1), (30, 19, 2)]


def test_parallel_false_makes_prange_serial():
    def running_total(x):
        for i in lc.prange(1, len(x)):
            x[i] += x[i - 1]
        return x

    assert lc.jit(parallel=False)(running_total)(np.ones(50))[-1] == 50


def test_parallel_random_numbers_warn_and_follow_the_seed(compiled_device):
    @lc.jit(device=compiled_device)
    def draw(n):
        np.random.seed(1)
        out = np.empty((2, n))
        for i in lc.prange(n):
            out[0, i], out[1, i] = np.random.random(), np.random.normal()
        return out

    with pytest.warns(lc.KernelWarning, match="other random numbers"):
        first, second = draw(20_000), draw(20_000)
    assert (first == second).all() and len(np.unique(first)) == first.size
    np.testing.assert_allclose([*first.mean(1), *first.std(1)], [0.5, 0, 12**-0.5, 1], atol=0.03)


# NumPy's numbers

DTYPES = ["?", "u1", "i1", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8"]
OPERATIONS = [
    lambda a, b: a + b,
    lambda a, b: a * b,
    lambda a, b: a / b,
    lambda a, b: a == b,
    lambda a, b: a * 3 + b * 0.5,
    lambda a, b: (a != 0) + (b != 0),
    lambda a, b: np.sqrt(abs(a)),
    lambda a, b: a.real // b.real,
    lambda a, b: a.real % b.real,
    lambda a, b: a.real < b.real,
    lambda a, b: np.maximum(a.real, b.real),
    lambda a, b: math.sqrt(abs(float(a.real))) + True,
]


@pytest.mark.parametrize("first", DTYPES)
def test_promotion(first):
    @lc.jit
    def last(a, b):
        for i in range(len(a)):
            results = tuple([operation(a[i], b[i]) for operation in OPERATIONS])
        return results

    for second, values in zip(DTYPES, itertools.cycle([(-100, 7), (77, 0), (101, -3)])):
        a, b = (np.array([value]).astype(dtype) for value, dtype in zip(values, (first, second)))
        with np.errstate(all="ignore"):
            assert_same(last(a, b), last.py_func(a, b))


def test_a_narrow_accumulator_warns_and_wraps():
    def total(a):
        s = 0
        for i in lc.prange(len(a)):
            s += a[i]
        return s

    for parallel in True, False:
        with pytest.warns(lc.KernelWarning, match=r"uint8.*s = np\.int64\(0\)") as caught:
            assert_same(lc.jit(parallel=parallel)(total)(np.full(4, 200, "u1")), np.uint8(32))
        assert caught[0].lineno == total.__code__.co_firstlineno + 3
    assert lc.jit(total)(np.full(4, 200)) == 800


def test_a_python_integer_must_fit_the_array():
    @lc.jit
    def number(out):
        for i in range(len(out)):
            out[i] = i

    with pytest.raises(OverflowError, match="256"):
        number(np.zeros(300, "u1"))


# Refusals

PRELUDE = "import numpy as np, luisa_lang as lc\ndef f(a, n):\n    s, tmp, items = 1.0, np.zeros(3), []\n"
REFUSED = {
    "carried": ("for i in lc.prange(n):\n s = s * 0.5 + a[i]  #\nreturn s", "`s` carries a value"),
    "scan": ("for i in lc.prange(n):\n s += a[i]\n a[i] = s  #", "`s` carries a value"),
    "previous": ("for i in lc.prange(n):\n a[i] = s  #\n s = i", "`s` carries a value"),
    "hand-made maximum": (
        "for i in lc.prange(n):\n if a[i] > s:  #\n  s = a[i]\nreturn s",
        r"s = max\(s, x\)",
    ),
    "carried array": ("for i in lc.prange(n):\n tmp = tmp + a[i]  #", "`tmp` carries a value"),
    "last value": ("for i in lc.prange(n):\n s = a[i]  #\nreturn s", "`s` is read after this parallel loop"),
    "neighbour": ("for i in lc.prange(1, n):\n a[i] = a[i - 1] + 1  #", "that another writes"),
    "histogram": ("for i in lc.prange(n):\n tmp[int(a[i])] += 1  #", "lc.atomic_add"),
    "modulo": ("for i in lc.prange(n):\n tmp[i % 3] += 1  #", "one element of `tmp`"),
    "shared scratch": ("for i in lc.prange(n):\n tmp[0] = i  #\n a[i] = tmp.sum()", "one element of `tmp`"),
    "row sums": ("for i, j in lc.ndrange(3, n):\n tmp[i] += a[j]  #", "one element of `tmp`"),
    "break": ("for i in lc.prange(n):\n if a[i] > 0:\n  return i  #", "cannot end a parallel loop"),
    "append": ("for i in range(n):\n items.append(a[i])  #", "list"),
    "numpy": ("for i in range(n):\n a[i] = np.percentile(tmp, 50)  #", "np.percentile"),
    "method": ("for i in range(n):\n a[i] = tmp.cumsum()[1]  #", "cumsum"),
    "native": ("for i in range(n):\n for j in range(n):\n  a[i] = id(j)  #", "`id`"),
    "unknown size": ("for i in lc.prange(n):\n a[i] = np.ones(i).sum()  #", "known before the loop"),
    "list": ("for value in list(a):  #\n s += value", "loop over this list"),
    "try": ("try:  #\n s = a[0]\nexcept IndexError:\n pass", "`try`"),
}


@pytest.mark.parametrize(("body", "cause"), REFUSED.values(), ids=REFUSED)
def test_refused_at_its_line(body, cause):
    source, names = PRELUDE + "".join(f"    {line}\n" for line in body.splitlines()), {}
    exec(source, names)
    with pytest.raises(lc.CompileError, match=cause) as caught:
        lc.jit(names["f"])(X.copy(), 100)
    assert source.splitlines()[caught.value.lineno - 1].endswith("#")


def test_errors_keep_their_type_and_name_the_line(compiled_device):
    @lc.jit(device=compiled_device)
    def shift(a, by):
        first = a[by]
        for i in lc.prange(len(a)):
            assert a[i + by] >= 0
        return first

    for by, line in (500, 2), (1, 4):
        with pytest.raises(IndexError) as caught:
            shift(X, by)
        text = "".join([str(caught.value), *getattr(caught.value, "__notes__", ())])
        assert f"line {shift.py_func.__code__.co_firstlineno + line}" in text


def test_a_long_interpreted_loop_warns():
    @lc.jit
    def primes(n):
        found = []
        for candidate in range(2, n):
            for divisor in range(2, math.isqrt(candidate) + 1):
                if candidate % divisor == 0:
                    break
            else:
                found.append(candidate)
        return found

    assert primes(30) == primes.py_func(30)
    with pytest.warns(lc.KernelWarning, match="interpreted"):
        assert len(primes(10_100)) == 1240


# The decorator


def test_it_takes_the_arguments_of_njit():
    def mean(x, scale=2):
        """Its docstring."""
        total = 0.0
        for value in x:
            total += value
        return total / len(x) * scale

    options = {"parallel": True, "fastmath": True, "cache": True, "nogil": True, "error_model": "numpy"}
    for decorate in lc.jit, lc.jit(**options), lc.jit("f8(f8[:], i8)"), lc.jit(device="python"):
        compiled = decorate(mean)
        assert compiled(X, scale=3) == pytest.approx(mean(X, 3)) and compiled(X) == pytest.approx(mean(X))
        assert compiled.py_func is mean and compiled.__doc__ == mean.__doc__
    narrow = lc.jit([numba.float32(numba.float64[:], numba.int32)])(mean)
    assert_same(narrow(X, 2.9), np.float32(mean(X, 2)))
    with pytest.raises(TypeError, match="int64 array"):
        narrow(INTS)
    with pytest.raises(TypeError, match="no option `paralel`"):
        lc.jit(paralel=True)


def test_changing_sizes_and_numbers_stop_compiling():
    @lc.jit
    def fill(n, value):
        out = np.zeros((n, n), complex)
        for i in lc.prange(n):
            for j in range(n):
                out[i, j] = value * j
        return out

    with lc.profile() as early:
        fill(40, 1j), fill(41, 2 + 2j)
    with lc.profile() as late:
        assert all(fill(n, n * 1j + 1)[1, 2] == 2 * n * 1j + 2 for n in range(42, 60))
    assert early["fill"].compile_time > late["fill"].compile_time and late["fill"].launches == 18
    (plan,) = (plan for plan in fill.subject.loops.values())
    assert sum(len(signature.instances) for signature in plan.parallel._signatures.values()) == 2


def test_buffers_and_their_device(compiled_device):
    @lc.jit
    def scale(x):
        x[0] = x.sum()
        out = np.empty_like(x)
        for i in lc.prange(len(x)):
            x[i] *= 2
            out[i] = x[i] + 1
        x[-1] = -1
        return out, out[::2]

    buffer, expected = compiled_device.from_numpy(X), X.copy()
    results = scale(buffer)
    assert all(isinstance(x, lc.Buffer if compiled_device.name == "cuda" else np.ndarray) for x in results)
    assert_same([*map(np.asarray, results), buffer.numpy()], [*scale.py_func(expected), expected])


def test_a_time_loop_stays_on_the_gpu(monkeypatch):
    def smooth(u):
        v = np.zeros_like(u)
        for _ in range(10):
            for i in lc.prange(1, len(u) - 1):
                v[i] = u[i - 1] + u[i + 1]
            v[:1] = 0.5
            u[:] = v

    transfers, transfer = [], lc.Buffer.__init__.__globals__["Memory"].transfer
    monkeypatch.setattr(
        "luisa_lang.runtime.memory.Memory.transfer", lambda *args: (transfers.append(args), transfer(*args))
    )
    lc.jit(smooth).run(mirrors := Mirrors(lc.Device("cpu")), (found := X.copy(),), {})
    mirrors.finish()
    smooth(expected := X.copy())
    assert_same(found, expected)
    assert len(transfers) == 3  # both arrays there, and one back
