"""Taichi on the CPU. Threads claim rows or chunks, and LLVM may vectorise the serial loop inside."""

import os

import numpy as np

from bench.run import Run
from bench.workloads import black_scholes as options
from bench.workloads import mandelbrot as fractal
from bench.workloads import nbody as gravity
from bench.workloads import sphere_tracing as scene

os.environ["TI_SKIP_VERSION_CHECK"] = "ON"  # or it reports to its makers' server

import taichi as ti

# Its own split of a loop gives each thread an equal share, which leaves cores idle on an image.
ti.init(ti.cpu, fast_math=True, offline_cache=False, make_cpu_multithreading_loop=False)

CHUNK = 16384


def field(array):
    result = ti.field(ti.f32, array.shape)
    result.from_numpy(np.ascontiguousarray(array))
    return result


@ti.func
def chunk_end(chunk, size):
    return ti.min((chunk + 1) * CHUNK, size)


@ti.kernel
def saxpy_kernel(x: ti.template(), y: ti.template(), a: ti.f32):
    ti.loop_config(block_dim=1)
    for chunk in range(y.shape[0] // CHUNK + 1):
        for i in range(chunk * CHUNK, chunk_end(chunk, y.shape[0])):
            y[i] = y[i] + a * x[i]  # `+=` would be atomic


def saxpy(x, y, a):
    x, y = field(x), field(y)
    return Run(lambda: saxpy_kernel(x, y, a), y.to_numpy, ti.sync)


@ti.kernel
def mandelbrot_kernel(image: ti.template(), pitch: ti.f32):
    ti.loop_config(block_dim=1)
    for row in range(image.shape[0]):
        for column in range(image.shape[1]):
            cx, cy = fractal.LEFT + column * pitch, fractal.TOP + row * pitch
            x, y, xx, yy, step = 0.0, 0.0, 0.0, 0.0, 0
            while step < fractal.MAX_STEPS and xx + yy <= 4:
                x, y = xx - yy + cx, 2 * x * y + cy
                xx, yy, step = x * x, y * y, step + 1
            image[row, column] = step


def mandelbrot(size):
    image = ti.field(ti.i32, (size, size))
    return Run(
        lambda: mandelbrot_kernel(image, fractal.SPAN / size), lambda: image.to_numpy().ravel(), ti.sync
    )


@ti.kernel
def nbody_kernel(columns: ti.template(), accelerations: ti.template()):
    ti.loop_config(block_dim=32)
    for i in range(columns.shape[1]):
        position, total = ti.Vector([columns[k, i] for k in ti.static(range(3))]), ti.math.vec3(0)
        for j in range(columns.shape[1]):
            offset = ti.Vector([columns[k, j] for k in ti.static(range(3))]) - position
            inverse = ti.rsqrt(offset.norm_sqr() + gravity.SOFTENING)
            total += offset * (columns[3, j] * inverse * inverse * inverse)
        accelerations[i] = total


def nbody(bodies):
    """One row for each component, so that LLVM vectorises the inner loop."""
    columns, out = field(bodies.T), ti.Vector.field(3, ti.f32, len(bodies))
    return Run(lambda: nbody_kernel(columns, out), out.to_numpy, ti.sync)


@ti.func
def distance(p):
    ball = p.norm() - scene.BALL
    torus = ti.math.vec2(p.xz.norm() - scene.RING, p.y).norm() - scene.TUBE
    box = ti.max(abs(p - ti.math.vec3(scene.BOX_X, 0, 0)) - scene.BOX_HALF, 0).norm() - scene.BOX_ROUNDING
    return ti.min(p.y - scene.FLOOR, ball, torus, box)


@ti.kernel
def sphere_tracing_kernel(image: ti.template(), pitch: ti.f32):
    ti.loop_config(block_dim=1)
    for row in range(image.shape[0]):
        for column in range(image.shape[1]):
            direction = ti.math.vec3((column + 0.5) * pitch - 1, 1 - (row + 0.5) * pitch, -1.5).normalized()
            depth = 0.0
            for _ in range(scene.MAX_STEPS):
                gap = distance(ti.math.vec3(0, scene.EYE_Y, scene.EYE_Z) + direction * depth)
                if gap < scene.NEAR or depth > scene.FAR:
                    break
                depth += gap
            image[row, column] = ti.min(depth, scene.FAR)


def sphere_tracing(size):
    image = ti.field(ti.f32, (size, size))
    return Run(lambda: sphere_tracing_kernel(image, 2 / size), lambda: image.to_numpy().ravel(), ti.sync)


@ti.func
def normal_cdf(x):
    """Taichi has no `erf`. This is Abramowitz and Stegun's formula 26.2.17, good to f32's precision."""
    t = 1 / (1 + 0.2316419 * abs(x))
    series = t * (0.31938153 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))))
    tail = 0.39894228 * ti.exp(-0.5 * x * x) * series
    return ti.select(x > 0, 1 - tail, tail)


@ti.kernel
def black_scholes_kernel(
    spot: ti.template(),
    strike: ti.template(),
    years: ti.template(),
    calls: ti.template(),
    puts: ti.template(),
):
    ti.loop_config(block_dim=1)
    for chunk in range(spot.shape[0] // CHUNK + 1):
        for i in range(chunk * CHUNK, chunk_end(chunk, spot.shape[0])):
            spread = options.VOLATILITY * ti.sqrt(years[i])
            present = strike[i] * ti.exp(-options.RATE * years[i])
            d1 = (ti.log(spot[i] / strike[i]) + options.DRIFT * years[i]) / spread
            call = spot[i] * normal_cdf(d1) - present * normal_cdf(d1 - spread)
            calls[i], puts[i] = call, call - spot[i] + present


def black_scholes(*columns):
    columns, prices = [field(c) for c in columns], [ti.field(ti.f32, len(columns[0])) for _ in range(2)]
    return Run(
        lambda: black_scholes_kernel(*columns, *prices),
        lambda: np.column_stack([price.to_numpy() for price in prices]),
        ti.sync,
    )


def new_kernels(x, terms):
    """Each launch compiles another kernel."""
    x, y = field(x), ti.field(ti.f32, len(x))

    def compile_and_run():
        term = next(terms)

        @ti.kernel
        def small(x: ti.template(), y: ti.template()):
            for i in range(y.shape[0]):
                total = x[i]
                while total < 100:
                    total = total * 2 + ti.static(term)
                y[i] = ti.sqrt(total)

        small(x, y)

    return Run(compile_and_run, y.to_numpy, ti.sync)
