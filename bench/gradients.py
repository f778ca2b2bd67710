"""What a gradient costs beside the run itself, and beside Taichi's and Warp's."""

import importlib

import numpy as np

import luisa_lang as lc
from bench.run import Run
from bench.timing import best_times
from bench.workloads import black_scholes, nbody
from examples import springs

SHEETS = {"cpu": [(6, 1000), (128, 400)], "cuda": [(6, 1000), (512, 400)]}
"""Masses along a side, and steps. Given longer, a large sheet buckles, and rounding decides its gradient."""
MEMORY_STEPS = (1000, 16_000)


def with_and_without(device, run, loss, sources, seed=None, reset=lambda: None, checkpoints=False):
    """The result is the gradients."""
    last = []

    def both():
        last.clear()
        with lc.Tape(checkpoints) as tape:
            run()
        last.extend(tape.gradient(loss, sources, seed))

    def result():
        return np.concatenate([gradient.numpy().ravel() for gradient in last])

    return Run(both, result, device.synchronize, reset), Run(run, wait=device.synchronize, reset=reset)


def option_prices(device, size):
    """Of the calls and the puts, by all three inputs."""
    columns = [*map(device.from_numpy, black_scholes.inputs(size))]
    prices = [device.create_buffer(lc.f32, size) for _ in range(2)]
    seeds = [device.from_numpy(np.full(size, weight, "f4")) for weight in (1, 0.5)]

    def run():
        device.stream.submit(black_scholes.black_scholes(*columns, *prices).dispatch(size))

    return with_and_without(device, run, prices, columns, seeds)


def accelerations(device, size):
    """By every position and mass."""
    bodies, out = device.from_numpy(*nbody.inputs(size), lc.float4), device.create_buffer(lc.float3, size)
    seed = device.from_numpy(np.random.default_rng(3).random((size, 3)), lc.float3)
    return with_and_without(
        device, lambda: device.stream.submit(nbody.nbody(bodies, out).dispatch(size)), out, [bodies], seed
    )


def sheet(device, side, steps, checkpoints=False):
    """By the thrust and every spring's length."""
    own = springs.Sheet(device, side)
    sources = [own.thrust, own.rest]
    return with_and_without(
        device, lambda: own.simulate(steps), own.loss, sources, None, own.reset, checkpoints
    )


def sheet_beside(package, target, side, steps):
    """Seconds, once both have given the same gradient. Taichi needs a process to itself."""
    rival = importlib.import_module(f"bench.rivals.{package}_springs").gradient(target, side, steps)
    runs = [sheet(lc.Device(target), side, steps)[0], rival]
    for run in runs:
        run.reset()
        run.repeat(1)
    ours, theirs = (run.result() for run in runs)
    assert np.linalg.norm(ours - theirs) < 0.02 * np.linalg.norm(theirs), "the gradients differ"
    return best_times(runs, turns=3)


def tape_bytes(device, steps):
    own = springs.Sheet(device, 32)
    own.reset()
    with lc.Tape(checkpoints=True) as tape:
        own.simulate(steps)
    tape.gradient(own.loss, own.thrust)
    return tape.nbytes
