"""PyTorch's and JAX's arrays, on the CPU and on a GPU."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import luisa_lang as lc
from tests.support.interop_cases import DTYPES, FORWARD_LAYOUTS, copy, double, doubled, grid, numbers, read

pytestmark = [pytest.mark.every_python, pytest.mark.shares]

each_layout = pytest.mark.parametrize("part", FORWARD_LAYOUTS.values(), ids=FORWARD_LAYOUTS)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def tensor(torch, device):
    """Copies a NumPy array to a tensor where `device` runs."""
    if device.name == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    return lambda array: torch.tensor(array, device="cuda" if device.name == "cuda" else "cpu")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.fixture
def jax_array(jax, device):
    try:
        where = jax.devices("cuda" if device.name == "cuda" else "cpu")[0]
    except RuntimeError:
        pytest.skip("needs JAX with CUDA")
    return lambda array: jax.device_put(array, where)


@each_layout
def test_a_tensor_is_written_in_place(device, tensor, part):
    values = tensor(grid())
    device.run(double(part(values)).dispatch(tuple(part(values).shape)))
    assert_array_equal(values.cpu().numpy(), doubled(part))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_number_type_comes_from_torch_and_goes_back(device, torch, tensor, dtype):
    assert_array_equal(read(device, tensor(numbers(dtype))), numbers(dtype), strict=True)
    returned = torch.from_dlpack(device.from_numpy(numbers(dtype)))
    assert_array_equal(returned.cpu().numpy(), numbers(dtype), strict=True)


def test_expanded_zero_dimensional_and_detached_tensors(device, torch, tensor):
    values = tensor(grid())
    assert_array_equal(read(device, values[1].expand(3, 6)), [grid()[1]] * 3)
    assert read(device, values[1, 2]) == 8
    assert_array_equal(read(device, torch.nn.Parameter(values).detach()), grid())


def test_tensors_in_containers_and_closures_and_as_vectors(device, tensor):
    offsets = tensor(np.float32([10, 20]))

    @lc.kernel
    def shift(state):
        i = lc.dispatch_id().x
        state["points"][i].y += state["more"][0][i] + float(offsets[i])
        state["more"][0][i] = 0

    points, more = tensor(np.zeros((2, 3), "f4")), tensor(np.float32([1, 2]))
    device.run(shift({"points": lc.view(points, lc.float3), "more": [more]}).dispatch(2))
    assert (points.tolist(), more.tolist()) == ([[0, 11, 0], [0, 22, 0]], [0, 0])


def test_algorithms_and_patterns_take_tensors(compiled_device, torch):
    if compiled_device.name == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    keys = torch.tensor([3, 1, 2], device=compiled_device.name)
    assert lc.algorithms.sum(keys) == 6
    assert list(lc.patterns.evaluate(lc.patterns.map(lambda x: -x, keys), compiled_device)) == [-3, -1, -2]
    lc.algorithms.sort(keys)
    assert keys.tolist() == [1, 2, 3]


UNUSABLE_TENSORS = {
    r"requires grad.*detach\(\)": lambda torch, t: torch.nn.Parameter(t),
    "bfloat16": lambda torch, t: t.to(torch.bfloat16),
    "float8": lambda torch, t: t.to(torch.float8_e4m3fn),
    "resolve_conj": lambda torch, t: t.to(torch.complex64).conj(),
    "resolve_neg": lambda torch, t: t.to(torch.complex64).conj().imag,
    "layout": lambda torch, t: t.to_sparse(),
    "meta": lambda torch, t: t.to("meta"),
}


@pytest.mark.parametrize("cause", UNUSABLE_TENSORS)
def test_an_unusable_tensor_is_refused_by_name(torch, tensor, cause):
    values = UNUSABLE_TENSORS[cause](torch, tensor(grid()))
    with pytest.raises(TypeError, match=cause):
        copy(values, values)


@each_layout
def test_torch_shares_a_buffer_s_memory(device, torch, tensor, part):
    values = tensor(grid())
    shared = torch.from_dlpack(lc.view(part(values)))
    assert (shared.device, shared.shape) == (values.device, part(values).shape)
    shared *= 2
    assert_array_equal(values.cpu().numpy(), doubled(part))


def test_a_tensor_outlives_its_buffer(device, torch, tensor):
    shared = torch.from_dlpack(device.from_numpy(grid()))
    gc.collect()
    others = [device.create_buffer(lc.f32, 24) for _ in range(8)]
    assert_array_equal(shared.cpu().numpy(), grid())


@pytest.mark.parametrize("dtype", [name for name in DTYPES if "64" not in name])
def test_every_number_type_comes_from_jax(device, jax_array, dtype):
    assert_array_equal(read(device, jax_array(numbers(dtype))), numbers(dtype), strict=True)


def test_a_jax_array_is_read_in_place_and_never_written(device, jax_array):
    array = jax_array(grid())
    assert lc.view(array).span.start == array.unsafe_buffer_pointer()
    assert read(device, jax_array(grid()[:0])).shape == (0, 6)
    assert read(device, jax_array(np.float32(3))) == 3
    with pytest.raises(lc.CompileError, match="read-only"):
        double(array)


def test_a_kernel_waits_for_what_jax_is_still_computing(compiled_device, jax):
    try:
        where = jax.devices(compiled_device.name)[0]
    except RuntimeError:
        pytest.skip("needs JAX with CUDA")
    count = jax.jit(lambda x: jax.lax.fori_loop(0, 2000, lambda _, x: x[::-1] + 1, x))
    for start in (0, 5):  # the second time, nothing is compiled meanwhile
        result = count(jax.device_put(np.full(1 << 14, start, "f4"), where))
        assert (read(compiled_device, result) == start + 2000).all()


def test_an_unusable_jax_array_is_refused_by_name(jax, jax_array):
    with pytest.raises(TypeError, match="bfloat16"):
        lc.view(jax_array(grid().astype(jax.numpy.bfloat16)))
    deleted = jax_array(grid())
    deleted.delete()
    with pytest.raises(TypeError, match="deleted"):
        lc.view(deleted)
    with pytest.raises(TypeError, match="tracer has no memory"):
        jax.jit(lc.view)(jax_array(grid()))


@lc.jit
def centred(x):
    out = np.empty_like(x)
    mean = x.mean()
    for i in lc.prange(len(x)):
        out[i] = x[i] - mean
        x[i] = 0
    return out


@pytest.mark.parametrize("library", ["torch", "cupy", "numba.cuda"])
def test_jit_and_vectorize_answer_in_the_gpu_library_of_their_arguments(gpu, library):
    module = pytest.importorskip(library)
    make, to_numpy = {
        "torch": (lambda x: module.tensor(x, device="cuda"), lambda x: x.cpu().numpy()),
        "cupy": (lambda x: module.asarray(x), lambda x: x.get()),
        "numba.cuda": (lambda x: module.to_device(x), lambda x: x.copy_to_host()),
    }[library]
    values = make(np.arange(5.0))
    assert to_numpy(lc.vectorize(lambda x: x * x)(values)).tolist() == [0, 1, 4, 9, 16]
    assert to_numpy(centred(values)).tolist() == [-2, -1, 0, 1, 2]
    assert not to_numpy(values).any()


def test_jit_takes_a_tensor_on_the_host(torch):
    values = torch.arange(5.0)
    assert centred(values).tolist() == [-2, -1, 0, 1, 2] and not values.any()


def test_torch_is_refused_a_reversed_view():
    torch = pytest.importorskip("torch")
    buffer = lc.Device("cpu").from_numpy(np.arange(3))
    with pytest.raises(BufferError, match="flip the tensor"):
        torch.from_dlpack(buffer[::-1])
    assert torch.from_dlpack(buffer).flip(0).tolist() == [2, 1, 0]


@pytest.mark.parametrize("writer", ["kernel", "host"])
def test_autograd_notices_a_write_to_a_tensor_that_it_saved(writer):
    torch, cpu = pytest.importorskip("torch"), lc.Device("cpu")

    @lc.kernel
    def assign(target, source):
        target[0] = source[0]

    x = torch.tensor([3.0], requires_grad=True)
    loss = (x * x).sum()
    cpu.run(assign(torch.zeros(1), x.detach()).dispatch(1))
    assert torch.autograd.grad(loss, x, retain_graph=True)[0].item() == 6
    if writer == "kernel":
        cpu.run(assign(x.detach(), torch.zeros(1)).dispatch(1))
    else:
        lc.view(x.detach())[0] = 0
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
