"""Streams that use the same memory."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang.runtime.devices.cpu import CpuStream


@lc.kernel
def copy_after(out, source, steps):
    x = lc.f32(0)
    for _ in range(steps):
        x = lc.sin(x) + 1
    out[lc.dispatch_id().x] = source[lc.dispatch_id().x if x >= 0 else 0]


@lc.kernel
def add(values, amount):
    values[lc.dispatch_id().x] += amount


@pytest.mark.parametrize("repeats", [1, 4], ids=["launches", "graphs"])
def test_a_stream_comes_after_another_that_uses_its_arrays(compiled_device, repeats):
    def copying(out, source, steps):
        return [copy_after(out, source, lc.i32(steps)).dispatch(4) for _ in range(repeats)]

    ones, twos = (compiled_device.from_numpy([n] * 4, lc.f32) for n in (1, 2))
    shared, out = (compiled_device.create_buffer(lc.f32, 4) for _ in range(2))
    slow, quick = compiled_device.create_stream(), compiled_device.create_stream()
    late_write, late_read = copying(shared, ones, 50_000), copying(out, shared, 50_000)
    write, read = copying(shared[:], twos, 0), copying(out, shared[:], 0)
    for _ in range(3):
        for first, second, result, expected in [
            (late_write, read, out, 1),
            (late_read, write, out, 0),
            (late_write, write, shared, 2),
        ]:
            shared.fill(0), out.fill(-1)
            slow.submit(first)
            quick.submit(second)
            assert list(result) == [expected] * 4


@pytest.mark.parametrize("ask", [lambda stream, out: stream.synchronize(), lambda stream, out: out.numpy()])
def test_a_result_that_rests_on_another_stream_s_fault_raises_it(device, ask):
    source, middle, out = (device.create_buffer(lc.f32, 4) for _ in range(3))
    faulty, second, third, apart = (device.create_stream() for _ in range(4))
    faulty.submit(add(source, 1).dispatch(5))
    second.submit(copy_after(middle, source, 0).dispatch(4))
    third.submit(copy_after(out, middle, 0).dispatch(4))
    apart.submit(add(device.create_buffer(lc.f32, 4), 1).dispatch(4)).synchronize()
    with pytest.raises(IndexError):
        ask(third, out)
    for stream in (faulty, second, third):
        stream.synchronize()  # it has been reported


def test_a_fault_stays_with_its_python_thread(compiled_device):
    values = compiled_device.create_buffer(lc.f32, 4)
    compiled_device.stream.submit(add(values, 1).dispatch(5))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(compiled_device.run, add(values, 1).dispatch(4)).result()
    with pytest.raises(IndexError):
        compiled_device.synchronize()


def test_python_threads_that_update_one_buffer_lose_nothing(compiled_device):
    @lc.kernel
    def add_slowly(values, steps):
        x = before = values[0]
        for _ in range(steps):
            x = lc.sin(x)
        values[0] = before + (1 if x < 2 else 0)

    values = compiled_device.create_buffer(lc.f32, 1)
    command = add_slowly(values, lc.i32(20_000)).dispatch(1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(compiled_device.run, [command] * 100))
    assert values[0] == 100


@pytest.fixture
def meeting(monkeypatch):
    """From this call on, a launch on the CPU fails unless another is under way at the same time."""

    def begin():
        barrier, launch = threading.Barrier(2, timeout=60), CpuStream._launch
        monkeypatch.setattr(CpuStream, "_launch", lambda *args: (barrier.wait(), launch(*args)))

    return begin


def test_python_threads_run_at_once_on_different_parts_of_an_array(meeting):
    source, out = np.ones(4, "f4"), np.zeros((2, 4), "f4")
    meeting()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lc.Device("cpu").run, [copy_after(row, source, 0).dispatch(4) for row in out]))
    assert out.all()


def test_python_threads_run_jit_functions_at_once_on_one_array(meeting):
    @lc.jit(nogil=True)
    def fill(out, start):
        for i in range(start, len(out), 2):
            out[i] = i

    out = np.zeros(100)
    meeting()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fill, [out, out], [0, 1]))
    assert out.tolist() == list(range(100))
