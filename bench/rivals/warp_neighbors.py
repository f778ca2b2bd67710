"""Warp's hash grid on the CPU, with its threads in the order of the cells."""

import math

import warp as wp

from bench.neighbors import SOFTENING
from bench.rivals import warp_kernels
from bench.rivals.warp_kernels import CPU, array
from bench.run import Run

wp.set_module_options(wp.get_module_options(warp_kernels))


@wp.kernel
def add_up_density(
    grid: wp.uint64, points: wp.array(dtype=wp.vec3), radius: float, out: wp.array(dtype=float)
):
    i = wp.hash_grid_point_id(grid, wp.tid())
    own, total = points[i], float(0)
    for j in wp.hash_grid_query(grid, own, radius):
        weight = wp.max(1.0 - wp.length_sq(points[j] - own) * (1.0 / (radius * radius)), 0.0)
        total += weight * weight * weight
    out[i] = total


@wp.kernel
def add_up_forces(
    grid: wp.uint64,
    points: wp.array(dtype=wp.vec3),
    radius: float,
    states: wp.array(dtype=wp.vec4),
    out: wp.array(dtype=wp.vec3),
):
    i = wp.hash_grid_point_id(grid, wp.tid())
    own, state, total = points[i], states[i], wp.vec3()
    for j in wp.hash_grid_query(grid, own, radius):
        offset = own - points[j]
        if wp.length_sq(offset) <= radius * radius:
            other, distance = states[j], wp.sqrt(wp.length_sq(offset) + SOFTENING)
            weight, change = 1.0 - distance * (1.0 / radius), other - state
            total += offset * ((state[3] + other[3]) * weight * weight / distance)
            total += wp.vec3(change[0], change[1], change[2]) * weight
    out[i] = total


def step(given, radius, states):
    side = math.ceil(1 / radius) + 2  # so that no two cells share a bucket
    grid, points = wp.HashGrid(side, side, side, CPU), array(given, wp.vec3)
    if states is None:
        kernel, arrays = add_up_density, [wp.zeros(len(given), float, CPU)]
    else:
        kernel, arrays = add_up_forces, [array(states, wp.vec4), wp.zeros(len(given), wp.vec3, CPU)]

    def launch():
        grid.build(points, radius)
        wp.launch(kernel, len(given), [grid.id, points, radius, *arrays], device=CPU)

    return Run(launch, arrays[-1].numpy)
