"""Each particle adds its momentum and mass to 27 nodes, as in the material point method: float atomics."""

import itertools

import numpy as np
from numba import float32, get_num_threads, prange, uint32

import luisa_lang as lc
from bench.cuda_c import cuda_c_run, to_cupy
from bench.peers import cuda, cuda_helper, cuda_kernel, cuda_run, numba_helper, numba_kernel
from bench.run import Array, Run, Tolerance, luisa_run, rebuilt, uniform

SIZES = {"tiny": 301, "cpu": 2**15, "cuda": 2**20}
TOLERANCE = Tolerance(1e-4)  # of sums near 10, in any order

PARTICLES_PER_CELL = 8


def inputs(size: int) -> tuple[int, Array, Array, Array]:
    """The nodes along a side of the grid; positions in cells, velocities and masses, in no order."""
    cells = round((size / PARTICLES_PER_CELL) ** (1 / 3))
    return (
        cells + 3,
        uniform(1, 1, cells + 1, (size, 3)),
        uniform(2, -1, 1, (size, 3)),
        uniform(3, 0.5, 1.5, size),
    )


def reference(at: Array, side: int, positions: Array, velocities: Array, masses: Array) -> Array:
    """Rows of momentum and mass. Each node gathers from nearby particles, by the spline's definition."""
    nodes = np.column_stack(np.unravel_index(at, (side,) * 3))
    nearest = np.ravel_multi_index(np.rint(positions).astype(int).T, (side,) * 3)
    order = np.argsort(nearest)
    starts = np.searchsorted(nearest[order], np.arange(side**3 + 1))
    # The three nodes of a line along z are neighbours in `order` too.
    lines = np.array([(x * side + y) * side for x, y in itertools.product((-1, 0, 1), repeat=2)])

    def gather(index: int, node: Array) -> Array:
        spans = starts.take(index + lines[:, None] + [-1, 2], mode="clip")
        near = np.concatenate([order[first:last] for first, last in spans])
        gap = np.abs(positions[near].astype(np.float64) - node)
        spline = np.where(gap < 0.5, 0.75 - gap**2, np.maximum(1.5 - gap, 0) ** 2 / 2)
        shares = spline.prod(axis=1) * masses[near]
        return np.append(shares @ velocities[near], shares.sum())

    return np.array(list(map(gather, at, nodes)))


@lc.kernel(fast_math=True)
def particle_to_grid(
    positions: lc.Buffer[lc.float3],
    velocities: lc.Buffer[lc.float3],
    masses: lc.Buffer[lc.f32],
    grid: lc.Buffer[lc.float4],
) -> None:
    p = lc.dispatch_id().x
    base = lc.int3(positions[p] - 0.5)
    f = positions[p] - base
    weights = (0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2)
    carried = lc.float4(velocities[p], 1) * masses[p]
    for i in range(3):
        for j in range(3):
            for k in range(3):
                weight = weights[i].x * weights[j].y * weights[k].z
                lc.atomic_add(grid, base + lc.int3(i, j, k), weight * carried)


def with_luisa(
    device: lc.Device, side: int, positions: Array, velocities: Array, masses: Array, *, checked: bool = True
) -> Run:
    grid = device.create_buffer(lc.float4, (side,) * 3)
    vectors = [device.from_numpy(array, lc.float3) for array in (positions, velocities)]
    arguments = *vectors, device.from_numpy(masses), grid
    return luisa_run(
        device,
        rebuilt(particle_to_grid, checked),
        masses.shape,
        arguments,
        lambda: grid.numpy().reshape(-1, 4),
    )


def scalar_spline(f):
    """The weights of three nodes along an axis, at a distance `f` from the first."""
    low, middle, high = float32(1.5) - f, f - float32(1), f - float32(0.5)
    return float32(0.5) * low * low, float32(0.75) - middle * middle, float32(0.5) * high * high


numba_spline, cuda_spline = numba_helper(scalar_spline), cuda_helper(scalar_spline)
HALF = float32(0.5)


