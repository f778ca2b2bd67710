"""A kept command, view or tape whose array has since been resized, or given other memory."""

import numpy as np
import pytest

import luisa_lang as lc

pytestmark = [pytest.mark.every_python, pytest.mark.shares]

LENGTH = 1 << 16
MOVED = "resized or given other memory"


@lc.kernel
def square(x):
    x[lc.dispatch_id().x] **= 2


def reallocate_smaller(tensor):
    tensor.untyped_storage().resize_(0)
    tensor.untyped_storage().resize_(8)


MOVES = {
    "grown": lambda t: t.resize_(4 * LENGTH),
    "storage freed": lambda t: t.untyped_storage().resize_(0),
    "storage shrunk": reallocate_smaller,
    "set": lambda t: t.set_(t.clone()),
    "data": lambda t: setattr(t, "data", t.clone()),
}


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_a_tensor_that_has_moved(device, move):
    torch = pytest.importorskip("torch")
    tensor = torch.full((LENGTH,), 2.0, device="cuda" if device.name == "cuda" else "cpu")
    view = lc.view(tensor)
    commands = [square(array).dispatch(1) for array in (tensor, view[1:], view[2:], view[3:])]
    with lc.Tape() as tape:
        device.run(commands)
    device.run(commands), device.run(commands)  # on a GPU, a graph by now
    assert tensor[:5].tolist() == [256] * 4 + [2]
    move(tensor)
    for use in (
        lambda: device.run(commands[0]),
        lambda: device.run(commands),
        lambda: device.run(square(view).dispatch(1), square(view).dispatch(1)),
        lambda: view[0],
        lambda: view.fill(1),
        lambda: np.asarray(view),
        lambda: torch.from_dlpack(view),
        lambda: lc.algorithms.sum(view),
        lambda: tape.gradient(view, view, seed=1),
    ):
        with pytest.raises(RuntimeError, match=MOVED):
            use()


def test_a_slice_moves_with_its_tensor_and_a_new_call_works():
    torch, device = pytest.importorskip("torch"), lc.Device("cpu")
    tensor = torch.full((LENGTH,), 3.0)
    command = square(tensor[1:].detach()).dispatch(1)
    tensor.resize_(4 * LENGTH)
    with pytest.raises(RuntimeError, match=MOVED):
        device.run(command)
    command = square(tensor).dispatch(2)
    tensor.resize_(3)  # which keeps its memory
    device.run(command)
    assert tensor.tolist() == [9, 9, 3]


@pytest.mark.parametrize("part", [lambda a: a, lambda a: a[:2]])
def test_numpy_cannot_resize_an_array_while_a_command_has_it(part):
    array = np.full(LENGTH, 3.0)
    command = square(part(array)).dispatch(1)
    with pytest.raises(ValueError, match="cannot resize"):
        array.resize(4 * LENGTH, refcheck=False)
    lc.Device("cpu").run(command)
    del command
    array.resize(2, refcheck=False)
    assert array.tolist() == [9, 3]


class Growable:
    def __init__(self):
        self.items = np.full(LENGTH, 3.0)

    @property
    def __array_interface__(self):
        return self.items.__array_interface__


def test_an_object_that_replaces_the_array_behind_its_interface():
    device, growable = lc.Device("cpu"), Growable()
    device.run(command := square(growable).dispatch(1))
    growable.items = np.tile(growable.items, 2)
    with pytest.raises(RuntimeError, match=MOVED):
        device.run(command)
    device.run(square(growable).dispatch(1))
    assert growable.items[0] == 81


def test_a_jax_array_that_is_deleted_keeps_its_memory_for_a_view():
    jax = pytest.importorskip("jax")
    array = jax.numpy.full(1 << 20, 3.0)
    view = lc.view(array)
    array.delete()
    others = [jax.numpy.full(1 << 20, 5.0).block_until_ready() for _ in range(3)]
    assert (view.numpy() == 3).all()
