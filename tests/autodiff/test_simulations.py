"""Gradients through all that a simulation does, against finite differences and with checkpoints."""

import operator
from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang import fields as F
from luisa_lang import patterns
from tests.support import taped_kernels


def require_gradient(device, program, size=64, repeats=1):
    """`program(x)` runs kernels, and gives a buffer. Returns a tape's size without and with checkpoints."""
    random = np.random.default_rng(size)
    start, directions = random.uniform(0.5, 1.5, size), random.uniform(-1, 1, (2, size))

    def run(x):
        for _ in range(repeats):
            result = program(x)
        return result

    seed = random.uniform(0.5, 1.5, run(device.from_numpy(start)).numpy().shape)
    moved = [[run(device.from_numpy(start + h * d)).numpy() for h in (1e-7, -1e-7)] for d in directions]
    expected, sizes = [((high - low) * seed).sum() / 2e-7 for high, low in moved], []
    assert np.abs(expected).min() > 1e-3
    for checkpoints in False, True:
        x = device.from_numpy(start)
        with lc.Tape(checkpoints) as tape:
            result = run(x)
        left = [x.numpy(), result.numpy()]
        for _ in range(2):
            np.testing.assert_allclose(directions @ tape.gradient(result, x, seed).numpy(), expected, 1e-5)
            assert np.array_equal(x.numpy(), left[0]) and np.array_equal(result.numpy(), left[1])
        sizes.append(tape.nbytes)
    assert sizes[1] <= sizes[0]
    return sizes


def kernel_program(device, kernel, threads=64):
    """It runs `kernel(x, y)`, and then mixes y into x."""

    def program(x):
        y = device.create_buffer(lc.f64, len(x))
        device.run(kernel(x, y).dispatch(threads), mix(x, y).dispatch(len(x)))
        return x

    return program


@lc.kernel
def mix(x, y):
    i = lc.dispatch_id().x
    x[i] += 0.05 * lc.sin(y[i] + x[i])


# Threads that cooperate


def block_sum(x, y):
    i, own, partial = lc.dispatch_id().x, lc.thread_id().x, lc.shared(lc.f64, 32)
    partial[own], step = x[i] ** 2, 16
    while step:
        lc.sync_block()
        if own < step:
            partial[own] = partial[own] * 0.7 + lc.cos(partial[own + step])
        step //= 2
    lc.sync_block()
    y[i] = partial[0] * x[i]


def tiles(x, y):
    i, own, total = lc.dispatch_id().x, lc.thread_id().x, lc.f64(0)
    for first in range(0, len(x), 32):
        tile = lc.shared(lc.f64, 32)
        if own % 2 == first // 32:
            tile[own] = x[first + own]
        lc.sync_block()
        for j in range(32):
            total += lc.sin(tile[j] * x[i]) / 8
    y[i] = total


def through_an_array(x, y):
    i, totals = lc.dispatch_id().x, lc.shared(lc.f64, 4)
    y[i] = x[i] * x[i]
    totals[i % 4] += x[i]
    lc.sync_block()
    other = y[i ^ 5]
    lc.sync_block()
    y[i] = other * totals[i % 3] / 8


