"""A tape puts memory back rightly, whatever rules, sparse trees and later writes have done to it."""

import copy

import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang import fields as F

pytestmark = pytest.mark.no_ptx


@lc.kernel
def square(x, y):
    y[lc.dispatch_id().x] = x[lc.dispatch_id().x] ** 2


@lc.kernel
def total(y, loss):
    lc.atomic_add(loss, 0, y[lc.dispatch_id().x])


@lc.kernel
def churn(y):
    y[lc.dispatch_id().x] = lc.sin(y[lc.dispatch_id().x])


def sparse_field(device, count=64, length=4):
    root, field = F.Root(), F.field(lc.f64)
    blocks = root.pointer("i", count)
    blocks.dense("i", length).place(field)
    root.allocate(device)
    return blocks, field


def source_and_loss(device):
    return device.from_numpy([1.0, 2]), device.create_buffer(lc.f64, 1)


def test_a_write_after_the_tape_to_cells_that_it_only_activated(compiled_device):
    @lc.kernel
    def activate(field):
        F.activate(field, lc.dispatch_id().x)

    @lc.kernel
    def weigh(x, field, loss):
        lc.atomic_add(loss, 0, x[lc.dispatch_id().x] * (1 + field[lc.dispatch_id().x]))

    (_, field), (x, loss) = sparse_field(compiled_device), source_and_loss(compiled_device)
    with lc.Tape() as tape:
        compiled_device.run(activate(field).dispatch(2), weigh(x, field, loss).dispatch(2))
    field.fill(5)
    assert tape.gradient(loss, x).numpy().tolist() == [1, 1]
    assert field[1] == 5


def test_a_jit_function_writes_a_field_after_the_tape(compiled_device):
    @lc.jit
    def overwrite(field):
        for i in lc.prange(2):
            field[i] = 25

    (_, field), (x, loss) = sparse_field(compiled_device), source_and_loss(compiled_device)
    with lc.Tape() as tape:
        compiled_device.run(square(x, field).dispatch(2), square(field, loss).dispatch(1))
    overwrite(field)
    assert tape.gradient(loss, x).numpy().tolist() == [4, 0]


def test_a_copy_of_a_tree_is_a_read_by_the_host():
    device = lc.Device("cpu")
    (_, field), (x, loss) = sparse_field(device), source_and_loss(device)
    with lc.Tape() as tape:
        device.run(square(x, field).dispatch(2))
        device.run(total(copy.copy(field), loss).dispatch(2), total(field, loss).dispatch(2))
    with pytest.raises(RuntimeError, match="the host read"):
        tape.gradient(loss, x)


def test_a_sum_that_the_host_has_changed_in_place_is_no_loss():
    device = lc.Device("cpu")
    x = device.from_numpy(np.ones((3, 2)), lc.double2)
    with lc.Tape() as tape:
        loss = lc.algorithms.sum(x)
    loss *= 2
    with pytest.raises(TypeError, match="the host has computed"):
        tape.gradient(loss, x, seed=1)


def test_a_rule_whose_block_deactivates_cells(compiled_device):
    run = compiled_device.run
    (blocks, field), (x, loss) = sparse_field(compiled_device), source_and_loss(compiled_device)
    with lc.Tape() as tape:
        run(square(x, field).dispatch(2))
        with lc.custom_backward(lambda g, _: np.full(256, g[0]), [field], [loss, field]):
            run(total(field, loss).dispatch(2))
            blocks.deactivate_all()
    assert tape.gradient(loss, x).numpy().tolist() == [2, 4]

    with lc.Tape() as tape:
        run(square(x, field).dispatch(2), total(field, loss).dispatch(2))
        with lc.custom_backward(lambda _: None, [field], [field]):
            blocks.deactivate_all()
        run(square(x, field).dispatch(2), total(field, loss).dispatch(2))
    assert tape.gradient(loss, x).numpy().tolist() == [4, 8]


def test_a_rule_that_takes_blocks_leaves_the_tree_as_it_was(compiled_device):
    @lc.kernel
    def add_ones(field, first):
        field[lc.dispatch_id().x + first] += 1

    def rule(gradient):
        compiled_device.run(add_ones(field, 1024).dispatch(1024 * 100))
        return gradient

    _, field = sparse_field(compiled_device, 1024, 1024)
    x, y = compiled_device.from_numpy([1.0, 2]), compiled_device.create_buffer(lc.f64, 2)
    with lc.Tape() as tape:
        compiled_device.run(square(x, field).dispatch(2))
        with lc.custom_backward(rule, [x], [y]):
            y.copy_from(x)
    compiled_device.run(add_ones(field, 1024 * 200).dispatch(1024 * 100))
    before = field.numpy()
    tape.gradient(y, x, seed=1)
    assert np.array_equal(field.numpy(), before)


@pytest.mark.parametrize("is_repeatable", [False, True])
def test_a_rule_with_a_sparse_output_under_checkpoints(compiled_device, is_repeatable):
    (blocks, field), (x, loss) = sparse_field(compiled_device, 4, 2), source_and_loss(compiled_device)
    other = compiled_device.from_numpy(np.ones(10**5))

    def work():
        compiled_device.run(square(x, field).dispatch(2))

    def rule(gradient):
        return 2 * x.numpy() * gradient.numpy()[:2]

    with lc.Tape(checkpoints=True) as tape:
        for _ in range(40):
            blocks.deactivate_all()
            with lc.custom_backward(rule, [x], [field], work if is_repeatable else None):
                work()
            compiled_device.run(total(field, loss).dispatch(2), *[churn(other).dispatch(len(other))] * 3)
    assert tape.gradient(loss, x).numpy().tolist() == [80, 160]


@pytest.mark.parametrize("reader", ["jit", "slices", "sibling"])
def test_an_unlisted_output_is_found_however_it_is_read(reader):
    @lc.jit
    def add_up(a, b):
        return a.sum() + b.sum()

    device, root, kept, scratch = lc.Device("cpu"), F.Root(), F.field(lc.f64), F.field(lc.f64)
    root.dense("i", 2).place(kept, scratch)
    root.allocate(device)
    (x, loss), y, z = source_and_loss(device), *(device.create_buffer(lc.f64, 2) for _ in "yz")
    with lc.Tape() as tape:
        device.run(square(x, kept).dispatch(2))
        with lc.custom_backward(lambda g: 2 * x.numpy() * g.numpy(), [x], [y]):
            device.run(square(x, y).dispatch(2), square(x, scratch if reader == "sibling" else z).dispatch(2))
        if reader == "jit":
            loss = add_up(y, z)
        else:
            device.run(total(z[:1], y).dispatch(1))
            device.run(total(z[1:] if reader == "slices" else kept, loss).dispatch(1))
    with pytest.raises(RuntimeError, match="list it among the block's outputs"):
        tape.gradient(loss, x)


def test_checkpoints_grow_as_a_root_with_many_linear_launches_in_each_step():
    @lc.kernel
    def smooth(x, y):
        y[lc.dispatch_id().x] = 0.5 * (x[lc.dispatch_id().x] + x[lc.dispatch_id().x - 1])

    def size(steps):
        x, y = device.from_numpy(np.linspace(0, 1, 1024)), device.create_buffer(lc.f64, 1024)
        step = [churn(x).dispatch(1024), *[smooth(x, y).dispatch(1024), smooth(y, x).dispatch(1024)] * 10]
        with lc.Tape(checkpoints=True) as tape:
            for _ in range(steps):
                device.run(*step)
        return tape.nbytes

    device = lc.Device("cpu")
    assert size(400) < 2.6 * size(100)
