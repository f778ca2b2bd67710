"""`examples/mpm.py` in Taichi, written as its own examples are."""

import os

import numpy as np

from bench.run import Run
from examples.mpm import BLOCK, COURANT, GRAVITY, STIFFNESS, WALL, two_blocks

os.environ["TI_SKIP_VERSION_CHECK"] = "ON"  # or it reports to its makers' server

import taichi as ti


def water(target, layout, count, side, steps):
    ti.init(getattr(ti, target), fast_math=True, offline_cache=False, enable_fallback=False)
    position, velocity = (ti.Vector.field(3, ti.f32, count) for _ in range(2))
    gradient, swelling = ti.Matrix.field(3, 3, ti.f32, count), ti.field(ti.f32, count)
    grid, blocks = ti.Vector.field(4, ti.f32), None
    if layout == "sparse":
        blocks = ti.root.pointer(ti.ijk, side // BLOCK)
        blocks.dense(ti.ijk, BLOCK).place(grid)
    else:
        ti.root.dense(ti.ijk, side).place(grid)
    step = COURANT / side

    @ti.func
    def spline(at):
        first = int(at * side - 0.5)
        inside = at * side - first
        return first, inside, 0.5 * (1.5 - inside) ** 2, 0.75 - (inside - 1) ** 2, 0.5 * (inside - 0.5) ** 2

    @ti.kernel
    def substep():
        for node in ti.grouped(grid):
            grid[node] = 0
        for p in position:
            first, inside, low, middle, high = spline(position[p])
            weights = [low, middle, high]
            pressure = ti.Matrix.identity(ti.f32, 3) * (-4 * COURANT * STIFFNESS * swelling[p])
            affine, own = pressure + gradient[p] / side, velocity[p]
            for i, j, k in ti.static(ti.ndrange(3, 3, 3)):
                momentum = own + affine @ (ti.Vector([i, j, k]) - inside)
                weight = weights[i].x * weights[j].y * weights[k].z
                grid[first + ti.Vector([i, j, k])] += weight * ti.math.vec4(momentum, 1)
        for node in ti.grouped(grid):
            held = grid[node]
            if held.w > 0:
                moving = held.xyz / held.w - ti.Vector([0, GRAVITY * step, 0])
                is_blocked = (node < WALL) & (moving < 0) | (node >= side - WALL) & (moving > 0)
                grid[node] = ti.math.vec4(ti.select(is_blocked, 0, moving), held.w)
        for p in position:
            first, inside, low, middle, high = spline(position[p])
            weights = [low, middle, high]
            total, slope = ti.Vector.zero(ti.f32, 3), ti.Matrix.zero(ti.f32, 3, 3)
            for i, j, k in ti.static(ti.ndrange(3, 3, 3)):
                share = weights[i].x * weights[j].y * weights[k].z * grid[first + ti.Vector([i, j, k])].xyz
                total += share
                slope += share.outer_product(4 * side * (ti.Vector([i, j, k]) - inside))
            velocity[p], gradient[p] = total, slope
            position[p] = position[p] + step * total  # `+=` would be atomic
            swelling[p] = swelling[p] + step * slope.trace() * (1 + swelling[p])

    def advance():
        if blocks:
            blocks.deactivate_all()
        for _ in range(steps):
            substep()

    position.from_numpy(two_blocks(count).astype(np.float32))
    return Run(advance, lambda: np.hstack([position.to_numpy(), velocity.to_numpy()]), ti.sync)
