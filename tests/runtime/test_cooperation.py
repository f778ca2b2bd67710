"""Shared memory, barriers and warps."""

import numpy as np
import pytest

import luisa_lang as lc
from lowering.analysis.facts import NO_FACTS
from lowering.backends.cpu.backend import BACKEND as CPU
from lowering.backends.cuda import numba_adapter


def run(device, kernel, size, type=lc.i32, shape=None):
    out = device.create_buffer(type, shape or (size if isinstance(size, int) else size[::-1]))
    device.run(kernel(out).dispatch(size))
    return out.numpy()


def index_in_block(block):
    t = lc.thread_id()
    return t.x + block[0] * (t.y + block[1] * t.z)


@pytest.mark.parametrize(
    "block", [(1, 1, 1), (7, 1, 1), (32, 1, 1), (33, 1, 1), (16, 4, 1), (5, 3, 2), (64, 2, 1)]
)
def test_a_block_reverses_itself(device, block):
    threads = int(np.prod(block))

    @lc.kernel(block_size=block)
    def reverse(out):
        p, tile, t = lc.dispatch_id(), lc.shared(lc.int3, threads), index_in_block(block)
        tile[t] = p
        lc.sync_block()
        out[p.zyx] = tile[threads - 1 - t]

    size = (2 * block[0], 2 * block[1], block[2])
    positions = np.stack(np.indices(size[::-1])[::-1], axis=-1)
    assert np.array_equal(
        run(device, reverse, size, lc.int3), positions // block * block + block - 1 - positions % block
    )


def test_the_largest_block(compiled_device):
    @lc.kernel(block_size=1024)
    def rotate(out):
        tile, t = lc.shared(lc.i64, 1024), lc.thread_id().x
        tile[t] = lc.dispatch_id().x
        lc.sync_block()
        out[lc.dispatch_id().x] = tile[t - 1]

    expected = np.roll(np.arange(1 << 16).reshape(-1, 1024), 1, axis=1).ravel()
    assert np.array_equal(run(compiled_device, rotate, 1 << 16), expected)


@pytest.mark.parametrize("decorate", [lc.func, lc.trace, lambda function: function])
@pytest.mark.slow
def test_barriers_in_loops_and_helpers(device, decorate):
    @decorate
    def block_sum(value):
        scratch, t, stride = lc.shared(lc.i32, 64), lc.thread_id().x, 32
        scratch[t] += value  # each call starts from zeros
        while stride:
            lc.sync_block()
            if t < stride:
                scratch[t] += scratch[t + stride]
            stride //= 2
        lc.sync_block()
        return scratch[0]

    @lc.kernel(block_size=64)
    def sums(out):
        i, total = lc.dispatch_id().x, block_sum(1)
        for k in range(lc.block_id().x + 1):
            total += block_sum(i * k)
        out[i] = total + block_sum(2)

    blocks = np.arange(192).reshape(3, 64).sum(axis=1) * [0, 1, 3] + 192
    assert np.array_equal(run(device, sums, 192), np.repeat(blocks, 64))


