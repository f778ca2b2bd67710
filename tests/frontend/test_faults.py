"""Faults at run time, and the limits of instantiation."""

import inspect
import re
import warnings

import numpy as np
import pytest

import luisa_lang as lc

THREADS, CULPRIT = 40, 21


class Overheated(Exception):
    def __init__(self, *, degrees):
        super().__init__(f"at {degrees} degrees")


def checks_its_argument(n):
    assert n < 5, f"{n} is too large"  #!
    return n


def raises(n):
    if n > 5:
        raise Overheated(degrees=n)  #!
    return n


def reads_its_loop_variable(n):
    for j in range(n):
        pass
    return j  #!


@lc.func
def lookup(values, index):
    return values[index]  #!


def line_of(function):
    """The line marked `#!`, or a lambda's own."""
    lines, first = inspect.getsourcelines(getattr(function, "function", function))
    return first + next((n for n, line in enumerate(lines) if "#!" in line), 0)


def column(bad, dtype="i4"):
    """Ones, but for the thread that goes wrong."""
    values = np.ones(THREADS, dtype)
    values[CULPRIT] = bad
    return values


def assert_fault(caught, function, *numbers):
    cause, where = str(caught.value).split("  File ", 1)
    assert where.startswith(f'"{__file__}", line {line_of(function)},')
    assert f"thread ({CULPRIT}, 0, 0)" in where
    assert set(map(str, numbers)) <= set(re.findall(r"-?\d+", cause))


