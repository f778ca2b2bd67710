"""Buffers on the host, and NumPy's arrays in all their forms as arguments."""

import gc
import pickle
import warnings
from copy import deepcopy

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import luisa_lang as lc
from tests.support.interop_cases import Particle, copy, double

DTYPES = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "?"]
PADDED = np.dtype([("flag", "u1"), ("mass", "f8"), ("kind", "i2")], align=True)


@pytest.fixture
def run(device):
    """Launch on NumPy arrays, which CUDA copies with a warning."""

    def launch(bound, size):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*copied to the GPU", lc.KernelWarning)
            device.run(bound.dispatch(size))

    return launch


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_number_type_goes_through_a_kernel(device, dtype):
    array = np.array([0, 1, 127, -1, 5]).astype(dtype)
    source, target = device.from_numpy(array), device.create_buffer(np.dtype(dtype), 5)
    assert not target.numpy().any()
    device.run(copy(target, source).dispatch(5))
    assert_array_equal(target.numpy(), array, strict=True)


def test_buffers_copy_in_and_out(device):
    array = np.arange(6, dtype="f4").reshape(2, 3)
    buffer = device.from_numpy(array)
    array[0, 0] = buffer.numpy()[0, 1] = np.array(buffer)[0, 2] = 9
    assert buffer.numpy().tolist() == [[0, 1, 2], [3, 4, 5]]
    assert (len(buffer), buffer.shape, buffer.dtype) == (2, (2, 3), np.float32)


@pytest.mark.parametrize("duplicate", [deepcopy, lambda buffer: pickle.loads(pickle.dumps(buffer))])
def test_a_duplicate_of_a_buffer_has_its_own_memory(device, duplicate):
    first = device.from_numpy([1, 2])
    second = duplicate(first)
    second[0] = 5
    assert (list(first), list(second)) == ([1, 2], [5, 2])


def test_host_elements_rows_and_slices(device):
    grid = device.create_buffer(lc.i32, (3, 4))
    grid[0, 1], grid[-1, -1], grid[1][2], grid[lc.int2(2, 0)] = 1, 2, 3.9, 4
    assert (grid[0, 1], type(grid[0, 1]), grid[np.int64(2), 3]) == (1, lc.i32, 2)
    assert [list(row) for row in grid] == [[0, 1, 0, 0], [0, 0, 3, 0], [4, 0, 0, 2]]
    grid[:, 1].fill(7)
    grid[::-2, 3].copy_from([8, 9])
    assert grid.numpy().tolist() == [[0, 7, 0, 9], [0, 7, 3, 0], [4, 7, 0, 8]]
    for key in [(3, 0), (0, -5), (0, 0, 0)]:
        with pytest.raises(IndexError):
            grid[key] = 1


def test_host_slices_take_stores(device):
    values = device.create_buffer(lc.i32, 4)
    values[:] = 1
    values[1:3] = [5, 6]
    assert values.numpy().tolist() == [1, 5, 6, 1]


def test_compound_elements_are_references_on_the_host(device):
    particles = device.create_buffer(Particle, 3)
    particles.fill(Particle(lc.float3(1, 2, 3), 4))
    particles[1].position.y = 7
    second, kept = particles[1], lc.copy(particles[1])
    second.age += 1
    assert particles.numpy()["position"][:, 1].tolist() == [2, 7, 2]
    assert (particles[1].age, kept.age) == (5, 4)
    del particles
    gc.collect()
    assert second.age == 5


def test_copy_from_checks_its_shape(device):
    points = device.create_buffer(lc.float3, 2)
    points.copy_from(np.arange(6).reshape(2, 3))
    with pytest.raises(ValueError, match=r"\(3, 2\).*\(2, 3\)"):
        points.copy_from(np.zeros((3, 2)))
    assert tuple(points[1]) == (3, 4, 5)


