"""Heat leaves a plate through its edges, around patches that insulate. Multigrid preconditions the solver.

Each coarser matrix is `p.T @ a @ p`, where `p` interpolates from a grid of half the size. Jacobi's iterations
grow with the grid's side, and those of multigrid hardly do.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import luisa_lang as lc
from luisa_lang import sparse

DAMPING, SWEEPS = 0.8, 2  # of the smoother, which runs as often after the coarser levels as before them
COLORS = np.array([(8, 10, 30), (70, 20, 110), (190, 55, 80), (250, 150, 20), (255, 250, 190)])


def conductivity(p: lc.double2) -> Any:
    wave = lc.sin(17 * p.x + 3 * lc.sin(9 * p.y)) * lc.sin(15 * p.y + 2 * lc.sin(7 * p.x))
    return 1 - 0.98 * lc.smoothstep(0.2, 0.4, wave)


@lc.kernel
def add_conduction(a: sparse.Builder, heat: Any) -> None:
    """Finite differences. The nodes around the grid have a temperature of 0."""
    node, side = lc.dispatch_id().xy, lc.dispatch_size().x
    i, position = node.y * side + node.x, lc.double2(node + 1) / (side + 1)
    heat[i] = conductivity(position) ** 2 * lc.exp(-8 * lc.distance(position, lc.double2(0.45, 0.5)) ** 2)
    for step in (lc.int2(1, 0), lc.int2(-1, 0), lc.int2(0, 1), lc.int2(0, -1)):
        other = node + step
        weight = conductivity(lc.double2(node + other + 2) / (2 * side + 2)) * (side + 1) ** 2
        a[i, i] += weight
        if lc.all((other >= 0) & (other < side)):
            a[i, other.y * side + other.x] -= weight


@lc.kernel
def add_interpolation(p: sparse.Builder) -> None:
    """A thread for each coarse node, which reaches nine fine ones."""
    (x, y, _), side = lc.dispatch_id(), lc.dispatch_size().x
    for dy in range(3):
        for dx in range(3):
            weight = (2 - abs(dx - 1)) * (2 - abs(dy - 1)) / 4
            p[(2 * y + dy) * (2 * side + 1) + 2 * x + dx, y * side + x] += weight


def row_times(a: sparse.Matrix, i: Any, x: Any) -> Any:
    return sum(value * x[j] for j, value in a.row(i))


@lc.kernel
def start(diagonal: Any, b: Any, x: Any) -> None:
    """The first sweep, from zero."""
    i = lc.dispatch_id().x
    x[i] = DAMPING * b[i] / diagonal[i]


@lc.kernel(simd_width=1)
def smooth(a: sparse.Matrix, diagonal: Any, b: Any, x: Any, out: Any) -> None:
    i = lc.dispatch_id().x
    out[i] = x[i] + DAMPING * (b[i] - row_times(a, i, x)) / diagonal[i]


@lc.kernel(simd_width=1)
def multiply_add(start: Any, sign: float, a: sparse.Matrix, x: Any, out: Any) -> None:
    i = lc.dispatch_id().x
    out[i] = (0 if start is None else start[i]) + sign * row_times(a, i, x)


def v_cycle(a: sparse.Matrix, side: int, b: lc.Buffer[Any]) -> tuple[list[lc.Command], lc.Buffer[Any]]:
    """Commands that roughly solve `a @ x = b`, and that `x`. They are symmetric in `b`, as cg needs."""
    device, size, diagonal = a.device, side**2, a.diagonal()
    x, spare = (device.create_buffer(lc.f64, size) for _ in range(2))
    commands = [start(diagonal, b, x).dispatch(size)]
    for sweep in range(1, 2 * SWEEPS):
        if sweep == SWEEPS and side > 1:
            commands += correction(a, side, b, x, spare)
        commands.append(smooth(a, diagonal, b, x, spare).dispatch(size))
        x, spare = spare, x
    return commands, x


def correction(a: sparse.Matrix, side: int, b: Any, x: Any, residual: Any) -> list[lc.Command]:
    """Takes from `x` the smooth part of its error, which a coarser grid finds."""
    device, half = a.device, side // 2
    builder = sparse.Builder(device, (side**2, half**2), lc.f64, capacity=9 * half**2)
    device.run(add_interpolation(builder).dispatch(half, half))
    p, coarse_b = builder.build(), device.create_buffer(lc.f64, half**2)
    commands, coarse_x = v_cycle(p.T @ (a @ p), half, coarse_b)
    return [
        multiply_add(b, -1.0, a, x, residual).dispatch(side**2),
        multiply_add(None, 1.0, p.T, residual, coarse_b).dispatch(half**2),
        *commands,
        multiply_add(x, 1.0, p, coarse_x, x).dispatch(side**2),
    ]


@lc.kernel
def copy(source: Any, target: Any) -> None:
    target[lc.dispatch_id().x] = source[lc.dispatch_id().x]


class Multigrid:
    """A preconditioner for a matrix on a square grid, whose side is one less than a power of two."""

    def __init__(self, a: sparse.Matrix, side: int) -> None:
        self.device, self.b = a.device, a.device.create_buffer(lc.f64, side**2)
        self.commands, self.x = v_cycle(a, side, self.b)

    def __call__(self, residual: lc.Buffer[Any]) -> lc.Buffer[Any]:
        self.device.stream.submit(copy(residual, self.b).dispatch(len(self.b))).submit(self.commands)
        return self.x


def plate(device: lc.Device, side: int) -> tuple[sparse.Matrix, lc.Buffer[Any]]:
    builder = sparse.Builder(device, (side**2, side**2), lc.f64, capacity=5 * side**2)
    heat = device.create_buffer(lc.f64, side**2)
    device.run(add_conduction(builder, heat).dispatch(side, side))
    return builder.build(), heat


def solve(a: sparse.Matrix, heat: Any, preconditioner: Any) -> tuple[Any, int]:
    """The temperatures, and the iterations that they took."""
    counts = []
    x = sparse.cg(a, heat, preconditioner=preconditioner, callback=lambda count, _: counts.append(count))
    return x.numpy(), counts[-1]


def picture(temperatures: Any) -> Image.Image:
    """With lines of equal temperature."""
    level = temperatures / temperatures.max()
    colors = np.stack([np.interp(level, np.linspace(0, 1, len(COLORS)), part) for part in COLORS.T], -1)
    lines = np.cos(24 * np.pi * level) ** 16
    return Image.fromarray((colors * (1 - 0.35 * lines[..., None])).astype(np.uint8))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--device", type=lc.Device, default=lc.Device(), help="such as cpu, cuda or gpu")
    parser.add_argument("--levels", type=int, choices=range(1, 12), default=9, help="each doubles the side")
    parser.add_argument("--output", type=Path, default="multigrid.png", help="the temperatures")
    options = parser.parse_args()
    side = 2**options.levels - 1
    a, heat = plate(options.device, side)
    for name, preconditioner in (("Jacobi", sparse.jacobi(a)), ("Multigrid", Multigrid(a, side))):
        begun = time.perf_counter()
        temperatures, iterations = solve(a, heat, preconditioner)
        print(f"{name}: {iterations:,} iterations in {time.perf_counter() - begun:.2f} s, with compilation.")
    picture(temperatures.reshape(side, side)).save(options.output)
    print(f"Wrote {options.output}.")


if __name__ == "__main__":
    main()
