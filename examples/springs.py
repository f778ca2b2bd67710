"""Steers a soft sheet to a target: 1,000 steps of masses and springs, and a gradient through them all.

The only control is a thrust on its top edge. Run it with `python examples/springs.py`; it needs matplotlib.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import trange

import luisa_lang as lc

STEP, GRAVITY, STIFFNESS, DAMPING, FLOOR_STIFFNESS = 0.002, 2.0, 4000.0, 1.0, 2000.0
KNOTS = 20  # how often the thrust can change
LEARNING_RATE = 30
TARGET = (1.5, 0.8)  # how far the sheet should move


@lc.kernel(fast_math=True)
def pull(x: Any, ends: Any, rest: Any, force: Any) -> None:
    spring = lc.dispatch_id().x
    a, b = ends[spring]
    offset = x[b] - x[a]
    tension = offset * (STIFFNESS * (1 - rest[spring] / lc.length(offset)))
    lc.atomic_add(force, a, tension)
    lc.atomic_sub(force, b, tension)


@lc.kernel(fast_math=True)
def move(x: Any, v: Any, force: Any, thrust: Any, knot: int, side: int) -> None:
    i = lc.dispatch_id().x
    total = force[i] + (0, FLOOR_STIFFNESS * max(-x[i].y, 0) - GRAVITY)
    if i < side:
        total += thrust[knot]
    v[i] += STEP * (total - DAMPING * v[i])
    x[i] += STEP * v[i]
    force[i] = 0


@lc.kernel
def add_misses(x: Any, goal: Any, loss: Any) -> None:
    i = lc.dispatch_id().x
    lc.atomic_add(loss, 0, lc.length_squared(x[i] - goal[i]) / len(x))


def lattice(side: int) -> tuple[Any, Any, Any]:
    """The masses' positions, and the ends and lengths of the springs between neighbours."""
    numbers = np.arange(side * side).reshape(side, side)
    x = np.stack([numbers.ravel() % side, side - 1 - numbers.ravel() // side], axis=1).astype("f4") / 20
    neighbours = [
        (numbers[:-1], numbers[1:]),
        (numbers[:, :-1], numbers[:, 1:]),
        (numbers[:-1, :-1], numbers[1:, 1:]),
        (numbers[:-1, 1:], numbers[1:, :-1]),
    ]
    ends = np.concatenate([np.stack([a.ravel(), b.ravel()], axis=1) for a, b in neighbours]).astype(np.int32)
    return x, ends, np.linalg.norm(x[ends[:, 0]] - x[ends[:, 1]], axis=1)


class Sheet:
    def __init__(self, device: lc.Device, side: int) -> None:
        self.device, self.side, (self.start, ends, rest) = device, side, lattice(side)
        self.ends, self.rest = device.from_numpy(ends, lc.int2), device.from_numpy(rest)
        self.goal = device.from_numpy(self.start + TARGET, lc.float2)
        self.x, self.v, self.force = (device.create_buffer(lc.float2, len(self.start)) for _ in range(3))
        self.thrust, self.loss = device.create_buffer(lc.float2, KNOTS), device.create_buffer(lc.f32, 1)

    def reset(self) -> None:
        self.x.copy_from(self.start)
        self.v.fill(0)
        self.loss.fill(0)

    def advance(self, knot: int, steps: int) -> None:
        for _ in range(steps):
            self.device.stream.submit(pull(self.x, self.ends, self.rest, self.force).dispatch(len(self.ends)))
            self.device.stream.submit(
                move(self.x, self.v, self.force, self.thrust, knot, self.side).dispatch(len(self.x))
            )

    def simulate(self, steps: int) -> None:
        for knot in range(KNOTS):
            self.advance(knot, steps // KNOTS)
        self.device.run(add_misses(self.x, self.goal, self.loss).dispatch(len(self.x)))


def steer(sheet: Sheet, steps: int, iterations: int) -> list[float]:
    """By gradient descent with momentum. Gives the losses."""
    losses, momentum = [], np.zeros((KNOTS, 2))
    sheet.thrust.fill((0, GRAVITY * sheet.side))  # hovering: on the floor, lift would make no difference
    for _ in trange(iterations):
        sheet.reset()
        with lc.Tape(checkpoints=True) as tape:
            sheet.simulate(steps)
        momentum = 0.5 * momentum + tape.gradient(sheet.loss, sheet.thrust).numpy()
        sheet.thrust.copy_from(sheet.thrust.numpy() - LEARNING_RATE * momentum)
        losses.append(float(sheet.loss[0]))
    return losses


def plot(sheet: Sheet, steps: int, losses: list[float], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((11, 4), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(1, 1.6))
    left.semilogy(losses)
    left.set(xlabel="iteration", ylabel="mean squared miss")
    right.plot(*sheet.goal.numpy().T, "r+", label="target")
    sheet.reset()
    for knot in range(KNOTS):
        sheet.advance(knot, steps // KNOTS)
        if knot % 4 == 3:
            right.plot(
                *sheet.x.numpy()[sheet.ends.numpy()].T, color="C0", alpha=(knot + 1) / KNOTS, linewidth=0.7
            )
    right.set(aspect="equal", title="the sheet on its way")
    right.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--device", type=lc.Device, default=lc.Device(), help="such as cpu, cuda or gpu")
    parser.add_argument("--steps", type=int, default=1000, help=f"a multiple of {KNOTS}")
    parser.add_argument("--iterations", type=int, default=40, help="of gradient descent")
    parser.add_argument("--output", type=Path, default="springs.png", help="the plot")
    options = parser.parse_args()
    if options.steps < 1 or options.steps % KNOTS or options.iterations < 1:
        parser.error(f"--steps must be a positive multiple of {KNOTS}, and --iterations positive")
    sheet = Sheet(options.device, 6)
    losses = steer(sheet, options.steps, options.iterations)
    plot(sheet, options.steps, losses, options.output)
    print(f"Wrote {options.output}. The loss went from {losses[0]:.3g} to {losses[-1]:.3g}.")


if __name__ == "__main__":
    main()
