"""The benchmark's array programs, at a small size. Nothing is timed."""

import numpy as np
import pytest

from bench.arrays import ARRAY_PROGRAMS, arguments_of, check, set_up
from bench.peers import OURS


def result(version, name):
    return set_up(version, "cpu", name, arguments_of(name, 37)).result()


@pytest.mark.slow
@pytest.mark.parametrize(("version", "name"), [(OURS, "edges"), (OURS, "logistic"), ("Numba", "logistic")])
def test_a_version_gives_what_numpy_gives(version, name):
    check(result(version, name), result("NumPy", name), version)


@pytest.mark.parametrize("name", ARRAY_PROGRAMS)
def test_a_program_repeats_its_result_and_the_check_refuses_another(name):
    run = set_up("NumPy", "cpu", name, arguments_of(name, 37))
    *others, last = expected = run.result()
    check(run.result(), expected, "NumPy")
    for wrong in (np.roll(last, 1), last[None], last * np.nan, last.astype(complex)):
        with pytest.raises(AssertionError, match="a rival"):
            check([*others, wrong], expected, "a rival")
