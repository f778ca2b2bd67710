"""Each program written for Numba, under our two decorators and under `numba.njit`."""

import time

import numba
import numpy as np
import pytest

import luisa_lang as lc
from bench.comparison import Row
from bench.dropin import PROGRAMS, observe, repeatable
from bench.run import Run

CALLS = 20_000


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
@pytest.mark.parametrize("target", ["cpu"])
def test_call(open_device, race, target, function):
    open_device(target)
    values, ours, theirs = np.arange(8.0), lc.njit(function), numba.njit(function)
    np.testing.assert_array_equal(ours(values), theirs(values))
    row = Row("launching", target, f"call of `lc.njit`: {function.__name__}", "numba.njit", len(values))
    race(row, Run(lambda: ours(values)), Run(lambda: theirs(values)), CALLS)
