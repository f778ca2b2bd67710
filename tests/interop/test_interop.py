"""The array protocols in both directions, with NumPy and Numba at the other end."""

import ctypes
import gc
import importlib
import weakref
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import luisa_lang as lc
from lowering.backends.cuda import numba_adapter
from luisa_lang.runtime import dlpack
from luisa_lang.runtime.arrays import as_array
from luisa_lang.runtime.devices.cuda.foreign_streams import handle_of
from luisa_lang.runtime.devices.cuda.memory import CudaSpace
from tests.support.interop_cases import (
    DTYPES,
    LAYOUTS,
    OnlyDlpack,
    Padded,
    Particle,
    copy,
    double,
    doubled,
    grid,
    numbers,
    read,
    weigh,
)

cpu = lc.Device("cpu")


class OnlyInterface:
    def __init__(self, array):
        self.array = array

    @property
    def __array_interface__(self):
        return self.array.__array_interface__


class InTheInstance:
    def __init__(self, array):
        self.array, self.__array_interface__ = array, array.__array_interface__


class OldDlpack(OnlyDlpack):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Altered(OnlyDlpack):
    """Gives capsules that NumPy would not make."""

    def __init__(self, array, **fields):
        self.array, self.fields = array, fields

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        for name, value in self.fields.items():
            setattr(dlpack._open(capsule)[0], name, value)
        return capsule


def from_dlpack(array, **options):
    """NumPy before 2.2.5 makes every such array read-only, whatever its capsule says."""
    taken = np.from_dlpack(array, **options)
    if np.from_dlpack(np.zeros(1)).flags.writeable:
        return taken
    is_writable = bool(options) or dlpack.contents(dlpack.request(array, None)).is_writable  # those copy
    interface = taken.__array_interface__ | {"data": (taken.ctypes.data, not is_writable)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=taken))


each_producer = pytest.mark.parametrize("wrap", [OnlyInterface, InTheInstance, OnlyDlpack])
each_consumer = pytest.mark.parametrize("take", [np.asarray, from_dlpack, lambda b: b.__array__()])
each_layout = pytest.mark.parametrize("part", LAYOUTS.values(), ids=LAYOUTS)


@each_producer
@each_layout
@pytest.mark.filterwarnings("ignore:.*copied to the GPU:luisa_lang.KernelWarning")
def test_a_kernel_writes_in_place(device, wrap, part):
    array = grid()
    device.run(double(wrap(part(array))).dispatch(part(array).shape))
    assert_array_equal(array, doubled(part))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_number_type_goes_in_and_out(dtype):
    for wrap in (OnlyInterface, OnlyDlpack):
        assert_array_equal(read(cpu, wrap(numbers(dtype))), numbers(dtype), strict=True)
    for take in (np.asarray, np.from_dlpack):
        assert_array_equal(take(cpu.from_numpy(numbers(dtype))), numbers(dtype), strict=True)


@each_producer
def test_broadcast_mapped_and_zero_dimensional_arrays(wrap, tmp_path):
    grid().tofile(path := tmp_path / "grid")
    for array in (np.broadcast_to(grid()[0], (3, 6)), np.memmap(path, "f4", "r")):
        assert_array_equal(read(cpu, wrap(array)), array)
        with pytest.raises(lc.CompileError, match="read-only"):
            double(wrap(array))
    assert read(cpu, wrap(np.array(2.5))) == 2.5


@pytest.mark.parametrize("wrap", [OnlyInterface, InTheInstance])
def test_padded_records_through_the_array_interface(wrap):
    records = np.array([(1, 0.5, 3), (2, 1.5, 4)], np.dtype(Padded))
    cpu.run(weigh(wrap(records)).dispatch(2))
    assert records.tolist() == [(1, 1.0, 3), (2, 3.0, 4)]


def test_an_interface_may_hold_a_buffer_and_an_offset():
    data = bytearray(np.arange(4, dtype="i4"))
    interface = {"version": 3, "shape": (2,), "typestr": np.dtype("i4").str, "data": data, "offset": 8}
    cpu.run(double(SimpleNamespace(__array_interface__=interface)).dispatch(2))
    assert np.frombuffer(data, "i4").tolist() == [0, 1, 4, 6]


