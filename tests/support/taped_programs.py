"""Small programs of kernels, for a tape to record."""

import luisa_lang as lc


@lc.kernel
def step(x, v, stiffness):
    i = lc.dispatch_id().x
    v[i] -= 0.1 * stiffness[0] * lc.sin(x[i])
    if x[i] < 0.6:
        v[i] *= 0.9
    x[i] += 0.1 * v[i]


@lc.kernel
def energy(x, loss):
    lc.atomic_add(loss, 0, x[lc.dispatch_id().x] ** 2)


@lc.kernel
def square(x, y):
    i = lc.dispatch_id().x
    y[i] = x[i] * x[i]


def simulate(device, x, v, stiffness, steps=20):
    loss = device.create_buffer(lc.f64, 1)
    for _ in range(steps):
        device.run(step(x, v, stiffness).dispatch(len(x)))
    device.run(energy(x, loss).dispatch(len(x)))
    return loss


def squared(device, x):
    y = device.create_buffer(lc.f64, len(x))
    device.run(square(x, y).dispatch(len(x)))
    return y
