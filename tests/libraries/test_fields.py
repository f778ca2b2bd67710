"""Fields on dense trees: indexing, references, components, and the host's side."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang import fields as F
from tests.support import field_model


@lc.struct
class Particle:
    flag: lc.u8
    position: lc.float3
    mass: lc.f64
    history: lc.Array[lc.i16, 3]


def apart(root, field):
    for k in range(3):
        root.dense("i", 12).place(field.component(k))


def uneven(root, field):
    root.dense("i", 12).place(field.component(0), F.field(lc.f64), field.component(2), field.component(1))


def in_different_sparse_nodes(root, field):
    root.pointer("i", 3).dense("i", 4).place(field.component(0))
    root.bitmasked("i", 12).place(field.component(1))
    root.dynamic("i", 12, chunk=5).place(field.component(2))


LAYOUTS = {
    "together": (lambda root, field: root.dense("i", 12).place(field), 4),
    "blocked": (lambda root, field: root.dense("i", 4).dense("i", 3).place(F.field(lc.u8), field), 4),
    "sparse": (lambda root, field: root.pointer("i", 4).bitmasked("i", 3).place(field), 4),
    "reversed": (lambda root, field: root.dense("i", 12).place(*map(field.component, (2, 1, 0))), -4),
    "apart": (apart, 256),
    "uneven": (uneven, None),
    "in different sparse nodes": (in_different_sparse_nodes, None),
}
each_layout = pytest.mark.parametrize("layout", LAYOUTS)


def vectors(device, layout):
    root, field = F.Root(), F.field(lc.float3)
    LAYOUTS[layout][0](root, field)
    root.allocate(device)
    return field


def placed(device, element, axes="i", shape=4):
    root, field = F.Root(), F.field(element)
    root.dense(axes, shape).place(field)
    root.allocate(device)
    return field


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_random_trees_agree_with_dictionaries(device, seed):
    field_model.check(seed + 10 * (device.name == "python"), device)


@lc.func
def bump(vector):
    vector.z += 100


@lc.kernel
def use_references(target, picks, out):
    i = lc.dispatch_id().x
    held, k = target[i], picks[i]
    before = held.x
    target[i].x = i + 1
    held.yz = (10, 20)
    held[k] += 1000
    bump(target[i])
    lc.atomic_max(held, k, 1015)
    held *= 2
    flipped = -held if k == 1 else held
    out[i] = lc.float4(before, flipped.x, target[-12 + i][k], lc.atomic_add(target, i, (1, 2, 3)).y)


@each_layout
@pytest.mark.slow
def test_a_kernel_does_the_same_to_a_field_as_to_a_buffer(device, layout):
    picks, results = device.from_numpy(np.arange(12) % 4 - 1), []
    for target in vectors(device, layout), device.create_buffer(lc.float3, 12):
        target[5] = (7, 8, 9)
        out = device.create_buffer(lc.float4, 12)
        device.run(use_references(target, picks, out).dispatch(10))
        results.append((target.numpy().tolist(), out.numpy().tolist()))
    assert results[0] == results[1]


@each_layout
def test_references_on_the_host(device, layout):
    field = vectors(device, layout)
    held = field[-2]
    field[10].y = 3
    held[2] = 4
    held += 1
    assert (tuple(field[10]), held.y, field.component(2)[10]) == ((1, 4, 5), 4, 5)
    assert tuple(pickle.loads(pickle.dumps(held))) == (1, 4, 5)


@each_layout
def test_the_reference_rules_hold(layout):
    field = vectors(lc.Device("cpu"), layout)

    @lc.kernel
    def stale(out):
        chosen = field[0] if out[0] else lc.float3(1)
        field[lc.dispatch_id().x].x = 5
        out[0] = chosen.x

    @lc.kernel
    def replaced(out):
        i = lc.dispatch_id().x
        old = field[i]
        field[i] = 2
        out[0] = old.x

    @lc.kernel
    def swap():
        field[1], field[2] = field[2], field[1]

    with pytest.raises(lc.CompileError, match="would not swap"):
        swap()
    with pytest.raises(lc.CompileError, match=r"lc\.copy"):
        stale(np.zeros(1))
    with pytest.warns(lc.KernelWarning, match="replaced"):
        replaced(np.zeros(1))


@each_layout
def test_component_stride(layout):
    assert vectors(lc.Device("cpu"), layout).component_stride == LAYOUTS[layout][1]


def test_with_a_stride_a_run_time_component_is_one_load():
    @lc.kernel
    def pick(field, out):
        out[0] = field[0][lc.i32(out[0])]

    loads = {
        name: pick(vectors(lc.Device("cpu"), name), np.zeros(1)).ir().count("load")
        for name in ("apart", "uneven")
    }
    assert loads == {"apart": 2, "uneven": 4}


@pytest.mark.parametrize(("filler", "stride"), [(8, 192), (32, None)])
def test_components_in_three_branches_of_a_sparse_tree(device, filler, stride):
    """A pointer takes 4 bytes a cell, so 8 of them are as large as 8 floats."""
    root, vector = F.Root(), F.field(lc.int3)
    top = root.pointer("i", 4)
    for k in range(3):
        branch = top.dense("i", 2)
        (branch.pointer("i", 8) if k < 2 else branch.dense("i", filler)).place(F.field(lc.f32))
        branch.dense("i", 16).place(vector.component(k))
    root.allocate(device)

    @lc.kernel
    def measure(gaps):
        i = lc.dispatch_id().x
        vector[i][i % 3] = i
        x, y, z = (F.address(vector.component(k), i) for k in (0, 1, 2))
        gaps[i] = y - x, z - y, x

    gaps = device.create_buffer(lc.long3, 128)
    device.run(measure(gaps).dispatch(128))
    assert vector.component_stride == stride
    assert ({*gaps.numpy()[:, :2].flat} == {192}) == (stride is not None)
    assert gaps.numpy()[:, 2].tolist() == [F.address(vector, i) for i in range(128)]
    assert (vector.numpy() == np.eye(3)[np.arange(128) % 3] * np.arange(128)[:, None]).all()


def test_cells_are_laid_out_as_c_structs_and_the_last_axis_varies_fastest():
    root, (a, b, c, d) = F.Root(), map(F.field, (lc.u8, lc.f64, lc.i16, lc.f32))
    root.dense("ij", (2, 3)).place(a, b, c)
    root.dense("ji", (3, 2)).place(d)
    root.allocate(lc.Device("cpu"))
    assert [F.address(field, (0, 0)) for field in (a, b, c)] == [0, 8, 16]
    assert [F.address(a, at) for at in ((0, 1), (1, 0))] == [24, 72]
    assert [F.address(d, at) for at in ((0, 0), (0, 1), (1, 0))] == [256, 264, 260]
    assert d.shape == (2, 3) and root.nbytes == 512


@pytest.mark.parametrize("is_apart", [False, True])
@pytest.mark.slow
def test_structs_and_matrices(device, is_apart):
    root, particles, matrices = F.Root(), F.field(Particle), F.field(lc.f32, components=(2, 3))
    parts = [*map(particles.component, Particle.__match_args__), matrices.component(0), matrices.component(2)]
    parts += [matrices.component(row, 1) for row in range(2)]
    for part in parts if is_apart else (particles, matrices):
        root.pointer("i", 2).dense("i", 3).place(part)
    root.allocate(device)

    @lc.kernel
    def fill(particles, matrices):
        i = lc.dispatch_id().x
        particles[i] = Particle(i, lc.float3(i, 2, 3), 0.1)
        particles[i].history[i % 3] = -i
        lc.atomic_add(particles[i], "mass", 1)
        matrices[i][i % 3] = (1, 2)
        matrices[i][i % 2, i % 3] += 10

    buffers = device.create_buffer(Particle, 6), device.create_buffer(matrices.element, 6)
    device.run(fill(particles, matrices).dispatch(5), fill(*buffers).dispatch(5))
    for field, buffer in zip((particles, matrices), buffers):
        assert (field.numpy() == buffer.numpy()).all() and field[4] == buffer[4]


@pytest.mark.parametrize("element", [lc.bool, lc.f16, lc.u64, lc.double2, lc.float2x2, Particle])
def test_arrays_go_in_and_come_out(device, element):
    field = placed(device, element, "ijk", (2, 3, 4))
    buffer = device.create_buffer(element, (2, 3, 4))
    data = buffer.numpy()
    (data["mass"] if element is Particle else data).flat = np.arange(1000) % 7
    field.copy_from(np.asfortranarray(data))
    assert (
        field.shape == (2, 3, 4) and field.numpy().dtype == data.dtype and (np.asarray(field) == data).all()
    )
    with pytest.raises(ValueError, match="shape"):
        field.copy_from(data[1:])


def test_a_field_in_the_padding_of_a_struct_is_left_alone(device):
    root, particles, other = F.Root(), F.field(Particle), F.field(lc.u8)
    flag, *rest = map(particles.component, Particle.__match_args__)
    root.dense("i", 2).place(flag, other, *rest)
    root.allocate(device)
    other[0], particles[0] = 5, Particle(1)
    assert other[0] == 5


def test_rows_loops_and_functions(device):
    table, other, total = (
        placed(device, lc.i32, "ij", (3, 4)),
        placed(device, lc.i32, "ij", (3, 4)),
        placed(device, lc.i32),
    )
    table.copy_from(np.arange(12).reshape(3, 4))
    other.fill(5)

    @lc.func
    def row_sum(row):
        return sum(row)

    @lc.kernel
    def add_up(fields):
        i = lc.dispatch_id().x
        row = table[i] if i < 2 else table[0]
        chosen = fields[0] if i else fields[1]
        total[i] = row_sum(row) + 100 * chosen[i][1] + 1000 * len(table[i])
        for each in lc.comptime([table, other]):
            total[i] += 10000 * isinstance(each, F.Field)

    device.run(add_up((table, other)).dispatch(3))
    assert total.numpy().tolist() == [24506, 24522, 24906, 0]
    assert table[1][2] == 6


def test_a_field_without_dimensions(device):
    root, total = F.Root(), F.field(lc.f32)
    root.place(total).allocate(device)

    @lc.kernel
    def count():
        lc.atomic_add(total, (), 2)

    device.run(count().dispatch(5))
    total[()] += 3
    assert total[()] == total.numpy() == 13 and total.shape == ()


def test_active_cells_of_a_dense_field_are_all_of_them(device):
    field, seen = placed(device, lc.int3, "kj", (40, 3)), device.create_buffer(lc.int3, 1)

    @lc.kernel
    def note():
        field[lc.dispatch_id().xy] += lc.dispatch_id() + 1
        lc.atomic_max(seen, 0, lc.dispatch_size())

    device.run(note().dispatch(field.active()))
    assert (field.numpy() == np.moveaxis(np.indices((3, 40, 1))[..., 0], 0, -1) + 1).all()
    assert tuple(seen[0]) == (3, 40, 1)


def test_an_index_out_of_range_names_the_cell_that_was_visited(device):
    field = placed(device, lc.f32, "ij", (3, 5))

    @lc.kernel
    def overrun(field):
        i, j, _ = lc.dispatch_id()
        field[i, j + (i == 2) * (j == 4)] = 1

    with pytest.raises(IndexError, match=r"(?s)index 5 is out of range for length 5.*\(2, 4, 0\)"):
        device.run(overrun(field).dispatch(field.active()))


def test_trees_of_one_structure_share_kernels_and_are_freed_at_once():
    @lc.kernel
    def copy(a, b):
        b[0] = a[0]

    def tree():
        root, a, b = F.Root(), F.field(lc.f32), F.field(lc.f32)
        blocks = root.pointer("i", 4)
        blocks.dense("i", 4).place(a, b)
        root.allocate(device)
        a[0] = 3
        device.run(copy(a, b).dispatch(a.active()))
        assert b[0] == 3
        F.deactivate(blocks, 0)
        blocks.deactivate_all()
        return a, b

    device = lc.Device("cpu")
    first = tree()
    second = tree()
    assert copy(*first).compiled is copy(*second).compiled is not copy(first[0], second[1]).compiled
    gc.disable()
    try:
        memory = weakref.ref(tree()[0]._arrays_.pool.memory.owner)
        assert memory() is None
    finally:
        gc.enable()


def test_a_captured_field_may_be_replaced_and_may_share_a_tree_with_an_argument():
    device = lc.Device("cpu")
    one, other = placed(device, lc.i32), placed(device, lc.i32)

    @lc.kernel
    def add(target):
        target[0] += captured[1] + 1

    one[1], other[1] = 10, 100
    for target, captured in (one, one), (one, other), (other, one), (other, other):
        device.run(add(target).dispatch(1))
    assert one[0] == other[0] == 112


def place_twice(root, field):
    root.dense("i", 2).place(field)
    root.dense("i", 2).place(field.component(0))


def place_a_part(root, field):
    root.dense("i", 2).place(field.component(0))
    root.allocate(lc.Device("cpu"))
    field.numpy()


def place_unequally(root, field):
    root.dense("i", 2).place(field.component(0))
    root.dense("i", 3).place(field.component(1))
    return field.shape


def use(action):
    def run(root, field):
        root.dense("ij", 2).place(field)
        action(root.allocate(lc.Device("cpu")), field)

    return run


MISUSES = [
    (lambda root, field: root.dense("ix", 2), ValueError, "axes are"),
    (lambda root, field: root.dense("ii", 2), ValueError, "axes are"),
    (lambda root, field: root.dense("ij", (2, 3, 4)), ValueError, "one for each"),
    (lambda root, field: root.pointer("i", 0), ValueError, "positive"),
    (lambda root, field: root.dynamic("ij", 4), ValueError, "one axis"),
    (lambda root, field: root.pointer("i", 1 << 20).dense("i", 1 << 11), ValueError, r"2\^31"),
    (lambda root, field: root.place(np.zeros(3)), TypeError, "takes fields"),
    (lambda root, field: field[0], RuntimeError, "in no tree"),
    (lambda root, field: root.dense("i", 2).place(field) and field[0], RuntimeError, "allocate"),
    (
        lambda root, field: root.place(field.component(0)) and F.Root().place(field.component(1)),
        ValueError,
        "one tree",
    ),
    (use(lambda root, field: lc.kernel(lambda: None)().dispatch(field)), TypeError, r"field\.active\(\)"),
    (
        use(lambda root, field: lc.kernel(lambda: field.component(lc.dispatch_id().x))()),
        lc.CompileError,
        "compile time",
    ),
    (use(lambda root, field: lc.kernel(lambda: field[0].append(1))()), lc.CompileError, "F.append"),
    (place_twice, ValueError, "only once"),
    (place_a_part, RuntimeError, "only some components"),
    (place_unequally, ValueError, "same axes and shape"),
    (use(lambda root, field: root.dense("i", 2)), RuntimeError, "cannot change"),
    (use(lambda root, field: field[2, 0]), IndexError, "out of range"),
    (use(lambda root, field: field[lc.int3()]), IndexError, r"\.xy"),
    (use(lambda root, field: field[0, 1:]), TypeError, "sliced"),
    (use(lambda root, field: field.component(2)), IndexError, "out of range"),
    (use(lambda root, field: pickle.dumps(field.active())), TypeError, "pickled"),
    (use(lambda root, field: lc.Compiler().compile(loop_over, (field,))), lc.CompileError, "@lc.kernel"),
]


@lc.jit
def loop_over(field):
    for i in lc.prange(2):
        field[i, 0] = 1


@pytest.mark.parametrize(("action", "error", "cause"), MISUSES)
def test_misuse_is_named(action, error, cause):
    with pytest.raises(error, match=cause):
        action(F.Root(), F.field(lc.float2))