def test_shared_atomics_and_a_helper_that_takes_the_array(device):
    @lc.func
    def count(bins, value):
        lc.atomic_add(bins, (value % 2, value % 3), 1.0)

    @lc.kernel(block_size=60)
    def histogram(out):
        bins, t = lc.shared(lc.f32, (2, 3)), lc.thread_id().x
        count(bins, t)
        lc.sync_block()
        if t < 6:
            lc.atomic_add(out, t, bins[t // 3, t % 3])

    assert run(device, histogram, 180, lc.f32, 6).tolist() == [30] * 6


def test_a_barrier_under_a_condition_that_all_share(device):
    @lc.kernel(block_size=64)
    def guarded(out):
        i, tile = lc.dispatch_id().x, lc.shared(lc.i32, 64)
        if i >= 64:  # the whole second block
            return
        tile[i] = i
        for _ in range(i // 64 + 2):
            lc.sync_block()
        out[i] = tile[63 - i]

    assert run(device, guarded, 128).tolist() == [*range(63, -1, -1), *[0] * 64]


def half_leave(t):
    if t % 2:
        return
    lc.sync_block()


def a_warp_skips(t):
    if t < 32:
        lc.sync_block()
    lc.sync_block()


def two_barriers(t):
    if t < 40:
        lc.sync_block()
    else:
        lc.sync_block()


def unequal_passes(t):
    for _ in range(1 + t // 63):
        lc.sync_block()


@pytest.mark.timeout(60)
@pytest.mark.parametrize("checked", [True, False])
@pytest.mark.parametrize("wrong", [half_leave, a_warp_skips, two_barriers, unequal_passes])
def test_a_barrier_that_only_some_reach_is_a_fault(device, wrong, checked):
    @lc.kernel(block_size=64, checked=checked)
    def kernel(out):
        wrong(lc.thread_id().x)
        out[lc.dispatch_id().x] = 1

    with pytest.raises(RuntimeError, match=rf"(?s)only some threads.*line \d+, in {wrong.__name__}"):
        run(device, kernel, 128)
    assert run(device, lc.kernel(lambda out: lc.atomic_store(out, 0, 5)), 1).tolist() == [5]


@pytest.mark.timeout(60)
def test_threads_that_wait_for_a_failed_one_give_up(device):
    @lc.kernel(block_size=64)
    def wait(out):
        done, t = lc.shared(lc.i32, 1), lc.thread_id().x
        if t == 40:
            done[0] = out[t + 1000] + 1
        lc.sync_block()
        while not done[0]:
            lc.sync_block()

    with pytest.raises(IndexError, match="index 1040"):
        run(device, wait, 64)


@pytest.mark.skipif(not numba_adapter.can_compile(), reason="needs NVVM")
@pytest.mark.parametrize(
    ("step", "may_wait"),
    [
        (lambda out: lc.sync_block() or out[0], True),
        (lambda out: lc.fence() or out[0], True),
        (lambda out: lc.atomic_add(out, 0, 0), True),
        (lambda out: lc.warp_active_sum(out[0]), True),
        (lambda out: (lc.atomic_add(out, 1, 1), out[0])[1], False),
    ],
)
def test_a_gpu_looks_for_faults_in_loops_that_may_wait(step, may_wait):
    @lc.kernel(block_size=64)
    def spin(out):
        while step(out) == 0:
            out[2] += 1

    assert ("ld.volatile" in spin(np.zeros(64, "i4")).assembly("cuda")) == may_wait


def test_limits_and_sizes_are_refused_with_the_fix(device):
    out = device.create_buffer(lc.i32, 1)
    with pytest.raises(
        ValueError, match=r"multiple of its block size \(256, 1, 1\), not \(1000, 1, 1\). Dispatch \(1024,"
    ):
        lc.kernel(lambda out: lc.sync_block())(out).dispatch(1000)
    with pytest.raises(lc.CompileError, match="whole warps"):
        lc.kernel(block_size=48)(lambda out: lc.atomic_store(out, 0, lc.warp_active_sum(1)))(out)

    @lc.kernel
    def large(out):
        out[0] = lc.shared(lc.f64, 7000)[5]

    with pytest.raises(lc.CompileError, match="at most 49,152 bytes"):
        large(out)
    with pytest.raises(lc.CompileError, match="compile time"):
        lc.kernel(lambda out: lc.shared(lc.f32, len(out)))(out)
    with pytest.raises(lc.CompileError, match="cannot be exported"):
        lc.Compiler("cpp").compile(lc.kernel(lambda: lc.sync_block()), name="waits")


@pytest.mark.parametrize("size", [1, 31, 32, 33, 64, 100, 257])
@pytest.mark.slow
def test_warp_operations_count_the_lanes_of_the_dispatch(device, size):
    @lc.kernel
    def operations(out):
        i = lc.dispatch_id().x
        v = i * 7 % 11 - 3
        results = (
            *(lc.warp_lane_id(), lc.warp_lane_count(), lc.warp_active_sum(v), lc.warp_prefix_sum(v)),
            *(lc.warp_active_min(v), lc.warp_active_max(v), lc.warp_read_lane(v, 0)),
            *(lc.warp_active_all(v > -3), lc.warp_active_any(i == 40), lc.warp_ballot(v > 0)),
        )
        for k, result in enumerate(results):
            out[i, k] = result

    expected = []
    for first in range(0, size, 32):
        ids = np.arange(first, min(first + 32, size))
        v = ids * 7 % 11 - 3
        ballot = sum(1 << lane for lane in range(len(v)) if v[lane] > 0)
        shared = [v.min(), v.max(), v[0], all(v > -3), 40 in ids, ballot]
        expected += [[lane, 32, v.sum(), v[:lane].sum(), *shared] for lane in range(len(v))]
    assert run(device, operations, size, lc.i64, (size, 10)).tolist() == expected


def test_a_warp_is_32_consecutive_threads_of_a_block_of_any_shape(device):
    @lc.kernel(block_size=(8, 8))
    def lanes(out):
        p = lc.dispatch_id()
        out[p.y, p.x] = lc.int2(lc.warp_lane_id(), lc.warp_active_sum(p.y))

    result = run(device, lanes, (16, 8), lc.int2)
    assert np.array_equal(result[:, 8:, 0], np.arange(64).reshape(8, 8) % 32)
    assert np.array_equal(result[:, 3, 1], [48] * 4 + [176] * 4)


@pytest.mark.parametrize("type", [lc.u8, lc.i16, lc.i64, lc.f32, lc.f64])
@pytest.mark.slow
def test_warps_give_the_same_bits_on_every_device(compiled_device, type):
    @lc.kernel(block_size=64)
    def operations(values, out):
        i = lc.dispatch_id().x
        v = values[i]
        mirrored, flag = lc.warp_read_lane((lc.Vector[type, 2](v, 1), i > 9), 31 - lc.warp_lane_id())
        if i % 5:
            out[i] = (lc.warp_active_sum(v), lc.warp_prefix_sum(v), lc.warp_active_min(v), mirrored.x + flag)

    values, results = np.random.default_rng(1).uniform(0, 200, 64), []
    for device in (lc.Device("python"), compiled_device):
        out = device.create_buffer(lc.Vector[type, 4], 64)
        device.run(operations(device.from_numpy(values, type), out).dispatch(64))
        results.append(out.numpy())
    assert np.array_equal(*results)


def test_lanes_meet_by_the_structure_of_the_program(device):
    @lc.kernel(block_size=32)
    def counts(out):
        lane, total = lc.warp_lane_id(), 0
        for k in range(4):
            if (lane + k) % 4 == 0:
                continue
            if lane < 8 * k:
                total += 1000 * lc.warp_active_sum(1)
                break
            total += lc.warp_active_sum(1)
        out[lane] = total + 100_000 * lc.warp_active_sum(lane % 2)

    expected, looping = np.full(32, 1_600_000), set(range(32))
    for k in range(4):
        present = {lane for lane in looping if (lane + k) % 4}
        leaving = {lane for lane in present if lane < 8 * k}
        expected[list(leaving)] += 1000 * len(leaving)
        expected[list(present - leaving)] += len(present - leaving)
        looping -= leaving
    assert np.array_equal(run(device, counts, 32), expected)


def test_a_loop_that_each_lane_leaves_in_its_own_time(device):
    @lc.kernel(block_size=64)
    def remaining(out):
        i = lc.dispatch_id().x
        n, total = i % 7, 0
        while n > 0:
            n -= 1
            for _ in range(i % 2 + 1):
                total += lc.warp_prefix_sum(1)
        out[i] = total

    expected = [
        sum(
            o % 7 > k and o % 2 >= j
            for k in range(i % 7)
            for j in range(i % 2 + 1)
            for o in range(i // 32 * 32, i)
        )
        for i in range(50)
    ]
    assert run(device, remaining, 50).tolist() == expected


@pytest.mark.parametrize(
    ("lane", "message"), [(32, "lane 32 is out of range"), (20, "lane 20 is not active")]
)
def test_reading_a_missing_lane_is_a_fault(device, lane, message):
    @lc.kernel
    def read(out):
        i = lc.dispatch_id().x
        out[i] = lc.warp_read_lane(i, lane + i * 0)

    with pytest.raises(IndexError, match=message):
        run(device, read, 10)


def test_the_cpu_keeps_its_vectors():
    @lc.kernel(block_size=64)
    def smooth(x):
        tile, t = lc.shared(lc.f32, 65), lc.thread_id().x
        tile[t] = lc.sqrt(x[lc.dispatch_id().x])
        lc.sync_block()
        x[lc.dispatch_id().x] = tile[t] + tile[t + 1]

    bound = smooth(np.zeros(64, "f4"))
    assert "llvm.sqrt.v32f32" in bound.compiled.code(CPU, NO_FACTS).llvm


def test_a_barrier_can_make_a_chosen_copy_stale(device):
    @lc.kernel(block_size=2)
    def stale(out):
        tile, t = lc.shared(lc.int2, 2), lc.thread_id().x
        chosen = tile[0] if t else lc.int2(1)
        lc.sync_block()
        if t == 0:
            tile[0].x = 5
        lc.sync_block()
        out[t] = chosen.x

    with pytest.raises(lc.CompileError, match=r"lc\.copy"):
        stale(device.create_buffer(lc.i32, 2))


def last_arm(lane):
    while True:
        if lane % 4 == lc.warp_active_min(lane % 4):
            together = lc.warp_active_sum(1)
            break
    return together, lc.warp_active_sum(1)


def arm_with_branches(lane):
    turn = 0
    while turn < 9:
        if lane % 4 == turn:
            if lane >= 0:
                together = lc.warp_active_sum(1)
            else:
                together = 0
            break
        turn += 1
    else:
        together = -1
    return together, lc.warp_active_sum(1)


def rest_of_the_body(lane):
    turn = -1
    while True:
        turn += 1
        if lane % 4 != turn:
            continue
        together = lc.warp_active_sum(1)
        break
    return together, lc.warp_active_sum(1)


def returning_arm(lane):
    def inner(turn):
        while True:
            if lane % 4 == turn:
                return lc.warp_active_sum(1)
            turn += 1

    return inner(0), lc.warp_active_sum(1)


def arm_on_the_line_of_its_test(lane):
    turn = 0
    while True:
        if lane % 4 == turn: together = lc.warp_active_sum(1); break  # noqa: E701, E702  # fmt: skip
        turn += 1
    return together, lc.warp_active_sum(1)


def loop_after_the_loop(lane):
    turn = 0
    while turn < lane % 4:
        turn += 1
    for _ in range(1):
        if lane < 99:
            return 8, lc.warp_active_sum(1)
    return 0, 0


@pytest.mark.parametrize(
    "function",
    [
        last_arm,
        arm_with_branches,
        rest_of_the_body,
        returning_arm,
        arm_on_the_line_of_its_test,
        loop_after_the_loop,
    ],
)
def test_an_arm_that_leaves_a_while_loop_runs_in_its_pass(device, function):
    @lc.kernel(block_size=32)
    def count(out):
        out[lc.warp_lane_id()] = function(lc.warp_lane_id())

    assert run(device, count, 32, lc.int2).tolist() == [[8, 32]] * 32


@pytest.mark.timeout(60)
def test_a_lock_released_before_break(device):
    @lc.kernel
    def count(out):
        while True:
            if lc.atomic_compare_exchange(out, 0, 0, 1, order="acquire") == 0:
                out[1] += 1
                lc.atomic_store(out, 0, 0, order="release")
                break

    assert run(device, count, 300, shape=2).tolist() == [0, 300]


def test_barriers_in_a_generator(device):
    def tiles(tile):
        for first in range(0, 128, 32):
            tile[lc.thread_id().x] = first + lc.thread_id().x
            lc.sync_block()
            yield tile
            lc.sync_block()

    @lc.kernel(block_size=32)
    def add_up(out):
        total = 0
        for tile in tiles(lc.shared(lc.i32, 32)):
            total += sum(tile)
            if total > 2000:
                break
        out[lc.dispatch_id().x] = total

    assert run(device, add_up, 32).tolist() == [sum(range(64))] * 32
