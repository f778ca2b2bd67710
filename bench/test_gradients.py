"""The tests of `tests/` check these gradients' values; against a peer they are compared here too."""

import pytest

from bench import gradients
from bench.comparison import Row
from bench.installed import installed_version
from bench.workloads import WORKLOADS

each_target = pytest.mark.parametrize("target", ["cpu", "cuda"])
SHEETS = [(target, *sheet) for target, sheets in gradients.SHEETS.items() for sheet in sheets]
RIVALS = [
    (rival, *sheet)
    for sheet in SHEETS
    for rival in ("Taichi", "Warp")
    if (rival, sheet[0]) != ("Warp", "cuda")
]


@pytest.fixture
def cost(race):
    """Recorded with the run alone as ours, so that the ratio is the gradient's cost."""
    return lambda row, both, alone: race(row, alone, both)


@each_target
@pytest.mark.parametrize(
    ("name", "set_up"), [("black_scholes", gradients.option_prices), ("nbody", gradients.accelerations)]
)
def test_workload(open_device, cost, target, name, set_up):
    size = WORKLOADS[name].SIZES[target]
    cost(Row("gradient-cost", target, name, "", size), *set_up(open_device(target), size))


@pytest.mark.parametrize("checkpoints", [False, True])
@pytest.mark.parametrize(("target", "side", "steps"), SHEETS)
def test_sheet(open_device, cost, target, side, steps, checkpoints):
    row = Row(
        "gradient-cost", target, f"springs, {steps:,} steps" + ", checkpoints" * checkpoints, "", side**2
    )
    cost(row, *gradients.sheet(open_device(target), side, steps, checkpoints))


@pytest.mark.parametrize(("rival", "target", "side", "steps"), RIVALS)
def test_sheet_beside_a_peer(open_device, isolated, record, rival, target, side, steps):
    open_device(target)
    row = Row("gradient-peers", target, f"springs, {steps:,} steps", rival, side**2)
    if not installed_version(rival.lower()):
        record(row)
    record(row, *isolated(gradients.sheet_beside, rival.lower(), target, side, steps))


@each_target
def test_tape_memory(open_device, record, target):
    row = Row("gradient-memory", target, "springs", "", gradients.MEMORY_STEPS[0])
    record(row, *(gradients.tape_bytes(open_device(target), steps) for steps in gradients.MEMORY_STEPS))
