"""A sparse matrix times a vector, a thread for each row: indirect loads in loops of differing lengths."""

import numpy as np
from numba import float32, prange, uint32

import luisa_lang as lc
from bench.cuda_c import cuda_c_run, to_cupy
from bench.peers import cuda, cuda_kernel, cuda_run, numba_kernel
from bench.run import Array, Run, Tolerance, luisa_run, rebuilt, uniform

SIZES = {"tiny": 301, "cpu": 2**18, "cuda": 2**21}
TOLERANCE = Tolerance(1e-5)

LONGEST_ROW, HALF_BAND = 32, 4096


def inputs(size: int) -> tuple[Array, Array, Array, Array]:
    """Where each row starts, the columns and values of the entries, and the vector."""
    rng = np.random.default_rng(1)
    lengths = rng.integers(0, LONGEST_ROW + 1, size)
    columns = np.repeat(np.arange(size, dtype=np.int32), lengths)
    columns += rng.integers(-HALF_BAND, HALF_BAND, len(columns), np.int32)
    columns %= size
    starts = np.append(0, np.cumsum(lengths)).astype(np.int32)
    return starts, columns, uniform(2, -1, 1, len(columns)), uniform(3, -1, 1, size)


def reference(at: Array, starts: Array, columns: Array, values: Array, x: Array) -> Array:
    rows = map(slice, starts[at], starts[at + 1])
    return np.array([values[row].astype(np.float64) @ x[columns[row]] for row in rows])


@lc.kernel(fast_math=True)
def csr(
    starts: lc.Buffer[lc.i32],
    columns: lc.Buffer[lc.i32],
    values: lc.Buffer[lc.f32],
    x: lc.Buffer[lc.f32],
    y: lc.Buffer[lc.f32],
) -> None:
    row, total = lc.dispatch_id().x, 0.0
    for entry in range(starts[row], starts[row + 1]):
        total += values[entry] * x[columns[entry]]
    y[row] = total


def with_luisa(device: lc.Device, *arrays: Array, checked: bool = True) -> Run:
    y = device.create_buffer(lc.f32, len(arrays[-1]))
    return luisa_run(device, rebuilt(csr, checked), y.shape, (*map(device.from_numpy, arrays), y), y.numpy)


def unsigned(starts: Array, columns: Array, values: Array, x: Array) -> tuple[Array, ...]:
    """Numba tests each signed index for a negative value."""
    return starts.view(np.uint32), columns.view(np.uint32), values, x


@numba_kernel
def numba_csr(starts, columns, values, x, y):
    for row in prange(len(y)):
        total = float32(0)
        for entry in range(starts[row], starts[row + 1]):
            total += values[entry] * x[columns[entry]]
        y[row] = total


def with_numba(*arrays: Array) -> Run:
    arrays, y = unsigned(*arrays), np.zeros_like(arrays[-1])
    return Run(lambda: numba_csr(*arrays, y), y.copy)


@cuda_kernel
def cuda_csr(starts, columns, values, x, y):
    row = cuda.grid(1)
    if row < len(y):
        total, entry, end = float32(0), starts[row], starts[row + 1]
        while entry < end:
            total += values[entry] * x[columns[entry]]
            entry = uint32(entry + 1)
        y[row] = total


def with_cuda_jit(*arrays: Array) -> Run:
    y = cuda.to_device(np.zeros_like(arrays[-1]))
    return cuda_run(cuda_csr, y.shape, (*map(cuda.to_device, unsigned(*arrays)), y), y.copy_to_host)


CUDA_C = """
extern "C" __global__ void csr(
    const int* __restrict__ starts, const int* __restrict__ columns, const float* __restrict__ values,
    const float* __restrict__ x, float* __restrict__ y, int rows
) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float total = 0.0f;
    for (int entry = starts[row], end = starts[row + 1]; entry < end; ++entry)
        total += values[entry] * x[columns[entry]];
    y[row] = total;
}
"""


def with_cuda_c(*arrays: Array) -> Run:
    y = to_cupy(np.zeros_like(arrays[-1]))
    return cuda_c_run(CUDA_C, "csr", y.shape, (*map(to_cupy, arrays), y, len(y)), y.get)
