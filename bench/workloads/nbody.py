"""Each body's acceleration towards all the others: a long loop that every thread takes alike."""

import math

import numpy as np
from numba import float32, prange

import luisa_lang as lc
from bench.cuda_c import constants, cuda_c_run, to_cupy
from bench.peers import LINE, cuda, cuda_kernel, cuda_run, numba_kernel
from bench.run import Array, Run, Tolerance, luisa_run, rebuilt, uniform

SIZES = {"tiny": 301, "cpu": 8192, "cuda": 2**16}
TOLERANCE = Tolerance(1e-4)

SOFTENING = 0.01
TILE = LINE[0]


def inputs(size):
    """Rows of x, y, z and mass."""
    return (np.hstack([uniform(1, -1, 1, (size, 3)), uniform(2, 0.5 / size, 1.5 / size, (size, 1))]),)


def reference(at, bodies):
    *_, masses = columns = np.ascontiguousarray(bodies.T, np.float64)

    def acceleration(i):
        offsets = columns[:3] - columns[:3, i, None]
        squared = (offsets * offsets).sum(axis=0) + SOFTENING
        return (offsets * (masses / (squared * np.sqrt(squared)))).sum(axis=1)

    return np.array([acceleration(i) for i in at])


@lc.kernel(fast_math=True)
def nbody(bodies, accelerations):
    i = lc.dispatch_id().x
    position, total = bodies[i].xyz, lc.float3(0)
    for other in bodies:
        offset = other.xyz - position
        total += offset * (other.w * lc.rsqrt(lc.length_squared(offset) + SOFTENING) ** 3)
    accelerations[i] = total


def with_luisa(device, bodies, checked=True):
    bodies, out = device.from_numpy(bodies, lc.float4), device.create_buffer(lc.float3, len(bodies))
    return luisa_run(device, rebuilt(nbody, checked), out.shape, (bodies, out), out.numpy)


@numba_kernel
def numba_nbody(x, y, z, mass, accelerations):
    for i in prange(len(x)):
        ax = ay = az = float32(0)
        for j in range(len(x)):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            inverse = float32(1) / math.sqrt(dx * dx + dy * dy + dz * dz + float32(SOFTENING))
            pull = mass[j] * inverse * inverse * inverse
            ax += dx * pull
            ay += dy * pull
            az += dz * pull
        accelerations[i, 0], accelerations[i, 1], accelerations[i, 2] = ax, ay, az


def with_numba(bodies):
    """One array for each component, so that LLVM vectorises the inner loop."""
    columns, out = tuple(np.ascontiguousarray(bodies.T)), np.zeros((len(bodies), 3), np.float32)
    return Run(lambda: numba_nbody(*columns, out), out.copy)


@cuda_kernel
def cuda_nbody(bodies, accelerations):
    """The textbook form: a block brings the bodies through shared memory, a tile at a time."""
    tile = cuda.shared.array((TILE, 4), float32, alignment=16)
    i, lane, count = cuda.grid(1), cuda.threadIdx.x, len(bodies)
    own = min(i, count - 1)
    x, y, z = bodies[own, 0], bodies[own, 1], bodies[own, 2]
    ax = ay = az = float32(0)
    for start in range(0, count, TILE):
        for component in range(4):
            tile[lane, component] = bodies[start + lane, component] if start + lane < count else float32(0)
        cuda.syncthreads()
        j = 0
        while j < TILE:
            dx, dy, dz = tile[j, 0] - x, tile[j, 1] - y, tile[j, 2] - z
            inverse = cuda.libdevice.rsqrtf(dx * dx + dy * dy + dz * dz + float32(SOFTENING))
            pull = tile[j, 3] * inverse * inverse * inverse
            ax += dx * pull
            ay += dy * pull
            az += dz * pull
            j += 1
        cuda.syncthreads()
    if i < count:
        accelerations[i, 0], accelerations[i, 1], accelerations[i, 2] = ax, ay, az


def with_cuda_jit(bodies):
    bodies, out = cuda.to_device(bodies), cuda.to_device(np.zeros((len(bodies), 3), np.float32))
    return cuda_run(cuda_nbody, (len(bodies),), (bodies, out), out.copy_to_host)


BLOCK = 512
CUDA_C = """
// A block brings the bodies through shared memory, a tile at a time.
extern "C" __global__ void __launch_bounds__(BLOCK) nbody(
    const float4* __restrict__ bodies, float3* __restrict__ accelerations, int n
) {
    __shared__ float4 tile[BLOCK];
    int i = blockIdx.x * BLOCK + threadIdx.x;
    float4 own = bodies[min(i, n - 1)];
    float3 total = {};
    for (int start = 0; start < n; start += BLOCK) {
        int loaded = start + threadIdx.x;
        tile[threadIdx.x] = loaded < n ? bodies[loaded] : float4{};
        __syncthreads();
        #pragma unroll 128
        for (int j = 0; j < BLOCK; ++j) {
            float4 other = tile[j];
            float dx = other.x - own.x, dy = other.y - own.y, dz = other.z - own.z;
            float inverse = rsqrtf(fmaf(dx, dx, fmaf(dy, dy, fmaf(dz, dz, SOFTENING))));
            float pull = other.w * inverse * (inverse * inverse);
            total.x += dx * pull;
            total.y += dy * pull;
            total.z += dz * pull;
        }
        __syncthreads();
    }
    if (i < n) accelerations[i] = total;
}
"""


def with_cuda_c(bodies: Array) -> Run:
    size, out = len(bodies), to_cupy(np.zeros((len(bodies), 3), np.float32))
    source = constants(SOFTENING=SOFTENING, BLOCK=BLOCK) + CUDA_C
    return cuda_c_run(source, "nbody", (size,), (to_cupy(bodies), out, size), out.get, (BLOCK,))
