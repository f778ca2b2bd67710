"""Fields are pickled, copied and saved with their layout, their activity and their bits."""

import copy
import os
import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang import fields as F
from luisa_lang.fields import columns, sealing
from tests.support import saved_fields
from tests.support.field_model import Model
from tests.support.saved_fields import make_state
from tests.support.scripts import ROOT


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def summary(state):
    fields, (blocks, cells, lists) = state["fields"], state["nodes"]
    arrays = {name: field.numpy() for name, field in fields.items()}
    particles = arrays.pop("particles")
    return (
        {name: array.tobytes() for name, array in arrays.items()},
        particles.tolist(),
        [node.active().indices().tolist() for node in (blocks, cells)],
        [F.length(lists, n) for n in range(3)],
        state["log"].numpy().tolist(),
        fields["color"].component_stride,
    )


def one_field(device, element=lc.f32, side=4):
    root, field = F.Root(), F.field(element)
    root.pointer("i", side).dense("i", 8).place(field)
    root.allocate(device, pool_bytes=1 << 16)
    return field


@pytest.mark.parametrize("clone", [pickled, copy.deepcopy])
def test_a_copy_is_equal_and_apart(device, clone):
    state = make_state(device)
    twin, before = clone(state), summary(state)
    assert summary(twin) == before and before[2:4] == (
        [[[0, 0], [1, 1], [5, 1], [20, 0], [35, 1], [39, 2]], [[0, 1], [3, 3], [10, 2], [79, 5]]],
        [901, 0, 1],
    )
    assert twin["root"].nbytes <= state["root"].nbytes and device.name in repr(twin["fields"]["mass"])
    F.deactivate(twin["nodes"][0], (35, 1))  # the fields share one tree again
    assert twin["log"].append((5, 5)) == 3 and tuple(twin["fields"]["color"][70, 1]) == (0, 0)
    assert summary(state) == before


@pytest.mark.parametrize("seed", [3, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(4, 40))])
def test_random_trees_go_on_as_their_model_does(compiled_device, seed):
    model = Model(seed, compiled_device)
    for _ in range(2):
        for change in (model.change_values, model.change_activity, model.change_values):
            change()
        parts = [*model.nodes, *model.fields]
        for part, real in zip(parts, pickled([part.real for part in parts])):
            part.real = real
        model.check_values()
        for node in model.nodes:
            model.check_activity(node)


def test_shallow_copies_have_their_own_memory(device):
    field, items = one_field(device), F.ChunkedList(device, lc.i32, pool_bytes=1 << 12)
    field[9] = 1
    twin, more = copy.copy(field), copy.copy(items)
    twin[9] += 1
    more.append(1)
    assert (field[9], twin[9], len(items), len(more)) == (1, 2, 0, 1)


def test_every_bit_survives_in_batches(compiled_device, monkeypatch):
    @lc.kernel
    def read_bits(field, out):
        out[lc.dispatch_id().x] = lc.bitcast(lc.u32, field[lc.dispatch_id().x])

    monkeypatch.setattr(columns, "_BATCH", 5)
    field, out = one_field(compiled_device), compiled_device.create_buffer(lc.u32, 32)
    bits = np.uint32([0x7FA00001, 0x80000000, 1, 0xFFFFFFFF, *range(0x3F800000, 0x3F80001C)])
    field.copy_from(bits.view("f4"))
    compiled_device.run(read_bits(pickled(field), out).dispatch(32))
    assert out.numpy().tolist() == bits.tolist()


def test_the_size_follows_the_active_cells(compiled_device):
    field = one_field(compiled_device, side=1 << 20)
    field[5_000_000] = 3
    data = pickle.dumps(field)
    assert len(data) < 1000 and pickle.loads(data)[5_000_000] == 3


