"""Accesses that a back end makes together: a record's fields, and on a GPU those of neighbouring threads."""

import re

import numpy as np
import pytest

import luisa_lang as lc
from lowering.analysis.facts import LARGE
from lowering.backends.cuda import numba_adapter
from lowering.backends.cuda.backend import BACKEND as CUDA
from lowering.backends.simt.coarsening import coarsen
from lowering.program import Program


def values(shape, dtype="f4", seed=0):
    return np.random.default_rng(seed).integers(1, 50, shape).astype(dtype)


@pytest.mark.parametrize(
    ("type", "length", "fields", "width"),
    [
        (lc.f32, 3, (0, 1, 2), None),
        (lc.f32, 3, (0, 1, 2), 64),
        (lc.f32, 4, (1, 3), 32),
        (lc.f32, 2, (1,), 4),
        (lc.f32, 7, (0, 2, 3, 6), 16),
        (lc.f32, 9, (0, 1, 8), 8),
        (lc.f64, 3, (0, 1, 2), 32),
        (lc.u8, 3, (0, 1, 2), 64),
        (lc.i16, 4, (0, 1, 2), 2),
    ],
)
@pytest.mark.parametrize("every", [1, 3])
def test_only_the_named_fields_of_active_threads_change(
    compiled_device, settings, type, length, fields, width, every
):
    settings(simd_width=width)

    @lc.kernel
    def rotate(records):
        i = lc.dispatch_id().x
        if lc.comptime(every == 1) or i % every != 1:
            old = [records[i][field] for field in fields]
            for field, value in zip(fields, [*old[1:], old[0]]):
                records[i][field] = value + 1

    array = values((150, length), type)
    records = compiled_device.from_numpy(array, lc.Vector[type, length])
    compiled_device.run(rotate(records).dispatch(141))
    rows = [i for i in range(141) if i % every != 1]
    array[np.ix_(rows, fields)] = array[np.ix_(rows, np.roll(fields, -1))] + 1
    assert np.array_equal(records.numpy(), array)


@pytest.mark.parametrize("length", [2, 3, 4])
@pytest.mark.parametrize("first", [0, 1])
def test_vector_atomics_at_any_alignment(compiled_device, length, first):
    @lc.kernel
    def scatter(cells, addends, grid):
        i = lc.dispatch_id().x
        lc.atomic_add(grid, cells[i], addends[i])

    type, cells, addends = lc.Vector[lc.f32, length], values(1000, "i4"), values((1000, length))
    flat = compiled_device.create_buffer(lc.f32, 50 * length + 1)
    grid = lc.view(flat[first : first + 50 * length], type)
    compiled_device.run(
        scatter(compiled_device.from_numpy(cells), compiled_device.from_numpy(addends, type), grid).dispatch(
            1000
        )
    )
    expected = np.zeros((50, length), "f4")
    np.add.at(expected, cells, addends)
    assert np.array_equal(grid.numpy(), expected)


def test_a_store_is_seen_through_an_overlapping_argument(compiled_device):
    @lc.kernel
    def twice(source, target):
        i = lc.dispatch_id().x
        target[i] = source[i] + 1
        target[i] = source[i] * 2

    a, b = compiled_device.from_numpy(values(100)), compiled_device.create_buffer(lc.f32, 100)
    compiled_device.run([twice(a, b).dispatch(100), twice(a, a).dispatch(100)])
    assert np.array_equal(b.numpy(), 2 * values(100)) and np.array_equal(a.numpy(), 2 * values(100) + 2)


@pytest.fixture
def coarse(compiled_device, monkeypatch, settings):
    """Runs a command, and gives how many neighbours each GPU thread takes. The CPU runs that form too."""

    def run(command):
        compiled, facts = command.bound.compiled, command.facts(CUDA)
        factor = command.code(CUDA).form.threads[0]
        with monkeypatch.context() as patch:
            if compiled_device.name == "cpu" and factor > 1:
                settings(simd_width=1)
                entry, _ = coarsen(compiled.program.lower(facts), facts)
                patch.setattr(Program, "lower", lambda *_: entry)
            compiled_device.run(command)
        return factor

    return run


def saxpy(x, y):
    i = lc.dispatch_id().x
    y[i] += 2 * x[i]


@pytest.mark.parametrize(("dtype", "factor"), [("f4", 4), ("f8", 2), ("u1", 4)])
@pytest.mark.parametrize("size", [LARGE, LARGE + 1, LARGE + 3])
def test_neighbours_share_a_gpu_thread(compiled_device, coarse, dtype, factor, size):
    x, y = values(LARGE + 8, dtype), values(LARGE + 8, dtype, seed=1)
    result = compiled_device.from_numpy(y)
    assert coarse(lc.kernel(saxpy)(compiled_device.from_numpy(x), result).dispatch(size)) == factor
    y[:size] += 2 * x[:size]
    assert np.array_equal(result.numpy(), y)


def test_an_unaligned_array_keeps_a_thread_for_each_element(compiled_device, coarse):
    x, y = compiled_device.from_numpy(values(LARGE + 1)), compiled_device.create_buffer(lc.f32, LARGE)
    assert coarse(lc.kernel(saxpy)(x[1:], y).dispatch(LARGE)) == 1
    assert np.array_equal(y.numpy(), 2 * values(LARGE + 1)[1:])


