"""NumPy sees matrices as on paper, although they are stored by columns."""

import copy
import pickle
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import luisa_lang as lc
from luisa_lang import fields as F
from luisa_lang import patterns

STORED = Path(__file__).parents[1] / "stored"
CPU = lc.Device("cpu")

Wide = lc.Matrix[lc.f64, 2, 3]


@lc.struct
class Body:
    tag: lc.u8
    frame: lc.float2x2
    history: lc.Array[Wide, 2]


ELEMENTS = [lc.float2x2, Wide, lc.Matrix[lc.i32, 1, 3], lc.Matrix[lc.i32, 3, 1], lc.Array[Wide, 2]]
each_element = pytest.mark.parametrize("element", ELEMENTS, ids=lambda element: element.__name__)


def papers(element, count=3):
    dtype = np.dtype(element)
    return np.arange(count * np.prod(dtype.shape), dtype=dtype.base).reshape(count, *dtype.shape)


def indexed(value):
    """The matrices in a value, through `m[r, c]` alone."""
    if not isinstance(value, lc.Matrix):
        return [indexed(item) for item in value]
    return [[value[r, c] for c in range(len(value))] for r in range(len(value[0]))]


def records():
    array = np.zeros(3, Body.dtype)
    array["tag"], array["frame"], array["history"] = 7, papers(lc.float2x2), papers(lc.Array[Wide, 2])
    return array


@each_element
def test_copies_in_and_out(device, element):
    wanted = papers(element)
    made, copied = device.from_numpy(wanted.tolist(), element), device.create_buffer(element, 3)
    copied[::-1].copy_from(wanted[::-1])
    for buffer in made, copied, pickle.loads(pickle.dumps(made)), copy.deepcopy(made):
        assert indexed(buffer) == wanted.tolist() and buffer.dtype.shape == wanted.shape[1:]
        for seen in buffer.numpy(), np.asarray(buffer), np.array([np.asarray(item) for item in buffer]):
            assert_array_equal(seen, wanted, strict=True)
        assert buffer.numpy().flags.c_contiguous
    copied.fill(made[1])
    assert indexed(copied) == [wanted[1].tolist()] * 3
    copied.copy_from(made)
    assert indexed(copied) == wanted.tolist()
    assert made[:0].numpy().shape == wanted[:0].shape == device.from_numpy(wanted[:0], element).numpy().shape


@each_element
def test_shared_memory(element):
    wanted, buffer = papers(element), CPU.create_buffer(element, 3)
    np.asarray(buffer)[...] = wanted
    assert indexed(buffer) == wanted.tolist()
    assert_array_equal(np.from_dlpack(buffer), wanted)
    assert_array_equal(lc.view(buffer, wanted.dtype).numpy(), wanted)
    assert indexed(lc.view(np.asarray(buffer), element)) == wanted.tolist()


def test_memory_and_single_indices_stay_by_columns():
    buffer = CPU.from_numpy([[[1, 2], [3, 4]]], lc.float2x2)
    assert list(buffer[0][0]) == np.asarray(buffer).ravel("K")[:2].tolist() == [1, 3]


def test_a_view_of_rows_is_refused_with_advice_that_works():
    array = papers(lc.float2x2)
    with pytest.raises(ValueError, match=r"np.ascontiguousarray\(array.mT\).mT"):
        lc.view(array, lc.float2x2)
    assert indexed(lc.view(np.ascontiguousarray(array.mT).mT, lc.float2x2)) == array.tolist()
    with pytest.raises(TypeError, match="from_numpy"):
        lc.view(records(), Body)


@pytest.mark.parametrize("take", [lc.view, CPU.from_numpy])
def test_a_flat_array_has_no_order_of_its_own(take):
    with pytest.raises(ValueError, match=r"must end in \(2, 2\)"):
        take(np.zeros(8, "f4"), lc.float2x2)


def test_copies_of_structs(device):
    wanted = records()
    made, copied, through = (device.from_numpy(wanted, Body), *(device.create_buffer(Body, 3) for _ in "ab"))
    copied.copy_from(wanted[["history", "tag", "frame"]])
    through.copy_from(made)
    for buffer in made, copied, through, pickle.loads(pickle.dumps(made)), device.from_numpy(made, Body):
        assert [indexed(body.frame) for body in buffer] == wanted["frame"].tolist()
        assert [indexed(body.history) for body in buffer] == wanted["history"].tolist()
        assert_array_equal(buffer.numpy(), wanted, strict=True)
    assert_array_equal(np.asarray(lc.Array[Body, 3](list(made))), wanted)


def test_a_field_of_another_shape_is_refused():
    wrong = np.zeros(3, [("tag", "u1"), ("frame", "f4", (2, 2)), ("history", "f8", (2, 3, 2))])
    with pytest.raises(ValueError, match="`history` has the shape"):
        CPU.from_numpy(wrong, Body)


def test_shared_structs_name_the_order_of_their_matrices():
    @numba.njit
    def corner(bodies):
        return bodies[1]["frame"]["column-major"][1, 0] + bodies[1].tag

    buffer = CPU.from_numpy(records(), Body)
    shared = np.asarray(buffer)
    shared["tag"] = 100
    assert_array_equal(shared["frame"]["column-major"].mT, papers(lc.float2x2))
    assert corner(buffer) == buffer[1].frame[0, 1] + 100
    assert lc.view(shared, Body)[1] == buffer[1] and lc.view(shared)[1].frame == buffer[1].frame
    with pytest.raises(TypeError):
        shared["frame"] @ np.eye(2)


