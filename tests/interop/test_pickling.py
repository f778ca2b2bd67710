"""Kernels, functions and classes travel to other processes: by name, or by value through cloudpickle."""

import copy
import multiprocessing
import pickle
import subprocess
import sys
import textwrap
from concurrent.futures import ProcessPoolExecutor
from types import ModuleType

import numpy as np
import pytest

import luisa_lang as lc
from tests.support.notebook import EXPECTED, NOTEBOOK, notebook
from tests.support.scripts import ROOT, run_script

pytestmark = pytest.mark.every_python

cloudpickle = pytest.importorskip("cloudpickle")


@lc.struct
class Point:
    x: lc.f32

    @lc.func
    def doubled(self):
        return 2 * self.x


@lc.func
def twice(x):
    return 2 * x


@lc.kernel
def fill(out, value):
    out[lc.dispatch_id().x] = value


def undecorated(out):
    out[0] = 7


def call(pickled):
    function, *args = pickle.loads(pickled)
    return cloudpickle.dumps(function(*args))


@pytest.fixture(scope="module")
def elsewhere():
    """`elsewhere(function, *args)` calls it in one other process, as a Dask worker would."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda *task: pickle.loads(pool.submit(call, cloudpickle.dumps(task)).result())


def first_result(kernel, *args):
    out = np.zeros(1)
    lc.Device("cpu").run(kernel(out, *args).dispatch(1))
    return out[0]


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
def test_what_can_be_imported_goes_by_name(pickler):
    assert first_result(fill, 3) == 3
    for value in (fill, twice, Point, Point.doubled):
        assert pickle.loads(pickler.dumps(value)) is value


def test_a_kernel_under_another_name_keeps_its_options():
    received = pickle.loads(pickle.dumps(lc.kernel(block_size=4, checked=False)(undecorated)))
    assert (received.options.block_size, received.options.checked) == ((4, 1, 1), False)
    assert first_result(received) == 7


def test_pickle_refuses_a_local_kernel_by_its_name():
    @lc.kernel
    def local():
        pass

    with pytest.raises((pickle.PicklingError, AttributeError), match=r"<locals>\.local"):
        pickle.dumps(local)


def test_deep_copies_stay_with_their_own_variables():
    def make():
        value = 1

        def change(new):
            nonlocal value
            value = new

        return lc.func(lambda: value), change

    (first, change), (second, _) = make(), make()
    copies = copy.deepcopy([first, second])
    change(5)
    assert [function() for function in copies] == [5, 1]


@pytest.mark.parametrize("was_compiled", [False, True])
def test_a_notebook_travels_and_is_compiled_once(elsewhere, was_compiled):
    cells = notebook()
    if was_compiled:
        assert cells["task"]() == (EXPECTED, 1)
    assert [elsewhere(cells["task"]) for _ in range(3)] == [(EXPECTED, 1), (EXPECTED, 0), (EXPECTED, 0)]
    assert elsewhere(cells["task"], "python")[0] == EXPECTED


def test_a_notebook_travels_to_a_gpu(elsewhere, gpu):
    assert elsewhere(notebook()["task"], "cuda") == (EXPECTED, 1)


def test_changes_travel_too(elsewhere):
    cells = notebook()
    assert elsewhere(cells["task"])[0] == EXPECTED
    cells["GAIN"] = 4  # which only a method reads
    assert elsewhere(cells["task"])[0] == [46.5, 146.5]
    cells["OFFSETS"] = np.frombuffer(np.float32([1, 2]).tobytes(), "f4")
    assert elsewhere(cells["task"])[0] == [47.5, 48.5]
    exec("first = lc.func(lambda values: values[1])", cells)
    assert elsewhere(cells["task"])[0] == [49.5, 50.5]
    exec("Scale.apply = lambda self, x: -x", cells)
    assert elsewhere(cells["task"])[0] == [-22.5, -21.5]


def test_closures_of_one_function_are_told_apart(elsewhere):
    def make(value):
        @lc.kernel
        def store(out, function):
            out[0] = function(value)

        return store

    results = [elsewhere(first_result, make(value), lc.func(lambda x: x + 1)) for value in (1, 2, 1)]
    assert results == [2, 3, 2]


@pytest.mark.parametrize("make", [np.zeros, lambda n: lc.Device("cpu").create_buffer(lc.f64, n)])
def test_each_task_has_its_own_captured_array_and_shares_it_with_its_kernel(elsewhere, make):
    total = make(1)

    @lc.kernel
    def add():
        total[0] += 1

    def task():
        lc.Device("cpu").run(add().dispatch(1))
        return float(total[0])

    assert [elsewhere(task), elsewhere(task)] == [1, 1]


def test_a_method_that_is_replaced_in_place_is_not_taken_for_a_copy():
    class Gain:
        pass

    def method_of(settings):
        return lambda self: settings["gain"]

    @lc.kernel
    def store(out):
        out[0] = Gain().get()

    Gain.get = method_of({"gain": 1})
    assert first_result(store) == 1
    Gain.get = method_of(settings := {"gain": 1})
    assert first_result(store) == 1
    settings["gain"] = 2
    assert first_result(store) == 2


def test_instances_and_buffers_go_and_come_back(elsewhere):
    cells = notebook()
    Charged, Shift = cells["Charged"], cells["Shift"]

    def task(body, bodies, shift):
        assert type(body) is bodies.element is Charged and isinstance(body, Body)
        assert type(body.history) is lc.Array[lc.f32, 2] and type(body.position) is lc.float3
        bodies[1] = body
        return Charged(), bodies, lc.copy(shift), Shift()

    Body, body = cells["Body"], Charged(history=(1, 2), charge=9)
    fresh, bodies, shift, zero = elsewhere(task, body, lc.Device("cpu").create_buffer(Charged, 2), Shift(3))
    assert fresh == Charged(mass=1.5, charge=3)
    assert (bodies[0].charge, bodies[1]) == (0, body)
    assert (type(shift), shift.by, tuple(zero.by)) == (Shift, 3, (0, 0))


def test_made_types_stay_the_same_types(elsewhere):
    record = np.dtype([("a", "f4"), ("b", "i4")])

    def types():
        named_alike = (lc.view(np.zeros(1, record)).element, lc.view(np.zeros(1, [("c", "f8")])).element)
        return lc.Array[Point, 3], lc.Vector[lc.f32, 5], lc.Matrix[lc.f64, 2, 3], lc.bool3, *named_alike

    assert elsewhere(lambda sent: sent == types(), types())


def test_a_module_registered_by_value(elsewhere, monkeypatch):
    module = ModuleType("only_here")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(NOTEBOOK, vars(module))
    cloudpickle.register_pickle_by_value(module)
    try:
        assert [elsewhere(module.task) for _ in range(2)] == [(EXPECTED, 1), (EXPECTED, 0)]
    finally:
        cloudpickle.unregister_pickle_by_value(module)


@pytest.mark.parametrize("method", sorted({"spawn", "fork"} & set(multiprocessing.get_all_start_methods())))
def test_pools_take_a_scripts_kernels_by_name(tmp_path, method):
    script = f"""
