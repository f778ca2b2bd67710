"""Activation among racing threads, lists, the reuse of blocks, and running out of them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang import fields as F

pytestmark = pytest.mark.slow

NESTINGS = {
    "pointer": lambda root: [top := root.pointer("ij", 8), top.dense("ij", 8)],
    "bitmasked": lambda root: [top := root.bitmasked("ij", 8), top.dense("ij", 8)],
    "pointers": lambda root: [top := root.pointer("ij", 8), top.pointer("ij", 2).bitmasked("ij", 4)],
    "pointers in masks": lambda root: [top := root.bitmasked("ij", 8), top.dense("i", 8).pointer("j", 8)],
    "lists": lambda root: [top := root.pointer("ij", 8), top.dense("i", 8).dynamic("j", 8, chunk=2)],
}
each_nesting = pytest.mark.parametrize("nesting", NESTINGS)


def grid(device, nesting="pointer", **options):
    """64 by 64, in blocks of 8 by 8."""
    root, field = F.Root(), F.field(lc.i32)
    blocks, leaf = NESTINGS[nesting](root)
    leaf.place(field)
    return root.allocate(device, **options), blocks, field


@lc.kernel
def fill_rows(field, first, value):
    j, i, _ = lc.dispatch_id()
    field[first + i, j] = value


@lc.kernel
def drop_blocks(blocks):
    F.deactivate(blocks, lc.dispatch_id().xy)


def count_active(device, node):
    total = device.create_buffer(lc.i32, 1)
    device.run(count(total).dispatch(node.active()))
    return total[0]


@lc.kernel
def count(total):
    lc.atomic_add(total, 0, 1)


@each_nesting
def test_a_read_activates_nothing(device, nesting):
    root, blocks, field = grid(device, nesting)
    out, before = device.from_numpy(np.ones(64, "i4")), root.nbytes

    @lc.kernel
    def read():
        i = lc.dispatch_id().x
        out[i] = field[i, i] + lc.atomic_load(field, (i, 0)) + F.is_active(field, (i, i))

    device.run(read().dispatch(64))
    assert not out.numpy().any() and field[3, 3] == 0 and root.nbytes == before
    assert count_active(device, blocks) == 0


@each_nesting
@pytest.mark.parametrize("width", [None, 1])
def test_racing_threads_activate_each_block_once(compiled_device, settings, nesting, width):
    settings(simd_width=width)
    root, blocks, field = grid(compiled_device, nesting)
    wrong, sizes = compiled_device.create_buffer(lc.i32, 1), set()

    @lc.kernel
    def race():
        n = lc.dispatch_id().x
        cell = lc.int2(n // 3 * 37 % 64, n // 192 * 11 % 64)
        if lc.atomic_add(field, cell, 1) >= field[cell]:
            wrong[0] = 1  # it does not see its own addition

    for _ in range(20):
        compiled_device.run(race().dispatch(64 * 64 * 3 * 8))
        assert (field.numpy() == 24).all() and not wrong[0]
        blocks.deactivate_all()
        sizes.add(root.nbytes)
    assert len(sizes) == 1


@each_nesting
@pytest.mark.parametrize("how", ["kernel", "host", "all"])
def test_a_block_that_is_activated_again_holds_zeros(device, nesting, how):
    root, blocks, field = grid(device, nesting)
    sizes = set()
    for first in (0, 8, 0):
        device.run(fill_rows(field, first, 7).dispatch(16, 8))
        if how == "kernel":
            device.run(drop_blocks(blocks).dispatch(blocks.active()))
        elif how == "host":
            F.deactivate(blocks, (first // 8, 0)), F.deactivate(blocks, (first // 8, 1))
        else:
            root.deactivate_all()
        assert not F.is_active(blocks, (first // 8, 0)) and not field.numpy().any()
        field[first + 1, 7] = 1
        assert field.numpy().sum() == 1
        F.deactivate(blocks, (first // 8, 0))
        sizes.add(root.nbytes)
    assert len(sizes) == 1


@each_nesting
def test_freed_blocks_are_used_again(compiled_device, nesting):
    """The pool holds a third of the grid."""
    _, blocks, field = grid(compiled_device, nesting, pool_bytes=24576 if "masks" in nesting else 8192)
    for step in range(24):
        compiled_device.run(fill_rows(field, step % 8 * 8, step + 1).dispatch(64, 8))
        assert field.numpy().sum() == 512 * (step + 1)
        compiled_device.run(drop_blocks(blocks).dispatch(8, 8))


def test_a_write_that_races_with_deactivation_dirties_no_other_block(compiled_device):
    _, blocks, field = grid(compiled_device)

    @lc.kernel
    def mixed():
        cell = lc.dispatch_id().xy
        field[cell] = 9
        if cell.y % 8 == 3:
            F.deactivate(blocks, cell // 8)

    for _ in range(10):
        compiled_device.run(mixed().dispatch(64, 64), drop_blocks(blocks).dispatch(8, 8))
        for i in range(0, 64, 8):
            compiled_device.run(fill_rows(field, i, 1).dispatch(64, 1))
        assert field.numpy().sum() == 512


@pytest.mark.parametrize("checked", [True, False])
@pytest.mark.parametrize("nesting", ["pointer", "pointers", "lists"])
def test_running_out_is_a_fault_that_corrupts_nothing(device, nesting, checked):
    root, blocks, field = grid(device, nesting, pool_bytes=4096)
    fill = lc.kernel(checked=checked)(fill_rows.function)
    device.run(fill(field, 0, 5).dispatch(8, 8))
    for _ in range(2):
        with pytest.raises(MemoryError, match=r"4096 bytes.*pool_bytes"):
            device.run(fill(field, 8, 1).dispatch(64, 56))
        assert (field.numpy()[:8, :8] == 5).all() and not field.numpy()[:8, 8:].any()
        assert set(field.numpy()[8:].flat) <= {0, 1}
    with pytest.raises(MemoryError, match="pool_bytes"):
        field.copy_from(np.ones((64, 64)))
    root.deactivate_all()
    device.run(fill(field, 56, 2).dispatch(8, 8))
    assert field.numpy().sum() == 128 and count_active(device, blocks) == 1


def test_after_running_out_freed_blocks_serve_any_cell(compiled_device):
    _, blocks, field = grid(compiled_device, pool_bytes=16 * 256)
    for first in (0, 16, 48):
        with pytest.raises(MemoryError):
            compiled_device.run(fill_rows(field, 0, 1).dispatch(64, 64))
        compiled_device.run(drop_blocks(blocks).dispatch(8, 8))
        compiled_device.run(fill_rows(field, first, 2).dispatch(8, 8))
        assert field.numpy().sum() == 128


@each_nesting
def test_another_fault_leaves_no_cell_locked(compiled_device, nesting):
    _, blocks, field = grid(compiled_device, nesting)

    @lc.kernel
    def fail_midway(last):
        n = lc.dispatch_id().x
        assert n != last
        field[n * 7 % 64, n // 64 % 64] = 1

    for last in range(50, 4000, 400):
        with pytest.raises(AssertionError):
            compiled_device.run(fail_midway(last).dispatch(1 << 16))
        compiled_device.run(fill_rows(field, 0, 3).dispatch(64, 64))
        assert (field.numpy() == 3).all()
        blocks.deactivate_all()


@each_nesting
def test_blocks_that_a_faulting_kernel_deactivates_are_freed(device, nesting):
    _, blocks, field = grid(device, nesting, pool_bytes=2048)

    @lc.kernel
    def drop_and_fail(row):
        F.deactivate(blocks, (row, 0))
        assert field[0, 0] == 9

    for row in [*range(8)] * 2:
        device.run(fill_rows(field, row * 8, 1).dispatch(8, 8))
        with pytest.raises(AssertionError):
            device.run(drop_and_fail(row).dispatch(1))
    assert not field.numpy().any()


def test_no_link_survives_when_an_inner_node_is_cleared(compiled_device):
    """A write that races with deactivation can leave a link in an inactive cell."""
    root, field = F.Root(), F.field(lc.i32)
    masks = root.bitmasked("i", 64)
    blocks = masks.pointer("i", 4)
    blocks.dense("i", 4).place(field)
    root.allocate(compiled_device)

    @lc.kernel
    def race():
        n = lc.dispatch_id().x
        field[n // 2 * 4 % 1024] = 1
        if n % 2:
            F.deactivate(masks, n // 8 % 64)
        field[n // 2 * 4 % 1024] = 1

    for _ in range(20):
        compiled_device.run(race().dispatch(1 << 14))
        F.activate(blocks, 0)
        field._arrays_.static[0] = 0  # the race's outcome for certain: the first masks are cleared
        blocks.deactivate_all()
        field.copy_from(np.arange(1, 1025))
        assert (field.numpy() == np.arange(1, 1025)).all()


def test_a_failed_append_on_the_host_adds_nothing(device):
    root, field = F.Root(), F.field(lc.i32)
    root.dynamic("i", 10**6, chunk=32).place(field)
    root.allocate(device, pool_bytes=1024)
    with pytest.raises(MemoryError):
        for n in range(1000):
            F.append(field, (), 7)
    assert F.length(field) == n > 0 and field.active_items()[1].tolist() == [7] * n


def test_cells_without_memory_before_the_end_of_a_list_are_visited(compiled_device):
    root, field = F.Root(), F.field(lc.i32)
    root.dynamic("i", 10**6, chunk=32).place(field)
    root.allocate(compiled_device, pool_bytes=1024)
    field[-1] = 1
    assert count_active(compiled_device, field) == 10**6


def test_active_items_of_a_field_too_large_for_an_array(device):
    root, field = F.Root(), F.field(lc.float2)
    root.pointer("ij", 16).pointer("ij", 16).bitmasked("ij", 16).place(field)
    assert root.allocate(device) and field.active_items()[0].shape == (0, 2)
    field[4000, 7], field[3, 900] = (1, 2), (3, 4)
    indices, values = field.active_items()
    assert (indices.tolist(), values.tolist()) == ([[3, 900], [4000, 7]], [[3, 4], [1, 2]])


def test_memory_follows_the_active_cells(device):
    root, field = F.Root(), F.field(lc.float4)
    root.pointer("ijk", 32).pointer("ijk", 16).dense("ijk", 8).place(field)
    empty = root.allocate(device).nbytes
    for n in range(40):
        field[n * 100, 4095, -n] = n
    assert field.shape == (4096,) * 3 and empty < 200_000 and field[3900, 4095, -39].w == 39
    assert 40 * 8192 < root.nbytes - empty < 1.1 * 40 * (8192 + 16384)
    # The host sets only addresses aside, and WebGPU the whole pool. On CUDA it grows as it is needed.
    assert root.reserved_nbytes < 1 << 25 if device.name == "cuda" else root.reserved_nbytes > 1 << 28


def test_a_dispatch_visits_the_cells_that_were_active_when_it_started(device):
    root, field = F.Root(), F.field(lc.i32)
    root.pointer("i", 10).bitmasked("i", 50).place(field)
    root.allocate(device)
    field[48] = 1

    @lc.kernel
    def spread():
        lc.atomic_add(field, lc.dispatch_id().x + 1, 1)

    device.run([spread().dispatch(field.active())] * 5)
    assert field.numpy()[47:55].tolist() == [0, 1, 5, 4, 3, 2, 1, 0]


def test_zeros_that_are_copied_in_activate_nothing(device):
    _, blocks, field = grid(device)
    field[60, 60] = 4
    field.copy_from(np.eye(64, k=56))
    assert (field.numpy() == np.eye(64, k=56)).all() and count_active(device, blocks) == 2
    field.fill(1)
    assert field.numpy().sum() == 128


def test_a_function_that_is_not_inlined_knows_its_cell(compiled_device):
    _, _, field = grid(compiled_device)
    field[9, 20] = 1

    @lc.func
    def long(x):
        for _ in lc.comptime(range(400)):
            x = (x ^ 1) + 0 * x
        return x + lc.dispatch_id().y

    @lc.kernel
    def twice():
        field[lc.dispatch_id().xy] = long(long(lc.dispatch_id().x))

    compiled_device.run(twice().dispatch(field.active()))
    assert field[10, 17] == 10 + 2 * 17


@pytest.mark.parametrize("chunk", [1, 7, None])
def test_threads_append_to_lists(compiled_device, chunk):
    root, field = F.Root(), F.field(lc.int2)
    lists = root.dense("i", 3).dynamic("j", 5000, chunk=chunk).place(field)
    root.allocate(compiled_device)

    @lc.kernel
    def push():
        n = lc.dispatch_id().x
        position = F.append(field, n % 2, (n, 0))
        field[n % 2, position].y = position

    for _ in range(10):
        compiled_device.run(push().dispatch(2000))
        assert [F.length(field, i) for i in range(3)] == [1000, 1000, 0]
        items = field.numpy()[:2, :1000]
        assert sorted(items[..., 0].flat) == [*range(2000)] and (items[..., 1] == np.arange(1000)).all()
        assert count_active(compiled_device, field) == 2000
        compiled_device.run(lc.kernel(lambda: F.deactivate(lists, lc.dispatch_id().x))().dispatch(3))


def test_a_full_list_is_a_fault(device):
    root, field = F.Root(), F.field(lc.i32)
    root.dynamic("i", 10, chunk=4).place(field)
    root.allocate(device)
    assert [F.append(field, (), n) for n in (5, 6)] == [0, 1]

    @lc.kernel
    def push():
        F.append(field, (), 1)

    with pytest.raises(IndexError, match="max_length is 10"):
        device.run(push().dispatch(100))
    assert F.length(field, ()) == 10 and field.numpy()[:2].tolist() == [5, 6]


def test_a_long_list_takes_little_until_it_is_used(device):
    root, field = F.Root(), F.field(lc.i32)
    root.dense("i", 100).dynamic("j", 1 << 24, chunk=32).place(field)
    root.allocate(device)
    field[7, 1 << 23] = 1
    assert F.length(field, 7) == (1 << 23) + 1 and root.nbytes < 200_000


@pytest.mark.parametrize(
    ("action", "error", "cause"),
    [
        (lambda blocks, field: F.deactivate(field, (0, 0)), TypeError, "not a field"),
        (lambda blocks, field: F.append(field, 0, 1), TypeError, "dynamic node"),
        (lambda blocks, field: F.is_active(blocks, (8, 0)), IndexError, "out of range for length 8"),
        (lambda blocks, field: F.activate(np.zeros(3), 0), TypeError, "a node or a field"),
        (
            lambda blocks, field: lc.kernel(lambda: lc.sync_block())().dispatch(field.active()),
            ValueError,
            "barriers",
        ),
        (lambda blocks, field: grid(lc.Device("cpu"), pool_bytes=100), MemoryError, "pool_bytes=100"),
    ],
)
def test_misuse_is_named(action, error, cause):
    with pytest.raises(error, match=cause):
        action(*grid(lc.Device("cpu"))[1:])


# Chunked lists


@lc.kernel
def push_ids(items):
    items.append((lc.dispatch_id().x, 1, 2))


def test_every_append_to_an_empty_list_arrives(compiled_device):
    for _ in range(30):
        items = F.ChunkedList(compiled_device, lc.int3, chunk=16, pool_bytes=1 << 14)
        compiled_device.run(push_ids(items).dispatch(1000))
        assert sorted(items.numpy().tolist()) == [[n, 1, 2] for n in range(1000)]


def test_a_chunked_list_from_index_to_address_and_back(device):
    items, out = F.ChunkedList(device, lc.int3, chunk=4, pool_bytes=4096), device.create_buffer(lc.long2, 10)
    assert (len(items), items.nbytes, items.numpy().shape) == (0, 0, (0, 3))
    device.run(push_ids(items).dispatch(10))

    @lc.kernel
    def look():
        i = lc.dispatch_id().x
        out[i] = items.address(i), items.index_of(items.address(i - len(items)))
        lc.atomic_add(items[i], "y", i)

    device.run(look().dispatch(10))
    addresses, indices = out.numpy().T
    assert indices.tolist() == [*range(10)] and addresses.tolist() == [*map(items.address, range(10))]
    assert np.diff(addresses[4:8]).tolist() == [12] * 3 and items[-1].y == 10
    with pytest.raises(ValueError, match="no item"):
        items.index_of(addresses[0] + 4)
    with pytest.raises(IndexError):
        items[10]
    items.clear()
    assert (len(items), items.nbytes) == (0, 3 * 48)
    assert (items.reserve(), items.append(7), items.address(0), items[0].z) == (0, 1, addresses[0], 2)
    assert items.nbytes == 3 * 48


def test_a_chunked_list_runs_out(device):
    items = F.ChunkedList(device, lc.int3, chunk=4, pool_bytes=100)
    with pytest.raises(MemoryError, match="pool_bytes"):
        device.run(push_ids(items).dispatch(100))
    assert len(items) == len(items.numpy()) == 8
    items.clear()
    device.run(push_ids(items).dispatch(8))
    assert sorted(items.numpy()[:, 0]) == [*range(8)]
    with pytest.raises(ValueError, match="power of two"):
        F.ChunkedList(device, lc.f32, chunk=12)


def test_python_threads_share_a_trees_active_cells(compiled_device):
    @lc.kernel
    def count(visits):
        lc.atomic_add(visits, lc.dispatch_id().x, 1)

    root, field = F.Root(), F.field(lc.i32)
    root.pointer("i", 512).bitmasked("i", 32).place(field)
    root.allocate(compiled_device)
    field.copy_from(is_active := np.arange(512 * 32) % 3 == 0)
    cells = field.active()

    def visit(_):
        visits = compiled_device.create_buffer(lc.i32, len(field))
        for _ in range(100):
            compiled_device.run(count(visits).dispatch(cells))
        return visits.numpy()

    with ThreadPoolExecutor(3) as pool:
        for visits in pool.map(visit, range(3)):
            assert np.array_equal(visits, 100 * is_active)


@pytest.mark.parametrize("by_piece", [False, True])
def test_both_walks_visit_each_active_cell_once(compiled_device, monkeypatch, by_piece):
    """So the GPU's walk is compiled without one too. The blocks are no whole number of pieces."""

    @lc.kernel
    def visit(field):
        lc.atomic_add(field, lc.dispatch_id().xy, 1)

    monkeypatch.setattr("luisa_lang.fields.teams.works_by_piece", lambda device: by_piece)
    root, field = F.Root(), F.field(lc.i32)
    root.pointer("ij", 40).dense("ij", (9, 15)).place(field)
    root.allocate(compiled_device)
    for share in (0.002, 0.5):
        root.deactivate_all()
        values = np.kron(np.random.default_rng(1).random((40, 40)) < share, np.ones((9, 15), "i4"))
        field.copy_from(values)
        compiled_device.run(visit(field).dispatch(field.active()))
        assert values.any() and np.array_equal(field.numpy(), 2 * values)
