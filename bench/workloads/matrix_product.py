"""The product of square matrices, a thread for each element and no tiles: a loop of two loads and an fma."""

import numpy as np
from numba import float32, prange

import luisa_lang as lc
from bench.cuda_c import constants, cuda_c_run, to_cupy
from bench.peers import cuda, cuda_kernel, numba_kernel
from bench.run import WIDE, Array, Run, Tolerance, blocks, luisa_run, rebuilt, uniform

SIZES = {"tiny": 37, "cpu": 512, "cuda": 1536}
TOLERANCE = Tolerance(5e-4)  # of sums up to 70, in any order


def inputs(size: int) -> tuple[Array, Array]:
    return uniform(1, -1, 1, (size, size)), uniform(2, -1, 1, (size, size))


def reference(at: Array, a: Array, b: Array) -> Array:
    rows, columns = np.divmod(at, len(a))
    return np.vecdot(a[rows].astype(np.float64), b.T[columns])


@lc.kernel(fast_math=True)
def matrix_product(a: lc.Buffer[lc.f32], b: lc.Buffer[lc.f32], product: lc.Buffer[lc.f32]) -> None:
    column, row = lc.dispatch_id().xy
    total = 0.0
    for k in range(a.shape[1]):
        total += a[row, k] * b[k, column]
    product[row, column] = total


def with_luisa(device: lc.Device, a: Array, b: Array, *, checked: bool = True) -> Run:
    product = device.create_buffer(lc.f32, a.shape)
    arguments = device.from_numpy(a), device.from_numpy(b), product
    return luisa_run(
        device, rebuilt(matrix_product, checked), a.shape, arguments, lambda: product.numpy().ravel()
    )


@numba_kernel
def numba_matrix_product(a, b, product):
    """The loop over columns is innermost, so that LLVM vectorises it."""
    for row in prange(a.shape[0]):
        product[row] = 0
        for k in range(a.shape[1]):
            factor = a[row, k]
            for column in range(b.shape[1]):
                product[row, column] += factor * b[k, column]


def with_numba(a: Array, b: Array) -> Run:
    product = np.zeros_like(a)
    return Run(lambda: numba_matrix_product(a, b, product), product.flatten)


@cuda_kernel
def cuda_matrix_product(a, b, product):
    column, row = cuda.grid(2)
    if row < a.shape[0] and column < b.shape[1]:
        total, k = float32(0), 0
        while k < a.shape[1]:
            total += a[row, k] * b[k, column]
            k += 1
        product[row, column] = total


def with_cuda_jit(a: Array, b: Array) -> Run:
    configured, product = cuda_matrix_product[blocks(a.shape, WIDE), WIDE], cuda.to_device(np.zeros_like(a))
    arguments = cuda.to_device(a), cuda.to_device(b), product
    return Run(lambda: configured(*arguments), lambda: product.copy_to_host().ravel(), cuda.synchronize)


CUDA_C = """
extern "C" __global__ void matrix_product(
    const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ product
) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (column >= size || row >= size) return;
    float total = 0.0f;
    a += row * size, b += column;
    #pragma unroll 16
    for (int k = 0; k < size; ++k) total += a[k] * b[k * size];
    product[row * size + column] = total;
}
"""


def with_cuda_c(a: Array, b: Array) -> Run:
    product = to_cupy(np.zeros(a.size, np.float32))
    source, arguments = constants(size=len(a)) + CUDA_C, (to_cupy(a), to_cupy(b), product)
    return cuda_c_run(source, "matrix_product", a.shape, arguments, product.get, WIDE)
