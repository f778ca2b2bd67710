"""Atomics, alone and under contention."""

import functools
import math
import operator

import numpy as np
import pytest

import luisa_lang as lc

INTEGERS = ["i4", "u4", "i8", "u8"]
ORDERS = ["relaxed", "acquire", "release", "acq_rel", "seq_cst"]
SCOPES = ["block", "device", "system"]
UPDATES = {lc.atomic_add: operator.add, lc.atomic_sub: operator.sub, lc.atomic_min: min, lc.atomic_max: max}
BITWISE = {lc.atomic_and: operator.and_, lc.atomic_or: operator.or_, lc.atomic_xor: operator.xor}


@lc.struct
class Tally:
    flag: lc.u8
    count: int
    total: lc.double2
    bins: lc.Array[lc.u32, 4]


@pytest.fixture
def threads(device):
    return 101 if device.name == "python" else 200_003


def updates_for(dtype):
    return UPDATES | BITWISE if dtype in INTEGERS else UPDATES


@pytest.mark.parametrize("dtype", [*INTEGERS, "f4", "f8"])
def test_each_returns_the_old_value(device, dtype):
    updates = updates_for(dtype) | {lc.atomic_exchange: lambda old, new: new}

    @lc.kernel
    def apply(cells, operands, olds):
        i = lc.dispatch_id().x
        for k, atomic in lc.comptime(enumerate(updates)):
            olds[k, i] = atomic(cells, (k, i), operands[i])

    first, operands = np.random.default_rng(0).integers(-99, 99, (2, 21)).astype(dtype)
    cells, olds = (device.from_numpy(np.tile(row, (len(updates), 1))) for row in (first, first * 0))
    device.run(apply(cells, device.from_numpy(operands), olds).dispatch(21))
    assert (olds.numpy() == first).all()
    with np.errstate(over="ignore"):
        assert cells.numpy().tolist() == [list(map(update, first, operands)) for update in updates.values()]


@pytest.mark.parametrize("dtype", [*INTEGERS, "f4", "f8"])
def test_contention(device, threads, dtype):
    updates = updates_for(dtype)

    @lc.kernel
    def apply(cells, operands):
        i = lc.dispatch_id().x
        for k, atomic in lc.comptime(enumerate(updates)):
            atomic(cells, (k, 3), operands[i])  # one place for all
            if i % 5:
                atomic(cells, (k, i % 3), operands[i])

    operands, i = np.random.default_rng(1).integers(-40, 40, threads).astype(dtype), np.arange(threads)
    cells = device.from_numpy(np.full((len(updates), 4), 7, dtype))
    device.run(apply(cells, device.from_numpy(operands)).dispatch(threads))
    groups = [operands[(i % 3 == k) & (i % 5 != 0)].tolist() for k in range(3)] + [operands.tolist()]
    wanted = [[functools.reduce(update, group, 7) for group in groups] for update in updates.values()]
    if dtype[0] == "u":
        wanted = [[value % 2 ** (8 * int(dtype[1])) for value in row] for row in wanted]
    assert cells.numpy().tolist() == wanted


def test_tickets_are_all_different(device, threads):
    @lc.kernel
    def draw(counters, tickets):
        i = lc.dispatch_id().x
        tickets[0, i] = lc.atomic_add(counters, 0, 1)
        tickets[1, i] = lc.atomic_exchange(counters, 1, i + 1)

    counters, tickets = device.create_buffer(lc.i32, 2), device.create_buffer(lc.i32, (2, threads))
    device.run(draw(counters, tickets).dispatch(threads))
    for row, last in zip(tickets.numpy(), counters.numpy(), strict=True):
        assert np.array_equal(np.sort([*row, last]), np.arange(threads + 1))


@pytest.mark.parametrize("kind", [lc.i32, lc.u64, lc.f32, lc.f64], ids=lambda kind: kind.__name__)
def test_a_loop_of_compare_exchange(device, threads, kind):
    @lc.kernel
    def add_three(cells):
        slot = lc.dispatch_id().x % len(cells)
        expected = lc.atomic_load(cells, slot)
        while (seen := lc.atomic_compare_exchange(cells, slot, expected, expected + 3)) != expected:
            expected = seen

    cells, count = device.create_buffer(kind, 7), min(threads, 20_000)
    device.run(add_three(cells).dispatch(count))
    assert np.array_equal(cells.numpy(), 3 * np.bincount(np.arange(count) % 7))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_nan(device, dtype):
    @lc.kernel
    def apply(cells, nan):
        lc.atomic_min(cells, 0, nan[0])
        lc.atomic_max(cells, 1, nan[0])
        lc.atomic_min(cells, 2, 2)
        lc.atomic_max(cells, 3, -2)
        lc.atomic_compare_exchange(cells, 4, nan[0], 5)  # compares bits
        lc.atomic_compare_exchange(cells, 5, 0.0, 5)

    cells = device.from_numpy(np.array([2, 2, math.nan, math.nan, math.nan, -0.0], dtype))
    device.run(apply(cells, device.from_numpy(np.array([math.nan], dtype))).dispatch(1))
    assert cells.numpy().tolist() == [2, 2, 2, -2, 5, 0]


