"""What only CPython can do is done by CPython, and compiled code resumes after it."""

import contextlib
import dataclasses
import gc
import heapq
import io
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import threading
from fractions import Fraction

import numpy as np
import pytest

import luisa_lang as lc
from tests.fuzz import crossing
from tests.fuzz.families import dynamic
from tests.support.jit_cases import GRID, INTS, X, agrees, agrees_compiled_whole, assert_same, cases

pytestmark = pytest.mark.every_python

WHOLE, MIXED = [], []
TOTAL = 0


def tags(function, *args):
    """Of the lines that end in a comment, which has the tag that is expected."""
    lines = [line.split(maxsplit=2) for line in function.explain(*args).splitlines()[1:] if "  # " in line]
    return [tag for _, tag, _ in lines], [text.rpartition("# ")[2] for _, _, text in lines]


@cases(MIXED, X)
def a_rare_crossing(x):
    total, log = 0, io.StringIO()  # CPython
    for i in range(len(x)):
        total += x[i] * i  # compiled
        if i % 40 == 39:  # compiled
            log.write(f"{total:.3f};")  # CPython
            total = 0
        x[i] = total  # compiled
    return total, log.getvalue(), i


@cases(MIXED, GRID)
def a_crossing_in_each_pass(g):
    for step in range(3):
        g = np.pad(g, 1, lambda *_: None)  # CPython
        for i in range(1, len(g)):
            for j in range(g.shape[1]):
                g[i, j] += g[i - 1, j] / (step + 2)  # parallel
    return g


@cases(MIXED, X, INTS)
def other_iterators_and_exits(x, a):
    found, seen = Fraction(0), []
    for n, (p, q) in enumerate(zip(x, a), 1):
        x[0] += p * math.sqrt(n)  # compiled
        if q > 45:
            found += Fraction(int(q), n)  # CPython
            continue
        if n > 90:
            break
    else:
        n = -1
    k = 0
    while k < 100:
        k += 1 + int(abs(a[k]) % 3)  # compiled
        if k % 17 == 0:
            seen.append(repr(found))  # CPython
        for j in range(k):
            if j * k > 7000:  # compiled
                return "early", j, k, n, seen
    return "late", k, n, seen


@cases(MIXED, X)
def handlers_around_a_loop(x):
    total, last = 0.0, None
    with contextlib.suppress(IndexError), open(os.devnull):
        for last in range(200):
            total += math.sqrt(x[last])  # compiled
    try:
        for i in range(50):
            total += math.sqrt(30 - i)  # compiled
    except ValueError:
        total = -total
    finally:
        total *= 2
    return total, last, i


@cases(MIXED, INTS)
def a_handler_inside_a_loop(a):
    global TOTAL
    TOTAL = count = 0
    for i in range(len(a)):
        try:
            count += 100 // int(a[i] % 7)  # compiled
        except ZeroDivisionError:
            count -= 1
    TOTAL = count  # CPython
    return TOTAL


@cases(MIXED, X)
def closures_and_classes(x):
    class Scale:
        factor = 3.0

    offset, total = 2.0, 0.0

    def shifted(value):
        return value * Scale.factor + offset

    for _ in range(2):
        offset += len(sorted({*x.tolist()}))  # CPython
        for value in x:
            total += shifted(value)  # compiled
    for value in x:
        offset += shifted(value) / 1000
    return total, offset


@cases(MIXED, GRID)
def parallel_loops_under_a_manager(g):
    total = 0.0
    with open(os.devnull):
        for _ in range(3):
            for i in lc.prange(int(str(len(g)))):
                for j in range(g.shape[1]):
                    total += g[i, j]  # parallel
            for i in lc.prange(len(g)):
                g[i] *= 0.5  # parallel
    return total


@pytest.mark.parametrize(("function", "args"), MIXED)
def test_lines_run_where_they_should(function, args, planned):
    found, expected = tags(agrees(function, *args), *args)
    assert found == expected


@dataclasses.dataclass
class Grid:
    values: np.ndarray
    step: float = 0.5
    history: list = dataclasses.field(default_factory=list)

    def energy(self):
        return (self.values**2).sum() * self.step


@cases(WHOLE, Grid(X), {"steps": 3, "name": "a", "rate": np.float32(2)})
def objects_and_dicts(grid, options):
    for _ in range(options["steps"]):
        grid.values[1:] *= options["rate"]
        grid.history.append(grid.energy())
    return grid, options["name"], Grid(grid.values * 2)


@cases(WHOLE, [3, 1.5, 2], [[1, 2], [3, 4, 5], []], [])
def lists_of_the_caller(numbers, rows, out):
    for row in rows:
        out.append((sum(row), len(row)))
    numbers[0], numbers[2] = numbers[2], numbers[0] + numbers[1]
    return numbers


