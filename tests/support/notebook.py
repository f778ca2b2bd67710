"""Kernels, functions and classes as a notebook defines them, which cloudpickle sends by value."""

import textwrap

NOTEBOOK = """
import numpy as np
import luisa_lang as lc

GAIN = 2
OFFSETS = np.float32([0, 100])
OFFSETS.flags.writeable = False

@lc.struct
class Body:
    position: lc.float3
    history: lc.Array[lc.f32, 2]
    mass: lc.f32 = 1.5

    def weight(self):
        return self.mass * GAIN

    @property
    def height(self):
        return self.position.y

    @staticmethod
    def unit():
        return Body(mass=1)

@lc.struct
class Charged(Body):
    charge: lc.i32 = 3

    @lc.func
    def weight(self):
        return super().weight() + self.charge

@lc.pytree
class Scale:
    def __init__(self, factor):
        self.factor = factor

    def apply(self, x):
        return x * self.factor

@lc.pytree
class Shift:
    by: lc.float2
    label: str = "shift"

@lc.func
def power(x, n):
    return 1 if n == 0 else x * power(x, n - 1)

@lc.trace
def first(values):
    return values[0]

@lc.kernel(block_size=2)
def weigh(out, bodies, scale, shift):
    i = lc.dispatch_id().x
    body = bodies[i]
    total = body.weight() + body.height + first(body.history) + power(Body.unit().mass + 1, 3)
    out[i] = scale.apply(total) + shift.by.x + OFFSETS[i]

def task(device_name="cpu"):
    '''Also gives how many instantiations it took.'''
    device = lc.Device(device_name)
    out, bodies = device.create_buffer(lc.f32, 2), device.create_buffer(Charged, 2)
    bodies.fill(Charged(lc.float3(0, 1, 0), lc.Array[lc.f32, 2](5, 6)))
    known = count(weigh)
    device.run(weigh(out, bodies, Scale(lc.f32(2)), Shift(lc.float2(0.5))).dispatch(2))
    return out.numpy().tolist(), count(weigh) - known

def count(kernel):
    return sum(len(signature.instances) for signature in kernel._signatures.values())
"""
EXPECTED = [40.5, 140.5]


def notebook(more=""):
    cells = {"__name__": "__main__"}
    exec(NOTEBOOK + textwrap.dedent(more), cells)
    return cells
