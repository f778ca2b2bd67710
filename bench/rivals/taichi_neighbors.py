"""A counting sort in Taichi, on a dense grid that just covers the points.

A step is one kernel. It sorts copies of the particles, and reads three cells as one run.
"""

import functools
import math
import os

from bench.neighbors import SOFTENING
from bench.run import Run

os.environ["TI_SKIP_VERSION_CHECK"] = "ON"  # or it reports to its makers' server

import taichi as ti


def steps(target, given, radius, given_states):
    """One version skips the points that are too far, and the other gives them a weight of zero."""
    ti.init(getattr(ti, target), fast_math=True, offline_cache=False, enable_fallback=False)
    count, side = len(given), math.ceil(1 / radius) + 2  # with an empty border
    points, in_order = (ti.Vector.field(3, ti.f32, count) for _ in range(2))
    states, states_in_order = (ti.Vector.field(4, ti.f32, count) for _ in range(2))
    ranks, order, has_forces = ti.field(ti.i32, count), ti.field(ti.i32, count), given_states is not None
    out = ti.Vector.field(3, ti.f32, count) if has_forces else ti.field(ti.f32, count)
    starts, rows, planes = (ti.field(ti.i32, side**power) for power in (3, 2, 1))

    @ti.func
    def cell_of(point):
        cell = int(point * (1 / radius)) + 1
        return (cell.z * side + cell.y) * side + cell.x

    @ti.func
    def sum_of(counts, line):
        total = 0
        for k in range(side):
            total += counts[line * side + k]
        return total

    @ti.func
    def scan(counts, line, first):
        total = first
        for k in range(side):
            amount = counts[line * side + k]
            counts[line * side + k] = total
            total += amount

    @ti.func
    def effect(offset, state, slot):
        if ti.static(has_forces):
            other, distance = states_in_order[slot], ti.sqrt(offset.norm_sqr() + SOFTENING)
            weight = ti.max(1 - distance * (1 / radius), 0)
            return (
                offset * ((state.w + other.w) * weight * weight / distance) + (other.xyz - state.xyz) * weight
            )
        return ti.max(1 - offset.norm_sqr() * (1 / radius**2), 0) ** 3

    @ti.kernel
    def step(skips: ti.template()):
        for cell in starts:
            starts[cell] = 0
        for i in points:
            ranks[i] = ti.atomic_add(starts[cell_of(points[i])], 1)
        for row in rows:
            rows[row] = sum_of(starts, row)
        for plane in planes:
            planes[plane] = sum_of(rows, plane)
        for _ in range(1):
            scan(planes, 0, 0)
        for plane in planes:
            scan(rows, plane, planes[plane])
        for row in rows:
            scan(starts, row, rows[row])
        for i in points:
            slot = starts[cell_of(points[i])] + ranks[i]
            order[slot], in_order[slot] = i, points[i]
            if ti.static(has_forces):
                states_in_order[slot] = states[i]
        for slot in in_order:
            own, state, total = in_order[slot], states_in_order[slot], ti.zero(out[0])
            cell = cell_of(own)
            for z, y in ti.static(ti.ndrange((-1, 2), (-1, 2))):
                middle = cell + (z * side + y) * side
                for other in range(starts[middle - 1], starts[middle + 2]):
                    offset = own - in_order[other]
                    if ti.static(not skips) or offset.norm_sqr() <= radius**2:
                        total += effect(offset, state, other)
            out[order[slot]] = total

    points.from_numpy(given)
    if has_forces:
        states.from_numpy(given_states)
    return [Run(functools.partial(step, skips), out.to_numpy, ti.sync) for skips in (False, True)]