def test_neighbours_part_at_a_guard_and_choose_alone(compiled_device, coarse):
    @lc.kernel
    def edges(old, new):
        x, y = lc.dispatch_id().xy
        if x < 2 or x >= old.shape[1] - 5 or y == 0:
            return
        slope = old[y, x + 5] - old[y - 1, x - 2]
        new[y, x] = slope if slope > 0 else x + lc.thread_id().x

    old, new = values((512, 516)), compiled_device.create_buffer(lc.f32, (512, 516))
    assert coarse(edges(compiled_device.from_numpy(old), new).dispatch(516, 512)) == 4
    expected, slope, x = np.zeros_like(old), old[1:, 7:] - old[:-1, :-7], np.arange(2, 511)
    expected[1:, 2:-5] = np.where(slope > 0, slope, x + x % 256)
    assert np.array_equal(new.numpy(), expected)


@pytest.mark.parametrize("bad", [6, LARGE + 1])
def test_a_fault_names_the_thread_and_not_its_group(compiled_device, coarse, bad):
    @lc.kernel
    def verify(x, y):
        i = lc.dispatch_id().x
        y[i] = x[i]
        assert x[i] > 0

    x = compiled_device.from_numpy(np.float32(np.arange(LARGE + 2) != bad))
    command = verify(x, compiled_device.create_buffer(lc.f32, len(x))).dispatch(len(x))
    assert command.code(CUDA).form.threads == (4, 1)
    with pytest.raises(AssertionError, match=rf"thread \({bad}, 0, 0\)"):
        coarse(command)


@pytest.mark.skipif(not numba_adapter.can_compile(), reason="needs NVVM")
def test_the_ptx_has_sixteen_byte_accesses():
    cpu = lc.Device("cpu")
    command = lc.kernel(saxpy)(*(cpu.create_buffer(lc.f32, LARGE) for _ in "xy")).dispatch(LARGE)
    cpu.run(command)
    ptx = command.code(CUDA).assembly()
    assert sorted(re.findall(r"(\w+\.global\S*)\.v4", ptx)) == sorted(
        ["ld.global", "ld.global.nc", "st.global"]
    )


@lc.kernel
def tally(image, counts, sums):
    x, y = lc.dispatch_id().xy
    if image[y, x] != 7:
        lc.atomic_add(counts, image[y, x], 1)
        lc.atomic_add(sums, y % 3, lc.float2(image[y, x] % 2, 1))


@pytest.mark.parametrize("shape", [(1, LARGE + 77), (1027, 259), (67, 4099)])
def test_blocks_add_up_small_arrays_in_shared_memory(compiled_device, shape):
    image = values(shape, "i4")
    counts, sums = compiled_device.from_numpy(np.ones(100, "i4")), compiled_device.create_buffer(lc.float2, 3)
    command = tally(compiled_device.from_numpy(image), counts[::2], sums).dispatch(shape[::-1])
    compiled_device.run(command)
    assert len(command.code(CUDA).form.shared) == 2
    expected = np.ones(100, "i4")
    expected[::2] += np.bincount(image[image != 7], minlength=50)
    assert np.array_equal(counts.numpy(), expected)
    kept = [image[row::3][image[row::3] != 7] for row in range(3)]
    assert sums.numpy().tolist() == [[(part % 2).sum(), len(part)] for part in kept]


def test_a_fault_among_such_sums_names_its_thread(compiled_device):
    image = compiled_device.create_buffer(lc.i32, (600, 600))
    image[77, 333] = 50
    counts, sums = compiled_device.create_buffer(lc.i32, 50), compiled_device.create_buffer(lc.float2, 3)
    with pytest.raises(IndexError, match=r"thread \(333, 77, 0\)"):
        compiled_device.run(tally(image, counts, sums).dispatch(600, 600))


def test_an_index_whose_stride_wraps_to_a_small_one(compiled_device):
    @lc.kernel
    def one(x, out):
        i = lc.dispatch_id().x
        index = i * (2**30 + 1) - (2**30 + 1) * lc.i32(5)
        if 0 <= index < len(x):
            out[i] = x[index]

    out = compiled_device.create_buffer(lc.f32, 16)
    compiled_device.run(one(compiled_device.from_numpy(np.float32([7, 1, 1, 1, 8])), out).dispatch(16))
    assert {i: value for i, value in enumerate(out.numpy()) if value} == {5: 7, 9: 8}


@pytest.mark.parametrize(
    "index",
    [
        lambda i, n: min(max(i - 3, 0), n - 1),
        lambda i, n: (i + 70) % n,
        lambda i, n: i - 40,
        lambda i, n: i if i % 50 else 0,
        lambda i, n: i & 0xF7,
    ],
)
@pytest.mark.parametrize("width", [8, 64])
def test_an_index_that_is_linear_but_for_edges(compiled_device, settings, index, width):
    settings(simd_width=width)

    @lc.kernel
    def move(source, target):
        i = lc.dispatch_id().x
        if i != 200:
            target[(i + 9) % len(target)] = source[index(i, len(source))]

    source, target = values((300, 3)), compiled_device.create_buffer(lc.float3, 300)
    compiled_device.run(move(compiled_device.from_numpy(source, lc.float3), target).dispatch(300))
    expected = source[[index(i, 300) for i in range(300)]] * (np.arange(300) != 200)[:, None]
    assert np.array_equal(target.numpy(), np.roll(expected, 9, axis=0))
