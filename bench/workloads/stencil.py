"""One step of heat flow inside a plate: five neighbouring loads in two dimensions."""

import numpy as np
from numba import float32, prange

import luisa_lang as lc
from bench.cuda_c import constants, cuda_c_run, threads_for, to_cupy
from bench.peers import cuda, cuda_kernel, numba_kernel
from bench.run import WIDE, Array, Run, Tolerance, blocks, luisa_run, rebuilt, uniform

SIZES = {"tiny": 37, "cpu": 4096, "cuda": 8192}
TOLERANCE = Tolerance(2e-6)

RATE = 0.15


def inputs(size: int) -> tuple[Array]:
    return (uniform(1, 0, 1, (size, size)),)


def reference(at: Array, old: Array) -> Array:
    """The border stays zero."""
    size = len(old)
    rows, columns = np.divmod(at, size)
    around = sum(old.take(at + step, mode="wrap").astype(np.float64) for step in (-size, -1, 1, size))
    is_inside = (np.minimum(rows, columns) > 0) & (np.maximum(rows, columns) < size - 1)
    return (old.take(at) * np.float64(1 - 4 * RATE) + RATE * around) * is_inside


@lc.kernel(fast_math=True)
def stencil(old: lc.Buffer[lc.f32], new: lc.Buffer[lc.f32]) -> None:
    x, y = lc.dispatch_id().xy
    height, width = old.shape
    if 0 < x < width - 1 and 0 < y < height - 1:
        around = old[y - 1, x] + old[y, x - 1] + old[y, x + 1] + old[y + 1, x]
        new[y, x] = old[y, x] + RATE * (around - 4 * old[y, x])


def with_luisa(device: lc.Device, old: Array, *, checked: bool = True) -> Run:
    new = device.create_buffer(lc.f32, old.shape)
    return luisa_run(
        device,
        rebuilt(stencil, checked),
        old.shape[::-1],
        (device.from_numpy(old), new),
        lambda: new.numpy().ravel(),
    )


@numba_kernel
def numba_stencil(old, new):
    for y in prange(1, old.shape[0] - 1):
        above, row, below, out = old[y - 1], old[y], old[y + 1], new[y]
        # Counting from 0 shows LLVM that no index is negative, so that it vectorises the loop.
        for left in range(len(row) - 2):
            around = above[left + 1] + row[left] + row[left + 2] + below[left + 1]
            out[left + 1] = row[left + 1] + float32(RATE) * (around - float32(4) * row[left + 1])


def with_numba(old: Array) -> Run:
    new = np.zeros_like(old)
    return Run(lambda: numba_stencil(old, new), new.flatten)


@cuda_kernel
def cuda_stencil(old, new):
    x, y = cuda.grid(2)
    if 0 < x < old.shape[1] - 1 and 0 < y < old.shape[0] - 1:
        around = old[y - 1, x] + old[y, x - 1] + old[y, x + 1] + old[y + 1, x]
        new[y, x] = old[y, x] + float32(RATE) * (around - float32(4) * old[y, x])


def with_cuda_jit(old: Array) -> Run:
    configured = cuda_stencil[blocks(old.shape[::-1], WIDE), WIDE]
    source, new = cuda.to_device(old), cuda.to_device(np.zeros_like(old))
    return Run(lambda: configured(source, new), lambda: new.copy_to_host().ravel(), cuda.synchronize)


CUDA_C = """
__device__ float step(float centre, float above, float left, float right, float below) {
    return centre + RATE * (above + left + right + below - 4.0f * centre);
}

// Four cells of a row for each thread, in 16-byte accesses if the rows are aligned.
extern "C" __global__ void stencil(const float* __restrict__ old, float* __restrict__ out, int size) {
    int x = 4 * (blockIdx.x * blockDim.x + threadIdx.x), y = blockIdx.y * blockDim.y + threadIdx.y;
    if (y < 1 || x >= size || y >= size - 1) return;
    int i = y * size + x;
    if (size % 4 == 0) {
        float4 a = *(const float4*)(old + i - size), b = *(const float4*)(old + i + size);
        float4 c = *(const float4*)(old + i);
        float left = old[i - 1], right = old[i + 4];
        *(float4*)(out + i) = make_float4(
            x == 0 ? 0.0f : step(c.x, a.x, left, c.y, b.x),
            step(c.y, a.y, c.x, c.z, b.y),
            step(c.z, a.z, c.y, c.w, b.z),
            x + 4 == size ? 0.0f : step(c.w, a.w, c.z, right, b.w)
        );
    } else {
        for (int end = i + min(4, size - 1 - x), at = i + (x == 0); at < end; ++at)
            out[at] = step(old[at], old[at - size], old[at - 1], old[at + 1], old[at + size]);
    }
}
"""


def with_cuda_c(old: Array) -> Run:
    size, new = len(old), to_cupy(np.zeros(old.size, np.float32))
    threads, arguments = (threads_for(size, 4), size), (to_cupy(old), new, size)
    return cuda_c_run(constants(RATE=RATE) + CUDA_C, "stencil", threads, arguments, new.get, WIDE)
