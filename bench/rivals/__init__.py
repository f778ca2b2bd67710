"""The peers that have kernels for five of the workloads. Importing a module here needs its peer.

Each has a function named after each workload, which takes that workload's inputs and returns a `Run`.
"""

FIVE = ("saxpy", "mandelbrot", "nbody", "sphere_tracing", "black_scholes")
