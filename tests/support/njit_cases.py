"""Compares `lc.njit` with the undecorated function, or with Numba."""

import copy

import numpy as np

import luisa_lang as lc


def compiled(function, *args, **options):
    """The decorated function, which must need nothing of Numba's for these arguments."""
    ours = lc.njit(**options)(function)
    explanation = ours.explain(*args)
    assert "Numba" not in explanation, explanation
    return ours


def assert_same(found, expected):
    if isinstance(expected, tuple | list):
        assert type(found) is type(expected) and len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_allclose(found, expected, rtol=_tolerance(expected), atol=1e-14, strict=True)
    elif isinstance(expected, np.number | np.bool | float | complex):
        assert type(found) is type(np.asarray(expected).item())
        np.testing.assert_allclose(found, expected, rtol=_tolerance(expected), atol=1e-14)
    else:
        assert found == expected and type(found) is type(expected)


def _tolerance(value):
    return {"f": 1e-6, "F": 1e-6, "d": 1e-12, "D": 1e-12}.get(np.asarray(value).dtype.char, 0)


def check(function, *args, oracle=None, **options):
    """The results, the arguments afterwards, and the class of an exception must be the same."""
    ours, given, theirs = compiled(function, *args, **options), copy.deepcopy(args), copy.deepcopy(args)
    try:
        expected = (oracle or function)(*theirs)
    except (ArithmeticError, LookupError, ValueError) as error:
        expected = error
    try:
        found = ours(*given)
    except (ArithmeticError, LookupError, ValueError) as error:
        if not isinstance(error, type(expected)):
            raise
        return
    assert_same((found, given), (expected, theirs))
