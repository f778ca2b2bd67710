"""Two blocks of water fall in a box, by the moving least squares material point method (Hu et al., 2018).

The kernels are the same for every layout. Run it with `python examples/mpm.py --layout sparse`.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import trange

import luisa_lang as lc
from luisa_lang import fields as F

LAYOUTS = ("dense", "sparse", "quantized")
BLOCK = 8  # grid nodes along a side of a sparse block
WALL = 3  # in nodes
GRAVITY, STIFFNESS = 9.8, 400.0
COURANT = 0.0128  # the time step, in cells
STEPS_PER_FRAME = 20


@lc.pytree
class Particles:
    position: F.Field  # in the unit cube
    velocity: F.Field
    gradient: F.Field  # of the velocity
    swelling: F.Field  # the volume's change, as a share of the volume at rest


def plain_particles(root: F.Root, count: int) -> Particles:
    fields = F.field(lc.float3), F.field(lc.float3), F.field(lc.float3x3), F.field(lc.f32)
    for field in fields:
        root.dense("i", count).place(field)
    return Particles(*fields)


def quantized_particles(root: F.Root, count: int) -> Particles:
    """32 bytes each, instead of 64."""
    position = F.field(F.quant.fixed(21, 1.0, signed=False), components=3)
    velocity = F.field(F.quant.float(exp=7, frac=19), components=3)
    gradient = F.field(F.quant.float(exp=5, frac=9), components=(3, 3))
    swelling = F.field(F.quant.fixed(24, 4.0))
    words = [
        F.BitpackedFields(64).place(position),
        F.BitpackedFields(64).place(velocity, shared_exponent=True),
        *(F.BitpackedFields(32).place(gradient.component(k), shared_exponent=True) for k in range(3)),
        F.BitpackedFields(32).place(swelling),
    ]
    for word in words:
        root.dense("i", count).place(word)
    return Particles(position, velocity, gradient, swelling)


def neighbours(position: lc.float3, side: int) -> Any:
    """The 27 nodes around a particle, each with its weight and its offset in cells."""
    first = lc.int3(position * side - 0.5)
    inside = position * side - first
    weights = (0.5 * (1.5 - inside) ** 2, 0.75 - (inside - 1) ** 2, 0.5 * (inside - 0.5) ** 2)
    for i in range(3):
        for j in range(3):
            for k in range(3):
                step = lc.int3(i, j, k)
                yield first + step, weights[i].x * weights[j].y * weights[k].z, step - inside


@lc.kernel
def clear(grid: F.Field) -> None:
    grid[lc.dispatch_id()] = 0


@lc.kernel(fast_math=True)
def particles_to_grid(particles: Particles, grid: F.Field) -> None:
    """A node collects momentum in xyz, and mass in w. Each particle has a mass of 1."""
    p, side = lc.dispatch_id().x, len(grid)
    pressure = lc.float3x3(-4 * COURANT * STIFFNESS * particles.swelling[p])
    affine, velocity = pressure + particles.gradient[p] * (1 / side), lc.copy(particles.velocity[p])
    for node, weight, offset in neighbours(particles.position[p], side):
        lc.atomic_add(grid, node, weight * lc.float4(velocity + affine @ offset, 1))


@lc.kernel(fast_math=True)
def update_grid(grid: F.Field) -> None:
    """Momentum becomes velocity."""
    node, side = lc.dispatch_id(), len(grid)
    held = lc.copy(grid[node])
    if held.w > 0:
        velocity = held.xyz / held.w - lc.float3(0, GRAVITY * COURANT / side, 0)
        is_blocked = (node < WALL) & (velocity < 0) | (node >= side - WALL) & (velocity > 0)
        grid[node] = lc.float4(lc.where(is_blocked, 0, velocity), held.w)


@lc.kernel(fast_math=True)
def grid_to_particles(particles: Particles, grid: F.Field) -> None:
    p, side = lc.dispatch_id().x, len(grid)
    velocity, gradient = lc.float3(), lc.float3x3()
    for node, weight, offset in neighbours(particles.position[p], side):
        share = weight * grid[node].xyz
        velocity += share
        gradient += lc.outer(share, 4 * side * offset)
    step = COURANT / side
    particles.velocity[p], particles.gradient[p] = velocity, gradient
    particles.position[p] += step * velocity
    particles.swelling[p] += step * lc.matrix_trace(gradient) * (1 + particles.swelling[p])


def two_blocks(count: int) -> Any:
    corners = np.array([[0.15, 0.3, 0.3], [0.5, 0.55, 0.4]])
    return np.random.default_rng(0).random((count, 3)) * 0.3 + corners[np.arange(count) * 2 // count]


class Water:
    def __init__(self, device: lc.Device, layout: str, count: int, side: int) -> None:
        self.device, self.particle_root, self.grid_root = device, F.Root(), F.Root()
        make = quantized_particles if layout == "quantized" else plain_particles
        self.particles, grid = make(self.particle_root, count), F.field(lc.float4)
        if layout == "sparse":
            self.grid_root.pointer("ijk", side // BLOCK).dense("ijk", BLOCK).place(grid)
        else:
            self.grid_root.dense("ijk", side).place(grid)
        self.particle_root.allocate(device)
        self.grid_root.allocate(device)
        self.particles.position.copy_from(two_blocks(count))
        self.step = [
            clear(grid).dispatch(grid.active()),
            particles_to_grid(self.particles, grid).dispatch(count),
            update_grid(grid).dispatch(grid.active()),
            grid_to_particles(self.particles, grid).dispatch(count),
        ]

    def advance(self, steps: int = STEPS_PER_FRAME) -> None:
        self.grid_root.deactivate_all(self.device.stream)  # lets go of the blocks that the water has left
        self.device.run(self.step * steps)


def picture(water: Water, size: int) -> Image.Image:
    """From the front. More water looks darker, and fast water white."""
    x, y, _ = water.particles.position.numpy().T
    speed = np.linalg.norm(water.particles.velocity.numpy(), axis=1)
    depth, fast = (np.histogram2d(1 - y, x, size, [(0, 1)] * 2, weights=w)[0] for w in (None, speed))
    foam = np.clip(fast / np.maximum(depth, 1) / 4, 0, 1)[..., None]
    cover = 1 - np.exp(-depth * size**2 / len(x) / 3)[..., None]
    color = (1 - foam) * (20, 90, 200) + foam * (190, 230, 255)
    return Image.fromarray(((1 - cover) * (12, 14, 24) + cover * color).astype(np.uint8))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--layout", choices=LAYOUTS, default="dense", help="of the grid and the particles")
    parser.add_argument("--device", type=lc.Device, default=lc.Device(), help="such as cpu, cuda or gpu")
    parser.add_argument("--side", type=int, choices=(16, 32, 64, 128, 256), default=64, help="of the grid")
    parser.add_argument("--frames", type=int, default=100, help="after the first")
    parser.add_argument("--output", type=Path, default="mpm.gif", help="an animated GIF or PNG")
    options = parser.parse_args()
    water = Water(options.device, options.layout, options.side**3 // 4, options.side)
    frames = [picture(water, 4 * options.side)]
    for _ in trange(options.frames):
        water.advance(STEPS_PER_FRAME * options.side // 32)
        frames.append(picture(water, 4 * options.side))
    frames[0].save(options.output, save_all=True, append_images=frames[1:], duration=30, loop=0)
    sizes = f"particles take {water.particle_root.nbytes:,} bytes, and the grid {water.grid_root.nbytes:,}"
    print(f"Wrote {options.output}. The {sizes}.")


if __name__ == "__main__":
    main()
