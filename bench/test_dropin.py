"""Each program written for Numba, under `lc.jit` and under `numba.njit`."""

import numba
import pytest

import luisa_lang as lc
from bench.comparison import Row
from bench.dropin import PROGRAMS, observe, repeatable


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("target", ["cpu"])
def test_dropin(open_device, race, target, name):
    open_device(target)
    program = PROGRAMS[name]
    arguments = program.arguments(program.size)
    ours, theirs = program.build(lc.jit), program.build(numba.njit)
    program.check(observe(ours, arguments), observe(theirs, arguments))
    row = Row(program.section, target, name, "Numba", program.size)
    race(row, repeatable(ours, arguments), repeatable(theirs, arguments))
