"""How often each byte occurs: integer atomics on a few places that all threads share."""

import numpy as np
from numba import get_num_threads, int32, prange

import luisa_lang as lc
from bench.cuda_c import constants, cuda_c_run, threads_for, to_cupy
from bench.peers import cuda, cuda_kernel, numba_kernel
from bench.run import Array, Run, Tolerance, blocks, luisa_run, rebuilt

SIZES = {"tiny": 5001, "cpu": 2**21, "cuda": 2**22}
TOLERANCE = Tolerance(0)

BINS = 256
VALUES_PER_THREAD = 16  # of the cuda.jit version


def inputs(size: int) -> tuple[Array]:
    return (np.random.default_rng(1).integers(0, BINS, size, np.uint8),)


def reference(at: Array, values: Array) -> Array:
    return np.bincount(values, minlength=BINS)[at]


@lc.kernel(fast_math=True)
def histogram(values: lc.Buffer[lc.u8], counts: lc.Buffer[lc.i32]) -> None:
    lc.atomic_add(counts, values[lc.dispatch_id().x], 1)


def with_luisa(device: lc.Device, values: Array, *, checked: bool = True) -> Run:
    counts = device.create_buffer(lc.i32, BINS)
    return luisa_run(
        device, rebuilt(histogram, checked), values.shape, (device.from_numpy(values), counts), counts.numpy
    )


@numba_kernel
def numba_histogram(values, counts, copies):
    parts = len(copies)
    for part in prange(parts):
        own = copies[part]
        own[:] = 0
        for value in values[len(values) * part // parts : len(values) * (part + 1) // parts]:
            own[value] += 1
    for part in range(parts):
        for value in range(BINS):
            counts[value] += copies[part, value]


def with_numba(values: Array) -> Run:
    """Numba has no atomics on the CPU: each thread counts in a copy of its own."""
    counts = np.zeros(BINS, np.int32)
    copies = np.zeros((get_num_threads(), BINS + 32), np.int32)  # padded, so that they share no cache line
    return Run(lambda: numba_histogram(values, counts, copies), counts.copy)


@cuda_kernel
def cuda_histogram(values, counts):
    """The textbook form: a block, which has a thread for each bin, counts in shared memory first."""
    own, lane = cuda.shared.array(BINS, int32), cuda.threadIdx.x
    own[lane] = 0
    cuda.syncthreads()
    i, stride = cuda.grid(1), cuda.gridsize(1)
    while i < len(values):
        cuda.atomic.add(own, values[i], 1)
        i += stride
    cuda.syncthreads()
    cuda.atomic.add(counts, lane, own[lane])


def with_cuda_jit(values: Array) -> Run:
    configured = cuda_histogram[blocks(values.shape, (BINS * VALUES_PER_THREAD,)), BINS]
    source, counts = cuda.to_device(values), cuda.to_device(np.zeros(BINS, np.int32))
    return Run(lambda: configured(source, counts), counts.copy_to_host, cuda.synchronize)


BLOCK, LOADS_PER_THREAD = 512, 2
CUDA_C = """
// A block counts in shared memory, from 16-byte loads, and then adds each of its bins once.
extern "C" __global__ void histogram(
    const unsigned char* __restrict__ values, int* __restrict__ counts, int n
) {
    __shared__ int own[BINS];
    if (threadIdx.x < BINS) own[threadIdx.x] = 0;
    __syncthreads();
    int first = blockIdx.x * blockDim.x + threadIdx.x, stride = gridDim.x * blockDim.x;
    for (int i = first; i < n / 16; i += stride) {
        uint4 loaded = ((const uint4*)values)[i];
        unsigned words[] = {loaded.x, loaded.y, loaded.z, loaded.w};
        #pragma unroll
        for (int byte = 0; byte < 16; ++byte) atomicAdd(&own[words[byte / 4] >> byte % 4 * 8 & 255], 1);
    }
    if (first < n % 16) atomicAdd(&own[values[n - 1 - first]], 1);
    __syncthreads();
    if (threadIdx.x < BINS) atomicAdd(&counts[threadIdx.x], own[threadIdx.x]);
}
"""


def with_cuda_c(values: Array) -> Run:
    counts, threads = to_cupy(np.zeros(BINS, np.int32)), threads_for(len(values), 16 * LOADS_PER_THREAD)
    arguments = to_cupy(values), counts, len(values)
    return cuda_c_run(constants(BINS=BINS) + CUDA_C, "histogram", (threads,), arguments, counts.get, (BLOCK,))
