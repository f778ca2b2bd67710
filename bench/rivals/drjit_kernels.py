"""Dr.Jit's LLVM back end, where fast math is the default. Frozen functions are traced only once."""

import drjit as dr
import numpy as np
from drjit.llvm import Array2f, Array3f, Array4f, Bool, Float, Int, UInt

from bench.run import Run
from bench.workloads import black_scholes as options
from bench.workloads import mandelbrot as fractal
from bench.workloads import nbody as gravity
from bench.workloads import sphere_tracing as scene


def replayed(function, arguments, convert=np.array):
    frozen, last = dr.freeze(function), [None]

    def launch():
        last[0] = None  # so that its memory can be used again
        last[0] = frozen(*arguments)

    return Run(launch, lambda: convert(last[0]), dr.sync_thread)


def saxpy(x, y, a):
    x, y, a = Float(x), Float(y), dr.opaque(Float, float(a))

    def launch():
        nonlocal y
        y = dr.fma(a, x, y)  # faster than a scatter in place
        dr.eval(y)

    return Run(launch, lambda: np.array(y), dr.sync_thread)


def pixels(size):
    index = dr.arange(UInt, size * size)
    return Float(index % size), Float(index // size)


@dr.syntax
def escape_times(size, pitch):
    column, row = pixels(size)
    cx, cy = dr.fma(column, pitch, fractal.LEFT), dr.fma(row, pitch, fractal.TOP)
    x, y, step = Float(0), Float(0), Int(0)
    while (step < fractal.MAX_STEPS) & (dr.fma(x, x, y * y) <= 4):
        x, y = dr.fma(x, x, dr.fma(-y, y, cx)), dr.fma(x + x, y, cy)
        step += 1
    return step


def mandelbrot(size):
    return replayed(escape_times, (size, dr.opaque(Float, fractal.SPAN / size)))


@dr.syntax
def accelerations(bodies, count):
    position = dr.gather(Array4f, bodies, dr.arange(UInt, count)).xyz
    total, j = Array3f(0), UInt(0)
    while j < count:
        other = dr.gather(Array4f, bodies, j)
        offset = other.xyz - position
        inverse = dr.rsqrt(dr.squared_norm(offset) + gravity.SOFTENING)
        total = dr.fma(offset, other.w * inverse * inverse * inverse, total)
        j += 1
    return total


def nbody(bodies):
    return replayed(accelerations, (Float(bodies.ravel()), len(bodies)), lambda total: np.array(total).T)


def distance(p):
    ball = dr.norm(p) - scene.BALL
    torus = dr.norm(Array2f(dr.norm(p.xz) - scene.RING, p.y)) - scene.TUBE
    box = dr.norm(dr.maximum(abs(p - Array3f(scene.BOX_X, 0, 0)) - scene.BOX_HALF, 0)) - scene.BOX_ROUNDING
    return dr.minimum(dr.minimum(p.y - scene.FLOOR, ball), dr.minimum(torus, box))


@dr.syntax
def depths(size, pitch):
    column, row = pixels(size)
    direction = dr.normalize(Array3f((column + 0.5) * pitch - 1, 1 - (row + 0.5) * pitch, -1.5))
    depth, step, is_marching = Float(0), Int(0), Bool(True)
    while is_marching & (step < scene.MAX_STEPS):
        gap = distance(dr.fma(direction, depth, Array3f(0, scene.EYE_Y, scene.EYE_Z)))
        is_marching = (gap >= scene.NEAR) & (depth <= scene.FAR)
        depth = dr.select(is_marching, depth + gap, depth)
        step += 1
    return dr.minimum(depth, scene.FAR)


def sphere_tracing(size):
    return replayed(depths, (size, dr.opaque(Float, 2 / size)))


def normal_cdf(x):
    return dr.fma(dr.erf(x * options.SQRT_HALF), 0.5, 0.5)


def prices(spot, strike, years):
    spread, present = options.VOLATILITY * dr.sqrt(years), strike * dr.exp(-options.RATE * years)
    d1 = dr.fma(years, options.DRIFT, dr.log(spot / strike)) / spread
    call = spot * normal_cdf(d1) - present * normal_cdf(d1 - spread)
    return Array2f(call, call - spot + present)


def black_scholes(*columns):
    return replayed(prices, [Float(column) for column in columns], lambda both: np.array(both).T)