def test_kernels_read_what_numpy_wrote(device):
    @lc.kernel
    def corners(out, matrices, bodies, plain):
        i = lc.dispatch_id().x
        made = lc.comptime(CPU.from_numpy(papers(lc.float2x2), lc.float2x2).numpy())
        out[i] = matrices[i][0, 1], bodies[i].frame[0, 1], lc.float2x2(plain[i].frame)[0, 1], made[i, 0, 1]

    out, matrices = device.create_buffer(lc.float4, 3), device.from_numpy(papers(lc.float2x2), lc.float2x2)
    device.run(corners(out, matrices, *(device.from_numpy(records(), to) for to in (Body, None))).dispatch(3))
    assert out.numpy().tolist() == [[1] * 4, [5] * 4, [9] * 4]


def test_a_helper_means_the_same_in_a_kernel_and_in_jit(compiled_device):
    def apply(matrices, bodies, vectors, out, i):
        out[i] = matrices[i] @ vectors[i]
        out[i][0] += bodies[i].frame[0, 1]

    @lc.jit
    def in_loop(*args):
        for i in lc.prange(3):
            apply(*args, i)
        return float(args[0][2][0, 1])

    make = compiled_device.from_numpy
    given = make(papers(Wide), Wide), make(records(), Body), make(papers(lc.double3), lc.double3)
    first, second = (compiled_device.create_buffer(lc.double2, 3) for _ in range(2))
    compiled_device.run(lc.kernel(lambda *args: apply(*args, lc.dispatch_id().x))(*given, first).dispatch(3))
    assert in_loop(*given, second) == papers(Wide)[2, 0, 1]
    wanted = np.einsum("nrc,nc->nr", papers(Wide), papers(lc.double3)) + np.array([[1, 0], [5, 0], [9, 0]])
    assert first.numpy().tolist() == second.numpy().tolist() == wanted.tolist()


def test_njit():
    @numba.njit
    def mark(matrices):
        matrices[1, 0, 2] = -1
        return matrices[1, 1, 0]

    buffer = CPU.from_numpy(papers(Wide), Wide)
    assert mark(buffer) == buffer[1][1, 0] == 9 and buffer[1][0, 2] == -1


def test_cuda_jit(gpu):
    from numba import cuda

    @cuda.jit
    def mark(matrices):
        matrices[1, 0, 2] = -matrices[1, 1, 0]

    buffer = gpu.from_numpy(papers(Wide), Wide)
    mark[1, 1](buffer)
    cuda.synchronize()
    assert buffer[1][0, 2] == -9


@pytest.mark.every_python
@pytest.mark.shares
def test_torch(compiled_device):
    torch = pytest.importorskip("torch")
    if compiled_device.name == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs PyTorch for CUDA")
    tensor = torch.from_dlpack(compiled_device.from_numpy(papers(Wide), Wide))
    assert tensor.tolist() == indexed(lc.view(tensor, Wide)) == papers(Wide).tolist()


@pytest.mark.parametrize("layout", ["together", "apart"])
def test_fields(device, layout):
    root, field = F.Root(), F.field(Wide)
    for part in [field] if layout == "together" else map(field.component, range(3)):
        root.dense("i", 3).place(part)
    root.allocate(device)
    field.copy_from(papers(Wide))
    assert [indexed(field[i]) for i in range(3)] == papers(Wide).tolist()
    for seen in field.numpy(), np.asarray(field), field.active_items()[1]:
        assert_array_equal(seen, papers(Wide), strict=True)
    assert field.dtype.shape == (2, 3)


def test_lists_and_patterns(device):
    items = F.ChunkedList(device, Wide, chunk=4, pool_bytes=1 << 16)
    items.append(Wide(papers(Wide)[0]))
    assert_array_equal(items.numpy(), papers(Wide, 1))
    doubled = patterns.evaluate(patterns.map(lambda m: 2 * m, device.from_numpy(papers(Wide), Wide)), device)
    assert_array_equal(doubled.numpy(), 2 * papers(Wide))


def test_gradients_and_their_seeds(compiled_device):
    @lc.kernel
    def scale(out, matrices):
        i = lc.dispatch_id().x
        out[i] = matrices[i] @ lc.double3x3.from_rows([1, 2, 0], [0, 1, 0], [0, 0, 1])

    matrices, out = compiled_device.from_numpy(papers(Wide), Wide), compiled_device.create_buffer(Wide, 3)
    with lc.Tape() as tape:
        compiled_device.run(scale(out, matrices).dispatch(3))
    seed = papers(Wide) ** 2
    for given in seed, compiled_device.from_numpy(seed), compiled_device.from_numpy(seed, Wide):
        found = tape.gradient(out, matrices, given).numpy()
        assert_array_equal(found, seed @ np.array([[1, 2, 0], [0, 1, 0], [0, 0, 1]]).T)


def test_pickles_of_the_first_release(monkeypatch):
    monkeypatch.setitem(sys.modules, "tests.test_numpy_matrices", sys.modules[__name__])  # where `Body` was
    values = pickle.loads((STORED / "first_release.pickle").read_bytes())
    assert values["points"].element is lc.float3
    assert values["points"].numpy().tolist() == [[0, 1, 2], [3, 4, 5]]
    assert indexed(values["matrices"]) == [indexed(values["matrix"])] == [[[1, 2], [3, 4]]]
    assert list(values["vector"]) == [1, 2, 3] and list(values["array"]) == [7, 9]
    assert type(values["number"]) is lc.i32 and values["number"] == 4
    assert values["random"].uint() == 1463587524
    bodies, arrays = pickle.loads((STORED / "first_release_matrices.pickle").read_bytes())
    assert (bodies[0].tag, indexed(bodies[0].frame)) == (7, [[1, 2], [3, 4]])
    assert indexed(bodies[0].history[1]) == indexed(arrays[0][1]) == [[1, 2, 3], [4, 5, 6]]
