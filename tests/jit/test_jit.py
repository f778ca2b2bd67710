"""The numbers, options and devices of `@lc.jit`."""

import itertools
import math

import numba
import numpy as np
import pytest

import luisa_lang as lc
from tests.support.deferred import deferred_device
from tests.support.jit_cases import INTS, X, agrees, assert_same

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


@pytest.mark.no_ptx
@pytest.mark.parametrize("first", DTYPES)
@pytest.mark.slow
def test_promotion(first):
    @lc.jit
    def last(a, b):
        for i in range(len(a)):
            results = tuple([operation(a[i], b[i]) for operation in OPERATIONS])
        return results

    for second, values in zip(DTYPES, itertools.cycle([(-100, 7), (77, 0), (101, -3)])):
        for numbers in (values, (7, 5)):
            a, b = (np.array([value]).astype(dtype) for value, dtype in zip(numbers, (first, second)))
            try:
                ours = last(a, b)
            except OverflowError:  # only where NumPy's own arithmetic has wrapped
                with np.errstate(all="ignore", over="raise"), pytest.raises(FloatingPointError):
                    last.py_func(a, b)
            else:
                with np.errstate(all="ignore"):
                    assert_same(ours, last.py_func(a, b))


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_the_math_module_widens_a_narrow_float_first(compiled_device, dtype):
    @lc.jit(device=compiled_device)
    def apply(x):
        out = np.zeros((len(x), 4))
        for i in lc.prange(len(x)):
            out[i] = math.sqrt(x[i]), math.exp(x[i]), math.sin(x[i]), math.hypot(x[i], 0.1)
        return out

    x = np.array([2, 3, 100], dtype)
    assert_same(apply(x), apply.py_func(x))


def test_a_narrow_accumulator_that_wraps_is_an_error():
    def total(a):
        s = 0
        for i in lc.prange(len(a)):
            s += a[i]
        return s

    for parallel in True, False:
        assert_same(lc.jit(parallel=parallel)(total)(np.full(4, 60, "u1")), np.uint8(240))
        with pytest.raises(OverflowError, match=r"np\.int(32|64)\("):
            lc.jit(parallel=parallel)(total)(np.full(4, 200, "u1"))
    assert lc.jit(total)(np.full(4, 200)) == 800


def test_a_python_integer_must_fit_the_array():
    @lc.jit
    def number(out):
        for i in range(len(out)):
            out[i] = i

    with pytest.raises(OverflowError, match="256"):
        number(np.zeros(300, "u1"))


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

    for n in range(380, 402):
        fill(n, n * 1j)
    with lc.profile() as late:
        assert all(fill(n, n * 1j + 1)[1, 2] == 2 * n * 1j + 2 for n in range(402, 420))
    assert late["fill"].compile_time == 0 and late["fill"].launches == 18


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
    assert all(isinstance(x, np.ndarray if compiled_device.name == "cpu" else lc.Buffer) for x in results)
    assert_same([*map(np.asarray, results), buffer.numpy()], [*scale.py_func(expected), expected])


def test_a_time_loop_stays_on_the_gpu():
    def smooth(u):
        v = np.zeros_like(u)
        for _ in range(10):
            for i in lc.prange(1, len(u) - 1):
                v[i] = u[i - 1] + u[i + 1]
            v[:1] = 0.5
            u[:] = v

    device = deferred_device()
    queue = device.driver.launch_queue()
    agrees(smooth, X, device=device)
    assert (len(queue.sizes), queue.waits, queue.copied_bytes) == (31, 1, 2 * X.nbytes)
