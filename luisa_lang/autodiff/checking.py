"""Compares derivatives with finite differences."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bytecode_frontend.values.arithmetic import cast, number_kind
from bytecode_frontend.values.kinds import IR_TYPES
from bytecode_frontend.values.numbers import raw_of
from luisa_lang.autodiff.adjoints import float_array
from luisa_lang.autodiff.arrays import DifferentiableArray
from luisa_lang.autodiff.functions import jvp, vjp
from luisa_lang.autodiff.tape import Tape
from luisa_lang.autodiff.trees import floats_in, is_float, leaves_of, map_numbers, shaped_like
from luisa_lang.runtime.arrays import as_array
from luisa_lang.runtime.buffer import Buffer

_DIRECTIONS = 3

Vector = NDArray[np.float64]


def check(
    f: Callable[..., Any], *args: object, step: float | None = None, tolerance: float | None = None
) -> None:
    """Raises an AssertionError unless the derivatives of `f` here agree with central differences.

    If some are arrays of floats, `f` launches kernels and returns a buffer, and a tape is checked.
    """
    leaves = [x if isinstance(x, DifferentiableArray) else as_array(x) for x in leaves_of(args)]
    arrays = [array for array in leaves if array is not None]
    if sources := [array for array in arrays if array.dtype.base.kind == "f"]:
        _check_launches(lambda: f(*args), sources, arrays, step, tolerance)
    else:
        _check_function(f, args, step, tolerance)


def _limits(sizes: list[int], step: float | None, tolerance: float | None) -> tuple[float, float]:
    if not sizes:
        raise TypeError("there is no float among the arguments, or among the results, to check")
    default_step, default_tolerance = (1e-6, 1e-6) if min(sizes) == 8 else (3e-3, 1e-2)
    return step or default_step, tolerance or default_tolerance


def _require_close(found: Vector, expected: Vector, values: Vector, tolerance: float, what: str) -> None:
    """The allowed error grows with `values`, since a finite difference carries their rounding."""
    floor = 0.01 * np.maximum(np.abs(values), np.abs(expected).max())
    allowed = tolerance * np.maximum(np.abs(expected), floor)
    for at in np.flatnonzero(~(np.abs(found - expected) <= allowed))[:1]:
        raise AssertionError(
            f"{what.format(at)} is {found[at]:.8g}, but finite differences give {expected[at]:.8g}"
        )


def _check_function(
    f: Callable[..., Any], args: tuple[object, ...], step: float | None, tolerance: float | None
) -> None:
    def numbers(tree: object) -> Vector:
        return np.array([*map(raw_of, floats_in(tree))], np.float64)

    def at(point: Vector) -> Any:
        given = iter(point.tolist())
        return map_numbers(lambda x: cast(next(given), number_kind(x)) if is_float(x) else x, args)

    point = numbers(args)
    value = f(*at(point))
    inputs, outputs = floats_in(args), floats_in(value)
    sizes = [IR_TYPES[number_kind(x)].size for x in inputs + outputs] if inputs and outputs else []
    step, tolerance = _limits(sizes, step, tolerance)
    rows = [numbers(vjp(f, args, shaped_like(value, iter(row.tolist())))[1]) for row in np.eye(len(outputs))]
    for n, unit in enumerate(np.eye(len(inputs))):
        low, high = (at(point + sign * step * max(abs(point[n]), 1) * unit) for sign in (-1, 1))
        gap = (numbers(high) - numbers(low))[n]
        expected = (numbers(f(*high)) - numbers(f(*low))) / gap
        what = f"derivative of result {{}} by input {n}"
        forward = numbers(jvp(f, args, shaped_like(args, iter(unit.tolist())))[1])
        for found, mode in (np.array(rows)[:, n], "reverse"), (forward, "forward"):
            _require_close(found, expected, numbers(value), tolerance, f"in {mode} mode, the {what}")


def _check_launches(
    run: Callable[[], Buffer[Any]],
    sources: list[Any],
    arrays: list[Any],
    step: float | None,
    tolerance: float | None,
) -> None:
    """Compare along random directions, one source at a time. The arrays are left as they were."""
    writable = [x for x in arrays if isinstance(x, DifferentiableArray) or x.memory.is_writable]
    originals, random = [array.numpy() for array in writable], np.random.default_rng(0)

    def reset() -> None:
        for array, original in zip(writable, originals, strict=True):
            array.copy_from(original)

    def moved(source: Any, change: Vector) -> Vector:
        reset()
        source.copy_from(source.numpy() + change)
        return np.asarray(run()).astype(np.float64)

    try:
        with Tape() as tape:
            result = run()
        values = np.asarray(result).copy()
        step, tolerance = _limits([x.dtype.base.itemsize for x in (*sources, result)], step, tolerance)
        seed = random.uniform(0.5, 1.5, values.shape)
        gradients = tape.derivatives([float_array(result, "the result")], sources, [seed])
        for n, (source, gradient) in enumerate(zip(sources, gradients, strict=True)):
            directions = [random.uniform(-1, 1, gradient.numpy().shape) for _ in range(_DIRECTIONS)]
            found = np.array([(gradient.numpy() * direction).sum() for direction in directions])
            changes = (moved(source, step * x) - moved(source, -step * x) for x in directions)
            expected = np.array([(seed * change).sum() / (2 * step) for change in changes])
            what = f"the derivative by float array {n}, along random direction {{}},"
            norms = np.full(_DIRECTIONS, np.linalg.norm(values.ravel()))
            _require_close(found, expected, norms, tolerance, what)
    finally:
        reset()
