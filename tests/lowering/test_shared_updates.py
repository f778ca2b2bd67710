"""An update of an element that threads may share is atomic, and one of a thread's own element is not."""

import operator

import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang import fields as F

pytestmark = pytest.mark.usefixtures("planned")

N = 4096
CELLS = np.random.default_rng(0).integers(0, 8, N).astype("i4")
COUNTS = np.bincount(CELLS)


def is_atomic(command):
    command.is_submitted = True
    return "atomic" in command.bound.ir()


def test_one_total(device):
    @lc.kernel
    def count(total):
        total[0] += 1

    total = device.create_buffer(lc.i32, 1)
    device.run([count(total).dispatch(64), count(total).dispatch(1), count(total).dispatch(4, 2, 3)])
    assert total[0] == 89


def test_the_assembly_and_the_explanation_show_it():
    @lc.kernel
    def count(cell, counts):
        counts[cell[lc.dispatch_id().x]] += 1
        cell[lc.dispatch_id().x] += 1

    bound = count(np.zeros(4, int), np.zeros(4, int))
    assert bound.explain().count("atomic:") == 1 and "lock" in bound.assembly()


@lc.struct
class Cell:
    count: lc.i32
    momentum: lc.float2


@lc.func
def add_to(cell, amount):
    cell.count += amount


def test_every_spelling(device):
    @lc.kernel
    def deposit(cell, mass, spelled, vectors, structs):
        i = lc.dispatch_id().x
        mass[cell[i]] += 2
        mass[cell[i]] -= 1
        spelled[cell[i]] = 3 + spelled[cell[i]] - 2
        vectors[cell[i]] += lc.float2(1, 2)
        vectors[cell[i]] = vectors[cell[i]] + 1
        vectors[cell[i]].y -= 1
        target = structs[cell[i]]
        target.momentum += (1, 2)
        add_to(target, 1)

    cells = CELLS[:256]
    arrays = [device.create_buffer(element, 8) for element in (lc.f32, lc.i64, lc.float2, Cell)]
    device.run(deposit(device.from_numpy(cells), *arrays).dispatch(len(cells)))
    mass, spelled, vectors, structs = (array.numpy() for array in arrays)
    counts = np.bincount(cells)
    assert (mass == counts).all() and (spelled == counts).all() and (structs["count"] == counts).all()
    assert (vectors == 2 * counts[:, None]).all() and (structs["momentum"] == np.outer(counts, [1, 2])).all()


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "i8", "f2", "f8"])
def test_every_width(compiled_device, dtype):
    @lc.kernel
    def count(cell, counts):
        counts[cell[lc.dispatch_id().x]] += 1

    counts = compiled_device.from_numpy(np.zeros(8, dtype))
    compiled_device.run(count(compiled_device.from_numpy(CELLS), counts).dispatch(N))
    assert (counts.numpy() == COUNTS.astype(dtype)).all()


OPERATORS = {
    "multiply": (operator.imul, np.multiply, 1, np.int64([1, 3, 5, 7])),
    "divide": (operator.itruediv, np.divide, 1, np.float64([1, 2, 0.5])),
    "or": (operator.ior, np.bitwise_or, 0, np.int32(1) << np.arange(31, dtype="i4")),
    "or of bools": (operator.ior, np.bitwise_or, 0, np.arange(999) == 0),
    "xor": (operator.ixor, np.bitwise_xor, 0, np.arange(256, dtype="u1")),
    "min": (min, np.minimum, 10**6, np.arange(10**5)),
    "max": (max, np.maximum, -1, np.arange(10**5, dtype="f4")),
    "shift": (operator.irshift, np.right_shift, 2**62, np.int64(np.arange(20) == 0)),
}


@pytest.mark.parametrize(("update", "ufunc", "start", "choices"), OPERATORS.values(), ids=OPERATORS)
def test_other_operators(compiled_device, update, ufunc, start, choices):
    @lc.kernel
    def combine(cell, values, out):
        i = lc.dispatch_id().x
        out[cell[i]] = update(out[cell[i]], values[i])

    values, expected = np.random.default_rng(1).choice(choices, N), np.full(8, start, choices.dtype)
    arrays = [compiled_device.from_numpy(array) for array in (CELLS, values, expected)]
    compiled_device.run(combine(*arrays).dispatch(N))
    ufunc.at(expected, CELLS, values)
    assert (arrays[2].numpy() == expected).all()


def test_shared_memory(device):
    @lc.kernel(block_size=32)
    def histogram(cell, counts):
        bins, t = lc.shared(lc.i32, 32), lc.thread_id().x
        bins[t] = 0
        lc.sync_block()
        bins[cell[lc.dispatch_id().x]] += 1
        lc.sync_block()
        counts[t] += bins[t]

    counts = device.create_buffer(lc.i32, 32)
    device.run(histogram(device.from_numpy(CELLS[:128]), counts).dispatch(128))
    assert (counts.numpy()[:8] == np.bincount(CELLS[:128])).all()


