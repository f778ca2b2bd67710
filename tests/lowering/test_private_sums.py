"""On the CPU, each worker adds to its own copy of an array that a kernel only adds to."""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang.runtime.devices.cpu import CpuStream

COUNT, BINS = 1 << 17, 24
CPU = lc.Device("cpu")
KEYS = np.random.default_rng(0).integers(0, BINS, COUNT, "i4")
AMOUNTS = np.random.default_rng(1).integers(1, 9, COUNT, "i4")  # their sums are exact in any order
SUMS = np.bincount(KEYS, AMOUNTS).astype("i4")


@lc.kernel
def scatter(bins, keys, amounts):
    i = lc.dispatch_id().x
    lc.atomic_add(bins, keys[i], amounts[i])


@pytest.fixture
def run(monkeypatch):
    """`run(bound)` dispatches, and says whether there were private copies."""
    launches, original = [], CpuStream._run_with_private_sums

    def counting(*arguments):
        launches.append(None)
        return original(*arguments)

    def dispatch(bound, count=COUNT):
        launches.clear()
        CPU.run(bound.dispatch(count))
        return bool(launches)

    monkeypatch.setattr(CpuStream, "_run_with_private_sums", counting)
    return dispatch


@pytest.fixture
def threads():
    before = numba.get_num_threads()
    yield numba.set_num_threads
    numba.set_num_threads(before)


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "f4", "f8"])
def test_sums_are_added_to_what_is_there(run, dtype):
    bins = np.arange(BINS + 1, dtype=dtype)
    for times in (1, 2):
        assert run(scatter(bins, KEYS, AMOUNTS.astype(dtype)))
        assert np.array_equal(bins, np.arange(BINS + 1) + times * np.append(SUMS, 0))


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8"])
def test_integers_wrap(run, dtype):
    limits = np.iinfo(dtype)
    amounts = np.random.default_rng(2).integers(limits.min, limits.max, COUNT, dtype)
    bins, expected = np.zeros((2, BINS), dtype)
    np.add.at(expected, KEYS, amounts)
    assert run(scatter(bins, KEYS, amounts))
    assert np.array_equal(bins, expected)


@pytest.mark.parametrize(("count", "is_private"), [(8191, False), (8192, True), (8193, True)])
def test_all_threads_may_add_to_one_place(run, count, is_private):
    bins = np.zeros(1, "i4")
    assert run(scatter(bins, np.zeros_like(KEYS), AMOUNTS), count) == is_private
    assert bins[0] == AMOUNTS[:count].sum()


@pytest.mark.parametrize(("vector", "length"), [(lc.float3, 3), (lc.float4, 4)])
def test_vectors(run, vector, length):
    bins, factors = np.ones((BINS, length), "f4"), np.arange(length)
    amounts = np.outer(AMOUNTS, factors).astype("f4")
    assert run(scatter(lc.view(bins, vector), KEYS, lc.view(amounts, vector)))
    assert np.array_equal(bins, 1 + np.outer(SUMS, factors))


@lc.struct
class Cell:
    flag: lc.u8
    count: lc.i32
    mass: lc.f32
    heat: lc.f32
    energy: lc.f64


@pytest.mark.parametrize(
    ("fields", "is_private"),
    [("mass heat", True), ("count", True), ("energy", True), ("count mass", False), ("mass energy", False)],
)
def test_fields_of_structs(run, fields, is_private):
    @lc.kernel
    def deposit(cells, keys, amounts):
        i = lc.dispatch_id().x
        for name in lc.comptime(fields.split()):
            lc.atomic_add(cells[keys[i]], name, amounts[i])

    # The other fields and the padding are NaNs, which an addition of zero would change.
    memory, expected = np.full((2, BINS * lc.sizeof(Cell) // 4), 0x7F800001, "u4")
    for name in fields.split():
        memory.view(Cell)[name], expected.view(Cell)[name] = 1, 1 + SUMS
    assert run(deposit(lc.view(memory.view(Cell), Cell), KEYS, AMOUNTS)) == is_private
    assert np.array_equal(memory, expected)


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[1:5, 2:8],
        lambda a: a[::3, 1::2],
        lambda a: a[:6, 3:7].T,
        lambda a: a[8:4:-1, ::-2],
        lambda a: a[::-2, ::-3].T,
    ],
    ids=["inner", "strided", "transposed", "reversed", "all three"],
)
@pytest.mark.parametrize("gap", [0x80000000, 0x7F800001], ids=["minus zero", "signalling NaN"])
def test_the_gaps_of_a_view_keep_their_bits(run, view, gap):
    @lc.kernel
    def scatter_2d(bins, keys, amounts):
        i = lc.dispatch_id().x
        lc.atomic_add(bins, divmod(keys[i], 6), amounts[i])

    memory, expected = np.full((2, 12, 12), gap, "u4")
    view(memory.view("f4"))[:], view(expected.view("f4"))[:] = 1, 1 + SUMS.reshape(4, 6)
    assert run(scatter_2d(view(memory.view("f4")), KEYS, AMOUNTS))
    assert np.array_equal(memory, expected)


