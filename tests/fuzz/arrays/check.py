"""Compares a program's results, their types, the memory that they share and its errors with NumPy's."""

import copy
import warnings
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np

import luisa_lang as lc
from luisa_lang.jit import stretches
from luisa_lang.jit.arrays import reducing, tasks
from luisa_lang.jit.processors import Cpu
from tests.fuzz.arrays.programs import arguments, generate
from tests.support.deferred import deferred_device
from tests.support.derivative_checks import agrees_with_differences

TARGETS = ("cpu", "launched", "deferred", "cuda", "derivatives", "interrupted")
"""On the second, even the smallest statement is launched, and reductions are cut into many parts. On the
last, CPython runs the function, and its statements are compiled apart."""


def _outcome(function, seed):
    given = arguments(seed)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            results = function(**given)
        except (ValueError, IndexError) as error:
            results = ValueError if isinstance(error, ValueError) else IndexError
    return results, [given[name] for name in "xyz"]


def _assert_alike(found, expected):
    assert type(found) is type(expected), f"{type(found)} for {type(expected)}"
    if (dtype := np.asarray(expected).dtype).kind in "fc":
        finite = np.abs(np.nan_to_num(expected, posinf=0, neginf=0))
        tolerance = np.finfo(dtype).eps ** 0.6
        np.testing.assert_allclose(
            found, expected, tolerance, tolerance * np.max(finite, initial=1), strict=True
        )
    else:
        np.testing.assert_array_equal(found, expected, strict=True)


def _sharing(results, given):
    arrays = [x for x in (*results, *given) if isinstance(x, np.ndarray)]
    return [[np.shares_memory(a, b) for b in arrays] for a in arrays]


def _check_derivatives(function, seed):
    """The inputs are moved off the kinks. The differences count only where both sides give the same."""
    random, given = np.random.default_rng(seed), arguments(seed)
    args = tuple(
        x + random.uniform(0.1, 0.4, x.shape) if np.ndim(x) and x.dtype.kind in "fc" else x
        for x in given.values()
    )
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            function(*map(copy.copy, args))
        except (ValueError, IndexError, TypeError) as error:
            return error
        try:
            agrees_with_differences(function, args, seed, is_lenient=True)
        except lc.CompileError as error:
            return error
    return None


def check(seed, target):
    """Gives None if it was compiled whole, and otherwise why not. A mismatch is an `AssertionError`."""
    function = (generate(seed).interrupted() if target == "interrupted" else generate(seed)).function()
    if target == "derivatives":
        return _check_derivatives(function, seed)
    compiled = lc.jit(function, device={"deferred": deferred_device(), "cuda": "cuda"}.get(target))
    with ExitStack() as patches:
        if target == "launched":
            patches.enter_context(patch.object(Cpu, "least_work", lambda *_: 1))
            patches.enter_context(patch.multiple(reducing, _LEAST_TASK=2, _COLUMNS=8))
            patches.enter_context(patch.object(tasks, "_RUN", 3))
        patches.enter_context(patch.object(stretches, "LEAST_ELEMENTS", 0))
        (found, ours), (expected, theirs) = _outcome(compiled, seed), _outcome(function, seed)
    if isinstance(expected, type) or isinstance(found, type):
        assert found is expected, f"{found} for {expected}"
        found = expected = []
        ours = theirs if target in ("deferred", "cuda") else ours  # a GPU's fault comes later
    for pair in zip([*found, *ours], [*expected, *theirs], strict=True):
        _assert_alike(*pair)
    assert _sharing(found, ours) == _sharing(expected, theirs), "other arrays share memory"
    if target == "interrupted" and any(hook.part.remarks() for hook in compiled.statements):
        return None
    reason = compiled._latest.found
    assert not isinstance(reason, KeyError | AssertionError | NameError), f"an internal error: {reason!r}"
    return reason if isinstance(reason, Exception) else None


def verdict(seed, target):
    try:
        reason = check(seed, target)
    except Exception as error:
        return "mismatch", f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    return (
        ("agreed", "")
        if reason is None
        else ("agreed, in CPython", str(getattr(reason, "cause", repr(reason))))
    )