def test_fill_converts_as_a_store_does(device):
    values, points = device.create_buffer(lc.u8, 2), device.create_buffer(lc.float3, 2)
    values.fill(7.9)
    points.fill(lc.float3(1, 2, 3))
    assert (list(values), points.numpy().tolist()) == ([7, 7], [[1, 2, 3]] * 2)
    values.fill(lc.i32(300))
    assert list(values) == [44, 44]


def test_copy_from_converts_as_a_store_does(device):
    numbers = np.array([1e20, -1e20, np.nan, -2.7])
    copied, stored = device.create_buffer(lc.i32, 4), device.create_buffer(lc.i32, 4)
    device.run(copy(stored, device.from_numpy(numbers)).dispatch(4))
    copied.copy_from(numbers)
    assert list(copied) == list(device.from_numpy(numbers, lc.i32)) == list(stored)


@pytest.mark.parametrize(
    ("shape", "error", "words"), [(-1, ValueError, "negative"), (2.0, TypeError, "integer")]
)
def test_bad_shapes(device, shape, error, words):
    with pytest.raises(error, match=words):
        device.create_buffer(lc.f32, shape)


def test_a_buffer_larger_than_memory(device):
    with pytest.raises(MemoryError):
        device.create_buffer(lc.f32, 1 << 50)


LAYOUTS = {
    "every third": lambda a: a.ravel()[1::3],
    "reversed": lambda a: a.ravel()[::-1],
    "column": lambda a: a[:, 2],
    "block": lambda a: a[2:-1, 1:4],
    "flipped": lambda a: a[::-1, ::-2],
    "Fortran": lambda a: a.T,
    "short rows": lambda a: a.reshape(-1, 3),
    "one row": lambda a: a[3:4],
    "new axis": lambda a: a[:, None, 1],
    "permuted": lambda a: a.reshape(4, 10, 6).transpose(2, 0, 1),
    "diagonal": lambda a: a.ravel()[::7][:6],
    "zero-dimensional": lambda a: a[1, 1, ...],
    "empty": lambda a: a[:0],
    "empty rows": lambda a: a[:, :0],
}


@pytest.mark.parametrize("part", LAYOUTS.values(), ids=LAYOUTS)
def test_a_view_is_written_in_place_and_its_gaps_are_not(device, run, part):
    array, expected = (np.arange(240, dtype="f4").reshape(40, 6) for _ in range(2))
    assert_array_equal(device.from_numpy(part(array)).numpy(), part(array), strict=True)
    run(double(part(array)), part(array).shape or 1)
    part(expected)[...] *= 2
    assert_array_equal(array, expected)


def test_broadcast_and_sliding_windows_are_read(run):
    row = np.arange(20.0)
    for source in (np.broadcast_to(row, (9, 20)), np.lib.stride_tricks.sliding_window_view(row, 3)):
        run(copy(target := np.zeros(source.shape), source), source.shape)
        assert_array_equal(target, source)
        with pytest.raises(lc.CompileError, match="read-only"):
            double(source)


def test_a_read_only_array_is_an_input_and_never_an_output(run):
    fixed, free = np.frombuffer(np.arange(4.0).tobytes()), np.zeros(4)
    run(copy(free, fixed), 4)
    with pytest.raises(lc.CompileError, match=r"`target`.*read-only"):
        copy(fixed, free)
    for write in (lambda v: v.fill(1), lambda v: v.copy_from(free), lambda v: v.__setitem__(0, 1)):
        with pytest.raises(ValueError, match="read-only"):
            write(lc.view(fixed))
    assert free.tolist() == fixed.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("shift", [0, 1])
def test_overlapping_arguments_share_their_memory(run, shift):
    @lc.kernel
    def smear(a, b):
        for i in range(len(a)):
            before = b[0]
            a[i] = b[i] + before + 1

    array, expected = np.arange(9), np.arange(9)
    run(smear(array[shift:], array), 1)
    smear.function(expected[shift:], expected)
    assert_array_equal(array, expected)


