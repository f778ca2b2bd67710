"""Data and comparisons for the tests of `@lc.jit`."""

import copy

import numpy as np
import pytest

import luisa_lang as lc

RNG = np.random.default_rng(0)
X, Y, GRID = RNG.random(100), RNG.random(100), RNG.random((20, 70))
INTS, BYTES = RNG.integers(-50, 50, 100), RNG.integers(0, 256, 100, np.uint8)
POINTS, Z = RNG.random((40, 3)), RNG.normal(size=50) + 1j * RNG.normal(size=50)


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, tuple | list):
        assert len(found) == len(expected)
        for pair in zip(found, expected):
            assert_same(*pair)
    elif isinstance(expected, dict):
        assert_same([*found.items()], [*expected.items()])
    elif hasattr(expected, "__dict__") and not callable(expected) and not isinstance(expected, np.ndarray):
        assert_same(vars(found), vars(expected))
    elif (dtype := np.asarray(expected).dtype).kind in "fc":
        tolerance = 100 * np.finfo(dtype).eps
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, strict=True)
    else:
        np.testing.assert_array_equal(found, expected, strict=True)


def agrees(function, *args, **options):
    """Calls it with and without the decorator, on copies. Gives the decorated function."""
    ours, theirs, compiled = copy.deepcopy(args), copy.deepcopy(args), lc.jit(function, **options)
    found = compiled(*ours)
    with np.errstate(all="ignore"):
        assert_same((found, ours), (function(*theirs), theirs))
    return compiled


def agrees_compiled_whole(function, *args, **options):
    """Since CPython takes over what cannot be compiled, the right answer alone would prove little."""
    explanation = agrees(function, *args, **options).explain(*args)
    assert "is compiled whole" in explanation.splitlines()[0], explanation


def cases(table, *args):
    """Decorates a function with the arguments to try it on."""

    def register(function):
        table.append(pytest.param(function, args, id=function.__name__))
        return function

    return register
