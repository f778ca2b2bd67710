"""How often each byte occurs: integer atomics on a few places that all threads share."""

import numpy as np
from numba import get_num_threads, prange

import luisa_lang as lc
from bench.peers import numba_kernel
from bench.run import Array, Run, Tolerance, luisa_run, rebuilt

SIZES = {"tiny": 5001, "cpu": 2**21, "cuda": 2**22}
TOLERANCE = Tolerance(0)

BINS = 256


def inputs(size: int) -> tuple[Array]:
    return (np.random.default_rng(1).integers(0, BINS, size, np.uint8),)


def reference(at: Array, values: Array) -> Array:
    return np.bincount(values, minlength=BINS)[at]


@lc.kernel(fast_math=True)
def histogram(values: lc.Buffer[lc.u8], counts: lc.Buffer[lc.i32]) -> None:
    lc.atomic_add(counts, values[lc.dispatch_id().x], 1)


def with_luisa(device: lc.Device, values: Array, *, checked: bool = True) -> Run:
    counts = device.create_buffer(lc.i32, BINS)
    return luisa_run(
        device, rebuilt(histogram, checked), values.shape, (device.from_numpy(values), counts), counts.numpy
    )


@numba_kernel
def numba_histogram(values, counts, copies):
    parts = len(copies)
    for part in prange(parts):
        own = copies[part]
        own[:] = 0
        for value in values[len(values) * part // parts : len(values) * (part + 1) // parts]:
            own[value] += 1
    for part in range(parts):
        for value in range(BINS):
            counts[value] += copies[part, value]


def with_numba(values: Array) -> Run:
    """Numba has no atomics on the CPU: each thread counts in a copy of its own."""
    counts = np.zeros(BINS, np.int32)
    copies = np.zeros((get_num_threads(), BINS + 32), np.int32)  # padded, so that they share no cache line
    return Run(lambda: numba_histogram(values, counts, copies), counts.copy)
