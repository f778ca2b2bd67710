"""Arrays and streams of Numba, CuPy and PyTorch on a GPU."""

import contextlib
import gc
import importlib
import weakref
from types import SimpleNamespace

import pytest
from numpy.testing import assert_array_equal

import luisa_lang as lc
from tests.support.interop_cases import (
    DTYPES,
    LAYOUTS,
    OnlyDlpack,
    Padded,
    copy,
    double,
    doubled,
    grid,
    numbers,
    read,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*Grid size")

each_layout = pytest.mark.parametrize("part", LAYOUTS.values(), ids=LAYOUTS)
non_blocking = pytest.mark.parametrize("side", ["cupy", "torch"], indirect=True)


@lc.kernel
def fill_after(out, value, steps):
    x = lc.f32(0)
    for _ in range(steps):
        x = lc.sin(x) + 1
    out[lc.dispatch_id().x] = value + lc.min(x, 0)


def late_fill(out, value):
    """Takes some 50 ms. Loading a kernel waits for the GPU, so the tests go round twice."""
    return fill_after(out, lc.f32(value), lc.i32(1_000_000)).dispatch(4)


@pytest.fixture
def cuda(gpu):
    return importlib.import_module("numba.cuda")


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.fixture
def torch(gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    return torch


@pytest.fixture(params=["numba", "cupy", "torch"])
def side(request):
    """A library's stream, an array of four f32, and a manager inside which the array names that stream."""
    library = request.getfixturevalue("cuda" if request.param == "numba" else request.param)
    if request.param == "numba":
        stream, default = library.stream(), library.default_stream()
        array, current = library.device_array(4, "f4", stream=stream), contextlib.nullcontext
    elif request.param == "cupy":
        stream, default = library.cuda.Stream(non_blocking=True), library.cuda.Stream.null
        array, current = library.empty(4, "f4"), lambda: stream
    else:
        stream, default = library.cuda.Stream(), library.cuda.default_stream()
        array, current = library.empty(4, device="cuda"), lambda: library.cuda.stream(stream)
    return SimpleNamespace(library=library, stream=stream, default=default, array=array, current=current)


@each_layout
@pytest.mark.parametrize("wrap", [lambda array: array, OnlyDlpack], ids=["interface", "DLPack"])
def test_a_cupy_array_is_written_in_place(gpu, cupy, wrap, part):
    array = cupy.asarray(grid())
    gpu.run(double(wrap(part(array))).dispatch(part(array).shape))
    assert_array_equal(array.get(), doubled(part))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_number_type_goes_to_cupy_and_numba_and_back(gpu, cupy, cuda, dtype):
    expected = numbers(dtype)
    for array in (cupy.asarray(expected), OnlyDlpack(cupy.asarray(expected)), cuda.to_device(expected)):
        assert_array_equal(read(gpu, array), expected, strict=True)
    buffer = gpu.from_numpy(expected)
    for take in (cupy.asarray, cupy.from_dlpack):
        assert_array_equal(take(buffer).get(), expected, strict=True)
    assert_array_equal(cuda.as_cuda_array(buffer).copy_to_host(), expected, strict=True)


def test_broadcast_and_unusable_cupy_arrays(gpu, cupy):
    array = cupy.asarray(grid())
    assert_array_equal(read(gpu, cupy.broadcast_to(array[1], (3, 6))), [grid()[1]] * 3)
    interface = array.__cuda_array_interface__
    changes = {
        "datetime64": {"typestr": "<M8", "shape": (2,)},
        "byte order": {"typestr": ">f4"},
        "aligned": {"data": (array.data.ptr + 1, False), "shape": (2,)},
        "mask": {"mask": array},
    }
    for cause, change in changes.items():
        with pytest.raises((TypeError, ValueError), match=cause):
            lc.view(SimpleNamespace(__cuda_array_interface__=interface | change))
    with pytest.raises(lc.CompileError, match="read-only"):
        double(SimpleNamespace(__cuda_array_interface__=interface | {"data": (array.data.ptr, True)}))


@each_layout
@pytest.mark.parametrize("take", ["asarray", "from_dlpack"])
def test_cupy_shares_a_buffer_s_memory(cupy, take, part):
    array = cupy.asarray(grid())
    shared = getattr(cupy, take)(lc.view(part(array)))
    assert shared.shape == part(array).shape
    shared *= 2
    assert_array_equal(array.get(), doubled(part))


def test_every_consumer_shares_a_buffer_and_outlives_it(gpu, cupy, torch, cuda):
    def as_tensor(buffer):
        return torch.as_tensor(buffer, device="cuda")

    for take in (cupy.asarray, cupy.from_dlpack, torch.from_dlpack, as_tensor, cuda.as_cuda_array):
        buffer = gpu.create_buffer(lc.float3, 2)
        alive, shared = weakref.ref(buffer.memory.owner), take(buffer)
        buffer[1] = lc.float3(1, 2, 3)
        del buffer
        gc.collect()
        assert alive() is not None
        assert read(gpu, shared).tolist() == [[0, 0, 0], [1, 2, 3]]


def test_a_pinned_tensor_is_the_host_s(torch):
    values = torch.tensor(grid()).pin_memory()
    lc.Device("cpu").run(double(values).dispatch(4, 6))
    assert_array_equal(values.numpy(), grid() * 2)


def test_cuda_jit_takes_buffers_as_arrays(gpu, cuda):
    @cuda.jit
    def twice(values):
        for i in range(values.shape[0]):
            for j in range(values.shape[1]):
                values[i, j] *= 2

    for name in ("C", "strided", "reversed"):
        buffer = gpu.from_numpy(grid())
        twice[1, 1](LAYOUTS[name](buffer))
        assert_array_equal(buffer.numpy(), doubled(LAYOUTS[name]))
    points = gpu.from_numpy(grid().reshape(8, 3), lc.float3)
    twice[1, 1](points)
    assert tuple(points[1]) == (6, 8, 10)
    with pytest.raises(TypeError, match="on the CPU"):
        twice[1, 1](lc.view(grid()))


def test_cuda_jit_sees_structs_as_records(gpu, cuda):
    @cuda.jit
    def weigh(records):
        records[1].mass = records[1].kind * 2

    records = gpu.create_buffer(Padded, 2)
    records[1].kind = 4
    weigh[1, 1](records)
    assert records[1].mass == 8


def test_cuda_jit_comes_after_pending_work(gpu, cuda):
    @cuda.jit
    def increment(values):
        values[0] += 1

    buffer, stream = gpu.create_buffer(lc.f32, 4), cuda.stream()
    for value in (1, 5):
        gpu.stream.submit(late_fill(buffer, value))
        increment[1, 1, stream](buffer)
        assert buffer[0] == value + 1


def test_a_kernel_waits_for_an_array_s_stream_and_the_host_does_not(gpu, side):
    producer, out = gpu.create_stream(side.stream), gpu.create_buffer(lc.f32, 4)
    for value in (1, 2):
        producer.submit(late_fill(side.array, value))
        with side.current():
            gpu.stream.submit(copy(out, side.array).dispatch(4))
        assert value == 1 or not producer.queue.is_idle()
        assert list(out) == [value] * 4
        producer.synchronize()


@non_blocking
def test_a_consumer_s_stream_comes_after_pending_work(gpu, side, cupy):
    buffer = gpu.create_buffer(lc.f32, 4)
    producers = gpu.stream, gpu.create_stream(cupy.cuda.Stream(non_blocking=True))
    for value, producer in enumerate(producers * 2, start=1):
        producer.submit(late_fill(buffer, value))
        with side.current():
            shared = side.library.from_dlpack(buffer)
            assert value <= 2 or not producer.queue.is_idle()
            assert shared.tolist() == [value] * 4
        producer.submit(late_fill(buffer, -value))
        assert cupy.asarray(buffer).tolist() == [-value] * 4


def test_a_wrapped_stream_is_the_library_s_own(gpu, side):
    for foreign in (side.stream, side.default):
        stream, out = gpu.create_stream(foreign), gpu.create_buffer(lc.f32, 4)
        stream.submit(late_fill(out, 3))
        foreign.synchronize()
        assert stream.queue.is_idle() and list(out.borrowed()) == [3] * 4
        with pytest.raises(IndexError):
            stream.submit(double(out).dispatch(5)).synchronize()


def test_a_wrapped_stream_comes_after_the_default_stream(gpu, side):
    stream, out = gpu.create_stream(side.stream), gpu.create_buffer(lc.f32, 4)
    commands = [double(out).dispatch(4) for _ in range(4)]
    for batch in (commands[:1], commands[:1], commands, commands, commands):  # the last two are a graph
        gpu.stream.submit(late_fill(out, 1))
        cleared = gpu.create_buffer(lc.f32, 1)  # on the default stream, which waits for that kernel
        stream.submit(batch)
        assert list(out) == [2 ** len(batch)] * 4


@non_blocking
def test_a_dropped_wrapper_keeps_its_arrays_while_it_works(gpu, side):
    out = gpu.create_buffer(lc.f32, 4)
    alive = weakref.ref(out.memory.owner)
    gpu.create_stream(side.stream).submit(late_fill(out, 1))
    del out
    gc.collect()
    assert alive() is not None
    side.stream.synchronize()
    gpu.create_stream(side.stream)
    gc.collect()
    assert alive() is None


@non_blocking
def test_our_streams_and_the_host_wait_for_work_on_another_library_s_array(gpu, side):
    """Each view is a new object, so only their addresses show that they overlap."""
    stream, out = gpu.create_stream(side.stream), gpu.create_buffer(lc.f32, 2)
    whole, part = lc.view(side.array), lc.view(side.array[2:])
    for value in (1, 2):
        stream.submit(late_fill(whole, value))
        gpu.stream.submit(copy(out, part).dispatch(2))
        assert list(out) == [value] * 2
        stream.submit(late_fill(whole, -value))
        assert part.numpy().tolist() == [-value] * 2


def test_cupy_runs_on_our_stream(gpu, cupy):
    stream, array = gpu.create_stream(), cupy.empty(4, "f4")
    for value in (1, 2):
        stream.submit(late_fill(array, value))
        with cupy.cuda.Stream.from_external(stream):
            assert array.tolist() == [value] * 4


def test_what_cannot_be_wrapped(gpu, cuda):
    with pytest.raises(ValueError, match="per-thread"):
        gpu.create_stream(cuda.per_thread_default_stream())
    with pytest.raises(TypeError, match="expected a CUDA stream"):
        gpu.create_stream(cuda.event())
