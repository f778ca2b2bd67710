"""Hot smoke rises in a closed box, by the method of stable fluids (Stam, 1999).

The solver is plain NumPy, with one decorator. Run it with `python examples/smoke.py`.
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tqdm import trange

import luisa_lang as lc

Grid = NDArray[np.float32]  # by row and column, so y points down

U, V, SMOKE = range(3)  # the air's grids: its velocity to the right and down, in cells per step, and smoke
BUOYANCY = 2e-4  # in sides of the box per step squared
FADING = 0.997
SWEEPS = 40  # of Jacobi's method, in each step
STEPS_PER_FRAME = 4


def sample(grids: Grid, y: Grid, x: Grid) -> Grid:
    """Interpolates each of a stack of grids between the four cells around each point."""
    y, x = np.clip(y, 0, grids.shape[1] - 1.5), np.clip(x, 0, grids.shape[2] - 1.5)
    i, j = y.astype(np.int32), x.astype(np.int32)
    down, right = y - np.floor(y), x - np.floor(x)
    upper = (1 - right) * grids[:, i, j] + right * grids[:, i, j + 1]
    lower = (1 - right) * grids[:, i + 1, j] + right * grids[:, i + 1, j + 1]
    return (1 - down) * upper + down * lower


def project(u: Grid, v: Grid, pressure: Grid) -> None:
    """Makes the flow incompressible. The search for the pressure starts from that of the step before."""
    u[:, 0] = u[:, -1] = v[0] = v[-1] = 0
    outflow = (u[1:-1, 2:] - u[1:-1, :-2] + v[2:, 1:-1] - v[:-2, 1:-1]) / 2
    for _ in range(SWEEPS):
        around = pressure[:-2, 1:-1] + pressure[2:, 1:-1] + pressure[1:-1, :-2] + pressure[1:-1, 2:]
        pressure[1:-1, 1:-1] = (around - outflow) / 4
        pressure[0], pressure[-1] = pressure[1], pressure[-2]
        pressure[:, 0], pressure[:, -1] = pressure[:, 1], pressure[:, -2]
    u[:, 1:-1] -= (pressure[:, 2:] - pressure[:, :-2]) / 2
    v[1:-1] -= (pressure[2:] - pressure[:-2]) / 2


@lc.jit
def advance(air: Grid, pressure: Grid, steps: int) -> Grid:
    """Gives the air after these steps, and updates the pressure in place."""
    side = len(pressure)
    x = np.arange(side, dtype=np.float32)
    y = x[:, None]
    source = np.exp(-((x / side - 0.47) ** 2 + (y / side - 0.88) ** 2) / 0.04**2)
    for _ in range(steps):
        air = sample(air, y - air[V], x - air[U])  # each cell takes what was upstream a step ago
        air[SMOKE] = np.maximum(FADING * air[SMOKE], source)
        air[V] -= BUOYANCY * side * air[SMOKE]
        project(air[U], air[V], pressure)
    return air


def still_air(side: int) -> tuple[Grid, Grid]:
    return np.zeros((3, side, side), np.float32), np.zeros((side, side), np.float32)


def picture(smoke: Grid) -> Image.Image:
    """Thin smoke is blue, and thick smoke glows."""
    color = smoke.clip(0, 1)[..., None] ** (1.0, 0.8, 0.55) * (243, 226, 196) + (12, 14, 24)
    return Image.fromarray(color.astype(np.uint8))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--device", type=lc.Device, default=lc.Device(), help="such as cpu, cuda or gpu")
    parser.add_argument("--side", type=int, default=256, help="of the grid")
    parser.add_argument("--frames", type=int, default=100, help="after the first")
    parser.add_argument("--output", type=Path, default="smoke.gif", help="an animated GIF or PNG")
    options = parser.parse_args()
    if options.side < 4:
        parser.error("--side must be at least 4")
    advance_on_device = lc.jit(advance.py_func, device=options.device)
    air, pressure = still_air(options.side)
    frames = [picture(air[SMOKE])]
    for _ in trange(options.frames):
        air = advance_on_device(air, pressure, STEPS_PER_FRAME)
        frames.append(picture(air[SMOKE]))
    frames[0].save(options.output, save_all=True, append_images=frames[1:], duration=40, loop=0)
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()
