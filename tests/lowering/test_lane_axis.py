"""Gangs and warps lie along the axis that suits the memory, whichever that is."""

import numpy as np
import pytest

import luisa_lang as lc
from lowering.backends.cpu.backend import BACKEND as CPU
from lowering.backends.cuda.backend import BACKEND as CUDA


def axis_of(command):
    command.is_submitted = True
    assert command.facts(CPU).lane_axis == command.facts(CUDA).lane_axis
    return command.facts(CPU).lane_axis


def numbers(*shape):
    return np.random.default_rng(1).integers(0, 9, shape).astype("f4")


@lc.kernel
def blur(old, new):
    i, j = lc.dispatch_id().xy
    height, width = lc.dispatch_size().xy
    new[i, j] = (
        old[max(i - 1, 0), j] + old[(i + 1) % height, j] + old[i, j - 1] + old[i, min(j + 1, width - 1)]
    )


@pytest.mark.parametrize("shape", [(3, 16), (70, 101), (600, 515)])
def test_rows_that_x_chooses(compiled_device, shape):
    old, new = numbers(*shape), compiled_device.create_buffer(lc.f32, shape)
    command = blur(compiled_device.from_numpy(old), new).dispatch(shape)
    compiled_device.run(command)
    edged = np.pad(old, 1, "edge")
    expected = edged[:-2, 1:-1] + np.roll(old, -1, 0) + np.roll(old, 1, 1) + edged[1:-1, 2:]
    assert axis_of(command) == 1 and np.array_equal(new.numpy(), expected)


def test_three_axes_keep_their_meaning(compiled_device):
    @lc.kernel
    def positions(out, counts):
        p, size = lc.dispatch_id(), lc.dispatch_size()
        out[p] = p.x * 10_000 + p.y * 100 + p.z + size.x * 1_000_000 + lc.block_id().x
        counts[p.z % 4] += 1

    shape = 70, 65, 132
    out, counts = compiled_device.create_buffer(lc.i32, shape), compiled_device.create_buffer(lc.i32, 4)
    compiled_device.run(command := positions(out, counts).dispatch(shape))
    x, y, z = np.indices(shape)
    assert axis_of(command) == 2 and np.array_equal(out.numpy(), x * 10_000 + y * 100 + z + 70_000_000)
    assert counts.numpy().tolist() == [out.size // 4] * 4


def test_a_fault_names_the_thread_as_the_user_counts(compiled_device):
    @lc.kernel
    def invert(a):
        i, j = lc.dispatch_id().xy
        a[i, j] = 1 // a[i, j]

    a = np.ones((20, 40), "i4")
    a[3, 33] = 0
    command = invert(compiled_device.from_numpy(a)).dispatch(20, 40)
    with pytest.raises(ZeroDivisionError, match=r"\(3, 33, 0\)"):
        compiled_device.run(command)
    assert axis_of(command) == 1


def test_a_gradient(compiled_device):
    @lc.kernel
    def square(a, b):
        i, j = lc.dispatch_id().xy
        b[i, j] = a[i, j] * a[i, j]

    a, b = compiled_device.from_numpy(numbers(20, 50)), compiled_device.create_buffer(lc.f32, (20, 50))
    with lc.Tape() as tape:
        compiled_device.run(square(a, b).dispatch(20, 50))
    assert np.array_equal(tape.gradient(b, a, seed=np.ones((20, 50), "f4")).numpy(), 2 * a.numpy())


def test_what_is_left_as_it_is():
    def copy(a, b):
        i, j = lc.dispatch_id().xy
        b[i, j] = a[i, j]

    def noisy(a, b):
        i, j = lc.dispatch_id().xy
        print(a[i, j])

    def transpose(a, b):
        x, y = lc.dispatch_id().xy
        b[y, x] = a[x, y]

    arrays = numbers(32, 32), numbers(32, 32)
    assert axis_of(lc.kernel(copy)(*arrays).dispatch(32, 32)) == 1
    assert axis_of(lc.kernel(copy)(*arrays).dispatch(32, 3)) == 0
    assert axis_of(lc.kernel(block_size=(8, 8))(copy)(*arrays).dispatch(32, 32)) == 0
    assert axis_of(lc.kernel(noisy)(*arrays).dispatch(32, 32)) == 0
    assert axis_of(lc.kernel(transpose)(*arrays).dispatch(32, 32)) == 0