OWN = {
    "thread": ("a[x] += 1", (64,)),
    "flattened": ("a[y * w + x] += 1", (8, 8)),
    "rows": ("for j in range(8):\n        g[x, j] += a[j]", (8,)),
    "flattened rows": ("for j in range(w):\n        a[x * w + j] *= 2", (8,)),
    "columns": ("for j in range(8):\n        a[j * w + x] += 1", (8,)),
    "a row at an index from data": ("g[x, int(a[x])] += 1", (8,)),
    "reversed": ("a[63 - x] -= 1", (64,)),
    "rotated": ("a[(x + 5) % 64] += 1", (64,)),
    "blocks": ("a[lc.block_id().x * 256 + lc.thread_id().x] += 1", (64,)),
    "one thread": ("if x == 0:\n        a[0] += 1", (64,)),
    "promised": ("lc.owned(a)[int(g[0, x])] += 1", (8,)),
}
SHARED = {
    "an axis that is ignored": ("a[x] += 1", (8, 2)),
    "rows that overlap": ("a[y * w + x] += 1", (9, 2)),
    "neighbours": ("a[x] += 1\n    a[x + 1] -= 1", (8,)),
    "blocks": ("a[x // 4] += 1", (64,)),
    "from both ends": ("a[x - 64] += 1", (65,)),
    "a product that wraps": ("a[x * 65536 * 65536] += 1", (8,)),
}


@pytest.mark.parametrize("name", [*OWN, *(f"shared: {name}" for name in SHARED)])
def test_only_what_may_be_shared_is_atomic(name):
    body, size = OWN.get(name) or SHARED[name.removeprefix("shared: ")]
    names = {"lc": lc}
    exec(f"def kernel(a, g, w):\n    x, y, _ = lc.dispatch_id()\n    {body}", names)
    command = lc.kernel(names["kernel"])(np.zeros(64), np.zeros((8, 8)), lc.i32(8)).dispatch(*size)
    assert is_atomic(command) == (name not in OWN) and command.conflict is None


def test_a_promise_made_on_the_host(device):
    @lc.kernel
    def scale(x, order):
        x[order[lc.dispatch_id().x]] *= 2

    @lc.jit
    def shift(x):
        x = lc.owned(x)
        for i in lc.prange(1, len(x)):
            if x[i] < 0:
                x[i] = x[i - 1]
        return x

    x, order = device.from_numpy(np.arange(4.0)), device.from_numpy(np.array([2, 0, 3, 1]))
    device.run(promised := scale(lc.owned(x), order).dispatch(4))
    assert (
        x.numpy().tolist() == [0, 2, 4, 6]
        and not is_atomic(promised)
        and is_atomic(scale(x, order).dispatch(4))
    )
    assert shift(np.array([1, -1, 2, -1])).tolist() == [1, 1, 2, 2]
    with pytest.raises(TypeError, match="takes an array"):
        lc.owned(3)


def test_arrays_that_overlap(compiled_device):
    @lc.kernel
    def both(a, b):
        a[lc.dispatch_id().x] += 1
        b[lc.dispatch_id().x] += 1

    a = compiled_device.create_buffer(lc.i32, N + 1)
    assert not is_atomic(both(a, a).dispatch(N))
    compiled_device.run(both(a[1:], a[:-1]).dispatch(N))
    assert a.numpy().tolist() == [1, *[2] * (N - 1), 1]


def test_elements_that_are_one():
    @lc.kernel
    def count(a):
        a[lc.dispatch_id().x] += 1

    total = np.zeros(1, "i4")
    lc.Device("cpu").run(count(np.lib.stride_tricks.as_strided(total, (N,), (0,))).dispatch(N))
    assert total[0] == N


def test_a_store_in_between_keeps_its_meaning(device):
    @lc.kernel
    def twice(a, index):
        i, j = index[lc.dispatch_id().x]
        a[i], a[j] = a[i] + 1, a[j] + 1

    a = device.create_buffer(lc.i32, 3)
    device.run(twice(a, device.from_numpy(np.int32([[0, 0], [1, 2]]))).dispatch(2))
    assert a.numpy().tolist() == [1, 1, 1]


@lc.struct
class Particle:
    cell: lc.int2
    age: lc.i32


