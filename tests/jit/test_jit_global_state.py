"""Programs in Taichi's style: the state is in global buffers and fields, and helpers are `@lc.func`."""

import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang import fields as F

pytestmark = pytest.mark.no_ptx

CPU = lc.Device("cpu")
POINTS = CPU.from_numpy(np.random.default_rng(0).random((4000, 3)), lc.double3)
WEIGHTS, TABLE = CPU.create_buffer(lc.f64, 4000), np.array([3, 5, 7])


def require_compiled(function, *args):
    assert "is compiled whole" in function.explain(*args).splitlines()[0]


def test_a_func_reads_and_writes_globals_in_a_parallel_loop():
    @lc.func
    def weigh(i):
        WEIGHTS[i] = lc.dot(POINTS[i], POINTS[i - 1]) * TABLE[i % 3]

    @lc.jit
    def weigh_all():
        for i in lc.prange(len(POINTS)):
            weigh(i)

    weigh_all()
    require_compiled(weigh_all)
    points = POINTS.numpy()
    np.testing.assert_allclose(
        WEIGHTS.numpy(), (points * np.roll(points, 1, 0)).sum(1) * np.resize(TABLE, 4000)
    )


def test_a_global_buffer_of_numbers_stays_compiled(recwarn):
    @lc.jit
    def subtract(grid):
        for i, j in lc.ndrange(*grid.shape):
            grid[i, j] = grid[lc.int2(i, j)] - WEIGHTS[i]

    WEIGHTS.fill(2)
    grid = CPU.create_buffer(lc.f64, (64, 64))
    for _ in range(3):
        subtract(grid)
    assert (grid.numpy() == -6).all() and not recwarn


def test_prange_in_a_func_is_serial():
    @lc.func
    def count(x):
        for i in lc.prange(1, len(x)):
            x[i] = x[i - 1] + 1

    @lc.jit
    def outer(x):
        count(x)

    outer(x := np.zeros(100))
    require_compiled(outer, x)
    assert x.tolist() == [*range(100)]


def test_a_comprehension_reads_variables_of_a_parallel_loop():
    @lc.jit
    def fill(out):
        for c in lc.prange(len(out)):
            for i in range(3):
                near = [c, c + 1]
                out[c] += sum([i * near[k] for k in range(2)])

    fill(out := np.zeros(4))
    assert out.tolist() == [3, 9, 15, 21]


def test_comptime_of_an_attribute():
    class Layer:
        def __init__(self, is_active):
            self.is_active = is_active

        @lc.jit
        def forward(self, x):
            if lc.comptime(self.is_active):
                x *= 2

    x = np.ones(3)
    for is_active in True, False, True:
        Layer(is_active).forward(x)
    require_compiled(Layer.forward, Layer(True), x)
    assert x.tolist() == [4, 4, 4]


@pytest.mark.parametrize("checkpoints", [False, True])
def test_a_tape_follows_globals_and_dense_fields(checkpoints):
    root, field = F.Root(), F.field(lc.f64)
    root.dense("i", 2).place(field)
    root.allocate(CPU)
    x, loss = CPU.from_numpy([[1, 2], [3, 0]], lc.double2), CPU.create_buffer(lc.f64, ())

    @lc.jit
    def step():
        for i in lc.prange(len(x)):
            field[i] = field[i] * 2 + lc.dot(x[i], x[i])

    @lc.jit
    def energy():
        for i in lc.prange(len(x)):
            loss[()] += field[i] ** 2

    with lc.Tape(checkpoints) as tape:
        step(), step(), energy()
    squares = (x.numpy() ** 2).sum(1, keepdims=True)
    np.testing.assert_allclose(tape.gradient(loss, x).numpy(), 36 * squares * x.numpy())
    assert loss[()] == 9 * (squares**2).sum()
