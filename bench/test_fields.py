"""The memory that fields take, and the water against Taichi. Their other contests are in `test_contests`."""

import pytest

from bench import fields
from bench.comparison import Row
from bench.installed import installed_version

each_target = pytest.mark.parametrize("target", ["cpu", "cuda"])


@pytest.mark.parametrize("layout", ["dense", "sparse"])
@pytest.mark.parametrize(
    ("target", "side"), [(target, n) for target, sides in fields.SIDES.items() for n in sides]
)
def test_water(open_device, isolated, record, target, side, layout):
    open_device(target)
    row = Row("fields", target, f"MPM step, {layout} {side}³", "Taichi", fields.particle_count(side))
    if not installed_version("taichi"):
        record(row)
    record(row, *isolated(fields.water_beside_taichi, target, layout, side))


@each_target
def test_sparse_memory(open_device, record, target):
    name = "1% of blocks active"
    size = fields.FIELDS[name].sizes[target]
    record(Row("fields-memory", target, name, "dense", size), *fields.sparse_bytes(open_device(target), size))


@each_target
def test_quantized_memory(open_device, record, target):
    ours, plain, error, chaos = fields.quantized_water(open_device(target))
    note = (
        f"After {fields.ERROR_STEPS:,} steps, they lie {error:.2g} cells (RMS) from f32 particles. "
        f"Two f32 runs that start 1e-6 apart end {chaos:.2g} cells apart."
    )
    record(
        Row("fields-memory", target, "quantized particles", "f32", fields.particle_count(64), note=note),
        ours,
        plain,
    )
