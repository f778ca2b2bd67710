"""A thread that has a core to itself computes its wide vectors with single instructions."""

import re

import numpy as np
import pytest

import luisa_lang as lc
from lowering.backends.cpu.backend import BACKEND

CPU = lc.Device("cpu")


def llvm_of(command):
    CPU.run(command)
    return command.code(BACKEND).llvm


def rows(length, seed=0):
    numbers = np.random.default_rng(seed).normal(size=(37, length)).astype("f4")
    numbers[3, 1] = np.nan
    return numbers, lc.view(numbers, lc.Vector[lc.f32, length])


@pytest.mark.parametrize("length", [1, 3, 4, 8, 16, 32])
def test_a_bitmask(device, length):
    @lc.kernel(simd_width=1)
    def positive(vectors, out):
        out[lc.dispatch_id().x] = lc.bitmask(lc.abs(vectors[lc.dispatch_id().x] - 1) < 1)

    numbers, out = rows(length + 1)[0][:, 1:], device.create_buffer(lc.u32, 37)
    device.run(positive(device.from_numpy(numbers, lc.Vector[lc.f32, length]), out).dispatch(37))
    assert out.numpy().tolist() == ((abs(numbers - 1) < 1) @ 2 ** np.arange(length)).tolist()


def test_a_bitmask_has_32_bits():
    with pytest.raises(TypeError, match="up to 32"):
        lc.bitmask([True] * 33)


def test_masks_and_stores_are_packed():
    @lc.kernel(simd_width=1)
    def clip(a, b, masks, firsts):
        i = lc.dispatch_id().x
        larger = lc.max(a[i], b[i]) * 2
        masks[i], firsts[i] = lc.bitmask(larger > 1), larger[0]
        a[i] = lc.where(larger > 1, larger, -1)

    (a, ours), (b, theirs), masks, firsts = rows(8), rows(8, 1), np.zeros(37, "u4"), np.zeros(37, "f4")
    larger = np.fmax(a, b) * 2
    text = llvm_of(clip(ours, theirs, masks, firsts).dispatch(37))
    assert re.search(r"bitcast <8 x i1> \S+ to i8", text) and "store <8 x float>" in text
    np.testing.assert_array_equal(a, np.where(larger > 1, larger, -1))
    assert masks.tolist() == ((larger > 1) @ 2 ** np.arange(8)).tolist()
    np.testing.assert_array_equal(firsts, larger[:, 0])


@pytest.mark.parametrize("is_conditional", [False, True])
def test_a_pack_does_not_load_again_what_has_been_overwritten(is_conditional):
    @lc.kernel(simd_width=1)
    def swap(a, b, masks):
        i = lc.dispatch_id().x
        old = lc.copy(a[i])
        if not is_conditional or i % 2:
            a[i] = b[i]
        masks[i], b[i] = lc.bitmask(old > 0), old

    (a, ours), (b, theirs), masks = rows(8), rows(8, 1), np.zeros(37, "u4")
    before = a.copy()
    CPU.run(swap(ours, theirs, masks).dispatch(37))
    np.testing.assert_array_equal(b, before)
    assert masks.tolist() == ((before > 0) @ 2 ** np.arange(8)).tolist()


def test_a_kernels_own_width_goes_before_the_setting(settings):
    def body(out):
        out[lc.dispatch_id().x] = 1

    settings(simd_width=2)
    assert "8 threads in lockstep" in lc.kernel(simd_width=8)(body)(np.zeros(99)).explain()
    assert "2 threads in lockstep" in lc.kernel(body)(np.zeros(99)).explain()
    with pytest.raises(ValueError, match="simd_width must be"):
        lc.kernel(simd_width=3)


def test_a_search_of_the_users_own_tree_takes_one_lane():
    @lc.kernel
    def count_leaves(boxes, points, counts):
        i, stack = lc.dispatch_id().x, [0]
        while stack:
            node = stack.pop()
            if lc.all(boxes[node, 0] <= points[i]) and lc.all(points[i] <= boxes[node, 1]):
                if 2 * node + 2 < len(boxes):
                    stack += [2 * node + 1, 2 * node + 2]
                else:
                    counts[i] += 1

    boxes, counts = CPU.from_numpy([[[-1] * 3, [1] * 3]] * 7, lc.float3), np.zeros(999, int)
    command = count_leaves(boxes, CPU.create_buffer(lc.float3, 999), counts).dispatch(999)
    CPU.run(command)
    assert "a thread at a time" in command.explain() and set(counts) == {4}
