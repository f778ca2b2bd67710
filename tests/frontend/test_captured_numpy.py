"""NumPy's scalars and arrays follow the language's rules on every device, however a kernel comes by them."""

import functools
import threading
import types
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from numpy import where

import luisa_lang as lc
from tests.support.messages import USES_HOST_ARRAYS

pytestmark = USES_HOST_ARRAYS

ONE = np.int32(1)
ONES = np.ones(3, "i4")
GRID = np.arange(9, dtype="i4").reshape(3, 3)
NESTED = {"numbers": [np.int32(1), (np.int32(1), ONES)]}
NAMED = namedtuple("Named", "one")(ONE)
SETTINGS = types.SimpleNamespace(one=ONE, ones=ONES)
THIRD = float(np.float32(1 / 3))  # NumPy itself would give an f64


@dataclass
class Table:
    ones: np.ndarray
    shared = ONE

    def __call__(self, i):
        return self.ones[i] / 3

    def __truediv__(self, n):
        return self.shared / n

    @property
    def third(self):
        return ONE / 3


TABLE = Table(ONES)


def third(one=ONE):
    return one / 3


@lc.func
def marked_third(i):
    return ONES[i] / 3


def thirds():
    for one in ONES:
        yield one / 3


def imported():
    from numpy import int32

    return int32(1) / 3


@lc.jit
def numpys_third():
    return third(ONE)


def if_f32(x):
    return x if type(x) is lc.f32 else -1


def closing_over(one):
    return lambda i: one / 3


THIRDS = {
    "global": lambda i: ONE / 3,
    "element": lambda i: ONES[i] / 3,
    "closure": closing_over(ONE),
    "attributes": lambda i: SETTINGS.ones[i] * SETTINGS.one / 3,
    "containers": lambda i: NESTED["numbers"][0] * NESTED["numbers"][1][1][i] * max(NAMED) / 3,
    "default": lambda i: third(),
    "partial": functools.partial(lambda one, i: one / 3, ONE),
    "func": marked_third,
    "call": lambda i: TABLE(i),
    "operator": lambda i: TABLE / 3,
    "property": lambda i: TABLE.third,
    "generator": lambda i: max(thirds()),
    "comprehension": lambda i: [ONE / n for n in (3, 4)][0],
    "made": lambda i: np.int32(1) / 3,
    "made at run time": lambda i: np.int32(i + 1) / 3,
    "made array": lambda i: np.ones(2, "i4")[i] / 3,
    "imported": lambda i: imported(),
    "comptime": lambda i: lc.comptime(ONES.cumsum(dtype="i4"))[i] / 3,
    "comptime items": lambda i: next(a / 3 for a, _ in lc.comptime(zip(ONES, ONES))),
    "where": lambda i: where(i == 0, i + 1, lc.f32(0)) / 3,
    "clip": lambda i: np.clip(i, lc.f32(1), 5) / 3,
}


@pytest.mark.parametrize("name", THIRDS)
def test_an_int32_divides_as_an_i32(each, name):
    assert each(lambda i: if_f32(THIRDS[name](i)), np.int32([0]), out=lc.f32) == [THIRD]


def test_a_vector_picks_one_element_of_a_captured_array(each):
    assert each(lambda i: GRID[lc.int2(i, 2)], np.int32([0, 1])) == [2, 5]


def test_casts_convert_typed_numbers_alike(each):
    assert each(lambda x: np.uint8(x), np.int32([300, -1])) == [44, 255]
    assert each(lambda x: np.float32(x) * ONE, [0.1]) == [float(np.float32(0.1))]
    assert each(lambda x: np.where(x > 0, 1, 2) + np.clip(int(x), 0, 3) * lc.u8(100), [5.0]) == [301]


def test_compile_time_code_and_jit_functions_keep_numpys_rules(each):
    def mean_third():
        return third(ONES.mean(dtype="i4"))

    assert each(lambda i: lc.comptime(mean_third()) + third() * 0.0 * lc.f64(i), [0]) == [1 / 3]
    assert each(lambda i: numpys_third() - third(), [0]) == [1 / 3 - THIRD]
    assert each(lambda i: lc.comptime((GRID @ GRID).sum()), [0]) == [(GRID @ GRID).sum()]


def test_compile_time_code_may_use_any_array_and_grow_a_list(each):
    def powers():
        found = [ONE]
        for _ in range(3):
            found.append(found[-1] * 2)
        return found

    assert each(lambda i: lc.comptime(np.fft.fft(ONES).real)[i], [0]) == [3]
    assert each(lambda i: sum(lc.comptime(powers())) / 45, [0]) == [THIRD]


def test_a_function_argument_is_converted_at_each_call(device):
    @lc.kernel
    def store(out, function):
        out[0] = if_f32(function(0))

    out = device.create_buffer(lc.f32, 1)
    for one in (np.int32([1]), np.int32([2])):
        ones = one if device.name != "cuda" else device.from_numpy(one)
        device.run(store(out, (lambda ones: lambda i: ones[i] / 3)(ones)).dispatch(1))
        assert out[0] == THIRD * int(one[0])


def test_the_python_device_sees_stores_and_races_in_a_captured_array():
    counts, indices = np.zeros(2, "u1"), np.array([0, 1, 1])

    @lc.kernel
    def store():
        i = lc.dispatch_id().x
        counts[indices[i]] = i + 300

    lc.Device("python").run(store().dispatch(2))
    assert counts.tolist() == [44, 45]
    with pytest.raises(lc.DataRaceError):
        lc.Device("python").run(store().dispatch(3))


def test_other_threads_and_later_calls_do_not_notice(monkeypatch):
    @lc.kernel
    def pause_between(out):
        out[0] = third()
        lc.sync_block()

    def elsewhere():
        seen.extend([third(), pause_between(out).compiled])

    def barrier(thread):
        (other := threading.Thread(target=elsewhere)).start()
        other.join()

    code, seen, out = third.__code__, [], np.zeros(1)
    pause_between = lc.kernel(block_size=1)(pause_between.function)
    monkeypatch.setattr("luisa_lang.runtime.devices.python.block.Thread.barrier", barrier)
    lc.Device("python").run((bound := pause_between(out)).dispatch(1))
    assert (out[0], seen) == (THIRD, [1 / 3, bound.compiled])
    assert third.__code__ is code
