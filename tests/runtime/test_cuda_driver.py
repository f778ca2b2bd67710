"""What is asked of the CUDA driver, which is a mock here, so that no GPU is needed."""

import gc
import os

import pytest

import luisa_lang as lc
from lowering.backends.cuda import gpu as gpu_module
from lowering.backends.cuda import numba_adapter
from luisa_lang.__main__ import main
from luisa_lang.runtime import observers
from luisa_lang.runtime.devices.cuda import stream as cuda_streams
from tests.support.mock_driver import MockDriver, foreign_array


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.setattr(observers, "registered", [])  # while another test's tape lives, there are no graphs
    mock = MockDriver(pytest.importorskip("cuda.bindings.driver"))
    mock.install(monkeypatch)
    return mock


@lc.kernel
def write(values):
    values[0] = 1


@lc.kernel
def read(values):
    assert values[0] >= 0


@lc.kernel
def meet(values):
    lc.sync_grid()
    values[lc.dispatch_id().x] = 1


def assert_falls_back(cause, capsys):
    assert lc.Device().name == "cpu"
    with pytest.raises(lc.CudaUnavailable, match=cause) as caught:
        lc.Device("cuda")
    main()
    assert f"cuda:0   unusable: {caught.value}" in capsys.readouterr().out.splitlines()


@pytest.mark.parametrize("capability", [(7, 5), (12, 0)])
def test_a_usable_gpu_is_the_default(driver, capability, capsys):
    driver.capability = capability
    assert lc.Device().name == "cuda"
    main()
    assert "cuda:0   Mock GPU" in capsys.readouterr().out.splitlines()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"capability": (7, 0)}, "compute capability 7.0, and kernels need 7.5"),
        ({"lacks": {"MEMORY_POOLS_SUPPORTED"}}, "no memory pools"),
        ({"version": 11_040}, "driver is for CUDA 11.4.*580"),
        ({"errors": {"cuModuleLoadData": "CUDA_ERROR_NO_BINARY_FOR_GPU"}}, "NO_BINARY_FOR_GPU"),
        ({"errors": {"cuLaunchKernel": "CUDA_ERROR_LAUNCH_FAILED"}}, "LAUNCH_FAILED"),
        ({"errors": {"cuMemPoolCreate": "CUDA_ERROR_OUT_OF_MEMORY"}}, "OUT_OF_MEMORY"),
    ],
)
def test_a_gpu_that_cannot_run_a_kernel(driver, change, cause, capsys):
    vars(driver).update(change)
    assert_falls_back(cause, capsys)


@pytest.mark.parametrize("step", ["select", "cubin"])
def test_an_error_of_numba_or_the_compiler(driver, step, monkeypatch, capsys):
    def fail(*args):
        raise OSError("libnvJitLink.so\nis missing")

    monkeypatch.setattr(numba_adapter, step, fail)
    assert_falls_back("libnvJitLink.so is missing", capsys)


def test_a_forked_child_of_a_process_that_uses_cuda(driver, monkeypatch, capsys):
    lc.Device("cuda")
    monkeypatch.setattr(os, "getpid", lambda: -1)
    assert_falls_back("spawn", capsys)


def test_missing_nvvm_is_named(monkeypatch):
    pytest.importorskip("numba_cuda")
    monkeypatch.setattr(numba_adapter._cuda().cudadrv.nvvm, "is_available", lambda: False)
    with pytest.raises(lc.CudaUnavailable, match="NVVM"):
        numba_adapter.gpu_count.__wrapped__()


def test_sync_grid_is_a_cooperative_launch_in_a_list_that_comes_again(driver):
    device = lc.Device("cuda")
    values = device.create_buffer(lc.i32, 4)
    commands = [kernel(values).dispatch(4) for kernel in (write, meet, read, write)]
    for _ in range(3):
        device.run(commands)
    kinds = [work.kind for work in driver.work if work.kind != "transfer"]
    assert kinds == ["launch", "cooperative", "launch", "launch"] * 3


def test_sync_grid_is_refused_without_cooperative_launches(driver):
    driver.lacks.add("COOPERATIVE_LAUNCH")
    device = lc.Device("cuda")
    with pytest.raises(ValueError, match="cooperative"):
        device.run(meet(device.create_buffer(lc.i32, 4)).dispatch(4))


def as_launch(stream, kernel, values):
    command = kernel(values).dispatch(1)
    return lambda: stream.submit(command)


def as_graph(stream, kernel, values):
    commands = [kernel(values).dispatch(1) for _ in range(4)]
    assert stream.submit(commands).submit(commands).synchronize()._graphs.find(commands)
    return lambda: stream.submit(commands)


def as_copy(stream, kernel, values):
    ends = [lc.view(values).span.start, lc.Device("cuda").create_buffer(lc.i32, 4).span.start]
    return lambda: stream.copy_memory(*ends[:: 1 if kernel is write else -1], lc.view(values).nbytes)


