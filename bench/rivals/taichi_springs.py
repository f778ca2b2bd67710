"""The gradient of `examples/springs.py` in Taichi, whose rules ask for a row of each field for every step."""

import os

import numpy as np

from bench.run import Run
from examples.springs import DAMPING, FLOOR_STIFFNESS, GRAVITY, KNOTS, STEP, STIFFNESS, TARGET, lattice

os.environ["TI_SKIP_VERSION_CHECK"] = "ON"  # or it reports to its makers' server

import taichi as ti


def gradient(target, side, steps):
    start, pairs, lengths = lattice(side)
    count, options = len(start), {"device_memory_GB": 16} if target == "cuda" else {}
    ti.init(getattr(ti, target), fast_math=True, offline_cache=False, enable_fallback=False, **options)
    x, v, force = (ti.Vector.field(2, ti.f32, (steps + 1, count), needs_grad=True) for _ in range(3))
    rest, loss = ti.field(ti.f32, len(pairs), needs_grad=True), ti.field(ti.f32, (), needs_grad=True)
    thrust = ti.Vector.field(2, ti.f32, KNOTS, needs_grad=True)
    ends, first = ti.Vector.field(2, ti.i32, len(pairs)), ti.Vector.field(2, ti.f32, count)
    for field, values in (rest, lengths), (ends, pairs), (first, start):
        field.from_numpy(values)

    @ti.kernel
    def begin():
        for i in first:
            x[0, i] = first[i]

    @ti.kernel
    def pull(t: ti.i32):
        for spring in ends:
            a, b = ends[spring][0], ends[spring][1]
            offset = x[t, b] - x[t, a]
            tension = offset * (STIFFNESS * (1 - rest[spring] / offset.norm()))
            force[t, a] += tension
            force[t, b] -= tension

    @ti.kernel
    def move(t: ti.i32, knot: ti.i32):
        for i in first:
            total = force[t, i] + ti.Vector([0, FLOOR_STIFFNESS * ti.max(-x[t, i].y, 0) - GRAVITY])
            if i < side:
                total += thrust[knot]
            velocity = v[t, i] + STEP * (total - DAMPING * v[t, i])
            v[t + 1, i] = velocity
            x[t + 1, i] = x[t, i] + STEP * velocity

    @ti.kernel
    def add_misses():
        for i in first:
            loss[None] += (x[steps, i] - first[i] - ti.Vector(TARGET)).norm_sqr() / count

    def run():
        force.fill(0)
        with ti.ad.Tape(loss):
            for t in range(steps):
                pull(t)
                move(t, t // (steps // KNOTS))
            add_misses()

    begin()
    return Run(run, lambda: np.append(thrust.grad.to_numpy(), rest.grad.to_numpy()), ti.sync)
