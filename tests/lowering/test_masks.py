"""Accesses by some of a gang's lanes, on processors with mask registers and without."""

import ctypes
import mmap
import sys

import numpy as np
import pytest

import luisa_lang as lc
from lowering.backends.cpu import system

RANDOM = np.random.default_rng(0)


@pytest.fixture(params=[False, True], ids=["wide masks", "mask registers"])
def cpu(request, monkeypatch):
    monkeypatch.setattr(system, "has_mask_registers", lambda: request.param)
    return lc.Device("cpu")


def before_a_hole(array):
    """A copy that ends where a page begins that cannot be read."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    copy = pages[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[:] = array
    return copy


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.no_ptx
@pytest.mark.parametrize(
    ("type", "length", "width"),
    [(lc.f32, 3, 8), (lc.f32, 9, 16), (lc.i32, 2, 4), (lc.f64, 3, 2), (lc.u8, 3, 8), (lc.f32, 4, 2)],
)
def test_records_move_between_any_places(cpu, type, length, width):
    @lc.kernel(simd_width=width)
    def move(source, origins, places, target):
        i = lc.dispatch_id().x
        if origins[i] < len(source):
            target[places[i]] = source[origins[i]]

    source, target = (before_a_hole(RANDOM.integers(1, 99, (50, length)).astype(type)) for _ in range(2))
    origins, places = RANDOM.permutation(50).astype("i4"), RANDOM.permutation(50).astype("i4")
    is_moved, expected = (RANDOM.random(50) < 0.6) | (origins == 49) | (places == 49), target.copy()
    expected[places[is_moved]] = source[origins[is_moved]]
    origins[~is_moved] = places[~is_moved] = 1 << 26
    records = [lc.view(array, lc.Vector[type, length]) for array in (source, target)]
    cpu.run(move(records[0], origins, places, records[1]).dispatch(50))
    assert np.array_equal(target, expected)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.no_ptx
@pytest.mark.parametrize("type", [lc.u8, lc.i16, lc.f32])
def test_inactive_lanes_reach_no_further_than_the_array(cpu, type):
    @lc.kernel(simd_width=16)
    def copy_some(source, flags, target):
        i = lc.dispatch_id().x
        if flags[i]:
            target[i] = source[i]

    source, target = (before_a_hole(RANDOM.integers(1, 99, 4107).astype(type)) for _ in range(2))
    flags = np.concatenate([np.ones(64, bool), RANDOM.random(4042) < 0.5, [True], np.zeros(40, bool)])
    expected = np.where(flags[:4107], source, target)
    cpu.run(copy_some(source, flags, target).dispatch(len(flags)))
    assert np.array_equal(target, expected)


@pytest.mark.parametrize("width", [2, 8, 32])
def test_lanes_that_leave_at_different_times_keep_their_own_values(cpu, width):
    def walk(n):
        seen, is_odd = lc.Array[lc.i32, 20](), False
        for step in range(20):
            if n % 7 == step % 7:
                continue
            seen[step], is_odd = n, n % 2 == 1 and not is_odd
            if n < 9:
                break
            n = 3 * n + 1 if is_odd else n // 2
        return seen[n % 20] + seen[3] + is_odd

    @lc.kernel(simd_width=width)
    def each(out):
        i = lc.dispatch_id().x
        out[i] = walk(i + 1)

    cpu.run(each(out := np.zeros(301, "i8")).dispatch(301))
    assert out.tolist() == [walk(n + 1) for n in range(301)]


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.no_ptx
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(("type", "length", "width"), [(lc.u8, 3, 16), (lc.f32, 4, 8), (lc.f64, 4, 2)])
def test_reading_with_gaps_ends_at_the_last_element(cpu, type, length, width, count):
    @lc.kernel(simd_width=width)
    def largest(source, target):
        i = lc.dispatch_id().x
        target[i] = source[i, 0] if lc.comptime(count) == 1 else max(source[i, 0], source[i, 1])

    numbers = before_a_hole(RANDOM.integers(1, 99, 31 * length + count).astype(type))
    rows = np.lib.stride_tricks.as_strided(
        numbers, (32, length), (length * numbers.itemsize, numbers.itemsize)
    )
    target = np.zeros(32, type)
    cpu.run(largest(rows, target).dispatch(32))
    assert np.array_equal(target, rows[:, :count].max(axis=1))