@lc.kernel
def add_and_subtract(first, second, keys, amounts):
    i = lc.dispatch_id().x
    lc.atomic_add(first, keys[i], 3 * amounts[i])
    lc.atomic_sub(second, keys[i], amounts[i])


@pytest.mark.parametrize("dtype", ["u4", "f8"])
def test_two_arrays_and_subtraction(run, dtype):
    first, second = np.zeros(BINS, "i4"), np.full(BINS, 10**6, dtype)
    assert run(add_and_subtract(first, second, KEYS, AMOUNTS))
    assert np.array_equal(first, 3 * SUMS) and np.array_equal(second, 10**6 - SUMS)


@pytest.mark.parametrize(
    ("first", "second"), [(np.s_[:BINS], np.s_[5 : BINS + 5]), (np.s_[::2], np.s_[1::2])]
)
def test_overlapping_arguments(run, first, second):
    bins, expected = np.zeros((2, 2 * BINS), "i4")
    expected[first] += 3 * SUMS
    expected[second] -= SUMS
    run(add_and_subtract(bins[first], bins[second], KEYS, AMOUNTS))
    assert np.array_equal(bins, expected)


def test_a_thread_sees_its_addition_through_another_argument(run):
    @lc.kernel
    def count_and_look(counter, same, seen):
        lc.atomic_add(counter, 0, 1)
        seen[lc.dispatch_id().x] = lc.atomic_load(same, 0)

    counter, seen = np.zeros(1, "i4"), np.zeros(COUNT, "i4")
    assert not run(count_and_look(counter, counter[:], seen))
    assert seen.min() >= 1 and seen.max() == COUNT


def test_a_used_result_counts_all_workers(run):
    @lc.kernel
    def take_tickets(counter, tickets):
        tickets[lc.dispatch_id().x] = lc.atomic_add(counter, 0, 1)

    counter, tickets = np.int32([5]), np.zeros(COUNT, "i4")
    assert not run(take_tickets(counter, tickets))
    assert np.array_equal(np.sort(tickets), 5 + np.arange(COUNT))


@pytest.mark.parametrize("decorator", [lc.func, lc.trace])
def test_additions_in_a_helper_and_in_a_loop(run, decorator):
    @decorator
    def add(bins, key, amount):
        for _ in range(amount):
            lc.atomic_add(bins, key, 1)

    @lc.kernel
    def one_by_one(bins, keys, amounts):
        i = lc.dispatch_id().x
        lc.atomic_add(bins, keys[i], amounts[i])
        if keys[i] % 2:
            add(bins, keys[i], amounts[i])

    bins = np.zeros(BINS, "i4")
    run(one_by_one(bins, KEYS, AMOUNTS))
    assert np.array_equal(bins, SUMS * (1 + np.arange(BINS) % 2))


def test_nans_and_infinities_arrive_and_do_not_linger(run):
    keys, amounts, bins = KEYS.copy(), AMOUNTS.astype("f4"), np.zeros(BINS, "f4")
    ends = [0, 1, 2, 3, -1]  # so that different workers meet them
    keys[ends], amounts[ends] = [0, 1, 2, 3, 3], [np.nan, np.inf, -np.inf, np.inf, -np.inf]
    bins[4:6] = np.nan, np.inf
    assert run(scatter(bins, keys, amounts))
    special = [np.nan, np.inf, -np.inf, np.nan, np.nan, np.inf]
    np.testing.assert_array_equal(bins, [*special, *np.bincount(keys, amounts)[6:]])
    bins[:] = 0
    assert run(scatter(bins, KEYS, AMOUNTS.astype("f4")))
    assert np.array_equal(bins, SUMS)


def test_a_fault_leaves_nothing_for_the_next_launch(run):
    bins, keys = np.zeros(BINS, "i4"), KEYS.copy()
    run(scatter(bins, keys, AMOUNTS))
    keys[-1] = BINS
    with pytest.raises(IndexError, match=rf"thread \({COUNT - 1}, 0, 0\)"):
        run(scatter(bins, keys, AMOUNTS))
    bins[:], keys[-1] = 0, KEYS[-1]
    assert run(scatter(bins, keys, AMOUNTS))
    assert np.array_equal(bins, SUMS)


def test_python_threads_may_add_to_one_array():
    bins = np.zeros(BINS, "i4")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: CPU.run(scatter(bins, KEYS, AMOUNTS).dispatch(COUNT)), range(20)))
    assert np.array_equal(bins, 20 * SUMS)


@pytest.mark.parametrize("length", [BINS, 8192])
def test_one_worker(run, threads, length):
    bins = np.zeros(length, "i4")
    threads(1)
    run(scatter(bins, KEYS, AMOUNTS))
    assert np.array_equal(bins[:BINS], SUMS) and not bins[BINS:].any()


@pytest.mark.parametrize("order", [1, -1], ids=["more", "fewer"])
def test_the_number_of_workers_may_change(threads, order):
    bins = np.zeros(BINS, "i4")
    command = scatter(bins, KEYS, AMOUNTS).dispatch(COUNT)
    for count in [1, numba.get_num_threads()][::order]:
        threads(count)
        CPU.run(command)
    assert np.array_equal(bins, 2 * SUMS)