def test_vectors_fields_and_elements(device, threads):
    @lc.func
    def count(tally, i):
        lc.atomic_add(tally, "count", 1)
        lc.atomic_add(tally.bins, i % 4, 1)

    @lc.kernel
    def gather(tallies, grid):
        i = lc.dispatch_id().x
        count(tallies[1], i)
        lc.atomic_add(tallies[1], "total", lc.double2(1, i))
        lc.atomic_max(tallies[0].total, "y", i)
        lc.atomic_sub(grid, lc.int2(i % 2, -1), (1, 2, 3))
        lc.atomic_add(grid[0, 0], i % 3, 1)

    tallies, grid = device.create_buffer(Tally, 2), device.create_buffer(lc.int3, (2, 2))
    device.run(gather(tallies, grid).dispatch(threads))
    halves, thirds, quarters = (np.bincount(np.arange(threads) % n) for n in (2, 3, 4))
    assert tallies[0] == Tally(total=(0, threads - 1))
    assert tallies[1] == Tally(0, threads, (threads, threads * (threads - 1) // 2), quarters)
    assert np.array_equal(grid.numpy()[:, 1], -np.outer(halves, (1, 2, 3)))
    assert np.array_equal(grid.numpy()[:, 0], [thirds, [0, 0, 0]])


def test_the_old_vector_is_a_value(device):
    @lc.kernel
    def swap(cells):
        cells[1] = lc.atomic_exchange(cells, 0, cells[1])

    cells = device.from_numpy(np.float32([[1, 2], [3, 4]]), lc.float2)
    device.run(swap(cells).dispatch(1))
    assert cells.numpy().tolist() == [[3, 4], [1, 2]]


def test_on_locals_and_on_the_host(each):
    def results(n):
        tally = Tally(count=n)
        olds = [lc.atomic_add(tally, "count", 2), lc.atomic_compare_exchange(tally.bins, n, 0, 9)]
        return [*olds, tally.count, lc.atomic_load(tally.bins, n)]

    assert each(results, [1, 3], out=lc.int4) == [[1, 0, 3, 9], [3, 0, 5, 9]]
    array = np.arange(4)
    assert lc.atomic_add(array, -1, 10) == 3 and array.tolist() == [0, 1, 2, 13]


def test_every_order_and_scope(device):
    @lc.kernel
    def apply(cells):
        for scope in SCOPES:
            for order in ORDERS:
                lc.atomic_add(cells, 0, 1, order=order, scope=scope)
                lc.atomic_compare_exchange(cells, 1, 0, 5, order=order, scope=scope)
                if order not in ("acquire", "acq_rel"):
                    lc.atomic_store(cells, 2, 6, order=order, scope=scope)
                if order not in ("release", "acq_rel"):
                    lc.atomic_max(cells, 3, lc.atomic_load(cells, 2, order=order, scope=scope))
                if order != "relaxed":
                    lc.fence(order, scope)

    cells = device.create_buffer(lc.i32, 4)
    device.run(apply(cells).dispatch(32))  # one block, so that every scope covers all
    assert cells.numpy().tolist() == [32 * 15, 5, 6, 6]


def test_a_lock_guards_plain_stores(device, threads):
    @lc.kernel
    def locked(locks, totals):
        slot, is_done = lc.dispatch_id().x % 3, False
        while not is_done:
            if lc.atomic_compare_exchange(locks, slot, 0, 1, order="acquire") == 0:
                totals[slot] += 1
                lc.atomic_store(locks, slot, 0, order="release")
                is_done = True

    count = min(threads, 6000)
    locks, totals = device.create_buffer(lc.i32, 3), device.create_buffer(lc.i32, 3)
    device.run(locked(locks, totals).dispatch(count))
    assert np.array_equal(totals.numpy(), np.bincount(np.arange(count) % 3))


def test_a_loop_that_only_spins_warns():
    @lc.kernel
    def spin(lock):
        while lc.atomic_compare_exchange(lock, 0, 0, 1) != 0:
            pass

    with pytest.warns(lc.KernelWarning, match="lockstep"):
        spin(np.zeros(1, "i4"))


@pytest.mark.parametrize(
    ("function", "error", "text"),
    [
        (lambda t: lc.atomic_add(t[0].count, 0, 1), TypeError, "then a key"),
        (lambda t: lc.atomic_add(t, 0, 1), TypeError, "name a field"),
        (lambda t: lc.atomic_add(t[0], "cuont", 1), AttributeError, "no field `cuont`"),
        (lambda t: lc.atomic_add(t[0], "flag", 1), TypeError, "32 or 64 bits"),
        (lambda t: lc.atomic_or(t[0], "total", 1), TypeError, "an integer type"),
        (lambda t: lc.atomic_add(t[0], "count", lc.int2()), TypeError, "expected a number"),
        (lambda t: lc.atomic_add(t[0].bins, t[0].count + 4, 1), IndexError, "index 4 is out of range"),
        (lambda t: lc.atomic_add(t[0], "count", 1, order="strong"), ValueError, "relaxed, acquire"),
        (lambda t: lc.atomic_load(t[0], "count", order="release"), ValueError, "not 'release'"),
        (lambda t: lc.fence(scope="warp"), ValueError, "block, device, system"),
    ],
)
def test_mistakes(device, function, error, text):
    @lc.kernel
    def apply(tallies):
        function(tallies)

    with pytest.raises(error, match=text):
        device.run(apply(device.create_buffer(Tally, 1)).dispatch(1))
