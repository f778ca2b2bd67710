"""The gradient of `examples/springs.py` in Warp on the CPU, with every step's arrays made beforehand."""

import numpy as np
import warp as wp

from bench.run import Run
from examples.springs import DAMPING, FLOOR_STIFFNESS, GRAVITY, KNOTS, STEP, STIFFNESS, TARGET, lattice

wp.config.log_level = wp.LOG_WARNING
wp.set_module_options(
    {
        "optimization_level": 3,
        "cpu_compiler_flags": f"{wp.config.cpu_compiler_flags} -ffast-math -Wno-nan-infinity-disabled",
    }
)

Floats, Vectors, Pairs = wp.array(dtype=float), wp.array(dtype=wp.vec2), wp.array(dtype=wp.vec2i)


@wp.kernel
def pull(x: Vectors, ends: Pairs, rest: Floats, force: Vectors):
    spring = wp.tid()
    a, b = ends[spring][0], ends[spring][1]
    offset = x[b] - x[a]
    tension = offset * (STIFFNESS * (1.0 - rest[spring] / wp.length(offset)))
    wp.atomic_add(force, a, tension)
    wp.atomic_sub(force, b, tension)


@wp.kernel
def move(
    x: Vectors,
    v: Vectors,
    force: Vectors,
    thrust: Vectors,
    knot: int,
    side: int,
    new_x: Vectors,
    new_v: Vectors,
):
    i = wp.tid()
    total = force[i] + wp.vec2(0.0, FLOOR_STIFFNESS * wp.max(-x[i][1], 0.0) - GRAVITY)
    if i < side:
        total += thrust[knot]
    velocity = v[i] + STEP * (total - DAMPING * v[i])
    new_v[i] = velocity
    new_x[i] = x[i] + STEP * velocity


@wp.kernel
def add_misses(x: Vectors, goal: Vectors, loss: Floats):
    i = wp.tid()
    wp.atomic_add(loss, 0, wp.length_sq(x[i] - goal[i]) / float(x.shape[0]))


def gradient(target, side, steps):
    def array(values, dtype, requires_grad=True):
        return wp.array(values, dtype=dtype, device=target, requires_grad=requires_grad)

    start, pairs, lengths = lattice(side)
    x, v, force = (
        [array(values, wp.vec2) for _ in range(steps + 1)] for values in (start, 0 * start, 0 * start)
    )
    ends, goal = array(pairs, wp.vec2i, False), array(start + TARGET, wp.vec2, False)
    rest, thrust, loss = array(lengths, float), array(np.zeros((KNOTS, 2)), wp.vec2), array([0], float)
    tapes = []

    def run():
        for each in (*force, loss):
            each.zero_()
        if tapes:
            tapes.pop().zero()
        with wp.Tape() as tape:
            for t in range(steps):
                wp.launch(pull, len(pairs), [x[t], ends, rest], [force[t]], device=target)
                inputs = [x[t], v[t], force[t], thrust, t // (steps // KNOTS), side]
                wp.launch(move, len(start), inputs, [x[t + 1], v[t + 1]], device=target)
            wp.launch(add_misses, len(start), [x[steps], goal], [loss], device=target)
        tape.backward(loss)
        tapes.append(tape)

    return Run(run, lambda: np.append(thrust.grad.numpy(), rest.grad.numpy()))