def test_a_capsule_s_byte_offset_and_missing_strides():
    array = grid()
    assert_array_equal(read(cpu, Altered(array[:2], byte_offset=48, strides=None)), array[2:])


def test_a_negative_stride_that_was_divided_as_unsigned():
    array = grid()[0, ::-1]
    assert_array_equal(read(cpu, Altered(array, strides=(ctypes.c_int64 * 1)((2**64 - 4) // 4))), array)


def test_a_capsule_that_may_be_immutable_or_a_copy_is_read_only():
    class Copying(OnlyDlpack):
        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options | {"copy": True})

    for wrap in (OldDlpack, Copying):
        assert_array_equal(read(cpu, wrap(grid())), grid())
        with pytest.raises(lc.CompileError, match="read-only"):
            double(wrap(grid()))


@each_producer
def test_a_view_keeps_the_producer_s_memory_and_then_releases_it(wrap):
    array = grid()
    alive, view = weakref.ref(array), lc.view(wrap(array))
    del array
    gc.collect()
    assert alive() is not None
    del view
    assert alive() is None


class OnMetal(OnlyDlpack):
    def __dlpack_device__(self):
        return 8, 0


class NoCapsule(OnlyDlpack):
    def __dlpack__(self, **options):
        return 5


class Elsewhere:
    @property
    def __cuda_array_interface__(self):
        raise AttributeError


REFUSED = {
    "byte-swapped": (OnlyInterface(np.zeros(4, np.dtype("f4").newbyteorder())), "byte order"),
    "misaligned": (OnlyInterface(np.zeros(17, "u1")[1:].view("f4")), "aligned"),
    "misaligned capsule": (Altered(grid(), byte_offset=1), "aligned"),
    "objects": (OnlyInterface(np.array([1, None])), "object"),
    "masked": (SimpleNamespace(__array_interface__=grid().__array_interface__ | {"mask": grid()}), "mask"),
    "masked records": (np.ma.masked_array(np.zeros(2, "f4,f4"), [(0, 0), (0, 1)]), "mask"),
    "bfloat16": (Altered(np.zeros(4, "u2"), code=4), "bfloat16"),
    "lanes": (Altered(grid(), lanes=4), "float32 x 4"),
    "no memory": (Altered(grid(), data=0), "no memory"),
    "another device": (OnMetal(grid()), "neither on the CPU nor"),
    "no capsule": (NoCapsule(grid()), "not an unused DLPack capsule"),
    "the producer's refusal": (OnlyDlpack(np.zeros(4, "M8[s]")), "cannot use this OnlyDlpack: DLPack only"),
    "no interface after all": (Elsewhere(), "Elsewhere does not share"),
}


@pytest.mark.parametrize(("array", "cause"), REFUSED.values(), ids=REFUSED)
def test_an_unusable_array_is_refused_by_name(array, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        copy(array, array)


def test_numbers_classes_and_objects_that_answer_to_any_name_are_not_arrays():
    class Agreeable:
        def __getattr__(self, name):
            return {}

    for value in (np.float32(1), np.ndarray, OnlyInterface, lc.Buffer, lc.float3(1), Agreeable(), b"1234"):
        assert as_array(value) is None


@each_consumer
@each_layout
def test_numpy_shares_a_buffer_s_memory(take, part):
    array = grid()
    shared = take(lc.view(part(array)))
    assert_array_equal(shared, part(array), strict=True)
    shared *= 2
    assert_array_equal(array, doubled(part))


@each_consumer
@pytest.mark.parametrize("element", [lc.float3, lc.float2x2, lc.Array[lc.int2, 5]])
def test_compounds_add_axes(take, element):
    buffer = cpu.create_buffer(element, 6)[::-2]
    shared = take(buffer)
    shared[...] = np.arange(shared.size).reshape(shared.shape)
    assert_array_equal(shared, buffer.numpy(), strict=True)


@pytest.mark.parametrize("element", [Particle, Padded, lc.Array[Padded, 2]])
def test_structs_keep_their_dtype(element):
    buffer = cpu.create_buffer(element, 4)[::2]
    shared = np.asarray(buffer)
    shared[shared.dtype.names[1]] = 7
    assert_array_equal(shared, buffer.numpy(), strict=True)
    with pytest.raises(BufferError, match="no structs"):
        np.from_dlpack(buffer)


def test_copies_are_still_copies():
    buffer = cpu.from_numpy(grid())
    for made in (
        buffer.numpy(),
        np.array(buffer),
        from_dlpack(buffer, copy=True),
        np.asarray(buffer, "f8"),
    ):
        made[...] = -1
    assert_array_equal(buffer.numpy(), grid())


@each_consumer
def test_a_read_only_buffer_stays_read_only(take):
    assert not take(lc.view(np.frombuffer(bytes(16)))).flags.writeable


@each_consumer
def test_the_consumer_keeps_the_memory_and_then_releases_it(take):
    buffer = cpu.from_numpy(grid())
    alive, shared = weakref.ref(buffer.memory.owner), take(buffer)
    del buffer
    gc.collect()
    assert alive() is not None
    del shared
    assert alive() is None


@numba.njit
def scale(values, factor):
    values *= factor
    return values


@pytest.mark.parametrize("take", [np.asarray, np.from_dlpack, lambda buffer: scale(buffer, 1)])
def test_exporting_raises_the_fault_of_pending_work(take):
    buffer = cpu.from_numpy(grid())
    cpu.create_stream().submit(double(buffer).dispatch(5, 6))
    with pytest.raises(IndexError):
        take(buffer)


def test_a_cpu_buffer_claims_no_gpu():
    buffer = cpu.from_numpy(grid())
    assert not hasattr(buffer, "__cuda_array_interface__")
    assert not hasattr(cpu.stream, "__cuda_stream__")
    assert buffer.__dlpack_device__() == (1, 0)
    for request in ({"dl_device": (2, 0)}, {"stream": 1}):
        with pytest.raises(BufferError):
            buffer.__dlpack__(**request)


@pytest.fixture
def pretended():
    """Buffers of a GPU that only notes which of its streams is to wait for which."""
    orders = []
    gpu = SimpleNamespace(index=3, copy=ctypes.memmove, synchronize=lambda stream: None)
    gpu.order = lambda *pair: orders.append(pair)

    def make(array):
        buffer = lc.view(array)
        buffer.memory.space = CudaSpace(gpu)
        return buffer

    return make, orders


@each_layout
def test_what_a_gpu_buffer_tells_its_consumers(pretended, part):
    core = pytest.importorskip("cuda.core.utils")
    array = part(grid())
    buffer, address = pretended[0](array), array.ctypes.data if array.size else 0
    seen, interface = core.StridedMemoryView.from_dlpack(buffer, -1), buffer.__cuda_array_interface__
    assert (seen.ptr, seen.shape, seen.dtype, seen.device_id) == (address, array.shape, array.dtype, 3)
    assert interface == array.__array_interface__ | {"data": (address, False), "stream": None}
    assert not hasattr(buffer, "__array_interface__")
    with pytest.raises((RuntimeError, BufferError), match="device"):
        np.from_dlpack(buffer)


def test_a_capsule_s_consumer_waits_for_the_default_stream_and_the_buffer_s_own(pretended):
    make, orders = pretended
    buffer = make(grid())
    buffer.memory.users.add(type("Stream", (), {"__cuda_stream__": lambda self: (0, 64)})())
    for stream in (-1, 128, None):
        buffer.__dlpack__(stream=stream)
    assert orders == [(1, 128), (64, 128), (1, 1), (64, 1)]
    with pytest.raises(ValueError, match="handle"):
        buffer.__dlpack__(stream=-2)


def test_numpy_gets_a_gpu_buffer_only_as_a_copy(pretended):
    array = grid()
    buffer = pretended[0](array)
    for made in (np.asarray(buffer), from_dlpack(buffer, device="cpu")):
        assert_array_equal(made, array)
        assert not np.shares_memory(made, array)
    with pytest.raises(ValueError, match="copying"):
        np.asarray(buffer, copy=False)
    with pytest.raises(BufferError, match="copying"):
        np.from_dlpack(buffer, device="cpu", copy=False)


def test_njit_refuses_a_gpu_buffer(pretended):
    with pytest.raises(TypeError, match="on a GPU, but @njit"):
        numba.njit(lambda values: values[0, 0])(pretended[0](grid()))


@pytest.mark.skipif(not numba_adapter.can_compile(), reason="needs the cuda extra")
def test_cuda_jit_s_conversion_of_an_argument_takes_only_a_gpu_buffer(pretended):
    argument, array = importlib.import_module("numba.cuda").In, grid()
    assert argument(pretended[0](array)).to_device([]).ptr == array.ctypes.data
    with pytest.raises(TypeError, match="on the CPU"):
        argument(lc.view(array)).to_device([])


@pytest.mark.parametrize("name", ["C", "Fortran", "reversed", "empty"])
def test_njit_takes_a_buffer_as_an_array(name):
    array, part = grid(), LAYOUTS[name]
    scale(part(grid()), 2)  # an overload for NumPy's arrays must not be chosen
    result = scale(lc.view(part(array)), 2)
    assert_array_equal(array, doubled(part))
    assert type(result) is np.ndarray and result.ctypes.data == part(array).ctypes.data


def test_njit_mixes_buffers_with_its_own_arrays():
    @numba.njit("f8(f8[::1])")
    def last(values):
        return values[-1]

    @numba.njit(parallel=True)
    def smooth(pair, steps):
        a, b = pair[0], np.zeros_like(pair[0])
        for _ in range(steps):
            for i in numba.prange(1, len(a)):
                b[i] = a[i] + a[i - 1]
            a, b = b, a
        return a, last(pair[1]), pair[1].sum()

    buffers, arrays = (tuple(make(np.arange(6.0)) for _ in range(2)) for make in (cpu.from_numpy, np.array))
    np.testing.assert_equal(smooth(buffers, 3), smooth.py_func(arrays, 3))
    assert_array_equal(buffers[0].numpy(), arrays[0])


def test_njit_sees_vectors_as_axes_and_structs_as_records():
    @numba.njit
    def move(records, points):
        for i in range(len(records)):
            records[i].mass = points[i, 2]

    records = cpu.create_buffer(Padded, 2)
    move(records, cpu.from_numpy([[1, 2, 3], [4, 5, 6]], lc.float3))
    assert [record.mass for record in records] == [3, 6]


def test_njit_neither_keeps_a_buffer_nor_writes_a_read_only_one():
    @numba.njit
    def clear(values):
        values[0] = 0

    buffer = cpu.from_numpy(grid())
    scale(buffer, 1)
    alive = weakref.ref(buffer.memory.owner)
    del buffer
    gc.collect()
    assert alive() is None
    with pytest.raises(numba.TypingError, match="readonly"):
        clear(lc.view(np.frombuffer(bytes(16))))


def test_the_ways_in_which_streams_give_their_handles():
    def stream(**members):
        return type("Stream", (), members)()

    assert handle_of(stream(__cuda_stream__=lambda self: (0, 16), ptr=1)) == 16
    assert handle_of(stream(__cuda_stream__=(0, 32))) == 32
    assert (handle_of(stream(cuda_stream=48)), handle_of(stream(ptr=0))) == (48, 0)
    with pytest.raises(TypeError, match="version 1"):
        handle_of(stream(__cuda_stream__=(1, 16)))
    for other in (64, SimpleNamespace(ptr=64), cpu.stream):
        with pytest.raises(TypeError, match="expected a CUDA stream"):
            handle_of(other)
    with pytest.raises(TypeError, match="only a CUDA device"):
        cpu.create_stream(stream(ptr=16))
