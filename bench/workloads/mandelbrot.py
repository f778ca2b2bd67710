"""Steps until each point escapes: a short loop whose length differs between neighbouring threads."""

import numpy as np
from numba import float32, int32, prange

import luisa_lang as lc
from bench.cuda_c import constants, cuda_c_run, to_cupy
from bench.peers import cuda, cuda_helper, cuda_kernel, cuda_run, numba_helper, numba_kernel, row_by_row
from bench.run import Run, Tolerance, luisa_run, rebuilt

SIZES = {"tiny": 37, "cpu": 2048, "cuda": 8192}
TOLERANCE = Tolerance(0, outliers=0.01)  # orbits near the set's edge are chaotic

MAX_STEPS = 256
LEFT, TOP, SPAN = -2.0, -1.25, 2.5


def inputs(size):
    return (size,)


def reference(at, size):
    c = complex(LEFT, TOP) + (at % size + 1j * (at // size)) * (SPAN / size)
    z, steps = np.zeros_like(c), np.zeros(len(at), np.int32)
    for _ in range(MAX_STEPS):
        inside = np.abs(z) <= 2
        z[inside] = z[inside] ** 2 + c[inside]
        steps += inside
    return steps


@lc.func
def escape_time(c):
    z = lc.float2(0)
    for step in range(MAX_STEPS):
        if lc.length_squared(z) > 4:
            return step
        z = lc.float2(z.x * z.x - z.y * z.y, 2 * z.x * z.y) + c
    return MAX_STEPS


@lc.kernel(fast_math=True)
def mandelbrot(image, pitch):
    pixel = lc.dispatch_id().xy
    image[pixel.y, pixel.x] = escape_time(lc.float2(LEFT, TOP) + lc.float2(pixel) * pitch)


def with_luisa(device, size, checked=True):
    image, pitch = device.create_buffer(lc.i32, (size, size)), np.float32(SPAN / size)
    return luisa_run(
        device, rebuilt(mandelbrot, checked), (size, size), (image, pitch), lambda: image.numpy().ravel()
    )


def scalar_escape_time(column, row, pitch):
    cx, cy = float32(LEFT) + float32(column) * pitch, float32(TOP) + float32(row) * pitch
    x = y = xx = yy = float32(0)
    step = int32(0)
    while step < int32(MAX_STEPS) and xx + yy <= float32(4):
        x, y = xx - yy + cx, float32(2) * x * y + cy
        xx, yy, step = x * x, y * y, int32(step + 1)
    return step


numba_escape_time, cuda_escape_time = numba_helper(scalar_escape_time), cuda_helper(scalar_escape_time)


@numba_kernel
def numba_mandelbrot(image, pitch):
    for row in prange(image.shape[0]):
        for column in range(image.shape[1]):
            image[row, column] = numba_escape_time(column, row, pitch)


def with_numba(size):
    image, pitch = np.zeros((size, size), np.int32), np.float32(SPAN / size)
    return Run(row_by_row(lambda: numba_mandelbrot(image, pitch)), image.flatten)


@cuda_kernel
def cuda_mandelbrot(image, pitch):
    column, row = cuda.grid(2)
    if row < image.shape[0] and column < image.shape[1]:
        image[row, column] = cuda_escape_time(int32(column), int32(row), pitch)


def with_cuda_jit(size):
    image, pitch = cuda.to_device(np.zeros((size, size), np.int32)), np.float32(SPAN / size)
    return cuda_run(cuda_mandelbrot, (size, size), (image, pitch), lambda: image.copy_to_host().ravel())


CONSTANTS = constants(MAX_STEPS=MAX_STEPS, LEFT=LEFT, TOP=TOP)
CUDA_C = """
extern "C" __global__ void mandelbrot(int* __restrict__ image, float pitch, int size) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (column >= size || row >= size) return;
    float cx = LEFT + column * pitch, cy = TOP + row * pitch;
    float x = 0.0f, y = 0.0f;
    int step = 0;
    #pragma unroll 32
    for (; step < MAX_STEPS; ++step) {
        float yy = y * y;
        if (fmaf(x, x, yy) > 4.0f) break;
        y = fmaf(x + x, y, cy);
        x = fmaf(x, x, cx - yy);
    }
    image[row * size + column] = step;
}
"""


def with_cuda_c(size: int) -> Run:
    image, pitch = to_cupy(np.zeros(size * size, np.int32)), np.float32(SPAN / size)
    return cuda_c_run(
        CONSTANTS + CUDA_C, "mandelbrot", (size, size), (image, pitch, size), image.get, (8, 32)
    )
