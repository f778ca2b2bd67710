"""`lc.profile`. Where seconds are compared, the test moves the clock itself."""

import itertools
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import luisa_lang as lc
from lowering.backends.cpu import backend, scheduler
from luisa_lang import algorithms, patterns
from luisa_lang.runtime import profiling


@lc.kernel
def increment(values):
    values[lc.dispatch_id().x] += 1


@lc.kernel
def double(values):
    values[lc.dispatch_id().x] *= 2


def launches(profile):
    return {name: profile[name].launches for name in profile}


@pytest.fixture
def values(device):
    return device.create_buffer(lc.i32, 4)


@pytest.fixture
def clock(monkeypatch):
    """It stands still, but for `clock.advance(seconds)`."""
    passed = []
    monkeypatch.setattr(profiling, "time", SimpleNamespace(perf_counter=lambda: sum(passed)))
    monkeypatch.setattr(profiling, "_compiling", threading.local())
    return SimpleNamespace(advance=passed.append)


def test_only_launches_inside_the_block_count(device, values):
    command = increment(values).dispatch(4)
    device.run(command)
    with lc.profile() as profile:
        device.run(command, double(values).dispatch(4), double(values).dispatch(0))
        device.run(command)
    device.run(command)
    assert launches(profile) == {"increment": 2, "double": 1}
    assert profile["increment"].run_time > 0
    assert values.numpy().tolist() == [6] * 4


def test_a_resubmitted_list_counts_each_command(device, values):
    commands = [increment(values).dispatch(4) for _ in range(5)]
    for _ in range(2):
        device.stream.submit(commands)
    with lc.profile() as profile:
        for _ in range(3):
            device.stream.submit(commands)
    assert launches(profile) == {"increment": 15}  # without a synchronisation
    assert values[0] == 25


def test_compiling_counts_when_it_happens(device, values):
    fresh = lc.kernel(increment.function)
    with lc.profile() as call:
        bound = fresh(values)
    with lc.profile() as first:
        device.run(bound.dispatch(4))
    with lc.profile() as second:
        device.run(fresh(values).dispatch(4))
    assert call["increment"].compile_time > 0 and call["increment"].launches == 0
    assert (first["increment"].compile_time > 0) == (device.name != "python")
    assert second["increment"].compile_time == 0


def test_compiling_is_not_running(clock, monkeypatch):
    def slowly(*arguments):
        clock.advance(5)
        return make(*arguments)

    make, device = backend.CpuKernel, lc.Device("cpu")
    monkeypatch.setattr(backend, "CpuKernel", slowly)
    with lc.profile() as profile:
        device.run(lc.kernel(increment.function)(np.zeros(4)).dispatch(4))
    assert (profile["increment"].run_time, profile["increment"].compile_time) == (0, 5)


def test_starting_the_scheduler_is_not_running(clock, monkeypatch):
    def slowly(fetch):
        clock.advance(5)
        return start(fetch)

    start = scheduler._scheduler
    monkeypatch.setattr(scheduler, "_scheduler", slowly)
    with lc.profile() as profile:
        lc.Device("cpu").run(lc.kernel(increment.function)(np.zeros(4)).dispatch(4))
    assert profile["increment"].run_time == 0


def test_a_compilation_inside_another_counts_once(clock):
    with lc.profile() as profile, profiling.compilation(increment.function):
        clock.advance(1)
        with profiling.compilation(double.function):
            clock.advance(2)
    assert (profile["increment"].compile_time, profile["double"].compile_time) == (1, 2)


def test_profiles_nest(device, values):
    with lc.profile() as outer:
        device.run(increment(values).dispatch(4))
        with lc.profile() as inner:
            device.run(double(values).dispatch(4))
        device.run(increment(values).dispatch(4))
    assert launches(outer) == {"increment": 2, "double": 1}
    assert launches(inner) == {"double": 1}
    assert inner["double"].run_time == outer["double"].run_time


def test_it_can_be_read_while_open(device, values):
    with lc.profile() as profile:
        for count in (1, 2):
            device.stream.submit(increment(values).dispatch(4))
            assert launches(profile) == {"increment": count}
    device.synchronize()


def test_all_threads_count(device):
    def work():
        command = increment(device.create_buffer(lc.i32, 4)).dispatch(4)
        for _ in range(50):
            device.run(command)

    threads = [threading.Thread(target=work) for _ in range(4)]
    with lc.profile() as profile:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert launches(profile) == {"increment": 200}


def test_no_launch_is_lost_in_a_long_run(monkeypatch):
    monkeypatch.setattr(profiling, "_MAX_UNREAD", 3)
    with lc.profile() as profile:
        for seconds in range(10):
            profiling.launched(increment.function, itertools.repeat(seconds).__next__)
    assert len(profile._unread) == 3
    assert (profile["increment"].launches, profile["increment"].run_time) == (10, 45)


def test_a_fault_is_raised_and_closes_the_profile(device, values):
    with pytest.raises(IndexError), lc.profile() as profile:
        device.run(increment(values).dispatch(5), double(values).dispatch(4))
    device.run(increment(values).dispatch(4))
    assert launches(profile) == {"increment": 1, "double": 1}


def test_a_refused_kernel_has_no_launch(device, values):
    @lc.kernel
    def refused(values):
        lc.comptime(values[0])

    with lc.profile() as profile, pytest.raises(lc.CompileError):
        refused(values)
    assert launches(profile) == {"refused": 0}


def test_printing_goes_on(device, capsys):
    @lc.kernel
    def greet():
        lc.print("thread", lc.dispatch_id().x)

    with lc.profile():
        device.run(greet().dispatch(1))
    assert capsys.readouterr().out == "thread 0\n"


def test_the_kernels_of_patterns_and_algorithms_count(device):
    values = device.from_numpy(np.arange(8, dtype="i4"))
    with lc.profile() as mapping:
        doubled = patterns.evaluate(patterns.map(lambda x: 2 * x, values), device)
    with lc.profile() as summing:
        assert algorithms.sum(doubled) == 56
    assert mapping["store_pattern"].launches == 1
    assert sum(launches(summing).values()) >= 1


def test_instantiations_share_a_row_and_namesakes_do_not(device, values):
    def namesake():
        @lc.kernel
        def increment(values):
            values[0] += 2

        return increment

    with lc.profile() as profile:
        device.run(increment(values).dispatch(4), increment(device.create_buffer(lc.f32, 4)).dispatch(4))
        device.run(namesake()(values).dispatch(1))
    assert sorted(times.launches for times in profile.kernels) == [1, 2]
    assert launches(profile) == {"increment": 3}


def test_the_table_puts_the_longest_first(clock):
    with lc.profile() as profile:
        with profiling.compilation(double.function):
            clock.advance(0.25)
        profiling.launched(double.function, lambda: 0.001)
        for _ in range(2):
            profiling.launched(increment.function, lambda: 0.002)
    assert str(profile).splitlines() == [
        "kernel     launches    total ms     mean ms  compile ms",
        "increment         2       4.000       2.000       0.000",
        "double            1       1.000       1.000     250.000",
    ]
    assert "double" in profile and "other" not in profile


def test_an_empty_profile():
    with lc.profile() as profile:
        pass
    assert str(profile) == "kernel  launches    total ms     mean ms  compile ms"
    assert profile.kernels == []
    with pytest.raises(KeyError, match="no kernel named 'increment'"):
        profile["increment"]
