"""A user can write a new kind of array with `lc.extend`, and it works wherever a buffer does."""

import shutil

import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang import extend
from tests.support.cpp_runner import run_dispatch
from tests.support.messages import USES_HOST_ARRAYS

pytestmark = USES_HOST_ARRAYS

LENGTH = 70


class Bits(extend.Composite, extend.ArrayBase):
    def __init__(self, words, length):
        self.words, self.length = words, length

    def _flatten_(self):
        return None, [self.words, self.length]

    def _rebuild_(self, parts):
        return Bits(*parts)

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        index = extend.checked_index(index, self.length)
        if self.words[index // 32] >> lc.u32(index % 32) & 1:  # a loop must compile this branch too
            return 1
        return 0

    def __setitem__(self, index, value):
        index = extend.checked_index(index, self.length)
        bit = lc.u32(1) << lc.u32(index % 32)
        if value:
            lc.atomic_or(self.words, index // 32, bit)
        else:
            lc.atomic_and(self.words, index // 32, ~bit)


class Ring(extend.Composite, extend.ArrayBase):
    def __init__(self, items, start):
        self.items, self.start = items, start

    def _flatten_(self):
        return None, [self.items, self.start]

    def _rebuild_(self, parts):
        return Ring(*parts)

    def __len__(self):
        return len(self.items)

    def _locate_(self, index):
        position = self.start + extend.checked_index(index, len(self))
        return self.items._locate_(position - len(self) if position >= len(self) else position)


@pytest.fixture(params=[Bits, Ring])
def make(request, device):
    """Gives an array that holds 1 at the multiples of a number, and 0 elsewhere."""

    def make(step):
        if request.param is Bits:
            array = Bits(device.create_buffer(lc.u32, 3), LENGTH)
        else:
            array = Ring(device.create_buffer(lc.i32, LENGTH), step)
        for index in range(0, LENGTH, step):
            array[index] = 1
        return array

    return make


def multiples(step):
    return [int(index % step == 0) for index in range(LENGTH)]


def results(device, function, *args, count=4):
    @lc.kernel
    def apply(out, *args):
        out[lc.dispatch_id().x] = function(lc.dispatch_id().x, *args)

    device.run(apply(out := device.create_buffer(lc.i64, count), *args).dispatch(count))
    return out.numpy().tolist()


@lc.func
def weighted_sum(array):
    total = 0
    for index, item in enumerate(array):
        total += index * item
    return total


def expected_sum(step):
    return sum(range(0, LENGTH, step))


def test_it_is_an_argument(device, make):
    @lc.kernel
    def invert(target, source):
        target[lc.dispatch_id().x] = 1 - source[lc.dispatch_id().x]

    for step in (2, 3, 7):  # one kernel serves arrays with other parts
        device.run(invert(target := make(5), make(step)).dispatch(LENGTH))
        assert [1 - item for item in target] == multiples(step)


def test_it_is_captured(device, make):
    def read(i):
        return array[i] + 2 * array[-1] + len(array)

    for step in (2, 3):
        array = make(step)
        assert results(device, read) == [x + 2 * multiples(step)[-1] + LENGTH for x in multiples(step)[:4]]


def test_it_passes_through_a_function(device, make):
    @lc.func
    def same(array):
        return array

    assert results(device, lambda i, array: weighted_sum(same(array)), make(3)) == [expected_sum(3)] * 4


def test_a_run_time_branch_chooses_one(device, make):
    def use(i, first, second):
        chosen = first
        if i % 2:
            chosen = second
        total = weighted_sum(chosen)
        for item in chosen:
            total += 1000 * item
        return total

    expected = [expected_sum(step) + 1000 * sum(multiples(step)) for step in (2, 3)]
    assert results(device, use, make(2), make(3)) == expected * 2


def test_a_store_goes_to_the_chosen_one(device, make):
    @lc.kernel
    def mark(first, second):
        i = lc.dispatch_id().x
        (first if i % 2 else second)[i] = 1

    first, second = make(LENGTH - 1), make(LENGTH - 1)
    device.run(mark(first, second).dispatch(6))
    assert ([*first][:6], [*second][:6]) == ([1, 1, 0, 1, 0, 1], [1, 0, 1, 0, 1, 0])


def test_a_kernel_makes_one_and_carries_it_through_a_loop(device):
    def turned(i, items):
        ring = Ring(items, 0)
        for _ in range(i):
            ring = Ring(ring.items, ring.start + 1)
        return ring[-1]

    assert results(device, turned, np.arange(10, 15, dtype="i4")) == [14, 10, 11, 12]


def test_located_elements_have_atomics_and_change_in_place(device):
    @lc.kernel
    def update(counts, vectors):
        i = lc.dispatch_id().x
        lc.atomic_add(counts, 0, 1)
        vectors[i].y = i + 1

    counts, vectors = device.create_buffer(lc.i32, 3), device.create_buffer(lc.int2, 3)
    device.run(update(Ring(counts, 2), Ring(vectors, 1)).dispatch(3))
    assert (counts.numpy().tolist(), vectors.numpy()[:, 1].tolist()) == ([0, 0, 3], [3, 1, 2])


def test_misuse_is_reported(device, make):
    with pytest.raises(IndexError, match=f"index {LENGTH} is out of range"):
        results(device, lambda i, array: array[LENGTH - 3 + i], make(2))
    with pytest.raises(lc.CompileError, match="cannot change a"):
        results(device, lambda i, array: setattr(array, "length", 3), make(2))
    with pytest.raises(TypeError, match="does not define `_locate_`"):
        results(device, lambda i, bits: lc.atomic_add(bits, 0, 1), Bits(device.create_buffer(lc.u32, 1), 8))


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_it_is_exported():
    @lc.kernel
    def copy_some(out, ring, bits):
        i = lc.dispatch_id().x
        bits[i] = ring[i] > 0
        out[i] = weighted_sum(ring)

    out, items, words = np.zeros(4, "i8"), np.array([0, 5, 7, 0], "i4"), np.zeros(1, "u4")
    run_dispatch(copy_some, (out, Ring(items, 2), Bits(words, 4)), 4)
    assert (out.tolist(), words.tolist()) == ([15] * 4, [0b1001])
