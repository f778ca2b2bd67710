"""A block of water falls on a ring, as a position-based fluid (Macklin and Müller, 2013).

An `lc.HashGrid` finds each particle's neighbours, and the ring is an `lc.Mesh`. Lengths are in units of the
particles' spacing at rest. Run it with `python examples/fluid.py`.
"""

import argparse
import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import trange

import luisa_lang as lc

REACH = 2.0  # of the smoothing kernel
SIZE = 0.5  # a particle's radius, where it meets a solid
GRAVITY = 0.012  # in each step, squared
SOFTNESS, VISCOSITY = 0.5, 0.03
ITERATIONS, STEPS_PER_FRAME = 3, 4


def weight(offset: Any) -> Any:
    return (1 - lc.length(offset) / REACH) ** 3


REST_DENSITY = sum(max(1 - math.hypot(*at) / REACH, 0) ** 3 for at in itertools.product((-1, 0, 1), repeat=3))


def slope(offset: Any) -> Any:
    """The gradient of `weight`, relative to the density at rest."""
    distance = lc.length(offset)
    return offset * (-3 / REACH / REST_DENSITY * (1 - distance / REACH) ** 2 / lc.max(distance, 1e-6))


@lc.kernel
def predict(positions: Any, velocities: Any, guesses: Any) -> None:
    i = lc.dispatch_id().x
    guesses[i] = positions[i] + velocities[i] - lc.float3(0, GRAVITY, 0)


@lc.kernel(fast_math=True)
def find_pressures(grid: lc.HashGrid, guesses: Any, pressures: Any) -> None:
    i = grid.order[lc.dispatch_id().x]
    density, own, squares = lc.f32(0), lc.float3(), lc.f32(SOFTNESS)
    for j in grid.neighbors(guesses[i]):
        offset = guesses[i] - guesses[j]
        density += weight(offset)
        own += slope(offset)
        squares += lc.length_squared(slope(offset))
    pressures[i] = lc.max(density / REST_DENSITY - 1, 0) / (squares + lc.length_squared(own))


@lc.kernel(fast_math=True)
def spread(grid: lc.HashGrid, guesses: Any, pressures: Any, moved: Any) -> None:
    i = grid.order[lc.dispatch_id().x]
    position = lc.copy(guesses[i])
    for j in grid.neighbors(guesses[i]):
        position -= (pressures[i] + pressures[j]) * slope(guesses[i] - guesses[j])
    moved[i] = position


@lc.kernel
def collide(solid: lc.Mesh, tank: lc.float3, moved: Any, guesses: Any) -> None:
    """No particle gets deeper into the solid in one step than the search goes."""
    i = lc.dispatch_id().x
    position = lc.copy(moved[i])
    if (nearest := solid.closest_point(position, 4 * SIZE)) is not None and nearest.distance > 0:
        side = -1 if solid.contains(position) else 1
        if side * nearest.distance < SIZE:
            position = nearest.position + (position - nearest.position) * (side * SIZE / nearest.distance)
    margin = SIZE + 0.01 * lc.Random(0, i).uniform()  # or particles would meet in one point of an edge
    guesses[i] = lc.clamp(position, margin, tank - margin)


@lc.kernel(fast_math=True)
def find_velocities(grid: lc.HashGrid, positions: Any, guesses: Any, velocities: Any) -> None:
    """Each is drawn towards those of its neighbours."""
    i = grid.order[lc.dispatch_id().x]
    own, pull = guesses[i] - positions[i], lc.float3()
    for j in grid.neighbors(guesses[i]):
        pull += (guesses[j] - positions[j] - own) * lc.sqrt(lc.abs(weight(guesses[i] - guesses[j])))
    velocities[i] = own + VISCOSITY * pull


def ring(device: lc.Device, side: int) -> lc.Mesh:
    s, t = np.meshgrid(*(np.arange(count) * math.tau / count for count in (96, 48)), indexing="ij")
    around = 0.55 + 0.2 * np.cos(t)
    x, y, z = around * np.cos(s), 0.2 * np.sin(t), around * np.sin(s)
    vertices = np.stack([1.5 + 0.94 * x - 0.34 * y, 0.6 + 0.34 * x + 0.94 * y, 1 + z], -1) * side
    numbers = np.arange(s.size).reshape(s.shape)
    quads = np.stack([np.roll(numbers, shift, (0, 1)) for shift in ((0, 0), (0, 1), (1, 1), (1, 0))], -1)
    return lc.Mesh(device, vertices.reshape(-1, 3), quads[..., [0, 1, 2, 0, 2, 3]].reshape(-1, 3))