def as_transfer(stream, kernel, values):
    alias = lc.view(foreign_array(lc.view(values)))
    return (lambda: alias.fill(1)) if kernel is write else alias.numpy


def is_ordered(driver, first, second):
    first()
    earlier = len(driver.work) - 1
    second()
    return earlier in driver.work[-1].after


@pytest.mark.parametrize("later_form", [as_launch, as_graph, as_copy, as_transfer])
@pytest.mark.parametrize("earlier_form", [as_launch, as_graph, as_copy])
def test_streams_wait_exactly_where_they_conflict(driver, earlier_form, later_form):
    device = lc.Device("cuda")
    for earlier, later in (write, read), (read, write), (write, write), (read, read):
        for start, wrap in (3, lc.view), (3, foreign_array), (4, lc.view):
            values = device.create_buffer(lc.i32, 8)
            first = earlier_form(device.create_stream(), earlier, values[:4])
            second = later_form(device.create_stream(), later, wrap(values[start : start + 4]))
            assert is_ordered(driver, first, second) == (start < 4 and write in (earlier, later))


def test_a_stream_waits_once_for_a_table_that_both_go_on_reading(driver):
    device = lc.Device("cuda")
    table, one, other = device.create_buffer(lc.i32, 4), device.create_stream(), device.create_stream()
    assert is_ordered(driver, as_launch(one, write, table), as_launch(other, read, table))
    assert not is_ordered(driver, as_launch(one, read, table), as_launch(other, read, table))
    assert is_ordered(driver, as_launch(one, write, table), as_launch(other, read, table))


def test_the_work_of_a_dropped_stream_is_waited_for(driver):
    device = lc.Device("cuda")
    array = foreign_array(device.create_buffer(lc.i32, 4))
    device.create_stream().submit(write(array).dispatch(1))
    assert is_ordered(driver, gc.collect, as_launch(device.stream, read, array))


def test_one_stream_needs_no_events(driver):
    device = lc.Device("cuda")
    values = device.create_buffer(lc.i32, 4)
    device.create_stream().submit(write(values).dispatch(1)).synchronize()
    device.run([kernel(values).dispatch(1) for kernel in (write, read, write)])
    assert "cuEventRecord" not in driver.calls


@pytest.fixture
def forgetful(driver, monkeypatch):
    """A device that keeps no recent kernel."""
    monkeypatch.setattr(gpu_module, "_RECENT_KERNELS", 0)
    return lc.Device("cuda")


def storing(n):
    @lc.kernel
    def store(values):
        values[0] = n

    return store


@pytest.mark.parametrize("rounds", [1, 3], ids=["launched", "in a graph"])
def test_a_dropped_kernel_is_unloaded_once_it_has_ended(driver, forgetful, rounds):
    values = forgetful.create_buffer(lc.i32, 4)
    other = write(forgetful.create_buffer(lc.i32, 4)).dispatch(1)
    forgetful.run(other)
    before, stream, kernel = set(driver.modules), forgetful.create_stream(), storing(7)
    commands = [kernel(values).dispatch(1) for _ in range(4)]
    for _ in range(rounds):
        stream.submit(commands)
    del kernel, commands, stream, values
    gc.collect()
    forgetful.run(other)
    assert len(driver.modules - before) == 1
    driver.ended.update(range(len(driver.work)))
    forgetful.run(other)
    gc.collect()
    forgetful.run(other)
    assert driver.modules == before


def test_nothing_is_unloaded_while_a_kernel_waits_for_the_host(driver, forgetful):
    values = forgetful.create_buffer(lc.i32, 4)
    other = write(values).dispatch(1)
    forgetful.run(other, storing(7)(values).dispatch(1))
    gc.collect()
    with cuda_streams._old_objects_kept():
        forgetful.run(other)
        assert len(driver.modules) == 2
    forgetful.run(other)
    assert len(driver.modules) == 1


def test_a_kernel_that_is_defined_again_is_not_loaded_again(driver):
    device = lc.Device("cuda")
    values, loads = device.create_buffer(lc.i32, 4), driver.calls.count("cuModuleLoadData")
    for _ in range(3):
        device.run(storing(7)(values).dispatch(1))
        gc.collect()
    assert driver.calls.count("cuModuleLoadData") == loads + 1


def test_a_large_pool_is_mapped_in_pieces_and_unmapped_when_it_is_dropped(driver):
    device = lc.Device("cuda")
    reservation = device.space.reserve(100 << 20)
    for size, mapped in (1, 16), (33 << 20, 64), (1 << 40, 112), (17 << 20, 32):
        reservation.resize(size)
        assert reservation.mapped == mapped << 20
    del reservation
    counts = [
        driver.calls.count(f"cuMem{name}") for name in ("Create", "Release", "Map", "Unmap", "AddressFree")
    ]
    assert counts == [4, 4, 4, 4, 1]
    driver.lacks |= {
        f"VIRTUAL_{name}_MANAGEMENT_SUPPORTED" for name in ("ADDRESS", "MEMORY")
    }  # one attribute
    assert device.space.reserve(100 << 20) is None
