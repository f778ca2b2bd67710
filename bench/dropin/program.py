"""A program written for Numba, and how its versions are run and compared."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.run import Run

Observed = dict[str, np.ndarray]


@dataclass(frozen=True)
class Program:
    build: Callable[[Callable[..., Any]], Callable[..., Any]]
    """Gives the function, with this decorator on it and on its helpers."""
    inputs: Callable[[np.random.Generator, int], tuple[Any, ...]]
    parallel: bool
    tiny: int
    """A size for plain Python."""
    size: int
    """The size that is timed."""
    tolerance: float = 0.0
    """For floats: relative, and absolute below 1. Integers must be equal."""

    def section(self, decorator: str) -> str:
        return f"{decorator}-{'parallel' if self.parallel else 'serial'}"

    def arguments(self, size: int) -> tuple[Any, ...]:
        return self.inputs(np.random.default_rng(0), size)

    def check(self, actual: Observed, expected: Observed) -> None:
        assert list(actual) == list(expected), f"there are {list(actual)}, not {list(expected)}"
        for what, value in expected.items():
            got = actual[what]
            assert got.dtype == value.dtype, f"{what} is {got.dtype}, not {value.dtype}"
            assert got.shape == value.shape, f"{what} has the shape {got.shape}, not {value.shape}"
            if value.dtype.kind in "fc":
                np.testing.assert_allclose(got, value, self.tolerance, self.tolerance, False, what)
            else:
                np.testing.assert_array_equal(got, value, what)


def undecorated(function=None, **options):
    """Takes what `njit` takes, and leaves the function as it is."""
    return function if callable(function) else undecorated


def copies(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(value.copy() if isinstance(value, np.ndarray) else value for value in arguments)


def observe(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Observed:
    """Calls it on copies of the arguments. Gives what it returned, and each array argument afterwards."""
    arguments = copies(arguments)
    result = function(*arguments)
    if isinstance(result, tuple):
        observed = {f"result {at}": np.asarray(value) for at, value in enumerate(result)}
    else:
        observed = {"result": np.asarray(result)}
    return observed | {f"argument {at}": a for at, a in enumerate(arguments) if isinstance(a, np.ndarray)}


def repeatable(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Run:
    """Calls it on copies of the arguments. A first call shows which of them `reset` must restore."""
    own = copies(arguments)
    function(*own)
    changed = [pair for pair in zip(own, arguments, strict=True) if not np.array_equal(*pair)]

    def reset():
        for array, original in changed:
            array[...] = original

    return Run(lambda: function(*own), reset=reset)
