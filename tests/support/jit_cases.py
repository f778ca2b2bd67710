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
    elif (dtype := np.asarray(expected).dtype).kind in "fc":
        tolerance = 100 * np.finfo(dtype).eps
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, strict=True)
    else:
        np.testing.assert_array_equal(found, expected, strict=True)


def on_the_cpu(function, *args, **options):
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    found = lc.jit(function, **options)(*ours)
    with np.errstate(all="ignore"):
        assert_same((found, ours), (function(*theirs), theirs))


def cases(table, *args):
    """Decorates a function with the arguments to try it on."""

    def register(function):
        table.append(pytest.param(function, args, id=function.__name__))
        return function

    return register