class Fluid:
    """It starts as a cube with `side` particles along each edge."""

    def __init__(self, device: lc.Device, side: int) -> None:
        self.device, self.side, self.solid = device, side, ring(device, side)
        start = np.indices((side,) * 3).reshape(3, -1).T + np.array([1.1, 1.1, 0.5]) * side
        self.positions, self.guesses, self.moved = (device.from_numpy(start, lc.float3) for _ in range(3))
        self.velocities = device.create_buffer(lc.float3, len(start))
        self.pressures = device.create_buffer(lc.f32, len(start))
        self.grid, self.tank = lc.HashGrid(device, self.positions, REACH), lc.float3(3, 4, 2) * side

    def step(self) -> None:
        grid, guesses = self.grid, self.guesses
        self._launch(predict(self.positions, self.velocities, guesses))
        for _ in range(ITERATIONS):
            grid.rebuild(guesses)
            self._launch(find_pressures(grid, guesses, self.pressures))
            self._launch(spread(grid, guesses, self.pressures, self.moved))
            self._launch(collide(self.solid, self.tank, self.moved, guesses))
        grid.rebuild(guesses)
        self._launch(find_velocities(grid, self.positions, guesses, self.velocities))
        self.positions, self.guesses = guesses, self.positions

    def _launch(self, bound: lc.BoundKernel) -> None:
        self.device.stream.submit(bound.dispatch(len(self.positions)))


@lc.kernel
def draw(solid: lc.Mesh, boxes: lc.Bvh, velocities: Any, side: lc.f32, image: Any) -> None:
    """Each particle is the ball in its box. Fast water looks white."""
    (x, y), (height, width) = lc.dispatch_id().xy, image.shape
    eye, forward = lc.float3(1.5, 2.3, 4.6) * side, lc.normalize(lc.float3(0, -0.47, -1))
    across = lc.float3(x - width / 2, 0, 0) + lc.cross(forward, lc.float3(1, 0, 0)) * (y - height / 2)
    ray = lc.normalize(forward + across * (0.95 / width))
    depth, normal, color = lc.f32(math.inf), lc.float3(0, 1, 0), lc.float3(0.05, 0.055, 0.09)
    if (hit := solid.trace_closest(eye, ray)) is not None:
        depth, normal, color = hit.t, lc.copy(hit.normal), lc.float3(0.95, 0.6, 0.2)
    for i in boxes.along(eye, ray, 0, depth):
        centre, radius = (boxes.lower[i] + boxes.upper[i]) / 2, (boxes.upper[i].x - boxes.lower[i].x) / 2
        along = lc.dot(centre - eye, ray)
        inside = radius**2 - lc.length_squared(eye + along * ray - centre)
        if inside > 0 and (t := along - lc.sqrt(inside)) < depth:
            foam = lc.saturate(lc.length_squared(velocities[i]) / (4 * GRAVITY * side))
            depth, normal = t, (eye + t * ray - centre) / radius
            color = lc.lerp(lc.float3(0.08, 0.38, 0.85), lc.float3(0.75, 0.92, 1), foam)
    image[y, x] = 255 * color * (0.35 + 0.65 * lc.saturate(lc.dot(normal, lc.float3(-0.36, 0.8, 0.48))))


def picture(fluid: Fluid, width: int) -> Image.Image:
    device, positions = fluid.device, fluid.positions.numpy()
    boxes = lc.Bvh(device, positions - 1.3 * SIZE, positions + 1.3 * SIZE)
    image = device.create_buffer(lc.ubyte3, (height := width * 3 // 4, width))
    device.run(draw(fluid.solid, boxes, fluid.velocities, lc.f32(fluid.side), image).dispatch(width, height))
    return Image.fromarray(image.numpy())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--device", type=lc.Device, default=lc.Device(), help="such as cpu, cuda or gpu")
    parser.add_argument("--side", type=int, default=32, help="particles along an edge of the block")
    parser.add_argument("--frames", type=int, default=80, help="after the first")
    parser.add_argument("--width", type=int, default=640, help="in pixels")
    parser.add_argument("--output", type=Path, default="fluid.gif", help="an animated GIF or PNG")
    options = parser.parse_args()
    fluid = Fluid(options.device, options.side)
    frames = [picture(fluid, options.width)]
    for _ in trange(options.frames):
        for _ in range(STEPS_PER_FRAME):
            fluid.step()
        frames.append(picture(fluid, options.width))
    frames[0].save(options.output, save_all=True, append_images=frames[1:], duration=40, loop=0)
    print(f"Wrote {options.output}, of {len(fluid.positions):,} particles.")


if __name__ == "__main__":
    main()