def test_a_tree_without_memory_can_be_finished_later(device):
    root, field = F.Root(), F.field(lc.float2)
    root, node, field = pickled((root, root.dense("i", 2).place(field.component(0)), field))
    with pytest.raises(ValueError, match="only once"):
        node.place(field.component(0))
    node.place(field.component(1))
    root.allocate(device)
    field[1] = 3, 4
    assert field.numpy().tolist() == [[0, 0], [3, 4]]


def test_a_kernel_takes_its_fields_to_another_process():
    field = one_field(lc.Device("cpu"))
    field[20] = 4

    @lc.kernel
    def step():
        field[lc.dispatch_id().x] += 1

    script = (
        "import pickle, sys, luisa_lang as lc; step, field = pickle.load(sys.stdin.buffer); "
        "lc.Device('cpu').run(step().dispatch(field.active())); pickle.dump(field, sys.stdout.buffer)"
    )
    sent = cloudpickle.dumps((step, field))
    done = subprocess.run(
        [sys.executable, "-c", script], input=sent, stdout=subprocess.PIPE, cwd=ROOT, check=True
    )
    assert pickle.loads(done.stdout).numpy().tolist() == [0] * 16 + [1, 1, 1, 1, 5, 1, 1, 1] + [0] * 8
    assert pickle.loads(sent)[0] is not pickle.loads(sent)[0]  # each task has its own field


def test_the_stored_format_loads(device):
    expected = summary(make_state(device))
    assert summary(pickle.loads((ROOT / "tests/stored/fields_format_1.pickle").read_bytes())) == expected
    assert summary(F.load(ROOT / "tests/stored/fields_format_1.state", device)) == expected


def test_a_file_can_be_loaded_to_another_device(device, tmp_path):
    field = one_field(device)
    field[3] = 2
    F.save(tmp_path / "state", {"field": field, "buffer": device.from_numpy([1, 2]), "step": 7})
    for given, name in [(None, device.name), (lc.Device("cpu"), "cpu")]:
        state = F.load(str(tmp_path / "state"), given)
        assert (state["field"][3], state["buffer"][1], state["step"]) == (2, 2, 7)
        assert (
            repr(state["field"]).endswith(f"on {name}>") and lc.extend.device_of(state["buffer"]).name == name
        )


def test_any_cut_or_flipped_bit_of_a_file_is_an_error(tmp_path):
    F.save(path := tmp_path / "state", {"step": 7})
    whole = path.read_bytes()
    for at in range(len(whole)):
        flipped = whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :]
        for data, message in [(whole[:at], "cut short"), (flipped, "damaged")]:
            (path := tmp_path / f"{message} {at}").write_bytes(data)
            with pytest.raises(pickle.UnpicklingError, match=message):
                F.load(path)


def test_a_pickle_notices_a_changed_value():
    field = one_field(lc.Device("cpu"))
    field[3] = 1234.5
    data = pickle.dumps(field).replace(np.float32(1234.5).tobytes(), np.float32(1234.25).tobytes())
    with pytest.raises(pickle.UnpicklingError, match="checksum"):
        pickle.loads(data)


def test_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sealing, "VERSION", sealing.VERSION + 1)
        data = pickle.dumps(F.Root())
    with pytest.raises(pickle.UnpicklingError, match="upgrade luisa-lang"):
        pickle.loads(data)


def test_a_struct_that_has_changed_is_refused(monkeypatch):
    @lc.struct
    class Particle:
        charge: lc.u8
        mass: lc.f64

    data = pickle.dumps(F.Root().place(F.field(saved_fields.Particle)))
    monkeypatch.setattr(saved_fields, "Particle", Particle)
    with pytest.raises(pickle.UnpicklingError, match="Particle is not as it was"):
        pickle.loads(data)


def test_a_failed_save_leaves_the_older_file(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    F.save(path := tmp_path / "state", 1)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space.*state"):
        F.save(path, 2)
    assert F.load(path) == 1 and [*tmp_path.iterdir()] == [path]


def test_what_is_in_no_tree_is_refused():
    for value in F.field(lc.f32), F.BitpackedFields():
        with pytest.raises(TypeError, match="in no tree"):
            pickle.dumps(value)