@numba_kernel
def numba_particle_to_grid(positions, velocities, masses, grid, copies):
    parts = len(copies)
    for part in prange(parts):
        own = copies[part]
        for p in range(len(masses) * part // parts, len(masses) * (part + 1) // parts):
            px, py, pz = positions[p, 0], positions[p, 1], positions[p, 2]
            x, y, z = uint32(px - HALF), uint32(py - HALF), uint32(pz - HALF)
            along_x = numba_spline(px - float32(x))
            along_y = numba_spline(py - float32(y))
            along_z = numba_spline(pz - float32(z))
            mass = masses[p]
            carried = mass * velocities[p, 0], mass * velocities[p, 1], mass * velocities[p, 2], mass
            for i in range(3):
                for j in range(3):
                    for k in range(3):
                        weight = along_x[i] * along_y[j] * along_z[k]
                        for c in range(4):
                            own[x + i, y + j, z + k, c] += weight * carried[c]
    for x in prange(len(grid)):
        total = grid[x].reshape(-1)
        for part in range(parts):
            slab = copies[part, x].reshape(-1)
            for n in range(len(total)):
                total[n] += slab[n]
                slab[n] = 0


def with_numba(side: int, *particles: Array) -> Run:
    """Numba has no atomics on the CPU: each thread adds to a grid of its own, which the merge clears."""
    grid = np.zeros((side, side, side, 4), np.float32)
    copies = np.zeros((get_num_threads(), *grid.shape), np.float32)
    return Run(lambda: numba_particle_to_grid(*particles, grid, copies), lambda: grid.reshape(-1, 4).copy())


@cuda_kernel
def cuda_particle_to_grid(positions, velocities, masses, grid):
    p = cuda.grid(1)
    if p < len(masses):
        px, py, pz = positions[p, 0], positions[p, 1], positions[p, 2]
        x, y, z = uint32(px - HALF), uint32(py - HALF), uint32(pz - HALF)
        along_x = cuda_spline(px - float32(x))
        along_y = cuda_spline(py - float32(y))
        along_z = cuda_spline(pz - float32(z))
        mass = masses[p]
        carried = mass * velocities[p, 0], mass * velocities[p, 1], mass * velocities[p, 2], mass
        for i in range(3):
            for j in range(3):
                for k in range(3):
                    weight = along_x[i] * along_y[j] * along_z[k]
                    for c in range(4):
                        cuda.atomic.add(grid, (x + i, y + j, z + k, c), weight * carried[c])


def with_cuda_jit(side: int, *particles: Array) -> Run:
    grid = cuda.to_device(np.zeros((side, side, side, 4), np.float32))
    arguments = *map(cuda.to_device, particles), grid
    return cuda_run(
        cuda_particle_to_grid, particles[-1].shape, arguments, lambda: grid.copy_to_host().reshape(-1, 4)
    )


CUDA_C = """
__device__ int spline(float position, float weights[3]) {
    int base = int(position - 0.5f);
    float f = position - base;
    weights[0] = 0.5f * (1.5f - f) * (1.5f - f);
    weights[1] = 0.75f - (f - 1.0f) * (f - 1.0f);
    weights[2] = 0.5f * (f - 0.5f) * (f - 0.5f);
    return base;
}

__device__ void add(float4* node, float4 value) {
#if __CUDA_ARCH__ >= 900
    atomicAdd(node, value);
#else
    atomicAdd(&node->x, value.x);
    atomicAdd(&node->y, value.y);
    atomicAdd(&node->z, value.z);
    atomicAdd(&node->w, value.w);
#endif
}

extern "C" __global__ void particle_to_grid(
    const float3* __restrict__ positions, const float3* __restrict__ velocities,
    const float* __restrict__ masses, float4* __restrict__ grid, int side, int n
) {
    int p = blockIdx.x * blockDim.x + threadIdx.x;
    if (p >= n) return;
    float3 position = positions[p], velocity = velocities[p];
    float mass = masses[p], along_x[3], along_y[3], along_z[3];
    int x = spline(position.x, along_x), y = spline(position.y, along_y), z = spline(position.z, along_z);
    for (int i = 0; i < 3; ++i)
        for (int j = 0; j < 3; ++j)
            for (int k = 0; k < 3; ++k) {
                float share = mass * along_x[i] * along_y[j] * along_z[k];
                float4 carried = {share * velocity.x, share * velocity.y, share * velocity.z, share};
                add(&grid[((x + i) * side + y + j) * side + z + k], carried);
            }
}
"""


def with_cuda_c(side: int, *particles: Array) -> Run:
    size, grid = len(particles[0]), to_cupy(np.zeros((side**3, 4), np.float32))
    return cuda_c_run(
        CUDA_C, "particle_to_grid", (size,), (*map(to_cupy, particles), grid, side, size), grid.get
    )
