"""A kernel that has been called often binds its arguments by generated code, which must miss no change."""

import gc
import random
import types
import weakref
from collections import namedtuple

import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang import fields as F

device = lc.Device("cpu")
Pair = namedtuple("Pair", "first second")
OFTEN = 20


def test_random_calls_bind_as_they_do_the_general_way():
    state = types.SimpleNamespace()

    def body(a, n, pair, mode):
        scale = 1 / n if mode == "divide" else lc.f64(n) * 2
        a[0] = scale + pair[0] + pair[1][0] + state.number + state.vector.y + state.table[1] + state.array[0]

    arrays = [np.zeros(3), np.zeros(4)[::2], np.zeros(2, "f4"), device.create_buffer(lc.f64, 2)]
    arrays += [device.create_buffer(lc.f64, 5)[1::2], lc.owned(np.zeros(1))]
    numbers = [0.0, -0.0, 2.0, 2, 3, 1 << 40, lc.f32(2), np.float32(3), True]
    choices = {
        "a": arrays[:4],
        "n": numbers[2:],
        "pair": [(1.0, arrays[0]), (2.0, arrays[4]), Pair(1.0, arrays[0]), (1.0, arrays[5], 7)],
        "mode": ["divide", "".join(["div", "ide"]), None],
        "number": numbers,
        "vector": [lc.float2(1, 2), lc.float2(1, 3), lc.int2(1, 2)],
        "table": [(1, 2), (1, 3), (1, 2.0)],
        "array": arrays[2:5],
    }
    rng, kernel, taken = random.Random(1), lc.kernel(body), 0
    usual = {name: options[0] for name, options in choices.items()}
    for name, options in choices.items():
        for _ in range(12):
            now = usual | {name: rng.choice(options)}
            vars(state).update(now)
            args = now["a"], now["n"], now["pair"], now["mode"]
            for made in filter(None, (bind(args) for bind in kernel._shortcuts)):
                general = kernel._flatten(args, {}, lc.runtime.arrays.as_array)
                instances = [x for x, _ in kernel._signatures[general[0]].instances]
                assert any(made.compiled.instance is x for x in instances)
                assert made.compiled.instance.complete(general[1]) is None
                assert repr(made.words) == repr(general[1].words)
                assert [(at, x.span) for at, x in made.arrays] == [
                    (at, x.span) for at, x in general[1].arrays
                ]
                taken += 1
            kernel._general_calls = 15  # so that a call that misses makes one
            kernel(*args)
    assert taken > 40


def test_changes_after_many_calls(device):
    class Simulation:
        def __init__(self):
            self.out, self.gravity, self.frame = device.create_buffer(lc.f32, 1), lc.float2(0, 1), 0

        @lc.kernel
        def step(self, dt):
            self.out[0] = self.gravity.y * dt + self.frame

    def stepped(dt):
        device.run(simulation.step(dt).dispatch(1))
        return simulation.out[0]

    simulation = Simulation()
    for simulation.frame in range(2 * OFTEN):
        assert stepped(2.0) == 2 + simulation.frame
    simulation.frame, simulation.gravity.y = 0, 5
    assert (stepped(2.0), stepped(3.0)) == (10, 15)
    simulation.out = device.create_buffer(lc.i32, 1)
    simulation.gravity = lc.int2(0, 7)
    assert stepped(2) == 14
    del simulation.frame
    with pytest.raises(AttributeError, match="frame"):
        stepped(2)


def test_fields_that_share_a_tree_and_fields_that_do_not():
    def tree():
        root, a, b = F.Root(), F.field(lc.i32), F.field(lc.i32)
        root.dense("i", 4).place(a, b)
        root.allocate(device)
        return a, b

    @lc.kernel
    def copy(source, target):
        target[1] = source[1] + 1

    (a, b), (_, other) = tree(), tree()
    for k in range(OFTEN):
        a[1] = k
        device.run(copy(a, b).dispatch(1))
    device.run(copy(a, other).dispatch(1))
    assert copy._shortcuts and (b[1], other[1]) == (OFTEN, OFTEN)


def test_the_example_is_not_kept():
    @lc.kernel
    def fill(a):
        a[0] = 1

    array = np.zeros(1)
    for _ in range(OFTEN):
        device.run(fill(array).dispatch(1))
    array, kept = None, weakref.ref(array)
    gc.collect()
    assert fill._shortcuts and kept() is None
