"""A stiff cloth falls on a ball, with large implicit time steps (Baraff and Witkin, 1998).

Each step assembles a sparse matrix of 3 by 3 blocks, and solves it by conjugate gradients, all on the device.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import trange

import luisa_lang as lc
from luisa_lang import sparse

STEP, STEPS_PER_FRAME = 1 / 240, 6
GRAVITY = lc.float3(0, -9.8, 0)
WIDTH, RADIUS, THICKNESS = 1.5, 0.3, 0.012  # the ball is at the origin
SPRINGS = {(0, 1): 1.0, (1, 0): 1.0, (1, 1): 0.01, (1, -1): 0.01, (0, 2): 0.02, (2, 0): 0.02}
"""Against stretching, shearing and bending: the stiffness for each step through the grid."""
STIFFNESS, CONTACT, FRICTION, DRAG = 400.0, 2e6, 2e3, 4.0  # for a mass of 1
EYE, LIGHT = lc.float3(1.3, 0.75, 1.75), lc.normalize(lc.float3(-0.3, 1, 0.7))


@lc.struct
class Spring:
    ends: lc.int2
    rest: lc.f32
    stiffness: lc.f32


@lc.kernel
def add_points(x: Any, v: Any, matrix: sparse.Builder, momentum: Any) -> None:
    """A point that is about to enter the ball is pushed out, and held back along the surface."""
    i = lc.dispatch_id().x
    block, force = lc.float3x3(1 + STEP * DRAG), lc.copy(GRAVITY)
    if lc.length(x[i] + STEP * v[i]) < RADIUS + THICKNESS:
        normal = lc.normalize(x[i])
        across = lc.outer(normal, normal)
        block += STEP**2 * CONTACT * across + STEP * FRICTION * (lc.float3x3(1) - across)
        force += CONTACT * (RADIUS + THICKNESS - lc.length(x[i])) * normal
    matrix[i, i] += block
    momentum[i] = v[i] + STEP * force


@lc.kernel
def add_springs(springs: Any, x: Any, matrix: sparse.Builder, momentum: Any) -> None:
    """A compressed spring gets no sideways stiffness, which keeps the matrix positive definite."""
    spring = springs[lc.dispatch_id().x]
    i, j = spring.ends
    length, direction = lc.distance(x[i], x[j]), lc.normalize(x[j] - x[i])
    along, tension = lc.outer(direction, direction), max(1 - spring.rest / length, 0)
    block = STEP**2 * spring.stiffness * (along + tension * (lc.float3x3(1) - along))
    impulse = STEP * spring.stiffness * (length - spring.rest) * direction
    for this, other, sign in ((i, j, 1), (j, i, -1)):
        matrix[this, this] += block
        matrix[this, other] -= block
        momentum[this] += sign * impulse


@lc.kernel
def move(x: Any, v: Any) -> None:
    x[lc.dispatch_id().x] += STEP * v[lc.dispatch_id().x]


class Cloth:
    def __init__(self, device: lc.Device, side: int) -> None:
        cells = np.indices((side, side)).reshape(2, -1).T
        across = (cells / (side - 1) - 0.5) * WIDTH + (0.03, 0.01)
        self.device, self.side = device, side
        self.x = device.from_numpy(np.insert(across, 1, RADIUS + 0.1, axis=1), lc.float3)
        self.v, self.momentum = (device.create_buffer(lc.float3, side**2) for _ in range(2))
        springs = [
            (
                (i, (cell + step) @ (side, 1)),
                np.hypot(*step) * WIDTH / (side - 1),
                share * STIFFNESS * side**2,
            )
            for i, cell in enumerate(cells)
            for step, share in SPRINGS.items()
            if all(0 <= k < side for k in cell + step)
        ]
        self.springs = device.from_numpy(np.array(springs, np.dtype(Spring)), Spring)
        self.builder = sparse.Builder(
            device, (side**2,) * 2, lc.float3x3, capacity=side**2 + 2 * len(springs)
        )

    def advance(self) -> None:
        stream, system = self.device.stream, (self.builder, self.momentum)
        stream.submit(add_points(self.x, self.v, *system).dispatch(len(self.x)))
        stream.submit(add_springs(self.springs, self.x, *system).dispatch(len(self.springs)))
        matrix = self.builder.build()
        self.v = sparse.cg(matrix, self.momentum, self.v, rtol=1e-3, preconditioner=sparse.jacobi(matrix))
        stream.submit(move(self.x, self.v).dispatch(len(self.x)))


@lc.kernel
def paint(mesh: lc.Mesh, side: int, image: Any) -> None:
    """Four rays for each pixel."""
    column, row = lc.dispatch_id().xy
    forward = lc.normalize(lc.float3(0, -0.12, 0) - EYE)
    right = lc.normalize(lc.cross(forward, lc.float3(0, 1, 0)))
    total = lc.float3()
    for k in range(4):
        x, y = (lc.float2(column + k % 2 / 2, row + k // 2 / 2) / len(image) - 0.5) * 0.72
        direction = lc.normalize(forward + x * right + y * lc.cross(forward, right))
        color = lc.float3(0.01, 0.012, 0.02)
        if (hit := mesh.trace_closest(EYE, direction)) is not None:
            i, j = divmod(hit.primitive // 2, side - 1)
            is_dark = (i * 12 // (side - 1) + j * 12 // (side - 1)) % 2
            normal = lc.faceforward(hit.normal, direction)
            is_lit = mesh.trace_closest(EYE + hit.t * direction + 2e-3 * normal, LIGHT) is None
            light = 0.25 * -lc.dot(normal, direction) + 0.7 * is_lit * max(lc.dot(normal, LIGHT), 0)
            color = light * lc.where(is_dark == 1, lc.float3(0.7, 0.06, 0.05), lc.float3(0.9, 0.85, 0.8))
        total += color / 4
    image[row, column] = lc.ubyte3(255 * lc.sqrt(total))


def picture(cloth: Cloth, size: int) -> Image.Image:
    side, image = cloth.side, cloth.device.create_buffer(lc.ubyte3, (size, size))
    first = np.arange(side**2).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    mesh = lc.Mesh(cloth.device, cloth.x, (first + np.array([0, 1, side, 1, side + 1, side])).reshape(-1, 3))
    cloth.device.run(paint(mesh, side, image).dispatch(size, size))
    return Image.fromarray(image.numpy())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--device", type=lc.Device, default=lc.Device(), help="such as cpu, cuda or gpu")
    parser.add_argument("--side", type=int, choices=(13, 25, 49, 97), default=49, help="in points")
    parser.add_argument("--frames", type=int, default=50, help="after the first")
    parser.add_argument("--size", type=int, default=384, help="of a picture")
    parser.add_argument("--output", type=Path, default="cloth.gif", help="an animated GIF or PNG")
    options = parser.parse_args()
    cloth = Cloth(options.device, options.side)
    frames = [picture(cloth, options.size)]
    for _ in trange(options.frames):
        for _ in range(STEPS_PER_FRAME):
            cloth.advance()
        frames.append(picture(cloth, options.size))
    frames[0].save(options.output, save_all=True, append_images=frames[1:], duration=30, loop=0)
    print(f"Wrote {options.output}.")


if __name__ == "__main__":
    main()
