"""Fields against buffers, sparse against dense, and the water of `examples/mpm.py` against Taichi."""

import numpy as np

import luisa_lang as lc
from bench.contests import Contest
from bench.run import Run, Tolerance, uniform
from bench.timing import best_times
from examples import mpm
from luisa_lang import fields as F

BLOCK, ACTIVE_SHARE = 16, 0.01
STEPS = 10
"""Of the water, between two deactivations of its grid."""
SIDES = {"cpu": (64, 128), "cuda": (128, 256)}
ERROR_STEPS = 2000


def dense_fields(device, element, shape, count):
    root, fields = F.Root(), [F.field(element) for _ in range(count)]
    for field in fields:
        root.dense("ijk"[: len(shape)], shape).place(field)
    root.allocate(device)
    return fields


def launching(device, make_command, result):
    return Run(lambda: device.stream.submit(make_command()), result.numpy, device.synchronize)


@lc.kernel
def scale_and_add(x, y, out):
    i = lc.dispatch_id().x
    out[i] = 2 * x[i] + y[i]


def streams(device, size):
    data = [uniform(seed, 0, 1, size) for seed in range(3)]
    fields, buffers = dense_fields(device, lc.f32, (size,), 3), [*map(device.from_numpy, data)]
    for field, values in zip(fields, data, strict=True):
        field.copy_from(values)
    runs = [launching(device, lambda a=a: scale_and_add(*a).dispatch(size), a[2]) for a in (fields, buffers)]
    return *runs, 2 * data[0] + data[1]


def mean_of_neighbours(old, new, row, column):
    if 0 < row < old.shape[0] - 1 and 0 < column < old.shape[1] - 1:
        new[row, column] = (
            old[row - 1, column] + old[row + 1, column] + old[row, column - 1] + old[row, column + 1]
        ) / 4


@lc.kernel
def relax_field(old, new):
    mean_of_neighbours(old, new, *lc.dispatch_id().xy)


@lc.kernel
def relax_buffer(old, new):
    mean_of_neighbours(old, new, *lc.dispatch_id().yx)


def stencils(device, size):
    data = uniform(1, 0, 1, (size, size))
    old, new = dense_fields(device, lc.f32, data.shape, 2)
    old.copy_from(data)
    buffers = device.from_numpy(data), device.create_buffer(lc.f32, data.shape)
    return (
        launching(device, lambda: relax_field(old, new).dispatch(new.active()), new),
        launching(device, lambda: relax_buffer(*buffers).dispatch(size, size), buffers[1]),
        np.pad((data[:-2, 1:-1] + data[2:, 1:-1] + data[1:-1, :-2] + data[1:-1, 2:]) / 4, 1),
    )


@lc.kernel
def seed_blocks(mass, velocity, blocks):
    column, row, block = lc.dispatch_id()
    cell = blocks[block] * BLOCK + (row, column)
    mass[cell], velocity[cell] = 1, (row, column)


@lc.kernel
def decay(mass, velocity):
    cell = lc.dispatch_id().xy
    mass[cell] *= 0.5
    velocity[cell] *= 1 - mass[cell]


def scattered_grid(device, size, is_sparse):
    """One block in a hundred holds something, at random. The pool is twice what that takes."""
    side, root, mass, velocity = size // BLOCK, F.Root(), F.field(lc.f32), F.field(lc.float2)
    chosen = np.random.default_rng(0).choice(side**2, round(ACTIVE_SHARE * side**2), replace=False)
    cells = root.pointer("ij", side).dense("ij", BLOCK) if is_sparse else root.dense("ij", size)
    cells.place(mass, velocity)
    root.allocate(device, pool_bytes=2 * len(chosen) * BLOCK**2 * 12)
    blocks = device.from_numpy(np.column_stack(np.divmod(chosen, side)), lc.int2)
    device.run(seed_blocks(mass, velocity, blocks).dispatch(BLOCK, BLOCK, len(blocks)))
    expected = np.zeros(side**2, "f4")
    expected[chosen] = 0.5
    return root, launching(device, lambda: decay(mass, velocity).dispatch(mass.active()), mass), expected


def sparse_steps(device, size):
    (_, sparse, expected), (_, dense, _) = (
        scattered_grid(device, size, is_sparse) for is_sparse in (True, False)
    )
    return sparse, dense, np.kron(expected.reshape(size // BLOCK, -1), np.ones((BLOCK, BLOCK), "f4"))


FIELDS = {
    "dense saxpy": Contest(
        "buffers", {"tiny": 301, "cpu": 2**24, "cuda": 2**27}, streams, Tolerance(1e-6), launches=5
    ),
    "dense stencil": Contest(
        "buffers", {"tiny": 37, "cpu": 4096, "cuda": 16384}, stencils, Tolerance(1e-6), launches=5
    ),
    "1% of blocks active": Contest(
        "dense", {"tiny": 320, "cpu": 4096, "cuda": 16384}, sparse_steps, launches=5
    ),
}


def sparse_bytes(device, size):
    """All that each tree has set aside, its whole pool and its list of active blocks included."""
    grids = [scattered_grid(device, size, is_sparse) for is_sparse in (True, False)]
    for _, run, _ in grids:
        run.repeat(1)
    return [root.reserved_nbytes for root, _, _ in grids]


def particle_count(side):
    return side**3 // 4


def state_of(water):
    return np.hstack([water.particles.position.numpy(), water.particles.velocity.numpy()])


def water_beside_taichi(target, layout, side):
    """Seconds for a step, once both have reached the same state. Taichi needs a process to itself."""
    from bench.rivals import taichi_mpm

    water = mpm.Water(lc.Device(target), layout, particle_count(side), side)
    runs = [
        Run(lambda: water.advance(STEPS), lambda: state_of(water)),
        taichi_mpm.water(target, layout, particle_count(side), side, STEPS),
    ]
    for run in runs:
        run.repeat(1)
    Tolerance(1e-5).check(runs[0].result(), runs[1].result(), "the water against Taichi's")
    return [seconds / STEPS for seconds in best_times(runs)]


def quantized_water(device, side=64):
    """The bytes of the quantized and of the plain particles, and how far apart they come, in cells.

    A splash is chaotic, so the distance between two plain runs, one of them shifted by 1e-6, is given too.
    """
    quantized, plain, nudged = (
        mpm.Water(device, x, particle_count(side), side) for x in ("quantized", "dense", "dense")
    )
    nudged.particles.position.copy_from(plain.particles.position.numpy() + 1e-6)
    for water in (quantized, plain, nudged):
        water.advance(ERROR_STEPS)
    gaps = (side * (state_of(water) - state_of(plain))[:, :3] for water in (quantized, nudged))
    return (
        quantized.particle_root.nbytes,
        plain.particle_root.nbytes,
        *(np.sqrt(3 * np.mean(gap**2)) for gap in gaps),
    )
