"""Taichi on Vulkan, with one thread for each element. Importing this changes Taichi's device."""

import numpy as np

from bench.rivals.taichi_kernels import distance, field, normal_cdf, ti
from bench.run import Run
from bench.workloads import black_scholes as options
from bench.workloads import mandelbrot as fractal
from bench.workloads import nbody as gravity
from bench.workloads import sphere_tracing as scene

ti.init(ti.vulkan, fast_math=True, offline_cache=False, enable_fallback=False)


def saxpy(x, y, a):
    x, y = field(x), field(y)

    @ti.kernel
    def kernel(a: ti.f32):
        for i in y:
            y[i] = y[i] + a * x[i]

    return Run(lambda: kernel(a), y.to_numpy, ti.sync)


def mandelbrot(size):
    image, pitch = ti.field(ti.i32, (size, size)), fractal.SPAN / size

    @ti.kernel
    def kernel():
        for row, column in image:
            cx, cy = fractal.LEFT + column * pitch, fractal.TOP + row * pitch
            x, y, xx, yy, step = 0.0, 0.0, 0.0, 0.0, 0
            while step < fractal.MAX_STEPS and xx + yy <= 4:
                x, y = xx - yy + cx, 2 * x * y + cy
                xx, yy, step = x * x, y * y, step + 1
            image[row, column] = step

    return Run(kernel, lambda: image.to_numpy().ravel(), ti.sync)


def nbody(given):
    bodies, out = (ti.Vector.field(length, ti.f32, len(given)) for length in (4, 3))
    bodies.from_numpy(given)

    @ti.kernel
    def kernel():
        for i in bodies:
            position, total = bodies[i].xyz, ti.math.vec3(0)
            for j in range(bodies.shape[0]):
                other = bodies[j]
                offset = other.xyz - position
                inverse = ti.rsqrt(offset.norm_sqr() + gravity.SOFTENING)
                total += offset * (other.w * inverse * inverse * inverse)
            out[i] = total

    return Run(kernel, out.to_numpy, ti.sync)


def sphere_tracing(size):
    image, pitch = ti.field(ti.f32, (size, size)), 2 / size

    @ti.kernel
    def kernel():
        for row, column in image:
            direction = ti.math.vec3((column + 0.5) * pitch - 1, 1 - (row + 0.5) * pitch, -1.5).normalized()
            depth = 0.0
            for _ in range(scene.MAX_STEPS):
                gap = distance(ti.math.vec3(0, scene.EYE_Y, scene.EYE_Z) + direction * depth)
                if gap < scene.NEAR or depth > scene.FAR:
                    break
                depth += gap
            image[row, column] = ti.min(depth, scene.FAR)

    return Run(kernel, lambda: image.to_numpy().ravel(), ti.sync)


def black_scholes(*columns):
    spot, strike, years = map(field, columns)
    calls, puts = (ti.field(ti.f32, spot.shape) for _ in range(2))

    @ti.kernel
    def kernel():
        for i in spot:
            spread = options.VOLATILITY * ti.sqrt(years[i])
            present = strike[i] * ti.exp(-options.RATE * years[i])
            d1 = (ti.log(spot[i] / strike[i]) + options.DRIFT * years[i]) / spread
            call = spot[i] * normal_cdf(d1) - present * normal_cdf(d1 - spread)
            calls[i], puts[i] = call, call - spot[i] + present

    return Run(kernel, lambda: np.column_stack([calls.to_numpy(), puts.to_numpy()]), ti.sync)
