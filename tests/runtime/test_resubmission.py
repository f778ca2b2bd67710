"""Lists of commands that are submitted again and again, which CUDA replays as graphs."""

import gc
import warnings
import weakref

import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang.runtime import observers

MODULUS = 1_000_003


@lc.kernel
def shift_in(state, digit):
    i = lc.dispatch_id().x
    state[i] = (state[i] * 10 + digit) % MODULUS


@lc.kernel
def look_up(state, index):
    state[0] = state[index[0]]


@lc.kernel
def show(state):
    lc.print(state[0])


def shifts(state, digits):
    return [shift_in(state, lc.i32(digit)).dispatch(len(state)) for digit in digits]


def expected(digits):
    """It depends on the order of all of them."""
    total = 0
    for digit in digits:
        total = (total * 10 + digit) % MODULUS
    return total


@pytest.fixture
def stream(compiled_device):
    return compiled_device.create_stream()


@pytest.fixture
def state(compiled_device):
    return compiled_device.create_buffer(lc.i32, 300)


@pytest.mark.parametrize("count", [3, 4, 9])
def test_each_submission_runs_in_order(stream, state, count):
    digits = list(range(1, count + 1))
    commands = shifts(state, digits)
    for times in range(1, 5):
        stream.submit(commands)
        assert set(state.numpy()) == {expected(digits * times)}  # reading waits


def test_more_submissions_than_a_stream_keeps_pending(stream, state):
    commands = shifts(state, [1, 2, 3, 4, 5])
    for _ in range(1000):
        stream.submit(commands)
    assert set(state.numpy()) == {expected([1, 2, 3, 4, 5] * 1000)}


def test_lists_single_commands_and_the_host_keep_their_order(stream, state):
    commands, [single] = shifts(state, [1, 2, 3, 4]), shifts(state, [9])
    for first in range(4):
        state.fill(first)
        stream.submit(commands).submit(single).submit(iter(commands))
        assert state[0] == expected([first, 1, 2, 3, 4, 9, 1, 2, 3, 4])


def test_a_command_may_be_repeated_or_empty(stream, state):
    commands = [*shifts(state, [1, 2]) * 3, shift_in(state, lc.i32(9)).dispatch(0)]
    for _ in range(3):
        stream.submit(commands)
    assert state[0] == expected([1, 2] * 9)


def test_a_changed_list_runs_as_it_is_now(stream, state):
    digits, done = [1, 2, 3, 4, 5], []
    commands = shifts(state, digits)

    def submit():
        for _ in range(3):
            stream.submit(commands)
            done.extend(digits)
        assert state[0] == expected(done)

    submit()
    for change in (list.reverse, list.pop, lambda items: items.append(items[0])):
        change(commands)
        change(digits)
        submit()
    for digit in (6, 7, 8):  # the new command may get the address of the old one
        del commands[2]
        commands[2:2], digits[2] = shifts(state, [digit]), digit
        submit()


def test_two_streams_share_a_list(compiled_device, stream, state):
    commands = shifts(state, [1, 2, 3, 4])
    for each in [stream, compiled_device.create_stream()] * 3:
        each.submit(commands).synchronize()
    assert state[0] == expected([1, 2, 3, 4] * 6)


def test_a_list_stays_usable_after_a_fault(compiled_device, stream, state):
    index, later = compiled_device.create_buffer(lc.i32, 1), compiled_device.create_buffer(lc.i32, 1)
    commands = [*shifts(state, [1, 2]), look_up(state, index).dispatch(1), *shifts(later, [3, 4])]
    for position in (300, 0, 0, 301, 302, 0):
        index[0], later[0] = position, 0
        stream.submit(commands).submit(commands)
        if position:
            with pytest.raises(IndexError, match=rf"(?s){position}.*look_up"):
                stream.synchronize()
        else:
            assert later[0] == 3434


def test_printing_commands_print_each_time(stream, state, capsys):
    commands = [*shifts(state, [1]), show(state).dispatch(1), *shifts(state, [2]), show(state).dispatch(1)]
    for _ in range(3):
        stream.submit(commands)
    stream.synchronize()
    assert capsys.readouterr().out.split() == ["1", "12", "121", "1212", "12121", "121212"]


def test_a_stream_may_begin_to_print_between_replays(stream, state, capsys):
    commands = shifts(state, [1, 2, 3, 4])
    for _ in range(2):
        stream.submit(commands).submit(commands).submit(show(state).dispatch(1)).synchronize()
    assert capsys.readouterr().out.split() == [str(expected([1, 2, 3, 4] * times)) for times in (2, 4)]


def test_numpy_arguments_are_read_and_written_each_time(stream, state):
    array = np.zeros(300, "i4")
    commands = shifts(state, [1, 2, 3]) + shifts(array, [4, 5])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*copied to the GPU")
        for first in range(4):
            array[:] = first
            stream.submit(commands).synchronize()
            assert set(array) == {first * 100 + 45}


def test_dropped_commands_free_their_arrays(compiled_device, stream):
    state = compiled_device.create_buffer(lc.i32, 300)
    commands, memory = shifts(state, [1, 2, 3, 4]), weakref.ref(state.memory.owner)
    del state
    for _ in range(3):
        stream.submit(commands).synchronize()
    assert memory() is not None
    del commands
    gc.collect()
    assert memory() is None


def test_a_list_may_be_dropped_while_it_runs(stream, state):
    for digit in range(40):
        commands = shifts(state, [digit] * 4)
        stream.submit(commands).submit(commands)
    assert state[0] == expected(np.repeat(range(40), 8).tolist())


@pytest.mark.parametrize("in_a_row", [1, 3])
def test_more_lists_than_a_stream_keeps_graphs(stream, state, in_a_row):
    lists = [[number, 1, 2, 3] for number in range(40)]
    commands, done = [shifts(state, digits) for digits in lists], []
    for number in [*range(40), *range(40), *reversed(range(40))]:
        for _ in range(in_a_row):
            stream.submit(commands[number])
            done += lists[number]
    assert state[0] == expected(done)


def test_the_second_submission_makes_a_graph(gpu, monkeypatch):
    monkeypatch.setattr(observers, "registered", [])  # while another test's tape lives, there are no graphs
    stream, state = gpu.create_stream(), gpu.create_buffer(lc.i32, 4)
    commands = shifts(state, [1, 2, 3, 4])
    assert stream.submit(commands)._graphs.find(commands) is None
    assert stream.submit(commands)._graphs.find(commands) is not None
    assert state[0] == expected([1, 2, 3, 4] * 2)
