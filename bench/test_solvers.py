"""Sparse assembly and conjugate gradients, beside SciPy and CuPy."""

import pytest

from bench import solvers
from bench.comparison import Row

CASES = [(target, *case) for target in ("cpu", "cuda") for case in solvers.cases(target)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case[:3])))
def test_solvers(open_device, race, record, case):
    target, name, size, set_up = case
    row = Row("solvers", target, f"{name}, {size:,} unknowns", "SciPy" if target == "cpu" else "CuPy", size)
    try:
        runs = set_up(open_device(target))
    except ImportError:
        record(row)
    solvers.require_agreement(*runs)
    race(row, *runs, turns=3)
