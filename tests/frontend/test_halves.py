"""f16 agrees with NumPy's float16, bit for bit."""

import operator
import shutil

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.cpp_runner import run_dispatch

ALL = np.arange(1 << 16, dtype="u2").view("f2")


@lc.kernel
def convert(source, target):
    target[lc.dispatch_id().x] = source[lc.dispatch_id().x]


def converted(device, values, dtype):
    target = device.create_buffer(dtype, len(values))
    device.run(convert(device.from_numpy(values), target).dispatch(len(values)))
    return target.numpy()


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_every_value_widens(compiled_device, dtype):
    with np.errstate(invalid="ignore"):
        assert_same(converted(compiled_device, ALL, dtype), ALL.astype(dtype))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rounding_around_every_tie(compiled_device, dtype):
    steps = np.append(ALL[:0x7C00].astype(dtype), np.dtype(dtype).type(65536))
    ties = (steps[:-1] + steps[1:]) / 2
    special = np.array([np.inf, np.nan, 1e30, 1e-30], dtype)
    values = np.concatenate([steps, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), special])
    values = np.concatenate([values, -values])
    with np.errstate(over="ignore"):
        assert_same(converted(compiled_device, values, "f2"), values.astype("f2"))


def test_integers(device):
    assert converted(device, np.int32([2049, 2051, -70000]), "f2").tolist() == [2048, 2052, -np.inf]
    assert converted(device, np.float16([-1.5, 300, np.nan]), "i1").tolist() == [-1, 127, 0]


@pytest.mark.parametrize(
    "function",
    [operator.add, operator.truediv, operator.mod, operator.lt, lambda a, b: a * b + a * 0.1, np.minimum],
)
def test_each_operation_rounds(each, function):
    a, b = np.random.default_rng(0).choice(ALL[np.isfinite(ALL) & (ALL != 0)], (2, 200))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(each(function, a, b), function(a, b))


def test_arguments_loops_vectors_and_printing(device, capsys):
    @lc.kernel
    def add_up(values, step):
        total = lc.Vector[lc.f16, 2](0, 2048)
        for _ in range(lc.dispatch_id().x + 3):
            total += step
        values[0] = total
        print(total, step)

    values = device.create_buffer(lc.Vector[lc.f16, 2], 1)
    device.run(add_up(values, lc.f16(0.1)).dispatch(1))
    assert_same(values.numpy(), np.float16([[np.float16(0.1) + np.float16(0.1) + np.float16(0.1), 2048]]))
    assert capsys.readouterr().out == "(0.2998, 2048.0) 0.1\n"


def test_a_literal_must_fit():
    with pytest.raises(OverflowError, match="out of range for f16"):
        lc.f16(1) * 1e5
    assert lc.f16(np.inf) > 1e5


@pytest.mark.slow
def test_algorithms(compiled_device):
    keys = compiled_device.from_numpy(np.float16([3, -1, np.inf, 0.5]))
    lc.algorithms.sort(keys)
    assert keys.numpy().tolist() == [-1, 0.5, 3, np.inf]
    assert lc.algorithms.sum(keys[:3]) == 2.5


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_export():
    @lc.kernel
    def scale(values, factor):
        i = lc.dispatch_id().x
        values[i] = values[i] * factor if i else 7

    values = np.float16([1, 0.1, 60000])
    run_dispatch(scale, [values, np.float16(3)], (3, 1, 1))
    assert_same(values, np.float16([7, np.float16(0.1) * 3, np.inf]))
