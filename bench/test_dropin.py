"""Each program written for Numba, under our two decorators and under `numba.njit`."""

import time

import numba
import numpy as np
import pytest

import luisa_lang as lc
from bench.comparison import Row
from bench.dropin import PROGRAMS, observe, repeatable
from bench.run import Run

CALLS, STEPS = 20_000, 1000


def total(values):
    result = 0.0
    for value in values:
        result += value
    return result


def doubled(values):
    return values * 2


def first_call(program, decorator, arguments):
    """Decorating counts too, since Numba compiles a function with a signature at once."""
    start = time.perf_counter()
    function = program.build(decorator)
    return function, observe(function, arguments), time.perf_counter() - start


@pytest.fixture(scope="module", autouse=True)
def started_compilers():
    for decorator in (lc.njit, numba.njit):
        decorator(parallel=True)(lambda n: [x * 2 for x in np.ones(n)])(2)


@pytest.fixture(autouse=True)
def empty_numba_cache(monkeypatch, tmp_path):
    """Some programs have `cache=True`, and their first call must still compile."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("decorator", ["njit", "jit"])
@pytest.mark.parametrize("target", ["cpu"])
def test_dropin(open_device, race, record, target, decorator, name):
    open_device(target)
    program = PROGRAMS[name]
    arguments = program.arguments(program.size)
    calls = (first_call(program, each, arguments) for each in (getattr(lc, decorator), numba.njit))
    (ours, theirs), results, seconds = zip(*calls, strict=True)
    program.check(*results)
    if decorator == "njit":
        assert "handed to Numba" not in ours.explain(*arguments)
        record(Row("first-call", target, name, "Numba", program.size), *seconds)
    row = Row(program.section(decorator), target, name, "Numba", program.size)
    race(row, repeatable(ours, arguments), repeatable(theirs, arguments))


@pytest.mark.parametrize("function", [total, doubled])
@pytest.mark.parametrize("decorator", ["njit", "jit"])
@pytest.mark.parametrize("target", ["cpu"])
def test_call(open_device, race, target, decorator, function):
    open_device(target)
    values, ours, theirs = np.arange(8.0), getattr(lc, decorator)(function), numba.njit(function)
    np.testing.assert_array_equal(ours(values), theirs(values))
    name = f"call of `lc.{decorator}`: {function.__name__}"
    row = Row("launching", target, name, "numba.njit", len(values))
    race(row, Run(lambda: ours(values)), Run(lambda: theirs(values)), CALLS)


@pytest.mark.parametrize("target", ["cuda"])
def test_launches_in_a_loop(open_device, race, target):
    from numba import cuda

    @lc.jit
    def ours(values):
        for _ in range(STEPS):
            for i in lc.prange(len(values)):
                values[i] += 1

    @cuda.jit
    def step(values):
        values[cuda.grid(1)] += 1

    def theirs(values):
        for _ in range(STEPS):
            step[1, 256](values)

    mine, rivals = open_device(target).from_numpy(np.zeros(256)), cuda.to_device(np.zeros(256))
    ours(mine), theirs(rivals)
    np.testing.assert_array_equal(mine.numpy(), rivals.copy_to_host())
    row = Row("launching", target, f"`lc.jit` loop of {STEPS:,} launches", "cuda.jit", 256)
    race(row, Run(lambda: ours(mine)), Run(lambda: theirs(rivals), wait=cuda.synchronize))
