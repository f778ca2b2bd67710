"""Random array programs give NumPy's answers. `python -m tests.fuzz.arrays` runs longer batches."""

import pytest

from tests.fuzz.arrays.check import check

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("target", "seeds"),
    [("cpu", 16), ("launched", 12), ("deferred", 4), ("derivatives", 6), ("interrupted", 8), ("cuda", 40)],
)
def test_programs_agree_with_numpy(request, target, seeds):
    if target == "cuda":
        request.getfixturevalue("gpu")
    left_to_cpython = [seed for seed in range(seeds * 100, seeds * 101) if check(seed, target)]
    assert len(left_to_cpython) <= seeds // 4


def test_a_launch_keeps_the_address_of_an_array_that_only_it_uses():
    assert check(10622, "launched") is None
