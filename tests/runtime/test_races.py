"""The "python" device reports data races, and only those."""

import numpy as np
import pytest

import luisa_lang as lc

PYTHON = lc.Device("python")


def line_of(kernel, offset):
    return f"line {kernel.function.__code__.co_firstlineno + offset}, in {kernel.__name__}"


def test_a_scatter_that_is_no_update(settings):
    @lc.kernel
    def deposit(grid, cells):
        cell = cells[lc.dispatch_id().x]
        grid[cell] = grid[cell] * grid[cell] + 1

    grid = np.zeros(4, "f4")
    PYTHON.run(deposit(grid, np.array([0, 3, 1])).dispatch(3))
    with pytest.raises(
        lc.DataRaceError, match=r"(?s)`grid`: thread \(0, 0, 0\).*atomic_add.*\(2, 0, 0\)"
    ) as caught:
        PYTHON.run(deposit(grid, np.array([2, 3, 2])).dispatch(3))
    assert str(caught.value).count(line_of(deposit, 3)) == 2
    settings(detect_races=False)
    PYTHON.run(deposit(grid, np.array([0, 0])).dispatch(2))
    assert grid[0] == 5


def test_what_an_update_adds_may_be_read_by_all():
    @lc.kernel
    def deposit(a, slots):
        a[slots[lc.dispatch_id().x]] += a[2]
        a[3 + lc.dispatch_id().x] = a[2]

    a = np.array([0, 0, 7, 0, 0, 0])
    PYTHON.run(deposit(a, np.array([0, 1, 0])).dispatch(3))
    assert a.tolist() == [14, 7, 7, 7, 7, 7]


def test_a_missing_barrier_names_both_lines():
    @lc.kernel(block_size=4)
    def shift(out, waits):
        tile, t = lc.shared(lc.i32, 4), lc.thread_id().x
        tile[t] = t
        if waits:
            lc.sync_block()
        out[t] = tile[(t + 1) % 4] + lc.block_id().x

    out = np.zeros(4, "i4")
    PYTHON.run(shift(out, True).dispatch(4))
    with pytest.raises(lc.DataRaceError, match="a shared array") as caught:
        PYTHON.run(shift(out, False).dispatch(4))
    assert line_of(shift, 3) in str(caught.value) and line_of(shift, 6) in str(caught.value)
    with pytest.raises(lc.DataRaceError, match="`out`"):  # a barrier does not order different blocks
        PYTHON.run(shift(out, True).dispatch(8))


def test_overlapping_arguments_and_captured_buffers():
    total = PYTHON.create_buffer(lc.i32, 1)

    @lc.kernel
    def shift(source, target):
        target[lc.dispatch_id().x] = source[lc.dispatch_id().x]

    @lc.kernel
    def reset_and_count():
        if lc.dispatch_id().x == 2:
            total[0] = 0
        lc.atomic_add(total, 0, 1)

    values = np.arange(5)
    for command in (shift(values[1:], values[:-1]).dispatch(4), reset_and_count().dispatch(3)):
        with pytest.raises(lc.DataRaceError):
            PYTHON.run(command)


def test_fields_atomics_and_locks_do_not_race():
    @lc.kernel
    def orderly(pairs, counter, lock, guarded):
        i = lc.dispatch_id().x
        pairs[i // 2][i % 2] = lc.atomic_add(counter, 0, 1)
        while True:
            if lc.atomic_compare_exchange(lock, 0, 0, 1, order="acquire") == 0:
                guarded[0] += i
                lc.atomic_store(lock, 0, 0, order="release")
                break

    pairs, numbers = PYTHON.create_buffer(lc.ubyte2, 3), [np.zeros(1, "i4") for _ in range(3)]
    PYTHON.run([orderly(pairs, *numbers).dispatch(6) for _ in range(2)])
    assert numbers[2][0] == 30


def test_threads_that_write_the_same_value_only_warn():
    @lc.kernel
    def flag(out, first):
        out[0] = max(lc.dispatch_id().x, first)

    out = np.zeros(1, "i4")
    with pytest.warns(lc.KernelWarning, match=r"data race on `out`.*test_races.py:\d+.*the same value"):
        PYTHON.run(flag(out, 5).dispatch(4))
    with pytest.raises(lc.DataRaceError):
        PYTHON.run(flag(out, 2).dispatch(4))


def test_a_swizzle_reads_only_its_own_components():
    @lc.kernel
    def mix(v, out):
        if lc.dispatch_id().x == 0:
            v[0].y = 5
        else:
            out[0] = v[0].z + v[0].xz.x + v[0].wz.x

    device = lc.Device("python")
    v, out = device.from_numpy(np.array([[1, 2, 3, 4]], "f4"), lc.float4), np.zeros(1, "f4")
    device.run(mix(v, out).dispatch(2))
    assert out[0] == 8 and v[0].y == 5
