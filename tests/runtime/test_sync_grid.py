"""`lc.sync_grid`, the barrier over a whole dispatch."""

import math
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import luisa_lang as lc

pytestmark = pytest.mark.waits

NOBODY = lc.i32(-1)


@lc.kernel
def rotate(values, steps, leaver, crasher):
    """Each value moves in place, from a thread that may be in any block."""
    (x, y, z), (width, height, _) = lc.dispatch_id(), lc.dispatch_size()
    i = x + width * (y + height * z)
    for step in range(steps):
        if step == steps - 1:
            if i == leaver:
                return
            assert i != crasher, "crashed"
        value = values[(i + len(values) // 3 + 1) % len(values)]
        lc.sync_grid()
        values[i] = value + 1
        lc.sync_grid()


def check_rotation(device, size, steps, leaver=NOBODY, crasher=NOBODY):
    start = np.arange(count := math.prod(size), dtype="i4") * 100
    values = device.from_numpy(start)
    command = rotate(values, lc.i32(steps), leaver, crasher).dispatch(size)
    device.run([command, command])  # each launch has a fresh barrier
    assert np.array_equal(values.numpy(), np.roll(start, -2 * steps * (count // 3 + 1)) + 2 * steps)


@pytest.mark.parametrize("size", [(1,), (37,), (5, 3, 2)], ids=str)
def test_each_barrier_of_a_loop_orders_all_threads(device, size):
    check_rotation(device, size, 3)


@pytest.mark.slow
def test_many_blocks_and_many_passes(compiled_device):
    check_rotation(compiled_device, (10_001,), 50)


@pytest.mark.parametrize("steps", [1, 3])
def test_a_thread_that_returns_early_is_a_fault(device, steps):
    with pytest.raises(RuntimeError, match=r"sync_grid(.|\n)*test_sync_grid\.py"):
        check_rotation(device, (37,), steps, leaver=lc.i32(36))
    check_rotation(device, (37,), 1)


def test_the_others_give_up_when_a_thread_faults(device):
    count = 37 if device.name == "python" else 1001
    with pytest.raises(AssertionError, match=r"crashed(.|\n)*In thread \(30, 0, 0\)"):
        check_rotation(device, (count,), 2, crasher=lc.i32(30))
    check_rotation(device, (37,), 1)


@pytest.mark.slow
def test_a_missed_barrier_is_a_fault_in_an_unchecked_kernel_too(device):
    @lc.kernel(checked=False)
    def skip():
        if lc.dispatch_id().x != 2:
            lc.sync_grid()

    with pytest.raises(RuntimeError, match="sync_grid"):
        device.run(skip().dispatch(5))


@pytest.mark.slow
def test_with_block_barriers_and_in_a_function(device):
    @lc.func
    def total_of(sums):
        lc.sync_grid()
        return sum(sums)

    @lc.kernel(block_size=8)
    def center(values, sums):
        i, in_block = lc.dispatch_id().x, lc.shared(lc.i32, 1)
        lc.atomic_add(in_block, 0, values[i])
        lc.sync_block()
        if lc.thread_id().x == 0:
            sums[lc.block_id().x] = in_block[0]
        values[i] -= total_of(sums)

    values = device.from_numpy(np.arange(40, dtype="i4"))
    device.run(center(values, device.create_buffer(lc.i32, 5)).dispatch(40))
    assert values.numpy().tolist() == [i - 780 for i in range(40)]


@lc.kernel
def count_all(count, seen):
    lc.atomic_add(count, 0, 1)
    lc.sync_grid()
    lc.atomic_min(seen, 0, count[0])


def counted(device, size):
    count, seen = device.create_buffer(lc.i32, 1), device.from_numpy([2**30], lc.i32)
    device.run(count_all(count, seen).dispatch(size))
    return seen[0]


def largest_size(device):
    with pytest.raises(ValueError, match="largest dispatch") as caught:
        counted(device, 2**24)
    return int(re.search(r"has ([\d,]+), not 16,777,216", str(caught.value))[1].replace(",", ""))


def test_a_dispatch_too_large_is_refused_with_the_largest_size(device):
    most = largest_size(device)
    with pytest.raises(ValueError, match=f"has {most:,}, not {most + 1:,}"):
        counted(device, most + 1)
    assert counted(device, 9) == 9


@pytest.mark.slow
def test_the_largest_size_runs(compiled_device):
    most = largest_size(compiled_device)
    assert counted(compiled_device, most) == most


def test_python_threads_each_fill_the_gpu(gpu):
    most = largest_size(gpu)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda size: counted(gpu, size), [most] * 30)) == [most] * 30


def test_where_it_is_refused():
    @lc.kernel
    def with_warps():
        lc.sync_grid()
        print(lc.warp_active_sum(1))

    with pytest.raises(lc.CompileError, match="cannot use warp operations"):
        with_warps()
    with pytest.raises(lc.CompileError, match="sync_grid"):
        lc.Compiler("cpp").compile(count_all, example_inputs=(np.zeros(1, "i4"), np.zeros(1, "i4")))
    with pytest.raises(RuntimeError, match="kernel"):
        lc.sync_grid()