def test_an_index_that_is_read_again_and_a_choice_of_arrays(device):
    @lc.kernel
    def deposit(particles, grid, counts):
        i = lc.dispatch_id().x
        particles[i].age += 1
        grid[particles[i].cell] += 1
        counts[i % 3][particles[i].age] += 1
        counts[i % 3][0] += 1

    particles, grid = device.create_buffer(Particle, 96), device.create_buffer(lc.i32, (1, 1))
    counts = [device.create_buffer(lc.i32, 2) for _ in range(3)]
    device.run(deposit(particles, grid, counts).dispatch(96))
    assert grid[0, 0] == 96 and [each.numpy().tolist() for each in counts] == [[32, 32]] * 3


def test_an_update_that_waits_for_other_threads(device):
    @lc.kernel
    def add(total, own, is_split):
        own[lc.dispatch_id().x] += lc.warp_active_sum(1)
        if is_split:
            count = lc.warp_active_sum(1)
            total[0] += count
        else:
            total[0] += lc.warp_active_sum(1)

    total, own = device.create_buffer(lc.i32, 1), device.create_buffer(lc.i32, 64)
    with pytest.raises(lc.CompileError, match="on a line of its own"):
        add(total, own, False).dispatch(64)
    device.run(add(total, own, True).dispatch(64))
    assert total[0] == own.numpy().sum() == 64 * 32


def test_tuple_assignments_and_formulas_of_integers(compiled_device):
    @lc.kernel
    def deposit(cell, pairs, forces, capped):
        i = lc.dispatch_id().x
        k, other = cell[i], 8 + cell[i] % 2
        pairs[k, 0], pairs[k, 1] = pairs[k, 0] + 1, pairs[k, 1] + 2
        forces[k], forces[other] = forces[k] + 1, forces[other] - 1
        capped[k] = min(capped[k] + 1, 520)

    arrays = [compiled_device.create_buffer(lc.i32, shape) for shape in ((8, 2), 10, 8)]
    compiled_device.run(deposit(compiled_device.from_numpy(CELLS), *arrays).dispatch(N))
    pairs, forces, capped = (array.numpy() for array in arrays)
    assert (pairs == np.outer(COUNTS, [1, 2])).all() and (capped == np.minimum(COUNTS, 520)).all()
    assert forces.tolist() == [*COUNTS, *-np.bincount(CELLS % 2)]


def test_what_cannot_be_atomic_in_a_loop():
    @lc.jit
    def rotate(z, cell):
        for i in lc.prange(len(cell)):
            z[cell[i]] *= 1j

    @lc.jit
    def assemble(z, elements):
        for i in lc.prange(len(elements)):
            z[elements[i]] += 1

    with pytest.raises(lc.CompileError, match="mixes its components"):
        rotate(np.ones(8, complex), CELLS)
    with pytest.warns(lc.KernelWarning, match="serially.*array of indices"):
        assemble(found := np.ones(8), CELLS.reshape(-1, 4))
    assemble.py_func(expected := np.ones(8), CELLS.reshape(-1, 4))
    assert (found == expected).all()


def test_gradient(compiled_device):
    @lc.kernel
    def deposit(cell, x, grid):
        grid[cell[lc.dispatch_id().x]] += x[lc.dispatch_id().x] ** 2

    @lc.kernel
    def energy(grid, loss):
        loss[0] += grid[lc.dispatch_id().x] ** 2

    values = np.arange(N) % 3.0
    cell, x, grid, loss = map(compiled_device.from_numpy, (CELLS, values, np.zeros(8), np.zeros(1)))
    with lc.Tape() as tape:
        compiled_device.run([deposit(cell, x, grid).dispatch(N), energy(grid, loss).dispatch(8)])
    assert (tape.gradient(loss, x).numpy() == 4 * np.bincount(CELLS, values**2)[CELLS] * values).all()


