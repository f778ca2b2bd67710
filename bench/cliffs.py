"""The order of a dispatch's axes, which should not matter."""

from typing import Any

import numpy as np

import luisa_lang as lc
from bench.contests import Contest
from bench.run import Run, Tolerance, luisa_run, uniform


def blurred(image: Any, row: Any, column: Any) -> Any:
    height, width = image.shape
    across = image[row, max(column - 1, 0)] + image[row, min(column + 1, width - 1)]
    return across + image[max(row - 1, 0), column] + image[min(row + 1, height - 1), column]


@lc.kernel
def rows_along_x(image: Any, out: Any) -> None:
    row, column = lc.dispatch_id().xy
    out[row, column] = blurred(image, row, column)


@lc.kernel
def rows_along_y(image: Any, out: Any) -> None:
    row, column = lc.dispatch_id().yx
    out[row, column] = blurred(image, row, column)


def axis_orders(device: lc.Device, side: int) -> tuple[Run, Run, np.ndarray]:
    image = uniform(1, 0, 1, (side, side))
    arrays, padded = (device.from_numpy(image), device.from_numpy(image)), np.pad(image, 1, "edge")
    ours, best = (
        luisa_run(device, k, image.shape, arrays, arrays[1].numpy) for k in (rows_along_x, rows_along_y)
    )
    return ours, best, padded[1:-1, :-2] + padded[1:-1, 2:] + padded[:-2, 1:-1] + padded[2:, 1:-1]


CLIFFS = {
    "a blur whose rows are x": Contest(
        "they are y", {"tiny": 37, "cpu": 2048, "cuda": 8192}, axis_orders, Tolerance(1e-6)
    ),
}
