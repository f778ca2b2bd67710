"""What only CUDA has: other libraries' device arrays, copies of host arrays, and real asynchrony."""

import gc
import importlib
import weakref

import numpy as np
import pytest

import luisa_lang as lc
from lowering.backends.cuda import numba_adapter


@lc.kernel
def saxpy(x, y, a):
    i = lc.dispatch_id().x
    y[i] += a * x[i]


@lc.kernel
def slow_count(out, steps):
    for _ in range(steps):
        lc.atomic_add(out, 0, 1)


@pytest.fixture
def cuda(gpu):
    return importlib.import_module("numba.cuda")


@pytest.mark.skipif(not numba_adapter.can_compile(), reason="needs NVVM")
def test_ptx_needs_no_gpu_and_keeps_f32():
    ptx = saxpy(np.zeros(4, "f4"), np.zeros(4, "f4"), 0.1).assembly("cuda")
    assert ".entry" in ptx and ".f32" in ptx and ".f64" not in ptx


def test_cuda_is_the_default_and_gpus_have_numbers(gpu):
    assert lc.Device().name == "cuda"
    values = lc.Device("cuda:0").from_numpy([1.0])
    gpu.run(saxpy(values, values, 2).dispatch(1))
    assert values[0] == 3
    with pytest.raises(lc.CudaUnavailable, match="cuda:99"):
        lc.Device("cuda:99")


@pytest.mark.parametrize("part", [lambda a: a[2], lambda a: a[:, 1], lambda a: a[1, 1::2]])
def test_numba_device_arrays_are_written_in_place(gpu, cuda, part):
    expected = np.arange(24, dtype="f4").reshape(4, 6)
    array = cuda.to_device(expected)
    gpu.run(saxpy(part(array), part(array), 2).dispatch(len(part(array))))
    part(expected)[:] *= 3
    assert np.array_equal(array.copy_to_host(), expected)


def test_a_fortran_device_array(gpu, cuda):
    array = np.asfortranarray(np.arange(12.0).reshape(3, 4))
    out = gpu.create_buffer(lc.f64, 4)
    gpu.run(saxpy(lc.view(cuda.to_device(array))[1], out, 1).dispatch(4))
    assert list(out) == [4, 5, 6, 7]


def test_view_regroups_a_device_array(gpu, cuda):
    array = cuda.to_device(np.ones((5, 3), "f4"))
    points = lc.view(array, lc.float3)
    gpu.run(saxpy(points, points, lc.float3(1, 2, 3)).dispatch(5))
    points[4].x = 9
    assert array.copy_to_host().tolist() == [[2, 3, 4]] * 4 + [[9, 3, 4]]


def test_a_structured_device_array(gpu, cuda):
    @lc.kernel
    def weigh(records):
        records[1].mass *= records[1].count

    dtype = np.dtype([("count", "u1"), ("mass", "f8")], align=True)
    records = cuda.to_device(np.array([(1, 1.5), (3, 2.5)], dtype))
    gpu.run(weigh(records).dispatch(1))
    assert records.copy_to_host().tolist() == [(1, 1.5), (3, 7.5)]


def test_an_empty_device_array(gpu, cuda):
    empty = cuda.device_array(0, "f4")
    with pytest.raises(IndexError):
        gpu.run(saxpy(empty, empty, 1).dispatch(1))


def test_work_on_a_device_array_s_own_stream_comes_first(gpu, cuda):
    stream, source = cuda.stream(), cuda.pinned_array(1 << 22, "f4")
    source[:] = 2
    out = gpu.create_buffer(lc.f32, len(source))
    gpu.run(saxpy(cuda.to_device(source, stream=stream), out, 3).dispatch(len(source)))
    assert (out.numpy() == 6).all()


def test_numpy_arrays_are_copied_in_and_back_with_a_warning(gpu):
    x, y = np.arange(4.0), np.ones(8)
    x.flags.writeable = False
    with pytest.warns(lc.KernelWarning, match=r"`x`, `y`.*copied.*from_numpy") as caught:
        gpu.run(saxpy(x, y[::-2], 2).dispatch(4))
    assert y.tolist() == [1, 7, 1, 5, 1, 3, 1, 1]
    assert caught[0].filename == __file__


def test_each_submission_copies_the_array_as_it_then_is(gpu):
    x, y = np.ones(2), gpu.create_buffer(lc.f64, 2)
    command, stream = saxpy(x, y, 1).dispatch(2), gpu.create_stream()
    with pytest.warns(lc.KernelWarning, match="`x`") as caught:
        for x[:] in (1, 10):
            stream.submit(command)
    assert list(y) == [11, 11]
    assert caught[0].filename == __file__


@pytest.mark.parametrize("name", ["cpu", "python"])
def test_the_host_s_devices_refuse_gpu_memory(gpu, name):
    with pytest.raises(TypeError, match="`y` is on a GPU"):
        lc.Device(name).run(saxpy(np.ones(1), gpu.from_numpy([1.0]), 1).dispatch(1))


def test_the_host_waits_for_every_stream_that_uses_a_buffer(gpu):
    total = gpu.create_buffer(lc.i32, 1)
    for _ in range(3):
        gpu.create_stream().submit(slow_count(total, 100_000).dispatch(1))
    gc.collect()
    assert total[0] == 300_000


def test_dropped_kernels_are_unloaded_while_others_run(gpu):
    def adder(n):
        @lc.kernel
        def add(out):
            lc.atomic_add(out, 1, n)

        return add

    total, functions = gpu.create_buffer(lc.i32, 2), []
    for n in range(40):
        command = adder(n)(total).dispatch(1)
        gpu.create_stream().submit([slow_count(total, 10_000).dispatch(1), command])
        functions.append(weakref.ref(command.plan().prepared[gpu.space.gpu].grids[0].function))
        del command
        if n % 8 == 7:
            gc.collect()
    assert list(total) == [400_000, sum(range(40))]
    gc.collect()
    gpu.run(slow_count(total, 1).dispatch(1))
    assert functions[0]() is None and not gpu.space.gpu.dropped_modules


def test_a_stream_keeps_temporary_arrays_alive(gpu):
    total, stream = gpu.create_buffer(lc.f32, 1 << 18), gpu.create_stream()
    stream.submit(slow_count(gpu.create_buffer(lc.i32, 1), 1_000_000).dispatch(1))
    for n in range(30):
        stream.submit(saxpy(gpu.from_numpy(np.full(len(total), n, "f4")), total, 1).dispatch(len(total)))
    assert (total.numpy() == sum(range(30))).all()


def test_thousands_of_commands_keep_their_fault_for_synchronize(gpu):
    x, y, stream = gpu.from_numpy([1.0]), gpu.from_numpy([0.0]), gpu.create_stream()
    stream.submit(saxpy(x, y, 1).dispatch(1) for _ in range(5000))
    assert y[0] == 5000
    stream.submit(saxpy(x, y, 1).dispatch(2 if n == 7 else 1) for n in range(5000))
    with pytest.raises(IndexError):
        stream.synchronize()