FAULTS = {
    "division": (ZeroDivisionError, 0, lambda n: 7 // n),
    "remainder": (ZeroDivisionError, 0, lambda n: 7 % n),
    "divmod": (ZeroDivisionError, 0, lambda n: divmod(7, n)[0]),
    "vector division": (ZeroDivisionError, 0, lambda n: (lc.int2(7) // lc.int2(1, n)).x),
    "unused division": (ZeroDivisionError, 0, lambda n: (7 // n, 1)[1]),
    "negative shift": (ValueError, -1, lambda n: 1 << n),
    "negative exponent": (ValueError, -1, lambda n: 2**n),
    "zero step": (ValueError, 0, lambda n: sum(j for j in range(0, 4, n))),
    "narrowed int": (OverflowError, 300, lambda n: lc.u8(1) + int(n)),
    "component": (IndexError, 3, lambda n: lc.float3(1)[n]),
    "column": (IndexError, 2, lambda n: lc.float2x2(1)[n].x),
    "local array": (IndexError, -5, lambda n: lc.Array[lc.i32, 4]()[n]),
    "tuple": (IndexError, 3, lambda n: (4, 5, 6)[n]),
    "dict": (KeyError, 3, lambda n: {0: 4, 1: 5}[n]),
    "assert": (AssertionError, 9, checks_its_argument),
    "raise": (Overheated, 9, raises),
    "loop that never ran": (UnboundLocalError, 0, reads_its_loop_variable),
}


@pytest.mark.parametrize(("error", "bad", "function"), FAULTS.values(), ids=FAULTS)
def test_a_fault_names_its_line_and_thread_and_leaves_the_device_usable(each, error, bad, function):
    with pytest.raises(error) as caught:
        each(function, column(bad))
    assert not isinstance(caught.value, lc.CompileError)
    assert_fault(caught, function)
    assert each(function, column(1)) == [function(lc.i32(1))] * THREADS


def test_a_message_holds_run_time_values(each):
    with pytest.raises(Overheated, match=r"^at 9 degrees\n"):
        each(raises, column(9))
    with pytest.raises(AssertionError, match=r"^9 is too large\n"):
        each(checks_its_argument, column(9))


@pytest.mark.parametrize(
    ("dtype", "index"),
    [
        *[("i4", index) for index in (7, -8, 2**31 - 1, -(2**31))],
        *[("i8", index) for index in (2**32 + 1, -(2**32), -(2**63))],
        *[("u1", 255), ("i1", -128), ("u4", 2**32 - 1), ("u8", 2**64 - 1)],
    ],
)
def test_an_index_fault_gives_the_index_and_the_length(device, each, dtype, index):
    values = device.create_buffer(lc.f32, 7)
    with pytest.raises(IndexError) as caught:
        each(lambda i: lookup(values, i), column(index, dtype))
    assert_fault(caught, lookup, index, 7)


def test_each_axis_is_checked_on_its_own(device):
    @lc.kernel
    def poke(grid):
        p = lc.dispatch_id()
        grid[0, 5 if lc.all(p == (3, 2, 1)) else 0] = 1

    with pytest.raises(IndexError, match=r"(?s)5.*4.*thread \(3, 2, 1\)"):
        device.run(poke(device.create_buffer(lc.i32, (9, 4))).dispatch(5, 4, 3))


def store(a, i):
    a[i] = 1


def store_in_a_loop(a, i):
    for j in range(i + 1):
        a[j] = 1


def store_backward(a, i):
    a[-1 - i] = 1


def add_atomically(a, i):
    lc.atomic_add(a, i, 1)


@pytest.mark.parametrize("write", [store, store_in_a_loop, store_backward, add_atomically])
@pytest.mark.parametrize("length", [0, 13])
def test_no_memory_outside_the_array_is_touched(device, write, length):
    whole = device.create_buffer(lc.i32, 300)
    kernel = lc.kernel(lambda part: write(part, lc.dispatch_id().x))
    with pytest.raises(IndexError):
        device.run(kernel(whole[100 : 100 + length]).dispatch(70))
    assert not whole[:100].numpy().any() and not whole[100 + length :].numpy().any()


def test_code_that_does_not_run_does_not_fault(device, each):
    values, empty = device.from_numpy([5, -1, 7]), device.create_buffer(lc.i32, 0)

    def careful(i):
        total = 12 // i if i else 0
        for _ in range(len(empty)):
            total += empty[0] // len(empty)
        for j in range(100):
            if j == len(values):
                break
            total += values[j]
        return total + (i < len(values) and values[i] > 0)

    assert each(careful, range(5)) == [12, 23, 18, 15, 14]


def test_a_known_zero_divisor_faults_only_where_it_is_reached(device):
    @lc.kernel
    def share(values, parts):
        if values[0] > 0:
            values[0] //= parts

    device.run(share(device.from_numpy([0]), 0).dispatch(1))
    bound = share(device.from_numpy([6]), 0)
    with pytest.raises(ZeroDivisionError):
        device.run(bound.dispatch(1))


def test_a_faulting_thread_leaves_every_loop(device, each):
    values = device.create_buffer(lc.i32, 8)

    def search(i):
        while True:
            while lookup(values, i) == 0:
                i += 1

    with pytest.raises(IndexError):
        each(lambda i: search(i) or 0, range(5))


def test_threads_that_wait_for_a_faulted_one_give_up(compiled_device):
    @lc.kernel
    def relay(flag, values):
        if lc.dispatch_id().x == 0:
            lc.atomic_store(flag, 0, values[flag[1] + 9] + 1)
        while lc.atomic_load(flag, 0) == 0:
            pass

    with warnings.catch_warnings(action="ignore", category=lc.KernelWarning):
        bound = relay(*(compiled_device.create_buffer(lc.i32, 2) for _ in range(2)))
    with pytest.raises(IndexError):
        compiled_device.run(bound.dispatch(5000))


@lc.kernel
def divide(values, divisor):
    values[lc.dispatch_id().x] //= divisor


def test_the_first_fault_is_raised_once_by_its_own_stream(device):
    values, stream = device.create_buffer(lc.i32, 4), device.create_stream()
    stream.submit([divide(values, lc.i32(n)).dispatch(size) for n, size in [(1, 4), (0, 4), (1, 5)]])
    other = device.from_numpy([8])
    device.run(divide(other, lc.i32(2)).dispatch(1))
    with pytest.raises(ZeroDivisionError):
        stream.synchronize()
    stream.synchronize().submit(divide(other, lc.i32(2)).dispatch(1)).synchronize()
    assert other[0] == 2


def test_reading_a_result_raises_the_fault_that_spoilt_it(device):
    values, later = device.create_buffer(lc.i32, 4), device.from_numpy([8])
    commands = [divide(values, lc.i32(0)).dispatch(4), divide(later, lc.i32(2)).dispatch(1)]
    for buffer in (values, later):
        device.create_stream().submit(commands)
        with pytest.raises(ZeroDivisionError):
            buffer.numpy()


def test_a_check_proved_for_one_launch_is_kept_for_the_next(device):
    @lc.kernel
    def read(out, values, shift):
        i = lc.dispatch_id().x
        out[i] = values[i + shift]

    out = device.create_buffer(lc.i32, 20)
    for length, shift, threads in [(19, 0, 20), (20, 1, 20), (20, 2, 19), (20, -21, 1), (20, 2**31 - 1, 2)]:
        device.run(read(out, device.create_buffer(lc.i32, 20), lc.i32(0)).dispatch(20))
        with pytest.raises(IndexError):
            device.run(read(out, device.create_buffer(lc.i32, length), lc.i32(shift)).dispatch(threads))


def test_unchecked_kernels_drop_the_checks(compiled_device):
    @lc.kernel(checked=False)
    def peek(out, part):
        i = lc.dispatch_id().x
        assert i < 0
        out[i] = part[i - 1] * 100 + part[-1]  # outside `part`, but inside its buffer

    out, whole = compiled_device.create_buffer(lc.i64, 4), compiled_device.from_numpy(np.arange(10, 16))
    compiled_device.run(peek(out, whole[2:4]).dispatch(4))
    assert list(out) == [1113, 1213, 1313, 1413]


@lc.kernel
def unrolled_sum(out, values, count):
    total = 0
    for j in lc.comptime(range(count)):
        total += values[j]
    out[0] = total


@pytest.mark.slow
@pytest.mark.no_ptx
def test_a_long_unrolled_loop(device):
    out = device.create_buffer(lc.i32, 1)
    device.run(unrolled_sum(out, device.from_numpy(np.arange(4000), lc.i32), 4000).dispatch(1))
    assert out[0] == 7998000


def test_the_unrolling_limit_is_named_and_adjustable(settings):
    out, values = np.zeros(1), np.ones(60)
    with pytest.raises(lc.CompileError, match=r"(?s)100,?000.*max_unrolled_iterations"):
        unrolled_sum(out, values, 10**12)
    settings(max_unrolled_iterations=50)
    with pytest.raises(lc.CompileError, match="50"):
        unrolled_sum(out, values, 51)
    lc.Device("cpu").run(unrolled_sum(out, values, 50).dispatch(1))
    assert out[0] == 50


def test_nested_and_endless_unrolling_reach_the_limit(settings):
    def nested():
        for _ in lc.comptime(range(30)):
            for _ in lc.comptime(range(30)):
                pass

    def growing():
        items = [0]
        for item in items:
            items.append(item)

    settings(max_unrolled_iterations=500)
    for function in (nested, growing):
        with pytest.raises(lc.CompileError, match="max_unrolled_iterations"):
            lc.kernel(function)()


def test_the_call_limit_is_named_and_adjustable(device, settings):
    def nest(value, depth):
        return nest(value + 1, depth - 1) if depth else value

    @lc.kernel
    def deep(out, depth):
        out[0] = nest(out[0], depth)

    out = device.create_buffer(lc.i32, 1)
    device.run(deep(out, 190).dispatch(1))
    with pytest.raises(lc.CompileError, match=r"(?s)200.*max_call_depth"):
        deep(out, 300)
    settings(max_call_depth=400)
    device.run(deep(out, 300).dispatch(1))
    assert out[0] == 490


@pytest.mark.timeout(30)
def test_huge_local_arrays_are_refused_by_name():
    @lc.kernel
    def hoard(out):
        scratch = lc.Array[lc.f32, 50_000_000]()
        scratch[lc.dispatch_id().x] = 1
        out[0] = scratch[int(out[0])]

    with pytest.raises((lc.CompileError, ValueError), match="buffer"):
        hoard(np.zeros(1))