def run(kernel, body):
    assert kernel is weigh and type(body) is Charged
    return task()[0], body

if __name__ == "__main__":
    import multiprocessing
    task()
    with multiprocessing.get_context({method!r}).Pool(1) as pool:
        values, body = pool.apply(run, (weigh, Charged(charge=5)))
    print(values, body == Charged(charge=5))
"""
    run = run_script(tmp_path, NOTEBOOK + script)
    assert run.stdout == f"{EXPECTED} True\n", run.stderr


DROP_IN = """
import numpy as np
import luisa_lang as lc

GAIN = 3

@lc.vectorize(["f8(f8)"])
def amplified(x):
    return x * GAIN

@lc.jit("f8(f8[:])", fastmath=True)
def energy(values):
    total = 0.0
    for i in lc.prange(len(values)):
        total += amplified(values[i]) ** 2
    return total
"""


def test_jit_and_vectorize_travel_to_a_new_process():
    exec(DROP_IN, names := {"__name__": "__main__"})
    assert names["energy"](np.ones(5)) == 45
    sent = cloudpickle.dumps((names["energy"], names["amplified"]))
    code = "energy, amplified = pickle.loads(sent); print(energy(np.ones(2)), amplified([1, 2]))"
    script = f"import pickle, numpy as np; sent = {sent!r}; {code}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT)
    assert done.stdout == "18.0 [3. 6.]\n", done.stderr


@lc.jit
def triangle(n):
    total = 0
    for i in lc.prange(n):
        total += i
    return total


def test_a_jit_function_goes_by_name_to_a_pool():
    assert pickle.loads(pickle.dumps(triangle)) is triangle
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert list(pool.map(triangle, [4, 100])) == [6, 4950]


@pytest.mark.parametrize(
    ("gain", "change"),
    [
        ("GAIN", "global GAIN; GAIN = value"),
        ("GAIN", "Setter().apply(value)"),
        ("GAIN", "globals()['GAIN'] = value"),
        ("SETTINGS['gain']", "SETTINGS['gain'] = value"),
        ("VECTOR.x", "VECTOR.x = value"),
    ],
)
def test_a_kernel_sees_what_its_own_task_changes(gain, change):
    setter = "class Setter:\n  def apply(self, value):\n    global GAIN; GAIN = value" * ("Setter" in change)
    cells = {"__name__": "__main__", "lc": lc, "np": np}
    source = f"""
        GAIN, SETTINGS, VECTOR = 1, dict(gain=1), lc.float2(1)

        @lc.kernel
        def store(out):
            out[0] = {gain}

        def task(value):
            {change}
            lc.Device("cpu").run(store(out := np.zeros(1)).dispatch(1))
            return out[0]
    """
    exec(textwrap.dedent(source) + setter, cells)
    message = cloudpickle.dumps(cells["task"])
    assert [pickle.loads(message)(value) for value in (2, 3, 4)] == [2, 3, 4]
