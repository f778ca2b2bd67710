"""Patterns, algorithms and shared memory, each against one rival."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import luisa_lang as lc
from bench.run import Run, Tolerance, uniform
from luisa_lang import algorithms
from luisa_lang import patterns as P

TILE = 32


class Contest(NamedTuple):
    rival: str
    sizes: dict[str, int]
    """By target."""
    set_up: Callable[[lc.Device, int], tuple[Run, Run, np.ndarray]]
    """Gives our version, the rival's, and NumPy's result."""
    tolerance: Tolerance = Tolerance(0)
    needs: str | None = None
    """The package without which the rival is missing."""
    launches: int = 1
    """For each synchronisation."""


def returning(function, convert=np.asarray, wait=lambda: None):
    """A version whose result is what its last call returned."""
    last = [None]

    def launch():
        last[0] = None  # so that its memory can be used again
        last[0] = function()
        wait()

    return Run(launch, lambda: convert(last[0]))


def small_integers(seed, shape):
    """Their sums are exact in any order."""
    return np.random.default_rng(seed).integers(-1, 2, shape).astype("f4")


# Patterns against the kernels that one would write by hand. Both wait for their result.


def dot(xs, ys):
    return P.reduce(operator.add, 0, P.map(lambda pair: pair[0] * pair[1], P.zip(xs, ys)))


@lc.kernel(block_size=(32, 8))
def dot_by_hand(x, y, total):
    """Each warp streams through its own run of elements."""
    lane, warp, _ = lc.dispatch_id()
    run, partial = len(x) // lc.dispatch_size().y, lc.f32(0)
    for first in range(warp * run, (warp + 1) * run, 256):
        partial += sum(x[first + offset + lane] * y[first + offset + lane] for offset in range(0, 256, 32))
    partial = lc.warp_active_sum(partial)
    if lane == 0:
        lc.atomic_add(total, 0, partial)


def dot_products(device, size):
    a, b = small_integers(1, size), small_integers(2, size)
    x, y, total = device.from_numpy(a), device.from_numpy(b), device.create_buffer(lc.f32, 1)

    def by_hand():
        total[0] = 0
        device.run(dot_by_hand(x, y, total).dispatch(32, min(8192, size // 256)))
        return total[0]

    return returning(lambda: P.evaluate(dot(x, y), device)), returning(by_hand), np.asarray(a @ b)


@lc.kernel
def product_by_hand(a, b, out):
    column, row, _ = lc.dispatch_id()
    total = lc.f32(0)
    for k in range(len(b)):
        total += a[row, k] * b[k, column]
    out[row, column] = total


def into(device, size, launch):
    out = device.create_buffer(lc.f32, (size, size))
    return Run(lambda: launch(out), out.numpy, device.synchronize)


def matrix_products(device, size):
    left, right = small_integers(1, (size, size)), small_integers(2, (size, size))
    a, b = device.from_numpy(left), device.from_numpy(right)
    program = P.map(lambda row: P.map(lambda column: dot(row, column), P.transpose(b)), a)
    return (
        into(device, size, lambda out: P.evaluate(program, device, out)),
        into(device, size, lambda out: device.run(product_by_hand(a, b, out).dispatch(size, size))),
        left @ right,
    )


@lc.kernel
def blur_by_hand(image, out):
    x, y, _ = lc.dispatch_id()
    height, width = image.shape
    near = [
        (lc.clamp(y + dy, 0, height - 1), lc.clamp(x + dx, 0, width - 1))
        for dy in (-1, 0, 1)
        for dx in (-1, 0, 1)
    ]
    out[y, x] = sum(image[position] for position in near) / 9


def blurs(device, size):
    pixels = uniform(1, 0, 1, (size, size))
    image = device.from_numpy(pixels)
    padded = P.pad(1, 1, P.map(lambda row: P.slide(3, 1, P.pad(1, 1, row)), image))
    windows = P.map(P.transpose, P.slide(3, 1, padded))
    program = P.map(lambda row: P.map(lambda w: P.reduce(operator.add, 0, P.join(w)) / 9, row), windows)
    edged = np.pad(pixels, 1, "edge")
    return (
        into(device, size, lambda out: P.evaluate(program, device, out)),
        into(device, size, lambda out: device.run(blur_by_hand(image, out).dispatch(size, size))),
        sum(edged[dy : dy + size, dx : dx + size] for dy in range(3) for dx in range(3)) / 9,
    )


def fused_expressions(device, size):
    a, b = small_integers(1, size), small_integers(2, size)
    program = P.reduce(operator.add, 0, P.map(lambda pair: (pair[0] - pair[1]) * pair[0], P.zip(a, b)))
    expected = np.asarray(((a - b) * a).sum(dtype="f8"))
    return returning(lambda: P.evaluate(program, device)), returning(lambda: ((a - b) * a).sum()), expected


# Against CUDA C and CuPy


@lc.kernel(block_size=(TILE, TILE))
def tiled_product(a, b, out):
    (column, row, _), (x, y, _) = lc.dispatch_id(), lc.thread_id()
    left, right, total = lc.shared(lc.f32, (TILE, TILE)), lc.shared(lc.f32, (TILE, TILE)), lc.f32(0)
    for first in range(0, len(b), TILE):
        left[y, x], right[y, x] = a[row, first + x], b[first + y, column]
        lc.sync_block()
        for k in range(TILE):
            total += left[y, k] * right[k, x]
        lc.sync_block()
    out[row, column] = total


TILED_PRODUCT_IN_C = f"""
extern "C" __global__ void tiled_product(const float* a, const float* b, float* out, int n) {{
    __shared__ float left[{TILE}][{TILE}], right[{TILE}][{TILE}];
    int x = threadIdx.x, y = threadIdx.y;
    int column = blockIdx.x * {TILE} + x, row = blockIdx.y * {TILE} + y;
    float total = 0;
    for (int first = 0; first < n; first += {TILE}) {{
        left[y][x] = a[row * n + first + x];
        right[y][x] = b[(first + y) * n + column];
        __syncthreads();
        #pragma unroll
        for (int k = 0; k < {TILE}; ++k) total += left[y][k] * right[k][x];
        __syncthreads();
    }}
    out[row * n + column] = total;
}}
"""


def tiled_products(device, size):
    import cupy

    left, right = small_integers(1, (size, size)), small_integers(2, (size, size))
    a, b = device.from_numpy(left), device.from_numpy(right)
    kernel, out = cupy.RawKernel(TILED_PRODUCT_IN_C, "tiled_product"), cupy.zeros((size, size), "f4")
    arguments = (cupy.asarray(left), cupy.asarray(right), out, np.int32(size))
    return (
        into(device, size, lambda out: device.stream.submit(tiled_product(a, b, out).dispatch(size, size))),
        Run(
            lambda: kernel((size // TILE,) * 2, (TILE, TILE), arguments),
            out.get,
            cupy.cuda.Device().synchronize,
        ),
        left @ right,
    )


def sums(device, size):
    import cupy

    values = small_integers(1, size)
    ours, theirs = device.from_numpy(values), cupy.asarray(values)
    return (
        returning(lambda: algorithms.sum(ours)),
        returning(lambda: theirs.sum().get()),
        np.asarray(values.sum()),
    )


def prefix_sums(device, size):
    import cupy

    values = small_integers(1, size)
    ours, theirs = device.from_numpy(values), cupy.asarray(values)
    rival = returning(theirs.cumsum, cupy.asnumpy, cupy.cuda.Device().synchronize)
    return returning(lambda: algorithms.prefix_sum(ours)), rival, values.cumsum()


def sorts(device, size):
    """Both copy the keys first, so that each round sorts the same disorder."""
    import cupy

    keys = np.random.default_rng(1).integers(0, 1 << 32, size, np.uint32)
    ours, theirs = device.from_numpy(keys), cupy.asarray(keys)

    def sort():
        copy = P.evaluate(ours, device)
        algorithms.sort(copy)
        return copy

    rival = returning(lambda: cupy.sort(theirs), cupy.asnumpy, cupy.cuda.Device().synchronize)
    return returning(sort), rival, np.sort(keys)


CONTESTS = {
    "dot pattern": Contest("by hand", {"tiny": 2**12, "cpu": 2**26, "cuda": 2**28}, dot_products),
    "matrix pattern": Contest("by hand", {"tiny": 37, "cpu": 1024, "cuda": 2048}, matrix_products),
    "blur pattern": Contest("by hand", {"tiny": 37, "cpu": 4096, "cuda": 16384}, blurs, Tolerance(1e-6)),
    "map-zip-reduce": Contest("NumPy", {"cpu": 2**24}, fused_expressions, Tolerance(16)),
    "tiled product": Contest("CUDA C", {"cuda": 2048}, tiled_products, needs="cupy"),
    "sum": Contest("CuPy", {"cuda": 2**26}, sums, needs="cupy"),
    "prefix_sum": Contest("CuPy", {"cuda": 2**26}, prefix_sums, needs="cupy"),
    "sort": Contest("CuPy", {"cuda": 2**26}, sorts, needs="cupy"),
}


def checked(contest, device, size):
    """Our version and the rival's, once both have given NumPy's result."""
    *runs, expected = contest.set_up(device, size)
    for run, name in zip(runs, ("ours", contest.rival), strict=True):
        run.repeat(1)
        contest.tolerance.check(np.asarray(run.result(), "f8"), expected, name)
    return runs
