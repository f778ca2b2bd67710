"""One step of falling, drag and bouncing: streams of `float3`, changed in place under a branch."""

import numpy as np
from numba import float32, prange

import luisa_lang as lc
from bench.cuda_c import constants, cuda_c_run, to_cupy
from bench.peers import cuda, cuda_helper, cuda_kernel, cuda_run, numba_helper, numba_kernel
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


numba_step, cuda_step = numba_helper(scalar_step), cuda_helper(scalar_step)


@numba_kernel
def numba_particle_step(x, y, z, vx, vy, vz):
    for i in prange(len(x)):
        x[i], y[i], z[i], vx[i], vy[i], vz[i] = numba_step(x[i], y[i], z[i], vx[i], vy[i], vz[i])


def with_numba(*state: Array) -> Run:
    """One array for each component, so that LLVM vectorises the loop."""
    columns = [column.copy() for array in state for column in array.T]
    return Run(lambda: numba_particle_step(*columns), lambda: np.column_stack(columns))


@cuda_kernel
def cuda_particle_step(state):
    i = cuda.grid(1)
    if i < state.shape[1]:
        new = cuda_step(state[0, i], state[1, i], state[2, i], state[3, i], state[4, i], state[5, i])
        state[0, i], state[1, i], state[2, i], state[3, i], state[4, i], state[5, i] = new


def with_cuda_jit(*state: Array) -> Run:
    """One row for each component, so that a warp's loads are contiguous."""
    rows = cuda.to_device(np.array([column for array in state for column in array.T]))
    return cuda_run(cuda_particle_step, rows.shape[1:], (rows,), lambda: rows.copy_to_host().T)


CONSTANTS = constants(DT=DT, GRAVITY=GRAVITY, DRAG=DRAG, RESTITUTION=RESTITUTION)
CUDA_C = """
extern "C" __global__ void particle_step(
    float3* __restrict__ positions, float3* __restrict__ velocities, int n
) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    constexpr float kept = 1.0f - DRAG * DT;
    float3 p = positions[i], v = velocities[i];
    v = make_float3(v.x * kept, v.y * kept - GRAVITY * DT, v.z * kept);
    p = make_float3(p.x + v.x * DT, p.y + v.y * DT, p.z + v.z * DT);
    if (p.y < 0.0f) {
        p.y = -p.y;
        v.y *= -RESTITUTION;
    }
    positions[i] = p;
    velocities[i] = v;
}
"""


def with_cuda_c(*state: Array) -> Run:
    size, arrays = len(state[0]), [to_cupy(array) for array in state]
    return cuda_c_run(
        CONSTANTS + CUDA_C,
        "particle_step",
        (size,),
        (*arrays, size),
        lambda: np.hstack([array.get() for array in arrays]),
    )
