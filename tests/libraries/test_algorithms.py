"""Sums, scans, compaction and sorting, compared with NumPy."""

import math

import numba
import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang import algorithms, patterns
from luisa_lang.algorithms import chunk_sort, tile_sort

RANDOM = np.random.default_rng(5)
LENGTHS = [
    0,
    1,
    2,
    31,
    32,
    33,
    255,
    256,
    257,
    511,
    513,
    1023,
    1024,
    1025,
    2047,
    2048,
    2049,
    3584,
    3585,
    4095,
    4096,
    4097,
    70_001,
]


def check_reductions(device, length):
    values = RANDOM.integers(-(2**31), 2**31, length, np.int32)
    buffer = device.from_numpy(values)
    assert algorithms.sum(buffer) == values.sum()
    assert np.array_equal(algorithms.prefix_sum(buffer), values.cumsum(dtype="i4"))
    assert np.array_equal(algorithms.compact(buffer, lambda x: x % 3 == 0), values[values % 3 == 0])
    if length:
        assert (algorithms.min(buffer), algorithms.max(buffer)) == (values.min(), values.max())


def check_sort(device, keys):
    buffer, order = device.from_numpy(keys), device.from_numpy(np.arange(len(keys), dtype="i4"))
    algorithms.sort(buffer, order)
    assert np.array_equal(order, np.argsort(keys, kind="stable"))
    assert buffer.numpy().tobytes() == keys[order.numpy()].tobytes()


@pytest.mark.slow
def test_every_awkward_length(compiled_device):
    for length in LENGTHS:
        check_reductions(compiled_device, length)
        check_sort(compiled_device, RANDOM.integers(-50, 50, length, np.int32) * 20_000_003)


@pytest.mark.slow
def test_the_kernels_have_no_races():
    check_reductions(lc.Device("python"), 70)
    check_sort(lc.Device("python"), RANDOM.integers(0, 256, 40, np.uint8))


@pytest.mark.parametrize("dtype", ["i1", "u2", "u4", "i8", "u8"])
@pytest.mark.slow
def test_sorting_integers(compiled_device, dtype):
    limits = np.iinfo(dtype)
    keys = np.append(
        RANDOM.integers(limits.min, limits.max, 5000, dtype), np.array([limits.max, 0, limits.min], dtype)
    )
    check_sort(compiled_device, keys)
    buffer = compiled_device.from_numpy(keys)
    algorithms.sort(buffer)
    assert np.array_equal(buffer, np.sort(keys))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_sorting_floats_keeps_zeros_in_order_and_puts_nan_last(compiled_device, dtype):
    specials = [0.0, -0.0, math.inf, -math.inf, math.nan, -math.nan, 1e-45, -1e-45] * 5
    check_sort(
        compiled_device, RANDOM.permutation(np.append(RANDOM.normal(size=5000), specials)).astype(dtype)
    )


@pytest.mark.parametrize("form", [chunk_sort, pytest.param(tile_sort, marks=pytest.mark.slow)])
def test_either_form_of_the_sort_runs_on_any_device(compiled_device, form):
    keys = RANDOM.integers(-500, 500, 70_001).astype("i2")
    arrays = compiled_device.from_numpy(keys), compiled_device.from_numpy(np.arange(len(keys), dtype="i4"))
    form.sort(compiled_device, arrays)
    assert np.array_equal(arrays[0], np.sort(keys))
    assert np.array_equal(arrays[1], np.argsort(keys, kind="stable"))


@pytest.mark.slow
def test_numpy_arrays_as_they_are():
    table = RANDOM.integers(0, 99, (300, 4)).astype("f4")
    expected = table[np.argsort(table[:, 0], kind="stable")]
    assert (algorithms.sum(table), algorithms.sum(table.T), algorithms.max(table[::-2, 1:])) == (
        table.sum(),
        table.sum(),
        table[::-2, 1:].max(),
    )
    algorithms.sort(table[:, 0], lc.view(table[:, 1:], lc.float3))
    assert np.array_equal(table, expected)


def test_sums_are_accurate_and_have_the_same_bits_on_every_run(compiled_device):
    values = RANDOM.uniform(0, 1, 3_000_001).astype("f4")
    buffer, sums, threads = compiled_device.from_numpy(values), set(), numba.get_num_threads()
    try:
        for count in (1, threads, threads, threads):
            numba.set_num_threads(count)
            sums.add((float(algorithms.sum(buffer)), algorithms.prefix_sum(buffer).numpy().tobytes()))
    finally:
        numba.set_num_threads(threads)
    assert len(sums) == 1
    assert sums.pop()[0] == pytest.approx(values.sum(dtype="f8"), rel=1e-6)


def test_other_elements(compiled_device):
    new = compiled_device.from_numpy
    points = RANDOM.integers(0, 9, (100, 3)).astype("f4")
    vectors, flags = new(points, lc.float3), new(points[:, 0] > 4)
    assert list(algorithms.sum(vectors)) == list(points.sum(0))
    assert algorithms.sum(flags) == algorithms.prefix_sum(flags)[-1] == (points[:, 0] > 4).sum()
    assert algorithms.sum(new(np.full(1000, 200, "u1"))) == 200_000
    assert algorithms.min(new([math.nan, 2.0, 1.0])) == 1
    kept, indices = algorithms.compact(patterns.zip(vectors, patterns.generate(100, abs)), flags)
    assert np.array_equal(kept, points[points[:, 0] > 4]) and np.array_equal(indices, np.flatnonzero(flags))


def test_refusals(device):
    new = device.create_buffer
    frozen = np.arange(3)[::-1]
    frozen.flags.writeable = False
    for error, message, call in [
        (ValueError, "empty", lambda: algorithms.min(new(lc.f32, 0))),
        (TypeError, "float3", lambda: algorithms.sort(new(lc.float3, 4))),
        (ValueError, r"\(4,\) and \(5,\)", lambda: algorithms.sort(new(lc.f32, 4), new(lc.f32, 5))),
        (ValueError, "4 and 5", lambda: algorithms.compact(new(lc.f32, 4), new(lc.bool, 5))),
        (ValueError, "read-only", lambda: algorithms.sort(frozen)),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("dtype", ["?", "u1", "i2"])
def test_a_prefix_sum_of_narrow_integers_does_not_wrap(compiled_device, dtype):
    values = np.full(1000, 100).astype(dtype)
    sums = algorithms.prefix_sum(compiled_device.from_numpy(values))
    np.testing.assert_array_equal(sums.numpy(), np.cumsum(values), strict=True)