def test_structured_arrays_and_their_fields(run):
    @lc.kernel
    def grow(records):
        record = records[lc.dispatch_id().x]
        record.mass += record.flag * record.kind

    records = np.array([(1, 0.5, -3), (2, 1.5, 4)], PADDED)
    run(grow(records), 2)
    run(double(records["kind"]), 2)
    assert records.tolist() == [(1, -2.5, -6), (2, 9.5, 8)]


def test_a_struct_buffer_goes_to_numpy_and_back(device):
    first = device.create_buffer(Particle, 2)
    first[1] = Particle(lc.float3(1, 2, 3), 4)
    second, third = device.from_numpy(first.numpy(), Particle), device.create_buffer(Particle, 2)
    device.run(copy(third, second).dispatch(2))
    assert (tuple(third[1].position), third[1].age) == ((1, 2, 3), 4)


def test_a_memory_map_writes_its_file(run, tmp_path):
    np.arange(5, dtype="i4").tofile(path := tmp_path / "numbers")
    run(double(mapped := np.memmap(path, "i4", "r+")), 5)
    mapped.flush()
    assert np.fromfile(path, "i4").tolist() == [0, 2, 4, 6, 8]
    with pytest.raises(lc.CompileError, match="read-only"):
        double(np.memmap(path, "i4", "r"))


REFUSED = {
    "unaligned": (np.zeros(17, "u1")[1:].view("f4"), "aligned"),
    "packed field": (np.zeros(4, "u1,f4")["f1"], "aligned"),
    "packed records": (np.zeros(4, "u1,f4"), "align"),
    "byte-swapped": (np.zeros(4, np.dtype("f4").newbyteorder()), "byte.?order|byte-swapped"),
    "complex": (np.zeros(4, np.clongdouble), "complex"),
    "objects": (np.array([1, None]), "object"),
    "dates": (np.zeros(4, "M8[s]"), "datetime"),
    "masked": (np.ma.masked_less(np.arange(4.0), 2), "mask"),
}


@pytest.mark.parametrize(("array", "cause"), REFUSED.values(), ids=REFUSED)
def test_an_unusable_array_is_refused_with_the_cause(array, cause):
    if cause == "complex" and array.itemsize == 16:
        pytest.skip("a long double is an f64 here")
    with pytest.raises((TypeError, ValueError), match=cause):
        copy(array, array)


@pytest.mark.parametrize("name", ["unaligned", "byte-swapped"])
def test_from_numpy_converts_what_a_kernel_cannot_take(device, name):
    array = REFUSED[name][0]
    array[:] = [1, 2, 3, 4.5]
    assert list(device.from_numpy(array, lc.f32)) == [1, 2, 3, 4.5]


def test_a_mask_is_never_dropped_silently(device):
    masked = REFUSED["masked"][0]
    for take in (device.from_numpy, lc.view, device.create_buffer(lc.f64, 4).copy_from):
        with pytest.raises(TypeError, match="mask"):
            take(masked)


def test_length_shape_and_negative_indices(device):
    @lc.kernel
    def measure(out, grid):
        i = lc.dispatch_id().x
        rows, columns = grid.shape
        out[i] = (len(grid), rows * 10 + columns, grid[-1, -i - 1], grid[i - 3][-4])

    out = device.create_buffer(lc.int4, 2)
    device.run(measure(out, device.from_numpy(np.arange(12).reshape(3, 4))).dispatch(2))
    assert out.numpy().tolist() == [[3, 34, 11, 0], [3, 34, 10, 4]]


SLICES = {
    "row": lambda a, i: a[i],
    "column": lambda a, i: a[:, i],
    "tail": lambda a, i: a[1, i:],
    "window past both ends": lambda a, i: a[2][i - 2 : i + 3],
    "backward": lambda a, i: a[i, i::-2],
    "twice": lambda a, i: a[::-1][i][1:][::2],
    "chosen": lambda a, i: a[0, :i] if i % 2 else a[1, i:],
}


