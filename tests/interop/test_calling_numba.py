"""A kernel calls functions of Numba and `@lc.jit`, which keep their own rules for numbers."""

import importlib
import math

import numba
import numpy as np
import pytest

import luisa_lang as lc
from lowering.backends.cuda import numba_adapter


@numba.njit
def checksum(row, scale=1):
    total = 0
    for value in row:
        total += value
    return total * scale


@numba.njit
def mixed(a, b):
    return a + b, a * 0.1, a / b, a // b, a**2, (a > 0) + (b > 0), math.sqrt(abs(b)), numba.float32(a) / 3, -a


@pytest.mark.parametrize(
    "dtypes", [("u1", "u1"), ("i4", "u4"), ("f4", "i2"), ("f4", "f4"), ("i8", "f4")], ids="-".join
)
def test_numbers_widen_as_in_numba(each, dtypes):
    a, b = np.array([200, 101], dtypes[0]), np.array([250, 7], dtypes[1])
    expected = [mixed(*pair)[:-1] for pair in zip(a, b)]
    found = each(lambda x, y: mixed(x, y)[:-1], a, b, out=lc.Array[lc.f64, 8])
    np.testing.assert_allclose(found, expected, rtol=1e-15)


def test_arrays_nested_calls_and_signatures(device):
    @numba.njit("int8(float64)")
    def wrapped(x):
        return x

    @numba.njit
    def outer(rows, i):
        return checksum(rows[i], scale=2) + wrapped(rows[i, 0] // 2) + wrapped(2.5)

    @lc.kernel
    def apply(rows, out):
        out[lc.dispatch_id().x] = outer(rows, lc.dispatch_id().x)

    rows, out = device.from_numpy(np.full((2, 4), 200, "u1")), device.create_buffer(lc.i64, 2)
    device.run(apply(rows, out).dispatch(2))
    assert out.numpy().tolist() == [1702, 1702]


def test_a_jit_function_follows_numpy(each):
    third = lc.jit(lambda x: (x / 3, (x > 0) + (x > 1)))
    assert each(third, np.int32([1, 2]), out=lc.double2) == [[1 / 3, 1], [2 / 3, 1]]


def test_a_jit_function_calls_numbas():
    @lc.jit
    def totals(rows):
        out = np.zeros(len(rows)) + checksum(rows[0])
        for i in lc.prange(len(rows)):
            out[i] += checksum(rows[i])
        return out

    assert totals(np.full((3, 4), 200, "u1")).tolist() == [1600] * 3


@pytest.mark.skipif(not numba_adapter.can_compile(), reason="needs numba-cuda")
def test_a_cuda_device_function(compiled_device):
    cuda = importlib.import_module("numba.cuda")

    @cuda.jit(device=True)
    def norm(x, y):
        pair = cuda.local.array(2, numba.float32)
        pair[0], pair[1] = x, y
        return math.hypot(pair[0], pair[1]) + checksum(pair)

    @lc.kernel
    def apply(out):
        out[0] = norm(out[0], out[1])

    out = compiled_device.from_numpy(np.float32([3, 4]))
    compiled_device.run(apply(out).dispatch(1))
    assert out[0] == 12


def test_what_numba_code_cannot_do_here_is_refused_at_its_line():
    @numba.njit
    def ranked(x):
        return np.percentile(x, 50)

    @lc.kernel
    def apply(x):
        x[0] = ranked(x)

    with pytest.raises(lc.CompileError, match="percentile") as caught:
        apply(np.ones(3))
    assert caught.value.lineno == ranked.py_func.__code__.co_firstlineno + 2


def test_division_by_zero_follows_the_error_model(each):
    def ratio(x):
        return 1 / x

    raising, silent = numba.njit(ratio), numba.njit(error_model="numpy")(ratio)
    assert each(lambda x: silent(x), [0.0]) == [math.inf]
    with pytest.raises(ZeroDivisionError):
        each(lambda x: raising(x), [0.0])


def test_the_rest_of_numba_is_refused_by_name(each):
    with pytest.raises(lc.CompileError, match="Numba's `get_thread_id`"):
        each(lambda x: numba.get_thread_id(), [0.0])