def warp_operations(x, y):
    i = lc.dispatch_id().x
    y[i] = lc.warp_active_max(x[i]) * lc.warp_read_lane(x[i], i // 3 % 32) - lc.warp_active_min(x[i])
    if i % 3:
        y[i] *= lc.warp_active_sum(x[i] ** 2) / 20 + lc.warp_prefix_sum(x[i]) / 10


def lanes_that_leave_early(x, y):
    i = lc.dispatch_id().x
    value = x[i]
    for _ in range(i * 13 % 300):
        value += 0.01 * lc.sin(lc.warp_active_sum(value) / 32 + value)
    count = 0
    while True:
        value *= 1 + lc.warp_active_sum(value) / 1000
        count += 1
        if count > i % 5:
            value += lc.warp_active_sum(value) / 10
            break
    y[i] = value


@pytest.mark.parametrize(
    "body", [block_sum, tiles, through_an_array, warp_operations, lanes_that_leave_early]
)
def test_threads_that_cooperate(compiled_device, body):
    require_gradient(
        compiled_device, kernel_program(compiled_device, lc.kernel(block_size=32)(body)), repeats=3
    )


# Heaps


def lists(x, y):
    i, values = lc.dispatch_id().x, lc.List[lc.f64]()
    others = lc.List[lc.double2]()
    for j in range(i % 9 + 2):
        values.insert(j // 2, x[j] * x[i])
        others.append(lc.double2(x[j], values[0]))
    values.sort()
    y[i] = values.pop(0) * values[-1] + others[1].y * others[-1].x


def maps_and_scopes(x, y):
    i = lc.dispatch_id().x
    for turn in range(2):
        with lc.heap_scope():
            cells, table = lc.malloc(lc.f64, 4), lc.Dict[lc.i32, lc.f64]()
            for j in range(12):
                cells[j % 4] += x[j + turn] / 4
                table[j % 10] = table.get(j % 10, 1) * x[(i + j) % 64]
            y[i] += cells[i % 4] * table[i % 10]


@pytest.mark.parametrize("body", [lists, maps_and_scopes])
def test_heaps(compiled_device, body):
    require_gradient(compiled_device, kernel_program(compiled_device, lc.kernel(body)))


# Integer atomics


@lc.kernel
def pack(x, count, packed, owners):
    i = lc.dispatch_id().x
    for k in range(i % 4):
        slot = lc.atomic_add(count, 0, 1)
        packed[slot], owners[slot] = x[i] ** (k + 1), i


@lc.kernel
def unpack(count, packed, owners, y):
    if (slot := lc.dispatch_id().x) < count[0]:
        y[owners[slot] * 7 % len(y)] += lc.sin(packed[slot])


def test_slots_that_come_from_a_counter(device):
    size = 5000 if device.name != "python" else 8
    count, owners = device.create_buffer(lc.i32, 1), device.create_buffer(lc.i32, 2 * size)
    packed = device.create_buffer(lc.f64, 2 * size)

    def program(x):
        count[0], y = 0, device.create_buffer(lc.f64, size)
        device.run(pack(x, count, packed, owners).dispatch(size))
        device.run(unpack(count, packed, owners, y).dispatch(2 * size), mix(x, y).dispatch(size))
        return x

    require_gradient(device, program, size, repeats=12)


@pytest.mark.parametrize("step", [1, -2])
def test_atomic_extrema(compiled_device, step):
    @lc.kernel
    def bound(x, box):
        i = lc.dispatch_id().x
        lc.atomic_min(box, i % 3, lc.sin(3 * x[i]))
        lc.atomic_max(box, 3 + i % 2, x[i] * x[i - 1])

    def program(x):
        box = compiled_device.from_numpy(np.repeat([2.0, 2, -5, 0, 0], abs(step))[:: np.sign(step)])
        compiled_device.run(bound(x, box[::step]).dispatch(64), mix(x, x).dispatch(64))
        compiled_device.run(bound(x, box[::step]).dispatch(64))
        return box

    require_gradient(compiled_device, program)


def test_one_of_equal_extrema_gets_the_gradient(compiled_device):
    @lc.kernel
    def least(x, low):
        lc.atomic_min(low, 0, x[lc.dispatch_id().x])

    x, low = compiled_device.from_numpy(np.arange(4096.0) % 2), compiled_device.from_numpy([9.0])
    with lc.Tape() as tape:
        compiled_device.run(least(x, low).dispatch(4096))
    gradient = tape.gradient(low, x).numpy()
    assert gradient[::2].sum() == 1 == np.count_nonzero(gradient)


def test_a_logged_kernel_prints_once(compiled_device, capsys):
    @lc.kernel
    def talk(x, count, y):
        for _ in range(len(x)):
            y[lc.atomic_add(count, 0, 1)] = x[0] ** 2
        lc.print("done")

    x, y = compiled_device.from_numpy([3.0, 0]), compiled_device.create_buffer(lc.f64, 2)
    with lc.Tape() as tape:
        compiled_device.run(talk(x, compiled_device.create_buffer(lc.i32, 1), y).dispatch(1))
    assert tape.gradient(y, x, seed=1)[0] == 12 and capsys.readouterr().out == "done\n"


def test_a_shared_map(compiled_device):
    @lc.kernel
    def gather(x, table):
        lc.atomic_add(table, lc.dispatch_id().x % 7 * 1000, x[lc.dispatch_id().x] ** 2)

    @lc.kernel
    def look_up(table, y):
        y[lc.dispatch_id().x] = table[lc.dispatch_id().x % 5 * 1000]

    def program(x):
        table, y = (
            lc.SharedDict(compiled_device, lc.i32, lc.f64, 8),
            compiled_device.create_buffer(lc.f64, 64),
        )
        compiled_device.run(gather(x, table).dispatch(64), look_up(table, y).dispatch(64))
        return y

    require_gradient(compiled_device, program)


# Sparse fields


@lc.kernel
def splat(x, grid):
    i = lc.dispatch_id().x
    cell, weight = int(x[i] * 40), x[i] * 40 % 1
    for k in range(2):
        share = weight if k else 1 - weight
        grid[cell + k, i % 3 * 50] += lc.double2(share * lc.sin(x[i]), share)


@lc.kernel
def relax(grid):
    cell = lc.dispatch_id().xy
    grid[cell].x = grid[cell].x / (1 + grid[cell].y)


@lc.kernel
def advect(grid, x):
    i = lc.dispatch_id().x
    cell, weight = int(x[i] * 40), x[i] * 40 % 1
    x[i] += 0.01 * sum(w * grid[cell + k, i % 3 * 50].x for k, w in ((0, 1 - weight), (1, weight), (9, 0.1)))


@lc.kernel
def clear_blocks(node):
    F.deactivate(node, lc.dispatch_id().xy)


LAYOUTS = {
    "pointer": lambda root: (top := root.pointer("ij", 32), top.dense("ij", 8)),
    "nested": lambda root: (top := root.pointer("ij", 8), top.pointer("ij", 8).bitmasked("ij", 4)),
    "bitmasked": lambda root: (top := root.bitmasked("ij", 32), top.dense("ij", 4)),
}


@pytest.mark.parametrize(
    ("layout", "in_a_kernel"),
    [("pointer", False), ("nested", True)]
    + [
        pytest.param(*case, marks=pytest.mark.exhaustive)
        for case in [("pointer", True), ("nested", False), ("bitmasked", False), ("bitmasked", True)]
    ],
)
def test_a_sparse_grid_that_is_rebuilt_in_each_step(compiled_device, layout, in_a_kernel):
    root, grid = F.Root(), F.field(lc.double2)
    top, leaves = LAYOUTS[layout](root)
    leaves.place(grid)
    root.allocate(compiled_device)

    def program(x):
        compiled_device.run(clear_blocks(top).dispatch(top.active())) if in_a_kernel else top.deactivate_all()
        compiled_device.run(splat(x, grid).dispatch(len(x)), relax(grid).dispatch(grid.active()))
        compiled_device.run(advect(grid, x).dispatch(len(x)))
        return x

    plain, with_checkpoints = require_gradient(compiled_device, program, repeats=40)
    if layout == "pointer":  # checkpoints spare little, as they keep the sums of each step's atomics
        assert with_checkpoints < plain * 0.9 and plain < 40 * root.reserved_nbytes / 10


def test_a_sparse_field_as_a_source_and_as_a_loss(device):
    root, u, v = F.Root(), F.field(lc.f64), F.field(lc.f64)
    blocks = root.pointer("i", 8)
    blocks.bitmasked("i", 4).place(u, v)
    root.allocate(device)
    u[1], u[2], u[17] = 2, 0, 3

    @lc.kernel
    def spread(u, v):
        i = lc.dispatch_id().x
        v[i + 4] += u[i] ** 2 + u[i] + u[i + 8]

    with lc.Tape() as tape:
        device.run(spread(u, v).dispatch(u.active()))
    blocks.deactivate_all()
    u[30] = 1
    expected = np.zeros(32)
    expected[[1, 2, 17]] = 5 * 5, 1 * 6, 7 * 21
    assert tape.gradient(v, u, seed=np.arange(32.0)).numpy().tolist() == expected.tolist()
    assert u.active_items()[0].tolist() == [[30]]


def test_lists_in_a_tree(compiled_device):
    @lc.kernel
    def fill_bins(x, bins):
        F.append(bins, lc.dispatch_id().x % 4, x[lc.dispatch_id().x] ** 2)

    @lc.kernel
    def add_bins(bins, y):
        y[lc.dispatch_id().x] += lc.sin(bins[lc.dispatch_id().xy])

    def program(x):
        root, bins, y = F.Root(), F.field(lc.f64), compiled_device.create_buffer(lc.f64, 4)
        root.dense("i", 4).dynamic("j", 100, chunk=4).place(bins)
        root.allocate(compiled_device)
        compiled_device.run(fill_bins(x, bins).dispatch(64), add_bins(bins, y).dispatch(bins.active()))
        return y

    require_gradient(compiled_device, program)


# Algorithms and copies


@lc.kernel
def scale(x, by):
    x[lc.dispatch_id().x] *= 1 + lc.sin(by[0]) / 10


def test_sums_and_extremes(compiled_device):
    def program(x):
        total = compiled_device.create_buffer(lc.f64, 1)
        for reduce in lc.algorithms.sum, lc.algorithms.max:
            assert reduce(x, out=total) is total
            compiled_device.run(scale(x, total).dispatch(len(x)))
        return x

    require_gradient(compiled_device, program, 2500)


@pytest.mark.parametrize("size", [0, 5, 200_000])
def test_a_sum_is_a_loss_and_has_its_usual_bits(compiled_device, size):
    x = compiled_device.from_numpy(np.random.default_rng(0).random(size))
    squares = patterns.map(lambda value: value * value, x)
    with lc.Tape() as tape:
        loss = lc.algorithms.sum(squares)
    assert loss == lc.algorithms.sum(squares)
    if size:
        np.testing.assert_allclose(tape.gradient(loss, x).numpy(), 2 * x.numpy())
    with pytest.raises(TypeError, match="seed="):
        tape.gradient(loss / 2, x)


@pytest.mark.no_ptx
def test_scans_and_compaction(compiled_device):
    def program(x):
        sums = lc.algorithms.prefix_sum(patterns.map(lc.sin, x))
        ordered = patterns.scan(lambda total, value: total * 0.5 + lc.cos(value / 100), 0.0, sums)
        return lc.algorithms.compact(patterns.evaluate(ordered, compiled_device), is_kept)

    is_kept = compiled_device.from_numpy(np.arange(2500) % 3 > 0)
    require_gradient(compiled_device, program, 2500)


@pytest.mark.slow
@pytest.mark.no_ptx
def test_a_sort(compiled_device):
    def program(x):
        values = patterns.evaluate(patterns.map(operator.neg, x), compiled_device)
        lc.algorithms.sort(x, values)
        compiled_device.run(mix(x, values[::-1]).dispatch(len(x)))
        return x

    require_gradient(compiled_device, program, repeats=6)


def test_copies(device):
    root, grid = F.Root(), F.field(lc.double2)
    root.pointer("i", 2).dense("i", 2).place(grid)
    root.allocate(device)

    def program(x):
        y, pairs = device.create_buffer(lc.f64, 8), device.create_buffer(lc.double2, 4)
        y.copy_from(x[::-1])
        y[1:] = y[:-1]
        pairs.copy_from(lc.view(y, lc.double2))
        grid.copy_from(pairs)
        rows = device.create_buffer(lc.f64, (4, 2))
        rows.copy_from(grid)
        device.run(mix(x, rows.flattened()).dispatch(8))
        return x

    require_gradient(device, program, 8, repeats=2)


# Rules of the user's own


@lc.kernel
def newton(x, root):
    i = lc.dispatch_id().x
    root[i] = (root[i] + x[i] / root[i]) / 2


@lc.kernel
def halve_and_divide(gradient, root):
    gradient[lc.dispatch_id().x] /= 2 * root[lc.dispatch_id().x]


@pytest.mark.parametrize("is_repeatable", [False, True])
def test_a_series_of_launches_with_its_own_rule(device, is_repeatable):
    root, size = device.create_buffer(lc.f64, 64), 64

    def program(x):
        def solve():
            root.fill(1)
            while np.abs(root.numpy() ** 2 - x.numpy()).max() > 1e-14:
                device.run(newton(x, root).dispatch(size))

        def rule(gradient):
            device.run(halve_and_divide(gradient, root).dispatch(size))
            root.fill(99)  # it is put back
            return gradient

        with lc.custom_backward(rule, [x], [root], again=solve if is_repeatable else None):
            solve()
        device.run(mix(x, root).dispatch(size))
        return x

    sizes = require_gradient(device, program, repeats=2 if device.name == "python" else 60)
    assert device.name == "python" or sizes[1] < sizes[0] * (0.5 if is_repeatable else 1)


def test_a_rule_over_fields_and_over_an_array_that_changes_in_place(compiled_device):
    device, root, u, v = compiled_device, F.Root(), F.field(lc.f64), F.field(lc.f64)
    root.pointer("i", 2).dense("i", 2).place(u, v)
    root.allocate(device)
    x = device.from_numpy([1.0, 2, 3, 4])
    with lc.Tape() as tape:
        u.copy_from(x)
        with lc.custom_backward(lambda by_v, by_x: (by_v.numpy() * 10, by_x.numpy() * 3), [u, x], [v, x]):
            v.copy_from(u.numpy() + 1)
            x.fill(0)
    assert tape.gradient([v, x], x, seed=[np.arange(4.0), 1]).numpy().tolist() == [3, 13, 23, 33]


@pytest.mark.parametrize("is_used_before", [False, True])
def test_an_output_that_is_not_listed(is_used_before):
    device = lc.Device("cpu")
    x, y, z = (device.from_numpy([4.0]) for _ in range(3))
    with lc.Tape() as tape:
        device.run([newton(x, z).dispatch(1)] if is_used_before else [])
        with lc.custom_backward(lambda gradient: gradient, [x], [y]):
            device.run(newton(x, y).dispatch(1), newton(x, z).dispatch(1))
        device.run(mix(z, y).dispatch(1))
    assert tape.gradient(y, x)[0] == 1
    with pytest.raises(RuntimeError, match=r"test_simulations.py:\d+ has written; list it"):
        tape.gradient(z, x)


def test_misuse_of_a_rule_is_named():
    x, y = np.ones(2), np.zeros(2)
    with pytest.raises(TypeError, match="list of arrays"), lc.custom_backward(None, x, [y]):
        pass
    for rule, cause in (lambda gradient: (gradient, gradient), "1 gradient"), (lambda _: np.ones(3), "shape"):
        with lc.Tape() as tape, lc.custom_backward(rule, [x], [y]):
            y[:] = 2 * x
        with pytest.raises(ValueError, match=cause):
            tape.gradient(y, x, seed=1)


# Memory


@lc.kernel
def diffuse(x, y):
    i = lc.dispatch_id().x
    y[i] = 0.5 * x[i] + 0.5 * x[i - 1]


@pytest.mark.parametrize("steps", [1, 2, 7, 60])
@pytest.mark.parametrize("kinds", ["l", "n", "f", "ln", "nf", "lllnf", "l" * 20 + "n" * 20 + "f" * 20])
def test_checkpoints_never_take_more_memory(steps, kinds):
    """The steps are linear or nonlinear in place, or write a fresh array."""
    device = lc.Device("cpu")

    def program(x):
        y = device.create_buffer(lc.f64, len(x))
        for step in range(steps):
            kind = kinds[step % len(kinds)]
            y = device.create_buffer(lc.f64, len(x)) if kind == "f" else y
            device.run(
                (mix if kind == "n" else diffuse)(*((y, x) if kind == "n" else (x, y))).dispatch(len(x))
            )
            x, y = y, x
        return x

    require_gradient(device, program)


def test_the_log_of_a_sparse_dispatch_follows_the_active_cells(compiled_device):
    @lc.kernel
    def collect(field, count, packed):
        packed[lc.atomic_add(count, 0, 1)] = field[lc.dispatch_id()] ** 2

    @lc.kernel
    def place(x, field):
        field[lc.int3(1, 7000, 9000) * lc.dispatch_id().x] = x[lc.dispatch_id().x]

    root, field = F.Root(), F.field(lc.f64)
    root.pointer("ijk", 32).pointer("ijk", 32).pointer("ijk", 16).bitmasked("ijk", 8).place(field)
    root.allocate(compiled_device, pool_bytes=1 << 22)
    x, packed = compiled_device.from_numpy(np.arange(1.0, 11)), compiled_device.create_buffer(lc.f64, 10)
    with lc.Tape() as tape:
        compiled_device.run(place(x, field).dispatch(10))
        compiled_device.run(
            collect(field, compiled_device.create_buffer(lc.i32, 1), packed).dispatch(field.active())
        )
    assert tape.gradient(packed, x, seed=packed.numpy()).numpy().tolist() == (2 * x.numpy() ** 3).tolist()


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(2, 30))]
)
@pytest.mark.slow
@pytest.mark.no_ptx
def test_random_kernels(compiled_device, seed):
    _, (plain, with_checkpoints) = taped_kernels.check(compiled_device, seed)
    assert with_checkpoints <= plain * 1.25  # the logs of races differ from run to run


def test_sources_in_any_containers():
    device = lc.Device("cpu")
    x, y, count = device.from_numpy([3.0]), device.from_numpy([0.0]), device.create_buffer(lc.i32, 1)
    with lc.Tape() as tape:
        device.run(diffuse(x, y).dispatch(1))
    found = tape.gradient(y, OrderedDict(layer=[SimpleNamespace(x=x), None], count=count, steps=3, name="a"))
    assert type(found) is OrderedDict and found["layer"][0].x[0] == 1
    assert [found["layer"][1], found["count"], found["steps"], found["name"]] == [None] * 4
    with pytest.raises(TypeError, match="must be a buffer"):
        tape.gradient(y, {"x": x, "dt": 0.1})