@pytest.mark.parametrize("part", SLICES.values(), ids=SLICES)
def test_rows_and_slices_in_a_kernel(device, each, part):
    def digest(values):
        total = len(values)
        for value in values:
            total = total * 3 + value
        return total

    array = np.arange(81).reshape(9, 9)
    buffer = device.from_numpy(array)
    assert each(lambda i: digest(part(buffer, i)), range(9)) == [digest(part(array, i)) for i in range(9)]


def test_a_function_writes_through_a_row(device):
    @lc.func
    def accumulate(row):
        for j in range(1, len(row)):
            row[j] += row[j - 1]

    array = np.arange(45).reshape(9, 5)
    grid = device.from_numpy(array)
    device.run(lc.kernel(lambda rows: accumulate(rows[lc.dispatch_id().x]))(grid).dispatch(9))
    assert_array_equal(grid.numpy(), array.cumsum(axis=1))


@pytest.mark.parametrize(
    ("part", "type"),
    [
        (lambda a: a[:, :3], lc.float3),
        (lambda a: a[::-2], lc.float4),
        (lambda a: a.ravel(), lc.float2),
        (lambda a: a.reshape(3, 3, 4), lc.float4),
        (lambda a: a.reshape(9, 2, 2).mT, lc.float2x2),
    ],
)
def test_view_regroups_without_a_copy(run, part, type):
    array, expected = (np.arange(36, dtype="f4").reshape(9, 4) for _ in range(2))
    view = lc.view(part(array), type)
    run(double(view), view.shape)
    part(expected)[...] *= 2
    assert_array_equal(array, expected)


def test_view_of_a_buffer_as_its_numbers(device):
    points = device.from_numpy(np.arange(6).reshape(2, 3), lc.float3)
    device.run(double(lc.view(points, lc.f32)[:, 1]).dispatch(2))
    assert points.numpy().tolist() == [[0, 2, 2], [3, 8, 5]]


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((4, 3)), "float64.*float32"),
        (np.zeros((4, 2), "f4"), r"shape must end in \(3,\)"),
        (np.zeros((4, 3), "f4", order="F"), "adjacent"),
        (np.zeros(12, "f4")[::2], "adjacent"),
        ([1.0, 2.0, 3.0], "NumPy array"),
    ],
)
def test_view_refuses_what_would_need_a_copy(array, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        lc.view(array, lc.float3)


def test_indices_past_two_to_the_31(compiled_device):
    width, height = 1 << 16, (1 << 15) + 1

    @lc.kernel
    def mark(data):
        p = lc.dispatch_id()
        if p.y % (height // 2) == 0:  # so that few pages are touched
            data[lc.i64(p.y) * width + p.x] = p.x % 251 + p.y // (height // 2)

    data = compiled_device.create_buffer(lc.u8, width * height)
    compiled_device.run(mark(data).dispatch(width, height))
    for step, y in enumerate([0, height // 2, height - 1]):
        assert_array_equal(data[y * width : (y + 1) * width].numpy(), np.arange(width) % 251 + step)
    with pytest.raises(lc.CompileError, match=r"(?s)2\^31.*lc\.i64"):
        double(data)


def test_reshape_is_a_view(device):
    grid = device.from_numpy(np.arange(24.0).reshape(3, 4, 2), lc.double2)
    grid[1:].reshape(-1)[5] = lc.double2(-1)
    assert grid[2, 1].x == -1
    assert_array_equal(grid.reshape((2, 6)).numpy(), grid.numpy().reshape(2, 6, 2))
    with pytest.raises(ValueError, match="gaps"):
        grid[:, :2].reshape(-1)
    with pytest.raises(ValueError, match="cannot reshape"):
        grid.reshape(5, -1)
