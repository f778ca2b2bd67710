"""How the programs written for Numba are compared and repeated. Nothing is timed."""

import numpy as np
import pytest

from bench.dropin import PROGRAMS, observe, repeatable, undecorated
from bench.timing import take_turn


@pytest.mark.parametrize("name", ["black_scholes", "sobel", "quicksort"])
@pytest.mark.parametrize("spoil", [np.flip, np.zeros_like, lambda a: a[None], lambda a: a.astype(complex)])
def test_the_check_refuses_a_wrong_result_or_argument(name, spoil):
    program = PROGRAMS[name]
    expected = observe(program.build(undecorated), program.arguments(20))
    program.check(expected, expected)
    for what in [what for what, value in expected.items() if value.ndim]:
        with pytest.raises(AssertionError, match=what):
            program.check(expected | {what: spoil(expected[what])}, expected)


def test_every_call_gets_the_same_input():
    seen, values = [], np.array([3, 1, 2])

    def sort(array):
        seen.append(array.tolist())
        array.sort()

    assert observe(sort, (values,))["argument 0"].tolist() == [1, 2, 3]
    run = repeatable(sort, (values,))
    take_turn(run, "cpu")
    take_turn(run, "cpu")
    assert seen == [[3, 1, 2]] * 6
