"""Teaches a soft body to walk, by the gradient through a simulation on a sparse grid.

The body is made of material points, and its legs have four muscles. A small network drives those from a
clock and from the body's height. Run it with `python examples/crawler.py`; it needs matplotlib.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import trange

import luisa_lang as lc
from luisa_lang import fields as F

CELL, STEP, GRAVITY = 1 / 64, 0.001, 3.8
STIFFNESS, STRENGTH = 10.0, 4.0  # of the flesh, and of a muscle
FLOOR, FRICTION = 3, 0.6  # the floor's height is in cells
MUSCLES, WAVES, PACE = 4, 4, 20.0
STEPS_PER_DECISION = 10
LEARNING_RATE = 0.08


@lc.struct
class Point:
    position: lc.float2
    velocity: lc.float2
    affine: lc.float2x2  # the gradient of the velocity
    deformation: lc.float2x2
    muscle: lc.i32  # -1 in the back


def neighbours(position: lc.float2) -> Any:
    """The nine nodes around a point, each with its weight and its offset."""
    first = lc.int2(position / CELL - 0.5)
    inside = position / CELL - first
    weights = (0.5 * (1.5 - inside) ** 2, 0.75 - (inside - 1) ** 2, 0.5 * (inside - 0.5) ** 2)
    for i in (0, 1, 2):
        for j in (0, 1, 2):
            yield first + lc.int2(i, j), weights[i].x * weights[j].y, (lc.float2(i, j) - inside) * CELL


@lc.kernel
def decide(weights: Any, center: Any, time: lc.f32, tensions: Any) -> None:
    muscle = lc.dispatch_id().x
    total = weights[muscle, WAVES] + weights[muscle, WAVES + 1] * center[0].y * 5
    for wave in range(WAVES):
        total += weights[muscle, wave] * lc.sin(PACE * time + 2 * math.pi * wave / WAVES)
    tensions[muscle] = STRENGTH * lc.tanh(total)


@lc.kernel(fast_math=True)
def points_to_grid(points: Any, tensions: Any, grid: F.Field) -> None:
    """A node collects momentum in xy, and mass in z."""
    point = points[lc.dispatch_id().x]
    f = point.deformation
    rotation, volume = lc.polar_decompose(f)[0], lc.determinant(f)
    stress = 2 * STIFFNESS * (f - rotation) @ lc.transpose(f) + lc.float2x2(STIFFNESS * (volume - 1) * volume)
    if point.muscle >= 0:
        stress += tensions[point.muscle] * lc.outer(f[1], f[1])
    affine = point.affine - 4 * STEP / CELL**2 * stress
    for node, weight, offset in neighbours(point.position):
        grid[node] += weight * lc.float3(point.velocity + affine @ offset, 1)


@lc.kernel(fast_math=True)
def update_grid(grid: F.Field) -> None:
    node = lc.dispatch_id().xy
    velocity = grid[node].xy / (grid[node].z + 1e-6) - lc.float2(0, GRAVITY * STEP)
    if node.y < FLOOR and velocity.y < 0:
        speed = max(abs(velocity.x) + FRICTION * velocity.y, 0)
        velocity = lc.float2(math.copysign(speed, velocity.x), 0)
    grid[node].xy = velocity


@lc.kernel(fast_math=True)
def grid_to_points(grid: F.Field, points: Any) -> None:
    point, velocity, affine = points[lc.dispatch_id().x], lc.float2(), lc.float2x2()
    for node, weight, offset in neighbours(point.position):
        velocity += weight * grid[node].xy
        affine += 4 / CELL**2 * weight * lc.outer(grid[node].xy, offset)
    point.velocity, point.affine = velocity, affine
    point.position += STEP * velocity
    point.deformation = point.deformation + STEP * affine @ point.deformation


def body() -> Any:
    """A back on two legs. Each half of a leg is a muscle."""
    x, y = np.mgrid[:32, :20].reshape(2, -1)
    is_leg = (y < 11) & ((x < 8) | (x >= 24))
    points = np.zeros(len(x), Point)
    points["position"] = (np.stack([x, y], axis=1) + 0.5) * CELL / 2 + (1, FLOOR * CELL)
    points["deformation"] = np.eye(2)
    points["muscle"] = np.where(is_leg, x // 4 % 2 + x // 24 * 2, -1)
    return points[is_leg | (y >= 11)]


class World:
    """Its grid has 131,072 nodes, of which the body touches a few hundred."""

    def __init__(self, device: lc.Device) -> None:
        self.device, self.root, self.grid = device, F.Root(), F.field(lc.float3)
        self.root.pointer("ij", (256, 8)).dense("ij", 8).place(self.grid)
        self.root.allocate(device)
        self.points, self.center = device.from_numpy(body(), Point), device.create_buffer(lc.float2, 1)
        self.tensions = device.create_buffer(lc.f32, MUSCLES)
        self.weights = device.from_numpy(
            np.random.default_rng(0).normal(0, 0.05, (MUSCLES, WAVES + 2)), lc.f32
        )

    def find_center(self) -> None:
        count = len(self.points)
        lc.algorithms.sum(lc.patterns.map(lambda point: point.position / count, self.points), out=self.center)

    def advance(self, first: int, steps: int) -> None:
        stream, points, grid = self.device.stream, self.points, self.grid
        for step in range(first, first + steps):
            if step % STEPS_PER_DECISION == 0:
                self.find_center()
                stream.submit(
                    decide(self.weights, self.center, lc.f32(step * STEP), self.tensions).dispatch(MUSCLES)
                )
            self.root.deactivate_all(stream)
            stream.submit(points_to_grid(points, self.tensions, grid).dispatch(len(points)))
            stream.submit(update_grid(grid).dispatch(grid.active()))
            stream.submit(grid_to_points(grid, points).dispatch(len(points)))
        self.find_center()


def train(world: World, steps: int, iterations: int) -> list[float]:
    """By gradient ascent with momentum. Gives the distance that the body has walked in each iteration."""
    distances, momentum = [], np.zeros(world.weights.shape)
    for _ in trange(iterations):
        world.points.copy_from(body())
        with lc.Tape(checkpoints=True) as tape:
            world.advance(0, steps)
        gradient = tape.gradient(world.center, world.weights, seed=[(1, 0)]).numpy()
        momentum = 0.7 * momentum + gradient / np.linalg.norm(gradient)
        world.weights.copy_from(world.weights.numpy() + LEARNING_RATE * momentum)
        distances.append(float(world.center[0].x - body()["position"][:, 0].mean()))
    return distances


def plot(world: World, steps: int, distances: list[float], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(1, 1.3))
    left.plot(distances)
    left.set(xlabel="iteration", ylabel="distance walked")
    world.points.copy_from(body())
    for row in range(4):
        points = world.points.numpy()
        x, y = points["position"].T
        right.scatter(x, y - 0.22 * row, c=points["muscle"], s=2)
        right.axhline((FLOOR - 1) * CELL - 0.22 * row, color="gray", linewidth=0.5)
        world.advance(row * steps, steps)
    right.set(aspect="equal", yticks=[], title="the trained body, at equal times")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--device", type=lc.Device, default=lc.Device(), help="cpu or cuda")
    parser.add_argument("--steps", type=int, default=1000, help="of each walk")
    parser.add_argument("--iterations", type=int, default=25, help="of gradient ascent")
    parser.add_argument("--output", type=Path, default="crawler.png", help="the plot")
    options = parser.parse_args()
    if options.steps < 2 or options.iterations < 1:
        parser.error("--steps must be at least 2, and --iterations positive")
    world = World(options.device)
    distances = train(world, options.steps, options.iterations)
    plot(world, options.steps, distances, options.output)
    print(f"Wrote {options.output}. The distance went from {distances[0]:.3f} to {distances[-1]:.3f}.")


if __name__ == "__main__":
    main()