@cases(WHOLE, INTS)
def containers_as_results(a):
    counts, heap, seen = {}, [], set()
    for value in a:
        counts[value % 7] = counts.get(value % 7, 0) + 1
        heapq.heappush(heap, (abs(value), value))
        seen.add(int(value) // 10)
    table = [[0] * 3 for _ in range(len(counts))]
    table[1][2] = 0.5
    return counts, [heapq.heappop(heap) for _ in range(3)], sorted(seen), table, f"{len(seen)} tens"


def _depth(n):
    return 0 if n <= 1 else 1 + _depth(n // 2 if n % 2 == 0 else 3 * n + 1)


@cases(WHOLE, 27)
def recursion(n):
    return _depth(n)


@cases(WHOLE, X, True)
def numbers_keep_their_classes(x, flag):
    total, scale = 0, 1 if flag else 2.5
    for value in x[:0]:
        total += value
    return total, scale, x[0] > 0, len(x) > 0


@cases(WHOLE, X, lambda value, k=2: value * k)
def a_function_as_an_argument(x, function):
    return sum(function(value) for value in x)


@cases(WHOLE, 2**64 - 59)
def a_wide_state(state):
    for _ in range(10):
        state = (state * 6364136223846793005 + 1442695040888963407) & 0xFFFFFFFFFFFFFFFF
    return state


@pytest.mark.parametrize(("function", "args"), WHOLE)
def test_compiled_whole(function, args):
    agrees_compiled_whole(function, *args)


def test_two_names_for_one_result_stay_one():
    @lc.jit
    def twice(x, given):
        made = [0.0]
        for value in x:
            made[0] += value
        return made, made, x, given

    first, second, same, given = twice(X, original := [1])
    assert first is second and same is X and given is original


def test_a_list_is_up_to_date_after_an_exception():
    def collect(x, out):
        for i in range(200):
            out.append(x[i])

    with pytest.raises(IndexError):
        lc.jit(collect)(X, found := [0])
    assert found == [0, *X]


@pytest.mark.filterwarnings("ignore:each pass of this loop")
def test_an_int_may_outgrow_64_bits():
    @lc.jit
    def fibonacci(n, kept, digits):
        a, b = 0, 1
        for i in range(n):
            a, b = b, a + b
            kept.append(a)
            digits[i] = a % 10
        return a

    @lc.jit
    def factorial(n):
        return 1 if n < 2 else n * factorial(n - 1)

    for n in 50, 200, 60:
        ours, theirs = (([], np.zeros(n, int)) for _ in range(2))
        assert_same((fibonacci(n, *ours), ours), (fibonacci.py_func(n, *theirs), theirs))
    assert factorial(30) == math.factorial(30) and factorial(5) == 120


def test_a_hot_loop_that_crosses_over_warns_once():
    def digits(n):
        total = 0
        for i in range(n):
            total += len(str(Fraction(i, 7)))
        return total

    assert lc.jit(digits)(100) == digits(100)
    with pytest.warns(lc.KernelWarning, match="crosses over.*host_loops=True") as caught:
        assert (compiled := lc.jit(digits))(5000) == compiled(5000) == digits(5000)
    assert [each.lineno for each in caught] == [digits.__code__.co_firstlineno + 2]
    assert lc.jit(digits, host_loops=True)(5000) == digits(5000)


def test_a_loop_that_mostly_crosses_over_warns():
    def digits(n):
        total = 0
        for i in range(n):
            if i % 3:
                total += len(str(Fraction(i, 7)))
        return total

    with pytest.warns(lc.KernelWarning, match="most passes"):
        assert lc.jit(digits)(5000) == digits(5000)


def test_a_generator_has_its_loops_compiled():
    def blocks(x):
        for start in 0, 50:
            total = 0.0
            for i in range(start, start + 50):
                total += x[i]  # compiled
            yield total

    assert_same([*lc.jit(blocks)(X)], [*blocks(X)])


def test_an_exception_keeps_its_arguments_and_attributes():
    class Diverged(Exception):
        def __init__(self, step, value):
            self.step, self.value = step, value

    @lc.jit
    def run(x):
        for i in range(len(x)):
            if x[i] > 0.9:
                raise Diverged(i, x[i])

    with pytest.raises(Diverged) as caught:
        run(X)
    assert caught.value.step == np.argmax(X > 0.9) and caught.value.value == X[caught.value.step]


def test_printing_comes_in_order(capsys):
    def count(x):
        for i in range(3):
            print(i, x[i], f"{x[i]:.2f}", (x[i], None), sep="|")

    agrees(count, X)
    lines = capsys.readouterr().out.splitlines()
    assert lines[:3] == lines[3:] and "compiled whole" in lc.jit(count).explain(X)


def test_with_nothing_to_compile_the_function_runs_as_it_is():
    compiled = lc.jit(lambda name, pair: (name.title(), dict([pair]), sys._getframe().f_code.co_name))
    assert compiled("ab", (1, 2)) == ("Ab", {1: 2}, "<lambda>")
    assert "nothing that is worth compiling" in lc.jit(lambda a, b: a + b).explain(1, 2)


def test_it_sees_what_changes_in_place():
    weights, options = [1.0, 2.0], {"shift": 0.5}

    @lc.jit
    def weighted(x):
        return sum(x[i] * weights[i % 2] + options["shift"] for i in range(len(x)))

    for change in (lambda: None), (lambda: weights.reverse()), (lambda: options.update(shift=2)):
        change()
        assert_same(weighted(X), weighted.py_func(X))


def test_other_threads_run_meanwhile():
    @lc.jit
    def spin(flag):
        while not lc.atomic_load(flag, 0):
            pass

    spin(np.ones(1, int))
    thread = threading.Thread(target=spin, args=[flag := np.zeros(1, int)], daemon=True)
    thread.start()
    flag[0] = 1
    thread.join(20)
    assert not thread.is_alive()


@pytest.mark.skipif(sys.platform == "win32", reason="no signals between processes")
@pytest.mark.parametrize("loop", ["range", "lc.prange"])
def test_ctrl_c_stops_it(loop):
    program = f"""if True:
        import luisa_lang as lc, numpy as np, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        @lc.jit
        def forever(x, start):
            for i in {loop}(len(x)):
                k = start
                while k:
                    k = (k * 3 + 1) % 1000003 + 1
                x[i] = k
        forever(np.zeros(64), 0)
        print(flush=True)
        forever(np.zeros(64), 1)"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=-1, stderr=-1, text=True) as process:
        process.stdout.readline()
        threading.Timer(0.5, process.send_signal, [signal.SIGINT]).start()
        try:
            assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()


@pytest.mark.parametrize("theme", dynamic.THEMES)
@pytest.mark.parametrize("seed", range(4))
def test_a_random_program(theme, seed):
    assert crossing.agrees(theme, seed), crossing.program(theme, seed)


def test_a_deep_recursion_in_cpython():
    """Python 3.11 counts two levels for each call of an object, so 500 is the most there."""

    @lc.jit
    def depth(chain):
        return 1 + depth(chain.pop()) if chain else 0

    chain = []
    for _ in range(400):
        chain = [chain]
    assert depth(chain) == 400


def test_an_argument_that_holds_itself():
    knot = [1]
    knot.append(knot)
    assert lc.jit(lambda items: repr(items))(knot) == "[1, [...]]"


def test_no_finalizer_runs_on_anything_but_the_users_object():
    class Handle:
        def __del__(self):
            closed.append(self.number)

    closed, handle = [], Handle()
    handle.number = 3
    assert lc.jit(lambda given: given.number + 1)(handle) == 4
    gc.collect()
    assert closed == []


def test_changes_to_containers_of_buffers_reach_the_caller():
    @lc.jit
    def rotate(frames, named):
        frames.append(frames.pop(0))
        named["total"] = (named["last"] * 2).sum()

    a, b = (lc.Device("cpu").from_numpy(np.full(3, n)) for n in (1.0, 2.0))
    rotate(frames := [a, b], named := {"last": b})
    assert frames[0] is b and frames[1] is a and named["last"] is b and named["total"] == 12


@pytest.mark.parametrize("parallel", [True, False])
def test_a_grid_whose_extents_only_cpython_can_compute(parallel):
    def fill(out, text):
        for i, j in lc.ndrange(*json.loads(text), (1, 200, 2)):
            out[i, j] = i * j + 1
        return out

    compiled, arguments = lc.jit(fill, parallel=parallel), lambda: (np.zeros((300, 200)), "[299]")
    assert (compiled(*arguments()) == fill(*arguments())).all()
    assert compiled.explain(*arguments()).splitlines()[-2].split()[1] == (
        "parallel" if parallel else "compiled"
    )


def test_a_column_of_a_buffer_of_structs(compiled_device):
    @lc.struct
    class Item:
        tag: lc.u8
        count: lc.i64

    @lc.jit
    def tally(items, keys):
        items["tag"] = 7
        for i in lc.prange(len(keys)):
            items["count"][keys[i]] += 1
        return items["count"].sum()

    items = compiled_device.create_buffer(Item, 5)
    assert tally(items, np.arange(50_000) % 5) == 50_000
    assert items.numpy().tolist() == [(7, 10_000)] * 5
    assert lc.jit(lambda given: statistics.median(given["count"]))(items) == 10_000


def test_what_the_library_refuses_in_a_loop_is_left_to_cpython():
    def splice(n):
        items = []
        for x in range(n):
            items[0:1] = [x, x]
        return items

    agrees(splice, 3)


@pytest.mark.parametrize("first", [1700000001.25, 1e-60])
def test_a_container_does_not_round_pythons_floats_to_float32(first):
    def gather(a, first):
        items, table = [first], {0: (first, 0)}
        for i in range(len(a)):
            items.append(a[i])
            table[i + 1] = a[i], i
        return items[0], table[0][0]

    found = lc.jit(host_loops=True)(gather)(np.float32([1.5, 2.5]), first)
    assert [*map(float, found)] == [first, first]
