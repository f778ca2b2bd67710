"""The depth of a torus, a ball and a rounded box above a floor: a divergent loop around a helper."""

import math

import numpy as np
from numba import float32, int32, prange

import luisa_lang as lc
from bench.cuda_c import SQUARE_WARPS, constants, cuda_c_run, to_cupy
from bench.peers import cuda, cuda_helper, cuda_kernel, cuda_run, numba_helper, numba_kernel, row_by_row
from bench.run import Run, Tolerance, luisa_run, rebuilt

SIZES = {"tiny": 37, "cpu": 1024, "cuda": 4096}
TOLERANCE = Tolerance(3e-3, outliers=0.002)  # rounding can add a last step, or turn a grazing ray into a miss

MAX_STEPS = 128
NEAR, FAR = 1e-3, 20.0
EYE_Y, EYE_Z = 0.5, 4.0
FLOOR, BALL, RING, TUBE = -1.0, 0.6, 1.2, 0.25
BOX_X, BOX_HALF, BOX_ROUNDING = 2.0, 0.3, 0.1


def inputs(size):
    return (size,)


def reference(at, size):
    def norm(*components):
        return np.linalg.norm(components, axis=0)

    u, v = (at % size + 0.5) * 2 / size - 1, (at // size + 0.5) * 2 / size - 1
    direction = np.array([u, -v, np.full(len(at), -1.5)]) / np.sqrt(u * u + v * v + 1.5**2)
    depth, is_marching = np.zeros(len(at)), np.ones(len(at), bool)
    for _ in range(MAX_STEPS):
        x, y, z = direction * depth + [[0], [EYE_Y], [EYE_Z]]
        box = norm(*np.maximum(np.abs([x - BOX_X, y, z]) - BOX_HALF, 0)) - BOX_ROUNDING
        gap = np.min([y - FLOOR, norm(x, y, z) - BALL, norm(norm(x, z) - RING, y) - TUBE, box], axis=0)
        is_marching &= (gap >= NEAR) & (depth <= FAR)
        depth += gap * is_marching
    return np.minimum(depth, FAR)


@lc.func
def scene(p):
    ball = lc.length(p) - BALL
    torus = lc.length(lc.float2(lc.length(p.xz) - RING, p.y)) - TUBE
    box = lc.length(lc.max(abs(p - lc.float3(BOX_X, 0, 0)) - BOX_HALF, 0)) - BOX_ROUNDING
    return min(p.y - FLOOR, ball, torus, box)


@lc.kernel(fast_math=True)
def sphere_tracing(image, pitch):
    pixel = lc.dispatch_id().xy
    film = (lc.float2(pixel) + 0.5) * pitch - 1
    eye, direction = lc.float3(0, EYE_Y, EYE_Z), lc.normalize(lc.float3(film.x, -film.y, -1.5))
    depth = 0.0
    for _ in range(MAX_STEPS):
        gap = scene(eye + direction * depth)
        if gap < NEAR or depth > FAR:
            break
        depth += gap
    image[pixel.y, pixel.x] = min(depth, FAR)


def with_luisa(device, size, checked=True):
    image, pitch = device.create_buffer(lc.f32, (size, size)), np.float32(2 / size)
    return luisa_run(
        device, rebuilt(sphere_tracing, checked), (size, size), (image, pitch), lambda: image.numpy().ravel()
    )


def scalar_depth(column, row, pitch):
    u = (float32(column) + float32(0.5)) * pitch - float32(1)
    v = (float32(row) + float32(0.5)) * pitch - float32(1)
    scale = float32(1) / math.sqrt(u * u + v * v + float32(1.5**2))
    dx, dy, dz = u * scale, -v * scale, float32(-1.5) * scale
    depth, step = float32(0), int32(0)
    while step < int32(MAX_STEPS):
        x, y, z = dx * depth, float32(EYE_Y) + dy * depth, float32(EYE_Z) + dz * depth
        ball = math.sqrt(x * x + y * y + z * z) - float32(BALL)
        across = math.sqrt(x * x + z * z) - float32(RING)
        torus = math.sqrt(across * across + y * y) - float32(TUBE)
        bx = max(abs(x - float32(BOX_X)) - float32(BOX_HALF), float32(0))
        by = max(abs(y) - float32(BOX_HALF), float32(0))
        bz = max(abs(z) - float32(BOX_HALF), float32(0))
        box = math.sqrt(bx * bx + by * by + bz * bz) - float32(BOX_ROUNDING)
        gap = min(y - float32(FLOOR), ball, torus, box)
        if gap < float32(NEAR) or depth > float32(FAR):
            break
        depth, step = depth + gap, int32(step + 1)
    return min(depth, float32(FAR))


numba_depth, cuda_depth = numba_helper(scalar_depth), cuda_helper(scalar_depth)


@numba_kernel
def numba_sphere_tracing(image, pitch):
    for row in prange(image.shape[0]):
        for column in range(image.shape[1]):
            image[row, column] = numba_depth(column, row, pitch)


def with_numba(size):
    image, pitch = np.zeros((size, size), np.float32), np.float32(2 / size)
    return Run(row_by_row(lambda: numba_sphere_tracing(image, pitch)), image.flatten)


@cuda_kernel
def cuda_sphere_tracing(image, pitch):
    column, row = cuda.grid(2)
    if row < image.shape[0] and column < image.shape[1]:
        image[row, column] = cuda_depth(int32(column), int32(row), pitch)


def with_cuda_jit(size):
    image, pitch = cuda.to_device(np.zeros((size, size), np.float32)), np.float32(2 / size)
    return cuda_run(cuda_sphere_tracing, (size, size), (image, pitch), lambda: image.copy_to_host().ravel())


CONSTANTS = (
    constants(MAX_STEPS=MAX_STEPS, NEAR=NEAR, FAR=FAR, EYE_Y=EYE_Y, EYE_Z=EYE_Z)
    + constants(FLOOR=FLOOR, BALL=BALL, RING=RING, TUBE=TUBE)
    + constants(BOX_X=BOX_X, BOX_HALF=BOX_HALF, BOX_ROUNDING=BOX_ROUNDING)
)
CUDA_C = """
__device__ float scene(float x, float y, float z) {
    float ball = sqrtf(x * x + y * y + z * z) - BALL;
    float across = sqrtf(x * x + z * z) - RING;
    float torus = sqrtf(across * across + y * y) - TUBE;
    float bx = fmaxf(fabsf(x - BOX_X) - BOX_HALF, 0.0f);
    float by = fmaxf(fabsf(y) - BOX_HALF, 0.0f);
    float bz = fmaxf(fabsf(z) - BOX_HALF, 0.0f);
    float box = sqrtf(bx * bx + by * by + bz * bz) - BOX_ROUNDING;
    return fminf(fminf(y - FLOOR, ball), fminf(torus, box));
}

extern "C" __global__ void sphere_tracing(float* __restrict__ image, float pitch, int size) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (column >= size || row >= size) return;
    float u = (column + 0.5f) * pitch - 1.0f, v = (row + 0.5f) * pitch - 1.0f;
    float scale = rsqrtf(u * u + v * v + 1.5f * 1.5f);
    float dx = u * scale, dy = -v * scale, dz = -1.5f * scale, depth = 0.0f;
    for (int step = 0; step < MAX_STEPS; ++step) {
        float gap = scene(dx * depth, EYE_Y + dy * depth, EYE_Z + dz * depth);
        if (gap < NEAR || depth > FAR) break;
        depth += gap;
    }
    image[row * size + column] = fminf(depth, FAR);
}
"""


def with_cuda_c(size: int) -> Run:
    image, pitch = to_cupy(np.zeros(size * size, np.float32)), np.float32(2 / size)
    return cuda_c_run(
        CONSTANTS + CUDA_C, "sphere_tracing", (size, size), (image, pitch, size), image.get, SQUARE_WARPS
    )
