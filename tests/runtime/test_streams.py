"""Dispatches, commands and streams."""

import gc
import itertools
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

import luisa_lang as lc


@lc.kernel
def add(values, amount):
    values[lc.dispatch_id().x] += amount


@lc.kernel
def shift_in(digits, digit):
    digits[0] = digits[0] * 10 + digit


def identify(out):
    p = lc.dispatch_id()
    for slot, value in enumerate((p, lc.dispatch_size(), lc.thread_id(), lc.block_id())):
        out[p.z, p.y, p.x][slot] += value


@pytest.mark.parametrize(
    ("size", "block"),
    [((70, 1, 1), (32, 1, 1)), ((5, 7, 1), (4, 2, 1)), ((3, 5, 4), (2, 2, 3)), ((1, 1, 9), (1, 1, 1))],
)
def test_each_thread_runs_once_with_its_ids(device, size, block):
    out = device.create_buffer(lc.Array[lc.int3, 4], size[::-1])
    device.run(lc.kernel(block_size=block)(identify)(out).dispatch(*size))
    ids = out.numpy()
    for p in itertools.product(*map(range, size)):
        assert np.array_equal(ids[p[::-1]], [p, size, np.mod(p, block), np.floor_divide(p, block)])


@pytest.mark.parametrize("count", [1, 7, 8, 9, 63, 64, 65, 257, 100_003])
def test_no_thread_runs_past_the_size(compiled_device, count):
    values = compiled_device.create_buffer(lc.i32, count + 100)
    compiled_device.run(add(values, 1).dispatch(count))
    assert values.numpy().tolist() == [1] * count + [0] * 100


@pytest.mark.parametrize("size", [(1, 70_000, 1), (1, 1, 70_000), (3, 300, 300)])
def test_tall_and_deep_dispatches(compiled_device, size):
    @lc.kernel
    def number(out):
        p, n = lc.dispatch_id(), lc.dispatch_size()
        out[p.zyx] += (p.z * n.y + p.y) * n.x + p.x

    out = compiled_device.create_buffer(lc.i32, size[::-1])
    compiled_device.run(number(out).dispatch(size))
    assert np.array_equal(out.numpy().ravel(), np.arange(out.size))


@pytest.mark.parametrize("size", [(3, 2), [3, 2], lc.int2(3, 2), np.array([3, 2]), (np.int64(3), lc.u8(2))])
def test_a_size_may_be_any_sequence_of_integers(device, size):
    @lc.kernel
    def measure(out):
        lc.atomic_store(out, 0, lc.dispatch_size())

    out = device.create_buffer(lc.int3, 1)
    device.run(measure(out).dispatch(size))
    assert tuple(out[0]) == (3, 2, 1)


def test_ids_are_signed(each):
    assert each(lambda _: (lc.dispatch_id().x - 1) / 2, [0, 0], out=lc.f32) == [-0.5, 0]


@pytest.mark.parametrize("size", [0, (4, 0), (4, 1, 0)])
def test_an_empty_dispatch_runs_nothing(device, size):
    values = device.create_buffer(lc.i32, 4)
    device.run(add(values, 1).dispatch(size), add(device.create_buffer(lc.i32, 0), 1).dispatch(size))
    assert list(values) == [0] * 4


@pytest.mark.parametrize("size", [-1, 1 << 31, (1, 1 << 31), (1, 1, 1, 1), ()])
def test_impossible_sizes_are_refused(size):
    with pytest.raises(ValueError, match="dispatch"):
        add(np.zeros(1), 1).dispatch(size)


@pytest.mark.parametrize("block", [0, -1, 2048, (64, 32), (1, 1, 128), (1, 1, 1, 1)])
def test_impossible_blocks_are_refused(block):
    with pytest.raises(ValueError, match="block"):
        lc.kernel(block_size=block)


def test_commands_run_in_order_and_any_number_of_times(device):
    digits, stream = device.create_buffer(lc.i64, 1), device.create_stream()
    one, two = (shift_in(digits, digit).dispatch(1) for digit in (1, 2))
    stream.submit([one, two, two]).submit(one).submit(c for c in (two, one)).submit([]).synchronize()
    device.run(two)
    assert digits[0] == 1221212


def test_a_bound_kernel_takes_several_sizes(device):
    values = device.create_buffer(lc.i32, 3)
    bound = add(values, 1)
    device.run([bound.dispatch(size) for size in (1, 2, 3)])
    assert list(values) == [3, 2, 1]
    with pytest.raises(IndexError):
        device.run(bound.dispatch(4))


def test_a_dropped_command_warns_at_its_line(device):
    values = device.create_buffer(lc.i32, 1)
    with pytest.warns(lc.KernelWarning, match=r"add was never submitted.*device\.run") as caught:
        add(values, 1).dispatch(1)
    assert (caught[0].filename, values[0]) == (__file__, 0)


def test_a_batch_with_a_mistake_runs_nothing(device):
    values = device.create_buffer(lc.i32, 1)
    with pytest.raises(TypeError, match="dispatch"):
        device.run([add(values, 1).dispatch(1), add(values, 1)])
    assert values[0] == 0


@pytest.mark.parametrize("read", [lambda b: b[0], lambda b: b.numpy()[0], lambda b: next(iter(b[:1]))])
def test_the_host_waits_to_read(device, read):
    values = device.create_buffer(lc.i32, 64)
    device.create_stream().submit([add(values, 1).dispatch(64)] * 20)
    assert read(values) == 20


