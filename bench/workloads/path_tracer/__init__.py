"""The Cornell box of `examples/path_tracer.py`: structs, random numbers and long divergent paths."""

from pathlib import Path

import numpy as np
from numba import int32, prange
from numpy.lib.recfunctions import structured_to_unstructured

import luisa_lang as lc
from bench.cuda_c import SQUARE_WARPS, constants, cuda_c_run, to_cupy
from bench.peers import cuda, cuda_kernel, cuda_run, numba_kernel, row_by_row
from bench.run import Array, Run, Tolerance, luisa_run, rebuilt
from bench.workloads.path_tracer.numba_port import cuda_sample, numba_sample
from bench.workloads.path_tracer.numpy_port import trace
from examples.path_tracer import EPSILON, FAR, GLASS_INDEX, MAX_BOUNCES, add_samples, cornell_box

SIZES = {"tiny": 23, "cpu": 512, "cuda": 1024}
TOLERANCE = Tolerance(1e-3, outliers=0.01)  # rounding can send a path another way

FIRST, COUNT = np.int32(0), np.int32(2)
"""The samples of each pixel that a launch adds."""


def inputs(size: int) -> tuple[int, Array, Array]:
    """The image's side, and the spheres and rectangles as records. The first rectangle is the light."""
    scene = cornell_box(lc.Device("cpu"))
    return size, scene.spheres.numpy(), scene.rectangles.numpy()


def tables(*shapes: Array) -> list[Array]:
    """For each array of records, rows of their fields as f32."""
    return [structured_to_unstructured(records, np.float32) for records in shapes]


def reference(at: Array, size: int, *shapes: Array) -> Array:
    return sum(trace(at, size, sample, *shapes) for sample in range(FIRST, FIRST + COUNT))


def with_luisa(device: lc.Device, size: int, *_: Array, checked: bool = True) -> Run:
    image = device.create_buffer(lc.float3, (size, size))
    arguments = image, cornell_box(device), FIRST, COUNT
    return luisa_run(
        device, rebuilt(add_samples, checked), (size, size), arguments, lambda: image.numpy().reshape(-1, 3)
    )


@numba_kernel
def numba_add_samples(image, spheres, rectangles, first, count):
    for row in prange(image.shape[0]):
        for column in range(image.shape[1]):
            for sample in range(first, first + count):
                color = numba_sample(spheres, rectangles, column, row, len(image), sample)
                for channel in range(3):
                    image[row, column, channel] += color[channel]


def with_numba(size: int, *shapes: Array) -> Run:
    image, scene = np.zeros((size, size, 3), np.float32), tables(*shapes)
    return Run(
        row_by_row(lambda: numba_add_samples(image, *scene, FIRST, COUNT)),
        lambda: image.reshape(-1, 3).copy(),
    )


@cuda_kernel
def cuda_add_samples(image, spheres, rectangles, first, count):
    column, row = cuda.grid(2)
    if row < image.shape[0] and column < image.shape[1]:
        sample = first
        while sample < first + count:
            color = cuda_sample(spheres, rectangles, int32(column), int32(row), int32(len(image)), sample)
            for channel in range(3):
                image[row, column, channel] += color[channel]
            sample = int32(sample + 1)


def with_cuda_jit(size: int, *shapes: Array) -> Run:
    image = cuda.to_device(np.zeros((size, size, 3), np.float32))
    arguments = image, *map(cuda.to_device, tables(*shapes)), FIRST, COUNT
    return cuda_run(cuda_add_samples, (size, size), arguments, lambda: image.copy_to_host().reshape(-1, 3))


CONSTANTS = constants(MAX_BOUNCES=MAX_BOUNCES, GLASS_INDEX=GLASS_INDEX, EPSILON=EPSILON, FAR=FAR)
CUDA_C = Path(__file__).with_name("port.cu").read_text(encoding="utf-8")


def with_cuda_c(size: int, *shapes: Array) -> Run:
    """The records have C's layout, and go as bytes since CuPy has no structured arrays."""
    image = to_cupy(np.zeros((size * size, 3), np.float32))
    scene = [part for records in shapes for part in (to_cupy(records.view(np.uint8)), len(records))]
    return cuda_c_run(
        CONSTANTS + CUDA_C,
        "add_samples",
        (size, size),
        (image, size, *scene, FIRST, COUNT),
        image.get,
        SQUARE_WARPS,
    )
