"""Programs written for Numba give, with only the decorator changed, what they give undecorated."""

from functools import partial

import pytest

import luisa_lang as lc
from bench.dropin import PROGRAMS, observe, undecorated


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_a_program_matches_its_undecorated_self(compiled_device, program):
    arguments = program.arguments(program.tiny)
    compiled = program.build(partial(lc.jit, device=compiled_device.name))
    program.check(observe(compiled, arguments), observe(program.build(undecorated), arguments))