def test_the_host_waits_to_write(device):
    values, stream = device.create_buffer(lc.i32, 64), device.create_stream()
    command = add(values, 1).dispatch(64)
    stream.submit([command] * 20)
    values.fill(100)
    stream.submit(command).synchronize()
    assert list(values) == [101] * 64


def test_arrays_live_as_long_as_their_commands_and_no_longer(device):
    @lc.kernel
    def total(out, values):
        out[0] = sum(values)

    out, values = device.create_buffer(lc.f64, 1), device.from_numpy(np.ones(1000))
    command, alive = total(out, values).dispatch(1), weakref.ref(values)
    del values
    stream = device.create_stream().submit(command)
    del command
    gc.collect()
    device.create_buffer(lc.f64, 1000).fill(7)
    stream.synchronize()
    gc.collect()
    assert (out[0], alive()) == (1000, None)


def test_arguments_are_copied_at_the_call(device):
    @lc.struct
    class Body:
        position: lc.float3

    @dataclass
    class Options:
        gain: float

    @lc.kernel
    def gather(out, vector, body, items, options, table):
        out[0] = vector.x + body.position.y + items[0] + items[1].x + options.gain + table["a"]

    out, vector, body = device.create_buffer(lc.f32, 1), lc.float3(1), Body(lc.float3(2))
    items, options, table = [lc.f32(4), lc.float2(8)], Options(16.0), {"a": 32}
    bound = gather(out, vector, body, items, options, table)
    vector.x = body.position.y = items[1].x = options.gain = 100.0
    items[0], table["a"] = lc.f32(100), 100
    device.run(bound.dispatch(1))
    assert out[0] == 63
    device.run(gather(out, vector, body, items, options, table).dispatch(1))
    assert out[0] == 600


def test_an_element_passed_as_an_argument_is_copied_too(device):
    points = device.from_numpy(np.ones((20, 3)), lc.float3)
    command = add(points, points[0]).dispatch(20)
    device.run(command, command)
    assert points.numpy().tolist() == [[3, 3, 3]] * 20


def test_a_command_keeps_the_globals_of_its_call(device):
    @lc.kernel
    def store(out):
        out[0] = value

    out, value = device.create_buffer(lc.i32, 1), 1
    command = store(out).dispatch(1)
    value = 2
    if device.name == "python":  # it runs the function itself, so it can only refuse
        with pytest.raises(RuntimeError, match=r"`value` has changed.*call the kernel again"):
            device.run(command)
        assert out[0] == 0
        device.run(store(out).dispatch(1))
        assert out[0] == 2
    else:
        device.run(command)
        assert out[0] == 1


def test_keywords_defaults_and_star_arguments(device):
    @lc.kernel
    def combine(out, a, b=2, *rest, c=3, **more):
        out[0] = ((a * 10 + b) * 10 + c) * 100 + sum(rest) * 10 + more.get("d", 0)

    out = device.create_buffer(lc.i32, 1)
    for args, kwargs in [
        ((1,), {}),
        ((), {"b": 5, "a": 4}),
        ((), {"a": 5, "b": 4}),
        ((1, 2, 3, 4), {"d": 9}),
    ]:
        device.run(combine(out, *args, **kwargs).dispatch(1))
        combine.function(expected := [0], *args, **kwargs)
        assert out[0] == expected[0]


def test_an_array_argument_is_a_buffer(device, each):
    values = device.create_buffer(lc.i32, 1)
    assert each(lambda _: isinstance(values, lc.Buffer), [0]) == [True]


def test_one_array_passed_twice_is_one_object_or_refused(device):
    @lc.kernel
    def compare(a, b):
        a[0] = a is b

    first, second = (device.create_buffer(lc.bool, 1) for _ in range(2))
    try:
        commands = [compare(first, first).dispatch(1), compare(second, first).dispatch(1)]
    except lc.CompileError as error:
        assert "`is`" in str(error)
    else:
        device.run(commands)
        assert (first[0], second[0]) == (True, False)


def test_a_kernel_can_be_a_method(device):
    class Counter:
        def __init__(self, step):
            self.step, self.total = step, device.create_buffer(lc.i32, 1)

        @lc.kernel
        def advance(self):
            self.total[0] += self.step

    counters = [Counter(2), Counter(5)]
    device.run([counter.advance().dispatch(1) for counter in counters * 2])
    assert [counter.total[0] for counter in counters] == [4, 10]


def test_python_threads_get_their_own_results_and_faults(device):
    def work(amount):
        values, faults = device.create_buffer(lc.i32, 40), 0
        for _ in range(10):
            try:
                device.run(add(values, amount).dispatch(40 + amount % 2))
            except IndexError:
                faults += 1
        return faults or values[39]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, [2, 3, 4, 5])) == [20, 10, 40, 10]


def test_a_bound_kernel_shows_what_it_became():
    bound = add(np.zeros(4, "f4"), lc.f32(1.5))
    assert all(word in bound.ir() for word in ("values", "amount", "f32", "store"))
    assert "add" in bound.assembly("cpu")
    with pytest.raises(ValueError, match=r"cpu.*cuda"):
        bound.assembly("metal")
