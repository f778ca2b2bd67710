"""Functions that the tests give to PyTorch and to JAX."""

import numpy as np

import luisa_lang as lc


@lc.kernel
def gather(x, w, index, scale, y, total, after):
    i = lc.dispatch_id().x
    value = scale * lc.sin(x[index[i]]) * w[0]
    y[i], after[i] = value, index[i] + 1
    lc.atomic_add(total, 0, value * value)


def gathering(device):
    """It has integers among its arguments and its results."""

    def launch(x, w, index, scale):
        y, total = (device.create_buffer(x.element, n) for n in (len(index), 1))
        after = device.create_buffer(index.element, len(index))
        device.run(gather(x, w, index, lc.i32(scale), y, total, after).dispatch(len(index)))
        return y, total, after

    return launch


@lc.jit
def misfit(u, speed, steps):
    for _ in range(steps):
        u[1:] -= speed * u[1:] * (u[1:] - u[:-1])
    return (u * u).sum(), u * 2


@lc.jit
def squares(z):
    return z * z


@lc.kernel
def sine_kernel(x):
    x[0] = lc.sin(x[0])


@lc.vectorize
def sine_of_each(x):
    return np.sin(x)


@lc.jit
def sine_by_loop(x):
    y = np.empty(len(x))
    for i in range(len(x)):
        y[i] = np.sin(x[i])
    return y


sines = {"kernel": sine_kernel, "jit": sine_by_loop, "vectorize": sine_of_each}
