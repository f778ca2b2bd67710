"""One step of falling, drag and bouncing: streams of `float3`, changed in place under a branch."""

import numpy as np
from numba import float32, prange

import luisa_lang as lc
from bench.peers import numba_helper, numba_kernel
from bench.run import Array, Run, Tolerance, luisa_run, rebuilt, uniform

SIZES = {"tiny": 1001, "cpu": 2**22, "cuda": 2**23}
TOLERANCE = Tolerance(1e-5, outliers=1e-6)  # rounding decides whether a particle at the floor bounces

DT, GRAVITY, DRAG, RESTITUTION = 0.01, 9.81, 0.1, 0.8


def inputs(size: int) -> tuple[Array, Array]:
    """Positions and velocities."""
    return uniform(1, 0, 1, (size, 3)), uniform(2, -5, 5, (size, 3))


def reference(at: Array, positions: Array, velocities: Array) -> Array:
    velocity = velocities[at].astype(np.float64) * (1 - DRAG * DT) - [0, GRAVITY * DT, 0]
    state = np.hstack([positions[at] + velocity * DT, velocity])
    state[state[:, 1] < 0] *= [1, -1, 1, 1, -RESTITUTION, 1]
    return state


@lc.kernel(fast_math=True)
def particle_step(positions: lc.Buffer[lc.float3], velocities: lc.Buffer[lc.float3]) -> None:
    i = lc.dispatch_id().x
    velocity = velocities[i] + (lc.float3(0, -GRAVITY, 0) - DRAG * velocities[i]) * DT
    position = positions[i] + velocity * DT
    if position.y < 0:
        position.y = -position.y
        velocity.y *= -RESTITUTION
    positions[i], velocities[i] = position, velocity


def with_luisa(device: lc.Device, *state: Array, checked: bool = True) -> Run:
    buffers = tuple(device.from_numpy(array, lc.float3) for array in state)
    return luisa_run(
        device,
        rebuilt(particle_step, checked),
        buffers[0].shape,
        buffers,
        lambda: np.hstack([buffer.numpy() for buffer in buffers]),
    )


def scalar_step(x, y, z, vx, vy, vz):
    dt, kept = float32(DT), float32(1 - DRAG * DT)
    vx, vy, vz = vx * kept, vy * kept - float32(GRAVITY * DT), vz * kept
    x, y, z = x + vx * dt, y + vy * dt, z + vz * dt
    if y < float32(0):
        y, vy = -y, vy * float32(-RESTITUTION)
    return x, y, z, vx, vy, vz


numba_step = numba_helper(scalar_step)


@numba_kernel
def numba_particle_step(x, y, z, vx, vy, vz):
    for i in prange(len(x)):
        x[i], y[i], z[i], vx[i], vy[i], vz[i] = numba_step(x[i], y[i], z[i], vx[i], vy[i], vz[i])


def with_numba(*state: Array) -> Run:
    """One array for each component, so that LLVM vectorises the loop."""
    columns = [column.copy() for array in state for column in array.T]
    return Run(lambda: numba_particle_step(*columns), lambda: np.column_stack(columns))
