"""The neighbour step of a particle fluid: build a grid, and add up each particle's density or its forces.

`python -m bench.neighbors cuda` prints the times beside Taichi's, without pytest.
"""

import functools
import itertools
import math
import sys

import numba
import numpy as np

import luisa_lang as lc
from bench.run import Array, Run, Tolerance, uniform
from bench.timing import best_times

COUNTS = 100_000, 1_000_000
ORDERS = "coherent", "shuffled"
PASSES = "density", "forces"
NEIGHBORS = 30  # on average
SOFTENING = 1e-12
STEPS = {"cpu": 1, "cuda": 20}  # between two waits


def particles(count: int, order: str) -> tuple[Array, float]:
    """In the unit cube, and the radius. Coherent ones lie in memory as if they had been poured in layers."""
    points, radius = uniform(0, 0, 1, (count, 3)), (NEIGHBORS / count / (4 / 3 * math.pi)) ** (1 / 3)
    if order == "coherent":
        points = points[np.lexsort((points // (2 * radius)).T)]
    return points, radius


@lc.kernel(fast_math=True, checked=False)
def add_up_density(grid, points, radius, density):
    i = grid.order[lc.dispatch_id().x]
    own, total = lc.copy(points[i]), lc.f32(0)
    for j in grid.neighbors(own, radius):
        weight = 1 - lc.length_squared(points[j] - own) * (1 / radius**2)
        total += weight * weight * weight
    density[i] = total


@lc.kernel(fast_math=True, checked=False)
def add_up_forces(grid, points, radius, states, forces):
    """Pressure and viscosity. A state is a velocity and a pressure."""
    i = grid.order[lc.dispatch_id().x]
    own, state, total = lc.copy(points[i]), lc.copy(states[i]), lc.float3()
    for j in grid.neighbors(own, radius):
        offset, other = own - points[j], states[j]
        distance = lc.sqrt(lc.length_squared(offset) + SOFTENING)
        weight = 1 - distance * (1 / radius)
        total += (
            offset * ((state.w + other.w) * weight * weight / distance) + (other.xyz - state.xyz) * weight
        )
    forces[i] = total


def with_luisa(device: lc.Device, given: Array, radius: float, states: Array | None) -> Run:
    points = device.from_numpy(given, lc.float3)
    grid, out = lc.HashGrid(device, points, radius), device.create_buffer(lc.f32, len(given))
    if states is None:
        bound = add_up_density(grid, points, lc.f32(radius), out)
    else:
        out = device.create_buffer(lc.float3, len(given))
        bound = add_up_forces(grid, points, lc.f32(radius), device.from_numpy(states, lc.float4), out)
    command = bound.dispatch(len(points))

    def step() -> None:
        grid.rebuild(points)
        device.stream.submit(command)

    return Run(step, out.numpy, device.synchronize)


def beside(rival: str, target: str, name: str, count: int, order: str) -> list[float]:
    """Our seconds for a step, and those of the rival's best version. Beside Warp we have its one thread."""
    given = *particles(count, order), uniform(1, 0, 1, (count, 4)) if name == "forces" else None
    if rival == "Warp":
        from bench.rivals import warp_neighbors

        numba.set_num_threads(1)
        theirs = [warp_neighbors.step(*given)]
    else:
        from bench.rivals import taichi_neighbors

        theirs = taichi_neighbors.steps(target, *given)
    runs, steps = [with_luisa(lc.Device(target), *given), *theirs], STEPS[target]
    for run in runs:
        run.repeat(2)  # CUDA's graph is recorded meanwhile
        Tolerance(1e-3).check(run.result(), runs[0].result(), f"{name} against {rival}'s")
    ours, *others = best_times([Run(functools.partial(run.repeat, steps)) for run in runs], turns=3)
    return [ours / steps, min(others) / steps]


def main(target: str) -> None:
    for name, count, order in itertools.product(PASSES, COUNTS, ORDERS):
        ours, theirs = (1e3 * seconds for seconds in beside("Taichi", target, name, count, order))
        print(
            f"{name}, {count:,} {order} points: {ours:.3f} ms, Taichi {theirs:.3f} ms, {theirs / ours:.2f}x"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
