"""Warp on the CPU, where it runs a launch on one thread."""

import numpy as np
import warp as wp

from bench.run import Run
from bench.workloads import black_scholes as options
from bench.workloads import mandelbrot as fractal
from bench.workloads import nbody as gravity
from bench.workloads import sphere_tracing as scene

wp.config.log_level = wp.LOG_WARNING
# Its `fast_math` option does nothing on the CPU, so the flag goes to its Clang.
wp.set_module_options(
    {
        "enable_backward": False,
        "optimization_level": 3,
        "cpu_compiler_flags": f"{wp.config.cpu_compiler_flags} -ffast-math -Wno-nan-infinity-disabled",
    }
)

CPU = wp.get_device("cpu")
Floats = wp.array(dtype=float)


def array(values, dtype=float):
    return wp.array(values, dtype=dtype, device=CPU)


def recorded(kernel, size, arguments, result):
    return Run(wp.launch(kernel, size, arguments, device=CPU, record_cmd=True).launch, result)


@wp.kernel
def saxpy_kernel(x: Floats, y: Floats, a: float):
    i = wp.tid()
    y[i] = y[i] + a * x[i]  # `+=` would be atomic


def saxpy(x, y, a):
    x, y = array(x), array(y)
    return recorded(saxpy_kernel, len(y), [x, y, a], y.numpy().copy)


def whole_calls(x, a):
    """Each launch passes its arguments anew."""
    x, y, size = array(x), array(np.zeros_like(x)), len(x)
    return Run(lambda: wp.launch(saxpy_kernel, size, [x, y, a], device=CPU), y.numpy().copy)


@wp.kernel
def mandelbrot_kernel(image: wp.array2d(dtype=int), pitch: float):
    row, column = wp.tid()
    cx, cy = fractal.LEFT + float(column) * pitch, fractal.TOP + float(row) * pitch
    x, y, step = float(0), float(0), int(0)  # noqa: RUF046, UP018  (a bare literal would be a constant)
    while step < fractal.MAX_STEPS and x * x + y * y <= 4.0:
        next_x = x * x - y * y + cx
        y = 2.0 * x * y + cy
        x = next_x
        step += 1
    image[row, column] = step


def mandelbrot(size):
    image = wp.zeros((size, size), int, CPU)
    return recorded(mandelbrot_kernel, image.shape, [image, fractal.SPAN / size], image.numpy().flatten)


@wp.kernel
def nbody_kernel(x: Floats, y: Floats, z: Floats, mass: Floats, accelerations: wp.array(dtype=wp.vec3)):
    i = wp.tid()
    position, total = wp.vec3(x[i], y[i], z[i]), wp.vec3()
    for j in range(x.shape[0]):
        offset = wp.vec3(x[j], y[j], z[j]) - position
        inverse = 1.0 / wp.sqrt(wp.length_sq(offset) + gravity.SOFTENING)
        total += offset * (mass[j] * inverse * inverse * inverse)
    accelerations[i] = total


def nbody(bodies):
    columns, out = map(array, np.ascontiguousarray(bodies.T)), wp.zeros(len(bodies), wp.vec3, CPU)
    return recorded(nbody_kernel, len(bodies), [*columns, out], out.numpy().copy)


@wp.func
def distance(p: wp.vec3):
    ball = wp.length(p) - scene.BALL
    torus = wp.length(wp.vec2(wp.length(wp.vec2(p.x, p.z)) - scene.RING, p.y)) - scene.TUBE
    outside = wp.abs(p - wp.vec3(scene.BOX_X, 0.0, 0.0)) - wp.vec3(scene.BOX_HALF)
    box = wp.length(wp.max(outside, wp.vec3())) - scene.BOX_ROUNDING
    return wp.min(wp.min(p.y - scene.FLOOR, ball), wp.min(torus, box))


@wp.kernel
def sphere_tracing_kernel(image: wp.array2d(dtype=float), pitch: float):
    row, column = wp.tid()
    u, v = (float(column) + 0.5) * pitch - 1.0, (float(row) + 0.5) * pitch - 1.0
    eye, direction = wp.vec3(0.0, scene.EYE_Y, scene.EYE_Z), wp.normalize(wp.vec3(u, -v, -1.5))
    depth = float(0)
    for _ in range(scene.MAX_STEPS):
        gap = distance(eye + direction * depth)
        if gap < scene.NEAR or depth > scene.FAR:
            break
        depth += gap
    image[row, column] = wp.min(depth, scene.FAR)


def sphere_tracing(size):
    image = wp.zeros((size, size), float, CPU)
    return recorded(sphere_tracing_kernel, image.shape, [image, 2 / size], image.numpy().flatten)


@wp.func
def normal_cdf(x: float):
    return 0.5 + 0.5 * wp.erf(x * options.SQRT_HALF)


@wp.kernel
def black_scholes_kernel(spot: Floats, strike: Floats, years: Floats, calls: Floats, puts: Floats):
    i = wp.tid()
    spread, present = options.VOLATILITY * wp.sqrt(years[i]), strike[i] * wp.exp(-options.RATE * years[i])
    d1 = (wp.log(spot[i] / strike[i]) + options.DRIFT * years[i]) / spread
    call = spot[i] * normal_cdf(d1) - present * normal_cdf(d1 - spread)
    calls[i] = call
    puts[i] = call - spot[i] + present


def black_scholes(*columns):
    prices = [wp.zeros(len(columns[0]), float, CPU) for _ in range(2)]
    return recorded(
        black_scholes_kernel,
        len(columns[0]),
        [*map(array, columns), *prices],
        lambda: np.column_stack([price.numpy() for price in prices]),
    )