def test_histograms_and_row_sums_in_a_parallel_loop(compiled_device):
    @lc.jit(device=compiled_device)
    def gather(a):
        bins, blocks, rows = np.zeros(8, int), np.zeros(len(a) // 4), np.zeros(3)
        for i in lc.prange(len(a)):
            bins[int(a[i])] += 1
            blocks[i // 4] += a[i]
        for i, j in lc.ndrange(3, len(a)):
            rows[i] += a[j] * i
        return bins, blocks, rows

    for ours, expected in zip(gather(CELLS * 1.0), gather.py_func(CELLS * 1.0), strict=True):
        assert (ours == expected).all()


def test_rows_slices_and_triangles_in_a_parallel_loop(compiled_device):
    @lc.jit(device=compiled_device)
    def scatter(x, label, k):
        sums, spread, tally, scale = np.zeros((8, 3)), np.zeros(len(x) + 4), np.zeros(len(x), int), np.ones(2)
        for i in lc.prange(len(x)):
            sums[label[i]] += x[i]
            sums[label[i]] = sums[label[i]] - 2 * x[i]
            sums[label[i], 1:] += x[i, :2]
            spread[i : i + 5] += x[i, 0] * k
            scale *= -1.0 if i % 7 == 0 else 1.0
            for j in range(i + 1, len(x)):
                tally[i] += 1
                tally[j] += 1
        return sums, spread, tally, scale

    arguments = np.arange(900.0).reshape(-1, 3), CELLS[:300], np.arange(5.0)
    for ours, expected in zip(scatter(*arguments), scatter.py_func(*arguments), strict=True):
        assert (ours == expected).all()


FIELDS = {
    "blocks": (lc.float2, lambda root: root.dense("i", 4).dense("i", 2)),
    "sparse": (lc.float2, lambda root: root.pointer("i", 4).dense("i", 2)),
    "quantized": (F.quant.int(12), lambda root: root.dense("i", 8)),
}


@pytest.mark.parametrize(("element", "node"), FIELDS.values(), ids=FIELDS)
@pytest.mark.slow
def test_fields(device, element, node):
    @lc.kernel
    def deposit(cell, field):
        i = lc.dispatch_id().x
        field[cell[i]] += (3, 2)
        field[cell[i]] = field[cell[i]] - 1
        field[cell[i]].y -= 1

    @lc.kernel
    def double(field):
        field[lc.dispatch_id().x] += field[lc.dispatch_id().x]

    field, root = F.field(element, components=None if element is lc.float2 else 2), F.Root()
    node(root).place(field)
    root.allocate(device)
    device.run(
        [deposit(device.from_numpy(CELLS[:256]), field).dispatch(256), own := double(field).dispatch(8)]
    )
    assert (field.numpy() == np.outer(np.bincount(CELLS[:256]), [4, 0])).all()
    assert not own.bound.compiled.made_atomic


@pytest.mark.slow
def test_updates_of_a_shared_map(device):
    @lc.kernel
    def count(counts, names, cells):
        i = lc.dispatch_id().x
        counts[cells[i]] = counts.get(cells[i], 10) + 1
        names[f"n{cells[i]}"] = names.get(f"n{cells[i]}", 0) + 0.5

    @lc.kernel
    def add(counts, sums, cells):
        cell = cells[lc.dispatch_id().x]
        counts[cell] += 2
        sums[cell] += lc.int2(1, 2)

    @lc.kernel
    def copy_to_the_next(counts):
        counts[8] = counts[7] + 1
        counts[9] = counts.get(20, 5) + 1

    n = 256 if device.name == "python" else N
    counts, names = lc.SharedDict(device, lc.i32, lc.i32, 10), lc.SharedDict(device, str, lc.f32, 8)
    sums = lc.SharedDict(device, lc.i32, lc.int2, 8)
    cells, times = device.from_numpy(CELLS), np.bincount(CELLS[:n])
    for cell in range(8):
        sums[cell] = lc.int2(0)
    commands = count(counts, names, cells).dispatch(n), add(counts, sums, cells).dispatch(n)
    assert [len(command.bound.compiled.made_atomic) for command in commands] == [2, 3]
    device.run(commands)
    device.run(copy_to_the_next(counts).dispatch(1))
    assert [*counts.to_dict().values()] == [*(10 + 3 * times), 11 + 3 * times[7], 6]
    assert [*names.to_dict().values()] == [*(times / 2)]
    assert np.array_equal([*sums.to_dict().values()], times[:, None] * [1, 2])


def test_a_sum_of_floats_with_a_bound(compiled_device):
    @lc.kernel
    def fill(cell, level):
        k = cell[lc.dispatch_id().x]
        level[k] = min(level[k] + 1, 512.0)

    level = compiled_device.create_buffer(lc.f32, 8)
    compiled_device.run(fill(compiled_device.from_numpy(CELLS), level).dispatch(N))
    assert (level.numpy() == np.minimum(COUNTS, 512)).all()


def test_a_sum_through_a_branch_loses_nothing():
    def vote(cell, tally, i):
        k = cell[i]
        tally[k] = tally[k] + 1 if i % 3 else tally[k] - 1

    def as_advised(cell, tally, i):
        tally[cell[i]] += 1 if i % 3 else -1

    @lc.jit
    def vote_all(cell, tally):
        for i in lc.prange(len(cell)):
            vote(cell, tally, i)

    cpu, tally = lc.Device("cpu"), np.zeros(8)
    each_thread = lc.kernel(lambda step, cell, tally: step(cell, tally, lc.dispatch_id().x))
    with pytest.raises(lc.CompileError, match="Choose the addend"):
        cpu.run(each_thread(vote, CELLS, tally).dispatch(N))
    cpu.run(each_thread(as_advised, CELLS, tally).dispatch(N))
    with pytest.warns(lc.KernelWarning, match="serially"):
        vote_all(CELLS, tally)
    assert (tally == 2 * np.bincount(CELLS, np.where(np.arange(N) % 3, 1, -1))).all()
