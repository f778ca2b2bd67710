"""The neighbour step: one thread beside Warp, and all cores or a GPU beside Taichi."""

import pytest

from bench import neighbors
from bench.comparison import Row
from bench.installed import installed_version


@pytest.mark.parametrize("order", neighbors.ORDERS)
@pytest.mark.parametrize("count", neighbors.COUNTS)
@pytest.mark.parametrize("name", neighbors.PASSES)
@pytest.mark.parametrize(("target", "rival"), [("cpu", "Warp"), ("cpu", "Taichi"), ("cuda", "Taichi")])
def test_a_step(open_device, isolated, record, target, rival, name, count, order):
    open_device(target)
    row = Row(
        "neighbors", target, f"{name}, {order} points{' on one thread' * (rival == 'Warp')}", rival, count
    )
    if not installed_version(rival.lower()):
        record(row)
    record(row, *isolated(neighbors.beside, rival, target, name, count, order))
