"""y += a * x: bound by memory bandwidth."""

import numpy as np
from numba import prange

import luisa_lang as lc
from bench.cuda_c import cuda_c_run, threads_for, to_cupy
from bench.peers import cuda, cuda_kernel, cuda_run, numba_kernel
from bench.run import Array, Run, Tolerance, luisa_run, rebuilt, uniform

SIZES = {"tiny": 1001, "cpu": 2**24, "cuda": 2**27}
TOLERANCE = Tolerance(1e-6)


def inputs(size):
    return uniform(1, -1, 1, size), uniform(2, -1, 1, size), np.float32(2.5)


def reference(at, x, y, a):
    return y[at] + np.float64(a) * x[at]


@lc.kernel(fast_math=True)
def saxpy(x, y, a):
    i = lc.dispatch_id().x
    y[i] += a * x[i]


def with_luisa(device, x, y, a, checked=True):
    x, y = device.from_numpy(x), device.from_numpy(y)
    return luisa_run(device, rebuilt(saxpy, checked), y.shape, (x, y, a), y.numpy)


@numba_kernel
def numba_saxpy(x, y, a):
    for i in prange(len(y)):
        y[i] += a * x[i]


def with_numba(x, y, a):
    y = y.copy()
    return Run(lambda: numba_saxpy(x, y, a), y.copy)


@cuda_kernel
def cuda_saxpy(x, y, a):
    i = cuda.grid(1)
    if i < len(y):
        y[i] += a * x[i]


def with_cuda_jit(x, y, a):
    x, y = cuda.to_device(x), cuda.to_device(y)
    return cuda_run(cuda_saxpy, y.shape, (x, y, a), y.copy_to_host)


CUDA_C = """
// Four elements for each thread, in 16-byte accesses.
extern "C" __global__ void saxpy(const float* __restrict__ x, float* __restrict__ y, float a, int n) {
    int i = 4 * (blockIdx.x * blockDim.x + threadIdx.x);
    if (i + 4 <= n) {
        float4 u = *(const float4*)(x + i), v = *(float4*)(y + i);
        *(float4*)(y + i) = make_float4(v.x + a * u.x, v.y + a * u.y, v.z + a * u.z, v.w + a * u.w);
    } else {
        for (; i < n; ++i) y[i] += a * x[i];
    }
}
"""


def with_cuda_c(x: Array, y: Array, a: np.float32) -> Run:
    out = to_cupy(y)
    return cuda_c_run(CUDA_C, "saxpy", (threads_for(len(y), 4),), (to_cupy(x), out, a, len(y)), out.get)
