"""The heat equation on a Dask cluster: each task runs a stencil kernel on one chunk of the plate.

Run it with `python examples/heat_dask.py`, which starts worker processes on this machine,
or add `--scheduler tcp://HOST:8786` to use a cluster. It needs `luisa-lang[dask]`, on the workers too.
"""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from numpy.typing import NDArray

import luisa_lang as lc

Plate = NDArray[np.float32]

RATE = 0.2  # the explicit scheme is stable up to 0.25


@lc.kernel
def diffuse(new: lc.Buffer[lc.f32], old: lc.Buffer[lc.f32]) -> None:
    """One step for the inner cells. The border keeps its temperature."""
    row, column = lc.dispatch_id().y + 1, lc.dispatch_id().x + 1
    around = old[row - 1, column] + old[row + 1, column] + old[row, column - 1] + old[row, column + 1]
    new[row, column] = old[row, column] + RATE * (around - 4 * old[row, column])


def advance(plate: Plate, steps: int, device_name: str) -> Plate:
    """In one process. It serves for a chunk too: a false border spoils one more ring of cells a step."""
    device = lc.Device(device_name)
    old, new = device.from_numpy(plate), device.from_numpy(plate)
    height, width = (max(length - 2, 0) for length in plate.shape)
    for _ in range(steps):
        device.stream.submit(diffuse(new, old).dispatch(width, height))
        old, new = new, old
    return old.numpy()


def advance_in_chunks(plate: Plate, steps: int, device_name: str, chunk: int, halo: int) -> Any:
    """As a Dask array. Neighbouring chunks exchange `halo` rings of cells every `halo` steps."""
    chunks = da.from_array(plate, chunks=chunk)
    for done in range(0, steps, halo):
        count = min(halo, steps - done)
        chunks = chunks.map_overlap(
            advance, depth=count, boundary="none", meta=plate[:0, :0], steps=count, device_name=device_name
        )
    return chunks


def hot_spots(size: int) -> Plate:
    """One cell in a hundred is hot."""
    return np.where(np.random.default_rng(0).random((size, size)) < 0.01, np.float32(1000), np.float32(0))


@contextmanager
def connect(scheduler: str | None, workers: int) -> Iterator[Client]:
    """To the scheduler, or else to new processes that only this machine can reach."""
    if scheduler:
        with Client(scheduler) as client:
            yield client
        return
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,  # a kernel brings its own threads
        host="127.0.0.1",
        dashboard_address=None,
        # Without a dashboard the scheduler still serves its health over HTTP, by default on port 8787.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster) as client:
        yield client


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scheduler", help="the address of a running Dask scheduler")
    parser.add_argument("--workers", type=positive, default=2, help="processes to start, without --scheduler")
    parser.add_argument("--device", default="cpu", help='what each worker runs on, such as "cuda"')
    parser.add_argument("--size", type=positive, default=1024, help="cells along a side of the plate")
    parser.add_argument("--chunk", type=positive, default=512, help="cells along a side of a chunk")
    parser.add_argument("--steps", type=positive, default=64)
    parser.add_argument("--halo", type=positive, default=16, help="steps between two exchanges")
    parser.add_argument("--output", help="save the temperatures in this .npy file")
    options = parser.parse_args()
    if options.halo > min(options.chunk, options.size):
        parser.error("--halo cannot be more than --chunk or --size")

    start = hot_spots(options.size)
    with connect(options.scheduler, options.workers):
        plate = advance_in_chunks(start, options.steps, options.device, options.chunk, options.halo).compute()
    inside = plate[1:-1, 1:-1] if options.size > 2 else plate
    print(f"after {options.steps} steps: mean {inside.mean():.2f}, hottest {inside.max():.2f}")
    if options.output:
        np.save(options.output, plate)


if __name__ == "__main__":
    main()
