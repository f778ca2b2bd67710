"""Sparse multigrid against Taichi."""

import pytest

from bench import multigrid
from bench.comparison import Row
from bench.installed import installed_version


@pytest.mark.parametrize("side", multigrid.SIDES)
@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_multigrid(open_device, isolated, record, target, side):
    open_device(target)
    row = Row("fields", target, f"multigrid CG, sparse {side}³", "Taichi", side**3)
    if not installed_version("taichi"):
        record(row)
    record(row, *isolated(multigrid.solve_beside_taichi, target, side))
