"""Programs as people write them for Numba.

Each is a function of the decorator, so that one source serves `numba.njit`, `lc.jit` and `undecorated`.
"""

from bench.dropin import data, discrete, images, simulation
from bench.dropin.program import Program, observe, repeatable, undecorated

__all__ = ["PROGRAMS", "Program", "observe", "repeatable", "undecorated"]

PARALLEL, SERIAL = True, False


def _entry(module, name, *rest):
    return name, Program(getattr(module, name), getattr(module, f"{name}_inputs"), *rest)


PROGRAMS = dict(
    [
        # The kind, the tiny size, the timed size and the tolerance.
        _entry(simulation, "monte_carlo_pi", PARALLEL, 5003, 10_000_000),
        _entry(simulation, "black_scholes", PARALLEL, 1003, 1_000_000, 1e-10),
        _entry(simulation, "jacobi", PARALLEL, 34, 600, 1e-12),
        _entry(simulation, "nbody", PARALLEL, 45, 1500, 1e-10),
        _entry(images, "mandelbrot", PARALLEL, 30, 500),
        _entry(images, "convolution", PARALLEL, 32, 1000, 1e-6),
        _entry(images, "sobel", PARALLEL, 48, 2000),
        _entry(images, "median_filter", PARALLEL, 40, 700),
        _entry(images, "game_of_life", PARALLEL, 32, 500),
        _entry(data, "pairwise_distances", PARALLEL, 45, 800, 1e-5),
        _entry(data, "kmeans", PARALLEL, 150, 100_000, 1e-10),
        _entry(data, "kernel_density", PARALLEL, 35, 2000, 1e-10),
        _entry(data, "haversine", PARALLEL, 1003, 1_000_000, 1e-10),
        _entry(data, "point_in_polygon", PARALLEL, 301, 300_000),
        _entry(data, "sparse_product", PARALLEL, 301, 300_000, 1e-12),
        _entry(simulation, "van_der_pol", SERIAL, 500, 50_000, 1e-9),
        _entry(simulation, "ising", SERIAL, 24, 256, 1e-12),
        _entry(data, "moving_averages", SERIAL, 1003, 2_000_000, 1e-12),
        _entry(data, "time_warping", SERIAL, 60, 2000, 1e-12),
        _entry(discrete, "edit_distance", SERIAL, 60, 4000),
        _entry(discrete, "quicksort", SERIAL, 1003, 300_000),
        _entry(discrete, "sieve", SERIAL, 10_007, 5_000_000),
        _entry(discrete, "union_find", SERIAL, 1003, 500_000),
    ]
)
